"""Bringing a witness up to the present from recorded rows, so that a new twin or a restart forgets nothing."""

import numpy as np
from numpy.typing import NDArray

from qloop.controller.kernels.jit import lean
from qloop.controller.model.twin import Twin
from qloop.controller.rig.schema import Rig
from qloop.controller.safety.estimate import acquit, advance, compare, follow, reconsider, set_right
from qloop.controller.safety.guard import Guard, make_guard
from qloop.controller.safety.readings import believe
from qloop.controller.safety.survey import make_witness
from qloop.controller.safety.witness import DISPUTED, Witness, watched_sensors
from qloop.controller.store.rows import DOUBTED, FALSE_READING, LONG_GAP, Floats, Log

TELEPORTED = -1  # in place of the periods that have passed: a simulator has put the device somewhere else
LONGEST_GAP = (
    20_000  # periods that the twin is run on for, at most: time for all but the slowest device to come to rest
)


class Testimony:
    """A twin as a witness, which can be made ready away from the loop. `Gate.trust` takes one."""

    def __init__(self, rig: Rig, twin: Twin) -> None:
        self.twin = twin
        self.witness, self.peaks = make_witness(rig, twin)
        self.effects = np.sign(self.peaks)
        watched = watched_sensors(rig)
        self.watched = np.array([name in watched for name in rig.sensors]) & self.effects.any(axis=1)
        self._guard = make_guard(rig, exact=True)  # which rows to believe was settled when they were recorded
        self._guard.sensors["watched"] = self.watched
        self._guard.values[self._guard.status[0].first_output :][: len(rig.actuators)] = [*rig.spec.safe.values()]

    def recall(self, log: Log, periods: NDArray[np.int64]) -> None:
        """Go through rows, each so many periods after the last, open loop since a sensor last passed its test.

        If none has lately, the first half of the trusted rows serves to find the load.
        """
        flagged, doubted = log.marked(DOUBTED), log.doubted
        # A weak answer ends a test and clears nothing, so the next begins at once.
        clear = ~flagged & ~np.append(flagged[1:], False)
        passes = np.flatnonzero(flagged[:-1] & clear[1:] & ~doubted[:-1]) + 1
        trusted = int(np.flatnonzero(clear & ~doubted).max(initial=0))
        confirmed = max(trusted // 2, int(passes.max(initial=0)))
        began = int(np.flatnonzero(clear[:confirmed]).max(initial=-1))
        self.catch_up(log, periods, began if confirmed in passes else -1, confirmed)
        if flagged[-1:].any():
            self.witness.checks["standing"][self.watched] = DISPUTED

    def catch_up(self, log: Log, periods: NDArray[np.int64], doubted: int = -1, confirmed: int = -1) -> None:
        readings = np.where(log.marked(FALSE_READING)[:, None], np.nan, log.readings)
        outputs = np.array(log.outputs, order="C")
        _replay(self._guard, self.witness, np.ascontiguousarray(readings), outputs, periods, doubted, confirmed)


@lean
def elapse(g: Guard, w: Witness, periods: int) -> None:
    """The next tick is so many periods after the last. Outputs are taken to have lasted through a short gap."""
    test, first = w.test[0], g.status[0].first_output
    test.clock = -1
    test.instant, test.started = periods == 0, test.started and periods != TELEPORTED
    for t in range(min(periods, LONGEST_GAP) - 1):
        for j in range(len(w.applied)):
            w.applied[j] = g.values[first + j]
            g.values[first + j] = g.actuators[j].safe if t >= LONG_GAP - 1 else w.applied[j]
        advance(w)


@lean
def _replay(
    g: Guard, w: Witness, readings: Floats, outputs: Floats, periods: NDArray[np.int64], doubted: int, confirmed: int
) -> None:
    first = g.status[0].first_output
    for t in range(len(readings)):
        if periods[t] != 1:
            elapse(g, w, periods[t])
        g.status[0].false = 0
        for s in range(len(g.sensors)):
            g.sensors[s].failed = not believe(g.sensors[s], readings[t, s])
            g.status[0].false += g.sensors[s].failed and g.sensors[s].needed
        if follow(g, w):
            for s in range(len(g.sensors)):
                compare(g, w, s)
            if t == doubted:
                reconsider(w)
            if t == confirmed:
                set_right(w, 0.0)
                for s in range(len(g.sensors)):
                    acquit(w.checks[s])
        for j in range(len(g.actuators)):
            g.values[first + j] = g.actuators[j].output = outputs[t, j]
