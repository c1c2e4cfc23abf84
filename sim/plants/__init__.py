"""The built-in plants, and users' own."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from qloop.drivers.errors import InputError, suggest
from qloop.drivers.plugins import is_reference, load_class
from qloop.sim.plant import Plant
from qloop.sim.plants.cartpole import CartPole
from qloop.sim.plants.fermenter import Fermenter
from qloop.sim.plants.heater import Heater
from qloop.sim.plants.hotend import HotEnd
from qloop.sim.plants.kiln import Kiln
from qloop.sim.plants.pendulum import Pendulum
from qloop.sim.plants.room import Room
from qloop.sim.plants.tank import Tank

PLANTS = {
    "heater": Heater,
    "tank": Tank,
    "pendulum": Pendulum,
    "cartpole": CartPole,
    "kiln": Kiln,
    "fermenter": Fermenter,
    "hotend": HotEnd,
    "room": Room,
}


def make_plant(name: str, params: Mapping[str, Any], folder: Path) -> Plant:
    """Build a built-in plant, or "file.py:Class" relative to `folder`."""
    if not is_reference(name) and name not in PLANTS:
        raise InputError(f"unknown plant '{name}'; {suggest(name, PLANTS)} Your own is \"file.py:Class\".")
    build = PLANTS.get(name) or load_class(name, folder)
    for method in ("reset", "step", "read"):
        if not hasattr(build, method):
            raise InputError(f"plant '{name}' has no {method}(); it needs reset(rng), step(outputs, dt), read()")
    try:
        plant: Plant = build(**params)
    except Exception as error:
        raise InputError(f"plant '{name}' cannot be built with params = {dict(params)}: {error}") from error
    return plant
