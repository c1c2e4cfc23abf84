"""The errors that users see. Each message names the cause and, where there is one, the cure."""

import difflib
from collections.abc import Iterable


class QloopError(Exception):
    """Base of every error that qloop raises on purpose."""

    exit_status = 1


class InputError(QloopError, ValueError):
    """A file, option or argument is wrong."""

    exit_status = 2


class DeviceError(QloopError):
    """The device or the link to it has failed."""

    exit_status = 3


class Glitch(DeviceError):
    """The link still works, but this step cannot be trusted: the board rebooted, say, or its outputs expired.

    The loop drops the transition and carries on.
    """


class SafetyTrip(QloopError):
    """Carrying on would be unsafe. A trip stops the run and latches until it is cleared."""

    exit_status = 4


def suggest(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown word: the likeliest one meant, or else the choices."""
    spelling = {name.lower(): name for name in known}
    close = difflib.get_close_matches(word.lower(), spelling, n=1, cutoff=0.5)
    if close:
        return f"did you mean '{spelling[close[0]]}'?"
    return "choose from " + ", ".join(spelling.values()) if spelling else "there are none to choose from"
