"""A rig file to start from."""

import json
import os
from pathlib import Path

from qloop.controller.rig.load import BUILTIN, builtin_names
from qloop.drivers.errors import InputError, suggest

_OPTIONAL = """
# More that a sensor can have:     wrap = true (an angle), max_jump = 5, limit = { min = 5, max = 70 }
# More that an actuator can have:  window = 2 (a relay), min_on = 30, min_off = 60, max_step = 25, allow = "..."
# More that a setpoint can have:   schedule = [["0h", 30], ["1h", 50]], ramp = true, repeat = "24h"
# Optional tables:                 [episode], [state], [learning]; see docs/rig-file.md
"""


def write_rig(name: str | os.PathLike[str], like: str | None = None) -> Path:
    """Write NAME.toml, from the built-in rig `like`, or of that name, or else the heater. Never overwrites."""
    path = Path(os.fspath(name).removesuffix(".toml") + ".toml")
    like = like or (path.stem if path.stem in builtin_names() else "heater")
    if like not in builtin_names():
        raise InputError(f"unknown built-in rig '{like}'; {suggest(like, builtin_names())}")
    text = (BUILTIN / f"{like}.toml").read_text(encoding="utf-8")
    text = text.replace(f'name = "{like}"', f"name = {json.dumps(path.stem, ensure_ascii=False)}", 1)
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text + _OPTIONAL)
    except FileExistsError:
        raise InputError(f"{path} already exists; choose another name") from None
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    return path
