"""One tick of a policy that looks ahead on a twin: estimate the state, then take the outputs with the least Q."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from qloop.controller.kernels.jit import portable
from qloop.controller.kernels.native import run
from qloop.controller.model.estimator import Estimator, correct, predict, start
from qloop.controller.policy.riccati import Riccati, begin, improve, move_on
from qloop.controller.store.rows import Floats


class Choice(NamedTuple):
    actions: Floats  # the outputs of each
    slack: Floats  # by actuator: how far from a level its output may lie; 0 if it takes only its levels
    correction: Floats  # by action: what measured transitions add to its Q here, which the caller fills
    value: Floats  # one number: V, the cost of the best rollout
    q: Floats  # by action, less V
    outputs: Floats  # those chosen


@portable
def observe(e: Estimator, r: Riccati, readings: Floats, outputs: Floats, first: bool) -> None:
    """Take a tick's readings, and the outputs that led to them."""
    if first:
        start(e, readings)
    else:
        predict(e, outputs)
        correct(e, readings)
    set_off(e, r, first)


@portable
def set_off(e: Estimator, r: Riccati, first: bool) -> None:
    """Begin this tick's rollouts from the estimate."""
    if first:
        begin(r)
    else:
        move_on(r)
    # A Smith predictor: what is chosen now acts on the state that the outputs in flight will leave.
    first_output = len(r.origin) - len(e.safe)
    for i in range(len(r.origin)):
        r.origin[i] = e.point[i]
    for t in range(len(e.flight)):
        for j in range(len(e.safe)):
            r.origin[first_output + j] = e.flight[t, j]
        run(e.step, r.origin, r.origin)


@portable
def decide(e: Estimator, r: Riccati, c: Choice, allowed: NDArray[np.bool_]) -> int:
    """Set `outputs`, and return the allowed action that they belong to; or −1 if the twin gives no finite Q."""
    best, c.value[0] = -1, improve(e, r)
    if not math.isfinite(c.value[0]):
        return best
    for action in range(len(c.q)):
        c.q[action] = c.correction[action]
        for j in range(len(c.outputs)):
            miss = _nearest(r, c, action, j) - _wanted(r, j)
            c.q[action] += max(r.slope[j] * miss, 0.0) + r.curvature[j] * miss * miss / 2
        if allowed[action] and (best < 0 or c.q[action] < c.q[best]):
            best = action
    for j in range(len(c.outputs) if best >= 0 else 0):
        c.outputs[j] = _nearest(r, c, best, j)
    return best


@portable
def _wanted(r: Riccati, j: int) -> float:
    return float(r.path[1, len(r.places) - len(r.low) + j])


@portable
def _nearest(r: Riccati, c: Choice, action: int, j: int) -> float:
    level = float(c.actions[action, j])
    return min(max(_wanted(r, j), level - float(c.slack[j])), level + float(c.slack[j]))
