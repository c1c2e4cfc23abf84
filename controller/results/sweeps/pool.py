"""Running jobs on any `concurrent.futures` executor, such that one that kills its worker loses only itself."""

import contextlib
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from contextlib import AbstractContextManager
from typing import Any

import loky

from qloop.controller.results.sweeps.job import Job, work
from qloop.drivers.errors import InputError

# Gives an executor, and how many jobs to hand it at a time.
Pool = Callable[[], AbstractContextManager[tuple[Executor, int]]]
Keep = Callable[[Job, dict[str, Any]], None]

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")  # as on Dask
IDLE_SECONDS = CONNECT_SECONDS = 10


@contextlib.contextmanager
def local(workers: int) -> Iterator[tuple[Executor, int]]:
    executor = loky.ProcessPoolExecutor(workers, timeout=IDLE_SECONDS, env=ONE_THREAD)
    try:
        yield executor, workers
    finally:
        executor.shutdown(kill_workers=True)


@contextlib.contextmanager
def cluster(address: str) -> Iterator[tuple[Executor, int]]:
    try:
        from distributed import Client
    except ImportError:
        raise InputError('a cluster needs Dask; add the extra: pip install "qloop[dask]"') from None
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"no Dask scheduler answers at {address} ({error}); give one like tcp://HOST:8786") from None
    with client:
        yield client.get_executor(pure=False), sys.maxsize


def run_all(pool: Pool, jobs: Iterable[Job], keep: Keep) -> None:
    """Hand each job's result to `keep` as it comes. Jobs that were lost with a worker are tried again, each alone."""
    waiting = deque(jobs)
    while waiting:
        for job, _ in _drain(pool, waiting, keep):
            for _, cause in _drain(pool, deque([job]), keep):
                keep(job, {"error": f"its worker died or could not load it ({cause})"})


def _drain(pool: Pool, waiting: deque[Job], keep: Keep) -> list[tuple[Job, str]]:
    """Run jobs until there are no more or some are lost. Returns those, each with the cause."""
    lost: list[tuple[Job, str]] = []
    running: dict[Future[dict[str, Any]], Job] = {}
    with pool() as (executor, width):
        while running or (waiting and not lost):
            try:
                while waiting and len(running) < width and not lost:
                    future = executor.submit(work, waiting[0])
                    running[future] = waiting.popleft()
            except loky.BrokenProcessPool as error:
                lost.append((waiting.popleft(), type(error).__name__))
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                job = running.pop(future)
                try:
                    result = future.result()
                except Exception as error:
                    lost.append((job, f"{type(error).__name__}: {str(error).partition(chr(10))[0]:.200}"))
                else:
                    keep(job, result)
    return lost
