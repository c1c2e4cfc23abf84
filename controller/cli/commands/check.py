from typing import Annotated, Any

import typer

from qloop.controller.cli import options
from qloop.drivers.errors import DeviceError, InputError


def command(
    rig: options.RigArgument,
    port: options.PortOption = None,
    move: Annotated[
        list[str] | None, typer.Option(metavar="NAME=LEVEL", help="Hold an actuator at a level, and see what answers.")
    ] = None,
    length: Annotated[str | None, typer.Option("--for", help="How long to move it [default: 12 periods].")] = None,
    settings: options.SetOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Test the link, names, readings and timing. Nothing moves unless --move is given."""
    seconds = None if length is None else options.parse_duration(length)
    levels = {name: _level(name, text) for name, text in options.assignments(move, "--move").items()}
    with options.aside():
        checked = options.rig_from(rig, settings)
        from qloop.controller.runtime.check import check

        result = check(checked, port, move=levels, seconds=seconds)
    options.show(result, as_json, _describe)
    if not result["ok"]:
        raise typer.Exit(DeviceError.exit_status)


def _level(name: str, text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise InputError(f"--move {name}={text}: the level is a number, as in --move {name}=50") from None


def _describe(result: dict[str, Any]) -> str:
    width = max(len(finding["topic"]) for finding in result["findings"])
    lines = []
    for finding in result["findings"]:
        lines.append(f"{finding['verdict']:<8} {finding['topic']:<{width}}  {finding['text']}")
        if finding["cure"]:
            lines.append(f"{'':<{width + 11}}Cure: {finding['cure']}")
    return "\n".join([*lines, "Ready to run." if result["ok"] else "Not ready to run."])
