"""Setting up the baselines on a model: which actuator serves which sensor, and how each loop is tuned."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np
from scipy.optimize import linear_sum_assignment, minimize
from scipy.special import expit, logit

from qloop.controller.policy.agent import Agent
from qloop.controller.results.evaluation.baselines import Gains, Lever, Pairing, Pid, Switching, Thermostat
from qloop.controller.results.evaluation.scores import costs
from qloop.controller.results.evaluation.trials import Model, Schedule, longest_hold, simulate
from qloop.controller.rig.actions import Values
from qloop.controller.rig.schema import Rig
from qloop.controller.store.rows import LIMITED, Floats

NEGLIGIBLE = 0.05  # of the strongest effect on a sensor: an actuator with less is left safe
STEPS = 1440  # simulated for each setting that is tried, shared among the loops
SEARCHES = 50  # sets of gains tried for each loop, after the first coarse look
HYSTERESES = (0.0003, 0.001, 0.003, 0.01)  # of the sensor's range
AIMS = (0.01, 0.03, 0.1, 0.25, 0.5, 0.75, 0.9, 0.97, 0.99)  # in a band. The cheapest place is most often near an edge
CALM = 0.05  # the share of its cost that a thermostat may give up for a wider hysteresis, and so fewer switches


def pair(rig: Rig, model: Model) -> list[Pairing]:
    """Step each actuator from end to end, and give each sensor with a setpoint or a band those that move it most."""
    sensors, actuators = list(rig.tracked | rig.bands), list(rig.actuators)
    middle = {name: it.levels[len(it.levels) // 2] for name, it in rig.actuators.items()}
    responses = np.array(
        [
            np.subtract(*(_response(rig, model, sensors, middle | {name: end}) for end in reversed(rig.ends(name))))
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
            band = None if sensor in rig.tracked else _goal_in_band(rig, sensor)
            pairings.append(Pairing(sensor, tuple(levers), float(moved.max()), lag, band))
    return pairings


def tune_thermostat(rig: Rig, model: Model, pairings: Sequence[Pairing], seed: int) -> list[Switching]:
    """For each loop the aim with the least cost, and then the widest hysteresis that adds little to it."""
    loss = _loss(rig, model, pairings, seed)
    best = [Switching(HYSTERESES[0] * rig.sensors[it.sensor].span) for it in pairings]

    def tried(loop: int, setting: Switching) -> float:
        return loss(Thermostat(rig, pairings, [*best[:loop], setting, *best[loop + 1 :]]))

    for loop, pairing in enumerate(pairings):
        if pairing.band:
            best[loop] = min((best[loop]._replace(aim=aim) for aim in AIMS), key=partial(tried, loop))
        # A wider swing must be centred further inside the band.
        aims = [it for it in AIMS if abs(logit(it) - logit(best[loop].aim)) < 1.5] if pairing.band else [0.5]
        settings = [Switching(share * rig.sensors[pairing.sensor].span, aim) for share in HYSTERESES for aim in aims]
        losses = {it: tried(loop, it) for it in settings}
        least = min(losses.values())
        good = (it for it in settings if losses[it] <= least + CALM * abs(least))
        best[loop] = min(good, key=lambda it: (-it.hysteresis, losses[it]))
    return best


def tune_pid(rig: Rig, model: Model, pairings: Sequence[Pairing], aims: Sequence[float], seed: int) -> list[Gains]:
    """The gains with the least cost: a coarse grid, and then Nelder-Mead. In a band it starts from these aims."""
    loss = _loss(rig, model, pairings, seed)
    best = np.column_stack([np.log([[2 / it.reach, it.lag, it.lag / 30] for it in pairings]), logit(aims)])

    def gains(point: Floats) -> Gains:
        return Gains._make([*np.exp(point[:3]).tolist(), float(expit(point[3]))])

    def tried(loop: int, guess: Floats) -> float:
        points = best.copy()
        points[loop, : len(guess)] = guess
        return loss(Pid(rig, pairings, [gains(it) for it in points]))

    factors = np.log([(kp, ti, 1, 1) for kp, ti in itertools.product((0.15, 0.5, 1.5, 5, 15, 50), (0.2, 1.5))])
    for loop in range(len(best)):
        best[loop] = min(best[loop] + factors, key=partial(tried, loop))
    for loop, pairing in enumerate(pairings):
        strides = [math.log(2), -math.log(2), math.log(3), 1.0][: 4 if pairing.band else 3]
        simplex = best[loop, : len(strides)] + np.vstack([np.zeros(len(strides)), np.diag(strides)])
        options = {"initial_simplex": simplex, "maxfev": SEARCHES, "xatol": 0.1, "fatol": math.inf}
        best[loop, : len(strides)] = minimize(partial(tried, loop), simplex[0], method="Nelder-Mead", options=options).x
    return [gains(it) for it in best]


def _loss(rig: Rig, model: Model, pairings: Sequence[Pairing], seed: int) -> Callable[[Agent], float]:
    """The rig's own cost, and more for time past a limit, on trials that are not those of the evaluation."""
    schedule = Schedule.of(rig, seed=seed + 1)
    schedule = replace(schedule, trials=min(8, max(1, STEPS // len(pairings) // (schedule.warm_up + schedule.steps))))

    def loss(agent: Agent) -> float:
        trials = simulate(rig, model, agent, schedule)
        cost = float(costs(trials, schedule).mean())
        unsafe = np.mean([trial.whole.marked(LIMITED).mean() + 1e6 * bool(trial.trip) for trial in trials])
        return cost + float(unsafe) * (abs(cost) + 1e-9)

    return loss


def _goal_in_band(rig: Rig, sensor: str) -> Callable[[Values, float], float]:
    """Where setpoints move the edges, it keeps its distance from the nearer. An open side ends with the range."""
    width = float(np.ptp(np.clip(rig.bands[sensor], *rig.ends(sensor))))

    @cache
    def edges(setpoints: Values) -> list[float]:
        return list(map(float, np.clip(np.ravel(rig.band(sensor, np.array([setpoints]))), *rig.ends(sensor))))

    def goal(setpoints: Values, aim: float) -> float:
        low, high = edges(setpoints)
        inset = min(min(aim, 1 - aim) * width, (high - low) / 2)
        return low + inset if aim < 0.5 else high - inset

    return goal


def _response(rig: Rig, model: Model, sensors: Sequence[str], outputs: Mapping[str, float]) -> Floats:
    """How far each of these sensors has moved at each tick, with these outputs held. It is only ever a model."""
    readings = []
    with model(0) as device:
        device.act(outputs)
        for _ in range(longest_hold(rig) + 1):
            shown = device.observe()
            readings.append([shown[name] for name in sensors])
            device.clock.sleep_until(device.clock.now() + rig.period)
    moves = []
    for name, column in zip(sensors, np.array(readings).T, strict=True):
        steps = np.zeros(len(column))
        if (known := np.flatnonzero(np.isfinite(column))).size:
            steps[known[1:]] = rig.sensors[name].around(np.diff(column[known]))
        moves.append(np.cumsum(steps[1:]))
    return np.column_stack(moves)
