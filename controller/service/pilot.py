"""The pilot of a service, which hands the choice to whoever the mode names."""

from collections import deque
from collections.abc import Callable, Mapping

from qloop.controller.learning.greedy import Greedy
from qloop.controller.learning.learner import Pilot, Values
from qloop.controller.log import FIRST, LINKED
from qloop.controller.session import Session

WARM_ROWS = 200  # that a frozen policy's filters are run over before it takes control


class ModePilot(Pilot):
    """The learner sees only the ticks of learn mode: it would take any others for the work of its own table."""

    def __init__(self, session: Session, on_tick: Callable[[], None]) -> None:
        self._session, self._learner, self._on_tick = session, session.learner, on_tick
        self._mode = "learn"
        self._action = self._learner.actions.safe
        self._greedy = Greedy(session.rig, self._learner.freeze())  # warms its kernels before any output is driven
        self._recent: deque[Values] = deque(maxlen=WARM_ROWS)
        self._resuming = False

    def switch(self, mode: str, outputs: Mapping[str, float]) -> None:
        """Call it between steps, on the loop's thread."""
        session, actions = self._session, self._learner.actions
        self._action = actions.nearest(list(outputs.values()))
        if mode == self._mode:
            return
        if self._mode == "learn":
            session.snapshot()
        session.store.set_learning(mode == "learn")
        if mode == "learn":
            self._learner.restart()
            self._resuming = True
        elif mode == "hold":
            self._greedy = Greedy(session.rig, self._learner.freeze())
            for values in self._recent:
                self._greedy.choose(values, actions.all)
        self._mode = mode

    def restart(self) -> None:
        self._recent.clear()
        self._learner.restart()
        self._greedy.restart()

    def choose(self, values: Values, allowed: int) -> int:
        self._recent.append(values)
        if self._mode == "learn":
            return self._learner.choose(values, allowed)
        return self._greedy.choose(values, allowed) if self._mode == "hold" else self._action

    def learn(self, cost: float, action: int, flags: int) -> None:
        self._on_tick()
        if self._mode == "learn":
            if self._resuming:
                cost, flags, self._resuming = 0.0, flags & ~LINKED | FIRST, False
            self._learner.learn(cost, action, flags)
