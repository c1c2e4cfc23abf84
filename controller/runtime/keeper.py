"""Keeping a run's gate supplied with a twin: the learner's if it has one, and otherwise one fitted to the log."""

import threading
from collections import deque
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from qloop.controller.learning.learner import Learner
from qloop.controller.learning.twin.planner import Planner
from qloop.controller.model.twin import Twin, blank_twin
from qloop.controller.rig.periods import QUICK
from qloop.controller.safety import tick
from qloop.controller.safety.first_contact import FirstContact
from qloop.controller.safety.gate import Gate
from qloop.controller.safety.handover import can_stand_alone
from qloop.controller.safety.recall import TELEPORTED, Testimony
from qloop.controller.safety.witness import is_young, watched_sensors
from qloop.controller.store.reader import RunReader
from qloop.controller.store.recorder import Recorder, unpack
from qloop.controller.store.rows import FALSE_READING, FIRST, Log
from qloop.controller.store.writer import RunWriter

KEPT = 4096  # rows: all that a fit or a witness goes back over
FIRST_FIT = 24  # rows
# The log grows by the first factor between fits until there is a twin, and then by the second until it has KEPT rows.
# A twin whose sensor has had to be tested is fitted again as if it were the first.
EAGER, CONTENT = 1.3, 3.0
REVIEW = 50  # rows between looks at whether first contact can end


class TwinKeeper:
    """The loop gives it every row. Whatever takes time is done off the tick, if time is real.

    A loop that is not a run's has no learner, and a store that keeps nothing.
    """

    def __init__(self, gate: Gate, learner: Learner | None, store: Recorder) -> None:
        self._testimony: Testimony | None = None  # of the twin that the gate trusts
        self._gate, self._learner, self._store, self._rig = gate, learner, store, store.rig
        self._run = store if isinstance(store, RunWriter) else None
        self._fits = bool(watched_sensors(self._rig))
        self._rows: deque[bytes] = deque(maxlen=KEPT)
        self._periods: deque[int] = deque(maxlen=KEPT)  # before each row
        self._count = self._fitted = 0  # rows so far, and at the last fit
        self._borne_out = 0  # rows that twins have stood on, with first contact beside them
        self._testing = self._tested = self._realtime = self._busy = False
        self._answered = False  # a test by the gate's twin has ended
        self._proved = False  # first contact has nothing more to add
        self._unfinished: bool | None = None  # first contact, as it was last noted in the run
        self._offered: Twin | None = None
        self._ready: Callable[[], None] | None = None
        self._planner = Planner(self._failed)

    @property
    def twin(self) -> Twin | None:
        return self._testimony.twin if self._testimony else None

    def resume(self, reader: RunReader, twin: Twin | None) -> None:
        """Take up a stored run, with the twin that it last trusted."""
        self._count = self._fitted = reader.rows
        log = reader.log(max(reader.first, reader.rows - KEPT))
        self._extend(log, measured=reader.facts["simulated"] is False)
        self._gate.ration()
        unfinished = reader.facts.get("first_contact")  # None if it has never begun
        self._proved = twin is not None and unfinished is False
        if unfinished:  # a restart must not buy a fresh ration of drive, or forgive a sensor what it owes
            self._recall_contact(log)
        if twin := twin or self._learned:
            self._offer(twin)
        else:
            self._fitted = 0
        if not unfinished:
            self._recall_contact(log)

    def absorb(self, log: Log) -> None:
        """Rows from elsewhere. They say nothing of where the device is now."""
        self._extend(log[-KEPT:], measured=False)
        self._count += len(log)
        self._gate.time = -np.inf
        if self._fits and self._rig.method != "twin":
            self._fit()

    def prepare(self, realtime: bool) -> None:
        """Called before a loop starts."""
        if self._learned and not self.twin and not self._busy:
            self._realtime = False  # nothing is being driven yet
            self._offer(self._learned)
        self._realtime = realtime
        if realtime and self._rig.period < QUICK:  # compiling beside the loop would stall it for whole ticks
            blank = Testimony(self._rig, blank_twin(tuple(self._rig.sensors), tuple(self._rig.actuators)))
            blank.catch_up(*self._log(0))
            self._gate.prepare(blank)
        if realtime and self._fits:
            self._planner.leave_the_tick()

    def take(self, row: bytes, periods: int) -> None:
        """A row, so many periods after the last."""
        self._rows.append(row)
        self._periods.append(periods)
        self._count += 1
        if self._unfinished != (self._gate.contact is not None):
            self._note_contact()
        # The twin that is checking a sensor stays until it has done, and a row has shown whether the doubt is over.
        # But a young one that is far too strong would find every answer weak, and test for ever.
        testing, self._testing = self._testing, bool(self._gate.found & tick.DOUBTED)
        self._tested |= testing
        if testing and not (self._answered and self.twin and is_young(self.twin)):
            self._answered |= not self._testing
            return
        contact, twin = self._gate.contact, self._learned or self.twin
        if contact and twin and not contact.vouches_for(twin.readings):  # such rows bear no twin out, and may spoil one
            return
        if contact and self.twin:
            self._borne_out += 1
            if not self._borne_out % REVIEW:
                self._review_contact()
        if self._busy:
            self._collect()
        elif twin := self._learned:
            if twin is not self._offered:
                self._offer(twin)
        elif self._fits and self._due():
            self._fit()

    def close(self) -> None:
        self._planner.close()

    @property
    def _learned(self) -> Twin | None:
        return self._learner.twin if self._learner else None

    def _due(self) -> bool:
        if self._gate.exact or (self._rig.method == "twin" and self._run and self._run.mode == "learn"):
            return False
        if self.twin and not self._tested:
            return self._fitted < KEPT and self._count >= CONTENT * self._fitted
        patience = (EAGER - 1) * self._fitted
        return self._count >= max(FIRST_FIT, self._fitted + (min(patience, KEPT / 8) if self._realtime else patience))

    def _fit(self) -> None:
        from qloop.controller.learning.twin.identify import identify  # which loads scipy

        self._fitted, self._tested, self._busy = self._count, False, True
        (log, periods), count, twin = self._log(), self._count, self.twin
        self._planner.start(
            partial(identify, log, twin),
            lambda found: self._build(found.twin, log, periods, count) if found.twin else self._rest,
        )

    def _offer(self, twin: Twin) -> None:
        self._offered, self._busy = twin, True
        build = partial(self._build, twin, *self._log(), self._count)

        def make_ready() -> None:
            try:
                self._ready = build()
            except Exception as error:
                self._ready = partial(self._failed, error)

        if self._realtime:
            threading.Thread(target=make_ready, name="qloop-witness", daemon=True).start()
        else:
            make_ready()
            self._collect()

    def _build(self, twin: Twin, log: Log, periods: NDArray[np.int64], count: int) -> Callable[[], None]:
        """The slow part of trusting a twin. Returns the quick part, for the loop's thread."""
        testimony = Testimony(self._rig, twin)
        testimony.recall(log, periods)
        self._gate.prepare(testimony)
        if (self._gate.guard.sensors["watched"] & ~testimony.watched).any():  # it would leave a sensor unchecked
            return self._rest

        def swap() -> None:
            testimony.catch_up(*self._log(self._count - count))
            self._gate.trust(testimony)
            self._testimony, self._busy, self._answered = testimony, False, False
            self._review_contact()
            if self._run:
                self._run.put(witness=twin.to_data())

        return swap

    def _review_contact(self) -> None:
        contact, testimony = self._gate.contact, self._testimony
        if contact and testimony and not self._proved and contact.vouches_for(testimony.twin.readings):
            self._proved = can_stand_alone(testimony, self._log()[0], self._borne_out)
        if self._proved:
            self._gate.end_contact()

    def _note_contact(self) -> None:
        self._unfinished = self._gate.contact is not None
        if self._run:
            self._run.put(first_contact=self._unfinished)

    def _collect(self) -> None:
        self._planner.collect()
        if ready := self._ready:
            self._ready = None
            ready()

    def _rest(self) -> None:
        self._busy = False

    def _failed(self, error: Exception) -> None:
        self._rest()
        self._store.event("sensor check", f"no new twin for it: {type(error).__name__}: {error}")

    def _log(self, last: int = KEPT) -> tuple[Log, NDArray[np.int64]]:
        start = max(0, len(self._rows) - last)
        rows, periods = list(self._rows)[start:], list(self._periods)[start:]
        return Log(self._rig, unpack(self._rig, b"".join(rows))), np.array(periods, np.int64)

    def _extend(self, log: Log, measured: bool) -> None:
        """A run's own time stands still between its loops, so for a real device the calendar gives those gaps."""
        periods = np.diff(log.time, prepend=log.time[:1]) / self._rig.period
        first = log.marked(FIRST)
        if measured and log.wall is not None and len(log):
            periods[first] = np.nan_to_num(np.diff(log.wall, prepend=log.wall[:1]).clip(0) / self._rig.period)[first]
            self._gate.time = np.nan_to_num(log.wall[-1], nan=-np.inf, neginf=-np.inf)
        else:
            periods[first] = TELEPORTED if self._rig.episode else 0
            self._gate.time = 0.0
        self._rows.extend(row.tobytes() for row in log.data.astype("<f8"))
        self._periods.extend(np.rint(periods).astype(int).tolist())

    def _recall_contact(self, log: Log) -> None:
        gate, sensors = self._gate, len(self._rig.sensors)
        rows = zip(log.values.tolist(), log.marked(FIRST), log.marked(FALSE_READING), strict=True)
        for values, first, false in rows if gate.contact else ():
            assert gate.contact
            if first:
                gate.contact.restart()
            if not false and gate.contact.inspect(values[:sensors], tuple(values[-len(self._rig.actuators) :])):
                gate.contact = FirstContact(self._rig)  # it tripped there, and the trip has been cleared
