"""A learner and its run, open together: resuming, snapshots and the trip latch."""

import math
import platform
import sys
import time
from contextlib import ExitStack
from importlib.metadata import version
from typing import Any

from qloop.controller.learning.bins import binned_state
from qloop.controller.learning.methods import make_learner
from qloop.controller.policy.agent import Agent
from qloop.controller.policy.frozen import stored_witness
from qloop.controller.policy.schedules import Schedules
from qloop.controller.rig.schema import Rig
from qloop.controller.runtime.keeper import TwinKeeper
from qloop.controller.runtime.loop import Loop
from qloop.controller.runtime.ramps import RECALLED, RampWatch
from qloop.controller.runtime.snapshots import snapshot_of
from qloop.controller.runtime.stored_twin import prior_for
from qloop.controller.safety.gate import Gate
from qloop.controller.store.match import continued, differences, same_ends
from qloop.controller.store.reader import RunPath, RunReader
from qloop.controller.store.rows import Log
from qloop.controller.store.writer import RunWriter, rig_data
from qloop.drivers.closing import Closing
from qloop.drivers.device import Device
from qloop.drivers.errors import DeviceError, InputError, SafetyTrip

# A snapshot is due after either of these, each longer for a larger one. The first spares an SD card; the second
# bounds the rows that a restart has to learn again.
SNAPSHOT_SECONDS, BYTES_PER_SECOND = 2.0, 50_000
SNAPSHOT_ROWS, BYTES_PER_ROW = 50_000, 200
FEWEST_ROWS = 120  # between the snapshots of a run that is no longer young


class Session(Closing):
    """Opens a run for writing, and gives it a learner that has learned from every row in it."""

    def __init__(self, rig: Rig, out: RunPath, seed: int = 0) -> None:
        if seed < 0:
            raise InputError(f"the seed is {seed}; it must be 0 or more")
        self.rig = rig
        self.loop: Loop | None = None
        self._absorbing = False
        self._mark = (time.monotonic(), 0, 0)  # of the last snapshot: when, at which row, and its bytes
        with ExitStack() as stack:
            binned_state(rig)  # refuses a table that is too large, before there is a folder to clear up
            self.store = RunWriter(out, rig)
            stack.callback(self.store.close)
            self.seed = seed + (self.store.count << 32)  # a continued run does not repeat its own beginning
            self._resume(stack)
            self.store.before_flush, self.store.after_flush = self._make_way, self._ask_for_snapshot
            stack.callback(self._last_snapshot)
            self._stack = stack.pop_all()

    def attach(self, device: Device) -> Loop:
        """A loop that records to this run. Simulated and measured transitions never share one."""
        self._admit(device.simulated)
        self.learner.prepare(not device.clock.virtual)
        self._ramps.realtime = not device.clock.virtual
        self.loop = Loop(self.rig, device, self.store, self.seed, self.schedules, self.gate)
        if not self.store.facts["trip"]:
            self.gate.clear()
        if not (self.rig.finite or (self.gate.exact and not len(self.gate.guard.limits))):
            self._keeper.prepare(not device.clock.virtual)
            self.loop.on_row = self._keeper.take
        if self._mark[0] == math.inf:  # an earlier loop ended before it took the snapshot asked of it
            self.snapshot()
        return self.loop

    def control(
        self, loop: Loop, steps: int = sys.maxsize, seconds: float = math.inf, agent: Agent | None = None
    ) -> None:
        """Run the loop, by default with the learner. A fault is recorded, and a trip latched."""
        self.require_clear()
        try:
            loop.run(agent or self.learner, steps, seconds)
        except SafetyTrip as trip:
            self.latch(str(trip))
            raise SafetyTrip(f"safety trip: {trip}. {self._how_to_clear}") from None
        except DeviceError as error:
            self.store.event("link", str(error))
            raise
        finally:
            self.store.put(overruns=self.store.facts.get("overruns", 0) + loop.overruns)
            loop.overruns = 0

    def absorb(self, log: Log, simulated: bool, **facts: Any) -> None:
        """Add rows from elsewhere to the run, whole and together with these facts, and learn from them."""
        self._admit(simulated)
        self._absorbing = True
        self.store.extend(log, **facts)
        self.learner.absorb(log)
        self._ramps.recall(log)
        self._keeper.absorb(log)
        self._absorbing = False

    def adopt(self, run: RunPath) -> None:
        """Give the learner another run's twin as a prior."""
        self.learner.adopt(prior_for(self.rig, run))
        self.store.event("prior", f"started from the twin of {run}")

    def latch(self, reason: str) -> None:
        """Record a trip, on disk before this returns. The first reason stands until it is cleared."""
        if not self.store.facts["trip"]:
            self.store.event("trip", reason)
            self.store.put(trip=reason)
            self.store.flush()

    def require_clear(self) -> None:
        if self.store.facts["trip"]:
            raise SafetyTrip(f"{self.store.path} has tripped: {self.store.facts['trip']}. {self._how_to_clear}")

    def snapshot(self) -> None:
        """Save the learner and its policy. Call it between steps, on the loop's thread."""
        arrays = snapshot_of(self.learner)
        self.store.put_snapshot(arrays, self.learner.describe())
        self._mark = (time.monotonic(), self.store.count, sum(array.nbytes for array in arrays.values()))

    def close(self) -> None:
        self._stack.close()

    @property
    def _how_to_clear(self) -> str:
        return f"The outputs are safe. Once the cause is mended: qloop clear {self.store.path}"

    def _admit(self, simulated: bool) -> None:
        if self.store.count and self.store.facts["simulated"] != simulated:
            has, gets = ("measured", "simulated") if simulated else ("simulated", "measured")
            raise InputError(
                f"{self.store.path} holds {has} transitions, and these would be {gets}; "
                "they never share a run, so choose another --out"
                + ("" if simulated else f", with --prior {self.store.path} to start from its twin")
            )
        if self.store.facts["simulated"] != simulated:
            self.store.put(simulated=simulated)

    def _resume(self, stack: ExitStack) -> None:
        with RunReader(self.store.path) as reader:
            self.rig = self.store.rig = continued(reader.rig, self.rig)
            changes = list(differences(reader.rig, self.rig, bool(reader.facts["simulated"])))
            if changes and reader.rows:
                raise InputError(
                    f"{reader.path} was made with another rig: {'; '.join(changes[:3])}. Choose another --out, "
                    f"or relearn from its log: qloop learn RIG {reader.path} --out NEW"
                )
            self.learner = make_learner(self.rig, self.seed)
            stack.callback(self.learner.close)
            # A schedule with other prices has other bins, which are filled again from the log.
            rebinned = self.rig.method != "twin" and not same_ends(reader.rig, self.rig)
            if not (changes or rebinned) and (arrays := reader.arrays("learner")):
                self.learner.restore(arrays)
            reader.arrays("policy")  # which is about to be written over, so damage there must be found now
            has_twin = self.rig.method == "twin" and reader.rows
            recent = reader.log(max(reader.first, reader.rows - RECALLED)) if has_twin else None
            learned = reader.first if rebinned else reader.facts["snapshot"]
            reader.log(-1)  # and so must damage where new rows will go
            if learned < reader.rows:
                self.learner.absorb(reader.log(max(0, learned - 1)))
            self.gate = Gate(self.rig, self.learner.actions, bridges=self.rig.method != "twin")
            self._keeper = TwinKeeper(self.gate, self.learner, self.store)
            stack.callback(self._keeper.close)
            self._keeper.resume(reader, None if changes else stored_witness(reader))
        if reader.damage:
            self.store.repair()
        self.learner.announce = self.store.event
        self.schedules = Schedules(self.rig)
        self.schedules.announce, self.schedules.keep = self.store.event, self.store.put
        self.schedules.restore(self.store.facts)
        self._ramps = RampWatch(self.learner, self.schedules, self.store.event)
        if recent:
            self._ramps.recall(recent)
        self.schedules.watch = self._ramps.look
        stack.callback(self._ramps.close)
        self.store.put(rig=rig_data(self.rig), method=self.rig.method, version=version("qloop"))
        libraries = {name: sys.modules[name].__version__ for name in ("numpy", "numba")}
        self.store.put(versions={"Python": platform.python_version(), **libraries})
        self.snapshot()

    def _make_way(self) -> None:
        """A loop that never sleeps starves the writer of the GIL, and slows itself by doing so. It can wait."""
        if (loop := self.loop) and loop.device.clock.virtual:
            loop.post(self.store.await_flush)

    def _ask_for_snapshot(self) -> None:
        when, row, size = self._mark
        fresh = self.store.count - row
        overdue = time.monotonic() - when > SNAPSHOT_SECONDS + size / BYTES_PER_SECOND
        if (
            (loop := self.loop)
            and fresh > min(row // 20, FEWEST_ROWS)
            and (overdue or fresh > SNAPSHOT_ROWS + size / BYTES_PER_ROW)
        ):
            self._mark = (math.inf, sys.maxsize, size)  # asked; not again until it is taken
            loop.post(self.snapshot)

    def _last_snapshot(self) -> None:
        self.loop = None
        if not self._absorbing:  # or it would hold a part of a source; the next session learns that from its rows
            self.snapshot()
