"""Any rig, real or simulated, as a Gymnasium environment. Its outputs pass the same gate as those of a run."""

import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from qloop.controller.rig.actions import Actions, Values
from qloop.controller.rig.load import RigSource, load_rig
from qloop.controller.runtime.devices import names_hardware, open_device, with_port
from qloop.controller.runtime.keeper import TwinKeeper
from qloop.controller.runtime.loop import Loop
from qloop.controller.store.recorder import Recorder
from qloop.drivers.connect import adopt
from qloop.drivers.device import Device
from qloop.drivers.errors import Glitch, InputError, SafetyTrip
from qloop.drivers.precision import quantise
from qloop.sim.gym_make import require_gymnasium

require_gymnasium()

import gymnasium  # noqa: E402
from gymnasium import spaces  # noqa: E402
from gymnasium.envs.registration import EnvSpec  # noqa: E402

from qloop.envs import ENTRY_POINT, ID  # noqa: E402


class RigEnv(gymnasium.Env[Any, Any]):
    """An observation is the sensors, then the setpoints. If any actuator has a `range`, an action is the outputs
    themselves; otherwise it is a number, with `outputs[action]` its outputs.

    The device is chosen as for `run`, and opened at the first `reset`. Keep-alives are sent only within `step` and
    `reset`, so a device whose agent has stalled goes safe by itself.
    """

    metadata: dict[str, Any] = {"render_modes": ["ansi", "human"]}  # noqa: RUF012

    def __init__(
        self,
        rig: RigSource,
        *,
        sim: bool = False,
        port: str | None = None,
        device: Device | None = None,
        render_mode: str | None = None,
    ) -> None:
        modes = RigEnv.metadata["render_modes"]
        if render_mode not in (None, *modes):
            raise InputError(f"render_mode is {render_mode!r}; a rig is shown as text, so choose 'ansi' or 'human'")
        self.render_mode = render_mode
        self.rig = rig = load_rig(rig)
        self._actions = Actions(rig)
        self.outputs = [dict(outputs) for outputs in self._actions.outputs]
        self._continuous = any(it.range for it in rig.actuators.values())
        if self._continuous:
            self.action_space = spaces.Box(*np.array([rig.ends(name) for name in rig.actuators], np.float32).T)
        else:
            self.action_space = spaces.Discrete(self._actions.count)
        self._names = (*rig.sensors, *rig.setpoints)
        self._low, self._high = np.array([rig.ends(name) for name in self._names]).T
        self._wraps = np.array([name in rig.sensors and rig.sensors[name].wrap for name in self._names])
        self._listed = [np.array(sensor.values or ()) for sensor in rig.sensors.values()]
        if rig.finite and not rig.setpoints:
            sizes = [sensor.states or len(sensor.values or ()) for sensor in rig.sensors.values()]
            self.observation_space = spaces.MultiDiscrete(sizes) if len(sizes) > 1 else spaces.Discrete(sizes[0])
        else:
            self.observation_space = spaces.Box(self._low.astype(np.float32), self._high.astype(np.float32))
        self._sim, self._port, self._given = sim, port, device and adopt(device, rig.spec)
        self._repeatable = device is None and (sim or not names_hardware(with_port(rig, port)))
        arguments = {"rig": rig, "sim": sim, "port": port, "render_mode": render_mode}
        self.spec = EnvSpec(ID, ENTRY_POINT, nondeterministic=not self._repeatable, kwargs=arguments)
        # check_env opens a second environment for each mode listed, and a real device has room for only one.
        listed = [mode for mode in modes if self._repeatable or mode == render_mode]
        self.metadata = {"render_modes": listed, "render_fps": 1 / rig.period}
        self._loop: Loop | None = None
        self._close_device = weakref.finalize(self, self._given.close) if self._given else None
        self._close_keeper: Callable[[], object] | None = None
        self._running = self._closed = False

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """A seed starts a simulator afresh. `options` may fix setpoints: {"setpoints": {"target": 45}}."""
        if self._closed:
            raise InputError("this environment is closed; make another")
        super().reset(seed=seed)
        if self._loop is None or (seed is not None and self._repeatable):
            self._loop = self._open(int(self.np_random.integers(2**31)) if seed is None else seed)
        with self._ending_safe(self._loop) as loop:
            loop.setpoints.rewind()
            loop.setpoints.fix((options or {}).get("setpoints", {}))
            self._check_trip(loop)
            loop.reset()
            self._sense(loop)
            self._running = True
            self._show()
            return self._observation(loop), self._info(loop)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Apply the action, or the nearest that the gate allows, and wait for the next tick."""
        if self._loop is None or not self._running:
            raise gymnasium.error.ResetNeeded("no episode is under way; call reset() first")
        with self._ending_safe(self._loop) as loop:
            before = loop.gate.outputs
            outputs = loop.drive(self._wanted(action))
            applied = np.array(outputs, np.float32) if self._continuous else self._actions.nearest(outputs)
            self._sense(loop)
            step = loop.step
            # The loop puts no cost on a step that a fault spoilt, but zero would pass for a very good one.
            cost = step.cost
            if loop.task.cost and not step.linked:
                cost = loop.task.cost(step.values + loop.task.changes(outputs, before))
            info = self._info(loop) | {"applied": applied, "clean": step.linked}
            if step.ended:
                self._halt(loop)
            self._show()
            return self._observation(loop), 0.0 - cost, step.terminal, step.truncated, info

    def render(self) -> Any:
        """For "ansi", a line with the last readings, the setpoints and the outputs that led to them."""
        return self._line() if self.render_mode == "ansi" else None

    def close(self) -> None:
        """Make the outputs safe and let go of the device. This also happens when the program ends."""
        if self._close_device:
            self._close_device()
        if self._close_keeper:
            self._close_keeper()
        self._running, self._closed = False, True

    def _open(self, seed: int) -> Loop:
        device = self._given
        if device is None:
            if self._close_device:
                self._close_device()
            device = open_device(self.rig, sim=self._sim, port=self._port, seed=seed)
            self._close_device = weakref.finalize(self, device.close)
        loop = Loop(self.rig, device, Recorder(self.rig, keep=1), seed)
        if not device.simulated:  # first contact guards the limits, and then a twin fitted to what the agent has done
            loop.gate.ration()
            loop.gate.warm()
            keeper = TwinKeeper(loop.gate, None, loop.recorder)
            self._close_keeper = weakref.finalize(self, keeper.close)
            keeper.prepare(not device.clock.virtual)
            loop.on_row = keeper.take
        return loop

    def _wanted(self, action: Any) -> Values:
        if not self._continuous:
            if self.action_space.contains(action):
                return self._actions.values[int(action)]
            raise InputError(f"the action is {action!r}; it must be a whole number from 0 to {len(self.outputs) - 1}")
        with suppress(TypeError, ValueError):
            values = np.asarray(action, np.float64).reshape(len(self.rig.actuators))
            if np.isfinite(values).all():
                wanted = [quantise(value) for value in values.tolist()]  # so that a float32's 0.1 is the rig's
                levels = self._actions.values[self._actions.nearest(wanted)]
                return tuple(wanted[j] if it.range else levels[j] for j, it in enumerate(self.rig.actuators.values()))
        raise InputError(f"the action is {action!r}; it must hold a number for each of {', '.join(self.rig.actuators)}")

    def _sense(self, loop: Loop) -> None:
        """Wait for a believable reading."""
        while loop.sense():
            self._check_trip(loop)
            if not loop.step.false_reading:
                break
            if loop.step.ended:
                loop.release()
            else:
                loop.drive(loop.gate.outputs)
        if loop.step.limited:  # go safe now, and not whenever the agent next calls
            with suppress(Glitch):
                loop.device.act(self._actions.outputs[self._actions.safe])

    def _check_trip(self, loop: Loop) -> None:
        if loop.gate.trip:
            raise SafetyTrip(f"safety trip: {loop.gate.trip}. The outputs are safe; mend the cause and make a new env")

    @contextmanager
    def _ending_safe(self, loop: Loop) -> Iterator[Loop]:
        try:
            yield loop
        except BaseException:
            self._halt(loop)
            raise

    def _halt(self, loop: Loop) -> None:
        self._running = False
        loop.release()

    def _observation(self, loop: Loop) -> Any:
        values, low, high = np.array(loop.step.values[: len(self._names)]), self._low, self._high
        values[self._wraps] = low[self._wraps] + (values - low)[self._wraps] % (high - low)[self._wraps]
        values = values.clip(low, high)
        if isinstance(self.observation_space, spaces.Box):
            return values.astype(np.float32)
        places = [
            int(np.abs(listed - value).argmin()) if listed.size else round(value)
            for listed, value in zip(self._listed, values.tolist(), strict=True)
        ]
        return np.array(places) if len(places) > 1 else places[0]

    def _info(self, loop: Loop) -> dict[str, Any]:
        info = {"readings": dict(zip(self._names, loop.step.values, strict=False)), "limited": loop.step.limited}
        mask = {} if self._continuous else {"action_mask": self._actions.mask(loop.gate.allowed).astype(np.int8)}
        return mask | info

    def _show(self) -> None:
        if self.render_mode == "human":
            print(self._line())

    def _line(self) -> str:
        if self._loop is None:
            raise gymnasium.error.ResetNeeded("there is nothing to show; call reset() first")
        signals = (self.rig.sensors | self.rig.setpoints | self.rig.actuators).items()
        pairs = zip(signals, self._loop.step.values, strict=True)
        return ", ".join(f"{name} = {value:g} {signal.unit}".rstrip() for (name, signal), value in pairs)
