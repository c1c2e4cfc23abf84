"""The `twin` method: plan on a model of the log, off the tick, and correct Q by every measured transition."""

import importlib
from functools import partial
from typing import Any

import numpy as np

from qloop.controller.learning.bellman import sample_target
from qloop.controller.learning.learner import Learner
from qloop.controller.learning.twin.correction import Correction
from qloop.controller.learning.twin.history import History
from qloop.controller.learning.twin.mechanics.explore import MechanismExplorer
from qloop.controller.learning.twin.planned import Plan
from qloop.controller.learning.twin.planner import Planner, Swap
from qloop.controller.model.twin import Twin
from qloop.controller.policy.greedy import Greedy
from qloop.controller.policy.lookahead import Lookahead, agent_of, warm_up
from qloop.controller.policy.qfunction import Axis, Filters, QFunction, Table
from qloop.controller.rig.actions import Values
from qloop.controller.rig.schema import Rig
from qloop.controller.rig.setpoints import Outlook
from qloop.controller.store.arrays import Arrays, from_text, nest, to_text, unnest
from qloop.controller.store.rows import FIRST, HEAD, Floats, Log, Step

WINDOW = 4000  # rows that a twin is fitted to, which bounds the time that it takes
WARM_ROWS = 300  # that a new policy's estimator is run over before it takes control
COURSE = 512  # periods of coming setpoints that a policy is rehearsed on
SOONEST, LATEST = 20, 240  # transitions between plans; within those, a quarter of all so far


class TwinLearner(Learner):
    def __init__(self, rig: Rig, seed: int) -> None:
        super().__init__(rig, seed)
        # A device that sets its own task may hide its prize far from where it starts.
        self.default_steps = 720 if rig.cost_expression else 6000
        self.explorer = MechanismExplorer(rig, seed)
        self._history = History(rig, WINDOW)
        self._agent: Greedy | Lookahead | None = None  # in control
        self._correction: Correction | None = None
        self._prior: Twin | None = None
        self._facts: dict[str, Any] = {}
        self._planner = Planner(self._failed)
        self._steps, self._due, self._first = 0, SOONEST, FIRST
        self._outlook: Outlook | None = None

    def prepare(self, realtime: bool) -> None:
        if realtime and not self._planner.realtime:
            warm_up(self.rig)
            Greedy(self.rig, self.freeze())  # as will read the corrections,
            sample_target(0.0, 0.0, 0.0)  # and this learn them
            self._planner.leave_the_tick()
            self._planner.start(_warm_planning, lambda result: lambda: None)

    def close(self) -> None:
        self._planner.close()

    def foresee(self, outlook: Outlook) -> None:
        self._outlook = outlook
        if self._agent:
            self._agent.foresee(outlook)

    def restart(self) -> None:
        self._first = FIRST
        self.explorer.restart()
        if self._agent:
            self._agent.restart()

    def choose(self, values: Values, allowed: int) -> Values:
        agent = self._agent
        if isinstance(agent, Lookahead):
            agent.watch(values)
            return self.explorer.choose(values, allowed, partial(agent.best, allowed), self.twin)
        # A table, which an earlier release learned, stays in control until a new policy has beaten it.
        return agent.choose(values, allowed) if agent else self.explorer.choose(values, allowed, None, self.twin)

    def skip(self, outputs: Values) -> None:
        self._history.add_false(outputs)
        if self._agent:
            self._agent.skip(outputs)

    def forecast(self) -> Floats | None:
        return self._agent.forecast() if self._agent else None

    def learn(self, step: Step, outputs: Values) -> None:
        self._history.add(step.flags | self._first, step.cost, step.values[: -len(outputs)] + outputs)
        self._first = 0
        self._steps += step.linked
        self.explorer.learn(step, outputs)
        if self._correction:
            self._correction.learn(step, outputs)
        self._planner.collect()
        if self.explorer.wants_fit:
            self._due = self._steps
        if self._steps >= self._due and not self._planner.busy:
            self.consolidate()

    def absorb(self, log: Log) -> None:
        # A restart hands over the last row that the snapshot has, to link the next one to.
        overlap = np.array_equal(self._history.last(1).data[:, len(HEAD) :], log.data[:1, len(HEAD) :])
        self._history.extend(log.data[int(overlap) :])
        self._steps += len(log.transitions)
        self.explorer.absorb(log)

    def adopt(self, twin: Twin) -> None:
        self._prior = twin
        self.consolidate()

    def consolidate(self) -> None:
        log, rows = self._history.last(), self._history.count
        self._due = self._steps + min(max(SOONEST, self._steps // 4), LATEST)
        in_force = self._agent.function if self._agent else None
        course = self._course(log)

        def finish(plan: Plan) -> Swap:
            agent = agent_of(self.rig, plan.function) if plan.function else None
            if agent:
                agent.follow(log[-WARM_ROWS - 1 :], skip=int(len(log) > WARM_ROWS))
            return partial(self._take, plan, agent, rows)

        self._planner.start(partial(_plan, log, course, self.twin, in_force, self._prior), finish)

    def freeze(self) -> QFunction:
        if self._correction:
            return self._correction.corrected()
        if self._agent:
            return self._agent.function
        # With nothing learned, the safe action is the best.
        name, q = self.rig.names[0], np.ones((1, self.actions.count))
        q[0, self.actions.safe] = 0.0
        return QFunction(Filters(), (Table((Axis(name, name, np.zeros(0)),), tuple(self.rig.actuators), q),))

    def snapshot(self) -> Arrays:
        state = {"steps": self._steps, "due": self._due, "rows": self._history.count, "facts": self._facts}
        arrays: Arrays = {"state": to_text(state | {"explorer": self.explorer.to_data()})}
        arrays |= {key: to_text(it.to_data()) for key, it in (("twin", self.twin), ("prior", self._prior)) if it}
        arrays |= nest("table", self._agent.function.to_arrays() if self._agent else {})
        arrays |= nest("correction", self._correction.snapshot() if self._correction else {})
        return arrays | {"history": self._history.last().data}

    def restore(self, arrays: Arrays) -> None:
        state = from_text(arrays["state"])
        self._history.extend(arrays["history"], state.get("rows"))
        self._steps, self._due, self._facts = state["steps"], state["due"], state.get("facts", {})
        self.twin, self._prior = (
            Twin.from_data(from_text(arrays[key])) if key in arrays else None for key in ("twin", "prior")
        )
        if "explorer" in state:
            self.explorer.restore(state["explorer"])
        else:
            self.explorer.absorb(self._history.last())
            self._due = 0
        if table := unnest("table", arrays):
            self._seat(agent_of(self.rig, QFunction.from_arrays(table)))
        if self._correction and (learned := unnest("correction", arrays)):
            self._correction.restore(learned)

    def describe(self) -> dict[str, Any]:
        facts, phase = self._facts, self.explorer.phase if self._agent else "probing"
        notes = [*facts.get("notes", ["There is no twin yet: the device is being probed."]), *facts.get("verdict", [])]
        return {
            "phase": phase,
            "remaining": self.explorer.remaining,
            "twin": {"form": self.twin.form, "error": facts.get("error", {})} if self.twin else {},
            "policy": "twin" if self._agent else "safe",
            "notes": notes,
        }

    def _course(self, log: Log) -> Floats:
        """The setpoints of the coming periods. With no loop to ask, the log's last stand for them."""
        if self._outlook:
            return self._outlook(np.arange(COURSE))
        middles = [[sum(self.rig.ends(name)) / 2 for name in self.rig.setpoints]]
        return log.setpoints[-1:] if len(log) else np.array(middles)

    def _take(self, plan: Plan, agent: Greedy | Lookahead | None, rows: int) -> None:
        """Take up a plan made from the first `rows` rows, and its policy if that is new."""
        if plan.drifted:
            self.announce("drift", "the device has changed; older transitions count for less")
        self.twin, self._facts = plan.twin, self._facts | plan.facts
        if agent:
            agent.follow(self._history.last(self._history.count - rows + 1), skip=1)
            self._seat(agent)

    def _seat(self, agent: Greedy | Lookahead) -> None:
        self._agent = agent
        self._correction = Correction(self.rig, agent) if isinstance(agent, Lookahead) else None
        if self._outlook:
            agent.foresee(self._outlook)

    def _failed(self, error: Exception) -> None:
        cause = str(error).strip().partition("\n")[0]
        self.announce("planner", f"planning failed, and the policy stays as it is: {type(error).__name__}: {cause}")


def _warm_planning() -> None:
    importlib.import_module("qloop.controller.learning.twin.plan")


def _plan(log: Log, course: Floats, twin: Twin | None, in_force: QFunction | None, prior: Twin | None) -> Plan:
    """Planning needs scipy, which only the process that plans has to import."""
    from qloop.controller.learning.twin.plan import plan

    return plan(log, course, twin, in_force, prior)
