"""Waiting between episodes, with safe outputs, for a mechanism that cannot reset itself to come to rest."""

import contextlib
import math
from collections.abc import Callable

import numpy as np

from qloop.controller.rig.actions import Values
from qloop.controller.rig.periods import QUICK
from qloop.controller.rig.schema import Rig
from qloop.controller.runtime.ticker import Ticker
from qloop.drivers.device import Device
from qloop.drivers.errors import Glitch

STILL = 0.01  # of each sensor's range
GLANCE = 1.0  # seconds: half the swing of a pendulum a metre long
PATIENCE = 10  # glances with no new calm, after which what is left is noise, or a swing that nothing damps


def await_rest(rig: Rig, device: Device, ticker: Ticker, last: Values, event: Callable[[str, str], None]) -> None:
    """Returns at once if the reset has moved the device from its `last` readings, and early if the loop stops."""
    if rig.period >= QUICK or rig.method != "twin" or not rig.episode or rig.episode.done:
        return
    sensors, ticks = list(rig.sensors.values()), Ticker(device, rig.period, ticker.attend)
    deadline = ticks.due + rig.episode.ready_within

    def watch(count: int) -> list[Values]:
        seen = []
        for _ in range(count):
            with contextlib.suppress(Glitch):
                if ticks.attend() and ticks.wait() >= 0:
                    shown = device.observe()
                    device.act(rig.spec.safe)
                    seen.append(tuple(shown[name] for name in rig.sensors))
        return seen

    def movement(seen: list[Values]) -> float:
        """The largest share of its range that any sensor has covered."""
        columns = zip(sensors, np.reshape(seen, (-1, len(sensors))).T, strict=True)
        paths = [
            np.nancumsum(it.around(np.diff(column, prepend=column[:1]))) / (it.span or 1) for it, column in columns
        ]
        return max(float(np.ptp(path)) for path in paths) if seen else 0.0

    seen = watch(3)
    if movement([last[: len(sensors)], *seen[:1]]) > 2 * movement(seen) + STILL:
        return
    event("waiting", "until the device is still")
    calmest, since = math.inf, 0
    while (moved := movement(watch(math.ceil(GLANCE / rig.period) + 1))) > STILL:
        calmest, since = (moved, 0) if moved < 0.95 * calmest else (calmest, since + 1)
        if since == PATIENCE or ticks.due > deadline:
            event("waiting", "the device is not coming to rest, so the episode begins as it is")
            return
