"""Moving the device about so that its twin can be fitted: gently at first, within the band, and then less and less.

The device is steered towards its setpoints throughout: by the policy or, until there is one, by the model bank. Two
things are added to that. The setpoints are shifted about, which excites the device without letting go of it. And the
actuators are given trials, one at a time.
"""

import random
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from qloop.controller.learning.twin.band import Band, Bounds, within
from qloop.controller.learning.twin.trials import LONGEST, Trials
from qloop.controller.model.bank import MEMORY
from qloop.controller.model.twin import Twin
from qloop.controller.rig.actions import Values
from qloop.controller.rig.schema import Rig
from qloop.controller.safety.first_contact import LISTEN
from qloop.controller.safety.ration import DOUBLING
from qloop.controller.store.rows import FALSE_READING, FIRST, Floats, Log, Step

Policy = Callable[..., Values]  # the best outputs for this tick; given a tuple, with the setpoints shifted by that
Phase = Literal["probing", "learning", "learned"]

# Excitation lasts for enough steps to average the noise, and enough response times to show the dynamics.
STEPS, STEPS_EACH, RESPONSE_TIMES, MOST_STEPS = 120, 80, 12, 560
FADE = 1 / 3  # the last share of it, over which it dies away
GROWTH = 1.5  # of the range of readings since the last fit: the twin is then being asked about the unknown


class Explorer:
    """At each tick call `choose`, and then `learn` with the outputs that were applied."""

    def __init__(self, rig: Rig, seed: int) -> None:
        self._rig, self._random = rig, random.Random(f"explore {seed}")
        self._band = Band(rig)
        self._bank, self._trials = self._band.bank, Trials(rig, self._band, self._random)
        self._steps = self._excited = 0  # in all, and with a policy
        self._prior = self._done = self._has_policy = self._overruled = False
        self._doubted = False  # the sensor check has the device, and what the log gains meanwhile may teach nothing
        self._length = self._planned_length()
        self._shares, self._next_shift = np.zeros(len(rig.setpoints)), 0
        self._lowest, self._highest = self._bank.spans + np.inf, self._bank.spans - np.inf  # of the readings
        self._fitted = 0 * self._bank.spans  # how far they had ranged when a fit was last asked for
        self._answered = np.zeros(len(rig.actuators), bool)
        self.wants_fit = False  # true for one tick

    @property
    def phase(self) -> Phase:
        return "learned" if self._excited >= self._length else "learning" if self._excited else "probing"

    @property
    def remaining(self) -> int | None:
        """About how many steps there are to go until "learned"; None until there is a twin."""
        return max(self._length - self._excited, 0) if self._excited else None

    def restart(self) -> None:
        self._bank.restart()
        self._trials.trial = None

    def choose(self, values: Values, allowed: int, policy: Policy | None, twin: Twin | None) -> Values:
        self._has_policy = policy is not None
        if policy and self._done:
            return policy()
        band = self._band
        band.move(values)
        boldness = self._advance() if policy else 1.0
        shift = boldness * self._shift()
        outputs = list(policy(tuple(shift.tolist())) if shift.any() else policy()) if policy else []
        # A twin with the wrong sign sits idle short of the band, and so would never get the rows that could mend it.
        idle = bool(policy and boldness) and not band.arrived and not self._bank.efforts(outputs).any()
        self._overruled = idle and (band.stalled or self._overruled) and not within(self._bank.readings, band.outer)
        if not policy or self._overruled:
            outputs = self._bank.restrain(self._steer(band.aims(shift)), *band.from_here(band.inner))
        elif not (band.arrived or band.stalled):  # the twin knows only the way so far, so the bank helps to brake
            outputs = self._bank.restrain(outputs, *band.from_here(band.outer))
        if not policy and np.any((self._bank.still > LONGEST) & self._bank.signs.any(axis=1)):
            return self._rouse(outputs)
        if boldness and not self._doubted:
            self._trials.put_in(outputs, boldness, self._has_policy)
        # A device that cannot reach its setpoints is left to the policy once the bank has forgotten the excitation.
        self._done = not boldness and (band.arrived or self._excited > self._length + MEMORY)
        return tuple(outputs)

    def learn(self, step: Step, outputs: Values) -> None:
        """Take the outputs that were applied."""
        self._steps += 1
        self.wants_fit, self._doubted = False, step.doubted
        if self._done and self._has_policy:
            return
        self._trials.applied(outputs, self._has_policy)
        self._lowest = np.minimum(self._lowest, self._bank.readings)
        self._highest = np.maximum(self._highest, self._bank.readings)
        answered, ranged = self._bank.signs.any(axis=0), self._highest - self._lowest
        if np.any(answered & ~self._answered) or (answered.any() and np.any(ranged > GROWTH * self._fitted)):
            self.wants_fit, self._fitted = True, ranged
        self._answered |= answered

    def absorb(self, log: Log) -> None:
        """Take rows that were not shown to `choose`. They count as excitation as far as the outputs kept moving."""
        if self._done:
            return
        believed = ~log.marked(FALSE_READING)
        values, first, outputs = log.values[believed], log.marked(FIRST)[believed], log.outputs[believed]
        self._has_policy = True  # whatever drove the device then, its drive was no trial of ours
        for row in range(max(0, len(values) - 2 * MEMORY), len(values)):
            if first[row]:
                self.restart()
            self._band.move(tuple(values[row].tolist()))
            self.learn(Step(()), tuple(outputs[row].tolist()))
        if self._answered.any():
            moves = np.flatnonzero(np.diff(outputs, axis=0).any(axis=1))
            self._excited += int(np.minimum(np.diff(moves), LONGEST).sum())

    def to_data(self) -> dict[str, Any]:
        return {name: getattr(self, f"_{name}") for name in _STORED} | {"first": self._band.first}

    def restore(self, data: dict[str, Any]) -> None:
        """The bank is not stored: it learns the device again from the next pulses."""
        for name in _STORED:
            setattr(self, f"_{name}", data[name])
        self._band.first = data["first"]
        self._random.seed(f"explore {self._random.random()} {self._steps}")

    def _advance(self) -> float:
        """Count a step with a policy, and return the share of the excitation that is left in it."""
        self._prior |= not self._excited and self._steps <= LISTEN
        if self.phase != "learned":
            self._length = max(self._planned_length(), self._excited)
        self._excited += not (self._doubted or (self._trials.withheld and not self._answered.any()))
        return min(max((1 - self._excited / self._length) / FADE, 0.0), 1.0)

    def _planned_length(self) -> int:
        length = STEPS + STEPS_EACH * len(self._rig.actuators) + RESPONSE_TIMES * self._bank.response_time
        return round(min(length, MOST_STEPS) / (2 if self._prior else 1))

    def _shift(self) -> Floats:
        if self._steps >= self._next_shift:
            self._next_shift = self._steps + min(self._trials.hold(3, 10), self._length // 4)
            # Each setpoint mostly changes sides, but not always, or they would all move together.
            sides = [(-1 if it > 0 else 1) * (1 if self._random.random() < 0.8 else -1) for it in self._shares]
            self._shares = np.array([side * self._random.uniform(0.3, 1.0) for side in sides])
        return self._band.shift(self._shares)

    def _steer(self, aims: Bounds) -> list[float]:
        """Each actuator that has answered pushes the reading that it moves most towards its aim."""
        bank, outputs = self._bank, []
        coming = bank.outcome(np.zeros(len(bank.drives)))
        errors = np.clip(coming, *aims) - coming
        for drive, peaks, dose in zip(bank.drives, bank.peaks.T, self._trials.doses.tolist(), strict=True):
            strengths = np.abs(peaks) / bank.spans * (errors != 0)
            effort = errors[strengths.argmax()] / peaks[strengths.argmax()] / drive.hold if strengths.any() else 0.0
            most = max(dose, drive.least)  # as with the pulses, no one period may more than double the dose so far
            outputs.append(drive.output(min(max(float(effort), -most), most)))
        return outputs

    def _rouse(self, outputs: list[float]) -> Values:
        """A reading stands still. The smallest pulses will move it, or else show the gate that it has frozen."""
        if self._steps % DOUBLING == 0:
            j = self._random.randrange(len(outputs))
            drive = self._bank.drives[j]
            if outputs[j] == drive.safe:
                outputs[j] = drive.output(self._random.choice([-1, 1]) * drive.least)
        return tuple(outputs)


_STORED = ("steps", "excited", "length", "prior", "done")
