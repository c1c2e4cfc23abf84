"""The ways in which a virtual board can be told to misbehave."""

import math
import random

from pydantic import ConfigDict, Field, NonNegativeFloat, NonNegativeInt

from qloop.drivers.section import Section

SPIKE = 1000.0


class Faults(Section):
    """All are off by default, and may be changed while the board runs. A count N means every Nth time."""

    model_config = ConfigDict(frozen=False, validate_assignment=True)

    after: NonNegativeInt = 0  # replies before any fault begins, other than those of a boot
    deaf: NonNegativeFloat = 0.0  # opening the port reboots the board, and any boot takes this many seconds
    bootloader: bool = False  # each byte that comes during a boot starts its time again, as on a Mega
    uptime: NonNegativeFloat = 0.0  # seconds on the board's millisecond counter at the start
    damage: float = Field(0.0, ge=0, le=1)  # the share of bytes that are changed, in each direction
    drop: float = Field(0.0, ge=0, le=1)  # and that are lost
    junk: NonNegativeInt = 0  # noise and a debug print come before a reply
    truncate: NonNegativeInt = 0  # a reply stops half way
    late: NonNegativeInt = 0  # a reply is held back until just before the next but one
    latency: NonNegativeFloat = 0.0  # seconds before every reply
    flood: bool = False  # bytes keep coming, with no line end and no reply
    stall: bool = False  # the board stops taking bytes
    impostor: bool = False  # some other device answers
    reboot: NonNegativeInt = 0  # after a reply
    unplug: NonNegativeInt = 0  # after a reply
    away: NonNegativeFloat = 1.0  # seconds until an unplugged board is back
    nan: NonNegativeInt = 0  # a round of readings is NaN
    spike: NonNegativeInt = 0  # or 1000 too high
    stuck: float | None = None  # every sensor shows this, as a failed DS18B20 shows 85 or -127
    frozen: bool = False  # the readings stay as they last were

    def garble(self, data: bytes, chance: random.Random) -> bytes:
        if not (self.damage or self.drop):
            return data
        kept = (byte for byte in data if chance.random() >= self.drop)
        return bytes(byte ^ chance.randrange(1, 256) if chance.random() < self.damage else byte for byte in kept)

    def falsify(self, readings: list[float], before: list[float], count: int) -> list[float]:
        if due(self.nan, count):
            return [math.nan] * len(readings)
        if due(self.spike, count):
            return [reading + SPIKE for reading in readings]
        if self.stuck is not None:
            return [self.stuck] * len(readings)
        return before if self.frozen and before else readings


def due(every: int, count: int) -> bool:
    return every > 0 and count % every == 0
