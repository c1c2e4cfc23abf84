"""The cost and the end of a task that the device sets itself, as expressions of its readings and outputs."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linprog

from qloop.controller.learning.twin.mechanics.form import Form
from qloop.controller.learning.twin.mechanics.joints import Joint, find_joints
from qloop.controller.learning.twin.mechanics.regression import FACTOR_PRICE, MOST_EVIDENCE, PRICE
from qloop.controller.learning.twin.mechanics.stepwise import select
from qloop.controller.model.twin import Twin
from qloop.controller.rig.expression import Expression
from qloop.controller.store.rows import FIRST, TERMINAL, Floats, Log

MOST_ROWS = 2000  # that are fitted, besides those at which the task ended
LONG = 100  # periods: an ending that costs more than going on for so long is one to avoid
CENTRING = 0.02  # of what a period of lasting is worth, at the furthest that it has been: it only breaks ties
MISSED = 0.1  # rows on the wrong side of the end, for each ending, that are put down to noise
CLOSE = 0.002  # of the range of costs: an error that changes no decision
HOPED = 0.03  # of that range: how far below the least yet seen the fit is followed


def with_task(twin: Twin, log: Log, last: Twin | None) -> Twin:
    """The twin with `cost` if the rig has none, and `done` if the device has been seen to end an episode.

    Those of the `last` twin are kept while they agree with the log, and a twin that has them is returned itself.
    """
    rig, ends = log.rig, log.transitions
    ended, costs = log.marked(TERMINAL)[ends], log.cost[ends]
    if not len(ends) or (rig.cost_expression and (not ended.any() or (rig.episode and rig.episode.done))):
        return twin
    joints = Form.of(rig, twin).joints if twin.form == "mechanics" else find_joints(log)
    values = {name: log.column(name)[ends - 1] for name in rig.actuators}
    values |= {name: log.column(name)[ends] for name in twin.sensors}
    kept = ended | (np.arange(len(ends)) % math.ceil(len(ends) / MOST_ROWS) == 0)
    cost, done = (last.cost, last.done) if last else (None, None)
    if ((_evaluate([done or "0"], values)[:, 0] != 0) != ended).sum() > MISSED * ended.sum():
        cost, done = None, _done(joints, values, ended, kept)
    going = {name: it[kept & ~ended] for name, it in values.items()}, costs[kept & ~ended]
    if not (rig.cost_expression or ended.all() or (cost and _agrees(cost, *going))):
        cost = _running_cost(joints, list(rig.actuators), *going)
        if ended.any() and not np.ptp(going[1]) and (saved := costs[ended].mean() / LONG - going[1][0]) > 0:
            cost += _centring(log, twin, float(saved))
        cost = f"{float(costs[ended].mean())!r} if {done} else {cost}" if done and ended.any() else cost
    return twin if (cost, done) == (twin.cost, twin.done) else replace(twin, cost=cost, done=done)


def _centring(log: Log, twin: Twin, saved: float) -> str:
    """Where the task is only to last, all states tie. Those near the start are safest from endings not yet met."""
    firsts, terms = log.marked(FIRST), []
    for name in twin.readings:
        # Both are rounded, so that each new episode does not make it a new task.
        shown, tenth = log.column(name), log.rig.sensors[name].span / 10
        middle = round(float(np.nanmedian(shown[firsts] if firsts.any() else shown)) / tenth) * tenth
        reach = 2.0 ** math.ceil(math.log2(np.nanmax(np.abs(shown - middle)) or 1.0))
        terms.append(f"(({name} - {middle!r}) / {reach!r})**2")
    return f" + {saved!r} * min(0.9, {CENTRING} * ({' + '.join(terms)}))"


def _agrees(cost: str, values: dict[str, Floats], costs: Floats) -> bool:
    return bool(np.quantile(np.abs(_evaluate([cost], values)[:, 0] - costs), 0.95) <= CLOSE * np.ptp(costs))


def _running_cost(joints: Sequence[Joint], outputs: list[str], values: dict[str, Floats], costs: Floats) -> str:
    """A sparse quadratic, kept within the costs that have been seen: a planner would seek out any that is too good."""
    low, high = float(costs.min()), float(costs.max())
    if low == high:
        return repr(low)
    factors, squares = list(outputs), []
    for joint in joints:
        factors += [*filter(None, [joint.speed]), *_places(joint)]
        angle = joint.sensors[0] if len(joint.sensors) == 1 else "atan2({1}, {0})".format(*joint.sensors)
        earlier = (
            [f"{angle} - {joint.tick!r} * {joint.speed}"] if joint.speed else []
        )  # it may be costed before the step
        for place in (angle, *earlier) if joint.turn else ():
            squares.append((f"(({place} - {joint.low!r}) % {joint.turn!r} + {joint.low!r})**2",))
    terms = [(), *((it,) for it in factors), *squares, *itertools.combinations_with_replacement(factors, 2)]
    texts = [" * ".join(term) or "1" for term in terms]
    prices = np.array([PRICE + FACTOR_PRICE * len(term) for term in terms])
    fit = select(_evaluate(texts, values), costs, prices, min(MOST_EVIDENCE, len(costs)))
    # Cut off flat, it would give no reason to do better than has yet been done. So it levels off by a slight slope.
    fitted, slope = _weighted([texts[k] for k in fit.chosen], fit.weights), CLOSE / 2 / HOPED
    sloped = f"{low + slope * (HOPED * (high - low) - low)!r} + {slope!r} * ({fitted})"
    return f"min({high!r}, max({low!r}, max({fitted}, {sloped})))"


def _done(
    joints: Sequence[Joint], values: dict[str, Floats], ended: NDArray[np.bool_], kept: NDArray[np.bool_]
) -> str | None:
    """Thresholds on single readings, where they part the endings from the rest; and a plane for the other endings."""
    if ended.all():
        return None
    speeds = [joint.speed for joint in joints if joint.speed]
    sides = [sign + name for name in (*(it.name for it in joints if not it.turn), *speeds) for sign in ("", "-")]
    tests, left = [], ended.copy()
    if not left.any():
        return None
    along = _evaluate(sides, values)
    furthest = along[~ended].max(axis=0)
    while (beyond := (along > furthest) & left[:, None]).any():
        k = int(np.argmax(beyond.sum(axis=0)))
        if sides[k].lstrip("-") in speeds and (beyond[:, k] != left).any():
            break  # the last step of an episode is often its fastest, whatever ended it
        tests.append(f"{sides[k]} > {float(furthest[k] + along[beyond[:, k], k].min()) / 2!r}")
        left &= ~beyond[:, k]
    if left.any():
        places = [_places(joint) for joint in joints]
        texts = ["1", *itertools.chain(*places), *(" * ".join(it) for it in itertools.product(*places) if len(it) > 1)]
        rows = left | (kept & ~ended)
        weights = _plane(_evaluate(texts, values)[rows], left[rows])
        tests.append(f"{_weighted(texts, weights)} > 0")
    return f"({' or '.join(tests)})"


def _plane(columns: Floats, above: NDArray[np.bool_]) -> Floats:
    """The sparsest weights that put these rows above 1 and the others below -1: an L1 support vector machine."""
    from scipy import sparse

    signed, count = np.where(above, 1, -1)[:, None] * columns / np.abs(columns).max(axis=0), columns.shape[1]
    prices = np.concatenate([np.ones(2 * count), np.where(above, 100.0, 10.0)])  # an ending is rare, and tells more
    best = linprog(prices, -sparse.hstack([signed, -signed, sparse.eye(len(above))]), -np.ones(len(above))).x
    return np.asarray((best[:count] - best[count : 2 * count]) / np.abs(columns).max(axis=0))


def _places(joint: Joint) -> list[str]:
    """A joint's position; or, of an angle, the cosine and the sine."""
    if joint.turn and len(joint.sensors) == 1:
        return [f"{it}({math.tau / joint.turn!r} * {joint.name})" for it in ("cos", "sin")]
    return list(joint.sensors)


def _evaluate(texts: Sequence[str], values: dict[str, Floats]) -> Floats:
    names, arrays = list(values), list(values.values())
    return np.column_stack([Expression(text).vectorised(names)(arrays) + 0 * arrays[0] for text in texts])


def _weighted(texts: Sequence[str], weights: Floats) -> str:
    return " + ".join(f"{float(it)!r} * {text}" for it, text in zip(weights, texts, strict=True) if it) or "0"
