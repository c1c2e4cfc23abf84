"""From what a user names (a file, a built-in rig or gym:ID) to a checked rig."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from qloop.controller.rig.schema import Rig, Setpoint
from qloop.drivers.errors import InputError, suggest

MAX_BYTES = 1_000_000
BUILTIN = Path(__file__).with_name("builtin")

RigSource = Rig | str | os.PathLike[str]


def builtin_names() -> list[str]:
    return sorted(path.stem for path in BUILTIN.glob("*.toml"))


def load_rig(source: RigSource, overrides: Mapping[str, Any] | None = None) -> Rig:
    """Read and check a rig. `overrides` replaces keys by dotted name, as in {"learning.method": "online"}."""
    if isinstance(source, Rig):
        if not overrides:
            return source
        where, table = source.name, source.model_dump(exclude_defaults=True)
    elif (where := os.fspath(source)).startswith("gym:"):
        from qloop.controller.rig.from_gym import gym_table

        given: dict[str, Any] = {}
        for key, value in (overrides or {}).items():
            _override(given, key, value)
        params = given["sim"].get("params") if isinstance(given.get("sim"), dict) else None
        table = gym_table(where.removeprefix("gym:"), params if isinstance(params, dict) else None)
    else:
        table = _read(where)
    for key, value in (overrides or {}).items():
        _override(table, key, value)
    try:
        return Rig.model_validate(table)
    except ValidationError as error:
        raise InputError(f"{where}: {explain(error)}") from None


def scheduled(rig: Rig, name: str, schedule: Any, keys: Mapping[str, Any]) -> Setpoint:
    """A rig's setpoint with another schedule, checked."""
    own = rig.setpoints[name].model_dump(include={"unit", "range", "within", "timezone"})
    try:
        setpoint = Setpoint.model_validate({**own, **keys, "schedule": schedule})
        rig.check_schedule(name, setpoint)
    except ValidationError as error:
        raise InputError(f"{name}: {explain(error)}") from None
    except ValueError as error:
        raise InputError(f"{name}: {error}") from None
    return setpoint


def parse_value(text: str) -> Any:
    """A value from a command line: TOML if it is that, otherwise the text itself."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except (tomllib.TOMLDecodeError, RecursionError):
        return text


def _read(where: str) -> dict[str, Any]:
    path = Path(where)
    if not path.is_file() and where in builtin_names():
        path = BUILTIN / f"{where}.toml"
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{where}: a rig file is at most {MAX_BYTES:,} bytes; is this the right file?")
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        nearby = [*builtin_names(), *map(str, path.parent.glob("*.toml"))]
        raise InputError(f"{where}: no such rig file or built-in rig; {suggest(where, nearby)}") from None
    except OSError as error:
        raise InputError(f"{where}: cannot read the rig file: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{where}: the file is not UTF-8 text; save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise InputError(
            f'{where}: not valid TOML: {error}. Text goes in straight "quotes"; numbers look like 2.5'
        ) from None
    return {"name": path.stem} | table | {"folder": path.resolve().parent}


def _override(table: dict[str, Any], key: str, value: Any) -> None:
    *parents, last = key.split(".")
    for parent in parents:
        if table.get(parent) is None:
            table[parent] = {}
        table = table[parent]
        if not isinstance(table, dict):
            raise InputError(f"cannot set {key}: '{parent}' is a value, not a table")
    table[last] = value


def explain(error: ValidationError) -> str:
    problem = error.errors()[0]
    place = [str(part) for part in problem["loc"] if part != "[key]"]
    match problem["type"]:
        case "unknown_key":
            place.append(problem["ctx"]["key"])
            cause = problem["msg"]
            if len(place) > 1 and place[-1] in Rig.model_fields:
                cause = "this key belongs at the top of the file, above the first [table]"
        case "missing":
            cause = "this is required; add it"
        case "value_error":
            cause = str(problem["ctx"]["error"])
        case "literal_error":
            choices = [choice.strip("'") for choice in problem["ctx"]["expected"].replace(" or", ",").split(", ")]
            cause = f"{problem['input']!r:.60} is not known; {suggest(str(problem['input']), choices)}"
        case _:
            wanted = problem["msg"].replace("Input should", "it should").replace("tuple", "list")
            cause = f"{wanted}, not {problem['input']!r:.60}"
    return f"{'.'.join(place)}: {cause}" if place else cause
