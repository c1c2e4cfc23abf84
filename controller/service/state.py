"""A service as plain data, for /api/rig and /api/status."""

import math
import time
from typing import Any

import numpy as np

from qloop.controller.rig.schema import Rig
from qloop.controller.service.journal import Journal
from qloop.controller.service.progress import LATELY, has_policy, remaining
from qloop.controller.service.supervisor import Supervisor
from qloop.controller.store.rows import Step

PASSING = {  # kinds of event, and what to say of the last
    "false reading": "{}; check the sensor and its wiring",
    "limit": "{}, which held the outputs back",
    "glitch": "a step was lost: {}",
    "ramp": "{}",
}


def describe_rig(rig: Rig) -> dict[str, Any]:
    def signal(name: str, **more: Any) -> dict[str, Any]:
        return {"unit": rig.unit(name), "range": rig.ends(name), **more}

    return {
        "name": rig.name,
        "period": rig.period,
        "sensors": {
            name: signal(
                name,
                discrete=it.discrete,
                goal=rig.tracked.get(name),
                band=_fixed_band(rig, name),
                limit=it.limit and it.limit.model_dump(exclude_none=True),
            )
            for name, it in rig.sensors.items()
        },
        "setpoints": {name: signal(name, permitted=rig.permitted(name)) for name in rig.setpoints},
        "actuators": {
            name: signal(name, levels=it.levels, continuous=bool(it.range), safe=it.safe)
            for name, it in rig.actuators.items()
        },
    }


def describe_state(it: Supervisor, journal: Journal) -> dict[str, Any]:
    rig, loop, settings, facts, connected = it.rig, it.loop, it.settings, it.store.facts, it.connected
    rows, device, speed = it.store.count, it.device, it.connection.speed
    step = loop.step if loop else Step(())
    problems = {
        "stalled": it.vitals.stalled(loop) and "the loop has stopped answering",
        "tripped": it.trip,
        "disconnected": not connected and (it.fault or f"connecting to {it.connection.name}"),
        "deleted": it.store.trouble and it.store.gone and f"{it.store.trouble}; control goes on, but nothing is kept",
    }
    problems = {state: cause for state, cause in problems.items() if cause}
    cost = step.cost if step.linked else None
    tripped = journal.last.get("trip")
    return {
        "run": str(it.store.path),
        "rig": rig.name,
        "method": facts["method"],
        "simulated": facts["simulated"],
        "state": next(iter(problems), "paused" if settings.mode == "paused" else "running"),
        "healthy": not problems,
        "problems": problems,
        "warnings": _warnings(it, journal, step),
        "mode": settings.mode,
        "pending": it.pending,
        "trip": it.trip,
        "tripped_at": tripped.wall if it.trip and tripped else None,
        "phase": facts["learner"].get("phase", "learning"),
        "has_policy": has_policy(facts),
        "remaining": remaining(facts, rows),
        "lately": it.agent.score.describe(),
        "steps": it.steps,
        "rows": rows,
        "speed": speed if speed < math.inf else None,
        "readings": dict.fromkeys(rig.sensors) | dict(zip(rig.sensors, step.values, strict=False)),
        "setpoints": it.setpoints,
        "schedules": it.session.schedules.state(),
        "outputs": dict(device.confirmed) if connected and device else dict.fromkeys(rig.actuators),
        "held": _held(it, step) if connected else {},
        "manual": settings.outputs,
        "units": {name: rig.unit(name) for name in rig.names},
        **({"cost": cost} if rig.cost is not None else {"reward": cost and -cost}),
        "past_limit": loop.gate.remark if loop and step.limited else None,
        "false_reading": loop.gate.remark if loop and step.false_reading else None,
        "link": {
            "connected": connected,
            "port": it.connection.name,
            "identity": it.connection.identity,
            "stranger": it.connection.stranger,
            "reconnects": max(0, it.connections - 1),
        },
        "disk": {"error": it.store.trouble, "steps": facts["totals"]["steps"], "lost_rows": it.store.lost},
        "overruns": facts.get("overruns", 0) + (loop.overruns if loop and it.driving else 0),
        "lateness": it.vitals.lateness(),
        "uptime": time.monotonic() - it.vitals.started,
        "learner": facts["learner"],
        "events": dict(journal.counts),
        "recent": list(journal.recent),
    }


def _fixed_band(rig: Rig, sensor: str) -> tuple[float, float] | None:
    """Its band, unless it has none or setpoints move it."""
    if sensor not in rig.bands:
        return None
    extremes = np.reshape([rig.ends(name) for name in rig.setpoints], (-1, 2)).T
    return rig.bands[sensor] if np.allclose(np.transpose(rig.band(sensor, extremes)), rig.bands[sensor]) else None


def _held(it: Supervisor, step: Step) -> dict[str, str]:
    """Why each actuator that does not have the output wanted is held back."""
    cause = "it has tripped" if it.trip else "false readings" if step.false_reading and it.driving else None
    return dict.fromkeys(it.rig.actuators, cause) if cause else it.agent.held


def _warnings(it: Supervisor, journal: Journal, step: Step) -> dict[str, str]:
    """What is amiss though control goes on. What comes and goes is told for a while, or nobody would see it."""
    loop, warnings, since = it.loop, {}, it.store.count - LATELY
    for kind, words in PASSING.items():
        if (event := journal.last.get(kind)) and event.row > since and not it.trip:
            warnings[kind] = words.format(event.message)
    if loop and step.limited and not it.trip:
        warnings["limit"] = f"{loop.gate.remark}, so only outputs that do not push it further are allowed"
    if step.doubted and it.driving and (event := journal.last.get("sensor check")):
        warnings["sensor check"] = event.message
    if it.store.trouble and not it.store.gone:
        warnings["disk"] = f"control goes on, but qloop {it.store.trouble}; free some space"
    return warnings
