"""The experiment that tells a load from a sensor that lies: does the reading follow pulses of drive?

Pauses, in which the agent is free, take turns with pulses, in which one actuator is held below (or, if it is hardly
in use, above) its mean over the pause. The *contrast* of a signal is the third difference of its means over four of
these. That removes the slow course of a load, and leaves the zigzag. A pulse is answered if the reading's contrast is
clear of noise, at least half the estimate's, and on the same side. It counts only if both have turned round since the
one before, so no drift, not even that of a probe which is cooling in the air, can pass for an answer.
"""

import math

from qloop.controller.kernels.jit import portable
from qloop.controller.safety.bends import away, forget_the_cut
from qloop.controller.safety.estimate import acquit, reconsider, set_right
from qloop.controller.safety.guard import TESTING, UNANSWERED, Guard, Record, clip, make_safe
from qloop.controller.safety.witness import CONTRAST, DISPUTED, FAILED, FAINTEST, ROUNDING, TRUSTED, WEAKEST, Witness

DECIDES = 3  # more answers than misses pass a sensor, and as many more misses fail it in that round
# An answer is full at this share of the twin's. One that is less may be a probe's that is working loose. It is asked
# for again with longer pulses, and if it is still weak it clears only a part of the disagreement. Below WEAKEST it
# clears none, however poor the twin: doubt of the twin is a reason not to trip, and no reason to believe the sensor.
FULL = 0.8
SURPRISE = 2.0  # times as strong as the answers before it: noise makes none so different
ROUNDS = 2  # that it must fail. The second has pulses twice as long, in case the twin's timing was at fault
BEFORE = 4  # pulses and pauses that make the first contrast
LONGEST_ROUND = 16  # pulses and pauses, after which an undecided round is begun again with longer ones
LONGEST_HALF = 2000  # periods; twice that still fits a small board's int


@portable
def cross_examine(g: Guard, w: Witness) -> bool:
    """Test the sensors that are in doubt, one after another. Returns whether any is at odds with the twin."""
    test, doubted, disputed = w.test[0], -1, False
    for j in range(len(g.actuators)):
        a, effort = g.actuators[j], w.efforts[j]
        effort.usual += (abs(a.output - a.safe) - effort.usual) / LONGEST_ROUND
    if test.sensor >= 0 and test.clock >= 0:
        _observe(g, w)
    for s in range(len(w.checks)):
        if w.checks[s].standing == DISPUTED and w.checks[s].followed:
            forget_the_cut(w, s)
            set_right(w, 0.0)
            acquit(w.checks[s])
        if w.checks[s].standing == FAILED:
            make_safe(g, UNANSWERED)
            g.status[0].trip, g.status[0].culprit, test.sensor = UNANSWERED, s, -1
            return True
        if w.checks[s].standing != TRUSTED and (doubted < 0 or s == test.sensor):
            doubted = s
        disputed = disputed or w.checks[s].standing == DISPUTED
    if doubted != test.sensor:
        test.sensor, test.actuator, test.failures, test.clock = doubted, -1, 0, -1
        test.cornered, test.undecided = False, 0
    if doubted >= 0 and test.clock < 0:
        _begin(g, w)
    if doubted >= 0 and test.clock >= 0 and test.turns % 2:
        _pulse(g, w)
    return disputed


@portable
def _begin(g: Guard, w: Witness) -> None:
    """Begin a round, on the actuator that is doing the most for this sensor."""
    test, best, chosen = w.test[0], 0.0, -1
    for j in range(len(g.actuators)):
        a, pulse = g.actuators[j], w.pulses[test.sensor * len(g.actuators) + j]
        if pulse.half and (a.output != a.safe or not g.status[0].manual):
            # With nothing in use, the strongest; after an undecided round, another if there is one.
            merit = (w.efforts[j].usual + 0.01 * (a.high - a.low)) / (pulse.size * pulse.half)
            merit *= 1e-6 if j == test.actuator and test.undecided and not test.failures else 1.0
            if merit > best:
                best, chosen = merit, j
    if chosen < 0:
        return
    pulse = w.pulses[test.sensor * len(g.actuators) + chosen]
    if chosen != test.actuator:
        test.half, test.size = min(pulse.half * (1 + test.failures), LONGEST_HALF), pulse.size
    test.actuator, test.clock, test.turns, test.way, test.kicks = chosen, 0, 0, 0.0, False
    test.asked, test.given = 0.0, 0.0
    for s in range(len(w.checks)):
        c = w.checks[s]
        c.score, c.sum_x, c.sum_y = 0, 0.0, 0.0
    for j in range(len(g.actuators)):
        w.efforts[j].total = 0.0
    reconsider(w)


@portable
def _pulse(g: Guard, w: Witness) -> None:
    """Hold the chosen actuator to its pulse, and the others from making up for it, as far as every rule allows."""
    test = w.test[0]
    for j in range(len(g.actuators)):
        a, effort = g.actuators[j], w.efforts[j]
        way = test.way * g.effects[test.sensor, test.actuator] * g.effects[test.sensor, j]
        edge = (effort.owed - effort.total) / (2 * test.half - test.clock)  # so a relay gives the mean in the end
        if j != test.actuator and not a.continuous:  # which has no need to err on the side of the pulse
            edge -= way * a.gap / 2
        if j != test.actuator or g.status[0].manual:  # nothing else is switched on
            edge = min(edge, a.safe) if way > 0 else max(edge, a.safe)
        edge = clip(edge, a.least, a.most)
        if way > 0 and edge > a.least:
            a.least, a.why_least = edge, TESTING
        elif way < 0 and edge < a.most:
            a.most, a.why_most = edge, TESTING


@portable
def _observe(g: Guard, w: Witness) -> None:
    """Take in the period that has just ended."""
    test = w.test[0]
    test.clock += 1
    for j in range(len(g.actuators)):
        w.efforts[j].total += g.actuators[j].output
    for s in range(len(w.checks)):
        c = w.checks[s]
        c.sum_x, c.sum_y = c.sum_x + c.estimate, c.sum_y + c.estimate + c.error
        if test.clock == test.half:
            c.xx, c.xy, c.yy, c.x_turn, c.y_turn = 0.0, 0.0, 0.0, 0.0, 0.0
        if test.clock % test.half == 0:  # each half has its own contrast, so no lag can hide the zigzag from both
            row = 4 * s + (0 if test.clock == test.half else 2)
            last_x, last_y = w.differences[row, 3], w.differences[row + 1, 3]
            x, y = _contrast(w, row, c.sum_x / test.half), _contrast(w, row + 1, c.sum_y / test.half)
            c.xx, c.xy, c.yy = c.xx + x * x, c.xy + x * y, c.yy + y * y
            c.x_turn, c.y_turn = c.x_turn + x * last_x, c.y_turn + y * last_y
            c.sum_x, c.sum_y = 0.0, 0.0
    if test.clock == 2 * test.half:
        test.clock, test.turns = 0, test.turns + 1
        if test.turns > BEFORE + len(w.estimator.flight) // (2 * test.half):
            _judge(g, w)
        _plan(g, w)


@portable
def _contrast(w: Witness, row: int, value: float) -> float:
    for order in range(3):
        before = w.differences[row, order]
        w.differences[row, order] = value
        value -= before
    w.differences[row, 3] = value
    return value


@portable
def _plan(g: Guard, w: Witness) -> None:
    """At the end of a pause, set the pulse against what the agent did in it."""
    test = w.test[0]
    a, effort, length = g.actuators[test.actuator], w.efforts[test.actuator], 2 * test.half
    if test.turns % 2:
        drive, c = effort.total / length - a.safe, w.checks[test.sensor]
        enough = 0.0 if test.cornered else w.pulses[test.sensor * len(g.actuators) + test.actuator].size / 2
        if a.low < a.safe < a.high and not g.status[0].manual:  # it can always push away from the estimate's side
            test.way = test.way or g.effects[test.sensor, test.actuator] * away(c)
        elif g.status[0].manual or abs(drive) > enough:
            test.way, test.kicks = -1.0 if drive > 0 else 1.0, False
        else:
            test.way, test.kicks = 1.0 if a.high > a.safe else -1.0, True
    else:
        test.moved = test.way * (effort.total - effort.owed) > -test.size * length / 2
        test.cornered = test.cornered or (test.kicks and not test.moved)
    for j in range(len(g.actuators)):
        w.efforts[j].owed, w.efforts[j].total = w.efforts[j].total, 0.0
    effort.owed = clip(effort.owed + test.way * test.size * length, a.low * length, a.high * length)


@portable
def _judge(g: Guard, w: Witness) -> None:
    """Score the last pulse or pause for every sensor, and draw the conclusion for the one under test."""
    test = w.test[0]
    c, a, score = w.checks[test.sensor], g.actuators[test.actuator], w.checks[test.sensor].score
    for s in range(len(w.checks)):
        w.checks[s].score += _answer(w.checks[s], test) if test.free else -int(test.moved)
    if _lurched(w, c, c.score > score):
        c.score = min(score, 0)
    if c.score <= score:
        reconsider(w)
        if not (test.kicks and c.yy > _least(c.noise, test.half)):  # never drive harder a device that plainly moves
            test.size = min(2 * test.size, a.high - a.low)
    # One answer alone is too noisy to give the strength, which matters only if the reading hides something.
    if c.score > score and c.hides:
        test.asked, test.given = test.asked + c.xx, test.given + c.yy
    strength = math.sqrt(test.given / test.asked) if test.asked > 0 else FULL
    if c.score >= DECIDES and (strength >= FULL or test.failures + test.undecided > 0):
        kept = clip((FULL - strength) / (FULL - WEAKEST), 0.0, 1.0)
        set_right(w, kept)
        above, below = kept * (c.above - c.error), kept * (c.below - c.error)
        for s in range(len(w.checks)):
            if w.checks[s].score >= DECIDES - 1:  # the others had the same pulses, if not made to their measure
                acquit(w.checks[s])
        c.above, c.below = c.above + above, c.below + below
    elif abs(c.score) >= DECIDES or test.turns >= LONGEST_ROUND:
        frozen = c.standing == DISPUTED and c.still >= 2 * test.half * test.turns
        if c.score <= -DECIDES:  # a second round is of no use if it never stirred, and no dead zone can be why
            test.failures += ROUNDS if frozen and (not test.kicks or test.size == a.high - a.low) else 1
        elif test.undecided >= ROUNDS and (frozen or (c.hides and not test.asked)):
            test.failures = ROUNDS  # it has not answered once, and the limits leave no room for pulses that would tell
        else:
            test.undecided, test.cornered = min(test.undecided + 1, ROUNDS), False  # there may be room by now
        longest = 4 * w.pulses[test.sensor * len(g.actuators) + test.actuator].half
        test.half, test.clock = min(2 * test.half, longest, LONGEST_HALF), -1
        if test.failures >= ROUNDS:
            c.standing = FAILED


@portable
def _lurched(w: Witness, c: Record, answered: bool) -> bool:
    """Whether the probe may have just come off: its fall has swollen this answer, or has begun too late to."""
    test = w.test[0]
    swing = math.sqrt(max(c.xx, c.yy)) / 4  # from one end of the zigzag to the other
    begun = answered and abs(w.estimator.innovation[test.sensor]) > swing
    return bool(begun or c.yy * test.asked > SURPRISE**2 * c.xx * test.given)


@portable
def _answer(c: Record, test: Record) -> int:
    """1 if the reading followed the estimate, -1 if it did not, and 0 if there is no telling."""
    clear = _least(max(c.noise, c.jitter), test.half)
    if (c.y_turn < 0 or test.undecided >= ROUNDS) and c.yy > max(c.xx, clear):
        return 1  # it is livelier than its twin, so whichever way it goes, the twin is at fault
    if not c.x_turn < 0:
        return 0
    # A device that is not linear answers unlike its twin when a load has parted them. It matters only to a limit.
    weakest = WEAKEST if c.hides and not test.unsure else FAINTEST
    if c.yy < max(weakest**2 * c.xx, clear / 4):
        # Doubt of the twin excuses silence for one round. With longer pulses still unheard, it would be a stalemate.
        weakest = FAINTEST if test.unsure and not test.undecided else WEAKEST
        return -1 if weakest**2 * c.xx > _least(c.noise, test.half) / 4 else 0
    if not c.y_turn < 0:  # it moves, and something else is moving it
        return 0
    return 1 if c.xy > 0 or test.unsure else -1


@portable
def _least(noise: float, half: int) -> float:
    """The square of the least contrast that is clear."""
    return (noise * max(CONTRAST / math.sqrt(half), ROUNDING)) ** 2
