"""The log: one row for each tick, raw, so that any table can be rebuilt from it.

A row holds what was read at its tick, the setpoints and outputs that applied from then on, and the cost of the
step that led to it. A row marked LINKED makes a transition with the row before it.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from qloop.controller.rig.actions import Values
from qloop.controller.rig.schema import Rig

Floats = NDArray[np.float64]

LINKED = 1  # one clean period after the row before
TERMINAL = 2  # the task ended here, and nothing follows
TRUNCATED = 4  # the episode ran out of time here; the task would have gone on
LIMITED = 8  # past a limit: the gate allowed only outputs that push back
FALSE_READING = 16  # not to be believed; neither this row nor the next is LINKED
FIRST = 32  # earlier readings say nothing about this one: a new episode, or the end of a long gap
DOUBTED = 64  # a sensor is at odds with the twin, and has not yet passed the test of whether it answers
BRAKED = 128  # the gate cut the drive, since by the twin it would have passed a limit
_FLAGS = (LINKED, TERMINAL, TRUNCATED, LIMITED, FALSE_READING, FIRST, DOUBTED, BRAKED)

# Who chose a row's outputs. A summary holds the place of a mode in this list, so add to its end.
MODES = ("learn", "hold", "manual", "paused", "tripped", "imported")

LEAD_IN = 60  # rows for which a sensor may have been failing before it was doubted
LONG_GAP = 10  # missed ticks after which the history of readings is void

HEAD = ("time", "flags", "allowed", "cost")  # the columns before the rig's signals


@dataclass(slots=True)
class Step:
    """One tick, and the period that led to it. Each mark means what the flag of the same name does."""

    values: Values  # the readings, the setpoints from now on, and the outputs until now
    cost: float = 0.0
    linked: bool = False
    terminal: bool = False
    truncated: bool = False
    limited: bool = False
    false_reading: bool = False
    first: bool = False
    doubted: bool = False
    braked: bool = False

    @classmethod
    def from_flags(cls, values: Values, cost: float, flags: int) -> "Step":
        return cls(values, cost, *(flags & flag != 0 for flag in _FLAGS))

    @property
    def ended(self) -> bool:
        return self.terminal or self.truncated

    @property
    def flags(self) -> int:
        """The marks as a row holds them."""
        if self.linked and not (  # as nearly every step is, and this takes half the time
            self.terminal or self.truncated or self.limited or self.first or self.doubted or self.braked
        ):
            return LINKED
        return (
            (self.linked and LINKED)
            | (self.terminal and TERMINAL)
            | (self.truncated and TRUNCATED)
            | (self.limited and LIMITED)
            | (self.false_reading and FALSE_READING)
            | (self.first and FIRST)
            | (self.doubted and DOUBTED)
            | (self.braked and BRAKED)
        )


@dataclass(frozen=True)
class Log:
    """Rows in order. The columns are HEAD and then `rig.names`."""

    rig: Rig
    data: Floats
    masks: Mapping[int, int] = field(default_factory=dict)  # the set of actions behind each `allowed` code
    # Only a log that was read from a run has these two.
    wall: Floats | None = None  # each row's Unix time; NaN if it was imported
    modes: NDArray[np.int8] | None = None  # each row's mode, as its place in MODES

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, rows: slice) -> "Log":
        if self.wall is None or self.modes is None:
            return Log(self.rig, self.data[rows], self.masks)
        return Log(self.rig, self.data[rows], self.masks, self.wall[rows], self.modes[rows])

    def column(self, name: str) -> Floats:
        """A sensor, setpoint or actuator."""
        return self.data[:, len(HEAD) + self.rig.names.index(name)]

    def marked(self, flags: int) -> NDArray[np.bool_]:
        """Which rows have any of these flags."""
        return np.asarray(self.data[:, 1].astype(np.int64) & flags != 0)

    def in_mode(self, *modes: str) -> NDArray[np.bool_]:
        """Which rows were recorded in any of these modes. Those of no run count as "learn"."""
        return np.isin(np.zeros(len(self)) if self.modes is None else self.modes, list(map(MODES.index, modes)))

    @property
    def doubted(self) -> NDArray[np.bool_]:
        """Which rows must teach no twin: those of a doubt that did not end in a passed test, and their lead-in."""
        flagged, doubted = self.marked(DOUBTED), np.zeros(len(self), np.bool_)
        if flagged.any():
            first = self.marked(FIRST)
            for start, stop in np.flatnonzero(np.diff(flagged, prepend=False, append=False)).reshape(-1, 2):
                restarts = np.flatnonzero(first[start + 1 : stop + 1])  # it may have been mended at the last of them
                if stop == len(self) or len(restarts):
                    doubted[max(0, start - LEAD_IN) : stop if stop == len(self) else start + 1 + restarts[-1]] = True
        return doubted

    @property
    def time(self) -> Floats:
        """Seconds of device time since the run began."""
        return self.data[:, 0]

    @property
    def cost(self) -> Floats:
        """The rig's own cost, with no charge for limits; 0 where a row is not LINKED."""
        return self.data[:, 3]

    @property
    def readings(self) -> Floats:
        return self.data[:, len(HEAD) : len(HEAD) + len(self.rig.sensors)]

    @property
    def setpoints(self) -> Floats:
        return self.data[:, len(HEAD) + len(self.rig.sensors) : -len(self.rig.actuators)]

    @property
    def outputs(self) -> Floats:
        return self.data[:, -len(self.rig.actuators) :]

    @property
    def transitions(self) -> NDArray[np.intp]:
        """Each i such that rows i - 1 and i make a transition."""
        return np.flatnonzero(self.marked(LINKED)[1:]) + 1

    @property
    def values(self) -> Floats:
        """What an agent saw at each tick: readings, setpoints, and the outputs in force until then."""
        safe = [actuator.safe for actuator in self.rig.actuators.values()]
        before = np.vstack([safe, self.outputs])[:-1]
        before[self.marked(FIRST)] = safe
        return np.hstack([self.readings, self.setpoints, before])
