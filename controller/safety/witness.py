"""The second witness: a twin made ready to check the sensors, and all that the check remembers."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from qloop.controller.kernels.jit import kernel
from qloop.controller.kernels.native import run
from qloop.controller.kernels.reference import by_reference
from qloop.controller.model.estimator import Estimator, make_estimator, start
from qloop.controller.model.twin import Twin
from qloop.controller.rig.schema import Rig
from qloop.controller.safety.guard import Records, records
from qloop.controller.store.rows import Floats

SURVEYED = 1024  # periods of the twin's pulse response that are looked at
USUAL_TEST = 8  # pulses and pauses
FINEST = 2e-4  # of its range: no sensor is taken to be less noisy, since no twin is more exact
NOISE = 4.0  # standard deviations: what noise alone is taken never to reach
# A contrast is a third difference of means, and has √20 times their noise. Half of the least that counts is three
# of those. However long the means, it must also come from a swing of more than one step of a sensor that rounds.
CONTRAST, ROUNDING = 2 * 3 * math.sqrt(20), 16.0
# However far off the limits are, a disagreement is tested at the lesser of these shares: of the sensor's range, and of
# what the actuators can do to it. A twin that is merely inexact stays well inside both.
OF_RANGE, OF_REACH = 0.25, 0.5
# The weakest answer that is one, as a share of the twin's. A twin fitted on few rows has seen only small pulses in one
# place, and may be several times out elsewhere: it can tell that a sensor is dead, but not that it is half off.
# Nor can one whose rows were mostly of steady outputs, which say nothing of how the device answers a pulse.
WEAKEST, WEAKEST_YOUNG, YOUNG = 0.5, 0.1, 200

TRUSTED, STILL, DISPUTED, FAILED = range(4)  # a sensor's standing


class Check(NamedTuple):
    """One sensor, against the twin."""

    noise: float
    matters: float  # a disagreement
    lasts: float  # periods that a test of it usually takes
    horizon: int  # periods after its dead time until a pulse has had its effect
    standing: int = TRUSTED
    estimate: float = 0.0  # what it should read, by the twin alone
    error: float = 0.0  # the reading less that
    earlier: float = 0.0  # the error, smoothed over about that long
    above: float = 0.0  # the greatest and least error since the twin was last set right, noise aside
    below: float = 0.0
    previous: float = 0.0  # reading
    recent: float = 0.0  # the reading, smoothed
    step: float = 0.0  # of the error
    jitter: float = 0.0  # the noise that the error has had of late
    still: float = 0.0  # periods for which it has repeated one value
    longest: float = 0.0  # such spell that has ended
    score: int = 0  # pulses that it has answered in this round, less those that it has missed
    sum_x: float = 0.0  # over this half of a pulse: of the estimate, x, and of the reading, y
    sum_y: float = 0.0
    xx: float = 0.0  # over this pulse: products of their contrasts
    xy: float = 0.0
    yy: float = 0.0
    x_turn: float = 0.0  # and of each with its own a pulse earlier, which is negative if it has turned round
    y_turn: float = 0.0


class Pulse(NamedTuple):
    """The least pulse of one actuator that one sensor shows clearly."""

    half: int  # its length, in periods; 0 if there is none
    size: float


class Effort(NamedTuple):
    """One actuator, as the test sees it."""

    usual: float = 0.0  # its distance from the safe output, lately
    total: float = 0.0  # of its outputs over this pulse or pause
    owed: float = 0.0  # what that total is to be held to, during a pulse


class Test(NamedTuple):
    free: bool  # the twin can run open loop: left to itself, the device does not fall over, swing or spin
    weakest: float
    started: bool = False
    instant: bool = False  # no time has passed since the last tick
    sensor: int = -1  # the one under test
    actuator: int = -1
    failures: int = 0  # rounds of pulses that it has not answered
    undecided: int = 0  # rounds
    half: int = 0
    size: float = 0.0
    asked: float = 0.0  # over the pulses answered in this round: the sum of xx, and of yy
    given: float = 0.0
    way: float = 0.0  # 1 if the pulses raise the output, -1 if they lower it
    clock: int = -1  # periods into this pulse or pause; -1 if a round is yet to begin
    turns: int = 0  # pulses and pauses in this round
    kicks: bool = False  # they add drive, where usually they take it away
    moved: bool = False  # the last pulse was let through
    cornered: bool = False  # a limit has left no room to add drive


@by_reference
class Witness(NamedTuple):
    estimator: Estimator  # follows the readings, and so has the load ready for when they prove true
    point: Floats  # the twin run from the outputs alone
    ahead: Floats  # room to run it further
    shown: Floats  # room for readings
    applied: Floats  # room for outputs
    checks: Records  # by sensor
    pulses: Records  # by sensor and then by actuator
    efforts: Records  # by actuator
    test: Records  # just one
    differences: Floats  # by sensor, half of a pulse and x or y: the last mean, and its differences up to the third


def watched_sensors(rig: Rig) -> list[str]:
    """Those that the sensor check is for: each continuous one that has a limit or is controlled."""
    costed = rig.cost_expression.names if rig.cost_expression else ()
    return [
        name
        for name, sensor in rig.sensors.items()
        if not sensor.discrete and sensor.answer_within != "never" and (sensor.limit or name in costed)
    ]


def is_young(twin: Twin) -> bool:
    return bool(twin.facts.get("rows", YOUNG) < YOUNG)


def make_witness(rig: Rig, twin: Twin) -> tuple[Witness, Floats]:
    """Also the `effects` of a guard."""
    estimator = make_estimator(rig, twin)
    responses = _pulse_responses(rig, estimator)
    turns = estimator.turn.any() or any(state.turn for state in twin.states)
    # With no limit for an estimate to keep, a rough one is not worth pulses that may upset a mechanism.
    pointless = (twin.form == "mechanics" or is_young(twin)) and not any(it.limit for it in rig.sensors.values())
    free = not (turns or pointless) and all(map(_settles, responses.reshape(-1, SURVEYED)))
    if not free:  # only its first move says anything about a device that may be anywhere a little later
        responses[:, :, 8:] = 0.0
    young = is_young(twin)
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
        lasts = USUAL_TEST * 2 * max(1, *(pulse.half for pulse in pulses[-len(rig.actuators) :])) + twin.delay
        reach = math.inf if young else np.abs(responses[s].sum(axis=1)).sum()
        matters = min(OF_RANGE * sensor.span, OF_REACH * reach)
        checks.append(Check(noise, max(matters, NOISE * noise) + NOISE * noise, lasts, horizon))
    p, m = effects.shape
    unsure = young or twin.facts.get("stirred", YOUNG) < YOUNG
    witness = Witness(
        estimator,
        np.zeros(len(twin.point)),
        np.zeros(len(twin.point)),
        np.zeros(p),
        np.zeros(m),
        records(Check, checks),
        records(Pulse, pulses),
        records(Effort, [Effort()] * m),
        records(Test, [Test(free, WEAKEST_YOUNG if unsure else WEAKEST)]),
        np.zeros((4 * p, 4)),
    )
    return witness, effects


def _pulse_responses(rig: Rig, estimator: Estimator) -> Floats:
    """By sensor, actuator and period: what one period at the highest output adds, against one at the lowest."""
    start(estimator, np.array([sum(sensor.ends) / 2 for sensor in rig.sensors.values()]))
    ends = np.array([rig.ends(name) for name in rig.actuators])
    middle = ends.mean(axis=1)
    runs = np.empty((2, len(ends), SURVEYED, len(rig.sensors)))
    for side, j in np.ndindex(runs.shape[:2]):
        first = np.where(np.arange(len(ends)) == j, ends[:, side], middle)
        _run_from(estimator, estimator.point.copy(), first, middle, runs[side, j])
    with np.errstate(invalid="ignore"):
        return np.ascontiguousarray((runs[1] - runs[0]).transpose(2, 0, 1))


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
