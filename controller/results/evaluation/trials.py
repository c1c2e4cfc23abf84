"""Trials: an agent on the loop, on a schedule that is the same for every agent."""

from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, cast

from qloop.controller.policy.agent import Agent
from qloop.controller.rig.periods import ticks
from qloop.controller.rig.schema import Rig
from qloop.controller.rig.setpoints import HOLD
from qloop.controller.runtime.loop import Loop
from qloop.controller.runtime.signals import stopped_by_signals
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

    @classmethod
    def of(
        cls, rig: Rig, trials: int | None = None, steps: int | None = None, seed: int = 0, on_device: bool = False
    ) -> "Schedule":
        """What suits the rig, where `trials` or `steps` is not given."""
        own_task = rig.environment or rig.cost_expression is None
        episodic = bool(own_task or (rig.episode and (rig.episode.steps or rig.episode.done)))
        if trials is None:
            trials = ON_DEVICE if on_device else EPISODES if episodic else TRIALS
        if steps is None and episodic:
            steps = (rig.episode and rig.episode.steps) or LONGEST_EPISODE
        elif steps is None:
            steps = longest_hold(rig) * (1 if on_device else HOLDS)
        if trials < 2 or steps < 1 or seed < 0:
            raise InputError("an evaluation needs two trials or more, of one step or more, and a seed of 0 or more")
        if trials * steps > MOST_STEPS:
            raise InputError(f"{trials:,} trials of {steps:,} steps pass the limit of {MOST_STEPS:,}; ask for fewer")
        return cls(trials, steps, episodic, seed)

    @property
    def seeds(self) -> range:
        first = UNSEEN + self.seed * MOST_STEPS
        return range(first, first + self.trials)


class Trial(NamedTuple):
    log: Log
    trip: str | None = None


def longest_hold(rig: Rig) -> int:
    """Periods for which a setpoint stands still."""
    return max((ticks(it.hold, rig.period) or HOLD for it in rig.setpoints.values()), default=HOLD)


def simulate(rig: Rig, model: Model, agent: Agent, schedule: Schedule) -> list[Trial]:
    """Each trial starts afresh, with the same plant, noise and setpoints for every agent. A trip ends only its own."""
    trials = []
    with closing(_devices(rig, model, schedule.seeds)) as devices:
        for seed, device in zip(schedule.seeds, devices, strict=True):
            loop = _TrialLoop(rig, device, seed, schedule.episodic)
            try:
                loop.run(agent, schedule.steps)
            except SafetyTrip as trip:
                trials.append(Trial(loop.recorder.log(), str(trip)))
            else:
                trials.append(Trial(loop.recorder.log()))
    return trials


def measure(rig: Rig, device: Device, agent: Agent, schedule: Schedule) -> list[Trial]:
    """Trials on a device. A trip or a signal ends them all.

    Where there are no episodes the device is as the last agent left it, so one more trial comes first, unscored.
    """

    def drive(seed: int, steps: int) -> Log:
        loop = _TrialLoop(rig, device, seed, schedule.episodic)
        with stopped_by_signals(loop.stop):
            loop.run(agent, steps)
        if loop.stopping:
            raise QloopError("the evaluation was stopped before its end; the outputs are safe")
        return loop.recorder.log()

    steps = schedule.steps
    if schedule.episodic:
        return [Trial(drive(seed, steps)) for seed in schedule.seeds]
    log = drive(schedule.seeds[0], steps * (schedule.trials + 1))
    return [Trial(log[k * steps - 1 : (k + 1) * steps]) for k in range(1, schedule.trials + 1)]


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
    """A loop that, with `once`, ends with its first episode."""

    def __init__(self, rig: Rig, device: Device, seed: int, once: bool) -> None:
        super().__init__(rig, device, Recorder(rig), seed)
        self._once, self._over = once, False

    def reset(self) -> None:
        self._over = self._once and self.ticks > 0
        if not self._over:
            super().reset()

    def sense(self) -> Step | None:
        return None if self._over else super().sense()
