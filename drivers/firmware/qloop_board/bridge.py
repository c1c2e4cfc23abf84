"""A motor on an H-bridge. Its share goes from -1 to 1, and at 0 it is not driven."""

from .pins import Digital, Pwm


class Bridge:
    """With no `enable` pin, the other two carry the PWM. With no `backward` pin, `forward` is the direction."""

    def __init__(self, enable: int | str | None, forward: int | str, backward: int | str | None) -> None:
        side = Pwm if enable is None else Digital
        self._enable = None if enable is None else Pwm(enable)
        self._forward, self._backward = side(forward), None if backward is None else side(backward)
        self._share = 0.0

    def begin(self, share: float) -> None:
        for pin in (self._enable, self._forward, self._backward):
            if pin:
                pin.begin(0)

    def write(self, share: float) -> None:
        """Whatever is to go off does so first."""
        on, off = (self._forward, self._backward) if share > 0 else (self._backward, self._forward)
        if self._enable and share * self._share <= 0:
            self._enable.write(0)
        if off:
            off.write(0)
        if on:
            on.write(share != 0 if self._enable else abs(share))
        if self._enable:
            self._enable.write(abs(share))
        self._share = share

    def effort(self) -> float:
        return abs(self._share)
