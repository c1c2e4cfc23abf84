"""A reading past a limit: which outputs it leaves allowed, and when it trips."""

from qloop.controller.kernels.jit import portable
from qloop.controller.safety.guard import PAST_LIMIT, RUNNING_AWAY, STAYING_OUT, Guard, Record, confine

GROWING = 3  # ticks in a row for which a runaway has gone further, so that one step of a load is not taken for it


@portable
def keep_limit(g: Guard, b: int) -> bool:
    """Take a believed reading. Returns whether the limit is crossed; if so, only what pushes back is allowed."""
    limit = g.limits[b]
    excess = limit.sign * (g.values[limit.sensor] - limit.value)
    fresh = not limit.crossed
    limit.crossed = excess > (0.0 if fresh else -limit.margin)
    if not limit.crossed:
        return False
    # A trip would switch off the cure. If the cure is not working, the sensor check or first contact finds that out.
    # But neither can tell a wrong sign from a great load, so far outside the range the cure is taken for the cause.
    sensor, curing = g.sensors[limit.sensor], False
    checked = (limit.rationed or sensor.watched) and sensor.low <= g.values[limit.sensor] <= sensor.high
    for j in range(len(g.actuators)):
        a, outward = g.actuators[j], limit.sign * g.effects[limit.sensor, j]
        curing = curing or outward * (a.output - a.safe) < 0 or (limit.rationed and a.output != a.safe)
        if not limit.rationed:
            confine(a, a.low if outward > 0 else a.safe, a.high if outward < 0 else a.safe, PAST_LIMIT)
    if fresh or (curing and checked):
        limit.first, limit.peak, limit.previous, limit.lasted, limit.growing = excess, excess, excess, 0.0, 0
    else:
        trip = _persist(limit, excess)
        if trip:
            g.status[0].trip, g.status[0].culprit = trip, b
    return bool(limit.crossed)


@portable
def _persist(limit: Record, excess: float) -> int:
    """Another period of a crossing that nothing cures. Returns the reason to trip, or 0."""
    limit.growing = min(limit.growing + 1, GROWING) if excess > limit.previous else 0
    limit.lasted, limit.peak, limit.previous = limit.lasted + 1, max(limit.peak, excess), excess
    if limit.growing == GROWING and excess - limit.first > limit.runaway:
        return RUNNING_AWAY
    if limit.lasted >= limit.patience:
        if excess <= 0:  # inside, where it rests; the margin is out of reach
            limit.crossed = False
        elif excess >= limit.peak - limit.margin / 2:
            return STAYING_OUT
        limit.lasted, limit.peak = 0.0, excess
    return 0
