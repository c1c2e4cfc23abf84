"""The safety gate, which every output passes, whoever chose it. This is the Python face of the kernels in tick.py."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qloop.controller.kernels.jit import bound, lean
from qloop.controller.rig.actions import Actions, Values
from qloop.controller.rig.schema import Rig
from qloop.controller.safety import rules, tick, wording
from qloop.controller.safety.first_contact import FirstContact
from qloop.controller.safety.guard import RATIONED, Guard, confine, make_guard
from qloop.controller.safety.recall import Testimony, elapse
from qloop.controller.safety.witness import DISPUTED, FAILED, Witness
from qloop.controller.store.rows import Floats


class Gate:
    """At each tick call `inspect` with the readings, then `admit` with the outputs wanted, or else `shut`.

    A `frozen` gate serves a policy that has no loop to stop: it goes safe on the first false reading, and never
    latches a trip. With `bridges`, a failed sensor that control can do without shows its last good reading.
    """

    guard: Guard
    _limits: list[tuple[int, float, float]]
    _last: int  # where the outputs end in the guard's values
    _periods: int
    _idle: bool
    _resting: bool

    def __init__(self, rig: Rig, actions: Actions, frozen: bool = False, bridges: bool = True) -> None:
        self._rig, self._actions, self._frozen, self._bridges = rig, actions, frozen, bridges
        self._only_safe = 1 << actions.safe
        self._safe = self.outputs = actions.values[actions.safe]  # those in force
        self._driven: Values | None = None  # those that the period began with
        self._bits = np.zeros(-(-actions.count // 8), np.uint8)
        self._listed = not any(it.range for it in rig.actuators.values())
        self._witness: Witness | None = None
        self._examine: Any = None
        self._offered, self._finding_way = -1, False
        self.contact: FirstContact | None = None  # rations drive until there is a twin
        self.readings: Values = ()  # the last, as an agent should see them
        self.allowed = self._only_safe
        self.found = 0  # by the last tick: the flags of tick.py
        self.limited = False  # a reading is past a limit
        self.trip: str | None = None  # once set, the reason to stop
        self.remark = ""  # what was wrong with the last readings that had something wrong
        self.news: list[tuple[str, str]] = []  # events, for whoever records them to take
        self.time = -math.inf  # of the last tick, on the clock of whoever calls `elapse`
        self._build(exact=False)

    def inspect(self, readings: Values, setpoints: Values, offered: int = -1) -> bool:
        """Whether the readings are to be believed. Sets `allowed` to a part of the actions `offered`, never empty."""
        if self._resting and math.isfinite(sum(readings, sum(setpoints) if self._frozen else 0.0)):
            for index, sign, value in self._limits:
                if sign * (readings[index] - value) > 0:
                    break
            else:
                self.readings, self.allowed = readings, self._actions.all & offered or self._only_safe
                return True
        self._wake()
        guard, witness, values = self.guard, self._witness, self.guard.values
        values[: self._last] = readings + setpoints + self.outputs
        found = self._inspect(guard, self._bits)
        if self._finding_way or not self.readings:
            self._find_way_in(found)
        if witness:
            if self._driven is not self.outputs or self._periods != 1:
                self._bridge_gap(witness)
            found |= self._examine(guard, witness)
        self.readings = tuple(values[: len(readings)].tolist()) if found & tick.SPARED else readings
        if self.contact and not found & tick.FALSE:
            self.trip = self.contact.inspect(self.readings, self.outputs) or self.trip
            self._ration(guard, np.array(self.contact.ends, np.float64))
        if witness or self.contact:
            self._list_allowed(guard, self._bits)
        if found or self.found:
            self._report(found, readings + setpoints)
        self._driven, self._periods, self._offered = None, 1, offered
        self.allowed = int.from_bytes(self._bits.data, "little") & offered or self._only_safe
        self._resting = self._idle and not found
        return not found & tick.FALSE

    def admit(self, wanted: Values) -> Values:
        """The outputs to apply for the next period: those wanted if they are allowed, or the nearest that are."""
        actions = self._actions
        if self._listed and self.allowed & actions.bits.get(wanted, 0):  # as at most ticks
            self.outputs = self._driven = wanted
            return wanted
        action = actions.nearest(wanted)
        if not self.allowed >> action & 1 and (self._resting or self._offered != -1):
            wanted = actions.values[actions.nearest_among(action, self.allowed)]
        else:
            self._wake()
            outputs = self.guard.values[self._last - len(wanted) : self._last]
            outputs[:] = wanted
            self._admit(self.guard)
            wanted = tuple(outputs.tolist())
        self.outputs = self._driven = wanted
        return wanted

    def shut(self) -> Values:
        """The safe outputs, now, whatever the rate and dwell limits."""
        if not self._resting:
            self.guard.values[self._last - len(self._safe) : self._last] = self.outputs
            self._shut(self.guard)
        if self._witness:
            self._witness.test["clock"] = -1
        self.outputs, self.allowed = self._safe, self._only_safe
        return self._safe

    def why(self, wanted: Values) -> dict[str, str]:
        """After `admit`: the reason, for each actuator that did not get what was wanted."""
        return {
            name: wording.held_back(self._rig, self.guard, self._witness, j, wanted[j])
            for j, name in enumerate(self._rig.actuators)
            if wanted[j] != self.outputs[j]
        }

    def trust(self, testimony: Testimony) -> None:
        """Check the sensors against this twin from now on."""
        guard, sensors = self.guard, self._rig.sensors
        guard.effects[:] = testimony.effects
        if not self.exact:
            self._examine = self._examine or bound(tick.examine, guard, testimony.witness)
            self._witness, guard.sensors["watched"] = testimony.witness, testimony.watched
            for record, (name, sensor) in zip(guard.sensors, sensors.items(), strict=True):
                if not (sensor.discrete or sensor.max_jump):  # nothing says how fast a measured input may move
                    record.max_jump = math.inf if name in testimony.twin.inputs else sensor.span * self._frozen
        if self.contact:
            self.contact.take_up(testimony.peaks)
        guard.limits["rationed"] &= ~testimony.effects[guard.limits["sensor"]].any(axis=1)

    def end_contact(self) -> None:
        """The twin has proved itself: first contact stays only for a limit that the twin knows nothing about."""
        self.contact = self.contact if self.guard.limits["rationed"].any() else None

    def ration(self) -> None:
        """Nothing is known of the device: let first contact guard the limits, where it can."""
        sensors = list(self._rig.sensors.values())
        for limit in self.guard.limits:
            sensor = sensors[limit.sensor]
            limit.rationed = not (self.exact or sensor.discrete or self.guard.effects[limit.sensor].any())
            limit.rationed &= sensor.answer_within != "never"
        self.contact = FirstContact(self._rig) if self.guard.limits["rationed"].any() else None

    def take_as_exact(self) -> None:
        """The readings come from software, which has no loose wires and may jump as it likes."""
        if not self.exact:
            self.contact = self._witness = None
            self._build(exact=True)

    def elapse(self, periods: int) -> None:
        """The next tick is not the usual one period after the last."""
        self._periods = periods

    def restart(self) -> None:
        """The device may have moved unseen: judge the next reading on its own."""
        if not self._resting:
            self.guard.sensors["run"] = 0
        if self.contact:
            self.contact.restart()

    def clear(self) -> None:
        """Give the device a fresh chance. A sensor that has failed stays in doubt until it passes a test."""
        if self.trip and self.contact and not self.guard.status[0].trip:
            self.contact = FirstContact(self._rig)
        self.trip, self.guard.status["false"], self.guard.limits["lasted"] = None, 0, 0.0
        self.guard.limits["first"] = self.guard.limits["peak"] = self.guard.limits["previous"]
        if self._witness:
            standings = self._witness.checks["standing"]
            standings[standings == FAILED] = DISPUTED

    def warm(self) -> None:
        """Compile now whatever a tick may need."""
        _ = self._inspect, self._admit, self._shut, self.contact and (self._ration, self._list_allowed)

    def prepare(self, testimony: Testimony) -> None:
        """The same for a twin. Any thread may call this."""
        self._examine = bound(tick.examine, self.guard, testimony.witness)
        _ = self._list_allowed
        bound(elapse, self.guard, testimony.witness, 0)

    @property
    def manual(self) -> bool:
        """Whether a person chooses the outputs. Test pulses then switch nothing on."""
        return bool(self.guard.status[0].manual)

    @manual.setter
    def manual(self, manual: bool) -> None:
        self.guard.status["manual"] = manual

    def _build(self, exact: bool) -> None:
        rig, self.exact, self._periods = self._rig, exact, 1
        self.guard = make_guard(rig, self._frozen, exact, self._bridges)
        self._last = len(rig.names)
        self._limits = self.guard.limits[["sensor", "sign", "value"]].tolist()
        # With nothing to remember from tick to tick, the kernels rest for as long as readings are finite and inside.
        ruled = self.guard.status[0].ruled or any(it.has_rate_or_dwell for it in rig.actuators.values())
        self._resting = self._idle = (exact or rig.finite) and not ruled

    def _wake(self) -> None:
        if self._resting and self.readings:
            self.guard.values[: len(self.readings)] = self.readings
            self._inspect(self.guard, self._bits)

    def _find_way_in(self, found: int) -> None:
        """A loop that will never have a twin has first contact too, for as long as it is outside where it started."""
        if found & tick.LIMITED and not (self.contact or self._frozen or self.guard.effects.any()):
            self.ration()
            self._finding_way = True
        elif self._finding_way and not found:
            self.guard.limits["rationed"], self.contact, self._finding_way = False, None, False

    def _bridge_gap(self, witness: Witness) -> None:
        """If the outputs went safe at some moment between ticks, the twin takes it to have been the last."""
        self.guard.values[self._last - len(self._safe) : self._last] = self._driven or self.outputs
        if self._periods != 1:
            elapse(self.guard, witness, self._periods)

    def _report(self, found: int, inputs: Sequence[float]) -> None:
        guard, rig = self.guard, self._rig
        fresh, ended = found & ~self.found, self.found & ~found
        self.found, self.limited = found, bool(found & tick.LIMITED)
        if found & (tick.FALSE | tick.LIMITED | tick.SPARED):
            crossed = guard.limits["sensor"][guard.limits["crossed"]]
            failed = np.flatnonzero(guard.sensors["failed"])
            index = guard.status[0].culprit if found & tick.FALSE else (crossed if self.limited else failed)[0]
            self.remark = wording.reading(rig, index, inputs[index])
        if not self._frozen:
            self.news += wording.events(rig, guard, self._witness, fresh, ended, self.remark)
        if found & tick.TRIPPED or self._frozen:
            self.trip = wording.trip(rig, guard, self._witness) if found & tick.TRIPPED else None

    @cached_property
    def _inspect(self) -> Callable[..., int]:
        return bound(_inspect, self.guard, self._bits)

    @cached_property
    def _list_allowed(self) -> Callable[..., None]:
        return bound(_list_allowed, self.guard, self._bits)

    @cached_property
    def _ration(self) -> Callable[..., None]:
        return bound(_ration, self.guard, np.zeros((1, 2)))

    @cached_property
    def _admit(self) -> Callable[..., None]:
        return bound(rules.admit, self.guard)

    @cached_property
    def _shut(self) -> Callable[..., Any]:
        return bound(rules.shut, self.guard)


@lean
def _inspect(g: Guard, bits: NDArray[np.uint8]) -> int:
    found = tick.inspect(g)
    _list_allowed(g, bits)
    return found


@lean
def _ration(g: Guard, ends: Floats) -> None:
    for j in range(len(ends)):
        confine(g.actuators[j], ends[j, 0], ends[j, 1], RATIONED)


@lean
def _list_allowed(g: Guard, bits: NDArray[np.uint8]) -> None:
    """Set a bit for each allowed action."""
    for action in range(g.status[0].actions):
        if action % 8 == 0:
            bits[action // 8] = 0
        bits[action // 8] |= rules.propose(g, action) << action % 8
    for j in range(len(g.actuators)):
        g.values[g.status[0].first_output + j] = g.actuators[j].output
