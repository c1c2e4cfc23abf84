"""What can be known of a device from its first few answers: multiple-model estimation.

Each candidate is a dead time, a minor lag and a main lag. Its gains are fitted by least squares as the readings come,
and all the candidates that explain them about as well as the best are kept. So a forecast is there from the first
answer on, long before a twin can be fitted, and it is as wide as the doubt.

Time is counted in periods, readings in shares of their sensors' ranges, and outputs as efforts: their distance from
the safe output, in shares of the actuator's reach.
"""

import math
from collections import deque
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from qloop.controller.rig.actions import Values
from qloop.controller.rig.periods import ticks
from qloop.controller.rig.schema import Actuator, Rig
from qloop.controller.store.rows import Floats

# The grids are geometric, and span the devices whose period is well chosen.
_LAGS = (0.3, 1.0, 2.5, 6.0, 15.0, 40.0, 100.0, 250.0, 1000.0)
_DELAYS = np.array([0, 1, 2, 3, 5, 7, 10, 14, 19, 25, 32, 40, 50, 64])
_AHEAD = np.array([1, 2, 3, 4, 6, 8, 11, 16, 22, 32, 45, 64, 90, 128])

MEMORY = 200  # periods over which old readings fade, so that a load or a bend is followed
QUIET = 12  # periods with no movement beyond noise, after which a device is at rest
CLEAR = 5.0  # standard errors: chance does not reach this among some hundreds of candidates
VISIBLE = 7.0  # standard deviations: white noise alone does not range so far
CAUTION = 1.5  # a forecast may be this much too small: the grids are coarse, and devices are not linear
FINEST, COARSEST = 1e-4, 0.03  # of its range: the steps in which a sensor may be taken to read
RIDGE = 1e-6  # keeps at zero a gain that no reading has yet had time to show
FEWEST = 5  # independent readings that even the smoothest misfit is worth: as many as a candidate has parameters
OWN = 3  # regressors that no output moves: a constant, a drift, and the decay from wherever the device began
LEAST_OF_RANGE = 1 / 16  # the first effort asked of an actuator that has no levels

_MINOR, _MAIN = np.array([(a, b) for a in _LAGS[:-2] for b in _LAGS[2:] if a <= b]).T
_SHAPE, _DELAY = (it.ravel() for it in np.meshgrid(np.arange(len(_MAIN)), _DELAYS, indexing="ij"))
# The last candidates are deaf to the outputs, like a probe that is cooling in the air. Their lags are closely spaced,
# or the others would mend the fit of such a drift with a little gain, and that would pass for an answer.
_DRIFTS = np.geomspace(1.0, 1000.0, 60)
_DEAF = slice(len(_SHAPE), None)
_SHAPE, _DELAY = np.r_[_SHAPE, len(_MAIN) + np.arange(len(_DRIFTS))], np.pad(_DELAY, (0, len(_DRIFTS)))
_MINOR, _MAIN = np.r_[_MINOR, np.full(len(_DRIFTS), _LAGS[0])], np.r_[_MAIN, _DRIFTS]
_KEPT = np.exp(-1 / _MINOR)[:, None], np.exp(-1 / _MAIN)[:, None]  # the share of each lag's state that a period leaves
LONGEST_DELAY = int(_DELAYS[-1])
# What the main lag holds k periods on, for each unit in it and in the minor lag now.
_FROM_MAIN = _KEPT[1] ** np.arange(_AHEAD[-1] + 1)
_FROM_MINOR = np.zeros_like(_FROM_MAIN)
for _k in range(1, _AHEAD[-1] + 1):
    _FROM_MINOR[:, _k] = _KEPT[1][:, 0] * _FROM_MINOR[:, _k - 1] + _KEPT[0][:, 0] ** _k
_DECAY = np.cumsum(_FROM_MAIN, axis=1)
_IMPULSE = np.pad((1 - _KEPT[0]) * (_FROM_MAIN + _FROM_MINOR), ((0, 0), (1, 0)))
# By candidate and horizon. A forecast ends when a pulse given now would have had its full effect.
_RESPONSE_TIME = _DELAY + _MINOR[_SHAPE]
_HORIZON = np.minimum(_AHEAD, np.ceil(_DELAY + 3 * _MINOR[_SHAPE]).astype(int)[:, None] + 1)
_SINCE = _HORIZON - _DELAY[:, None]
_PULSE = _IMPULSE[_SHAPE[:, None], np.maximum(_SINCE, 0)]


class Drive:
    """An actuator's outputs as efforts."""

    def __init__(self, actuator: Actuator, period: float) -> None:
        self.safe, self._levels, self._listed = actuator.safe, actuator.levels, actuator.range is None
        self.reach = max(abs(level - self.safe) for level in self._levels) or 1.0
        self.ends = self.effort(self._levels[0]), self.effort(self._levels[-1])
        self.hold = max(1, ticks(actuator.min_on, period))  # the periods that it cannot stay on for less than
        gaps = (abs(self.effort(level)) for level in self._levels if level != self.safe)
        self.least = min(gaps, default=0.0) if self._listed else LEAST_OF_RANGE

    def effort(self, output: float) -> float:
        return (output - self.safe) / self.reach

    def output(self, effort: float) -> float:
        """The output that comes nearest to an effort without passing it."""
        if not self._listed:
            return min(max(self.safe + effort * self.reach, self._levels[0]), self._levels[-1])
        low, high = min(effort, 0.0) - 1e-9, max(effort, 0.0) + 1e-9
        return max((it for it in self._levels if low <= self.effort(it) <= high), key=lambda it: abs(it - self.safe))


class Bank:
    """Follows the named sensors. Arrays are by sensor, in that order, and then by actuator."""

    def __init__(self, rig: Rig, names: Sequence[str]) -> None:
        self.drives = [Drive(actuator, rig.period) for actuator in rig.actuators.values()]
        self._indices = [list(rig.sensors).index(name) for name in names]
        self._sensors = [rig.sensors[name] for name in names]
        self.spans = np.array([sensor.span for sensor in self._sensors])
        sensors, actuators, candidates = len(names), len(self.drives), len(_SHAPE)
        self._holds = np.array([drive.hold for drive in self.drives])
        # The regressors are each actuator's response, and then what the device does of its own accord.
        self._gram = np.zeros((candidates, actuators + OWN, actuators + OWN))
        self._moments = np.zeros((candidates, actuators + OWN, sensors))
        self._squares = np.zeros((candidates, sensors))
        self._fit = np.zeros_like(self._moments)
        self._gains = np.zeros((candidates, actuators, sensors))  # 0 where noise could explain one
        self._plausible = np.zeros((candidates, sensors), bool)
        self._best = np.zeros(sensors, int)
        self._weight, self._due, self.count = 0.0, 0, 0
        self._moves: deque[Floats] = deque(maxlen=MEMORY // 4)
        self._quantum = np.full(sensors, math.inf)
        self.peaks = np.zeros((sensors, actuators))  # how far a period at full effort moves a reading; 0 until clear
        self.signs = np.zeros((sensors, actuators))  # of those
        self._witnesses = np.zeros((sensors, actuators), int)  # the candidates that they come from
        self.noise = np.zeros(sensors)  # the standard deviation of what the best candidate misses, in the sensor's unit
        self.white = np.zeros(sensors)  # likewise, of the part that is new in each reading
        self.lively = np.zeros(sensors, bool)  # each reading has at some time done what no drift would
        self.still = np.zeros(sensors, int)  # periods since each reading last changed at all
        self.readings, self._level = np.zeros(sensors), np.zeros(sensors)
        self.restart()

    def restart(self) -> None:
        """The device may have moved unseen. What is known of the gains is kept: a Schur complement."""
        own, gram, moments = slice(len(self.drives), None), self._gram, self._moments
        inverse = np.linalg.inv(gram[:, own, own] + RIDGE * np.eye(OWN))
        self._squares -= (moments[:, own] * (inverse @ moments[:, own])).sum(axis=1)
        moments -= gram[:, :, own] @ inverse @ moments[:, own]
        gram -= gram[:, :, own] @ inverse @ gram[:, own]
        self._fit[:, own] = self._level[:] = 0.0
        self._minor = np.zeros((len(_MAIN), len(self.drives)))
        self._history = np.zeros((len(_MAIN), len(self.drives), LONGEST_DELAY + 1))  # of the main lag, the latest last
        self._decay = np.zeros(len(_MAIN))
        self._age = self._due = 0

    def forget(self) -> None:
        """Begin again with no candidate fitted and no actuator known to have answered."""
        for part in (self._gram, self._moments, self._squares, self._fit, self._gains, self.peaks, self.signs):
            part.fill(0.0)
        self._weight = 0.0

    def add(self, readings: Sequence[float], outputs: Values) -> None:
        """Take a tick's readings, of all the rig's sensors, and the outputs of the period before it."""
        now = np.array([readings[i] for i in self._indices])
        now = np.where(np.isfinite(now), now, self.readings)
        if self._age:
            moves = [it.around(move) for it, move in zip(self._sensors, now - self.readings, strict=True)] / self.spans
            self._level += moves
            self.still = (self.still + 1) * (moves == 0)
            self._moves.append(moves)
            self._quantum = np.where(moves != 0, np.minimum(self._quantum, np.abs(moves)), self._quantum)
            self._minor += (1 - _KEPT[0]) * (self.efforts(outputs) - self._minor)
            self._history[..., :-1] = self._history[..., 1:]
            self._history[..., -1] = _KEPT[1] * self._history[..., -1] + self._minor
            self._decay = _KEPT[1][:, 0] * self._decay + 1
        self.readings, self._age, self.count = now, self._age + 1, self.count + 1
        own = np.column_stack([np.ones(len(_MAIN)), np.full(len(_MAIN), self._age), self._decay])
        row = np.hstack([self._history[_SHAPE, :, LONGEST_DELAY - _DELAY], own[_SHAPE]])
        row[_DEAF, :-OWN] = 0.0
        kept = 1 - 1 / MEMORY
        self._gram = kept * self._gram + row[:, :, None] * row[:, None, :]
        self._moments = kept * self._moments + row[:, :, None] * self._level
        self._squares = kept * self._squares + self._level**2
        self._weight = kept * self._weight + 1
        freedom = self._weight - len(self.drives) - OWN - 2  # a candidate's lags count as two more parameters
        if freedom >= 1 and self.count >= self._due:  # one more reading changes little once there are many
            self._due = self.count + 1 + min(self._age // 16, 4)
            self._solve(freedom)

    def efforts(self, outputs: Sequence[float]) -> Floats:
        return np.array([drive.effort(output) for drive, output in zip(self.drives, outputs, strict=True)])

    @property
    def steps(self) -> Floats:
        """The smallest change that each sensor has shown, in its unit."""
        return np.asarray(
            np.where(np.isinf(self._quantum), FINEST, np.clip(self._quantum, FINEST, COARSEST)) * self.spans
        )

    @property
    def response_time(self) -> float:
        """The dead time and minor lag of the slowest sensor that has answered."""
        return float(_RESPONSE_TIME[self._best][self.signs.any(axis=1)].max(initial=0.0))

    @property
    def time_to_answer(self) -> float:
        """How long to wait for one. It is bounded, since a load that no candidate follows makes a device seem slow."""
        return min(2 * self.response_time, LONGEST_DELAY)

    def pulses(self) -> Floats:
        """How far the smallest pulse of each actuator moves each reading."""
        return np.asarray(np.abs(self.peaks) * np.array([drive.least * drive.hold for drive in self.drives]))

    def outcome(self, efforts: Floats) -> Floats:
        """Where the best candidate expects the readings to get to after these efforts, if all is safe from then on."""
        best, each = self._best, np.arange(len(self._best))
        pulses = (self._gains[best, :, each] @ (efforts * self._holds)) * _PULSE[best, -1]
        return np.asarray(self.readings + (self._coasting(best, each)[:, -1] + pulses) * self.spans)

    def drift(self) -> Floats:
        """How far the best candidate expects each reading to move in a period with no drive, from where it is now."""
        best, fit = self._best, self._fit[self._best, :, np.arange(len(self._best))]
        kept, held = _KEPT[1][_SHAPE[best], 0], self._history[_SHAPE[best], :, LONGEST_DELAY - _DELAY[best]]
        lost = (1 - kept) * (held * fit[:, :-OWN]).sum(axis=1)
        return np.asarray((fit[:, -2] + fit[:, -1] * kept**self._age - lost) * self.spans)

    def room(self, low: Floats, high: Floats) -> Floats:
        """For each actuator, the least and the most effort by which no plausible candidate takes a reading past these.

        That is over the next period, with all safe from then on. It is never closed to no effort or to pushing back,
        nor, for an actuator that has yet to answer, to the smallest pulse, which is the only way to find out.
        """
        candidates, sensors = np.nonzero(self._plausible & self._gains.any(axis=1))
        coasting = self._coasting(candidates, sensors)
        doubt = (CAUTION - 1) * np.abs(coasting)
        above = np.maximum(((high - self.readings) / self.spans)[sensors, None] - coasting - doubt, 0.0)
        below = np.maximum(((self.readings - low) / self.spans)[sensors, None] + coasting - doubt, 0.0)
        gains, pulse = self._gains[candidates, :, sensors] * self._holds, CAUTION * _PULSE[candidates]
        up, down = (_shares(it, pulse).min(axis=1, keepdims=True) for it in (above, below))
        least = _shares(np.where(gains > 0, down, up), np.abs(gains)).min(axis=0, initial=1.0)
        most = _shares(np.where(gains > 0, up, down), np.abs(gains)).min(axis=0, initial=1.0)
        smallest = np.where(self.signs.any(axis=0), 0.0, [drive.least for drive in self.drives])
        return np.column_stack([-np.maximum(least, smallest), np.maximum(most, smallest)])

    def restrain(self, outputs: Sequence[float], low: Floats, high: Floats) -> list[float]:
        """The outputs, each cut back as far as `room` asks."""
        kept = []
        for drive, output, (least, most) in zip(self.drives, outputs, self.room(low, high).tolist(), strict=True):
            effort = drive.effort(output)
            kept.append(output if least <= effort <= most else drive.output(min(max(effort, least), most)))
        return kept

    def _coasting(self, candidates: NDArray[np.intp], sensors: NDArray[np.intp]) -> Floats:
        """By pair of a candidate and a sensor, and by horizon: the change to come if all is safe from now on."""
        shape, since = _SHAPE[candidates, None], _SINCE[candidates]
        ahead, fit = np.maximum(since, 0), self._fit[candidates, :, sensors]
        main = self._history[shape, :, LONGEST_DELAY + np.minimum(since, 0)]
        then = _FROM_MAIN[shape, ahead, None] * main + _FROM_MINOR[shape, ahead, None] * self._minor[shape]
        driven = (then - self._history[shape, :, LONGEST_DELAY - _DELAY[candidates, None]]) @ fit[:, :-OWN, None]
        slope = fit[:, -1:] * _KEPT[1][shape, 0] ** self._age
        decay = _DECAY[shape, _HORIZON[candidates] - 1]
        return np.asarray(driven[..., 0] + fit[:, -2:-1] * _HORIZON[candidates] + slope * decay)

    def _jitter(self) -> Floats:
        """The standard deviation of the readings' white noise, from the median of their second differences."""
        if len(self._moves) < 2:
            return np.zeros(len(self.spans))
        return np.asarray(np.median(np.abs(np.diff(self._moves, axis=0)), axis=0) / (0.6745 * math.sqrt(6)))

    def _solve(self, freedom: float) -> None:
        actuators = len(self.drives)
        inverse = np.linalg.inv(self._gram + RIDGE * np.eye(actuators + OWN))
        self._fit = inverse @ self._moments
        misfit = self._squares - (self._fit * self._moments).sum(axis=1)
        self._best, least = misfit.argmin(axis=0), misfit.min(axis=0)
        rounding = (self.steps / self.spans / 2) ** 2  # which can be out by half a step for many periods on end
        variance, white = np.maximum(least / freedom, rounding), np.maximum(self._jitter() ** 2, rounding)
        # A quick device's zigzag passes for jitter, but no noise is greater than what a candidate leaves unexplained.
        self.noise, self.white = np.sqrt([variance, np.minimum(white, variance)]) * self.spans
        self._plausible = misfit <= least + CLEAR**2 * variance
        gains, doubt = self._fit[:, :actuators], np.einsum("cii->ci", inverse)[:, :actuators, None]
        self._gains = np.where(gains**2 > CLEAR**2 * doubt * variance, gains, 0.0)
        # A likelihood-ratio test: an actuator has answered if no candidate does nearly as well without it.
        # Where the misfit is more than noise it is smooth, and many readings are worth only a few independent ones.
        without = (misfit[:, None] + gains**2 / doubt).min(axis=0)
        independent = np.minimum(FEWEST + freedom * white / variance, freedom)
        answered = (without > least * np.exp(CLEAR**2 / independent)) & (without > least + CLEAR**2 * rounding)
        self._believe(answered.T, gains, np.sqrt(doubt * variance))
        self.lively |= self.signs.any(axis=1) | (misfit[_DEAF].min(axis=0) > CLEAR * white * freedom)
        if not self.signs.any() and np.any(variance > CLEAR * white) and self._at_rest(np.sqrt(white)):
            self.forget()  # the device's own movement is over, and what no candidate could follow would only mislead

    def _believe(self, answered: NDArray[np.bool_], gains: Floats, errors: Floats) -> None:
        """Set `peaks`. One stands while its actuator rests, but not once its own candidate has ruled it out."""
        sensor, actuator = np.indices(self.peaks.shape)
        scale = _PULSE.max(axis=1)[:, None, None] * self.spans
        best = self._gains[self._best[sensor], actuator, sensor]
        disputed = (self._plausible[:, None] & (self._gains * best.T < 0)).any(axis=0).T
        clear = answered & ~disputed & (best != 0)
        self._witnesses = np.where(clear, self._best[sensor], self._witnesses)
        peaks, errors = ((it * scale)[self._witnesses, actuator, sensor] for it in (gains, errors))
        refuted = self.signs * peaks + CLEAR * errors < np.abs(self.peaks) / 2
        self.peaks = np.where(clear, peaks, self.peaks * ~refuted)
        self.signs = np.sign(self.peaks)

    def _at_rest(self, noise: Floats) -> bool:
        levels = np.cumsum(list(self._moves)[-QUIET:], axis=0)
        return len(levels) == QUIET and bool(np.all(np.ptp(levels, axis=0) < CLEAR * noise))


def _shares(room: Floats, use: Floats) -> Floats:
    """How many times `use` fits in `room`."""
    return np.asarray(np.divide(room, use, out=np.full(np.broadcast(room, use).shape, math.inf), where=use > 0))
