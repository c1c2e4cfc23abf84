"""A hobby servo."""

from .pins import Pwm

FRAME = 20_000  # microseconds


class HobbyServo:
    """A pulse in every frame, of `first` microseconds at share 0 and `last` at share 1."""

    def __init__(self, pin: int | str, first: int, last: int) -> None:
        self._pwm = Pwm(pin, 1_000_000 // FRAME)
        self._least, self._travel = first / FRAME, (last - first) / FRAME

    def begin(self, share: float) -> None:
        self._pwm.begin(self._least + share * self._travel)

    def write(self, share: float) -> None:
        self._pwm.write(self._least + share * self._travel)
