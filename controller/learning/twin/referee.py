"""Judging controllers by what they cost on the device, a round at a time."""

import math
from dataclasses import dataclass, field
from statistics import fmean, variance

import numpy as np

from qloop.controller.policy.qfunction import QFunction
from qloop.controller.store.rows import LINKED, TERMINAL, TRUNCATED, Log

ROUND = 120  # transitions; with episodes, a round ends with the episode in which it has had this many
LONGEST = 10 * ROUND
KEPT, NEEDED = 8, 4  # scores of good rounds to compare a new table with
FEWEST = 3  # rounds of each contender before the lead can change
FAR = 0.08  # of the spread of the costs


@dataclass
class Rounds:
    """Cuts a run into rounds and scores each: by cost a step or, where episodes can end early, an episode."""

    episodic: bool
    terminates: bool = False
    steps: int = 0
    cost: float = 0.0
    episodes: int = 0

    def add(self, cost: float, flags: int) -> float | None:
        """Count one tick. Returns the round's score if it ends here."""
        ended = flags & (TERMINAL | TRUNCATED) != 0
        self.terminates |= flags & TERMINAL != 0
        self.steps += flags & LINKED
        self.cost += cost
        self.episodes += ended
        if self.steps < (LONGEST if self.episodic and not ended else ROUND):
            return None
        score = self.cost / (max(1, self.episodes) if self.terminates else self.steps)
        self.steps, self.cost, self.episodes = 0, 0.0, 0
        return score


@dataclass
class Probation:
    """Decides when to go back to the last good table.

    A round falls short if it is worse than every recent good one by their spread. The last good table then has
    two rounds, one to undo the harm and one to be judged on. If it does no better, the device was to blame.
    """

    scores: list[float] = field(default_factory=list)
    good: QFunction | None = None
    trial: int = 0  # rounds left to the good table
    rollbacks: int = 0
    _bad: float = 0.0
    _blamed: QFunction | None = None

    def review(self, score: float, opener: QFunction | None, current: QFunction, latest: QFunction) -> QFunction:
        """The table to go on with, after a round that `opener` began and `current` ended."""
        on_trial, self.trial = self.trial, max(0, self.trial - 1)
        if self.trial:
            return current
        if len(self.scores) < NEEDED or score <= max(self.scores) + self._leeway:
            self.scores, self.good = [*self.scores[1 - KEPT :], score], opener or self.good
        elif self.good is not None and self.good is not current:
            self.trial, self._bad, self.rollbacks = 2, score, self.rollbacks + 1
            self._blamed = current
            return self.good
        else:
            self.scores = [score]
            if on_trial and score >= self._bad:
                return latest
        return latest if on_trial and latest is not self._blamed else current  # one that came meanwhile gets its turn

    def relax(self) -> None:
        """The device has changed, so a new table has only to avoid disaster."""
        self.trial = 0
        if self.scores:
            self.scores = [*self.scores[1 - KEPT :], max(self.scores) + 5 * max(self._leeway, abs(min(self.scores)))]

    @property
    def _leeway(self) -> float:
        return max(max(self.scores) - min(self.scores), 0.25 * abs(max(self.scores)))


TWIN, MEASURED, EXPLORING = range(3)  # whose round it is; the measured table's exploring is not scored


@dataclass
class Contest:
    """Shares rounds between the twin's table and the table of measured transitions.

    Each cycle has a round of exploring for the measured table, a round for whichever is behind, and ever more for
    the leader. The lead changes hands only on a difference that chance does not explain.
    """

    scores: list[list[float]] = field(default_factory=lambda: [[], []])
    leader: int = TWIN
    cycle: int = 0
    turn: int = 0

    def add(self, side: int, score: float, trifle: float) -> None:
        """The measured table also wins if it is surely no worse by more than a `trifle`, being right elsewhere too."""
        if side != EXPLORING:
            self.scores[side] = [*self.scores[side][1 - KEPT :], score]
        ahead, behind = self.scores[self.leader], self.scores[1 - self.leader]
        if min(len(ahead), len(behind)) >= FEWEST:
            chance = math.sqrt(variance(ahead) / len(ahead) + variance(behind) / len(behind))
            if fmean(ahead) - fmean(behind) > 2 * chance + (trifle if self.leader == MEASURED else -trifle):
                self.leader = 1 - self.leader

    @property
    def heard(self) -> bool:
        """Whether each has had the rounds to show what it can do."""
        return self.cycle >= KEPT

    def next_side(self) -> int:
        turn, self.turn = self.turn, self.turn + 1
        if self.turn >= 2 + max(1, self.cycle - KEPT // 2):
            self.cycle, self.turn = self.cycle + 1, 0
        return (EXPLORING, 1 - self.leader, self.leader)[min(turn, 2)]


def falls_far_short(recent: Log, least: float, most: float) -> bool:
    """Whether even the better steps of late cost far more than the least that a step has ever cost.

    A twin can fit every reading and still be wrong about where it has not been. "Far" is measured against the
    costs seen and those at the ends of the sensors' ranges, so that ripple about a setpoint never counts.
    """
    rig, costs = recent.rig, recent.cost[recent.transitions]
    if rig.cost_expression and len(costs):
        ends = np.repeat(recent.values[-1:], 2, axis=0)
        ends[:, : len(rig.sensors)] = np.array([sensor.ends for sensor in rig.sensors.values()]).T
        with np.errstate(all="ignore"):
            extremes = np.atleast_1d(rig.cost_expression.vectorised(rig.names)(list(ends.T)))
        most = extremes[np.isfinite(extremes)].max(initial=most)
    return len(costs) > 0 and bool(np.quantile(costs, 0.25) - least > FAR * (most - least))


def moved(recent: Log) -> bool:
    """Whether someone changed a setpoint that is usually still, which makes a round costly whatever the table."""
    still = (name for name, setpoint in recent.rig.setpoints.items() if setpoint.value is not None)
    return any(np.ptp(recent.column(name)) for name in still)
