"""The serial line and the watchdog of a MicroPython board."""

import select
import sys
import time

from .responder import Responder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

WATCHDOG = 1000  # milliseconds


def start_watchdog() -> "Callable[[], None]":
    """Returns the function that feeds it."""
    from machine import WDT

    try:
        feed: Callable[[], None] = WDT(timeout=WATCHDOG).feed
    except (TypeError, ValueError):  # an ESP8266's period is fixed, at about 3 s
        feed = WDT().feed
    return feed


def warm_up(tend: "Callable[[], None]", milliseconds: int) -> None:
    """Give slow sensors the time for their first readings."""
    began = time.ticks_ms()
    while time.ticks_diff(time.ticks_ms(), began) < milliseconds:
        tend()
        time.sleep_ms(1)


def serve(board: Responder, tend: "Callable[[], None]") -> None:
    """Answer on the board's USB serial line for ever, and `tend` its parts. Any error leaves the outputs safe."""
    import micropython

    arrivals = select.poll()
    arrivals.register(sys.stdin, select.POLLIN)
    feed, tended = None, 0
    try:
        while True:
            data = sys.stdin.buffer.read(1) if arrivals.poll(1) else b""
            now = time.ticks_ms()
            for reply in board.feed(data, now):
                sys.stdout.buffer.write(reply)
            if now != tended:  # not at every byte of a request
                tend()
                tended = time.ticks_ms()
            # No output can be on before the first hello, and until then mpremote may interrupt to copy files.
            if board.boot_id and not feed:
                feed = start_watchdog()
                micropython.kbd_intr(-1)
            if feed:
                feed()
    finally:
        board.make_safe()
