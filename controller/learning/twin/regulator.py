"""Designing the regulator for a twin: how far it looks, what is too small to matter, and what a move costs."""

from dataclasses import replace

import numpy as np

from qloop.controller.kernels.native import compiled
from qloop.controller.learning.twin.rehearsal import SETTLING, Outcome, Rehearsal
from qloop.controller.learning.twin.rest import Linear, evaluated, linearised, rest_point
from qloop.controller.model.estimator import Estimator, correct, make_estimator, predict
from qloop.controller.model.twin import Twin
from qloop.controller.policy.lookahead import Lookahead
from qloop.controller.policy.qfunction import Filters, QFunction
from qloop.controller.policy.regulator import Regulator
from qloop.controller.policy.stages import cost_program, output_spans, smoothed
from qloop.controller.rig.aims import Aims
from qloop.controller.rig.expression import Expression
from qloop.controller.rig.periods import ticks
from qloop.controller.rig.schema import Rig
from qloop.controller.store.rows import Floats

NEAREST, FURTHEST = 32, 160  # periods to look ahead: enough for quick lags to settle; what a tick has time for
GROWTH = 0.3  # a stage lasts this share of the time until it begins
FEWEST_STAGES, MOST_STAGES = 8, 24
SOON = 4  # periods before feedback can answer an output
RIPPLE = 3.0  # the height of a sawtooth over its standard deviation, roughly
THRIFT = 0.05  # of the blur: the error that is accepted for the sake of spending less
WALL = 0.03  # of a sensor's range: to be this far past a limit costs as much as missing the aim by a quarter of it
# The wears to try, as powers of 4 times the one that weighs a move like its effect. Beyond that one, an output with
# levels would stick at one of them and leave an error that lasts.
RUNGS, RUNGS_FOR_LEVELS = range(-4, 7, 2), range(-4, 1, 2)
TRADE = 0.125  # halving the movement is worth a twelfth of the cost
ALMOST = 1.1  # times the best cost: chance alone moves a rehearsal by half as much
STILL = 0.01  # of an output's range in a period: less movement than this wears nothing


def design(rig: Rig, twin: Twin, cost: str, point: Floats, course: Floats) -> Regulator:
    """`point` gives the loads and the measured inputs to expect, and `course` the setpoints of the coming periods."""
    setpoints = course[0]
    n, p, m = len(twin.states), len(twin.sensors), len(twin.actuators)
    smooth = make_estimator(rig, smoothed(twin))
    values = np.r_[point[n : n + p], setpoints, smooth.safe, np.zeros(m)]
    for _ in range(2):  # the best of one reading may depend on another's, as a cosine's does on a sine's
        aims = {rig.names.index(name): sum(ends) / 2 for name, ends in Aims(rig, twin.cost).at(values.tolist()).items()}
        aims = {s: aim for s, aim in aims.items() if smooth.noise[s]}
        values[list(aims)] = list(aims.values())
    rest = rest_point(rig, twin, smooth, point, aims)
    linear = linearised(rig, twin, smooth, rest)
    lengths = _stages(rig, linear)
    blur = _blur(rig, smooth, rest, linear, lengths[0])

    routine, ranges = compiled(cost_program(rig, twin, cost)), np.array([it.span or 1.0 for it in rig.sensors.values()])
    least = float(evaluated(routine, values, 1)[0])

    def rise(s: int, miss: float) -> float:
        """What it costs to miss an aim by so much, on the dearer side."""
        shifted = (values + side * miss * (np.arange(len(values)) == s) for side in (-1, 1))
        return float(np.nan_to_num(max(evaluated(routine, it, 1)[0] for it in shifted) - least))

    slopes = np.zeros(p)  # of the cost by each reading, where it first rises
    for s in aims:
        miss = blur[s]
        while rise(s, miss) <= 0 and miss < ranges[s]:
            miss *= 2
        slopes[s] = max(rise(s, miss), 0.0) / miss
    grain = float(slopes @ blur) or 1e-6
    spans = output_spans(rig)
    effect = np.abs(linear.pulse(3 * SOON)).max(axis=0)
    wear = np.maximum(slopes / np.where(blur > 0, blur, 1.0) @ effect**2, 1e-6 * grain / spans**2)
    effort = _effort(rig, cost, linear, sum(lengths), slopes, spans)
    stiffness = max([grain, *(rise(s, ranges[s] / 4) for s in aims)]) / (WALL * ranges) ** 2
    parts = (rest, setpoints, blur, wear, effort, stiffness)
    regulator = Regulator(cost, grain, lengths, *(tuple(part.tolist()) for part in parts))
    return _gentlest(rig, twin, regulator, course, least, trifle=float(slopes @ smooth.noise) / 4)


def _stages(rig: Rig, linear: Linear) -> tuple[int, ...]:
    """Three times the sum of the time constants, in stages that no unstable mode can run far away in."""
    poles = np.abs(np.linalg.eigvals(linear.a))
    lags = (1 / np.maximum(np.abs(1 - poles), 1 / FURTHEST)).sum()
    longest = max(1, int(0.5 / max(poles.max() - 1, 1e-9)))
    shortest = max(1, min(ticks(it.min_on, rig.period) for it in rig.actuators.values()))
    horizon = min(max(3 * lags, NEAREST), FURTHEST)
    lengths: list[int] = []
    while (sum(lengths) < horizon or len(lengths) < FEWEST_STAGES) and len(lengths) < MOST_STAGES:
        lengths.append(max(shortest, min(longest, round(GROWTH * sum(lengths)))))
    return tuple(lengths)


def _blur(rig: Rig, estimator: Estimator, rest: Floats, linear: Linear, hold: int) -> Floats:
    """How closely each reading can be placed: its noise, what loads do before feedback can answer, and the ripple
    of rounding outputs to their levels."""
    shown, outputs = evaluated(estimator.read, rest, len(rig.sensors)), rest[-len(rig.actuators) :]
    estimator.flight[:] = outputs
    for t in range(-SETTLING, SOON + len(estimator.flight)):
        estimator.point[:] = rest
        predict(estimator, outputs)
        if t < 0:
            correct(estimator, shown)
    covariance = estimator.covariance[np.ix_(linear.states, linear.states)]
    gaps = [np.diff(it.listed).min() if it.listed and len(it.listed) > 1 else 0.0 for it in rig.actuators.values()]
    ripple = (np.abs(linear.pulse(SOON)).max(axis=0) * gaps).max(axis=1) * hold / RIPPLE
    banded = [name in rig.bands for name in rig.sensors]  # only from an edge is there a safer side to keep to
    variance = estimator.noise**2 + banded * np.diag(linear.c @ covariance @ linear.c.T) + ripple**2
    return np.asarray(np.sqrt(variance) * (estimator.noise > 0))


def _effort(rig: Rig, cost: str, linear: Linear, periods: int, slopes: Floats, spans: Floats) -> Floats:
    """The price of a period of each output at full drive: a small share of what it could do to the cost."""
    choice = len(spans) > 1 or rig.bands  # one actuator with a target must spend whatever that takes
    if not choice or not Expression(cost).names.isdisjoint(rig.actuators):  # or the cost itself has the prices
        return np.zeros(len(spans))
    linear = linear._replace(a=linear.a * (1.0 if rig.learning.discount is None else rig.learning.discount))
    steady = linear.c @ np.linalg.lstsq(np.eye(len(linear.a)) * (1 + 1e-9) - linear.a, linear.b)[0]
    gains = np.minimum(np.abs(steady), np.abs(linear.pulse(periods).cumsum(axis=0)).max(axis=0))
    # A tank would fill many times over, and at that price it would be cheaper left empty.
    return np.asarray(THRIFT * slopes @ np.minimum(gains * spans, [[it.span] for it in rig.sensors.values()]))


def _gentlest(rig: Rig, twin: Twin, regulator: Regulator, course: Floats, least: float, trifle: float) -> Regulator:
    """Of the wears that control almost as well as any in rehearsal, the one that best trades cost for movement.

    No period can cost less than `least`, and a difference of `trifle` is lost in the sensors' noise.
    """
    rehearsal, tried = Rehearsal(rig, twin, regulator, course), dict[int, Outcome]()

    still = STILL * (2 if rehearsal.jumps else 1)  # following jumps takes about as much again

    def worn(rung: int) -> Regulator:
        return replace(regulator, wear=tuple(it * 4.0**rung for it in regulator.wear))

    def badness(rung: int) -> tuple[bool, float]:
        cost, best = (max(it - least, 0.0) for it in (tried[rung].cost, min(it.cost for it in tried.values())))
        return cost > ALMOST * best + trifle, float((cost + trifle) * max(tried[rung].movement, still) ** TRADE)

    def attempt(rung: int) -> None:
        tried[rung] = rehearsal.play(Lookahead(rig, QFunction(Filters(), (), twin, worn(rung))))

    levels = any(it.listed for it in rig.actuators.values())
    for rung in (
        RUNGS_FOR_LEVELS if levels else RUNGS
    ):  # from the boldest, until the outputs are still or the cost has begun to climb
        attempt(rung)
        if tried[rung].movement < still or badness(rung)[0]:
            break
    best = min(tried, key=badness)
    for rung in (best - 1, best + 1)[: 1 + (best < max(tried))]:
        attempt(rung)
    return worn(min(tried, key=badness))
