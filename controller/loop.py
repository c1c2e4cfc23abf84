"""The one loop. It runs unchanged on hardware and on simulators, for learning, serving and evaluating."""

import math
import operator
import sys
from collections import deque
from collections.abc import Callable, Mapping

from qloop.controller.learning.learner import Pilot, Values
from qloop.controller.log import FALSE_READING, FIRST, LIMITED, LINKED, TERMINAL, TRUNCATED
from qloop.controller.readiness import await_ready
from qloop.controller.recorder import Recorder
from qloop.controller.rig.actions import Actions
from qloop.controller.rig.schema import Rig
from qloop.controller.safety.gate import Gate
from qloop.controller.safety.limits import require_limits
from qloop.controller.setpoints import Setpoints
from qloop.controller.task import Task
from qloop.controller.ticker import Ticker
from qloop.drivers.device import Device
from qloop.drivers.errors import DeviceError, Glitch, SafetyTrip

ENDED = TERMINAL | TRUNCATED
LONG_GAP = 10  # missed ticks after which the history of readings is void
MOST_SPOILT = 100  # ticks in a row lost to overruns or glitches


class Loop:
    """One device under control. Other threads may read its attributes, and call `post` and `stop`.

    After `sense`, `values`, `cost` and `flags` describe the tick, and `gate.allowed` the choice.
    """

    def __init__(self, rig: Rig, device: Device, recorder: Recorder, seed: int = 0) -> None:
        if not device.simulated:
            require_limits(rig)
        self.rig, self.device, self.recorder = rig, device, recorder
        self.actions = Actions(rig)
        self.gate = Gate(rig, self.actions, habits=recorder.habits, exact=device.simulated and bool(rig.environment))
        self.task = Task(rig)
        self.setpoints = Setpoints(rig, seed)
        self.ticker = Ticker(device, rig.period, self._attend)
        self.steps = self.ticks = self.overruns = self.glitches = 0
        self.values: Values = ()
        self.cost, self.flags = 0.0, 0
        self.stopping = False
        self._errands: deque[Callable[[], object]] = deque()
        self._pick = _picker(list(rig.sensors))
        self._realtime = not device.clock.virtual
        self._offset = recorder.time - device.clock.now()
        self._inputs: Values = ()  # the readings, and the setpoints from now on
        self._targets = self.setpoints.values
        self._outputs = self.actions.values[self.actions.safe]
        self._next = FIRST  # what the next row is to this one
        self._age = self._spoilt = 0  # ticks of this episode; ticks in a row that were lost

    def run(self, pilot: Pilot, steps: int = sys.maxsize, seconds: float = math.inf) -> None:
        """Control the device for so many transitions or seconds of its time, or until `stop`. Ends safe."""
        sense, drive, gate, choose, learn = self.sense, self.drive, self.gate, pilot.choose, pilot.learn
        try:
            self.reset()
            last, deadline = self.steps + steps, self.ticker.due + seconds - self.rig.period / 2
            while self.steps < last and sense():
                flags = self.flags
                if flags & FIRST:
                    pilot.restart()
                if self.ticker.due >= deadline:
                    last = self.steps
                if flags & FALSE_READING:
                    drive(gate.action)
                else:
                    action = choose(self.values, gate.allowed)
                    learn(self.cost, drive(action, self.steps >= last), flags)
                if gate.trip:
                    raise SafetyTrip(gate.trip)
                if flags & ENDED and self.steps < last:
                    self.reset()
        finally:
            self.release()

    def sense(self) -> bool:
        """Wait for the next tick and judge its readings. False if the loop was stopped instead."""
        device = self.device
        while True:
            if (self._errands or self.stopping) and not self._attend():
                return False
            try:
                if missed := self.ticker.wait():
                    if missed < 0:
                        return False
                    self._miss(missed)
                readings = self._pick(device.observe())
                if self._realtime and self.ticker.overdue():
                    self._next &= FIRST
                break
            except Glitch as glitch:
                self._glitch(glitch)
        # The step that has just ended is costed against the setpoints that held during it.
        self._inputs = readings + self._targets
        self.values = past = self._inputs + self._outputs
        self.ticks += 1
        if self.ticks >= self.setpoints.next_move:
            self.setpoints.move(self.ticks)
        if self.setpoints.values is not self._targets:
            self._targets = self.setpoints.values
            self._inputs = readings + self._targets
            self.values = self._inputs + self._outputs
        flags = self.gate.inspect(readings, self._targets, device.mask)
        if flags and flags & ~self.flags:
            self.recorder.event("limit" if flags & LIMITED else "false reading", self.gate.remark)
        task, self.cost = self.task, 0.0
        if flags & FALSE_READING:
            self._next &= FIRST
            flags |= self._next
        else:
            flags, self._next = flags | self._next, LINKED
            if flags & LINKED:
                self.cost = task.cost(past) if task.cost else -device.reward
                self.steps, self._spoilt = self.steps + 1, 0
            if device.terminated or (task.done and self._age and task.done(past)):
                flags |= TERMINAL
        if self._age >= task.steps or device.truncated:
            flags |= TRUNCATED
        self._age += 1
        self.flags = flags
        return True

    def drive(self, action: int, last: bool = False, between: Values | None = None) -> int:
        """Pass an action through the gate, apply it and record the tick. Returns the action applied.

        `between` gives outputs that lie between levels, to use if the gate leaves every action open.
        """
        gate, actions, recorder = self.gate, self.actions, self.recorder
        allowed = gate.allowed
        shut = last or self.flags & ENDED or gate.trip
        action = gate.shut() if shut else gate.admit(action)
        self._outputs, outputs = actions.values[action], actions.outputs[action]
        if between and not shut and allowed == actions.all:
            self._outputs, outputs = between, dict(zip(outputs, between, strict=True))
        try:
            self.device.act(outputs)
            if self._realtime and self.ticker.overdue():
                self._miss(0)
        except Glitch as glitch:
            self._glitch(glitch)
        finally:
            head = (self.ticker.due + self._offset, self.flags, recorder.codes[allowed], self.cost)
            recorder.rows.append(recorder.pack(*(head + self._inputs + self._outputs)))
        return action

    def reset(self) -> None:
        """Begin an episode: make the outputs safe, reset the device, and wait until it is ready."""
        self._outputs = self.actions.values[self.gate.shut()]
        self.device.reset()
        if self.task.ready or self.task.episode.ask:
            await_ready(self.rig, self.task, self.device, self.ticker, self.setpoints.values, self.recorder.event)
        self.gate.restart()
        self.ticker.restart()
        self._next, self._age = FIRST, 0

    def release(self) -> None:
        """Apply the safe outputs now, between ticks. The step under way is not learned."""
        self._outputs = self.actions.values[self.gate.shut()]
        self._next &= FIRST
        self.recorder.time = self.ticker.due + self._offset + self.rig.period
        try:
            self.device.act(self.actions.outputs[self.actions.safe])
        except DeviceError as error:
            self.recorder.event("link", f"could not command the safe outputs: {error}")

    def post(self, errand: Callable[[], object]) -> None:
        """Have the loop's thread do something between steps, within a tenth of a second."""
        self._errands.append(errand)

    def stop(self) -> None:
        self.stopping = True

    def _attend(self) -> bool:
        while self._errands:
            self._errands.popleft()()
        return not self.stopping

    def _miss(self, missed: int) -> None:
        """Ticks were skipped or, if none were, this one's outputs came too late."""
        self.overruns += missed or 1
        self.recorder.event("overrun", f"missed {missed} tick(s)" if missed else "the outputs came late")
        if missed > LONG_GAP:
            self._next = FIRST
            self.gate.restart()
        self._spoil(f"each step takes longer than half the period of {self.rig.period:g} s; lengthen it")

    def _glitch(self, glitch: Glitch) -> None:
        self.glitches += 1
        self.recorder.event("glitch", str(glitch))
        self.release()
        self._spoil(str(glitch))

    def _spoil(self, cause: str) -> None:
        self._next &= FIRST
        self._spoilt += 1
        if self._spoilt >= MOST_SPOILT:
            raise DeviceError(f"{self._spoilt} steps in a row were lost: {cause}")


def _picker(names: list[str]) -> Callable[[Mapping[str, float]], Values]:
    if len(names) > 1:
        return operator.itemgetter(*names)
    (name,) = names
    return lambda readings: (readings[name],)
