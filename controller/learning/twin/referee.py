"""Judging controllers by what they cost on the device, a round at a time."""

from dataclasses import dataclass, field

from qloop.controller.learning.qfunction import QFunction
from qloop.controller.log import LINKED, TERMINAL, TRUNCATED

ROUND = 120  # transitions; with episodes, a round ends with the episode in which it has had this many
LONGEST = 10 * ROUND
KEPT, NEEDED = 8, 4  # scores of good rounds to compare a new table with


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

    def review(self, score: float, opener: QFunction | None, current: QFunction, latest: QFunction) -> QFunction:
        """The table to go on with, after a round that `opener` began and `current` ended."""
        on_trial, self.trial = self.trial, max(0, self.trial - 1)
        if self.trial:
            return current
        if len(self.scores) < NEEDED or score <= max(self.scores) + self._leeway:
            self.scores, self.good = [*self.scores[1 - KEPT :], score], opener or self.good
        elif self.good is not None and self.good is not current:
            self.trial, self._bad, self.rollbacks = 2, score, self.rollbacks + 1
            return self.good
        else:
            self.scores = [score]
            return latest if on_trial and score >= self._bad else current
        return current

    def relax(self) -> None:
        """The device has changed, so a new table has only to avoid disaster."""
        self.trial = 0
        if self.scores:
            self.scores = [*self.scores[1 - KEPT :], max(self.scores) + 5 * max(self._leeway, abs(min(self.scores)))]

    @property
    def _leeway(self) -> float:
        return max(max(self.scores) - min(self.scores), 0.25 * abs(max(self.scores)))


@dataclass
class Contest:
    """Shares rounds between the twin's table (0) and the table of measured transitions (1).

    The measured table learns slowly and only where it goes, so it keeps a share however far behind it is. The
    twin learns from any round, so once behind it is tried ever more rarely.
    """

    scores: list[float] = field(default_factory=lambda: [0.0, 0.0])
    rounds: list[int] = field(default_factory=lambda: [0, 0])

    @property
    def leader(self) -> int:
        return int(min(self.rounds) >= 3 and self.scores[1] < self.scores[0])

    def add(self, side: int, score: float) -> None:
        self.rounds[side] += 1
        self.scores[side] += (score - self.scores[side]) * max(1 / self.rounds[side], 0.15)

    def next_side(self) -> int:
        twin, measured = self.rounds
        if self.leader:
            return int(twin >= 2 * measured**0.5)
        return int(measured < min(twin, 3 + twin / 4))
