"""Keeping inside the limits before there is a twin to rely on, whatever chooses the outputs.

Until a sensor answers, nothing tells a slow device from a strong one with a dead sensor, so drive is rationed. Once it
answers, an output is allowed only if the reading could still coast to rest short of its limit, and only for as long as
the reading goes on following the drive.
"""

from collections.abc import Container, Sequence

import numpy as np

from qloop.controller.model.bank import Bank
from qloop.controller.rig.actions import Actions, Values, to_bits
from qloop.controller.rig.schema import Rig
from qloop.controller.safety.debt import REST, Debt
from qloop.controller.safety.limits import limits_of
from qloop.controller.safety.ration import BURST, PATIENCE, STILL, WAIT, Movement, Ration
from qloop.controller.store.rows import Floats

LISTEN = 6  # periods with safe outputs at the start, to see the device at rest
CLEARANCE = 0.1  # of the way from the first reading to a limit: kept in hand, since the forecasts are rough
SLOWEST = 10_000  # periods in which full drive crosses the range of the slowest device that is waited for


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
        self._fitted = np.zeros_like(self._bank.peaks)  # what the bank's peaks are by the gate's twin
        self._waited = 0
        self.ends = [(drive.safe, drive.safe) for drive in self._bank.drives]  # the outputs allowed, by actuator

    @property
    def allowed(self) -> int:
        """The actions that lie within `ends`."""
        low, high = np.array(self.ends).T
        return to_bits(((low <= self._actions) & (self._actions <= high)).all(axis=1))

    def take_up(self, peaks: Floats) -> None:
        """Take a twin's `Bank.peaks`, for all the rig's sensors."""
        self._fitted = peaks[[list(self._rig.sensors).index(name) for name in self._names]]

    def vouches_for(self, sensors: Container[str]) -> bool:
        """Whether these owe nothing, and do not all look dead. None need show life for the first burst."""
        bank, spent = self._bank, sum(ration.spent for ration in self._rations)
        dead = (bank.still >= REST) | (~bank.lively & (spent > BURST))
        debts = [debt for debt in self._debts if self._names[debt.sensor] in sensors]
        return not debts or not (any(debt.overdue for debt in debts) or all(dead[debt.sensor] for debt in debts))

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
        # A load or a loose probe can turn the bank's sign round. A twin has allowed for loads, so its sign stands.
        fitted = self._fitted * bank.lively[:, None]
        peaks = np.where((bank.peaks * fitted < 0) | (np.abs(fitted) > np.abs(bank.peaks)), fitted, bank.peaks)
        most, trip = self._ration(efforts, peaks)
        room = np.clip(bank.room(*self._clear), -most[:, None], most[:, None])
        # An actuator may not push a reading further out, or push one that is in debt, whatever the forecast.
        owing = (it.account(efforts, peaks[it.sensor], bool(fitted[it.sensor].any())) for it in self._debts)
        for pushes in (*(past[:, None] * peaks), *owing):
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

    def _ration(self, efforts: Floats, peaks: Floats) -> tuple[Floats, str | None]:
        """The most effort that each actuator has earned, and the reason to trip if a sensor has never answered."""
        bank, most, silence = self._bank, np.zeros(len(efforts)), None
        self._unseen = (self._unseen + np.abs(efforts)) * (bank.still > 0)[:, None]
        self._movement.add(bank.readings)
        beyond_noise = np.maximum([self._movement.ever, self._movement.lately] - 2 * bank.noise, 0.0) / bank.spans
        ever, lately = np.where(self._exempt, 1.0, beyond_noise)
        for j, ration in enumerate(self._rations):
            if (answered := peaks[:, j] != 0).any() or self._exempt.all():
                witness = int(np.where(answered, ever, -1.0).argmax())
                # What the bank has heard is no noise, however small. A twin may be fitted to less, or to old news.
                heard = abs(bank.signs[witness, j]) * self._movement.ever[witness] / bank.spans[witness]
                moved = max(lately[witness], heard)
                earned = moved / STILL
            else:  # movement alone earns nothing, since a probe that has come off drifts too; but it is waited for
                witness = int(lately.argmin())
                moved, earned = lately[witness], 0.0
            most[j] = ration.account(abs(efforts[j]), earned) * (bank.count > LISTEN)
            if not earned and ration.spent > self._patience and bank.count // WAIT % 2:
                most[j] = 0.0  # a slow device's steady climb looks like a drift, until it stops with the drive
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
