"""Solvers that see only transitions drawn from the MDP."""

from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from pydantic import ValidationError

from qloop.controller.kernels.jit import kernel
from qloop.controller.learning.entries import ENTRY, FIXED, Record, Records, make_scheme
from qloop.controller.learning.update import step_size
from qloop.controller.rig.load import explain
from qloop.controller.rig.options import UpdateOptions
from qloop.controller.solvers import sampling as kernels
from qloop.controller.solvers.solution import Path, Solution, as_costs, chances
from qloop.drivers.errors import InputError, suggest
from qloop.sim.mdp import MDP, Floats, distribution

Options = TypeVar("Options", bound=UpdateOptions)

SAMPLINGS = ("asynchronous", "synchronous", "trajectory")
BATCH = 16384  # transitions for which random numbers are drawn at once
MOST_RECORDED = 50_000_000  # numbers in a path


def q_learning(
    mdp: MDP,
    steps: int = 1_000_000,
    *,
    sampling: str = "asynchronous",
    frequencies: ArrayLike | None = None,
    horizon: int = 1000,
    policy: ArrayLike | None = None,
    improve_every: int | None = None,
    initial: ArrayLike | None = None,
    record: int = 0,
    seed: int = 0,
    **options: Any,
) -> Solution:
    """Model-free Q-learning on `steps` transitions. `options` are those of the `online` method.

    An "asynchronous" `sampling` draws pairs at random, evenly or by `frequencies`; a "synchronous"
    one updates them all at once; a "trajectory" follows the chain, for at most `horizon` steps from each start.
    With a `policy` this is TD evaluation. With `improve_every` it is optimistic policy iteration: the policy being
    evaluated becomes the greedy one after so many transitions. `record` keeps that many iterates in `path`.
    """
    if sampling not in SAMPLINGS:
        raise InputError(f"sampling {sampling!r} is not known; {suggest(sampling, SAMPLINGS)}")
    if min(steps, record, seed) < 0 or horizon < 1 or (improve_every is not None and improve_every < 1):
        raise InputError("steps, record and seed must be 0 or more, and horizon and improve_every at least 1")
    if record * mdp.allowed.size > MOST_RECORDED:
        raise InputError(f"{record:,} iterates would hold over {MOST_RECORDED:,} numbers; record fewer")
    if frequencies is not None and sampling != "asynchronous":
        raise InputError('frequencies are for sampling = "asynchronous"')
    evaluates = policy is not None or improve_every is not None
    chosen = checked(UpdateOptions, {"rule": "sarsa"} | options if evaluates else options)
    if evaluates and "sarsa" not in chosen.rule:
        raise InputError('a policy is evaluated by rule "sarsa", which is TD(0), or "expected-sarsa"')
    if chosen.rule == "watkins" and sampling != "trajectory":
        raise InputError('traces run back along a path; give rule "watkins" sampling = "trajectory"')
    if improve_every and sampling == "trajectory":
        raise InputError("a greedy trajectory would not visit every pair; give improve_every another sampling")

    run = _Run(mdp, make_scheme(chosen, mdp.discount)[0], sampling, frequencies, horizon, seed)
    run.table["q"] = np.where(mdp.allowed, as_costs(mdp, initial), 0.0)
    target = None if policy is None else chances(mdp, policy)
    if evaluates:
        run.follow(chances(mdp, run.costs().argmin(axis=1)) if target is None else target)
    # The iterates are kept at the start, at the end, and evenly between on a logarithmic scale.
    between = np.geomspace(run.pairs.size, max(steps, 1), max(0, record - 2), endpoint=False).astype(int).tolist()
    marks = sorted({0, steps, *(mark for mark in between if mark < steps)})
    points, due = {}, improve_every or steps + 1
    for mark in marks:
        while run.done < mark:
            run.advance(min(mark, due) - run.done)
            if improve_every and run.done >= due:
                run.follow(np.eye(mdp.actions)[run.costs().argmin(axis=1)])
                due = run.done + improve_every
        if record:
            points[run.done] = _clock(run.table, run.scheme) / run.pairs.size, mdp.sign * run.costs()
    path = Path(np.array(list(points)), *map(np.array, zip(*points.values(), strict=True))) if record else None
    visits = run.table["visits"].copy()
    return Solution(mdp, mdp.sign * run.costs(), run.done, visits, path, None if improve_every else target)


def td_evaluation(mdp: MDP, policy: ArrayLike, steps: int = 1_000_000, **more: Any) -> Solution:
    """The Q of a fixed policy by TD(0). It takes the arguments of `q_learning`."""
    return q_learning(mdp, steps, policy=policy, **more)


def checked(kind: type[Options], options: dict[str, Any]) -> Options:
    try:
        return kind.model_validate(options)
    except ValidationError as error:
        raise InputError(explain(error)) from None


class _Run:
    """A table, and the stream of transitions that updates it. How the stream is cut up makes no difference."""

    def __init__(
        self, mdp: MDP, scheme: Record, sampling: str, frequencies: ArrayLike | None, horizon: int, seed: int
    ) -> None:
        self.table = np.zeros(mdp.allowed.shape, ENTRY)
        self.table["allowed"] = mdp.allowed
        self.scheme, self.pairs, self.done = scheme, np.flatnonzero(mdp.allowed), 0
        self._ahead = self.table.copy() if sampling == "synchronous" else self.table
        self._mdp, self._sampling, self._horizon, self._outcomes = mdp, sampling, horizon, kernels.outcomes_of(mdp)
        self._starts = np.cumsum(mdp.start)
        self._order, self._uniform = np.random.default_rng(seed).spawn(2)
        self._shares = None if frequencies is None else pair_shares(mdp, frequencies).ravel()
        self._queue = self.pairs[:0]

    def costs(self) -> Floats:
        return np.where(self._mdp.allowed, self.table["q"], np.inf)

    def follow(self, policy: Floats) -> None:
        self.scheme["exploration"] = FIXED
        self.table["chance"] = self._ahead["chance"] = policy

    def advance(self, most: int) -> None:
        """Learn from some transitions: at most so many, except that a synchronous sweep is always finished."""
        count, table, scheme = min(most, BATCH), self.table, self.scheme
        if self._sampling == "trajectory":
            kernels.along_paths(
                table, scheme, self._outcomes, self._starts, self._horizon, self._uniform.random((count, 4))
            )
        elif self._sampling == "synchronous":
            count = max(1, count // self.pairs.size) * self.pairs.size
            kernels.in_sweeps(table, self._ahead, scheme, self._outcomes, self.pairs, self._uniform.random((count, 2)))
        else:
            if not self._queue.size:
                self._queue = self._draw_pairs()
            pairs, self._queue = self._queue[:count], self._queue[count:]
            count = len(pairs)
            kernels.at_pairs(table, table, scheme, self._outcomes, pairs, self._uniform.random((count, 2)))
        self.done += count

    def _draw_pairs(self) -> Records:
        count = max(BATCH, self.pairs.size)
        if self._shares is None:
            return self.pairs[self._order.integers(self.pairs.size, size=count)]
        return self._order.choice(len(self._shares), count, p=self._shares)


def pair_shares(mdp: MDP, frequencies: ArrayLike) -> Floats:
    """How often each allowed pair is visited, summing to one."""
    shape = mdp.allowed.shape
    return distribution("frequencies", distribution("frequencies", frequencies, shape) * mdp.allowed, shape)


@kernel
def _clock(table: Records, scheme: Record) -> float:
    """The sum of all the step sizes so far."""
    total = running = 0.0
    n = 0
    for visits in np.sort(np.array([entry.visits for entry in table.ravel()])):
        while n < visits:
            n += 1
            running += step_size(scheme, float(n))
        total += running
    return total
