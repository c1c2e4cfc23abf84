"""What an operator can change while the service runs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from qloop.controller.rig.schema import Rig
from qloop.controller.rig.setpoints import check_setpoints
from qloop.controller.service import MODES
from qloop.drivers.errors import InputError, suggest


@dataclass(frozen=True)
class Settings:
    mode: str
    setpoints: Mapping[str, float]  # a schedule, if there is one, goes before these
    outputs: Mapping[str, float]  # of manual mode; the safe ones in any other

    @classmethod
    def resume(cls, rig: Rig, stored: Mapping[str, Any]) -> Self:
        """A stored setpoint holds unless the rig has since been given another value. Manual outputs start safe."""
        setpoints = {}
        for name, setpoint in rig.setpoints.items():
            if setpoint.schedule:
                continue
            edited = setpoint.value not in (None, stored.get("rig", {}).get(name))
            value = setpoint.value if edited else stored.get("setpoints", {}).get(name)
            if value is None:
                raise InputError(
                    f"setpoints.{name}: a service needs a value to hold; add value = ... or a schedule to "
                    f"[setpoints.{name}], or give --set setpoints.{name}.value={sum(rig.ends(name)) / 2:g}"
                )
            setpoints[name] = value
        check_setpoints(rig, setpoints)
        return cls(stored.get("mode", "learn"), setpoints, rig.spec.safe)

    def to_store(self, rig: Rig) -> dict[str, Any]:
        values = {name: setpoint.value for name, setpoint in rig.setpoints.items()}
        return {"mode": self.mode, "setpoints": dict(self.setpoints), "rig": values}

    def changed(self, rig: Rig, mode: str | None, setpoints: Mapping[str, float], outputs: Mapping[str, float]) -> Self:
        mode = self.mode if mode is None else mode
        if mode not in MODES:
            raise InputError(f"unknown mode {mode!r:.40}; {suggest(mode, MODES)}")
        check_setpoints(rig, setpoints)
        for name, output in outputs.items():
            if name not in rig.actuators:
                raise InputError(f"unknown actuator {name!r:.40}; {suggest(name, rig.actuators)}")
            if not (it := rig.actuators[name]).takes(output):
                ends, levels = "{:g} to {:g}".format(*rig.ends(name)), ", ".join(f"{level:g}" for level in it.levels)
                cause = f"is outside its range, {ends}" if it.range else f"is not a level; choose from {levels}"
                raise InputError(f"{name} = {output:g} {cause}")
        if outputs and mode != "manual":
            raise InputError(f"the mode is {mode}; change it to manual to set outputs")
        held = {**self.outputs, **outputs} if mode == "manual" else rig.spec.safe
        return type(self)(mode, {**self.setpoints, **setpoints}, held)
