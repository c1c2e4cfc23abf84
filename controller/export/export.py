"""Writing a run's policy or log to a file."""

import os
from pathlib import Path
from typing import Any, BinaryIO

from qloop.controller.export import code, data
from qloop.controller.export.files import replacing
from qloop.controller.export.fit import MAX_LOSS, fit, fit_board
from qloop.controller.export.learned import Learned
from qloop.controller.export.needs import TARGETS, Survey
from qloop.controller.store.reader import RunPath, RunReader
from qloop.drivers.errors import InputError, QloopError, suggest

SUFFIXES = {"c": ".h", "python": ".py", "json": ".json", "npz": ".npz", "csv": ".csv"}
REPORTED = ("r4", "rp2040", "esp32")  # boards whose needs are given, besides an Uno


def export(
    run: RunPath,
    path: str | os.PathLike[str],
    format: str | None = None,
    *,
    board: str | None = None,
    max_bytes: int | None = None,
    max_loss: float = MAX_LOSS,
) -> dict[str, Any]:
    """Write the policy as "c", "python", "json" or "npz", or the log as "csv"; by default, as the suffix says.

    The tables in code are exact unless they exceed `max_bytes`. Then they are shrunk, or refused if that loses
    over `max_loss` percent in closed loop; "table" in the result has the figures. With no `max_bytes`, a C header
    also carries a policy that fits an Uno, for AVR compilers alone: see "avr", or else "avr_refused". "needs" has a
    header's flash, RAM and time on some boards. With a `board`, the header is made to fit that one alone.
    """
    path = Path(path)
    format = _format(path, format)
    if max_bytes is not None and (format not in ("c", "python") or max_bytes < 1):
        raise InputError("--max-bytes is a number above 0, and is for the formats c and python")
    if board is not None and format != "c":
        raise InputError("--board is for the format c")
    if board is not None and board not in TARGETS:
        raise InputError(f"unknown board {board!r}; {suggest(board, TARGETS)}")
    result: dict[str, Any] = {"file": str(path), "format": format}
    if format == "csv":
        with RunReader(run) as reader, replacing(path) as file:
            result["rows"] = data.write_csv(reader, file)
    else:
        learned = Learned.of(run)
        with replacing(path) as file:
            if format in ("json", "npz"):
                (data.write_json if format == "json" else data.write_npz)(learned, file)
            elif board:
                packed, table = fit_board(learned, learned.rig, TARGETS[board], max_loss, max_bytes)
                result |= {"needs": {board: table.pop("needs")}, "table": table}
                file.write(code.c_header(learned, packed, frugal=True).encode())
            else:
                result |= _write_code(learned, file, format, max_bytes, max_loss)
    return result | {"bytes": path.stat().st_size}


def _format(path: Path, format: str | None) -> str:
    if format is None:
        format = next((name for name, suffix in SUFFIXES.items() if suffix == path.suffix.lower()), None)
    if format is None:
        raise InputError(f"the name {path} does not say what to write; give --format {' or '.join(SUFFIXES)}")
    if format not in SUFFIXES:
        raise InputError(f"unknown format {format!r}; {suggest(format, SUFFIXES)}")
    return format


def _write_code(learned: Learned, file: BinaryIO, format: str, room: int | None, max_loss: float) -> dict[str, Any]:
    packed, facts = fit(learned, room, max_loss)
    result: dict[str, Any] = {"table": facts}
    if format == "python":
        file.write(code.python_module(learned, packed).encode())
        return result
    for_avr = None
    if room is None:
        try:
            small, avr = fit_board(learned, learned.rig, TARGETS["uno"], max_loss)
            result["needs"] = {"uno": avr.pop("needs")}
            if avr["loss"] or learned.function.regulator:  # which shares its estimator there
                for_avr, result["avr"] = small, avr
        except QloopError as refusal:
            result["avr_refused"] = str(refusal)
    survey = Survey(learned, packed, frugal=False)
    result["needs"] = result.get("needs", {}) | {it: survey.needs(TARGETS[it])._asdict() for it in REPORTED}
    file.write(code.c_header(learned, packed, for_avr).encode())
    return result
