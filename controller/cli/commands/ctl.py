import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from qloop.controller.cli import options
from qloop.controller.results.summary import duration, score
from qloop.controller.service import SCHEDULE_ACTIONS
from qloop.drivers.errors import InputError, suggest

if TYPE_CHECKING:
    from qloop.controller.service.client import ServiceClient

ACTIONS = ("status", "learn", "hold", "manual", "pause", "stop", "set", "schedule", "clear", "link")


def command(
    service: Annotated[str, typer.Argument(metavar="RUN", help="A run that is being served, or a service's URL.")],
    action: Annotated[str, typer.Argument(metavar="[ACTION]", help=", ".join(ACTIONS) + ".")] = "status",
    values: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[NAME=VALUE]...",
            help="Setpoints for set; outputs for manual. For schedule: NAME=FILE or NAME=POINTS, "
            f"or one of {', '.join(SCHEDULE_ACTIONS)} and a NAME.",
        ),
    ] = None,
    ramp: Annotated[bool, typer.Option("--ramp", help="A new schedule has straight lines between its points.")] = False,
    repeat: Annotated[str | None, typer.Option(metavar="TIME", help="It begins again after this, like 24h.")] = None,
    keep_place: Annotated[bool, typer.Option("--keep-place", help="It goes on from where the old one is.")] = False,
    token_file: Annotated[Path | None, typer.Option(help="The token, for a URL [default: RUN/token].")] = None,
    as_json: options.JsonOption = False,
) -> None:
    """Ask or tell a running service: its status, mode, setpoints and schedules, or a link that unlocks its page."""
    from qloop.controller.service.client import ServiceClient

    if action not in ACTIONS:
        raise InputError(f"unknown action {action!r}; {suggest(action, ACTIONS)}")
    keys = {key: it for key, it in {"ramp": ramp, "repeat": repeat, "keep_place": keep_place}.items() if it}
    if keys and not (action == "schedule" and values and "=" in values[0]):
        raise InputError("--ramp, --repeat and --keep-place go with a new schedule, as in: schedule target=firing.csv")
    given = options.assignments(None if action == "schedule" else values, action)
    numbers = {name: _number(name, text) for name, text in given.items()}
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
        case "schedule":
            status = _schedule(client, values or [], keys)
        case "pause" | "stop":
            status = client.stop()
        case "clear":
            status = client.clear()
        case _:
            status = client.status()
    options.show(status, as_json, _describe)


def _schedule(client: "ServiceClient", words: list[str], keys: dict[str, Any]) -> dict[str, Any]:
    from qloop.controller.rig.load import parse_value

    match words:
        case []:
            return client.status()
        case [word] if "=" in word:
            name, _, text = word.partition("=")
            points = parse_value(text)
            return client.schedule(name, points if isinstance(points, list) else text, **keys)
        case [action, name] if action in SCHEDULE_ACTIONS:
            return client.steer(name, action)
        case [action] if action in SCHEDULE_ACTIONS:
            if len(names := list(client.status()["schedules"])) != 1:
                raise InputError(f"name the setpoint: {', '.join(names)}" if names else "no setpoint has a schedule")
            return client.steer(names[0], action)
    raise InputError(f"schedule takes one NAME=FILE or NAME=POINTS, or one of {', '.join(SCHEDULE_ACTIONS)} and a NAME")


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
    lines += [f"  schedule   {name} {_place(it)}" for name, it in status["schedules"].items()]
    to_go = f", about {status['remaining']:,} steps to go" if status["remaining"] else ""
    lately = f"; lately {score(status['lately'], status['units'])}" if status["lately"] else ""
    lines.append(f"  phase      {status['phase']}{to_go}{lately}")
    troubles = status["problems"] | status["warnings"] | {f"{name} held": it for name, it in status["held"].items()}
    return "\n".join(lines + [f"{name.upper()}: {cause}" for name, cause in troubles.items()])


def _place(schedule: dict[str, Any]) -> str:
    if schedule["paused"] or schedule["waiting"]:
        return "is paused" if schedule["paused"] else "waits for the reading to arrive"
    point = schedule["next"]
    return f"will be {point['value']:g} in {duration(point['in'])}" if point else "has ended"
