"""A question to the operator, whose answer is looked for without ever blocking."""

import os
import re
import select
import sys

from qloop.drivers.errors import InputError

NOBODY = (
    "episode.ask needs an operator, but nobody can answer: standard input is closed or this is a background job. "
    "Run it in a terminal, or use episode.ready instead"
)


class Question:
    """Answered by a line on standard input. What was typed before it was put does not count."""

    def __init__(self, text: str) -> None:
        self._answered = False
        try:
            self._input = sys.stdin.fileno()
            self.on_terminal = os.isatty(self._input)
            if self.on_terminal:
                self._forget_typing()
        except (AttributeError, OSError, ValueError):
            raise InputError(NOBODY) from None
        if self.unanswered():
            print(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text), "[Enter]", file=sys.stderr, flush=True)

    def unanswered(self) -> bool:
        try:
            for _ in range(1000):  # a byte at a time, which leaves later answers in a pipe
                if self._answered or (typed := self._typed()) is None:
                    break
                if not typed:
                    raise InputError(NOBODY)
                self._answered = typed == b"\n"
        except OSError:
            raise InputError(NOBODY) from None
        return not self._answered

    if sys.platform == "win32":

        def _typed(self) -> bytes | None:
            import msvcrt

            if not self.on_terminal:
                raise InputError(NOBODY)
            return msvcrt.getch().replace(b"\r", b"\n") if msvcrt.kbhit() else None

        def _forget_typing(self) -> None:
            while self._typed() is not None:
                pass

    else:

        def _typed(self) -> bytes | None:
            return os.read(self._input, 1) if select.select([self._input], [], [], 0)[0] else None

        def _forget_typing(self) -> None:
            import termios

            try:
                in_background = os.tcgetpgrp(self._input) != os.getpgrp()
            except OSError:  # not our controlling terminal, so there is no job control
                in_background = False
            if in_background:  # a read would freeze us, and the watch on the limits with us
                raise InputError(NOBODY)
            termios.tcflush(self._input, termios.TCIFLUSH)
