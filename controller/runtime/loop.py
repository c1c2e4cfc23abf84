"""The one loop. It runs unchanged on hardware and on simulators, for learning, serving and evaluating."""

import math
import operator
import sys
import time
from collections import deque
from collections.abc import Callable, Mapping

from qloop.controller.policy.agent import Agent
from qloop.controller.policy.schedules import Schedules, calendar
from qloop.controller.policy.setpoints import Setpoints
from qloop.controller.rig.actions import Actions, Values
from qloop.controller.rig.schema import Rig
from qloop.controller.rig.task import Task
from qloop.controller.runtime.readiness import await_ready
from qloop.controller.runtime.rest import await_rest
from qloop.controller.runtime.ticker import Ticker
from qloop.controller.safety import tick
from qloop.controller.safety.gate import Gate
from qloop.controller.safety.limits import require_limits
from qloop.controller.safety.recall import TELEPORTED
from qloop.controller.store.recorder import Recorder
from qloop.controller.store.rows import LONG_GAP, Step
from qloop.drivers.device import Device
from qloop.drivers.errors import DeviceError, Glitch, SafetyTrip

MOST_SPOILT = 100  # ticks in a row lost to overruns or glitches


class Loop:
    """One device under control. Other threads may read its attributes, and call `post` and `stop`.

    After `sense`, `step` describes the tick, and `gate.allowed` the choice.
    """

    def __init__(
        self,
        rig: Rig,
        device: Device,
        recorder: Recorder,
        seed: int = 0,
        schedules: Schedules | None = None,
        gate: Gate | None = None,
    ) -> None:
        """Schedules and a gate that are given carry on from an earlier loop."""
        if not device.simulated:
            require_limits(rig)
        self.rig, self.device, self.recorder = rig, device, recorder
        self.actions = Actions(rig)
        self.gate = gate or Gate(rig, self.actions)
        if device.simulated and rig.environment:
            self.gate.take_as_exact()
        if not device.clock.virtual:
            self.gate.warm()
        self.on_row: Callable[[bytes, int], None] | None = None  # is told each row, and the periods since the last
        self.task = Task(rig)
        self.setpoints = Setpoints(rig, seed, schedules, calendar(device.simulated))
        self.ticker = Ticker(device, rig.period, self._attend)
        self.steps = self.ticks = self.overruns = self.glitches = 0
        self.step = Step(())
        self.stopping = False
        self._errands: deque[Callable[[], object]] = deque()
        self._pick = _picker(list(rig.sensors))
        self._realtime = not device.clock.virtual
        self._weighs_change = bool(rig.changed)
        self._offset = recorder.time - device.clock.now()
        # The gate's clock is the calendar. A virtual one stands still between loops.
        self._epoch = (time.time() if self._realtime else max(self.gate.time, 0.0)) - device.clock.now()
        self._periods = 1  # from the last tick to this
        self._inputs: Values = ()  # the readings, and the setpoints from now on
        self._targets = self.setpoints.values
        self._first, self._linked = True, False  # what the next step will be
        self._age = self._spoilt = 0  # ticks of this episode; ticks in a row that were lost

    def run(self, agent: Agent, steps: int = sys.maxsize, seconds: float = math.inf) -> None:
        """Control the device for so many transitions or seconds of its time, or until `stop`. Ends safe."""
        try:
            agent.foresee(self.setpoints.ahead)
            self.reset()
            last, deadline = self.steps + steps, self.ticker.due + seconds - self.rig.period / 2
            while self.steps < last and (step := self.sense()):
                if step.first:
                    agent.restart()
                if self.ticker.due >= deadline:
                    last = self.steps
                if step.false_reading:
                    agent.skip(self.gate.outputs)
                    self.drive(self.gate.outputs)
                else:
                    wanted = agent.choose(step.values, self.gate.allowed)
                    agent.learn(step, self.drive(wanted, self.steps >= last))
                if self.gate.trip:
                    raise SafetyTrip(self.gate.trip)
                if step.ended and self.steps < last:
                    self.reset()
        finally:
            self.release()

    def sense(self) -> Step | None:
        """Wait for the next tick and judge its readings. None if the loop was stopped instead."""
        if (readings := self._observe()) is None:
            return None
        device, gate, task = self.device, self.gate, self.task
        # The period that has just ended is costed against the setpoints that held during it.
        past = readings + self._targets + gate.outputs
        self.ticks += 1
        if self.ticks >= self.setpoints.next_move:
            known = () if self._first or self.step.false_reading else self.step.values
            self.setpoints.move(self.ticks, self.ticker.due, known)
        self._targets = self.setpoints.values
        if not self._linked:
            self._mind_the_gap()
        gate.time = self.ticker.due + self._epoch
        believed = gate.inspect(readings, self._targets, device.mask)
        self._inputs = gate.readings + self._targets
        step = Step(self._inputs + gate.outputs)
        step.first, step.truncated = self._first, self._age >= task.steps or device.truncated
        if believed:
            step.limited, step.linked = gate.limited, self._linked
            step.terminal = bool(device.terminated or (task.done and self._age and task.done(past)))
            self._first, self._linked = False, True
        else:
            step.false_reading, self._linked = True, False
        if step.linked:
            if self._weighs_change:
                past += task.changes(past, self.step.values)
            step.cost = task.cost(past) if task.cost else -device.reward
            self.steps, self._spoilt = self.steps + 1, 0
        if gate.found:
            step.doubted, step.braked = bool(gate.found & tick.DOUBTED), bool(gate.found & tick.BRAKED)
        if gate.news:
            self.recorder.event(*gate.news.pop(0))
        self._age += 1
        self.step = step
        return step

    def drive(self, wanted: Values, last: bool = False) -> Values:
        """Pass outputs through the gate, apply what it lets through and record the tick. Returns what was applied."""
        gate, recorder, step = self.gate, self.recorder, self.step
        allowed = gate.allowed
        outputs = gate.shut() if last or step.ended or gate.trip else gate.admit(wanted)
        try:
            if step.limited and outputs != tuple(self.rig.spec.safe.values()):
                self.device.push_back()
            self.device.act(self.actions.named(outputs))
            if self._realtime and self.ticker.overdue():
                self._miss(0)
        except Glitch as glitch:
            self._glitch(glitch)
        finally:
            head = (self.ticker.due + self._offset, step.flags, recorder.codes[allowed], step.cost)
            recorder.rows.append(row := recorder.pack(*(head + self._inputs + gate.outputs)))
            if self.on_row:
                self.on_row(row, self._periods)
                self._periods = 1
        return outputs

    def reset(self) -> None:
        """Begin an episode: make the outputs safe, reset the device, and wait until it is ready."""
        self.gate.shut()
        self.device.reset()
        if self.rig.episode:
            self.setpoints.rewind()
        if self.task.ready or self.task.episode.ask:
            await_ready(self.rig, self.task, self.device, self.ticker, self.setpoints.values, self.recorder.event)
        elif self.step.truncated and not self.device.simulated:
            await_rest(self.rig, self.device, self.ticker, self.step.values, self.recorder.event)
        self.gate.restart()
        self.ticker.restart()
        self._first, self._linked, self._age = True, False, 0

    def release(self) -> None:
        """Apply the safe outputs now, between ticks. The step under way is not learned."""
        self._linked = False
        self.recorder.time = self.ticker.due + self._offset + self.rig.period
        try:
            self.device.act(self.actions.named(self.gate.shut()))
            self.device.halt()
        except DeviceError as error:
            self.recorder.event("link", f"could not command the safe outputs: {error}")

    def post(self, errand: Callable[[], object]) -> None:
        """Have the loop's thread do something between steps, within a tenth of a second."""
        self._errands.append(errand)

    def stop(self) -> None:
        self.stopping = True

    def _observe(self) -> Values | None:
        """The readings of the next tick that no glitch spoils."""
        while not (self._errands or self.stopping) or self._attend():
            try:
                if missed := self.ticker.wait():
                    if missed < 0:
                        break
                    self._miss(missed)
                readings = self._pick(self.device.observe())
            except Glitch as glitch:
                self._glitch(glitch)
                continue
            if self._realtime and self.ticker.overdue():
                self._linked = False
            return readings
        return None

    def _mind_the_gap(self) -> None:
        """Tell the gate how long it is since its last tick."""
        seconds = self.ticker.due + self._epoch - self.gate.time
        moved = seconds == math.inf or (self.device.simulated and self.rig.episode and not self._age)
        self._periods = TELEPORTED if moved else max(0, round(seconds / self.rig.period))
        self.gate.elapse(self._periods)

    def _attend(self) -> bool:
        while self._errands:
            self._errands.popleft()()
        return not self.stopping

    def _miss(self, missed: int) -> None:
        """Ticks were skipped or, if none were, this one's outputs came too late."""
        self.overruns += missed or 1
        self.recorder.event("overrun", f"missed {missed} tick(s)" if missed else "the outputs came late")
        if missed > LONG_GAP:
            self._first = True
            self.gate.restart()
        self._spoil(f"each step takes longer than half the period of {self.rig.period:g} s; lengthen it")

    def _glitch(self, glitch: Glitch) -> None:
        self.glitches += 1
        self.recorder.event("glitch", str(glitch))
        self.release()
        self._spoil(str(glitch))

    def _spoil(self, cause: str) -> None:
        self._linked = False
        self._spoilt += 1
        if self._spoilt >= MOST_SPOILT:
            raise DeviceError(f"{self._spoilt} steps in a row were lost: {cause}")


def _picker(names: list[str]) -> Callable[[Mapping[str, float]], Values]:
    if len(names) > 1:
        return operator.itemgetter(*names)
    (name,) = names
    return lambda readings: (readings[name],)
