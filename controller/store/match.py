"""Whether a run can be continued with a rig."""

from collections.abc import Iterator
from typing import Any

from qloop.controller.rig.schema import Rig


def continued(old: Rig, new: Rig) -> Rig:
    """The rig to continue a run with. A run of gym:ID that has levels where ID has a box keeps them."""
    unnamed = old.name == new.name == new.environment
    if not unnamed or list(old.actuators) != list(new.actuators):
        return new
    kept = {name: it for name, it in old.actuators.items() if it.listed and new.actuators[name].range == old.ends(name)}
    return new.model_copy(update={"actuators": new.actuators | kept}) if kept else new


def differences(old: Rig, new: Rig, simulated: bool) -> Iterator[str]:
    """What changed among the things that give the run's rows and table their meaning."""
    before, after = _meaning(old, simulated), _meaning(new, simulated)
    for name, setpoint in (*old.setpoints.items(), *new.setpoints.items()):
        if setpoint.schedule:  # whose range may come from its points, and they may change
            before[f"setpoints.{name}.range"] = after[f"setpoints.{name}.range"] = None
    for key in before | after:
        if before.get(key) != after.get(key):
            yield f"{key} was {_show(before.get(key))} and is now {_show(after.get(key))}"


def same_ends(old: Rig, new: Rig) -> bool:
    return [*map(old.ends, old.setpoints)] == [*map(new.ends, new.setpoints)]


def _meaning(rig: Rig, simulated: bool) -> dict[str, Any]:
    meaning: dict[str, Any] = {
        "period": rig.period,
        "sensors": list(rig.sensors),
        "actuators": list(rig.actuators),
        "setpoints": list(rig.setpoints),
        "cost": rig.cost and rig.cost.replace(" ", ""),
        "reward": rig.reward and rig.reward.replace(" ", ""),
        "episode.done": rig.episode and rig.episode.done,
        "state": [(name, it.model_dump(exclude_defaults=True)) for name, it in rig.state.items()] or None,
        "learning.method": rig.method,
        "learning.discount": rig.learning.discount,
        "sim.plant": rig.sim.plant if simulated and rig.sim else None,
    }
    for name, sensor in rig.sensors.items():
        meaning |= {f"sensors.{name}.{key}": getattr(sensor, key) for key in ("range", "values", "states", "wrap")}
    for name, actuator in rig.actuators.items():
        meaning[f"actuators.{name}.levels"] = actuator.listed
        meaning[f"actuators.{name}.range"] = actuator.range
        meaning[f"whether actuators.{name} has min_on, min_off or max_step"] = actuator.has_rate_or_dwell
    return meaning | {f"setpoints.{name}.range": rig.ends(name) for name in rig.setpoints}


def _show(value: Any) -> str:
    return "not set" if value is None else repr(list(value) if isinstance(value, tuple) else value)
