"""Moving the device about so that its twin can be fitted: gently at first, within the band, and then less and less.

The device is steered towards its setpoints throughout: by the policy or, until there is one, by the model bank. Three
things are added to that. An actuator that has not answered gets pulses that double. The setpoints are shifted about,
which excites the device without letting go of it. And one actuator at a time is held at a random output, which
tells actuators and levels apart.
"""

import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from qloop.controller.learning.twin.band import Band
from qloop.controller.model.bank import MEMORY, Bank
from qloop.controller.model.twin import Twin
from qloop.controller.rig.actions import Values
from qloop.controller.rig.schema import Rig
from qloop.controller.safety.first_contact import DOUBLING, LISTEN
from qloop.controller.store.rows import FALSE_READING, FIRST, Floats, Log, Step

Policy = Callable[..., Values]  # the best outputs for this tick; given a tuple, with the setpoints shifted by that
Phase = Literal["probing", "learning", "learned"]

# Excitation lasts for enough steps to average the noise, and enough response times to show the dynamics.
STEPS, STEPS_EACH, RESPONSE_TIMES, LONGEST = 120, 80, 12, 560
FADE = 1 / 3  # the last share of it, over which it dies away
LEAN = 0.25  # of the band. Excitation keeps within half the band of that, which leaves the rest for its errors
LONGEST_PULSE = 64  # periods
GROWTH = 1.5  # of the range of readings since the last fit: the twin is then being asked about the unknown


@dataclass
class Trial:
    """One actuator held at an output."""

    actuator: int
    output: float
    until: int
    blind: bool = False  # a pulse to an actuator that has not answered
    patience: int = LONGEST_PULSE  # periods for which it may still wait to be let through


class Explorer:
    """At each tick call `choose`, and then `learn` with the outputs that were applied."""

    def __init__(self, rig: Rig, seed: int) -> None:
        self._rig, self._random = rig, random.Random(f"explore {seed}")
        self._band = Band(rig)
        self._bank = Bank(rig, self._band.names)
        self._drives = self._bank.drives
        self._wandering = np.array([it.value is None and not it.schedule for it in rig.setpoints.values()], bool)
        self._ranges = np.reshape([rig.ends(name) for name in rig.setpoints], (-1, 2))
        self._steps = self._excited = 0  # in all, and with a twin
        self._prior = self._arrived = self._done = False
        self._length = self._planned_length()
        self._doses = np.zeros(len(self._drives))  # given with no model to go by, in periods of full drive
        self._trial: Trial | None = None
        self._next_trial, self._next_shift, self._turn = LISTEN, 0, -1
        self._shares = np.zeros(len(rig.setpoints))  # of the room that each setpoint has to be shifted in, −1 to 1
        self._seen = np.array([[np.inf], [-np.inf]]).repeat(len(self._band.names), axis=1)  # readings, least and most
        self._fitted = np.zeros(len(self._band.names))  # how far they had ranged when a fit was last asked for
        self._answered = np.zeros(len(self._drives), bool)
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
        self._trial = None

    def choose(self, values: Values, allowed: int, policy: Policy | None, twin: Twin | None) -> Values:
        if policy and self._done:
            return policy()
        self._follow(values)
        if policy:
            self._prior |= not self._excited and self._steps <= LISTEN
            self._excited += 1
        if self.phase != "learned":
            self._length = max(self._planned_length(), self._excited)
        boldness = min(1.0, (1 - self._excited / self._length) / FADE) if self.phase != "learned" else 0.0
        band, widths = self._band, self._band.widths(self._bank)
        setpoints = np.array(values[len(self._rig.sensors) : -len(self._drives)])
        # Excitation leans to the side that the device came from, since it is overshoot that spoils a batch.
        lean = LEAN * widths * band.behind
        shift = self._shift(setpoints, widths / 2, lean, boldness)
        # Around the aims of wandering setpoints, all of their range is there to be explored.
        travel = band.slopes[:, :, None] * (self._ranges - setpoints[:, None]) * self._wandering[:, None]
        below, above = -travel.min(axis=2).sum(axis=1), travel.max(axis=2).sum(axis=1)
        inner = band.ends(below + widths / 2 - lean, above + widths / 2 + lean)
        outer = band.ends(below + widths, above + widths)
        if policy:
            outputs = list(policy(tuple(shift.tolist())) if shift.any() else policy())
        else:
            outputs = self._steer(*band.ends(-band.slopes @ shift, band.slopes @ shift))
        readings = self._bank.readings
        if boldness:  # on the way to the band, trials would only hold up a device that has a twin
            self._try_out(outputs, *(inner if policy else self._from_here(*inner, widths)), boldness)
        self._arrived |= bool(np.all((outer[0] <= readings) & (readings <= outer[1])))
        # A device that cannot reach its setpoints is left to the policy once the bank has forgotten the excitation.
        self._done = not boldness and (self._arrived or self._excited > self._length + MEMORY)
        if policy and self._wandering.any() and not self._trial:
            return tuple(outputs)
        return self._restrain(outputs, *self._from_here(*(outer if policy and not self._trial else inner), widths))

    def learn(self, step: Step, outputs: Values) -> None:
        """Take the outputs that were applied."""
        self._steps += 1
        self.wants_fit = False
        if self._done:
            return
        efforts = np.abs(self._bank.efforts(outputs))
        if not self._excited:
            self._doses += efforts
        elif self._trial and self._trial.blind:
            self._doses[self._trial.actuator] += efforts[self._trial.actuator]
        if (trial := self._trial) and trial.blind and trial.patience:
            held_up = not efforts[trial.actuator]
            trial.until, trial.patience = trial.until + held_up, (trial.patience - 1) * held_up
        answered, ranged = self._bank.signs.any(axis=0), np.maximum(self._seen[1] - self._seen[0], 0.0)
        further = answered.any() and np.any(ranged > GROWTH * self._fitted)
        if further or np.any(answered & ~self._answered) or self._excited == self._length:
            self.wants_fit, self._fitted = True, ranged
        self._answered |= answered

    def absorb(self, log: Log) -> None:
        """Take rows that were not shown to `choose`. They count as excitation only if the outputs moved in them."""
        if self._done:
            return
        believed = ~log.marked(FALSE_READING)
        values, first, outputs = log.values[believed], log.marked(FIRST)[believed], log.outputs[believed]
        for row in range(max(0, len(values) - 2 * MEMORY), len(values)):
            if first[row]:
                self.restart()
            self._follow(tuple(values[row].tolist()))
            self.learn(Step(()), tuple(outputs[row].tolist()))
        moving = np.flatnonzero(np.diff(outputs, axis=0).any(axis=1))
        if len(moving) and self._answered.any():
            self._excited += int(np.minimum(np.diff(moving), LONGEST_PULSE).sum())

    def to_data(self) -> dict[str, Any]:
        state = {name: getattr(self, f"_{name}") for name in _STORED}
        return state | {"first": self._band.first}

    def restore(self, data: dict[str, Any]) -> None:
        """The bank is not stored: it learns the device again from the next pulses."""
        for name in _STORED:
            setattr(self, f"_{name}", data[name])
        self._band.first = data["first"]
        self._random.seed(f"explore {self._random.random()} {self._steps}")

    def _from_here(self, low: Floats, high: Floats, widths: Floats) -> tuple[Floats, Floats]:
        """Bounds stretched back to take in a device that has yet to reach them."""
        readings, behind = self._bank.readings, self._band.behind
        return (
            np.where((behind < 0) & (readings < low), readings - widths, low),
            np.where((behind > 0) & (readings > high), readings + widths, high),
        )

    def _follow(self, values: Values) -> None:
        sensors, actuators = len(self._rig.sensors), len(self._drives)
        self._bank.add(values[:sensors], values[-actuators:])
        self._band.move(values[:sensors], values[sensors:-actuators])
        readings = self._bank.readings
        self._seen = np.array([np.minimum(self._seen[0], readings), np.maximum(self._seen[1], readings)])

    def _planned_length(self) -> int:
        length = min(STEPS + STEPS_EACH * len(self._drives) + RESPONSE_TIMES * self._bank.response_time, LONGEST)
        return round(length / 2 if self._prior else length)

    def _hold(self, least: float, most: float) -> int:
        """The step that lies a random number of response times ahead. Lags too quick to see count as two periods."""
        return self._steps + max(1, round(self._random.uniform(least, most) * (self._bank.response_time + 2)))

    def _shift(self, setpoints: Floats, widths: Floats, lean: Floats, boldness: float) -> Floats:
        """A setpoint that wanders is moved about its range, and any other within `widths` of `lean`."""
        if self._steps >= self._next_shift:
            self._next_shift = min(self._hold(3, 10), self._steps + self._length // 4)
            # Each setpoint mostly changes sides, but not always, or they would all move together.
            sides = [(-1 if it > 0 else 1) * (1 if self._random.random() < 0.8 else -1) for it in self._shares]
            self._shares = np.array([side * self._random.uniform(0.3, 1.0) for side in sides])
        slopes = self._band.slopes
        followers, each = np.abs(slopes).argmax(axis=0), np.arange(len(setpoints))
        slopes = slopes[followers, each]
        near = (lean[followers] + self._shares * widths[followers]) / np.where(slopes, slopes, 1.0)
        anywhere = self._ranges.mean(axis=1) + self._shares * np.ptp(self._ranges, axis=1) / 2 - setpoints
        return np.asarray(boldness * np.where(self._wandering, anywhere, near) * (slopes != 0))

    def _steer(self, low: Floats, high: Floats) -> list[float]:
        """With no policy: each actuator that has answered pushes the reading that it moves most towards its aim."""
        bank = self._bank
        coming = bank.outcome(np.zeros(len(self._drives)))
        errors, strengths = np.clip(coming, low, high) - coming, bank.pulses() * np.abs(bank.signs)
        outputs = []
        for j, drive in enumerate(self._drives):
            effort = 0.0
            if strengths[:, j].any():
                i = int((strengths[:, j] / bank.spans * (errors != 0)).argmax())
                effort = bank.signs[i, j] * errors[i] / (strengths[i, j] or np.inf) * drive.least
            # As with the pulses, no one period may more than double the dose so far.
            most = max(float(self._doses[j]), drive.least)
            outputs.append(drive.output(min(max(float(effort), -most), most)))
        return outputs

    def _try_out(self, outputs: list[float], low: Floats, high: Floats, boldness: float) -> None:
        """Put a trial in the outputs, if one is due. It ends early if the readings are heading out of bounds."""
        if self._trial is None and self._steps >= self._next_trial:
            self._turn += 1
            self._trial = self._next(self._turn % len(self._drives))
        if (trial := self._trial) is None:
            return
        bank, tried = self._bank, [*outputs[: trial.actuator], trial.output, *outputs[trial.actuator + 1 :]]
        coming = bank.outcome(bank.efforts(tried))
        if trial.blind:
            over = bool(bank.signs[:, trial.actuator].any())
        else:
            over = bool(np.any((coming < low) | (coming > high)))
        if self._steps < trial.until and not over:
            outputs[:] = tried
        elif trial.blind and not over:  # wait for the answer, the longer the more there is to answer
            self._trial, self._next_trial = None, self._steps + DOUBLING - 1 + round(self._doses[trial.actuator])
        else:
            self._trial, self._next_trial = None, self._hold(0.5 / boldness, 2.5 / boldness)

    def _next(self, j: int) -> Trial:
        drive, rounds = self._drives[j], self._turn // len(self._drives)
        if not self._bank.signs[:, j].any() and self._doses[j] < 2 * LONGEST_PULSE:
            dose = max(float(self._doses[j]), drive.least * drive.hold)
            sides = [end for end in drive.ends if end]
            side = sides[rounds % len(sides)] if sides else 0.0
            output = drive.output(float(np.sign(side)) * dose / drive.hold) if dose < drive.hold else drive.output(side)
            periods = max(drive.hold, round(dose / (abs(drive.effort(output)) or 1.0)))
            return Trial(j, output, self._steps + min(periods, LONGEST_PULSE), blind=True)
        actuator = list(self._rig.actuators.values())[j]
        output = self._random.uniform(*actuator.range) if actuator.range else self._random.choice(actuator.levels)
        return Trial(j, output, max(self._hold(0.5, 2.0), self._steps + drive.hold))

    def _restrain(self, outputs: list[float], low: Floats, high: Floats) -> Values:
        """Ease off wherever the bank foresees a reading being pushed out of bounds."""
        for j, (drive, (least, most)) in enumerate(zip(self._drives, self._bank.room(low, high).tolist(), strict=True)):
            if not least <= (effort := drive.effort(outputs[j])) <= most:
                outputs[j] = drive.output(min(max(effort, least), most))
        return tuple(outputs)


_STORED = ("steps", "excited", "length", "prior", "arrived", "done")
