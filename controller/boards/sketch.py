"""Firmware for a rig: an Arduino sketch or a MicroPython main.py, each with its library beside it."""

import os
from pathlib import Path
from typing import Any

from qloop.controller.boards.render import Firmware
from qloop.controller.export.files import replacing
from qloop.controller.rig.load import RigSource, load_rig
from qloop.controller.safety.limits import require_limits
from qloop.drivers import firmware
from qloop.drivers.errors import InputError

FIRMWARE = Path(firmware.__file__).parent


def write_sketch(
    rig: RigSource,
    folder: str | os.PathLike[str],
    *,
    board: str | None = None,
    micropython: bool = False,
    force: bool = False,
    policy: str | os.PathLike[str] | None = None,
    max_bytes: int | None = None,
    max_loss: float = 3.0,
) -> dict[str, Any]:
    """Write the firmware into `folder`. A main file that differs, as one with edits does, is kept unless `force`.

    Returns the `main` file, all the `files`, and the signals with no pin, whose code is `unfinished`. With no
    `board` the firmware is for any, and `unfit` says why those that cannot carry the rig cannot.

    With a run as `policy` the board needs no host. Its `table` is shrunk to fit `board`, `max_bytes` or else an Uno,
    unless that loses over `max_loss` percent. `needs` has its memory and time. Setpoints with no value are `unset`, and
    those that need the time of day are `clocked`.
    """
    rig, folder = load_rig(rig), Path(folder)
    if rig.device.driver != "serial":
        raise InputError(
            f'{rig.name}: the rig says driver = "{rig.device.driver}", which needs no firmware from qloop; '
            'for a board of your own set driver = "serial" (for a TCLab, see the rig tclab-shield)'
        )
    require_limits(rig)
    written = Firmware(rig, board, micropython)
    if micropython:
        main = folder / "main.py"
        library = {folder / "qloop_board" / it.name: it for it in sorted(FIRMWARE.glob("qloop_board/*.py"))}
    else:
        main = folder / f"{folder.resolve().name}.ino"  # the Arduino tools want the folder's name
        library = {folder / it.name: it for it in sorted(FIRMWARE.glob("Qloop/src/*"))}
    contents = {path: it.read_bytes() for path, it in library.items()}
    facts: dict[str, Any] = {}
    module = folder / ("policy.py" if micropython else "policy.h")
    if policy is not None:
        from qloop.controller.boards.alone import policy_aboard

        source, more, facts = policy_aboard(rig, policy, board, micropython, max_bytes, max_loss)
        contents[module] = source.encode()
        text = written.render("alone.py.j2" if micropython else "alone.ino.j2", **more).encode()
    elif max_bytes is not None:
        raise InputError("--max-bytes is the room for a policy's table; give --policy RUN too")
    else:
        text = written.render("main.py.j2" if micropython else "sketch.ino.j2").encode()
    try:
        if not force and main.exists() and main.read_bytes() != text:
            raise InputError(f"{main} exists and differs; choose another folder, or give --force to replace it")
        if not force and module in contents and module.exists() and b"Written by qloop" not in module.read_bytes():
            raise InputError(f"{module} exists and is not qloop's; choose another folder, or give --force")
        for path, content in ({main: text} | contents).items():
            with replacing(path) as file:
                file.write(content)
    except OSError as error:
        raise InputError(f"cannot write {error.filename}: {error.strerror}; choose another folder") from None
    unfinished = [it.name for it in written.wiring.sensors + written.wiring.actuators if not it.part]
    files = [str(path) for path in (main, *contents)]
    return {"main": str(main), "files": files, "unfinished": unfinished, "unfit": written.unfit} | facts
