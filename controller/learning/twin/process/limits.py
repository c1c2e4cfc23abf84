"""Keeping inside a limit: an action is allowed only if the twin can still turn back after it."""

import math

import numpy as np

from qloop.controller.learning.twin.process import model
from qloop.controller.learning.twin.process.state import Estimator, combination, number
from qloop.controller.learning.twin.process.twin import Twin
from qloop.controller.policy.qfunction import Axis, Table
from qloop.controller.rig.actions import Actions
from qloop.controller.rig.periods import ticks
from qloop.controller.rig.schema import Actuator, Rig
from qloop.controller.safety.limits import Bound
from qloop.controller.store.rows import Floats

HORIZONS = 5
BINS = 32


def limit_table(rig: Rig, twin: Twin, bound: Bound, estimator: Estimator, worth: float) -> Table | None:
    """A table over the headroom: the share of full drive towards the limit that can be afforded now.

    An action that takes more is not allowed. In case the gate allows no other, it also costs up to `worth`.
    """
    response, sign = estimator.response, bound.sign
    margin = min(3 * response.misfit, 3 * response.noise + response.resolution + 0.01 * response.span)
    limit = response.scaled(bound.value - sign * margin)
    names, outputs = list(rig.actuators), np.array(Actions(rig).values)
    pushes = {
        j: sign * response.paths[j, model.GAIN] * twin.drives(bound.name, names[j], outputs[:, j])
        for j in estimator.active
    }
    if not any(np.ptp(push) for push in pushes.values()):
        return None
    holds = {j: _commitment(rig.actuators[names[j]], rig.period) for j in pushes}
    periods = min(int(max(3 * response.lag_time(j) + holds[j] for j in pushes)), 2000)
    # By period, for a unit of push: the effect of committing to it, of its being in each lag, and of keeping it up.
    coasts = {j: response.coast(j, limit, periods, holds[j]) / response.paths[j, model.GAIN] for j in pushes}
    kept = {j: response.coast(j, limit, periods, periods)[:, 0] / response.paths[j, model.GAIN] for j in pushes}
    effects = sum(np.outer(coasts[j][:, 0], push - push.min()) for j, push in pushes.items())
    strongest = np.max(effects, axis=1)
    if strongest.max() <= 0:
        return None
    felt = np.flatnonzero(strongest >= 0.2 * strongest.max())
    chosen = np.unique(np.geomspace(felt[0] + 1, felt[-1] + 1, HORIZONS).round().astype(int) - 1)
    chosen = chosen[np.isin(chosen, felt)]
    loads = np.max(np.asarray(effects)[chosen] / strongest[chosen, None], axis=0)

    decay, ease = response.decay(limit), model.ease(response.body, limit)
    drift = ease * np.cumsum(decay ** np.arange(periods))
    rooms: list[str] = []
    side = "max" if sign > 0 else "min"
    for t in chosen:
        retreat = sum(kept[j][t] * push.min() for j, push in pushes.items())
        terms = [(decay ** (t + 1), f"({estimator.ahead} - {number(limit)})"), (drift[t], estimator.offset)]
        terms += [term for j in pushes for term in zip(coasts[j][t, 1:], estimator.lags(j), strict=False)]
        room = sign * drift[t] * model.leak(response.body, limit) - retreat
        weighted = combination((-sign * weight / strongest[t], name) for weight, name in terms)
        rooms.append(estimator.set(f"room{len(rooms)}{side}", f"{number(room / strongest[t])} + {weighted}"))
    edges = _edges(loads)
    excess = np.maximum(loads - np.r_[loads.min(), edges][:, None], 0.0)
    headroom = f"min({', '.join(rooms)})" if len(rooms) > 1 else rooms[0]
    if bound.waits:  # like the gate, pay it no heed until it has been met
        met = estimator.latch(f"met{side}", f"{bound.name} {'<=' if sign > 0 else '>='} {number(bound.value)}")
        headroom = f"{headroom} if {met} else 2"
    axis = Axis(f"{bound.name} headroom to {side}", headroom, edges)
    return Table((axis,), tuple(names), worth * excess, excess <= 1e-9)


def _commitment(actuator: Actuator, period: float) -> int:
    """For how many periods an output is felt in full before the gate lets it be taken back."""
    ramp = (actuator.levels[-1] - actuator.levels[0]) / (actuator.max_step or math.inf)
    return max(1, ticks(actuator.min_on, period), ticks(actuator.min_off, period), math.ceil((ramp + 1) / 2))


def _edges(loads: Floats) -> Floats:
    edges = np.unique(loads)[1:]
    return edges if len(edges) <= BINS else edges[np.linspace(0, len(edges) - 1, BINS).round().astype(int)]
