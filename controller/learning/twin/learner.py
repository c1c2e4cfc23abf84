"""The `twin` method: fit a model to the log, learn Q from it off the tick, and swap the table in whole."""

import dataclasses
import math
from functools import lru_cache, partial
from typing import Any

import numpy as np

from qloop.controller.learning.learner import Learner
from qloop.controller.learning.replay.learner import ReplayLearner
from qloop.controller.learning.twin.families import family_name, make_family
from qloop.controller.learning.twin.family import Family, Plan
from qloop.controller.learning.twin.history import History
from qloop.controller.learning.twin.planner import Planner, Swap
from qloop.controller.learning.twin.referee import (
    MEASURED,
    ROUND,
    TWIN,
    Contest,
    Probation,
    Rounds,
    falls_far_short,
    moved,
)
from qloop.controller.policy.greedy import Greedy
from qloop.controller.policy.qfunction import Axis, Filters, QFunction, Table
from qloop.controller.rig.actions import Values, to_bits
from qloop.controller.rig.schema import Rig
from qloop.controller.store.arrays import Arrays, from_text, nest, to_text, unnest
from qloop.controller.store.rows import FIRST, HEAD, LINKED, Log, Step

WARM_ROWS = 300  # that a new table's filters are run over before it takes control
GIVE_UP = 1000  # transitions with no twin, after which measured transitions alone decide
DOUBT_AFTER, DOUBTS = 1500, 3  # transitions, and then poor rounds in a row, before a twin that fits is challenged
TRIFLE = 1e-6  # of the spread of the costs
FAIR = 5  # exploring actions in a round, beyond which it says little about the table


class TwinLearner(Learner):
    """Once the twin proves wrong, a `replay` learner joins it, and takes over if it does better on the device."""

    def __init__(self, rig: Rig, seed: int) -> None:
        super().__init__(rig, seed)
        self.measured: ReplayLearner | None = None
        self.family = make_family(rig, seed)
        self.default_steps = self.family.default_steps
        self.plan: Plan | None = None  # the latest, whose table may have been rolled back
        self.prior: Arrays | None = None
        self._history = History(rig, self.family.window)
        self._greedy: Greedy | None = None  # in control
        self._rival: Greedy | None = None  # the measured table, frozen for its round
        self._costs = (math.inf, -math.inf)  # the least and the most of any step
        self._opener: QFunction | None = None  # in control when this round began
        self._rounds = Rounds(rig.episode is not None or rig.cost_expression is None)
        self._probation, self._contest = Probation(), Contest()
        self._steps = self._planned_rows = self._side = self._explored = self._doubts = 0
        self._due = self.family.interval(0)
        self._planner = Planner(self._failed)
        self._heeded = -1  # the flags that `measured` is shown: it missed the step before it joined
        self._first, self._inputs = FIRST, Values()
        Greedy(rig, self.freeze())  # warms the kernels of a table yet to come

    def prepare(self, realtime: bool) -> None:
        if self.measured:
            self.measured.prepare(realtime)
        if realtime and not self._planner.realtime:
            self._planner.leave_the_tick()
            self._planner.start(partial(_rehearse, self.rig), lambda result: lambda: None)

    def close(self) -> None:
        self._planner.close()

    def restart(self) -> None:
        self._first = FIRST
        self.family.restart()
        for agent in filter(None, (self.measured, self._greedy, self._rival)):
            agent.restart()

    def choose(self, values: Values, allowed: int) -> Values:
        self._inputs = values[: -len(self.rig.actuators)]
        best = self._greedy.best(values, allowed) if self._greedy else self.actions.safe
        action = self.family.explore(values, allowed, self._steps, self.plan, self._greedy, best)
        self._explored += action != best
        if self.measured is None:
            return self.actions.values[action]
        if self._side != TWIN and self._greedy:  # what the twin knows of the limits still holds
            allowed = allowed & to_bits(self._greedy.preferred) or allowed
        curious = self.measured.choose(values, allowed)
        if self._side == TWIN:
            return self.actions.values[action]
        return self._rival.choose(values, allowed) if self._rival else curious

    def learn(self, step: Step, outputs: Values) -> None:
        cost, flags = step.cost, step.flags
        if self.measured:
            self.measured.learn(Step.from_flags(step.values, cost, flags & self._heeded), outputs)
            self._heeded = -1
        self._history.add(flags | self._first, cost, self._inputs + outputs)
        self._first = 0
        self._steps += flags & LINKED
        if (score := self._rounds.add(cost, flags)) is not None:
            self._end_round(score)
        self._planner.collect()
        if self._steps >= self._due and not self._planner.busy:
            self.consolidate()

    def absorb(self, log: Log) -> None:
        # A restart hands over the last row that the snapshot has, to link the next one to.
        overlap = np.array_equal(self._history.last(1).data[:, len(HEAD) :], log.data[:1, len(HEAD) :])
        self._history.extend(log.data[int(overlap) :])
        self._steps += len(log.transitions)
        if self.measured:
            self.measured.absorb(log)

    def adopt(self, twin: Arrays) -> None:
        self.prior = twin
        self.consolidate()

    def consolidate(self) -> None:
        """Check the twin against the rows since last time, and fit and solve again if its family sees fit."""
        history = self._history
        log, rows = history.last(), history.count
        job = (self.rig, self.seed, log, self._steps, min(rows - self._planned_rows, len(log)), self.plan, self.prior)
        self._planned_rows, self._due = rows, self._steps + max(1, self.family.interval(self._steps))

        def finish(result: tuple[Plan | None, bool]) -> Swap:
            plan, changed = result
            return partial(self._take, plan, self._warmed(plan.function, log) if plan and changed else None, rows)

        self._planner.start(partial(_plan, *job), finish)

    def freeze(self) -> QFunction:
        if self.measured and self._measured_wins:
            return self.measured.freeze()
        if self._greedy:
            return self._greedy.function
        # With nothing learned, the safe action is the best.
        name, q = self.rig.names[0], np.ones((1, self.actions.count))
        q[0, self.actions.safe] = 0.0
        return QFunction(Filters(), (Table((Axis(name, name, np.zeros(0)),), tuple(self.rig.actuators), q),))

    def snapshot(self) -> Arrays:
        plan = self.plan
        state = {
            "family": family_name(self.rig),
            "steps": self._steps,
            "due": self._due,
            "unplanned": self._history.count - self._planned_rows,
            "doubts": self._doubts,
            "costs": self._costs,
            "rollbacks": self._probation.rollbacks,
            "terminates": self._rounds.terminates,
            "scores": self._probation.scores,
            "contest": dataclasses.asdict(self._contest),
            "plan": plan and {"wrong": plan.wrong, "facts": plan.facts},
        }
        arrays: Arrays = {"state": to_text(state), "history": self._history.last().data}
        arrays |= nest("measured", self.measured.snapshot() if self.measured else {}) | nest("prior", self.prior or {})
        if plan and self._greedy:
            arrays |= nest("twin", plan.twin) | nest("table", self._greedy.function.to_arrays())
        return arrays

    def restore(self, arrays: Arrays) -> None:
        state = from_text(arrays["state"])
        if measured := unnest("measured", arrays):
            self.measured = _replay(self.rig, self.seed, measured)
        self._history.extend(arrays["history"])
        self._steps, self._due, self._contest = state["steps"], state["due"], Contest(**state["contest"])
        self._planned_rows, self._rounds.terminates = self._history.count - state["unplanned"], state["terminates"]
        self._probation = Probation(state["scores"], rollbacks=state["rollbacks"])
        self._doubts, self._costs = state["doubts"], tuple(state["costs"])
        self.prior = unnest("prior", arrays) or None
        if state["plan"]:
            self.plan = Plan(unnest("twin", arrays), QFunction.from_arrays(unnest("table", arrays)), **state["plan"])
            self._greedy, self._probation.good = Greedy(self.rig, self.plan.function), self.plan.function

    def describe(self) -> dict[str, Any]:
        facts = dict(self.plan.facts) if self.plan else {}
        notes = list(facts.pop("notes", [] if self.plan else ["There is no twin yet: the device is being probed."]))
        wrong = bool(self.plan and self.plan.wrong)
        if wrong:
            notes.append("The twin is wrong about fresh readings, so it competes with a table of measured transitions.")
        elif self._doubts >= DOUBTS:
            notes.append("The twin's policy costs far more than the best steps seen, so measured transitions compete.")
        if self._measured_wins:
            notes.append("Measured transitions win: the policy is theirs, not the twin's.")
        if rollbacks := self._probation.rollbacks:
            notes.append(f"New tables rolled back for doing worse: {rollbacks}.")
        policy = "measured" if self._measured_wins else "twin" if self._greedy else "safe"
        return {"twin": facts, "twin_wrong": wrong, "policy": policy, "rollbacks": rollbacks, "notes": notes}

    @property
    def _contested(self) -> bool:
        if self.plan is None:
            return self._steps > GIVE_UP
        return self.plan.wrong or self._doubts >= DOUBTS or self._contest.leader == MEASURED

    @property
    def _measured_wins(self) -> bool:
        return self.measured is not None and self._contested and (self.plan is None or self._contest.leader == MEASURED)

    def _warmed(self, function: QFunction, log: Log) -> Greedy:
        greedy = Greedy(self.rig, function)
        greedy.follow(log[-WARM_ROWS - 1 :], skip=int(len(log) > WARM_ROWS))
        return greedy

    def _take(self, plan: Plan | None, greedy: Greedy | None, rows: int) -> None:
        """Take up a plan made from the first `rows` rows, and its table if that is new."""
        if plan is not None:
            self._swap_in(plan, greedy, rows)
        if self._contested and self.measured is None:
            job = partial(_measure, self.rig, self.seed, self._history.last())
            self._planner.start(job, lambda arrays: partial(self._enlist, _replay(self.rig, self.seed, arrays)))

    def _enlist(self, measured: ReplayLearner) -> None:
        measured.prepare(self._planner.realtime)
        self.measured, self._heeded = measured, ~LINKED

    def _swap_in(self, plan: Plan, greedy: Greedy | None, rows: int) -> None:
        if plan.wrong and not (self.plan and self.plan.wrong):
            self.announce("twin", "fresh readings contradict the twin")
        if plan.drifted:
            self.announce("drift", "the device has changed; older transitions count for less")
            self._probation.relax()
        self.plan = plan
        if greedy and not self._probation.trial:
            greedy.follow(self._history.last(self._history.count - rows + 1), skip=1)
            self._greedy = greedy

    def _end_round(self, score: float) -> None:
        leader, recent = self._contest.leader, self._history.last(ROUND)
        costs = recent.cost[recent.transitions]
        self._costs = least, most = float(costs.min(initial=self._costs[0])), float(costs.max(initial=self._costs[1]))
        if self._side == TWIN and (self._doubts < DOUBTS or self._contest.heard):
            self._doubts = self._doubts + 1 if self._steps > DOUBT_AFTER and falls_far_short(recent, least, most) else 0
        contest = self.measured is not None and self._contested
        if contest:
            # With no reset between rounds, the start of one is spent undoing the last.
            settled = score if self._rounds.episodic else float(costs[len(costs) // 4 :].mean())
            self._contest.add(self._side, settled, TRIFLE * (most - least))
        elif self._greedy and self.plan and self._side == TWIN and self._explored <= FAIR and not moved(recent):
            function = self._probation.review(score, self._opener, self._greedy.function, self.plan.function)
            if function is not self._greedy.function:
                self._greedy = self._warmed(function, self._history.last(WARM_ROWS + 1))
                if self._probation.trial:
                    self.announce("rollback", f"a new table scored {score:.4g}; back to the last good one")
        if leader != self._contest.leader:
            self.announce("twin", "the twin's table leads again" if leader else "measured transitions win")
        self._side = self._contest.next_side() if contest else TWIN
        if contest and self._side == TWIN and self.plan is None:
            self._side = MEASURED
        self._rival = self._warmed(self.measured.freeze(), recent) if self.measured and self._side == MEASURED else None
        self._opener, self._explored = self._greedy.function if self._greedy else None, 0

    def _failed(self, error: Exception) -> None:
        cause = str(error).strip().partition("\n")[0]
        self.announce("planner", f"planning failed, and the table stays as it is: {type(error).__name__}: {cause}")


def _plan(
    rig: Rig, seed: int, log: Log, steps: int, fresh: int, previous: Plan | None, prior: Arrays | None
) -> tuple[Plan | None, bool]:
    """The next plan, and whether its table is new."""
    plan = _family(rig.model_dump_json(exclude_defaults=True), seed).plan(log, steps, fresh, previous, prior)
    if plan and not all(table.finite for table in plan.function.tables):
        raise ArithmeticError("the new table is not finite")
    return plan, plan is not None and (previous is None or plan.function is not previous.function)


@lru_cache(maxsize=1)
def _family(rig: str, seed: int) -> Family:
    """Most plans only check the twin, which takes less time than studying the rig afresh."""
    return make_family(Rig.model_validate_json(rig), seed)


def _measure(rig: Rig, seed: int, log: Log) -> Arrays:
    """What `replay` learns from a log. Doing this off the tick also compiles its kernels there."""
    learner = ReplayLearner(rig, seed)
    learner.absorb(log)
    return learner.snapshot()


def _replay(rig: Rig, seed: int, snapshot: Arrays) -> ReplayLearner:
    learner = ReplayLearner(rig, seed)
    learner.restore(snapshot)
    return learner


def _rehearse(rig: Rig) -> None:
    """Have the worker import what it will need."""
    make_family(rig, 0)
