"""The live display of a run. It has a thread of its own, so a stuck terminal never holds up the loop."""

import contextlib
import threading
from collections.abc import Iterator

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from qloop.controller.runtime.session import Session


@contextlib.contextmanager
def progress(session: Session, total: int) -> Iterator[None]:
    rig, loop, done = session.rig, session.loop, threading.Event()
    assert loop
    columns = (
        BarColumn(20),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.description}", markup=False),
    )
    display = Progress(*columns, console=Console(stderr=True), auto_refresh=False, transient=True)
    task = display.add_task("", total=total)

    def follow() -> None:
        with contextlib.suppress(OSError), display:  # the terminal may have gone
            while not done.wait(0.25):
                shown = zip(rig.names, loop.step.values, strict=False)
                text = "  ".join(f"{name} {value:.4g} {rig.unit(name)}".rstrip() for name, value in shown)
                display.update(task, completed=loop.steps, description=session.store.trouble or text, refresh=True)

    thread = threading.Thread(target=follow, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join(1.0)
