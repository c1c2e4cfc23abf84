"""Trials: an agent on the loop, under conditions that are the same for every agent."""

import math
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, cast

from qloop.controller.policy.agent import Agent, Constant
from qloop.controller.rig.periods import ticks
from qloop.controller.rig.schedule import DAY
from qloop.controller.rig.schema import Rig
from qloop.controller.rig.setpoints import HOLD
from qloop.controller.runtime.loop import Loop
from qloop.controller.runtime.signals import stopped_by_signals
from qloop.controller.safety.gate import Gate
from qloop.controller.store.recorder import Recorder
from qloop.controller.store.rows import Log, Step
from qloop.drivers.device import Device
from qloop.drivers.errors import InputError, QloopError, SafetyTrip
from qloop.sim.device import SimDevice

if TYPE_CHECKING:
    from qloop.sim.gym_device import GymDevice

Model = Callable[[int], Device]  # a fresh simulator or twin, from a seed

HOLDS = 6  # setpoints in one simulated trial
TRIALS, EPISODES, ON_DEVICE = 10, 100, 4
FEWEST, ENOUGH = 4, 7200  # long trials average much noise themselves, so fewer do, if they have this many steps in all
WARM_UP = 2  # holds in which a simulated device comes up to a setpoint that never moves
WEEK = 7 * DAY  # of a list of dates, which may run for years
RETURNED = 0.05  # of a programme's range: a reading this near to where the first trial began is back there
LONGEST_RETURN = 3  # lengths of a programme: a kiln takes longer to cool than to fire
LONGEST_EPISODE = 1000  # steps, where the rig gives no limit
MOST_STEPS = 10_000_000  # of one agent, whose rows are all kept in memory
UNSEEN = 1 << 31  # added to seeds, so that no trial repeats what a run learned from


@dataclass(frozen=True)
class Schedule:
    """So many trials of so many steps. An episodic trial is one episode, cut off at `steps`."""

    trials: int
    steps: int
    episodic: bool
    seed: int = 0
    warm_up: int = 0  # steps before each simulated trial, which are not scored

    @classmethod
    def of(
        cls, rig: Rig, trials: int | None = None, steps: int | None = None, seed: int = 0, on_device: bool = False
    ) -> "Schedule":
        """What suits the rig, where `trials` or `steps` is not given."""
        own_task = rig.environment or rig.cost_expression is None
        episodic = bool(own_task or (rig.episode and (rig.episode.steps or rig.episode.done)))
        if steps is None and episodic:
            steps = (rig.episode and rig.episode.steps) or LONGEST_EPISODE
        elif steps is None:
            steps = _length(rig, longest_hold(rig) * (1 if on_device else HOLDS))
        if trials is None and on_device:
            trials = 2 if programmes(rig) and not episodic else ON_DEVICE
        elif trials is None:
            trials = EPISODES if episodic else min(TRIALS, max(FEWEST, ENOUGH // max(1, steps)))
        if trials < 2 or steps < 1 or seed < 0:
            raise InputError("an evaluation needs two trials or more, of one step or more, and a seed of 0 or more")
        if trials * steps > MOST_STEPS:
            raise InputError(f"{trials:,} trials of {steps:,} steps pass the limit of {MOST_STEPS:,}; ask for fewer")
        # The climb to a fixed setpoint is flat out for everyone, and would drown how well each then holds it.
        fixed = [not isinstance(it, str) or rig.setpoints[it].value is not None for it in rig.tracked.values()]
        warms = fixed and all(fixed) and not (episodic or on_device)
        return cls(trials, steps, episodic, seed, WARM_UP * longest_hold(rig) if warms else 0)

    @property
    def seeds(self) -> range:
        first = UNSEEN + self.seed * MOST_STEPS
        return range(first, first + self.trials)


class Trial(NamedTuple):
    whole: Log
    trip: str | None = None
    warm_up: int = 0

    @property
    def log(self) -> Log:
        """The part that is scored."""
        return self.whole[min(self.warm_up, len(self.whole) - 1) :] if self.warm_up else self.whole


def longest_hold(rig: Rig) -> int:
    """Periods for which a setpoint stands still."""
    return max((ticks(it.hold, rig.period) or HOLD for it in rig.setpoints.values()), default=HOLD)


def programmes(rig: Rig) -> dict[str, float]:
    """Each sensor that follows a schedule from its start to an end, with the range of that schedule's values."""
    tables = {rig.follower(name): it.timetable for name, it in rig.setpoints.items() if it.timetable}
    return {
        sensor: max(it.values) - min(it.values)
        for sensor, it in tables.items()
        if sensor and it and it.kind == "elapsed" and not it.repeat
    }


def _length(rig: Rig, usual: int) -> int:
    """Steps that take in the whole of each schedule: whole rounds of one that repeats, as many as make `usual`."""
    lengths = []
    for table in filter(None, (it.timetable for it in rig.setpoints.values())):
        if cycle := ticks(table.repeat, rig.period):
            lengths.append(cycle * math.ceil(usual / cycle))
        else:
            seconds = min(table.seconds[-1] - table.seconds[0], WEEK) if table.kind == "dated" else table.seconds[-1]
            lengths.append(ticks(seconds, rig.period) + (0 if table.ramp and seconds else longest_hold(rig)))
    return max(lengths, default=usual)


def simulate(rig: Rig, model: Model, agent: Agent, schedule: Schedule) -> list[Trial]:
    """Each trial starts afresh, with the same plant, noise and setpoints for every agent. A trip ends only its own."""
    trials = []
    with closing(_devices(rig, model, schedule.seeds)) as devices:
        for seed, device in zip(schedule.seeds, devices, strict=True):
            loop = _TrialLoop(rig, device, seed, schedule.episodic)
            trip = None
            try:
                loop.run(agent, schedule.warm_up + schedule.steps)
            except SafetyTrip as error:
                trip = str(error)
            trials.append(Trial(loop.recorder.log(), trip, schedule.warm_up))
    return trials


class Bench:
    """Trials on a device, behind one gate that outlasts them all. A trip or a signal ends them."""

    def __init__(self, rig: Rig, device: Device, gate: Gate, schedule: Schedule) -> None:
        self._rig, self._device, self._gate, self._schedule = rig, device, gate, schedule
        self._ranges = {} if schedule.episodic else programmes(rig)
        self._start: Log | None = None  # the first row of the first trial of a programme

    @property
    def steps(self) -> int:
        """The most that one agent's trials take, with the waits between them."""
        schedule = self._schedule
        unscored = LONGEST_RETURN * schedule.trials if self._ranges else not schedule.episodic
        return (schedule.trials + unscored) * schedule.steps

    def measure(self, agent: Agent) -> list[Trial]:
        """Without episodes or a programme the device is as the last agent left it, so an unscored trial comes first."""
        schedule, steps = self._schedule, self._schedule.steps
        if not (schedule.episodic or self._ranges):
            log = self._drive(agent, schedule.seeds[0], self.steps)
            return [Trial(log[k * steps - 1 : (k + 1) * steps]) for k in range(1, schedule.trials + 1)]
        trials = []
        for seed in schedule.seeds:
            if self._start and self._ranges:
                self._drive(Constant(tuple(self._rig.spec.safe.values())), seed, LONGEST_RETURN * steps, self._is_back)
            trials.append(Trial(self._drive(agent, seed, steps)))
            self._start = self._start or trials[0].log[:1]
        return trials

    def _is_back(self, step: Step) -> bool:
        assert self._start
        return all(
            abs(step.values[self._rig.names.index(name)] - self._start.column(name)[0]) <= RETURNED * extent
            for name, extent in self._ranges.items()
        )

    def _drive(self, agent: Agent, seed: int, steps: int, until: Callable[[Step], bool] | None = None) -> Log:
        loop = _TrialLoop(self._rig, self._device, seed, self._schedule.episodic, self._gate, until)
        with stopped_by_signals(loop.stop):
            loop.run(agent, steps)
        if loop.stopping:
            raise QloopError("the evaluation was stopped before its end; the outputs are safe")
        return loop.recorder.log()


def _devices(rig: Rig, model: Model, seeds: range) -> Generator[Device, None, None]:
    """One for each seed. A Gymnasium environment is slow to make, and is seeded again instead."""
    for seed in seeds:
        with model(seed) as device:
            if rig.environment and not isinstance(device, SimDevice):
                for each in seeds:
                    cast("GymDevice", device).seed = each
                    yield device
                return
            yield device


class _TrialLoop(Loop):
    """A loop that, with `once`, ends with its first episode, and with `until`, after a step of which that holds."""

    def __init__(
        self,
        rig: Rig,
        device: Device,
        seed: int,
        once: bool,
        gate: Gate | None = None,
        until: Callable[[Step], bool] | None = None,
    ) -> None:
        super().__init__(rig, device, Recorder(rig), seed, gate=gate)
        self._once, self._until, self._over = once, until, False

    def reset(self) -> None:
        self._over = self._once and self.ticks > 0
        if not self._over:
            super().reset()

    def sense(self) -> Step | None:
        if self._over or (self._until and self.step.linked and self._until(self.step)):
            return None
        return super().sense()
