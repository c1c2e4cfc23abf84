"""What all maps share: their sides, and how a plane of numbers is drawn."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from qloop.controller.results.charts.figure import Figure, axis, figure, label, numbers, text
from qloop.controller.rig.schema import Rig
from qloop.controller.store.rows import Floats

RAMP = [[0, "#dbe9f8"], [0.5, "#5b9be0"], [1, "#123f7d"]]
MOST_ACTUATORS = 3
TICKS = 5  # as many as a phone has room for
LEEWAY = 0.045  # of a side's length: how far a tick may move to find a round number, and still clear the next
_WORDS = {"trend": "recent rise of {}", "error": "{} error", "need": "steady-state input for {}"}


@dataclass(frozen=True)
class Side:
    """Where a map's cells lie along one side, and plotly's axis."""

    places: Floats
    layout: dict[str, Any]
    true: bool = True  # the places are the feature's own values


NO_SIDE = Side(np.zeros(1), {"visible": False}, False)


def even_side(title: str, places: Floats) -> Side:
    whole = len(places) <= TICKS and not (places % 1).any()
    ticks = {"tickvals": places.tolist()} if whole else {"nticks": TICKS + 2}
    return Side(places, axis(title, showgrid=False, tickangle=0, **ticks))


def uneven_side(title: str, places: Floats, marks: Floats, values: Floats) -> Side:
    """Its cells are drawn alike, or the fine ones, which matter most, would be too thin to see.

    The feature has `values` at `marks`, and is taken to be linear between them.
    """
    leeway = LEEWAY * np.ptp(marks)
    about = np.linspace(marks[0], marks[-1], TICKS)
    ticks = sorted({roundest(*np.interp([it - leeway, it + leeway], marks, values).tolist()) for it in about})
    said = {"tickvals": np.interp(ticks, values, marks).tolist(), "ticktext": [f"{it:g}" for it in ticks]}
    return Side(places, axis(title, showgrid=False, tickangle=0, **said), False)


def roundest(low: float, high: float) -> float:
    """The number from low to high that is written with the fewest digits, and rather a 5 or an even one last."""
    if low <= 0 <= high:
        return 0.0
    power = math.ceil(math.log10(max(abs(low), abs(high))))
    for step in (digit * 10.0 ** (power - finer) for finer in range(1, 16) for digit in (10, 5, 2)):
        if low <= (found := round((low + high) / 2 / step) * step) <= high:
            return found
    return low


def feature_label(rig: Rig, name: str) -> str:
    """A table's name for a feature in plain words, with the unit of the signal that it is made from."""
    signal, _, rest = name.partition(" ")
    if signal not in rig.names or not (rest in _WORDS or rest.startswith("- ")):
        return label(rig, name)
    words = _WORDS[rest].format(signal) if rest in _WORDS else name.replace(" - ", " − ")
    return f"{words} ({rig.unit(signal)})" if rig.unit(signal) and rest != "need" else words


def heatmap(kind: str, title: str, caption: str, x: Side, y: Side, z: Floats, name: str, **style: Any) -> Figure:
    """`z` has a row for each place of `y`. In `style`, "ticks" are the colour bar's."""
    places = [f"%{{{key}:.4~g}}" for key, side in (("x", x), ("y", y)) if side.true]
    bar = {"title": {"text": text(name), "side": "right"}, "thickness": 10, "outlinewidth": 0}
    trace = {
        "type": "heatmap",
        "x": numbers(x.places, 7),
        "y": numbers(y.places, 7),
        "z": numbers(z, 4),
        "hoverongaps": False,
        "hovertemplate": f"{text(name)}: %{{z}}<br>{', '.join(places)}<extra></extra>",
        "colorbar": bar | style.pop("ticks", {}),
    }
    return figure(title, caption.strip(), [trace | style], dict(x.layout), dict(y.layout)) | {"kind": kind}


def policy_map(rig: Rig, name: str, caption: str, x: Side, y: Side, outputs: Floats, **style: Any) -> Figure:
    """What one actuator is given."""
    actuator, (low, high) = rig.actuators[name], rig.ends(name)
    ticks = {"tickvals": list(actuator.levels)} if not actuator.range and len(actuator.levels) <= 9 else {}
    style = {"colorscale": RAMP, "zmin": low, "zmax": high, "ticks": ticks} | style
    return heatmap("policy", f"Policy: {name}", caption, x, y, outputs, label(rig, name), **style)
