"""The tclab driver: a Temperature Control Lab with its stock firmware, as a ready-made text device."""

import re
from collections.abc import Mapping
from dataclasses import replace

from qloop.drivers.errors import DeviceError, Glitch
from qloop.drivers.spec import ActuatorSpec, DeviceSpec
from qloop.drivers.text.checks import HEATERS
from qloop.drivers.text.device import TextDevice
from qloop.drivers.transport.instrument import Raw


class TCLabDevice(TextDevice):
    """A heater that the rig does not name is held off, and `params` P1 and P2 are sent with every action.

    Both heaters are read back with every reading, which is the only sign that the board has rebooted.
    """

    cure = (
        "check that this is a TCLab with its stock firmware (before 1.2.3 it needs device.baud = 9600; "
        'with qloop\'s firmware it needs driver = "serial")'
    )

    def __init__(self, spec: DeviceSpec) -> None:
        named = {it.channel or name for name, it in spec.actuators.items()}
        fixed = spec.options.params | {heater: 0 for heater in HEATERS if heater not in named}
        self._fixed = {f"fixed {channel}": float(value) for channel, value in fixed.items()}
        held = {
            f"fixed {channel}": ActuatorSpec(channel=channel, levels=(value,), safe=value)
            for channel, value in fixed.items()
        }
        sensors = {name: it.model_copy(update={"query": it.channel or name}) for name, it in spec.sensors.items()}
        actuators = {name: _commanded(it, it.channel or name) for name, it in (held | dict(spec.actuators)).items()}
        options = spec.options.model_copy(update={"identify": "VER", "identity": "*TCLab*"})
        super().__init__(replace(spec, options=options, sensors=sensors, actuators=actuators))

    def act(self, outputs: Mapping[str, float]) -> None:
        super().act({**outputs, **self._fixed})

    def _prepare(self) -> None:
        if re.search(r"(?<![\d.])1\.0", self.identity):  # R1, R2, P1 and P2 came with 1.1
            self._checks = {}
            for cap in self.spec.options.params:
                self._blurt(self._raw_safe)
                raise DeviceError(
                    f"{self.port.name}: {self.identity} has fixed caps on its heaters, and no {cap}; "
                    f"remove device.params.{cap} and lower the heater's outputs instead, or flash firmware 1.1 or later"
                )
        super()._prepare()

    def _read(self, in_force: Raw) -> Raw:
        readings = super()._read(in_force)
        if not self._checks:  # the version serves as a full stop instead
            self._send("VER")
            if (line := self._next_line(self._looked + self.timeout)) != self.identity:
                raise Glitch(f"the board answered 'VER' with {line!r:.80}; above 100 °C it cuts the heaters out")
        return readings


def _commanded(actuator: ActuatorSpec, channel: str) -> ActuatorSpec:
    query = f"R{channel[1]}" if channel in HEATERS else None
    return actuator.model_copy(update={"command": f"{channel} {{value}}", "ack": "{value}", "query": query})
