"""Exploring a mechanism. It must move fast and far to show its dynamics, where a process must be kept near its aim."""

import math
import random
from typing import Any

from qloop.controller.learning.twin.explore import Explorer, Phase, Policy
from qloop.controller.learning.twin.mechanics.form import Form
from qloop.controller.learning.twin.mechanics.joints import BRISK, PATIENCE, Joint, motorised, require_few_joints
from qloop.controller.learning.twin.mechanics.shake import Lever, Shaker
from qloop.controller.model.twin import Twin
from qloop.controller.rig.actions import Values
from qloop.controller.rig.expression import Expression
from qloop.controller.rig.schema import Rig
from qloop.controller.store.rows import Log, Step

LENGTH = 240  # steps over which the random outputs die away, once there is a policy
HOLD = 4  # periods for which a random output lasts on average: enough to stand out from an encoder's rounding
BOLDNESS = 0.4  # the share of outputs that are random at first


class MechanismExplorer(Explorer):
    """Random outputs, and then the policy's with fewer and fewer random ones between.

    Within limits it begins with shakes instead. A rig that is slow, has a band, or has limits and drives only one
    way, is explored as a process until its twin turns out to be a mechanism's.
    """

    def __init__(self, rig: Rig, seed: int) -> None:
        require_few_joints(rig)
        super().__init__(rig, seed)
        self._dice = random.Random(f"mechanism {seed}")
        limited = any(it.limit for it in rig.sensors.values())
        brisk = rig.learning.band is None and bool(rig.period <= BRISK or rig.environment)
        self._likely = brisk and (motorised(rig) or not limited)
        self._shaker = Shaker(rig, self._dice) if limited else None
        self._lever = Lever(rig)
        self._blind = self._guided = 0  # steps with no policy, and with one
        self._active = self._likely
        self._held: Values | None = None
        self._twin: Twin | None = None
        self._form: Form | None = None
        self._lost = False
        self._last: dict[str, float] | None = None

    @property
    def phase(self) -> Phase:
        if not self._active:
            return super().phase
        return "probing" if not self._guided else "learning" if self._guided < LENGTH or self._lost else "learned"

    @property
    def remaining(self) -> int | None:
        if not self._active:
            return super().remaining
        return max(LENGTH - self._guided, 0) if self._guided and not self._lost else None

    def restart(self) -> None:
        super().restart()
        self._last = self._held = None
        self._lever.restart()
        if self._shaker:
            self._shaker.restart()

    def choose(self, values: Values, allowed: int, policy: Policy | None, twin: Twin | None) -> Values:
        if twin is not self._twin:
            self._twin, self._form = twin, Form.of(self._rig, twin) if twin and twin.form == "mechanics" else None
            self._lost = bool(twin and self._form and _aimless(twin))
        young = self._blind + self._guided < PATIENCE or bool(self._rig.episode or self._rig.environment)
        self._active = bool(self._form and policy) or (self._likely and young)
        if not self._active:
            return super().choose(values, allowed, policy, twin)
        if self._shaker and not (self._form and policy):
            self._blind += 1
            return self._shaker.choose(values)
        if policy and self._guided >= LENGTH and not self._lost:
            return policy()
        readings = dict(zip(self._rig.sensors, values, strict=False))
        speeds = [_speed(it, readings, self._last or readings) for it in (self._form.joints if self._form else ())]
        self._last, self._blind, self._guided = readings, self._blind + (not policy), self._guided + bool(policy)
        if self._dice.random() < 1 / HOLD or not (policy or self._held):
            bold = not policy or self._dice.random() < BOLDNESS * (1 - self._guided / LENGTH)
            self._held = self._random_outputs() if bold else None
        wanted = policy() if policy else ()  # asked for even if it is not used, so that its rollout keeps up
        if not self._clear(readings, speeds):
            return wanted
        if policy and self._lost and not self._held:
            return self._pump(speeds)
        return self._lever.choose(values) or self._held or wanted

    def learn(self, step: Step, outputs: Values) -> None:
        if self._active:
            self.wants_fit = step.terminal and self._lost
        else:
            super().learn(step, outputs)

    def absorb(self, log: Log) -> None:
        super().absorb(log)
        if self._active:
            self._guided += len(log.transitions)

    def to_data(self) -> dict[str, Any]:
        return super().to_data() | {"mechanism": [self._active, self._blind, self._guided]}

    def restore(self, data: dict[str, Any]) -> None:
        super().restore(data)
        self._active, self._blind, self._guided = data["mechanism"]

    def _random_outputs(self) -> Values:
        actuators = self._rig.actuators.values()
        return tuple(self._dice.uniform(*it.range) if it.range else self._dice.choice(it.levels) for it in actuators)

    def _pump(self, speeds: list[float]) -> Values:
        """Push along the motion. That feeds in energy as fast as can be, and so finds what chance would not."""
        assert self._form
        outputs = []
        for k, actuator in enumerate(self._rig.actuators.values()):
            gains = [self._form.gain(j, k) for j in range(len(speeds))]
            gain, speed = max(zip(gains, speeds, strict=True), key=lambda it: abs(it[0]))
            outputs.append(actuator.levels[0 if gain * speed < 0 else -1])
        return tuple(outputs)

    def _clear(self, readings: dict[str, float], speeds: list[float]) -> bool:
        """Whether every joint could be pushed the wrong way for a while, and still brake before its limits."""
        if not self._form:
            return True
        blind = self._form.delay + self._form.parameters.get("_lag", 0.0) + 2  # a speed by differences is late too
        for j, (joint, speed) in enumerate(zip(self._form.joints, speeds, strict=True)):
            limit = self._rig.sensors[joint.sensors[0]].limit
            drives = enumerate(self._rig.actuators.values())
            push = sum(abs(self._form.gain(j, k)) * (it.levels[-1] - it.levels[0]) / 2 for k, it in drives)
            for side, at in ((-1, limit.min), (1, limit.max)) if limit else ():
                fastest = max(0.0, side * speed + push * blind)
                braking = fastest * blind + fastest**2 / push if push else math.inf  # at half of full drive
                if at is not None and side * (at - readings[joint.sensors[0]]) < braking:
                    return False
        return True


def _aimless(twin: Twin) -> bool:
    """Whether the device sets its own task, and nowhere that it has been was better or worse than anywhere else."""
    return twin.cost is not None and not twin.done and Expression(twin.cost).names.isdisjoint(twin.readings)


def _speed(joint: Joint, readings: dict[str, float], before: dict[str, float]) -> float:
    if joint.speed:
        return joint.tick * readings[joint.speed]
    now, then = (
        it[joint.name] if len(joint.sensors) == 1 else math.atan2(it[joint.sensors[1]], it[joint.sensors[0]])
        for it in (readings, before)
    )
    return math.remainder(now - then, joint.turn) if joint.wraps else now - then
