"""Another process for planning, where it can neither delay a tick nor crash the loop."""

import contextlib
import os
import signal
import threading
from collections.abc import Callable
from typing import Any, TypeVar

import psutil
from loky import BrokenProcessPool, ProcessPoolExecutor

Result = TypeVar("Result")


class Worker:
    """One worker process, started on first use and again after it dies. Call it from any thread but the loop's."""

    def __init__(self) -> None:
        self._pool: Any = None
        self._closed = False
        self._lock = threading.Lock()

    def call(self, job: Callable[[], Result]) -> Result:
        try:
            with self._lock:
                if self._closed:
                    raise RuntimeError("the planner is closed")
                if self._pool is None:
                    threads = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
                    self._pool = ProcessPoolExecutor(1, initializer=_settle, initargs=(os.getpid(),), env=threads)
                future = self._pool.submit(job)
            result: Result = future.result()
        except BrokenProcessPool:
            self._pool = None
            raise
        return result

    def close(self) -> None:
        with self._lock:
            self._closed = True
            if self._pool is not None:
                self._pool.shutdown(kill_workers=True)


def _settle(parent: int) -> None:
    """Give way to the loop, leave Ctrl-C to it, and do not outlive it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    psutil.Process().nice(getattr(psutil, "BELOW_NORMAL_PRIORITY_CLASS", max(5, psutil.Process().nice())))

    def follow() -> None:
        with contextlib.suppress(psutil.Error):
            psutil.Process(parent).wait()
        os._exit(0)

    threading.Thread(target=follow, daemon=True).start()
