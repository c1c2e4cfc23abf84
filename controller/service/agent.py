"""The agent of a service, which hands the choice to whoever the mode names."""

from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import replace

from qloop.controller.policy.agent import Agent
from qloop.controller.policy.lookahead import agent_of
from qloop.controller.rig.actions import Values
from qloop.controller.rig.setpoints import Outlook
from qloop.controller.runtime.session import Session
from qloop.controller.service.progress import Score, has_policy
from qloop.controller.store.rows import Floats, Step

WARM_ROWS = 200  # that a frozen policy's filters are run over before it takes control


class ModeAgent(Agent):
    """The learner sees only the ticks of learn mode: it would take any others for the work of its own table."""

    def __init__(self, session: Session, on_tick: Callable[[], None]) -> None:
        self._session, self._learner, self._on_tick = session, session.learner, on_tick
        self._mode = "learn"
        self.score = Score(session.rig)
        self.held: dict[str, str] = {}  # why an actuator did not get the output wanted, at the last tick
        self._chooser: Agent | None = self._learner  # None while the outputs are the operator's, or safe
        self._manual = self._wanted = tuple(session.rig.spec.safe.values())
        self._frozen = agent_of(session.rig, self._learner.freeze())  # warms its kernels before any output is driven
        self._recent: deque[Values] = deque(maxlen=WARM_ROWS)
        self._resuming = False
        self._outlook: Outlook | None = None

    def switch(self, mode: str, outputs: Mapping[str, float]) -> None:
        """Call it between steps, on the loop's thread."""
        session, actions = self._session, self._learner.actions
        if (mode, manual := tuple(outputs.values())) != (self._mode, self._manual):
            self._manual, self.held = manual, {}
        if mode == self._mode:
            return
        if self._mode == "learn":
            session.snapshot()
        session.store.set_mode(mode)
        self._chooser = None
        if mode == "learn":
            self._learner.restart()
            self._chooser, self._resuming = self._learner, True
        elif mode == "hold" and has_policy(session.store.facts):
            self._chooser = self._frozen = agent_of(session.rig, self._learner.freeze())
            if self._outlook:
                self._frozen.foresee(self._outlook)
            for values in self._recent:
                self._frozen.choose(values, actions.all)
        if not self._chooser:
            self.score.steps.clear()
        self._mode = mode

    def foresee(self, outlook: Outlook) -> None:
        self._outlook = outlook
        self._learner.foresee(outlook)
        self._frozen.foresee(outlook)

    def restart(self) -> None:
        self._recent.clear()
        self._learner.restart()
        self._frozen.restart()

    def choose(self, values: Values, allowed: int) -> Values:
        self._recent.append(values)
        self._wanted = self._chooser.choose(values, allowed) if self._chooser else self._manual
        return self._wanted

    def skip(self, outputs: Values) -> None:
        if self._chooser:
            self._chooser.skip(outputs)

    def forecast(self) -> Floats | None:
        return self._chooser.forecast() if self._chooser else None

    def learn(self, step: Step, outputs: Values) -> None:
        self._on_tick()
        self.held = {} if outputs == self._wanted else self._session.gate.why(self._wanted)
        if self._chooser:
            self.score.steps.append(step)
        if self._mode == "learn":
            if self._resuming:
                step, self._resuming = replace(step, cost=0.0, linked=False, first=True), False
            self._learner.learn(step, outputs)
