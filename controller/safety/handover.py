"""When first contact can end, and leave the limits to the twin and its sensor check."""

import numpy as np

from qloop.controller.model.bank import VISIBLE
from qloop.controller.model.twin import Twin
from qloop.controller.safety.ration import STILL
from qloop.controller.safety.recall import Testimony
from qloop.controller.safety.witness import YOUNG, is_young, stirred
from qloop.controller.store.rows import FALSE_READING, Log

WIDENING = 1.5  # times what the readings had covered a hundred rows before: a twin is being asked about the unknown


def can_stand_alone(testimony: Testimony, log: Log, borne_out: int) -> bool:
    """`borne_out` counts the rows that twins have stood on, with a sensor that first contact vouched for.

    However many the rows, a twin of readings that have hardly moved, or of idle outputs, may be ten times too weak.
    """
    twin = testimony.twin
    moved = _movement(twin, log)
    if moved > STILL and testimony.witness.checks["adrift"].any():  # to withhold drive is no safer than to give it
        return True
    experienced = moved > 0 if borne_out >= YOUNG else moved > STILL and not is_young(twin)
    return experienced and stirred(log) >= YOUNG / 2 and moved <= WIDENING * _movement(twin, log[: -YOUNG // 2])


def _movement(twin: Twin, log: Log) -> float:
    """The least that a modelled sensor with a limit has moved beyond its noise, as a share of its range."""
    believed, sensors = ~log.marked(FALSE_READING), log.rig.sensors
    shares = (
        (np.ptp(log.column(name)[believed]) - VISIBLE * it.noise) / sensors[name].span
        for name, it in twin.readings.items()
        if sensors[name].limit and believed.any()
    )
    return float(min(shares, default=1.0))
