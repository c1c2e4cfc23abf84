"""Keeping inside the limits before there is a twin, whatever chooses the outputs.

Until a sensor answers, nothing tells a slow device from a strong one with a dead sensor, so drive is rationed. Once it
answers, an output is allowed only if the reading could still coast to rest short of its limit, and only for as long as
the reading goes on following the drive.

A *dose* is effort summed over time: 1 is a period at full drive.
"""

import math
from collections import deque
from collections.abc import Sequence

import numpy as np

from qloop.controller.model.bank import Bank, Drive
from qloop.controller.rig.actions import Actions, Values, to_bits
from qloop.controller.rig.schema import Rig
from qloop.controller.safety.limits import limits_of
from qloop.controller.store.rows import Floats

LISTEN = 6  # periods with safe outputs at the start, to see the device at rest
DOUBLING = 4  # periods in which the total dose may double: time for a quick device to show the last one
CLEARANCE = 0.1  # of the way from the first reading to a limit: kept in hand, since the forecasts are rough

# A device whose sensor is dead gets the share TRICKLE of full drive, in doses of BURST at most. That is harmless even
# if full drive would settle six times as far off as the limit, with a time constant as short as 30 periods.
TRICKLE, BURST = 0.07, 3.0
# Movement earns more, in proportion. These shares of a sensor's range earn full drive:
STILL = 0.02  # if it is an answer. The surroundings alone may move a loose sensor this far
ALIVE = 0.1  # if it may not be
PATIENCE = 12.0  # the dose that a sensor need not answer at all
WAIT = round(PATIENCE / TRICKLE)  # periods that this takes, and for which its answer is then awaited
UNANSWERED = 0.25  # the most of full drive that is earned with no answer
SLOWEST = 10_000  # periods in which full drive crosses the range of the slowest device that is waited for
SMOOTHING = 8  # periods over which readings are averaged. The means of white noise then range over two deviations

VISIBLE = 7.0  # standard deviations: white noise alone does not range so far
MOST_ROOM = 0.5  # of its range: a limit that is further off, or missing, counts as this far
TRIES = 3  # doses that a sensor which has stopped following is given to show itself, after rests that double
REST = 12  # periods: the first rest, beside two response times


class Ration:
    """A token bucket for one actuator, which also begins with the smallest pulse and lets the total only double.

    Once empty it must hold a burst before it is drawn on again: that gets over a dead zone, where a dribble would not.
    """

    def __init__(self, drive: Drive, burst: float) -> None:
        self.drive, self._smallest = drive, drive.least * drive.hold
        self._credit = self._burst = max(burst, self._smallest)
        self._recent = deque([0.0], maxlen=DOUBLING - 1)
        self._open = True
        self.spent, self.on_for = 0.0, 0

    def account(self, effort: float, earned: float) -> float:
        """Take the effort of the last period and the share of full drive earned. Returns the most for the next."""
        self.spent, self.on_for = self.spent + effort, self.on_for + 1 if effort else 0
        self._recent.append(effort)
        self._credit = min(self._credit - effort + TRICKLE + earned, self._burst * (1 + earned / TRICKLE))
        self._open = self._credit >= (self._smallest if self._open else self._burst)
        recent = sum(self._recent)
        growth = max(self._smallest, self.spent - recent) - recent
        return max(0.0, min(1.0, min(self._credit, growth) / self.drive.hold)) if self._open else 0.0


class Debt:
    """What a sensor has yet to show of the drive one way. Readings are signed so that this way is up.

    If the sensor came off when it was last seen to rise, all the drive since then may have gone into the device.
    That may use half the room that there was to the limit, and the tries the other half. But a reading that is alive
    and stays at that level shows no rise for the drive that makes up its losses, and owes nothing for it.
    """

    def __init__(self, bank: Bank, sensor: int, side: int, limit: float) -> None:
        self._bank, self.sensor, self._side, self._limit = bank, sensor, side, side * limit
        self._rises = np.zeros(len(bank.drives))  # for a dose of each actuator, as known when it last rose
        self._lowest = self._last = self._left = math.inf
        self._visible = self._try = self._rested_from = self._level = self._loss = self._granted = 0.0
        self._rest = self._rested = self._tries = 0

    def restart(self) -> None:
        self._lowest = self._last = math.inf

    def account(self, efforts: Floats) -> Floats:
        """Take the efforts of the last period. Returns each actuator's rise for a dose if it must rest, or else 0."""
        bank, i, side = self._bank, self.sensor, self._side
        reading, rises = side * bank.readings[i], side * bank.peaks[i]
        self._left -= np.maximum(self._rises * efforts, 0.0).sum()
        if self._left > 0 and reading > self._level - self._try and bank.still[i] < REST:
            self._left = min(self._left + self._loss, self._granted)
        if not self._rises.any() or (reading > self._last and reading > self._lowest + self._visible):
            room = min(self._limit - max(reading, side * bank.outcome(0 * efforts)[i]), MOST_ROOM * bank.spans[i])
            self._rises, self._lowest, self._visible = rises, reading, VISIBLE * bank.noise[i]
            self._try = max(room / 2 / TRIES, 1.5 * self._visible)
            self._left, self._tries = max(room / 2, self._try), 0
            self._level, self._loss, self._granted = reading, max(-side * bank.drift()[i], 0.0), self._left
            self._rest, self._rested = round(REST + 2 * bank.response_time), 0
        self._rises = np.where((rises * self._rises < 0) | (self._rises == 0), rises, self._rises)  # news of a sign
        self._lowest, self._last = min(self._lowest, reading), reading
        if self._left <= 0:
            self._rested_from = self._rested_from if self._rested else reading
            self._rested += 1
            if self._tries < TRIES and self._rested > self._rest << self._tries:
                # A try should make up for what the reading would fall by before it could answer. But the rise may
                # be overrated and the fall false, so its dose is kept near one that grows towards a burst.
                fall = max(self._rested_from - reading, 0.0) * self._rest / self._rested
                rise = self._rises.max() * BURST / 2 ** (TRIES - self._tries)
                self._left = max(self._try, rise, min(self._try + fall, 2 * rise))
                self._granted = self._left
                hidden = fall > self._left / 2  # then it cannot be the last
                self._tries, self._rested = min(self._tries + 1, TRIES - hidden), 0
        return self._rises * (self._left <= 0)

    @property
    def defaulted(self) -> bool:
        return self._tries == TRIES and self._rested > self._rest


class Movement:
    """How far the means of the readings have ranged: `ever`, and `lately`, which is over the last two WAITs."""

    def __init__(self, sensors: int) -> None:
        self.ever, self.lately = np.zeros(sensors), np.zeros(sensors)
        self._readings: deque[Floats] = deque(maxlen=SMOOTHING)
        self._means: deque[Floats] = deque(maxlen=4 * WAIT // SMOOTHING)
        self._count = 0

    def restart(self) -> None:
        self._readings.clear()
        self._means.clear()

    def add(self, readings: Floats) -> None:
        self._readings.append(readings)
        self._count += 1
        if len(self._readings) == SMOOTHING and self._count % (SMOOTHING // 2) == 0:
            self._means.append(np.mean(self._readings, axis=0))
            self.lately = np.ptp(self._means, axis=0)
            self.ever = np.maximum(self.ever, self.lately)


class FirstContact:
    """Call `inspect` at each tick with believed readings, and then keep the outputs within `ends`."""

    def __init__(self, rig: Rig) -> None:
        costed = rig.cost_expression.names if rig.cost_expression else ()
        watched = {name: it for name, it in rig.sensors.items() if not it.discrete and (it.limit or name in costed)}
        self._rig, self._names, self._bank = rig, list(watched), Bank(rig, list(watched))
        self._limits = np.array([limits_of(sensor) for sensor in watched.values()]).T
        self._actions = np.array(Actions(rig).values)
        self._exempt = np.array([sensor.answer_within == "never" for sensor in watched.values()])
        told = max(it.answer_within if isinstance(it.answer_within, float) else 0.0 for it in watched.values())
        self._rations = [Ration(drive, max(BURST, told / rig.period)) for drive in self._bank.drives]
        self._patience = max(PATIENCE, told / rig.period)
        checked = np.flatnonzero(~self._exempt).tolist()
        self._debts = [Debt(self._bank, i, 2 * end - 1, self._limits[end, i]) for i in checked for end in (0, 1)]
        self._movement = Movement(len(watched))
        self._unseen = np.zeros_like(self._bank.peaks)  # the doses since each reading last changed at all
        self._waited = 0
        self.ends = [(drive.safe, drive.safe) for drive in self._bank.drives]  # the outputs allowed, by actuator

    @property
    def allowed(self) -> int:
        """The actions that lie within `ends`."""
        low, high = np.array(self.ends).T
        return to_bits(((low <= self._actions) & (self._actions <= high)).all(axis=1))

    def restart(self) -> None:
        """The device may have moved unseen. What has been spent stays spent."""
        self._bank.restart()
        self._movement.restart()
        for debt in self._debts:
            debt.restart()

    def inspect(self, readings: Sequence[float], outputs: Values) -> str | None:
        """Take the readings and the outputs in force. Sets `ends`, and returns the reason if it is time to trip."""
        bank, (low, high) = self._bank, self._limits
        bank.add(readings, outputs)
        if bank.count == 1:
            self._clear = self._limits + CLEARANCE * np.nan_to_num(
                np.clip(bank.readings, low, high) - self._limits, posinf=0.0, neginf=0.0
            )
        efforts = bank.efforts(outputs)
        past = (bank.readings > high) * 1.0 - (bank.readings < low)
        most, trip = self._ration(efforts, bool(past.any()))
        room = np.clip(bank.room(*self._clear), -most[:, None], most[:, None])
        # An actuator may not push a reading further out, or push one that is in debt, whatever the forecast.
        for pushes in (*(past[:, None] * bank.signs), *(debt.account(efforts) for debt in self._debts)):
            room[pushes < 0, 0] = room[pushes > 0, 1] = 0.0
        for j, (ration, output) in enumerate(zip(self._rations, outputs, strict=True)):
            ends = [ration.drive.output(effort) for effort in room[j].tolist()]
            if 0 < ration.on_for < ration.drive.hold and not past.any():  # this was allowed for when it came on
                ends.append(output)
            self.ends[j] = min(ends), max(ends)
        for debt in self._debts:
            if debt.defaulted:
                trip = f"{self._names[debt.sensor]} has stopped following the drive; check that it is in place"
        return trip

    def _ration(self, efforts: Floats, past: bool) -> tuple[Floats, str | None]:
        """The most effort that each actuator has earned, and the reason to trip if a sensor has never answered."""
        bank, most, silence = self._bank, np.zeros(len(efforts)), None
        self._unseen = (self._unseen + np.abs(efforts)) * (bank.still > 0)[:, None]
        self._movement.add(bank.readings)
        beyond_noise = np.maximum([self._movement.ever, self._movement.lately] - 2 * bank.noise, 0.0) / bank.spans
        ever, lately = np.where(self._exempt, 1.0, beyond_noise)
        for j, ration in enumerate(self._rations):
            if bank.signs[:, j].any():
                witness = int(np.where(bank.signs[:, j], ever, -1.0).argmax())
                moved = ever[witness]
                earned = moved / STILL
            else:  # any of the sensors may be the one that it moves, either way, and its answer may be on its way
                witness = int(lately.argmin())
                moved = lately[witness]
                earned = 0.0 if past else min(moved / ALIVE, UNANSWERED) * min(ration.spent / PATIENCE, 1.0)
            most[j] = ration.account(abs(efforts[j]), earned) * (bank.count > LISTEN)
            frozen = self._unseen[witness, j] > self._patience and not self._exempt[witness]
            if frozen or (moved < STILL and ration.spent > self._patience + SLOWEST * moved):
                most[j], silence = 0.0, self._silence(witness, j)
        self._waited = self._waited + 1 if silence else 0
        return most, silence if self._waited > WAIT else None

    def _silence(self, sensor: int, actuator: int) -> str:
        name, seconds = self._names[sensor], self._rations[actuator].spent * self._rig.period
        return (
            f"{name} does not answer {list(self._rig.actuators)[actuator]}, after as much as {seconds:.3g} s of full "
            f"drive; check that both are connected and in place, or set sensors.{name}.answer_within to the seconds "
            "of full drive that it really needs"
        )
