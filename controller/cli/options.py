"""Arguments and options that several commands share, and how results are printed."""

import contextlib
import json
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from qloop.drivers.errors import InputError

if TYPE_CHECKING:
    from qloop.controller.rig.schema import Rig

RigArgument = Annotated[str, typer.Argument(metavar="RIG", help="A rig file, a built-in name or gym:ID.")]
RunArgument = Annotated[Path, typer.Argument(metavar="RUN", help="A run's folder.")]
SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a key of the rig; repeatable."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else on stdout.")]
SimOption = Annotated[bool, typer.Option("--sim", help="Use the rig's simulator.")]
PortOption = Annotated[str | None, typer.Option("--port", help="A path, COM3, usb:VID:PID or a pyserial URL.")]
SeedOption = Annotated[int, typer.Option("--seed", min=0, help="The same seed repeats a simulation exactly.")]
PriorOption = Annotated[
    Path | None, typer.Option(metavar="RUN", help="Start from this run's twin, until measurements overrule it.")
]

_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_SPAN = r"(\d+(?:\.\d+)?) *(s|min|m|h|d) *"


def assignments(texts: list[str] | None, option: str = "--set") -> dict[str, str]:
    """KEY=VALUE options as a dict."""
    parts = [text.partition("=") for text in texts or ()]
    for key, equals, _ in parts:
        if not equals:
            raise InputError(f"{option} {key}: write it as KEY=VALUE")
    return {key.strip(): value.strip() for key, _, value in parts}


def rig_from(source: str, settings: list[str] | None) -> "Rig":
    from qloop.controller.rig.load import load_rig, parse_value

    return load_rig(source, {key: parse_value(value) for key, value in assignments(settings).items()})


def parse_duration(text: str) -> float:
    """Seconds, from 90s, 30m, 1h30m or 2d."""
    if not re.fullmatch(f"(?:{_SPAN})+", text.strip()):
        raise InputError(f"{text!r} is not a length of time; write it with a unit, like 90s, 30m, 1h30m or 2d")
    return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_SPAN, text))


def say(text: str) -> None:
    """A remark for the user, beside the result."""
    print(text, file=sys.stderr)


def aside() -> contextlib.AbstractContextManager[object]:
    """Send what users' own code prints to stderr, so that stdout holds only the result."""
    return contextlib.redirect_stdout(sys.stderr)


def show(result: dict[str, Any], as_json: bool, describe: Callable[[dict[str, Any]], str]) -> None:
    """Print a command's result. Control characters in a rig's or a board's text do not reach the terminal."""
    if as_json:
        print(json.dumps(result))
    else:
        print(re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", "?", describe(result)))
