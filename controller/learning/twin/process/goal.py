"""What the cost wants of each sensor, found by trying it: the cost may be any expression."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from qloop.controller.rig.schema import Rig
from qloop.controller.store.rows import Floats

SAMPLES = 24
MOST_TERMS = 2


@dataclass(frozen=True, eq=False)
class Goal:
    """The best reading of a sensor, as a linear function of the setpoints."""

    sensor: str
    constant: float
    weights: dict[str, float]
    low: float  # over the setpoints' ranges
    high: float

    def setpoint(self, values: dict[str, Any], best: float) -> dict[str, float]:
        """The value of its first setpoint at which this is the best reading, given the others."""
        now = self.constant + sum(weight * values[name] for name, weight in self.weights.items())
        return {name: values[name] + (best - now) / weight for name, weight in list(self.weights.items())[:1]}


def goals_of(rig: Rig) -> list[Goal]:
    """A goal for each continuous sensor that the cost tracks or, if it tracks none, mentions."""
    if rig.cost_expression is None:
        return []
    mentioned = [name for name, it in rig.sensors.items() if not it.discrete and name in rig.cost_expression.names]
    return [_goal(rig, name) for name in mentioned if name in rig.tracked or not rig.tracked]


def side_terms(rig: Rig, goal: Goal) -> list[str]:
    """Setpoints that shape the cost otherwise than by moving a goal, such as a price or the width of a band."""
    assert rig.cost_expression
    aims = [*list(goal.weights)[:1], *(aim for sensor, aim in rig.tracked.items() if sensor != goal.sensor)]
    named = [name for name in rig.setpoints if name in rig.cost_expression.names and name not in aims]
    return [name for name in named if np.ptp(rig.ends(name))][:MOST_TERMS]


def usual_values(rig: Rig) -> dict[str, Any]:
    """Every signal at a value that is typical, with tracked sensors on target."""
    values: dict[str, Any] = {name: sum(rig.ends(name)) / 2 for name in rig.names}
    values |= {name: it.value for name, it in rig.setpoints.items() if it.value is not None}
    values |= {name: actuator.safe for name, actuator in rig.actuators.items()}
    return values | {name: values.get(str(aim), aim) for name, aim in rig.tracked.items()}


def cost_of(rig: Rig, values: dict[str, Any]) -> Floats:
    """The cost over arrays of values. Where it is not finite it counts as the worst that is."""
    assert rig.cost_expression
    with np.errstate(all="ignore"):
        cost = rig.cost_expression.vectorised(rig.names)([values[name] for name in rig.names])
    cost = np.broadcast_to(cost, np.broadcast_shapes(*map(np.shape, values.values())))
    finite = np.isfinite(cost)
    return np.where(finite, cost, cost[finite].max() if finite.any() else 0.0)


def _goal(rig: Rig, sensor: str) -> Goal:
    rng = np.random.default_rng(0)
    moving = [name for name in rig.setpoints if np.ptp(rig.ends(name))]
    draws = {name: rng.uniform(*rig.ends(name), (SAMPLES + 2 * len(moving), 1)) for name in moving}
    values = usual_values(rig) | draws
    values |= {name: values[aim] for name, aim in rig.tracked.items() if isinstance(aim, str)}
    low, high = rig.ends(sensor)
    readings = np.linspace(low, high, 4001) + np.zeros((SAMPLES + 2 * len(moving), 1))
    cost = cost_of(rig, values | {sensor: readings})
    cheapest = cost <= cost.min(axis=1, keepdims=True) + 1e-12 * np.ptp(cost)
    # The middle of a band; of a band that is open at one end, its edge.
    lower, upper = np.where(cheapest, readings, high).min(axis=1), np.where(cheapest, readings, low).max(axis=1)
    best = np.where(lower == low, upper, np.where(upper == high, lower, (lower + upper) / 2))

    aim, close = rig.tracked.get(sensor), (high - low) / 2000
    if aim is not None and np.median(np.abs(best - np.ravel(values.get(str(aim), aim)))) < close:
        return (
            Goal(sensor, 0.0, {aim: 1.0}, *rig.ends(aim)) if isinstance(aim, str) else Goal(sensor, aim, {}, aim, aim)
        )
    widths = np.array([np.ptp(rig.ends(name)) for name in moving])
    middles = np.array([np.mean(rig.ends(name)) for name in moving])
    columns = [
        (draws[name][:, 0] - middle) / width for name, middle, width in zip(moving, middles, widths, strict=True)
    ]
    middle, *swings = np.linalg.lstsq(np.column_stack([np.ones(len(best)), *columns]), best)[0].tolist()
    felt = [i for i, swing in enumerate(swings) if abs(swing) > 4 * close]
    weights = {moving[i]: float(swings[i] / widths[i]) for i in felt}
    reach = sum(abs(swings[i]) for i in felt) / 2
    constant = middle - float(sum(weights[moving[i]] * middles[i] for i in felt))
    return Goal(sensor, constant, weights, middle - reach, middle + reach)
