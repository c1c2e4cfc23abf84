"""Waiting, with safe outputs and the limits watched, for a device that cannot reset itself."""

import math
from collections.abc import Callable, Iterator

from qloop.controller.rig.actions import Actions, Values
from qloop.controller.rig.schema import Rig
from qloop.controller.rig.task import Task
from qloop.controller.runtime.question import Question
from qloop.controller.runtime.ticker import Ticker
from qloop.controller.safety.gate import Gate
from qloop.drivers.device import Device
from qloop.drivers.errors import DeviceError, Glitch, SafetyTrip

AGREEING = 2  # readings in a row, so that one false reading cannot start an episode


def await_ready(
    rig: Rig, task: Task, device: Device, ticker: Ticker, setpoints: Values, event: Callable[[str, str], None]
) -> None:
    """Ask the operator if the rig says to, then wait for `episode.ready`. Returns early if the loop stops."""
    episode, gate = task.episode, Gate(rig, Actions(rig))

    def watch(waiting: Callable[[], bool], within: float, failure: str) -> Iterator[Values | None]:
        """The readings of each tick, or None if they are false or past a limit."""
        ticks = Ticker(device, rig.period, lambda: ticker.attend() and waiting())
        deadline = ticks.due + within
        while ticks.attend():
            if ticks.due >= deadline + rig.period * (AGREEING - 1):
                raise DeviceError(f"{failure} within {within:g} s; check it, or raise episode.ready_within")
            try:
                if ticks.wait() < 0:
                    return
                shown = device.observe()
            except Glitch as glitch:
                event("glitch", str(glitch))
                device.act(rig.spec.safe)
                yield None
                continue
            readings = tuple(shown[name] for name in rig.sensors)
            believed = gate.inspect(readings, setpoints)
            began_outside = gate.limited and gate.contact  # waiting may never cure that, and the episode can
            if gate.trip and not began_outside:
                raise SafetyTrip(gate.trip)
            yield gate.readings if believed and (began_outside or not gate.limited) else None

    if episode.ask and not device.simulated:
        question = Question(episode.ask)
        event("waiting", f"for the operator: {episode.ask}")
        within = math.inf if question.on_terminal else episode.ready_within
        for _ in watch(question.unanswered, within, "episode.ask got no answer on standard input"):
            pass
    if task.ready:
        event("waiting", f"until {episode.ready}")
        agreeing, safe = 0, rig.spec.safe.values()
        for readings in watch(lambda: True, episode.ready_within, f"the device was not ready ({episode.ready})"):
            agreeing = agreeing + 1 if readings and task.ready((*readings, *setpoints, *safe)) else 0
            if agreeing == AGREEING:
                return
