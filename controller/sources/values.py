"""The cells of one signal as values in the rig's unit."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from qloop.controller.rig.schema import Rig
from qloop.controller.tables import cells, units
from qloop.controller.tables.cells import BLANK, OFF, ON, UNKNOWN, Floats, Where
from qloop.drivers.errors import InputError


@dataclass(frozen=True)
class Column:
    name: str
    text: Sequence[str]
    where: Where
    title: str  # names the file and the column or series, for a message
    given: str  # by --unit
    unit: str  # in its heading, or beside it
    stated: Sequence[str]  # units that the file gives without saying of what


def read(rig: Rig, column: Column, decimal: str | None, say: Callable[[str], None]) -> tuple[Floats, NDArray[np.bool_]]:
    """Its values, NaN where there is none; and which cells are blank, rather than saying that it was not known."""
    name = column.name
    values, written = cells.numbers(column.text, decimal, column.where)
    codes, distinct = pd.factorize(np.array(column.text, dtype=object))
    words = {code: it.strip().lower() for code, it in enumerate(distinct) if not re.search(r"\d", it)}
    values = _converted(rig, column, values, written, say)
    for code, value in _states(rig, column, words, codes).items():
        values[codes == code] = value
    values[np.isinf(values)] = np.nan
    if name not in rig.setpoints:
        _require_plausible(rig, name, values, column.title, bool(column.given))
    low, high = rig.ends(name)
    if name in rig.actuators and ((values < low) | (values > high)).any():
        say(f"{column.title}: {name} is taken to saturate at {low:g} and {high:g}; the log goes beyond.")
    return values, np.isin(codes, [code for code, word in words.items() if word in BLANK])


def _converted(rig: Rig, column: Column, values: Floats, written: str, say: Callable[[str], None]) -> Floats:
    name, wanted = column.name, rig.unit(column.name)
    unit = ("" if ":" in column.given else column.given) or written or column.unit
    if scale := re.fullmatch(r"(-?\d+(?:\.\d+)?)\.\.(-?\d+(?:\.\d+)?)", unit):
        (low, high), first, last = rig.ends(name), float(scale[1]), float(scale[2])
        return low + (values - first) * (high - low) / ((last - first) or np.nan)
    cure = f"say what it is in with --unit {name}=UNIT"
    if wanted and not unit and (fitting := [it for it in column.stated if units.converts(it, wanted)]):
        if len(fitting) > 1:
            raise InputError(f"{column.title}: the file speaks of both {fitting[0]} and {fitting[1]}; {cure}")
        if units.canonical(unit := fitting[0]) != units.canonical(wanted):
            say(f"{column.title}: the file gives its unit as {unit}, so it is converted to {wanted}.")
    if not unit or not wanted:
        return values
    try:
        return units.convert(values, unit, wanted)
    except InputError as error:
        raise InputError(f"{column.where(0)}: {error}; {cure}") from None


def _states(rig: Rig, column: Column, words: dict[int, str], codes: NDArray[np.intp]) -> dict[int, float]:
    """What each word stands for. On is an actuator's greatest output, and off is 0, or else its least."""
    name, (low, high) = column.name, rig.ends(column.name)
    sensor, used = rig.sensors.get(name), set(words.values())
    meanings = dict.fromkeys(used, np.nan)
    if name in rig.actuators or (sensor and sensor.discrete):
        meanings = {word: np.nan for word in used if word in BLANK | UNKNOWN or not re.match(r"[^\W\d]", word)}
        if len(used & ON) < 2 and not (low < 0 and used & ON):  # "heating" and "cooling" are not one state
            meanings |= dict.fromkeys(used & ON, high)
        meanings |= dict.fromkeys(used & OFF - ({"low"} if len(used & OFF) > 1 else set()), min(max(0.0, low), high))
    elif (low, high) == (0, 1):
        meanings |= dict.fromkeys(used & ON, 1.0) | dict.fromkeys(used & OFF, 0.0)
    try:
        pairs = (it.rpartition(":") for it in column.given.split(",") if ":" in column.given)
        meanings |= {word.strip().lower(): float(value) for word, _, value in pairs}
    except ValueError:
        raise InputError(f"--unit {name}={column.given}: give each word a number, as in eco:50,boost:100") from None
    for code, word in words.items():
        if word not in meanings:
            example = ",".join(f"{it}:NUMBER" for it in sorted(used - set(meanings))[:5])
            hint = f"; a thermostat's output is --column {name}=hvac_action" if word in ("heat", "cool", "auto") else ""
            raise InputError(
                f"{column.where(int(np.argmax(codes == code)))}: cannot tell what {word!r:.40} is as {name}; "
                f"say with --unit {name}={example}{hint}"
            )
    return {code: meanings[word] for code, word in words.items()}


def _require_plausible(rig: Rig, name: str, values: Floats, column: str, unit_given: bool) -> None:
    values = values[np.isfinite(values)]
    if not len(values):
        raise InputError(f"{column}: it holds no numbers")
    low, high = rig.ends(name)
    unit, actuator = rig.unit(name), name in rig.actuators

    def fits(candidate: Floats) -> bool:
        slack = 0.02 * (high - low)
        return bool(((candidate < low - slack) | (candidate > high + slack)).mean() <= (0.01 if actuator else 0.2))

    cure = f"check the column, or say what it is in with --unit {name}=UNIT"
    if actuator and not unit_given and unit in ("%", "") and high >= 10 and 0 < values.max() <= 1:
        cure = f"it looks like a fraction: give --unit {name}=0..1, or --unit {name}={unit or 1} if it is right"
    elif fits(values) or unit_given or (not actuator and rig.sensors[name].wrap):
        return
    elif actuator:
        cure = (
            f"if it is in counts, give their full scale, as in --unit {name}=0..255; if not, --unit {name}={unit or 1}"
        )
    elif units.canonical(unit) in units.TEMPERATURES:
        for other in (sign for sign in units.TEMPERATURES.values() if fits(units.convert(values, sign, unit))):
            cure = (
                f"it looks like {other}: give --unit {name}={other.lstrip('°')}, or --unit {name}={unit} if it is right"
            )
    raise InputError(
        f"{column}: it runs from {values.min():g} to {values.max():g}, but {name} covers {low:g} to {high:g} {unit}; "
        + cure
    )
