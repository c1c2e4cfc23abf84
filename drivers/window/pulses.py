"""When each actuator that has a `window` is on. No I/O. Times are whole milliseconds from the start."""

from collections.abc import Mapping

from qloop.drivers.errors import InputError
from qloop.drivers.firmware.qloop_board.window import Proportioner
from qloop.drivers.spec import ActuatorSpec, DeviceSpec


def switch_ends(name: str, actuator: ActuatorSpec) -> tuple[float, float]:
    """The outputs between pulses and during one."""
    low, high = actuator.levels[0], actuator.levels[-1]
    ends = sorted(actuator.off_and_on or (low, high))
    if low < ends[0] or high > ends[1] or ends[0] == ends[1]:
        raise InputError(
            f"actuators.{name}.{actuator.kind}: with a window, outputs lie between off and on, "
            f"here {ends[0]:g} and {ends[1]:g}; change them, or give full_scale = [off, on]"
        )
    if actuator.safe not in ends:
        raise InputError(
            f"actuators.{name}.safe: with a window it must hold the switch still; use {ends[0]:g} or {ends[1]:g}"
        )
    return actuator.safe, ends[1 - ends.index(actuator.safe)]


class Switch(Proportioner):
    """The firmware's time proportioning, for a host, which sleeps between edges and whose commands take time."""

    def __init__(self, name: str, actuator: ActuatorSpec) -> None:
        length, min_on, min_off = (
            round(1000 * (it or 0)) for it in (actuator.window, actuator.min_on, actuator.min_off)
        )
        super().__init__(length, min_on, min_off, 0)
        self.idle, self.active = switch_ends(name, actuator)

    def set(self, share: float, halt: bool, now: int) -> bool:
        if now > self._accounted:  # a board would have stepped all along, and so kept its account up to date
            self.step(min(now - 1, self._accounted + self.quiet() - 1))
        return super().set(share, halt, now)

    def quiet(self) -> int:
        """After `step`: for how long it is sure to stay as it is."""
        wait = max(self._due, self._min_on - self._held) if self.on else self._min_off - self._held
        return min(wait, self._left) if wait > 0 else self._left

    def confirm(self, now: int) -> None:
        """The device has only now switched, so `min_on` or `min_off` counts from here."""
        self._account(now)
        self._held = 0


class Pulses:
    """The switches of a rig. As on our firmware, one that is set safe past a limit does not wait for `min_on`."""

    def __init__(self, spec: DeviceSpec) -> None:
        self.switches = {name: Switch(name, it) for name, it in spec.actuators.items() if it.window}
        self._limits = {name: it.limit for name, it in spec.sensors.items() if it.limit}
        self._limited = False

    def see(self, readings: Mapping[str, float]) -> None:
        self._limited = any(
            (it.max is not None and readings[name] > it.max) or (it.min is not None and readings[name] < it.min)
            for name, it in self._limits.items()
        )

    def set(self, outputs: Mapping[str, float], now: int) -> None:
        for name, it in self.switches.items():
            share = (outputs[name] - it.idle) / (it.active - it.idle)
            it.set(share, self._limited and not share, now)

    def halt(self, now: int) -> None:
        for it in self.switches.values():
            it.set(0.0, True, now)

    def step(self, now: int) -> dict[str, float]:
        """The outputs of the switches."""
        return {name: it.active if it.step(now) else it.idle for name, it in self.switches.items()}

    def quiet(self) -> int:
        """After `step`: for how long they are sure to stay as they are."""
        return min(it.quiet() for it in self.switches.values())

    def mean(self, start: int, end: int) -> dict[str, float]:
        """Step through a span of time, and give the mean outputs over it."""
        on, now, outputs = dict.fromkeys(self.switches, 0), start, self.step(start)
        while now < end:
            span = min(self.quiet(), end - now)
            for name, it in self.switches.items():
                on[name] += span * it.on
            now += span
            if now < end:  # what happens at the end waits for the outputs that are set then
                self.step(now)
        if start == end:
            return outputs
        return {name: it.idle + (it.active - it.idle) * on[name] / (end - start) for name, it in self.switches.items()}
