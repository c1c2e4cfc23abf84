"""Trials: one actuator at a time is held at an output of its own, which tells actuators and levels apart."""

import random
from dataclasses import dataclass

import numpy as np

from qloop.controller.learning.twin.band import Band, taking_in, within
from qloop.controller.rig.actions import Values
from qloop.controller.rig.schema import Rig
from qloop.controller.safety.first_contact import LISTEN
from qloop.controller.safety.ration import DOUBLING
from qloop.controller.store.rows import Floats

LONGEST = 64  # periods of a pulse, of its wait to be let through, and of a reading that stands still unquestioned


@dataclass
class Trial:
    actuator: int
    output: float
    left: int  # periods
    blind: bool = False  # a pulse to an actuator that has not answered
    inside: bool = False  # it began with the readings in the band
    stalled: bool = False  # or with them outside it, and coming no nearer
    patience: int = LONGEST  # periods for which it may still wait to be let through


class Trials:
    """An actuator that has not answered gets pulses that double, and any other random outputs."""

    def __init__(self, rig: Rig, band: Band, dice: random.Random) -> None:
        self._actuators, self._band, self._bank, self._dice = list(rig.actuators.values()), band, band.bank, dice
        self.doses = np.zeros(len(self._actuators))  # given with no model to go by, in periods of full drive
        self._used = np.zeros(len(self._actuators), bool)  # by a policy
        self._idle = 0  # periods for which the answers so far have shown no way to reach the band
        self.trial: Trial | None = None
        self.withheld = False  # the gate did not let the last period's pulse through
        self._began = self._bank.readings  # as the trial found them
        self._rest, self._turn = LISTEN, 0

    def hold(self, least: float, most: float) -> int:
        """A random number of response times, in periods. Lags that are too quick to see count as two."""
        return max(1, round(self._dice.uniform(least, most) * (self._bank.response_time + 2)))

    def put_in(self, outputs: list[float], boldness: float, guided: bool) -> None:
        """Put the trial that is due, if any, in the outputs. Trials grow rarer as `boldness` falls from 1."""
        band, bank = self._band, self._bank
        driven = bank.efforts(outputs) != 0
        self._used |= guided & driven
        # An inverse response can be taken for the sign of a gain, and with the outputs at rest nothing would mend that.
        idle = band.stalled and not driven.any() and any(map(self._known, range(len(outputs))))
        self._idle = self._idle + 1 if idle else 0
        if self._idle == LONGEST:
            bank.forget()
            self._used[:], self.doses[:], self._idle = False, 0.0, 0
        if self.trial is None and self._rest <= 0:
            self.trial, self._turn = self._next(*divmod(self._turn, len(outputs)), guided), self._turn + 1
            self._began = bank.readings
        self._rest -= 1
        if (trial := self.trial) is None:
            return
        j, tried = trial.actuator, outputs.copy()
        tried[j] = trial.output
        if trial.blind:
            over = self._known(j) or (trial.inside and not within(bank.readings, band.outer))
        else:
            over = (guided or trial.inside) and self._too_far(trial, bank.efforts(tried))
        if trial.left > 0 and not over:
            outputs[j] = bank.restrain(tried, *band.from_here(band.inner))[j]
        elif trial.blind:  # wait for the answer, the longer the more there is to answer
            self.trial, self._rest = None, DOUBLING - 2 + min(round(self.doses[j]), LONGEST)
        else:
            self.trial, self._rest = None, self.hold(0.5 / boldness, 2.5 / boldness)

    def applied(self, outputs: Values, guided: bool) -> None:
        efforts, trial = np.abs(self._bank.efforts(outputs)), self.trial
        if not guided:
            self.doses += efforts
        elif trial and trial.blind:
            self.doses[trial.actuator] += efforts[trial.actuator]
        self.withheld = bool(trial and trial.blind and not efforts[trial.actuator])
        if trial and trial.patience and self.withheld:
            trial.patience -= 1
        elif trial:
            trial.left, trial.patience = trial.left - 1, 0

    def _too_far(self, trial: Trial, efforts: Floats) -> bool:
        """A trial keeps within the inner band. One that begins short of the band need only do no worse than a pause."""
        band, bank = self._band, self._bank
        if trial.stalled:
            paused = bank.outcome(efforts * (np.arange(len(efforts)) != trial.actuator))
            return within(bank.readings, band.outer) or not within(bank.outcome(efforts), taking_in(band.inner, paused))
        # The readings have a say too, since the forecast can be wrong.
        return not (
            within(bank.outcome(efforts), band.inner) and within(bank.readings, taking_in(band.inner, self._began))
        )

    def _known(self, j: int) -> bool:
        """Whether an actuator has answered. If a policy drives it the twin has heard that, though the bank has not."""
        return bool(self._used[j] or self._bank.signs[:, j].any())

    def _next(self, rounds: int, j: int, guided: bool) -> Trial:
        actuator, drive = self._actuators[j], self._bank.drives[j]
        inside = within(self._bank.readings, self._band.outer)
        if not self._known(j) and self.doses[j] < 2 * LONGEST:
            dose = max(float(self.doses[j]), drive.least * drive.hold)
            sides = [end for end in drive.ends if end] or [0.0]
            output = drive.output(np.sign(sides[rounds % len(sides)]).item() * dose / drive.hold)
            periods = max(drive.hold, round(dose / (abs(drive.effort(output)) or 1.0)))
            return Trial(j, output, min(periods, LONGEST), True, inside)
        output = self._dice.uniform(*actuator.range) if actuator.range else self._dice.choice(actuator.levels)
        # On the way to the band a trial is a pause, without which a first twin could not tell drive from drift.
        periods = max(min(self.hold(0.5, 2.0), LONGEST // 2), drive.hold)
        stalled = self._band.stalled and len(self._actuators) > 1  # one alone has no other to be told from
        return Trial(j, output if inside or guided else drive.safe, periods, False, inside, stalled)
