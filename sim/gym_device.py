"""A Gymnasium environment behind the Device interface."""

import contextlib
import itertools
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from qloop.drivers.clock import VirtualClock
from qloop.drivers.device import Device
from qloop.drivers.errors import DeviceError, InputError
from qloop.drivers.spec import DeviceSpec
from qloop.sim.gym_make import make_env, require_gymnasium

require_gymnasium()

from gymnasium import spaces, wrappers  # noqa: E402

from qloop.sim.gym_spaces import Signal, assemble, flatten, signals  # noqa: E402

LARGEST_REWARD = 1e100
MOST_MASKS = 65536  # that are remembered as bits


class GymDevice(Device):
    """The environment takes one step when it is read after time has passed.

    The rig's sensors and actuators are the numbers of an observation and of an action, matched in order.
    """

    simulated = True

    def __init__(self, spec: DeviceSpec, env_id: str, params: Mapping[str, Any], seed: int = 0) -> None:
        self.clock = VirtualClock()
        self._name, self._spec = f"gym:{env_id}", spec
        self.env, self._limit = _bare(make_env(env_id, params, spec.folder))
        self._observations, self._actions = self.env.observation_space, self.env.action_space
        self._moves = signals(self._actions)
        _match(self._name, spec, signals(self._observations), self._moves)
        # The common case, one whole number each way, goes round the general code.
        self._sensor = next(iter(spec.sensors)) if isinstance(self._observations, spaces.Discrete) else None
        self._actuator = next(iter(spec.actuators)) if isinstance(self._actions, spaces.Discrete) else None
        self._safe = spec.safe
        self._masks: dict[bytes, int] = {}
        self.seed: int | None = seed  # for the next reset; None carries on from the last
        self.reset()

    def reset(self) -> None:
        self._outputs: Mapping[str, float] = self._safe
        self._time, self._left = self.clock.now(), self._limit
        self.reward, self.terminated, self.truncated = 0.0, False, False
        try:
            self._show(*self.env.reset(seed=self.seed))
        except Exception as error:
            raise self._failure("reset", error) from error
        self.seed = None

    def act(self, outputs: Mapping[str, float]) -> None:
        self._outputs = outputs

    def observe(self) -> Mapping[str, float]:
        now = self.clock.now()
        if now > self._time and not self.terminated:
            self._time = now
            if self._actuator:
                action = int(self._outputs[self._actuator])
            else:
                action = assemble(self._actions, (self._outputs[name] for name in self._spec.actuators))
            try:
                observation, reward, self.terminated, truncated, info = self.env.step(action)
                self.reward = reward = float(reward)
                self._show(observation, info)
            except Exception as error:
                raise self._failure("step", error) from error
            if not -LARGEST_REWARD < reward < LARGEST_REWARD:
                raise DeviceError(f"{self._name} gave a reward of {reward:g}; rewards must be finite")
            self._left = left = self._left - 1
            self.truncated = truncated or left <= 0
        return self._readings

    def close(self) -> None:
        self._outputs = self._safe
        with contextlib.suppress(Exception):
            self.env.close()

    def _show(self, observation: Any, info: Mapping[str, Any]) -> None:
        if self._sensor:
            self._readings = {self._sensor: float(observation)}
        else:
            self._readings = dict(zip(self._spec.sensors, flatten(self._observations, observation), strict=True))
        if "action_mask" not in info:
            self.mask = -1
            return
        mask = info["action_mask"]
        try:
            self.mask = self._masks[mask.tobytes()]
        except (KeyError, AttributeError):
            self.mask = self._bits(mask)

    def _bits(self, mask: Any) -> int:
        """A mask has an entry for each value of a discrete action, or of each part of one in turn."""
        if mask is None:
            return -1
        entries = iter(np.hstack(mask).tolist())
        open_levels = []
        for move, actuator in zip(self._moves, self._spec.actuators.values(), strict=True):
            own = list(itertools.islice(entries, int(move.high - move.low) + 1))
            open_levels.append([own[int(level - move.low)] for level in actuator.levels])
        bits = sum(1 << action for action, parts in enumerate(itertools.product(*open_levels)) if all(parts))
        if isinstance(mask, np.ndarray) and len(self._masks) < MOST_MASKS:
            self._masks[mask.tobytes()] = bits
        return bits

    def _failure(self, method: str, error: Exception) -> DeviceError:
        return DeviceError(f"{self._name} failed in {method}(): {type(error).__name__}: {error}")


def _bare(env: Any) -> tuple[Any, int]:
    """The environment without the outer wrappers that only check or count, and its time limit."""
    limit = sys.maxsize
    if isinstance(env, wrappers.TimeLimit) and env.spec and env.spec.max_episode_steps:
        env, limit = env.env, env.spec.max_episode_steps
    return env.env if isinstance(env, wrappers.OrderEnforcing) else env, limit


def _match(name: str, spec: DeviceSpec, shown: list[Signal], moves: list[Signal]) -> None:
    for kind, ours, theirs in (("sensors", spec.sensors, shown), ("actuators", spec.actuators, moves)):
        if len(ours) != len(theirs):
            raise InputError(
                f"{kind}: {name} has {len(theirs)} and the rig has {len(ours)}; list one for each, in order"
            )
    for (key, sensor), signal in zip(spec.sensors.items(), shown, strict=True):
        states = getattr(sensor, "states", None)
        if states and not (signal.whole and signal.low >= 0 and signal.high < states):
            cure = f"states = {signal.high + 1:.0f}" if signal.whole and signal.low >= 0 else "a range or values"
            raise InputError(f"sensors.{key}: {name} reads from {signal.low:g} to {signal.high:g}; give it {cure}")
    for (key, actuator), move in zip(spec.actuators.items(), moves, strict=True):
        for level in actuator.levels:
            if not move.low <= level <= move.high or (move.whole and level % 1):
                raise InputError(
                    f"actuators.{key}: {name} takes {'whole ' * move.whole}numbers from {move.low:g} to "
                    f"{move.high:g}; remove the level {level:g}"
                )
