"""Whether numbered states are the cells of a grid, and which way each action leads, by the moves in a log."""

from typing import NamedTuple

import numpy as np

from qloop.controller.store.rows import Log

ARROWS = "→←↓↑"
NEIGHBOURLY = 0.75  # of the moves must be to the next cell. The rest may be falls off a cliff, and the like


class Grid(NamedTuple):
    width: int
    arrows: dict[float, str]  # by the actuator's level


def find_grid(log: Log, sensor: str, states: int) -> Grid | None:
    ends, cells = log.transitions, log.column(sensor)
    moves = np.unique(np.column_stack([log.outputs[ends - 1, 0], cells[ends - 1], cells[ends]]), axis=0)
    levels, strides = moves[:, 0], (moves[:, 2] - moves[:, 1]).astype(int)
    far, counts = np.unique(np.abs(strides[np.abs(strides) > 1]), return_counts=True)
    if len(log.rig.actuators) > 1 or not len(far) or states % (width := int(far[counts.argmax()])):
        return None
    ways = strides[:, None] == [1, -1, width, -width]
    if ways.sum() < NEIGHBOURLY * np.count_nonzero(strides):
        return None
    arrows = {}
    for level in np.unique(levels[ways.any(axis=1)]).tolist():
        # On ice an action slips sideways as often as it goes ahead, but it does so to both sides alike.
        seen = ways[levels == level].sum(axis=0)
        arrows[level] = ARROWS[np.argmax(seen / (1 + seen[[1, 0, 3, 2]]))]
    return Grid(width, arrows)
