"""The gate at one tick. The loop, a frozen policy, the exports and a board with no host all run these kernels.

Put the readings and the setpoints in `guard.values`, and leave the last period's outputs after them. Call `inspect`
and, if there is a twin, `examine`. Then put the outputs wanted in `values`, and call `rules.admit`.
"""

import math

from qloop.controller.kernels.jit import portable
from qloop.controller.safety.crossings import keep_limit
from qloop.controller.safety.estimate import compare, follow, keep_ahead
from qloop.controller.safety.guard import FALSE_READINGS, NEAR_LIMIT, Guard, confine, make_safe
from qloop.controller.safety.pulses import cross_examine
from qloop.controller.safety.readings import believe
from qloop.controller.safety.rules import limit_rate
from qloop.controller.safety.witness import Witness

TRIP_AFTER = 30  # false readings in a row

# What a tick found. SPARED is a false reading of a sensor that control can do without, and BRAKED means that
# the estimate is so near a limit that the drive in force cannot go on.
FALSE, SPARED, LIMITED, BRAKED, DOUBTED, TRIPPED = 1, 2, 4, 8, 16, 32


@portable
def inspect(g: Guard) -> int:
    """Judge the readings, and confine the next outputs to the rig's rules and limits."""
    status = g.status[0]
    status.trip = 0
    for j in range(len(g.actuators)):
        limit_rate(g, j)
    found = _judge(g)
    if found & FALSE:
        _disbelieve(g)
    else:
        status.false = 0
        for b in range(len(g.limits)):
            if keep_limit(g, b):
                found |= LIMITED
    return found | (TRIPPED if status.trip else 0)


@portable
def examine(g: Guard, w: Witness) -> int:
    """The sensor check: limits bind the twin's estimate too, and pulses test a reading that disagrees with it."""
    if not follow(g, w):
        return 0
    for s in range(len(g.sensors)):
        compare(g, w, s)
    for b in range(len(g.limits)):
        keep_ahead(g, w, b)
    found = 0
    for j in range(len(g.actuators)):
        a = g.actuators[j]
        if (a.output > a.most and a.why_most == NEAR_LIMIT) or (a.output < a.least and a.why_least == NEAR_LIMIT):
            found = BRAKED
    if cross_examine(g, w):
        found = DOUBTED
    return found | (TRIPPED if g.status[0].trip else 0)


@portable
def _judge(g: Guard) -> int:
    status, found = g.status[0], 0
    for i in range(status.first_output):
        if i < len(g.sensors):
            s = g.sensors[i]
            s.failed = not believe(s, g.values[i])
            if s.failed and s.needed:
                found, status.culprit = found | FALSE, i
            elif s.failed:
                found, g.values[i] = found | SPARED, s.last if status.bridges else math.nan
        elif not math.isfinite(g.values[i]):
            found, status.culprit = found | FALSE, i
    return found


@portable
def _disbelieve(g: Guard) -> None:
    """Hold the outputs for a moment, then go safe, and in the end trip."""
    status = g.status[0]
    status.false = min(status.false + 1, TRIP_AFTER)
    holds = status.false <= status.hold_for
    for b in range(len(g.limits)):  # even a doubtful reading is reason to switch off, if it lies past a limit
        limit = g.limits[b]
        holds = holds and not limit.sign * (g.values[limit.sensor] - limit.value) > 0
    for j in range(len(g.actuators)):
        a = g.actuators[j]
        confine(a, a.output, a.output, FALSE_READINGS)
    if not holds:
        make_safe(g, FALSE_READINGS)
    if status.false == TRIP_AFTER:
        status.trip = FALSE_READINGS
