"""Slow work for the twin learner: done at once under a virtual clock, and off the tick in real time."""

import threading
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from qloop.controller.learning.twin.worker import Worker

Swap = Callable[[], None]  # a quick last step, for the loop's thread


class Planner:
    """Does one job at a time. A job that fails is passed to `failed`, and control goes on without its result."""

    def __init__(self, failed: Callable[[Exception], None]) -> None:
        self.busy = False
        self._failed = failed
        self._worker: Worker | None = None
        self._swap: Swap | None = None

    @property
    def realtime(self) -> bool:
        return self._worker is not None

    def leave_the_tick(self) -> None:
        from qloop.controller.learning.twin.worker import Worker

        self._worker = self._worker or Worker()

    def start(self, job: Callable[[], Any], finish: Callable[[Any], Swap]) -> None:
        """`job` may run in another process, and `finish`, which is given its result, on another thread."""
        worker, self.busy = self._worker, True

        def carry_out() -> None:
            try:
                self._swap = finish(worker.call(job) if worker else job())
            except Exception as error:
                self._swap = partial(self._failed, error)

        if worker:
            threading.Thread(target=carry_out, name="qloop-planner", daemon=True).start()
        else:
            carry_out()
            self.collect()

    def collect(self) -> None:
        """Swap in the job's result, if it is ready."""
        if self._swap:
            swap, self._swap, self.busy = self._swap, None, False
            swap()

    def close(self) -> None:
        if self._worker:
            self._worker.close()
