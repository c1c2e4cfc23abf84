"""Making a twin a witness: how it answers each actuator decides the pulses and the tests that each sensor gets."""

import math

import numpy as np
from numpy.typing import NDArray

from qloop.controller.kernels.jit import kernel
from qloop.controller.kernels.native import run
from qloop.controller.model.bank import Drive
from qloop.controller.model.estimator import Estimator, in_mid_range
from qloop.controller.model.twin import Twin
from qloop.controller.rig.schema import Rig
from qloop.controller.safety.guard import records
from qloop.controller.safety.limits import limits_of
from qloop.controller.safety.witness import (
    CONTRAST,
    NOISE,
    ROUNDING,
    YOUNG,
    Check,
    Effort,
    Pulse,
    Test,
    Witness,
    is_young,
)
from qloop.controller.store.rows import Floats

SURVEYED = 1024  # periods of the twin's pulse response that are looked at
USUAL_TEST = 8  # pulses and pauses
FINEST = 2e-4  # of its range: no sensor is taken to be less noisy, since no twin is more exact
# However far off the limits are, a disagreement is tested at the lesser of these shares: of the sensor's range, and of
# what the actuators can do to it. A twin that is merely inexact stays well inside both.
OF_RANGE, OF_REACH = 0.25, 0.5
# A device whose drive could take it from limit to limit so many times is taken to integrate. It needs about the same
# drive wherever it is, so if a load asks for more than the estimate allows, it finds no lower level to wait at.
INTEGRATES = 6.0


def make_witness(rig: Rig, twin: Twin) -> tuple[Witness, Floats]:
    """Also, by sensor and actuator, how far a period of full drive moves the reading, or 0 if not clearly."""
    estimator = in_mid_range(rig, twin)
    responses = _pulse_responses(rig, estimator)
    turns = estimator.turn.any() or any(state.turn for state in twin.states)
    # With no limit for an estimate to keep, a rough one is not worth pulses that may upset a mechanism.
    pointless = (twin.form == "mechanics" or is_young(twin)) and not any(it.limit for it in rig.sensors.values())
    free = not (turns or pointless) and all(map(_settles, responses.reshape(-1, SURVEYED)))
    if not free:  # only its first move says anything about a device that may be anywhere a little later
        responses[:, :, 8:] = 0.0
    young = is_young(twin)
    unsure = young or twin.facts.get("stirred", YOUNG) < YOUNG
    quick, adrift = _cannot_wait(rig, estimator) if free else np.zeros((2, len(rig.sensors)), bool)
    checks, pulses, effects = [], [], np.zeros((len(rig.sensors), len(rig.actuators)))
    for s, (name, sensor) in enumerate(rig.sensors.items()):
        noise, horizon = max(estimator.noise[s], FINEST * sensor.span), 0
        for j, actuator in enumerate(rig.actuators.values()):
            response = responses[s, j]
            # An actuator that could not move the reading clearly, however long it tried, can test nothing.
            if name not in twin.readings or not abs(response.sum()) > (ROUNDING * noise if free else 0.0):
                pulses.append(Pulse(0, 0.0))
                continue
            effects[s, j] = np.sign(response.sum())
            half, share = _least_pulse(effects[s, j] * response, twin.delay, noise) if free else (2, 0.1)
            pulses.append(Pulse(half, share * (actuator.levels[-1] - actuator.levels[0])))
            horizon = max(horizon, _rise(effects[s, j] * response, 0.95))
        half = max(1, *(pulse.half for pulse in pulses[-len(rig.actuators) :]))
        lasts, pace = USUAL_TEST * 2 * half + twin.delay, 2 / (2 + half)  # so a bend is at its height after `half`
        reach = max(OF_REACH * np.abs(responses[s].sum(axis=1)).sum(), NOISE * noise) + NOISE * noise
        matters = max(OF_RANGE * sensor.span, NOISE * noise) + NOISE * noise
        bends = pace * quick[s], _least_bend(pace), adrift[s], _balance(estimator, s) if adrift[s] else 0.0
        # A reading may well outrun a young twin, and a test would only delay a better one.
        checks.append(Check(noise, matters if young else min(matters, reach), reach, lasts, horizon, *bends))
    p, m = effects.shape
    witness = Witness(
        estimator,
        np.zeros(len(twin.point)),
        np.zeros(len(twin.point)),
        np.zeros(p),
        np.zeros(m),
        records(Check, checks),
        records(Pulse, pulses),
        records(Effort, [Effort()] * m),
        records(Test, [Test(free, unsure)]),
        np.zeros((4 * p, 4)),
        np.zeros((2 * p, 3)),
    )
    shares = [Drive(it, rig.period).reach / (np.ptp(it.levels) or 1.0) for it in rig.actuators.values()]
    return witness, effects * np.nan_to_num(np.abs(responses)).max(axis=2) * shares


def _pulse_responses(rig: Rig, estimator: Estimator) -> Floats:
    """By sensor, actuator and period: what one period at the highest output adds, against one at the lowest."""
    ends = np.array([rig.ends(name) for name in rig.actuators])
    middle = ends.mean(axis=1)
    runs = np.empty((2, len(ends), SURVEYED, len(rig.sensors)))
    for side, j in np.ndindex(runs.shape[:2]):
        first = np.where(np.arange(len(ends)) == j, ends[:, side], middle)
        _run_from(estimator, estimator.point.copy(), first, middle, runs[side, j])
    with np.errstate(invalid="ignore"):
        return np.ascontiguousarray((runs[1] - runs[0]).transpose(2, 0, 1))


def _cannot_wait(rig: Rig, estimator: Estimator) -> NDArray[np.bool_]:
    """By sensor: whether it integrates, and with drive withheld may reach the opposite limit or else run dry.

    And then whether it is adrift: between two limits, it goes wherever the outputs or a load last pushed it.
    """
    held = [estimator.safe]
    for j, name in enumerate(rig.actuators):
        held += [np.where(np.arange(len(held[0])) == j, end, held[0]) for end in rig.ends(name)]
    runs = np.empty((len(held), SURVEYED, len(rig.sensors)))
    for outputs, readings in zip(held, runs, strict=True):
        _run_from(estimator, estimator.point.copy(), outputs, outputs, readings)
    limits = np.array([limits_of(sensor) for sensor in rig.sensors.values()])
    corridors = [np.ptp(np.clip(it, *sensor.ends)) for it, sensor in zip(limits, rig.sensors.values(), strict=True)]
    with np.errstate(invalid="ignore"):
        rates = np.abs(np.diff(runs, axis=1)).max(axis=1)
        drains = INTEGRATES * rates[0] > rates.max(axis=0)  # a heater as strong as that needs little to hold its own
        integrates = np.ptp(runs[:, -1], axis=0) > INTEGRATES * np.array(corridors)
        pushes = runs[:, -1] - runs[0, -1]
        both_ways = np.minimum(pushes.max(axis=0), -pushes.min(axis=0)) > corridors
    between = integrates & np.isfinite(limits).all(axis=1)
    return np.array([between | (integrates & drains), between & both_ways])


def _balance(estimator: Estimator, s: int) -> float:
    """The load under which a reading ends where it began, with the outputs safe. It is one step of Newton's method."""
    if (i := int(estimator.load[s])) < 0:
        return 0.0
    runs = np.empty((2, SURVEYED, len(estimator.load)))
    for load, readings in zip((0.0, estimator.nudge[i]), runs, strict=True):
        point = estimator.point.copy()
        point[i] = load
        _run_from(estimator, point, estimator.safe, estimator.safe, readings)
    unloaded, loaded = runs[:, -1, s] - runs[:, 0, s]
    return float(estimator.nudge[i] * unloaded / (unloaded - loaded)) if loaded != unloaded else 0.0


@kernel
def _run_from(e: Estimator, point: Floats, first: Floats, later: Floats, readings: Floats) -> None:
    for t in range(len(readings)):
        for j in range(len(first)):
            point[len(point) - len(first) + j] = later[j] if t else first[j]
        run(e.step, point, point)
        run(e.read, point, readings[t])


def _settles(response: Floats) -> bool:
    """Whether a pulse's effect levels off or fades, and does not grow for ever, swing, or end against a stop."""
    if not np.isfinite(response).all():
        return False
    size = np.abs(response)
    peak = int(size.argmax())
    grows = size[peak] > 1.5 * size[: SURVEYED // 2].max()
    after = response[peak:] * np.sign(response[peak])
    swings = np.count_nonzero(np.diff(np.sign(after[np.abs(after) > 0.2 * size[peak]]))) > 1
    return not (grows or swings)


def _rise(response: Floats, share: float) -> int:
    """The periods in which a response first reaches a share of its peak."""
    return int(np.argmax(response >= share * response.max())) + 1


def _least_bend(pace: float) -> float:
    """More than white noise gives, or a step of a sensor that rounds. `impulse` is the bend of a single blip."""
    t = np.arange(SURVEYED)
    impulse = pace * (1 - pace) ** t * (1 - 2 * pace * (t + 1) + pace**2 * (t + 1) * (t + 2) / 2)
    return NOISE * float(max(np.linalg.norm(impulse), np.cumsum(impulse).max()))


def _least_pulse(response: Floats, delay: int, noise: float) -> tuple[int, float]:
    """Half the length of a pulse, and its share of the actuator's range.

    It outlasts the quick lags and a part of the dead time, since a twin is least sure of its timing. It is long
    enough that half the range will do, so that there is room to grow.
    """
    half = max(2, math.ceil((_rise(response, 0.5) + delay / 3) / 2))
    while True:
        square: NDArray[np.bool_] = np.arange(12 * half) // (2 * half) % 2 == 0
        means = np.convolve(square, response[: len(square)])[: len(square)].reshape(-1, 2, half).mean(axis=2)
        contrast = math.hypot(*np.diff(means, 3, axis=0)[-1])
        needed = noise * max(CONTRAST / math.sqrt(half), ROUNDING)
        if needed <= contrast / 2 or 8 * half > SURVEYED:
            return half, needed / max(contrast, needed)
        half += 1 + half // 4
