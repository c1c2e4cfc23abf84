"""The twin's own estimate of each sensor, from the outputs alone: the limits bind it, and readings are held to it."""

import math

from qloop.controller.kernels.jit import portable
from qloop.controller.kernels.native import run
from qloop.controller.model.estimator import NUDGE, around, correct, predict, start
from qloop.controller.safety.bends import drop_load, start_straight, watch_bends
from qloop.controller.safety.guard import NEAR_LIMIT, Guard, Record, confine
from qloop.controller.safety.witness import DISPUTED, FAILED, NOISE, STILL, TRUSTED, Witness
from qloop.controller.store.rows import Floats

# What the twin foresees and no reading has confirmed may use this share of the room between the reading and a limit.
# So the limit holds even if the device is half as strong again as its twin.
ROOM = 2 / 3
TEST_AT = 1 / 2  # of that room, taken by a disagreement; or half of ROOM, if drive is already being held back
STIR = 0.02  # of its range: a sudden move by which a sensor that has failed shows that someone has seen to it
# A reading is suspected of having frozen when it has repeated itself for so many periods, and so many times as long
# as it ever has.
STILL_FOR, STILLER = 60, 4
UNFORESEEN = 0.2  # of its scale: how far a load may suddenly have moved
HALVINGS = 6  # in the search for the most drive that a limit leaves room for


@portable
def follow(g: Guard, w: Witness) -> bool:
    """Move both witnesses on by a period. Returns whether they have begun, which needs believed readings."""
    e, test, n = w.estimator, w.test[0], len(w.estimator.nudge)
    if test.started:
        for j in range(len(w.applied)):
            w.applied[j] = g.values[g.status[0].first_output + j]
        if not test.instant:
            advance(w)
    elif g.status[0].false:
        return False
    lost = not test.started
    for i in range(n):
        lost = lost or not math.isfinite(e.point[i] + e.covariance[i, i])
    for s in range(len(g.sensors)):
        w.shown[s] = math.nan if g.sensors[s].failed and not lost else g.sensors[s].last
    if lost:
        start(e, w.shown)
    else:
        correct(e, w.shown)
    lost = not test.started or not test.free
    for i in range(n):
        lost = lost or not math.isfinite(w.point[i])
    for i in range(0 if lost else n, len(w.point)):
        w.point[i] = e.point[i]
    run(e.read, w.point, w.shown)
    for s in range(len(g.sensors)):
        c = w.checks[s]
        c.estimate = w.shown[s]
        if not test.started:
            c.error = 0.0
            acquit(c)
            start_straight(w, s, c)
    test.started, test.instant = True, False
    return True


@portable
def advance(w: Witness) -> None:
    """A period under the outputs in `applied`."""
    e = w.estimator
    predict(e, w.applied)
    for i in range(len(e.nudge), len(w.point)):
        w.point[i] = e.point[i]
    run(e.step, w.point, w.point)


@portable
def acquit(c: Record) -> None:
    """The sensor is believed as it stands."""
    c.standing, c.above, c.below, c.earlier = TRUSTED, c.error, c.error, c.error


@portable
def reconsider(w: Witness) -> None:
    """Something unforeseen has happened, so let the estimator find afresh whatever can be disturbed."""
    e = w.estimator
    for i in range(len(e.nudge)):
        if e.drift[i] > 0:
            e.covariance[i, i] += (e.nudge[i] * (UNFORESEEN / NUDGE)) ** 2


@portable
def set_right(w: Witness, kept: float) -> None:
    """Take up the estimator's state, load and all, but for the share `kept`. The sensors' bounds stay as they are."""
    e = w.estimator
    for i in range(len(w.point)):
        w.point[i] = e.point[i] + kept * (w.point[i] - e.point[i])
    run(e.read, w.point, w.shown)
    for s in range(len(w.checks)):
        c = w.checks[s]
        shift = around(c.estimate - w.shown[s], e.turn[s])
        c.estimate, c.error, c.above, c.below = w.shown[s], c.error + shift, c.above + shift, c.below + shift
        c.earlier += shift


@portable
def compare(g: Guard, w: Witness, s: int) -> None:
    """Weigh a reading against its estimate, and put the sensor in doubt if they disagree enough to matter.

    A move towards a limit is believed at once and a move away from it only after a test. So the true value is taken
    to lie anywhere from the estimate plus `below` to the estimate plus `above`.
    """
    sensor, c = g.sensors[s], w.checks[s]
    if not sensor.watched or sensor.failed:
        return
    noise = NOISE * c.noise
    step = around(sensor.last - c.estimate - c.error, w.estimator.turn[s])
    c.jitter += (abs(step - c.step) / 2 - c.jitter) / 8  # white noise has second differences of about twice its size
    c.error, c.step = around(sensor.last - c.estimate, w.estimator.turn[s]), step
    c.earlier, c.hides = c.earlier + (c.error - c.earlier) / c.lasts, False
    c.above, c.below = max(c.above, c.error - noise), min(c.below, c.error + noise)
    _listen(g, c, sensor.last, sensor.span)
    if c.pace:
        watch_bends(w, s, c)
    if w.test[0].free and c.standing < DISPUTED and max(c.above - c.error, c.error - c.below) > c.matters:
        c.standing = DISPUTED


@portable
def _listen(g: Guard, c: Record, reading: float, span: float) -> None:
    """Suspect a reading that stays at one value for too long, and give a failed one that stirs another hearing."""
    noise, thawed = NOISE * c.noise, reading != c.previous
    if c.standing == FAILED:
        if (thawed and c.still > STILL_FOR) or abs(reading - c.recent) > max(2 * noise, STIR * span):
            c.standing = DISPUTED
    elif thawed and c.standing <= STILL:
        c.standing, c.longest = TRUSTED, max(c.longest, c.still)
    idle = abs(c.error) < noise  # a device at rest has every right to be still
    for j in range(len(g.actuators)):
        idle = idle and g.actuators[j].output == g.actuators[j].safe
    c.still = 0.0 if thawed else c.still + (0 if idle else 1)
    c.previous, c.recent = reading, c.recent + (reading - c.recent) / 4
    if c.standing == TRUSTED and c.still > max(STILL_FOR, STILLER * c.longest):
        c.standing = STILL


@portable
def keep_ahead(g: Guard, w: Witness, b: int) -> None:
    """Allow no more drive towards a limit than the estimate could take, and then coast to rest short of it.

    A test goes best with drive to spare, so it begins while the disagreement leaves room for one.
    """
    limit = g.limits[b]
    if not (g.sensors[limit.sensor].watched and w.test[0].free) or limit.crossed:
        return
    c, room = w.checks[limit.sensor], limit.sign * (limit.value - g.sensors[limit.sensor].last)
    noise, fits = NOISE * c.noise, _fits(g, w, limit, 1.0)
    hidden = (c.above - c.error if limit.sign > 0 else c.error - c.below) - noise
    growth = max(limit.sign * (c.earlier - c.error) - noise, 0.0)  # that is to be expected during a test
    crowded = hidden > noise and hidden + growth > (TEST_AT if fits else ROOM / 2) * room
    if c.standing < DISPUTED and (crowded or -limit.sign * c.error > c.reach):
        c.standing = DISPUTED
    if limit.sign * c.error < 0:
        c.hides = True
        if c.adrift and c.standing == DISPUTED:
            drop_load(w, limit.sensor, limit.sign)
    if fits:
        return
    share, step = 0.0, 0.5
    for _ in range(HALVINGS):
        if _fits(g, w, limit, share + step):
            share += step
        step /= 2
    for j in range(len(g.actuators)):
        a, outward = g.actuators[j], limit.sign * g.effects[limit.sensor, j]
        if outward > 0:
            confine(a, a.low, a.safe + share * (a.high - a.safe), NEAR_LIMIT)
        elif outward < 0:
            confine(a, a.safe + share * (a.low - a.safe), a.high, NEAR_LIMIT)


@portable
def _fits(g: Guard, w: Witness, limit: Record, share: float) -> bool:
    """Whether both witnesses have room for a period of that share of all drive towards the limit."""
    c, reading, test = w.checks[limit.sensor], g.sensors[limit.sensor].last, w.test[0]
    # An old error must not rule out the very pulses that could show it to be over.
    kicking = test.sensor >= 0 and test.clock >= 0 and test.kicks
    offset = max(0.0 if kicking else c.above, c.error) if limit.sign > 0 else min(0.0 if kicking else c.below, c.error)
    edge = c.estimate + c.error + ROOM * (limit.value - reading)  # the first two are the reading, less whole turns
    return _coasts(g, w, limit, share, w.point, edge - offset) and _coasts(g, w, limit, share, w.estimator.point, edge)


@portable
def _coasts(g: Guard, w: Witness, limit: Record, share: float, point: Floats, edge: float) -> bool:
    """Whether the twin stays short of `edge`, from this point, with a period of that drive and safe outputs after."""
    e, s = w.estimator, limit.sensor
    first, delay = len(w.point) - len(g.actuators), len(e.flight)
    for i in range(len(w.point)):
        w.ahead[i] = point[i]
    for t in range(delay + w.checks[s].horizon):
        for j in range(len(g.actuators)):
            a, outward = g.actuators[j], limit.sign * g.effects[s, j]
            w.ahead[first + j] = e.flight[t, j] if t < delay else a.safe
            if t == delay and outward:
                w.ahead[first + j] += share * ((a.high if outward > 0 else a.low) - a.safe)
        run(e.step, w.ahead, w.ahead)
        if t >= delay:
            run(e.read, w.ahead, w.shown)
            if not limit.sign * (w.shown[s] - edge) <= 0:
                return False
    return True
