"""A run's latest evaluation, for its report. It has a file of its own, since a service may hold the run's database."""

import os
import time
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile

import numpy as np

from qloop.controller.rig.schema import Rig
from qloop.controller.store.arrays import from_text, to_text
from qloop.controller.store.reader import RunPath
from qloop.controller.store.rows import Log

FILE = "evaluation.npz"
MOST_ROWS = 100_000  # from the start of a trial: a few MB at most


class Kept(NamedTuple):
    result: dict[str, Any]
    wall: float  # when it was made
    first: dict[str, Log]  # each contender's first trial


def keep(run: RunPath, result: Mapping[str, Any], first: Mapping[str, Log]) -> None:
    arrays: dict[str, Any] = {name: log.data[:MOST_ROWS] for name, log in first.items()}
    draft = Path(run, f"{FILE}.{os.getpid()}.new")
    try:
        with draft.open("wb") as file:
            np.savez_compressed(file, result=to_text(result), wall=time.time(), **arrays)
        draft.replace(Path(run, FILE))
    finally:
        draft.unlink(missing_ok=True)


def kept(run: RunPath, rig: Rig) -> Kept | None:
    """None if there is none, or it is damaged, or of a rig with other signals: `qloop evaluate` makes another."""
    try:
        with np.load(Path(run, FILE), allow_pickle=False) as file:
            result = from_text(file["result"])
            if tuple(result["units"]) == rig.names:
                return Kept(result, float(file["wall"]), {name: Log(rig, file[name]) for name in result["scores"]})
    except (OSError, ValueError, KeyError, EOFError, BadZipFile, zlib.error):
        pass
    return None
