"""The serial ports of this machine, found without opening any: opening one reboots whatever is on it."""

import os
from collections import Counter
from typing import Any

from serial.tools.list_ports import comports

# By vendor, or by vendor and product. A TCLab comes with one of several boards.
KNOWN = {
    (0x2341, 0x8036): "an Arduino Leonardo, as in a TCLab",
    (0x16D0, 0x0613): "an Uno clone, as in some TCLabs",
    (0x1A86, 0x7523): "a CH340 adapter, as on Arduino clones and some TCLabs",
    (0x2341, None): "an Arduino",
    (0x2A03, None): "an Arduino",
    (0x2E8A, None): "a Raspberry Pi Pico",
    (0x303A, None): "an ESP32",
}


def list_ports() -> list[dict[str, Any]]:
    """USB ports first. `name` is the one to put in a rig: if possible, one that survives being plugged in again."""
    found = sorted(comports(), key=lambda it: (it.vid is None, it))
    models = Counter((it.vid, it.pid) for it in found)
    units = Counter((it.vid, it.pid, it.serial_number) for it in found)
    ports = []
    for it in found:
        usb = None if it.vid is None else f"usb:{it.vid:04x}:{it.pid:04x}"
        if usb and it.serial_number and units[it.vid, it.pid, it.serial_number] == 1:
            name = f"{usb}:{it.serial_number}"
        else:
            name = usb if usb and models[it.vid, it.pid] == 1 else it.device
        ports.append(
            {
                "port": it.device,
                "name": name,
                "description": "" if it.description == "n/a" else it.description,
                "looks_like": KNOWN.get((it.vid or 0, it.pid)) or KNOWN.get((it.vid or 0, None)),
                "allowed": os.name == "nt" or os.access(it.device, os.R_OK | os.W_OK),
            }
        )
    return ports
