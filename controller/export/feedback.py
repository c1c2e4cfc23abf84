"""A regulator with no rollout at all, for a board that has no room for one: plain LQR about the steady state.

    outputs = their steady state + gains · (state − its steady state)

The gains are the regulator's own at rest, and the steady state moves linearly with the setpoints, the loads and the
measured inputs. It does not foresee a schedule or the bounds of the outputs.
"""

import math
from dataclasses import replace

import numpy as np

from qloop.controller.kernels.jit import portable
from qloop.controller.learning.twin.rest import rest_point
from qloop.controller.model.estimator import around, make_estimator
from qloop.controller.policy.lookahead import Lookahead
from qloop.controller.policy.qfunction import QFunction
from qloop.controller.policy.stages import smoothed
from qloop.controller.rig.aims import Aims
from qloop.controller.rig.schema import Rig
from qloop.controller.store.rows import Floats

REST, TURN, SLOPES = range(3)  # the rows of a law
SHIFT = 0.002  # of a range: small enough that the steady state stays within the outputs' reach


@portable
def steer(law: Floats, point: Floats, setpoints: Floats, outputs: Floats) -> int:
    """Set the outputs. As `decide` does, it returns −1 if they are not finite.

    `law` has a column for each entry of the point and each setpoint. Its rows are their values at rest, the turn of
    any that is an angle, and then each output's slopes by them.
    """
    for j in range(len(outputs)):
        output = law[REST, len(point) - len(outputs) + j]
        for i in range(len(point) + len(setpoints)):
            value = point[i] if i < len(point) else setpoints[i - len(point)]
            output += law[SLOPES + j, i] * around(value - law[REST, i], law[TURN, i])
        if not math.isfinite(output):
            return -1
        outputs[j] = output
    return 0


def feedback_law(rig: Rig, function: QFunction) -> Floats:
    twin, regulator = function.twin, function.regulator
    assert twin and regulator
    riccati = Lookahead(rig, replace(function, tables=(), value=None)).riccati
    estimator, aims, places = make_estimator(rig, smoothed(twin)), Aims(rig, regulator.cost), riccati.places
    n, m, size, states = len(places), len(rig.actuators), len(twin.point), len(twin.states)
    # Each output's feedback is from the variables and from the outputs before it in the same stage.
    own = np.tril(np.pad(riccati.rest_gains[:m, n:], ((0, 0), (0, 1)))[:, :m], -1)
    gains = np.linalg.solve(np.eye(m) - own, riccati.rest_gains[:m, :n])

    def constant(given: Floats) -> Floats:
        """The outputs less the feedback, for the loads and inputs of a point, and the setpoints after it."""
        ends = aims.at([*given[states : size - m], *given[size:]])
        wanted = {rig.names.index(name): sum(both) / 2 for name, both in ends.items() if name in twin.readings}
        rest = rest_point(rig, twin, estimator, given[:size], wanted)
        return np.asarray(rest[-m:] - gains @ rest[places])

    given, law = np.r_[regulator.rest, regulator.setpoints], np.zeros((m, size + len(rig.setpoints)))
    scales = {i: state.scale for i, state in enumerate(twin.states) if i not in places}
    scales |= {twin.point.index(name): rig.sensors[name].span for name in twin.inputs}
    scales |= {size + s: float(np.ptp(rig.ends(name))) or 1.0 for s, name in enumerate(rig.setpoints)}
    middle = constant(given)
    for i, scale in scales.items():
        law[:, i] = (constant(given + SHIFT * scale * (np.arange(len(given)) == i)) - middle) / (SHIFT * scale)
    turns = np.zeros(len(given))
    law[:, places], turns[places] = gains, riccati.turn
    return np.vstack([given, turns, law])


class Steering(Lookahead):
    """The agent that follows such a law where it would have asked the regulator."""

    def __init__(self, rig: Rig, function: QFunction, law: Floats) -> None:
        super().__init__(rig, function)
        self._decide = lambda e, r, c, allowed: steer(law, r.origin, self._setpoints, c.outputs)
