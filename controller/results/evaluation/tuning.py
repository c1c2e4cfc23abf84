"""Setting up the baselines on a model: which actuator serves which sensor, and the PID's gains."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.optimize import linear_sum_assignment, minimize

from qloop.controller.results.evaluation.baselines import Gains, Lever, Pairing, Pid
from qloop.controller.results.evaluation.scores import costs
from qloop.controller.results.evaluation.trials import Model, Schedule, longest_hold, simulate
from qloop.controller.rig.schema import Rig
from qloop.controller.store.rows import LIMITED, Floats

NEGLIGIBLE = 0.05  # of the strongest effect on a sensor: an actuator with less is left safe
STEPS = 1440  # simulated for each set of gains, shared among the loops
SEARCHES = 45  # sets of gains tried for each loop, after the first coarse look


def pair(rig: Rig, model: Model) -> list[Pairing]:
    """Step each actuator from end to end, and give each tracked sensor those that move it the most."""
    sensors, actuators = list(rig.tracked), list(rig.actuators)
    middle = {name: it.levels[len(it.levels) // 2] for name, it in rig.actuators.items()}
    responses = np.array(
        [
            np.subtract(*(_response(rig, model, middle | {name: end}) for end in reversed(rig.ends(name))))
            for name in actuators
        ]
    )
    effect = responses.mean(axis=1) / [rig.sensors[name].span for name in sensors]
    strength = np.abs(effect)
    serves = dict(enumerate(strength.argmax(axis=1))) | dict(zip(*linear_sum_assignment(-strength), strict=True))
    pairings = []
    for s, sensor in enumerate(sensors):
        own = [a for a in np.argsort(-strength[:, s]) if serves[a] == s]
        if own := [a for a in own if strength[a, s] > NEGLIGIBLE * strength[own[0], s]]:
            levers = [Lever(actuators[a], *sorted(rig.ends(actuators[a]), reverse=bool(effect[a, s] < 0))) for a in own]
            moved = np.abs(responses[own[0], :, s])
            lag = rig.period * (1 + int(np.argmax(moved >= 0.63 * moved.max())))
            pairings.append(Pairing(sensor, tuple(levers), float(moved.max()), lag))
    return pairings


def tune(rig: Rig, model: Model, pairings: Sequence[Pairing], seed: int) -> list[Gains]:
    """The gains with the least of the rig's own cost, on trials that are not those of the evaluation."""
    schedule = Schedule.of(rig, seed=seed + 1)
    schedule = replace(schedule, trials=min(8, max(1, STEPS // len(pairings) // schedule.steps)))
    best = np.log([[2 / it.reach, it.lag, it.lag / 30] for it in pairings])

    def loss(loop: int, guess: Floats) -> float:
        tried = [Gains(*np.exp(guess if k == loop else own).tolist()) for k, own in enumerate(best)]
        trials = simulate(rig, model, Pid(rig, pairings, tried), schedule)
        cost = float(costs(trials, schedule).mean())
        unsafe = np.mean([trial.log.marked(LIMITED).mean() + 1e6 * bool(trial.trip) for trial in trials])
        return cost + float(unsafe) * (abs(cost) + 1e-9)

    factors = np.log([(kp, ti, 1) for kp, ti in itertools.product((0.15, 0.5, 1.5, 5, 15, 50), (0.25, 1.5))])
    for loop in range(len(best)):
        best[loop] = min(best[loop] + factors, key=partial(loss, loop))
    for loop in range(len(best)):
        simplex = best[loop] + np.vstack([np.zeros(3), np.diag([math.log(2), -math.log(2), math.log(3)])])
        options = {"initial_simplex": simplex, "maxfev": SEARCHES, "xatol": 0.1, "fatol": math.inf}
        best[loop] = minimize(partial(loss, loop), best[loop], method="Nelder-Mead", options=options).x
    return [Gains(*np.exp(own).tolist()) for own in best]


def _response(rig: Rig, model: Model, outputs: Mapping[str, float]) -> Floats:
    """How far each tracked sensor has moved at each tick, with these outputs held. It is only ever a model."""
    readings = []
    with model(0) as device:
        device.act(outputs)
        for _ in range(longest_hold(rig) + 1):
            shown = device.observe()
            readings.append([shown[name] for name in rig.tracked])
            device.clock.sleep_until(device.clock.now() + rig.period)
    moves = []
    for name, column in zip(rig.tracked, np.array(readings).T, strict=True):
        steps = np.zeros(len(column))
        if (known := np.flatnonzero(np.isfinite(column))).size:
            steps[known[1:]] = rig.sensors[name].around(np.diff(column[known]))
        moves.append(np.cumsum(steps[1:]))
    return np.column_stack(moves)
