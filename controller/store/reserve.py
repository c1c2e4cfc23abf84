"""Room set aside for the few facts that must outlast a restart even while the disk is full: a trip, or a stop.

The file is filled when there is room and overwritten in place when there is none. Its first line holds the facts and
the number of the database's last commit. The next commit has the facts too, and makes the line void.
"""

import contextlib
import json
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from qloop.controller.store.schema import RESERVE

URGENT = ("trip", "service", "address")
SIZE = 32768  # enough for the largest number of setpoints


def urgent(facts: Mapping[str, Any]) -> dict[str, Any]:
    return {key: facts[key] for key in URGENT if key in facts}


def set_aside(run: Path) -> None:
    with contextlib.suppress(OSError), open(run / RESERVE, "ab") as file:
        file.write(b"\n" * (SIZE - file.tell()))


def deposit(run: Path, facts: Mapping[str, Any]) -> None:
    line = json.dumps({"commits": facts.get("commits", 0), "facts": urgent(facts)}).encode() + b"\n"
    with contextlib.suppress(OSError), open(run / RESERVE, "r+b", buffering=0) as file:
        if file.read(len(line)) != line:
            file.seek(0)
            file.write(line)
            os.fsync(file.fileno())
            if sys.platform == "darwin":  # where that leaves the data in the drive's cache
                import fcntl

                fcntl.fcntl(file, fcntl.F_FULLFSYNC)


def newer_than(run: Path, facts: Mapping[str, Any]) -> dict[str, Any]:
    """What was deposited since the commit that these facts come from."""
    with contextlib.suppress(OSError, ValueError), open(run / RESERVE, "rb") as file:
        held = json.loads(file.readline())
        if held["commits"] == facts.get("commits", 0):
            return urgent(held["facts"])
    return {}
