from typing import Any

from qloop.controller.cli import options


def command(as_json: options.JsonOption = False) -> None:
    """List the serial ports, without opening any."""
    from qloop.drivers.transport.discover import list_ports

    options.show({"ports": list_ports()}, as_json, _describe)


def _describe(result: dict[str, Any]) -> str:
    lines = []
    for port in result["ports"]:
        lines.append("  ".join(filter(None, (port["port"], port["description"]))))
        if port["looks_like"]:
            lines.append(f"  looks like {port['looks_like']}")
        if port["name"] != port["port"]:
            lines.append(f"  wherever it is plugged in: --port {port['name']}")
        if not port["allowed"]:
            lines.append("  you may not open it; join the group that owns it (on Debian: dialout) and log in again")
    return "\n".join(lines) or (
        "No serial ports. Plug the device in with a cable that carries data, not only power; "
        "or try `qloop board heater` for a virtual one."
    )
