"""What an agent's trials add up to."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.special import stdtrit

from qloop.controller.results.evaluation.trials import Schedule, Trial
from qloop.controller.rig.schema import Rig
from qloop.controller.store.rows import FALSE_READING, LIMITED, TERMINAL, TRUNCATED, Floats, Log
from qloop.controller.store.status import errors, summarise

BAND = 0.02  # of a sensor's range: this close to the setpoint, it has settled


def costs(trials: Sequence[Trial], schedule: Schedule) -> Floats:
    """Of each trial: the total of an episode, or else the mean of a step."""
    steps = [trial.log.cost[trial.log.transitions] for trial in trials]
    return np.array([own.sum() / (1 if schedule.episodic else max(1, len(own))) for own in steps])


def margin(samples: Floats) -> float:
    """Half the width of Student's 95% confidence interval for their mean."""
    return float(stdtrit(len(samples) - 1, 0.975) * samples.std(ddof=1) / math.sqrt(len(samples)))


def shown(rig: Rig, cost: float) -> float:
    """A cost as its user thinks of it: as a reward, if the rig has one."""
    return float(cost if rig.cost is not None else 0.0 - cost)


def measure_of(rig: Rig, schedule: Schedule) -> str:
    if schedule.episodic:
        return "cost an episode" if rig.cost is not None else "return an episode"
    return "cost a step" if rig.cost is not None else "reward a step"


def score(rig: Rig, trials: Sequence[Trial], schedule: Schedule) -> dict[str, Any]:
    """One agent's figures, as plain data. docs/results.md defines them."""
    own, logs = costs(trials, schedule), [trial.log for trial in trials]
    summaries = [summarise(log) for log in logs if len(log.transitions)]
    sensors = {}
    for name in rig.tracked if summaries else ():
        responses = [response for trial in trials for response in _responses(trial.whole, name)]
        overshoot, settling = np.array(responses or [(math.inf, math.inf)]).T
        sensors[name] = {
            "error": float(np.mean([it["error"][name] for it in summaries])),
            "worst": float(np.mean([np.abs(errors(log, name)).max() for log in logs if len(log.transitions)])),
            "overshoot": _finite(overshoot.mean()),
            "settling_seconds": _finite(np.median(settling)),
            "changes": len(responses),
        }
    actuators = {name: _use(rig, name, logs) for name in rig.actuators}
    labels = rig.environment and rig.finite  # its actions are names for moves, with no size
    return {
        "mean": shown(rig, own.mean()),
        "margin": margin(own),
        "trials": [shown(rig, cost) for cost in own],
        "sensors": sensors,
        "outside": {name: float(np.mean([it["outside"][name] for it in summaries])) for name in rig.bands if summaries},
        "actuators": {} if labels else actuators,
        "effort": None if labels else float(np.mean([it["use"] for it in actuators.values()])),
        "movement": None if labels else float(np.mean([it["movement"] for it in actuators.values()])),
        "crossings": sum(_crossings(trial.whole) for trial in trials),
        "trips": sum(trial.trip is not None for trial in trials),
        "cut_off": sum(
            schedule.episodic and not it.trip and not it.log.marked(TERMINAL | TRUNCATED).any() for it in trials
        ),
    }


def compare(policy: Sequence[Trial], baseline: Sequence[Trial], schedule: Schedule) -> dict[str, Any]:
    """The cost that the policy saves, trial by trial, and whether it is "better", "worse" or that is "unclear".

    Fewer trips win outright, since a trial that tripped did not pay for the steps that it left out.
    """
    saved = costs(baseline, schedule) - costs(policy, schedule)
    trips = sum(bool(theirs.trip) - bool(ours.trip) for ours, theirs in zip(policy, baseline, strict=True))
    lead = trips or (saved.mean() if abs(saved.mean()) > margin(saved) else 0)
    verdict = "better" if lead > 0 else "worse" if lead < 0 else "unclear"
    return {"policy_is": verdict, "lead": float(saved.mean()), "margin": margin(saved)}


def _use(rig: Rig, name: str, logs: Sequence[Log]) -> dict[str, float]:
    """How hard an actuator was worked."""
    actuator, (low, high) = rig.actuators[name], rig.ends(name)
    # A trial's last row only makes the outputs safe.
    shares = [(log.column(name)[:-1] - actuator.safe) / (high - low or 1.0) for log in logs]
    rows = max(1, sum(map(len, shares)))
    if actuator.window:  # its pin goes on and off in each window that is neither empty nor full
        switches = sum(_pulses(np.abs(it), rig.period / actuator.window) for it in shares)
    else:
        switches = sum(int(np.count_nonzero(np.diff(np.sign(it)))) for it in shares)
    return {
        "use": float(sum(np.abs(it).sum() for it in shares) / rows),
        "movement": float(sum(np.abs(np.diff(it)).sum() for it in shares) / rows),
        "switches_an_hour": float(switches * 3600 / (rows * rig.period)),
    }


def _pulses(shares: Floats, windows: float) -> float:
    """The switches of a pin with so many windows in each period."""
    partly = (shares > 0) & (shares < 1)
    return float(2 * windows * partly.sum() + np.count_nonzero(np.diff(shares[~partly])))


def _responses(log: Log, name: str) -> Iterator[tuple[float, float]]:
    """The overshoot and settling time after the start and each change of setpoint, unless that was slight."""
    log = Log(log.rig, log.data[~log.marked(FALSE_READING)])
    sensor, goal = log.rig.sensors[name], log.rig.tracked[name]
    aims = log.column(goal) if isinstance(goal, str) else np.full(len(log), goal)
    misses, band = sensor.around(log.column(name) - aims), BAND * sensor.span
    cuts = [0, *(np.flatnonzero(np.diff(aims)) + 1), len(log)]
    longest = np.diff(cuts).max()
    for start, stop in pairwise(cuts):
        error = misses[start:stop]
        if stop - start > max(1, longest / 2) and abs(error[0]) > 2 * band:  # not a ramp, nor the stub at a trial's end
            settled = start + np.flatnonzero(np.abs(error) > band)[-1] + 1
            seconds = log.time[settled] - log.time[start] if settled < stop else math.inf
            path = np.unwrap(error, period=sensor.span) if sensor.wrap else error
            yield max(0.0, (-np.sign(error[0]) * path).max()), seconds


def _crossings(log: Log) -> int:
    past = log.marked(LIMITED)[~log.marked(FALSE_READING)]
    return int(np.count_nonzero(np.diff(past.astype(int), prepend=0) > 0))


def _finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None
