"""The agent of a service, which hands the choice to whoever the mode names."""

from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import replace

from qloop.controller.policy.agent import Agent
from qloop.controller.policy.lookahead import agent_of
from qloop.controller.rig.actions import Values
from qloop.controller.rig.setpoints import Outlook
from qloop.controller.runtime.session import Session
from qloop.controller.store.rows import Step

WARM_ROWS = 200  # that a frozen policy's filters are run over before it takes control


class ModeAgent(Agent):
    """The learner sees only the ticks of learn mode: it would take any others for the work of its own table."""

    def __init__(self, session: Session, on_tick: Callable[[], None]) -> None:
        self._session, self._learner, self._on_tick = session, session.learner, on_tick
        self._mode = "learn"
        self._manual = tuple(session.rig.spec.safe.values())
        self._greedy = agent_of(session.rig, self._learner.freeze())  # warms its kernels before any output is driven
        self._recent: deque[Values] = deque(maxlen=WARM_ROWS)
        self._resuming = False
        self._outlook: Outlook | None = None

    def switch(self, mode: str, outputs: Mapping[str, float]) -> None:
        """Call it between steps, on the loop's thread."""
        session, actions = self._session, self._learner.actions
        self._manual = tuple(outputs.values())
        if mode == self._mode:
            return
        if self._mode == "learn":
            session.snapshot()
        session.store.set_mode(mode)
        if mode == "learn":
            self._learner.restart()
            self._resuming = True
        elif mode == "hold":
            self._greedy = agent_of(session.rig, self._learner.freeze())
            if self._outlook:
                self._greedy.foresee(self._outlook)
            for values in self._recent:
                self._greedy.choose(values, actions.all)
        self._mode = mode

    def foresee(self, outlook: Outlook) -> None:
        self._outlook = outlook
        self._learner.foresee(outlook)
        self._greedy.foresee(outlook)

    def restart(self) -> None:
        self._recent.clear()
        self._learner.restart()
        self._greedy.restart()

    def choose(self, values: Values, allowed: int) -> Values:
        self._recent.append(values)
        if self._mode == "learn":
            return self._learner.choose(values, allowed)
        return self._greedy.choose(values, allowed) if self._mode == "hold" else self._manual

    def learn(self, step: Step, outputs: Values) -> None:
        self._on_tick()
        if self._mode == "learn":
            if self._resuming:
                step, self._resuming = replace(step, cost=0.0, linked=False, first=True), False
            self._learner.learn(step, outputs)
