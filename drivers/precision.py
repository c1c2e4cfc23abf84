"""The one precision of readings, outputs and time, on the wire and in the simulator alike."""

DIGITS = 6


def quantise(value: float) -> float:
    """The value as it arrives at the other end of the wire: six significant digits."""
    return float(f"{value:.{DIGITS}g}")


def microseconds(seconds: float) -> int:
    """A length of simulated time as the wire carries it."""
    return round(seconds * 1e6)
