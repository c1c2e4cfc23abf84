"""A service as plain data, for /api/rig and /api/status."""

import time
from typing import Any

from qloop.controller.rig.schema import Rig
from qloop.controller.service import SPANS
from qloop.controller.service.journal import Journal
from qloop.controller.service.supervisor import Supervisor
from qloop.controller.store.rows import Step


def describe_rig(rig: Rig) -> dict[str, Any]:
    def signal(name: str, **more: Any) -> dict[str, Any]:
        return {"unit": rig.unit(name), "range": rig.ends(name), **more}

    return {
        "name": rig.name,
        "period": rig.period,
        "spans": {name: rows * rig.period for name, rows in SPANS.items()},
        "sensors": {
            name: signal(name, goal=rig.tracked.get(name), limit=it.limit and it.limit.model_dump(exclude_none=True))
            for name, it in rig.sensors.items()
        },
        "setpoints": {name: signal(name) for name in rig.setpoints},
        "actuators": {name: signal(name, levels=it.levels, safe=it.safe) for name, it in rig.actuators.items()},
    }


def describe_state(it: Supervisor, journal: Journal) -> dict[str, Any]:
    rig, loop, settings, facts, connected = it.rig, it.loop, it.settings, it.store.facts, it.connected
    step = loop.step if loop else Step(())
    problems = {
        "stalled": it.vitals.stalled(loop) and "the loop has stopped answering",
        "tripped": it.trip,
        "disconnected": not connected and (it.fault or f"connecting to {it.connection.name}"),
    }
    problems = {state: cause for state, cause in problems.items() if cause}
    cost = step.cost if step.linked else None
    outputs = loop.actions.named(loop.gate.outputs) if loop else rig.spec.safe
    return {
        "run": str(it.store.path),
        "rig": rig.name,
        "method": facts["method"],
        "simulated": facts["simulated"],
        "state": next(iter(problems), "paused" if settings.mode == "paused" else "running"),
        "healthy": not problems,
        "problems": problems,
        "mode": settings.mode,
        "trip": it.trip,
        "steps": it.steps,
        "readings": dict.fromkeys(rig.sensors) | dict(zip(rig.sensors, step.values, strict=False)),
        "setpoints": settings.setpoints,
        "outputs": outputs if connected else dict.fromkeys(outputs),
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
