import math
from pathlib import Path
from typing import Annotated, Any

import typer

from qloop.controller.cli import options
from qloop.controller.results.summary import duration
from qloop.drivers.errors import InputError, suggest

ACTIONS = ("status", "learn", "hold", "manual", "pause", "stop", "set", "clear", "link")


def command(
    service: Annotated[str, typer.Argument(metavar="RUN", help="A run that is being served, or a service's URL.")],
    action: Annotated[str, typer.Argument(metavar="[ACTION]", help=", ".join(ACTIONS) + ".")] = "status",
    values: Annotated[
        list[str] | None, typer.Argument(metavar="[NAME=VALUE]...", help="Setpoints for set; outputs for manual.")
    ] = None,
    token_file: Annotated[Path | None, typer.Option(help="The token, for a URL [default: RUN/token].")] = None,
    as_json: options.JsonOption = False,
) -> None:
    """Ask or tell a running service: its status, its mode, its setpoints, or a link that unlocks its page."""
    from qloop.controller.service.client import ServiceClient

    if action not in ACTIONS:
        raise InputError(f"unknown action {action!r}; {suggest(action, ACTIONS)}")
    numbers = {name: _number(name, text) for name, text in options.assignments(values, action).items()}
    if action != "manual" and bool(numbers) != (action == "set"):
        raise InputError(f"{action} takes no values" if numbers else "say what to set, as in: set target=45")
    client = ServiceClient(service, token_file)
    match action:
        case "link":
            options.show({"link": client.link}, as_json, lambda _: client.link)
            return
        case "learn" | "hold" | "manual":
            status = client.mode(action, numbers)
        case "set":
            status = client.setpoints(numbers)
        case "pause" | "stop":
            status = client.stop()
        case "clear":
            status = client.clear()
        case _:
            status = client.status()
    options.show(status, as_json, _describe)


def _number(name: str, text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise InputError(f"{name}={text}: give a finite number, like 45 or 42.5")
    return number


def _describe(status: dict[str, Any]) -> str:
    source = "simulated " if status["simulated"] else ""
    state = status["state"] if status["state"] == status["mode"] else f"{status['state']}, in {status['mode']} mode"
    lines = [f"{status['rig']}: {state}; {status['steps']:,} {source}steps; up for {duration(status['uptime'])}"]
    for part in ("readings", "setpoints", "outputs", *["manual"] * (status["mode"] == "manual")):
        shown = [
            f"{name} {it:.4g} {status['units'][name]}".rstrip() for name, it in status[part].items() if it is not None
        ]
        lines += [f"  {part:<10} {', '.join(shown)}"] if shown else []
    troubles = status["problems"] | {"not recording": status["disk"]["error"], "past a limit": status["past_limit"]}
    return "\n".join(lines + [f"{name.upper()}: {cause}" for name, cause in troubles.items() if cause])
