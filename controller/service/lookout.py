"""Asking the twin what is to come, on the loop's thread, and only while someone wants to know."""

import threading
from typing import Any

from qloop.controller.service.supervisor import Supervisor
from qloop.controller.store.rows import Floats

WITHIN = 0.3  # seconds: a loop runs its errands ten times a second


class Lookout:
    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._asked: object = None  # in which circumstances
        self._answered = threading.Event()
        self._answer: tuple[int, Floats | None] = (0, None)

    def forecast(self) -> dict[str, Any]:
        """The readings expected at the end of each period to come, from when the run had so many `rows`."""
        it, loop = self._supervisor, self._supervisor.loop
        if loop and self._asked != (asked := (loop, it.store.count, it.settings)):
            self._asked = asked
            self._answered.clear()
            loop.post(self._look)
            self._answered.wait(WITHIN)
        rows, readings = self._answer
        columns = readings.T.tolist() if loop and readings is not None else []
        return {"rows": rows, "readings": dict(zip(it.rig.sensors, columns, strict=False))}

    def _look(self) -> None:
        self._answer = self._supervisor.store.count, self._supervisor.agent.forecast()
        self._answered.set()
