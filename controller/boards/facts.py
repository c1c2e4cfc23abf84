"""What any board, real or virtual, takes from the rig."""

import math
import re

from qloop.controller.rig.schema import Rig
from qloop.controller.safety.limits import bounds_of
from qloop.drivers.firmware.qloop_board.responder import WATCH_EVERY, Limit

LONGEST_PATIENCE = 60.0  # seconds


def board_name(rig: Rig) -> str:
    """The rig's name, made fit for a handshake, a folder and a string in source code."""
    return re.sub(r"[^A-Za-z0-9_-]+", "_", rig.name).strip("_-")[:24] or "rig"


def board_limits(rig: Rig) -> list[Limit]:
    """A minimum waits to be met, since many devices start cold."""
    return [Limit(it.index, it.sign, it.value, it.margin, it.sign < 0) for it in bounds_of(rig)]


def board_patience(rig: Rig) -> int:
    """The looks for which a board leaves a slight crossing to the host: enough for a tick to fall among them."""
    return math.ceil(min(1.5 * rig.period, LONGEST_PATIENCE) * 1000 / WATCH_EVERY)
