"""From what a user names (a file, a built-in rig or gym:ID) to a checked rig."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from qloop.controller.rig.schedule import BadPoint, Where, numbered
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
        rig = _with_files(table, where)
    except ValidationError as error:
        raise InputError(f"{where}: {explain(error)}") from None
    _refuse_far_limits(where, rig)
    return rig


def _refuse_far_limits(where: str, rig: Rig) -> None:
    """A limit over two ranges away is a slip of the pen. This is not the schema's, so that stored runs still open."""
    for name, sensor in rig.sensors.items():
        (low, high), reach = sensor.ends, 2 * (sensor.span or 1.0)
        for key, value in (("min", sensor.limit.min), ("max", sensor.limit.max)) if sensor.limit else ():
            if value is not None and not low - reach <= value <= high + reach:
                raise InputError(
                    f"{where}: sensors.{name}.limit.{key}: {value:g} is far outside the readings, {low:g} to {high:g}, "
                    "so it would guard nothing; correct it, or widen the range"
                )


def scheduled(rig: Rig, name: str, schedule: Any, keys: Mapping[str, Any]) -> Setpoint:
    """A rig's setpoint with another schedule, checked. It is points, or the contents of a CSV file."""
    table = {**rig.setpoints[name].model_dump(include={"unit", "range", "within", "timezone"}), **keys}
    where: Where = numbered
    if isinstance(schedule, str | bytes):
        from qloop.controller.rig.schedule_file import points_in

        schedule, where = points_in(schedule, name, rig.unit(name))
    try:
        setpoint = Setpoint.model_validate({**table, "schedule": schedule})
        rig.check_schedule(name, setpoint)
    except ValidationError as error:
        raise InputError(f"{name}: {explain(error, {name: where})}") from None
    except BadPoint as error:
        raise InputError(f"{name}: {error.told(where)}") from None
    return setpoint


def _with_files(table: dict[str, Any], source: str) -> Rig:
    """The rig, with the points of each schedule's file in place of its name, so that nothing needs the file again."""
    setpoints = table.get("setpoints")
    given = setpoints.items() if isinstance(setpoints, dict) else ()
    files = {name: it for name, it in given if isinstance(it, dict) and isinstance(it.get("schedule"), str)}
    if not files:
        return Rig.model_validate(table)
    from qloop.controller.rig.schedule_file import read_points  # which needs pandas, and that is slow to import

    # A file is read in the setpoint's unit, and it takes the rest of the rig to know that.
    bare = {name: {"unit": it.get("unit", ""), "value": 0.0} for name, it in files.items()}
    draft = Rig.model_validate(table | {"setpoints": table["setpoints"] | bare})
    filled, lines = {}, {}
    for name, setpoint in files.items():
        try:
            points, lines[name] = read_points(
                draft.folder / Path(setpoint["schedule"]).expanduser(), name, draft.unit(name)
            )
        except InputError as error:
            raise InputError(f"{source}: setpoints.{name}.schedule: {error}") from None
        filled[name] = setpoint | {"schedule": points}
    try:
        return Rig.model_validate(table | {"setpoints": table["setpoints"] | filled})
    except ValidationError as error:
        raise InputError(f"{source}: {explain(error, lines)}") from None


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
    text = ""
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_BYTES + 1)  # a pipe or a device has no size to ask for
        if len(text) > MAX_BYTES:
            raise InputError(f"{where}: a rig file is at most {MAX_BYTES:,} bytes; is this the right file?")
        table = tomllib.loads(text)
    except FileNotFoundError:
        nearby = [*builtin_names(), *map(str, path.parent.glob("*.toml"))]
        raise InputError(f"{where}: no such rig file or built-in rig; {suggest(where, nearby)}") from None
    except OSError as error:
        raise InputError(f"{where}: cannot read the rig file: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{where}: the file is not UTF-8 text; save it as UTF-8") from None
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        hint = 'Text goes in straight "quotes"; numbers look like 2.5'
        if "\xa0" in text:
            hint += "; and the file has no-break spaces, as a web page does, which must be plain ones"
        raise InputError(f"{where}: not valid TOML: {error}. {hint}") from None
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


def explain(error: ValidationError, lines: Mapping[str, Where] | None = None) -> str:
    """`lines` names the points of those setpoints whose schedules came from files."""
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
        case "value_error" if isinstance(bad := problem["ctx"]["error"], BadPoint):
            lines = lines or {}
            name = bad.setpoint or (place[1] if place[:1] == ["setpoints"] else "")
            place = ["setpoints", name, "schedule"] if name else []
            cause = bad.told(lines.get(name, numbered) if name else next(iter(lines.values()), numbered))
        case "value_error":
            cause = str(problem["ctx"]["error"])
        case "literal_error":
            choices = [choice.strip("'") for choice in problem["ctx"]["expected"].replace(" or", ",").split(", ")]
            cause = f"{problem['input']!r:.60} is not known; {suggest(str(problem['input']), choices)}"
        case _:
            wanted = problem["msg"].replace("Input should", "it should").replace("tuple", "list")
            cause = f"{wanted}, not {problem['input']!r:.60}"
    return f"{'.'.join(place)}: {cause}" if place else cause
