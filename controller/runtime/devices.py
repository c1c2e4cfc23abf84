"""Which device a rig runs on: its hardware or its simulator."""

from collections.abc import Callable

from qloop.controller.rig.schema import Rig
from qloop.controller.safety.limits import require_limits
from qloop.drivers.connect import connect
from qloop.drivers.device import Device
from qloop.drivers.errors import DeviceError, InputError
from qloop.drivers.plugins import is_reference
from qloop.sim.device import SimDevice
from qloop.sim.plant import Plant
from qloop.sim.plants import make_plant

Say = Callable[[str], None]


def with_port(rig: Rig, port: str | None) -> Rig:
    if port == "":
        raise InputError("the port's name is empty; name a port, or use --sim")
    return rig.model_copy(update={"device": rig.device.model_copy(update={"port": port})}) if port else rig


def names_hardware(rig: Rig) -> bool:
    return rig.device.port is not None or is_reference(rig.device.driver)


def plant_of(rig: Rig) -> Plant:
    """A new plant, as the rig's [sim] describes it."""
    if rig.sim is None:
        raise InputError(
            f"{rig.name}: the rig has no [sim] and no port is named; give --port, "
            'or add [sim] with plant = "file.py:Class" or twin = "RUN"'
        )
    if rig.sim.twin is not None:
        from qloop.controller.runtime.stored_twin import twin_plant

        return twin_plant(rig.folder / rig.sim.twin)
    return make_plant(str(rig.sim.plant), rig.sim.params, rig.folder)


def open_simulator(rig: Rig, seed: int = 0) -> Device:
    if rig.sim and rig.environment:
        from qloop.sim.gym_device import GymDevice

        return GymDevice(rig.spec, rig.environment, rig.sim.params, seed)
    return SimDevice(rig.spec, plant_of(rig), seed)


def open_device(
    rig: Rig, *, sim: bool = False, port: str | None = None, seed: int = 0, say: Say = lambda text: None
) -> Device:
    """The hardware if a port is named and `sim` is not asked for, else the simulator. `say` hears which."""
    if sim and port:
        raise InputError("give either --sim or --port, not both")
    rig = with_port(rig, port)
    if sim:
        return open_simulator(rig, seed)
    if not names_hardware(rig):
        device = open_simulator(rig, seed)
        if isinstance(device, SimDevice):
            from serial.tools.list_ports import comports

            seen = ", ".join(found.device for found in comports()) or "none"
            say(f"No port is named, so this runs on the simulator. Serial ports seen: {seen}.")
        return device
    if rig.device.driver != "serial" and not is_reference(rig.device.driver):
        require_limits(rig)  # only our own protocol has virtual boards, which need none
    try:
        return connect(rig.spec)
    except DeviceError as error:
        if rig.device.fallback != "sim":
            raise
        say(f'{error}\nThe rig says fallback = "sim", so this runs on the simulator.')
        return open_simulator(rig, seed)
