"""A twin and a regulator as the kernels of `riccati` take them."""

import math
from dataclasses import replace

import numpy as np

from qloop.controller.kernels.native import compiled
from qloop.controller.kernels.program import Program
from qloop.controller.model.estimator import NUDGE, Estimator
from qloop.controller.model.twin import Twin
from qloop.controller.policy.regulator import Regulator
from qloop.controller.policy.riccati import Riccati, begin, pass_back
from qloop.controller.rig.expression import Expression
from qloop.controller.rig.schema import Rig
from qloop.controller.store.rows import Floats

KNEE = 0.01  # of an output's range. Smaller moves are jitter, to be smoothed; larger ones wear by the distance moved


def value_names(rig: Rig) -> tuple[str, ...]:
    return (*rig.names, *(f"_change_{name}" for name in rig.actuators))


def output_spans(rig: Rig) -> Floats:
    """The width of each actuator's range; 1 for one that has a single level."""
    return np.array([np.ptp(rig.ends(name)) or 1.0 for name in rig.actuators])


def cost_program(rig: Rig, twin: Twin, cost: str) -> Program:
    """The cost of a period, from a stage's values. It sees an angle as the sensor would show it."""
    steps = []
    for name, reading in twin.readings.items():
        sensor = rig.sensors[name]
        if turn := sensor.span if sensor.wrap else reading.turn:
            low = (sum(sensor.ends) - turn) / 2
            steps.append((name, f"({name} - {low!r}) % {turn!r} + {low!r}"))
    return Program(value_names(rig), tuple(steps), (cost,))


def smoothed(twin: Twin) -> Twin:
    """The twin with no dry friction."""
    return replace(twin, parameters={**twin.parameters, **dict.fromkeys(twin.facts.get("rough", ()), 0.0)})


def changing(twin: Twin) -> list[int]:
    """The states that do not simply keep their values."""
    return [i for i, state in enumerate(twin.states) if state.next != state.name]


def make_riccati(rig: Rig, twin: Twin, regulator: Regulator, estimator: Estimator) -> Riccati:
    m, stages, names = len(rig.actuators), len(regulator.lengths), value_names(rig)
    states = [twin.states[i] for i in changing(twin)]
    places = np.array([*changing(twin), *range(len(twin.point) - m, len(twin.point))])
    n, lengths = len(places), np.array(regulator.lengths)
    low, high = np.array([rig.ends(name) for name in rig.actuators]).T.copy()
    spans = output_spans(rig)
    # Each row is a value's blur, span, floor, ceiling, stiffness and price.
    rows = []
    for sensor, blur, stiffness in zip(rig.sensors.values(), regulator.blur, regulator.stiffness, strict=True):
        lowest, highest = (sensor.limit.min, sensor.limit.max) if sensor.limit else (None, None)
        floor, ceiling = -math.inf if lowest is None else lowest, math.inf if highest is None else highest
        clearance = min(2 * blur + sensor.span / 200, (ceiling - floor) / 4)
        rows.append((blur, sensor.span or 1.0, floor + clearance, ceiling - clearance, stiffness, 0.0))
    rows += [(0.0, 1.0, -math.inf, math.inf, 0.0, 0.0)] * len(rig.setpoints)
    for j, (safe, effort) in enumerate(zip(estimator.safe, regulator.effort, strict=True)):
        side = float(safe == low[j]) - float(safe == high[j])  # one that drives both ways opposes nothing
        rows.append((spans[j] / 100, spans[j], -math.inf, math.inf, 0.0, side * effort / spans[j]))
    rows += [(span / 100, span, 0.0, 0.0, wear, 0.0) for span, wear in zip(spans, regulator.wear, strict=True)]
    blur, span, floor, ceiling, stiffness, price = np.array(rows).T.copy()
    knee = np.r_[span[:-m], KNEE * spans]
    blur *= np.isin(names, list(Expression(regulator.cost).names))
    discount = 1.0 if rig.learning.discount is None else rig.learning.discount
    riccati = Riccati(
        compiled(cost_program(rig, twin, regulator.cost)),
        compiled(smoothed(twin).step) if twin.facts.get("rough") else estimator.step,
        regulator.grain,
        lengths,
        lengths * np.maximum(discount ** (np.cumsum(lengths) - lengths), NUDGE**2),
        places,
        np.array([*(state.turn for state in states), *[0.0] * m]),
        NUDGE * np.array([*(state.scale for state in states), *spans, *spans]),
        low,
        high,
        np.array([it.max_step or span for it, span in zip(rig.actuators.values(), spans, strict=True)]),
        *(blur, span, floor, ceiling, stiffness, knee, price),
        np.array(regulator.rest)[places],
        np.zeros((stages * m, n + m)),
        np.tile(np.array(regulator.setpoints, np.float64), (stages, 1)),
        np.array(regulator.rest),
        np.zeros((stages + 1, n)),
        np.zeros((stages * m, n + m)),
        np.zeros(m),
        np.zeros(m),
        np.zeros((n + m, n + m + 1)),
        np.zeros((n, n + m + 1)),
        np.zeros((n + len(names), n + m)),
        np.zeros(n + m),
        np.zeros(n + m),
        np.array(regulator.rest),
        np.zeros(len(names)),
        np.zeros(len(names)),
        np.zeros(1),
    )
    begin(riccati)
    pass_back(estimator, riccati)
    riccati.rest_gains[:] = np.nan_to_num(riccati.gains)
    return riccati
