"""The second witness: a twin that checks the sensors, and all that the check remembers."""

import math
from typing import NamedTuple

import numpy as np

from qloop.controller.kernels.reference import by_reference
from qloop.controller.model.estimator import Estimator
from qloop.controller.model.twin import Twin
from qloop.controller.rig.schema import Rig
from qloop.controller.safety.guard import Records
from qloop.controller.store.rows import Floats, Log

NOISE = 4.0  # standard deviations: what noise alone is taken never to reach
# A contrast is a third difference of means, and has √20 times their noise. Half of the least that counts is three
# of those. However long the means, it must also come from a swing of more than one step of a sensor that rounds.
CONTRAST, ROUNDING = 2 * 3 * math.sqrt(20), 16.0
# The weakest answer that is one, as a share of the twin's, and the same where its strength cannot count against it.
# A twin fitted on few rows has seen only small pulses in one place, and may be several times out elsewhere: it can
# tell that a sensor is dead, but not that it is half off. Nor can one whose rows were mostly of steady outputs.
WEAKEST, FAINTEST, YOUNG = 0.5, 0.1, 200
STIRS = 8  # rows after a change of the outputs that show how the device answers a short pulse

TRUSTED, STILL, DISPUTED, FAILED = range(4)  # a sensor's standing


class Check(NamedTuple):
    """One sensor, against the twin."""

    noise: float
    matters: float  # a disagreement
    reach: float  # one that matters however young the twin, if the estimate is on the side of a limit
    lasts: float  # periods that a test of it usually takes
    horizon: int  # periods after its dead time until a pulse has had its effect
    pace: float  # the share of the way that each lag behind a bend goes in a period; 0 if it gets no quick test
    least_bend: float  # that is clear, in standard deviations of the noise
    adrift: bool  # it integrates and is driven both ways, so no output is safe under a load
    balance: float  # the load under which its twin stays put. A twin takes the load that it was fitted under for none
    standing: int = TRUSTED
    estimate: float = 0.0  # what it should read, by the twin alone
    error: float = 0.0  # the reading less that
    hides: bool = False  # the estimate is nearer to a limit than the reading is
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
    flattened: bool = False  # the disputed reading has stopped bending away from the estimate of its own accord
    load: float = 0.0  # as the estimator had it then
    followed: bool = False  # it is bending away again, with a cut in the drive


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
    unsure: bool  # it has seen too few pulses to know the size or the timing of an answer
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
    lags: Floats  # by sensor and x or y: the three behind its bend


def watched_sensors(rig: Rig) -> list[str]:
    """Those that the sensor check is for: each continuous one that has a limit or is controlled."""
    costed = rig.cost_expression.names if rig.cost_expression else ()
    return [
        name
        for name, sensor in rig.sensors.items()
        if not sensor.discrete and sensor.answer_within != "never" and (sensor.limit or name in costed)
    ]


def stirred(log: Log) -> int:
    """How many of the rows closely follow a change of the outputs."""
    changes = np.flatnonzero(np.diff(log.outputs, axis=0).any(axis=1))
    return int(np.diff(changes, append=len(log)).clip(max=STIRS).sum())


def is_young(twin: Twin) -> bool:
    return bool(twin.facts.get("rows", YOUNG) < YOUNG)
