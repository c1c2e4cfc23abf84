"""Noticing that a text device has rebooted, and so lost its outputs, by the line that it prints as it starts."""

import math

from qloop.drivers.text.templates import Pattern


class Greeting:
    """The rig's pattern or, failing that, the first line that the device printed of its own accord.

    Opening a port reboots most boards, so that line is usually a greeting. If it turns up twice within `often`
    seconds it is only chatter, and is forgotten.
    """

    def __init__(self, pattern: str | None, often: float) -> None:
        self._pattern, self._often = Pattern(pattern) if pattern else None, often
        self._line: str | None = None
        self._last = -math.inf

    def suspect(self, line: str) -> None:
        """A line that came while connecting, and that nothing accounts for."""
        if self._line is None:
            self._line = line

    def heard(self, line: str, now: float) -> bool:
        if self._pattern:
            return self._pattern.find(line) is not None
        if line != self._line:
            return False
        if now - self._last < self._often:
            self._line = ""
        self._last = now
        return bool(self._line)
