"""Q-value iteration with a quadratic V along a rollout of the twin: iterative LQR, with bounds on the outputs.

The rollout is cut into stages that lengthen with distance, and the outputs are held through each. An iteration
models the twin as linear and the cost as quadratic about the rollout, passes V back through the stages by the
Riccati recursion, and rolls out again under the feedback that results. Each tick starts from the last one's rollout.

A stage's *variables* are the states that can change, the outputs before it, and its own outputs. Its *values* are
what a cost takes: the readings at its end, the setpoints, its outputs, and their change in a period.
"""

import math
from typing import NamedTuple

from qloop.controller.kernels.jit import portable
from qloop.controller.kernels.native import Routine, run
from qloop.controller.kernels.reference import by_reference
from qloop.controller.model.estimator import Estimator, around
from qloop.controller.policy.grid import Ints
from qloop.controller.store.rows import Floats

ITERATIONS = 4  # in one tick; most need one, and what a jump of the setpoint leaves undone the next tick finishes
HALVINGS = 4  # of a step that the linear model misjudged, before it is given up
ROUGH = 0.003  # of the least cost that matters: the error of blurring a kink with four samples
BOLD = 1 / 16  # where the cost is flat, the share of that parabola which is used; halving makes up for the risk


@by_reference
class Riccati(NamedTuple):
    cost: Routine
    smooth: Routine  # the twin's step with no dry friction, which would hide the slopes
    grain: float  # the least cost of a period that matters
    lengths: Ints  # by stage, in periods
    weights: Floats  # by stage: its length, discounted
    places: Ints  # where the states that can change, and then the outputs, are in a point
    turn: Floats  # of each of those that is an angle, or 0
    nudge: Floats  # by variable, for finite differences
    low: Floats  # by actuator
    high: Floats
    rate: Floats  # the largest change in a period
    blur: Floats  # by value: how uncertain it is, which rounds the cost's kinks; 0 if the cost ignores it
    span: Floats
    floor: Floats  # beyond these it costs `stiffness` times the square of the excess
    ceiling: Floats
    stiffness: Floats
    knee: Floats  # the excess beyond which that cost grows only in proportion: a Huber loss
    price: Floats  # what each unit of it costs besides
    rest: Floats  # the states and outputs at which the cost is least
    rest_gains: Floats  # as `gains`, for the feedback that holds the twin there
    ahead: Floats  # the setpoints of each stage, which the caller fills
    origin: Floats  # the point at which the rollout begins, likewise
    path: Floats  # the rollout: the states, and the outputs until then, at each stage's start and the last one's end
    gains: Floats  # a row for each stage and actuator: feedback from each variable before it, and last a step
    curvature: Floats  # by actuator: of Q in the first stage's output
    slope: Floats  # likewise, at the best output; 0 unless that is at a bound
    q: Floats  # the rest is room to work in. The Hessian of Q or V in the variables, and last its gradient
    product: Floats
    jacobian: Floats
    variables: Floats
    deviation: Floats
    point: Floats
    values: Floats
    nominal: Floats
    result: Floats


@portable
def begin(r: Riccati) -> None:
    """Forget the last rollout."""
    for k in range(len(r.path)):
        for i in range(len(r.places)):
            r.path[k, i] = r.rest[i]
    for row in range(len(r.gains)):
        for i in range(len(r.variables)):
            r.gains[row, i] = r.rest_gains[row, i]


@portable
def move_on(r: Riccati) -> None:
    """A period has passed, so each stage begins that much further along the path."""
    for k in range(len(r.lengths)):
        for i in range(len(r.places)):
            r.path[k, i] += (r.path[k + 1, i] - r.path[k, i]) / r.lengths[k]


@portable
def improve(e: Estimator, r: Riccati) -> float:
    """Find the best outputs from `origin`. Returns the cost of the rollout."""
    total = _iterate(e, r)
    # Small steps cannot leave an end stop or catch a fall, but the feedback that holds the twin at rest may.
    if not total <= roll_out(e, r, 0.0, True, False):
        begin(r)
        total = _iterate(e, r)
    return total


@portable
def _iterate(e: Estimator, r: Riccati) -> float:
    slack = 0.0
    for k in range(len(r.lengths)):
        slack += ROUGH * r.grain * r.weights[k]
    total = roll_out(e, r, 0.0, False, True)
    for _ in range(ITERATIONS):
        gain, share = pass_back(e, r), 1.0
        for _ in range(HALVINGS):
            if roll_out(e, r, share, False, False) <= total + share * slack:
                total = roll_out(e, r, share, False, True)
                break
            share /= 2
        if gain < slack:
            break
    return total


@portable
def roll_out(e: Estimator, r: Riccati, share: float, to_rest: bool, keep: bool) -> float:
    """The cost of following the path with feedback and this share of the step, or of heading for rest."""
    n, m, total = len(r.places), len(r.low), 0.0
    for i in range(len(r.point)):
        r.point[i] = r.origin[i]
    for k in range(len(r.lengths)):
        for i in range(n):
            r.variables[i] = r.point[r.places[i]]
            r.deviation[i] = around(r.variables[i] - (r.rest[i] if to_rest else r.path[k, i]), r.turn[i])
            if share > 0 and 0 < r.turn[i] < 2 * abs(r.variables[i] - r.path[k, i]):
                return math.inf  # a step so long that it lands on another turn, where the cost only looks the same
            if keep:
                r.path[k, i] = r.variables[i]
        for j in range(m):
            row, before = k * m + j, r.variables[n - m + j]
            planned = r.rest[n - m + j] if to_rest else r.path[k + 1, n - m + j]
            output = planned + share * r.gains[row, n + m - 1] if share > 0 else planned
            for i in range(n + j):
                output += (r.rest_gains[row, i] if to_rest else r.gains[row, i]) * r.deviation[i]
            r.variables[n + j] = _bounded(r, k, j, before, output)
            r.deviation[n + j] = r.variables[n + j] - planned
        _enter(r, k)
        for _ in range(r.lengths[k]):
            run(e.step, r.point, r.point)
        _read(e, r, k)
        total += r.weights[k] * _stage_cost(r)
    if keep:
        for i in range(n):
            r.path[len(r.lengths), i] = r.point[r.places[i]]
    return total


@portable
def pass_back(e: Estimator, r: Riccati) -> float:
    """Q ← cost + V, and V ← the least Q over the outputs, from the last stage to the first.

    Sets `gains`, and returns how much their step should save.
    """
    n, m, gain = len(r.places), len(r.low), 0.0
    size = n + m
    for a in range(n):
        for b in range(size + 1):
            r.q[a, b] = 0.0
    for k in range(len(r.lengths) - 1, -1, -1):
        _linearise(e, r, k)
        for a in range(n):  # with F the Jacobian of the next stage's start, Q ← Fᵀ V F
            r.product[a, size] = r.q[a, size]
            for b in range(size):
                r.product[a, b] = 0.0
                for c in range(n):
                    r.product[a, b] += r.q[a, c] * r.jacobian[c, b]
        for a in range(size):
            for b in range(size + 1):
                r.q[a, b] = 0.0
                for c in range(n):
                    r.q[a, b] += r.jacobian[c, a] * r.product[c, b]
        for v in range(len(r.values)):
            _add_cost(r, v, r.weights[k])
        for j in range(m - 1, -1, -1):
            gain += _minimise(r, k, j)
    return gain


@portable
def _minimise(r: Riccati, k: int, j: int) -> float:
    """Put the best value of output j, given the variables before it, into Q. Returns what that saves."""
    n, m = len(r.places), len(r.low)
    u, row, size = n + j, k * m + j, n + m
    curvature, slope, planned = r.q[u, u], r.q[u, size], r.variables[u]
    wanted = planned - slope / curvature
    output = _bounded(r, k, j, r.variables[n - m + j], wanted)
    step = output - planned
    r.gains[row, size - 1] = step
    r.curvature[j], r.slope[j] = curvature, curvature * (output - wanted)
    for a in range(u):
        r.gains[row, a] = -r.q[u, a] / curvature if output == wanted else 0.0
    if output != wanted and r.low[j] < output < r.high[j]:  # held by its rate, it moves with the output before
        r.gains[row, n - m + j] = 1.0
    for a in range(u):
        left = r.q[u, a] + curvature * r.gains[row, a]
        r.q[a, size] += left * step + r.gains[row, a] * slope
        for b in range(a + 1):
            r.q[a, b] += left * r.gains[row, b] + r.gains[row, a] * r.q[u, b]
            r.q[b, a] = r.q[a, b]
    return float(-step * (slope + curvature * step / 2))


@portable
def _bounded(r: Riccati, k: int, j: int, before: float, output: float) -> float:
    reach = r.rate[j] * r.lengths[k]
    return min(max(output, r.low[j], before - reach), r.high[j], before + reach)


@portable
def _enter(r: Riccati, k: int) -> None:
    """Set the point, and the values that concern outputs, from the variables of stage k."""
    n, m = len(r.places), len(r.low)
    first = len(r.values) - 2 * m
    for i in range(n):
        r.point[r.places[i]] = r.variables[i if i < n - m else i + m]
    for j in range(m):
        r.values[first + j] = r.variables[n + j]
        r.values[first + m + j] = (r.variables[n + j] - r.variables[n - m + j]) / r.lengths[k]


@portable
def _read(e: Estimator, r: Riccati, k: int) -> None:
    """Set the other values, at the end of stage k."""
    run(e.read, r.point, r.values)
    for s in range(len(r.values) - len(e.noise) - 2 * len(r.low)):
        r.values[len(e.noise) + s] = r.ahead[k, s]


@portable
def _linearise(e: Estimator, r: Riccati, k: int) -> None:
    """The slopes of where stage k ends, and then of its values, by its variables. Leaves the values on the path."""
    n, m = len(r.places), len(r.low)
    for b in range(n + m + 1):  # each variable is nudged in turn, and last none is
        for i in range(n + m):
            r.variables[i] = (r.path[k, i] if i < n else r.path[k + 1, i - m]) + (_nudge(e, r, k, i) if i == b else 0.0)
        _enter(r, k)
        for _ in range(0 if n - m <= b < n else r.lengths[k]):
            run(r.smooth, r.point, r.point)
        _read(e, r, k)
        for a in range(len(r.jacobian)):
            outcome = r.point[r.places[a]] if a < n else r.values[a - n]
            if b < n + m:
                r.jacobian[a, b] = outcome
                continue
            for c in range(n + m):
                felt = a >= len(r.jacobian) - m or not n - m <= c < n  # only a change feels the outputs before
                r.jacobian[a, c] = (r.jacobian[a, c] - outcome) / _nudge(e, r, k, c) if felt else 0.0
    for i in range(n):
        r.point[r.places[i]] = r.path[k + 1, i]
    _read(e, r, k)


@portable
def _nudge(e: Estimator, r: Riccati, k: int, i: int) -> float:
    """An output near safe is moved far: a dead zone, or the flat foot of a valve's curve, would keep it there."""
    j = i - len(r.places)
    if j >= 0:
        drive = r.path[k + 1, i - len(r.low)] - e.safe[j]
        reach = (r.high[j] if drive > 0 or e.safe[j] <= r.low[j] else r.low[j]) - e.safe[j]
        if abs(drive) < abs(reach) / 3:
            return float(2 * reach / 3 - drive)
    return float(r.nudge[i])


@portable
def _excess(r: Riccati, v: int) -> float:
    return float(r.values[v] - min(max(r.values[v], r.floor[v]), r.ceiling[v]))


@portable
def _stage_cost(r: Riccati) -> float:
    """The cost of a period at the values, blurred."""
    total = 0.0
    for sample in range(4):
        for v in range(len(r.values)):
            r.nominal[v] = r.values[v] + (sample - 1.5) / 2 * r.blur[v]
        run(r.cost, r.nominal, r.result)
        total += r.result[0] / 4
    for v in range(len(r.values)):
        excess = abs(_excess(r, v))
        inner = min(excess, r.knee[v])
        total += r.stiffness[v] * inner * (2 * excess - inner) + r.price[v] * r.values[v]
    return total


@portable
def _shifted_cost(r: Riccati, v: int, shift: float) -> float:
    value = r.values[v]
    r.values[v] = value + shift
    run(r.cost, r.values, r.result)
    r.values[v] = value
    return float(r.result[0])


@portable
def _add_cost(r: Riccati, v: int, weight: float) -> None:
    """Add to Q a parabola in value v that has the cost's slope, and lies above it as far as it falls.

    For an absolute error this is iteratively reweighted least squares, and it needs no formula for the cost.
    """
    slope = curvature = 0.0
    if r.blur[v] > 0:
        here, reach = _shifted_cost(r, v, 0.0), r.blur[v]
        above, below = _shifted_cost(r, v, reach), _shifted_cost(r, v, -reach)
        slope, least, flat = (above - below) / (2 * reach), max(above, below), above == here and below == here
        while reach < r.span[v] and (curvature <= 0 if flat else min(here, above, below) < least):
            least, reach = min(here, above, below), 2 * reach
            above, below = _shifted_cost(r, v, reach), _shifted_cost(r, v, -reach)
            curvature = max(curvature, 2 * (max(above - slope * reach, below + slope * reach) - here) / reach / reach)
        if flat:
            curvature *= BOLD
        if not math.isfinite(slope):
            slope = 0.0
    slope += r.price[v]
    curvature = max(curvature, abs(slope) / r.span[v])
    excess = _excess(r, v)
    if excess != 0 or r.floor[v] == r.ceiling[v]:
        bend = 2 * r.stiffness[v] * r.knee[v] / max(abs(excess), r.knee[v])
        slope += bend * excess
        curvature += bend
    row, size = len(r.places) + v, len(r.variables)
    for a in range(size if curvature > 0 else 0):
        r.q[a, size] += weight * slope * r.jacobian[row, a]
        for b in range(size):
            r.q[a, b] += weight * curvature * r.jacobian[row, a] * r.jacobian[row, b]
