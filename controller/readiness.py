"""Waiting, with safe outputs, for a device that cannot reset itself."""

import contextlib
import math
import sys
import threading
from collections.abc import Callable

from qloop.controller.learning.learner import Values
from qloop.controller.rig.schema import Rig
from qloop.controller.task import Task
from qloop.controller.ticker import Ticker
from qloop.drivers.device import Device
from qloop.drivers.errors import DeviceError, Glitch, InputError

AGREEING = 2  # readings in a row, so that one false reading cannot start an episode


def await_ready(
    rig: Rig, task: Task, device: Device, ticker: Ticker, setpoints: Values, event: Callable[[str, str], None]
) -> None:
    """Ask the operator if the rig says to, then wait for `episode.ready`. Returns early if the loop stops."""
    if task.episode.ask and not device.simulated:
        _ask(task.episode.ask, device, ticker)
    if task.ready is None:
        return
    event("waiting", f"until {task.episode.ready}")
    ticker.restart()
    deadline, agreeing = ticker.due + task.episode.ready_within, 0
    while agreeing < AGREEING and ticker.attend():
        with contextlib.suppress(Glitch):
            if ticker.wait() < 0:
                return
            shown = device.observe()
            values = (*(shown[name] for name in rig.sensors), *setpoints, *rig.spec.safe.values())
            agreeing = agreeing + 1 if math.isfinite(sum(values)) and task.ready(values) else 0
        if not agreeing and ticker.due > deadline:
            raise DeviceError(
                f"the device was not ready ({task.episode.ready}) within {task.episode.ready_within:g} s; "
                "check it, or raise episode.ready_within"
            )


def _ask(question: str, device: Device, ticker: Ticker) -> None:
    print(f"{question} [Enter] ", end="", file=sys.stderr, flush=True)
    answer: list[str] = []
    listener = threading.Thread(target=lambda: answer.append(sys.stdin.readline()), daemon=True)
    listener.start()
    while listener.is_alive():
        if not ticker.attend():
            return
        with contextlib.suppress(Glitch):
            device.keep_alive()
        listener.join(0.1)
    if not any(answer):
        raise InputError("episode.ask needs an operator, but standard input is closed; use episode.ready instead")
