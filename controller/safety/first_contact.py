"""Keeping inside the limits before there is a twin, whatever chooses the outputs.

Until a sensor answers, nothing tells a slow device from a strong one with a dead sensor, so drive is rationed. Once it
answers, an output is allowed only if the reading could still coast to rest short of its limit.

A *dose* is effort summed over time: 1 is a period at full drive.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from qloop.controller.model.bank import Bank, Drive
from qloop.controller.rig.actions import Actions, Values, to_bits
from qloop.controller.rig.schema import Rig, Sensor
from qloop.controller.store.rows import Floats

# A device whose sensor is dead gets the share TRICKLE of full drive, in doses of BURST at most. That is harmless even
# if full drive would settle six times as far off as the limit, with a time constant as short as 30 periods.
TRICKLE, BURST = 0.07, 3.0
ALIVE = 0.1  # of its range: a sensor that has moved so far has earned full drive, and one that has moved less its share
STILL = 0.02  # of its range: the surroundings alone may move a loose sensor this far
PATIENCE = 12.0  # the dose that a sensor need not answer at all
SLOWEST = 10_000  # periods in which full drive crosses the range of the slowest device that is waited for
SMOOTHING = 8  # periods over which readings are averaged, to tell movement from noise
LISTEN = 4  # periods with safe outputs at the start, to see the device at rest


@dataclass
class Ration:
    """A token bucket for one actuator. It starts with the smallest pulse, and each refill at most doubles the total.

    Once empty it must fill before it is drawn on again: a burst gets over a dead zone, where a dribble would not.
    """

    drive: Drive
    burst: float
    credit: float = 0.0
    spent: float = 0.0
    open: bool = False
    on_for: int = 0

    def account(self, effort: float, rate: float) -> float:
        """Take the effort of the last period, and return the most for the next."""
        drive, smallest = self.drive, self.drive.least * self.drive.hold
        self.spent, self.on_for = self.spent + effort, self.on_for + 1 if effort else 0
        depth = max(smallest, min(self.spent, self.burst))
        self.credit = min(self.credit - effort + rate, depth) if self.spent else depth
        self.open = self.credit >= (smallest if self.open else depth)
        return min(1.0, self.credit / drive.hold) if self.open else 0.0


class FirstContact:
    """Call `inspect` at each tick with believed readings, and then keep the outputs within `ends`."""

    def __init__(self, rig: Rig) -> None:
        costed = rig.cost_expression.names if rig.cost_expression else ()
        watched = {name: it for name, it in rig.sensors.items() if not it.discrete and (it.limit or name in costed)}
        self._rig, self._names, self._bank = rig, list(watched), Bank(rig, list(watched))
        self._low, self._high = np.array([limits_of(sensor) for sensor in watched.values()]).T
        self._actions = np.array(Actions(rig).values)
        self._exempt = np.array([sensor.answer_within == "never" for sensor in watched.values()])
        told = max(it.answer_within if isinstance(it.answer_within, float) else 0.0 for it in watched.values())
        self._rations = [Ration(drive, max(BURST, told / rig.period)) for drive in self._bank.drives]
        self._patience = max(PATIENCE, told / rig.period)
        self._movement = Movement(len(watched))
        self._waited = 0
        self.ends = [(drive.safe, drive.safe) for drive in self._bank.drives]  # the outputs allowed, by actuator

    @property
    def allowed(self) -> int:
        """The actions that lie within `ends`."""
        low, high = np.array(self.ends).T
        return to_bits(((low <= self._actions) & (self._actions <= high)).all(axis=1))

    def restart(self) -> None:
        self._bank.restart()
        self._movement.restart()

    def inspect(self, readings: Sequence[float], outputs: Values) -> str | None:
        """Take the readings and the outputs in force. Sets `ends`, and returns the reason if it is time to trip."""
        bank, silent = self._bank, None
        bank.add(readings, outputs)
        moved = np.where(self._exempt, 1.0, self._movement.add(bank.readings / bank.spans))
        room = bank.room(self._low, self._high)
        for j, (ration, output) in enumerate(zip(self._rations, outputs, strict=True)):
            drive, answered = ration.drive, bank.signs[:, j] != 0
            if answered.any():
                witness = int(np.where(answered, moved, -1.0).argmax())
                earned = moved[witness] / ALIVE
            else:  # any of the sensors may be the one that it moves, and its answer may be on its way
                witness = int(moved.argmin())
                earned = min(moved[witness] / ALIVE, 1.0) * min(ration.spent / PATIENCE, 1.0)
            most = ration.account(abs(drive.effort(output)), TRICKLE + earned)
            if moved[witness] < STILL and ration.spent > self._patience + SLOWEST * moved[witness]:
                silent, most = (witness, j), 0.0
            if bank.count <= LISTEN:
                most = 0.0
            low, high = drive.output(max(room[j, 0], -most)), drive.output(min(room[j, 1], most))
            # The whole of a least time on was allowed for when it began.
            self.ends[j] = (min(low, output), max(high, output)) if 0 < ration.on_for < drive.hold else (low, high)
        self._waited = self._waited + 1 if silent else 0
        return self._silence(*silent) if silent and self._waited > PATIENCE / TRICKLE else None

    def _silence(self, sensor: int, actuator: int) -> str:
        name, seconds = self._names[sensor], self._rations[actuator].spent * self._rig.period
        return (
            f"{name} has not answered {list(self._rig.actuators)[actuator]}, after as much as {seconds:.3g} s of full "
            f"drive; check that both are connected and in place, or set sensors.{name}.answer_within to the seconds "
            "of full drive that it really needs"
        )


class Movement:
    """How far readings have ranged, beyond what their noise explains."""

    def __init__(self, count: int) -> None:
        self._moved, self._jitter = np.zeros(count), np.zeros(count)
        self._recent: list[Floats] = []
        self._count = 0
        self.restart()

    def restart(self) -> None:
        self._recent.clear()
        self._lowest, self._highest = np.full_like(self._moved, math.inf), np.full_like(self._moved, -math.inf)

    def add(self, readings: Floats) -> Floats:
        recent = self._recent = [*self._recent[1 - SMOOTHING :], readings]
        if len(recent) == SMOOTHING:
            mean, self._count = np.mean(recent, axis=0), self._count + 1
            self._lowest, self._highest = np.minimum(self._lowest, mean), np.maximum(self._highest, mean)
            self._moved = np.maximum(self._moved, self._highest - self._lowest)
            self._jitter += (np.abs(np.diff(recent, 2, axis=0)).mean(axis=0) - self._jitter) / self._count
        # The mean second difference of white noise is about two standard deviations, and so is the range of its means.
        return np.maximum(self._moved - self._jitter, 0.0)


def limits_of(sensor: Sensor) -> tuple[float, float]:
    """A sensor's limits, infinite where it has none."""
    low, high = (sensor.limit.min, sensor.limit.max) if sensor.limit else (None, None)
    return -math.inf if low is None else low, math.inf if high is None else high
