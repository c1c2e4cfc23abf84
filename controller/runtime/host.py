"""What the host is asked for while a loop runs in real time."""

import gc
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

SWITCH_INTERVAL = 0.0002  # how long another thread may keep the interpreter from a tick that is due


def awake() -> AbstractContextManager[object]:
    """Keep the host from going to sleep, where its desktop allows."""
    from wakepy import keep

    return keep.running(on_fail="pass")


@contextmanager
def punctual() -> Iterator[None]:
    """Keep the interpreter's own work from delaying a tick."""
    usual = sys.getswitchinterval()
    sys.setswitchinterval(SWITCH_INTERVAL)
    gc.freeze()  # or each full collection would walk all that has been imported, for many ticks on end
    try:
        yield
    finally:
        gc.unfreeze()
        sys.setswitchinterval(usual)
