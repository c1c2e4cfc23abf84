"""Schedules as an editor needs them: the one in force, and what another would do."""

from typing import Any

from qloop.controller.policy.schedules import Schedules


def written(schedules: Schedules, name: str, value: float | None) -> dict[str, Any]:
    """A setpoint's schedule as `replace` takes it. With none, one that keeps its `value`, to start from."""
    follower = schedules.followers.get(name)
    setpoint = follower.setpoint if follower else schedules.rig.setpoints[name]
    keys = setpoint.model_dump(include={"ramp", "repeat", "within", "timezone"})
    return {"schedule": setpoint.schedule or [("0h", value)], **keys}


def preview(schedules: Schedules, name: str, **replacement: Any) -> dict[str, Any]:
    """The state that `replace` would give, with the points as read and their `times` in seconds. Nothing changes."""
    trial = Schedules(schedules.rig)
    trial.followers, trial.clock = schedules.followers, schedules.clock
    trial.replace(name, **replacement)
    follower = trial.followers[name]
    return follower.state() | {"schedule": follower.schedule.points, "times": follower.schedule.seconds}
