"""A MicroPython board with no host: a policy on the board itself sets the outputs."""

import time

from .hardware import start_watchdog, warm_up
from .responder import WATCH_EVERY, WRAP, Responder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

GRACE = 3000  # milliseconds after boot with the outputs safe and no watchdog, in which mpremote may copy files


class Alone(Responder):
    """Holds the limits as for a host, but its outputs do not expire."""

    chores: "tuple[Callable[[], None], ...]" = ()
    _tended = 0

    def meanwhile(self) -> None:
        """Do the chores and watch the limits, once in a millisecond at most. A step can be long, and calls this too."""
        now = time.ticks_ms()
        if now != self._tended:
            self._tended = now
            for chore in self.chores:
                chore()
            self.poll(now)

    def poll(self, now: int) -> None:
        if self._limits and (now - self._watched) & WRAP >= WATCH_EVERY:
            self._watched = now
            self._watch()

    def ready(self) -> bool:
        """False while a limit is tripped, and once after one has cut the outputs."""
        fault, self._fault = self._fault, b""
        return not fault and not self._tripped()

    def apply(self, outputs: dict[str, float]) -> None:
        for index, actuator in enumerate(self.actuators):
            self._drive(index, actuator.safe if self._tripped() else outputs[actuator.name])


def control(board: Alone, tick: "Callable[[], None]", period: float, tend: "Callable[[], None]") -> None:
    """Call `tick` once a period for ever, skipping any that is missed. An error leaves the outputs safe."""
    try:
        warm_up(tend, GRACE)
        board.chores = start_watchdog(), tend
        length, left, before = round(period * 1e6), 0, time.ticks_us()
        while True:
            board.meanwhile()
            now = time.ticks_us()
            left, before = left - time.ticks_diff(now, before), now
            if left <= 0:
                left = left % length or length
                tick()
            else:
                time.sleep_us(min(left, 1000))
    finally:
        board.make_safe()
