"""Learn to control a physical device by Q-learning. docs/python.md describes this API."""

import importlib
from typing import Any

# Names are imported on first use, so that `import qloop` and `qloop --help` are quick.
_HOMES = {
    "Device": "drivers.device",
    "DeviceError": "drivers.errors",
    "InputError": "drivers.errors",
    "Policy": "controller.policy",
    "QloopError": "drivers.errors",
    "Rig": "controller.rig.schema",
    "SafetyTrip": "drivers.errors",
    "clear_trip": "controller.status",
    "load_policy": "controller.policy",
    "load_rig": "controller.rig.load",
    "run": "controller.run",
    "status": "controller.status",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'qloop' has no attribute '{name}'")
    return getattr(importlib.import_module(f"qloop.{_HOMES[name]}"), name)
