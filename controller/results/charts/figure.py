"""What all figures share.

A figure has plotly's "data" and "layout", and a "title" and "caption" for the page to set around it, where they
can wrap. Those two are plain text, which the page must escape; all text inside plotly's parts is escaped already.
"""

import html
import math
from importlib.resources import files
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from qloop.controller.rig.schema import Rig

Figure = dict[str, Any]

COLOURS = ("#2b7bd6", "#e8772e", "#2fa37c", "#b455c9", "#d4a017", "#3fb1d0", "#d1557f", "#8a8f3c")
ALARM, INK, FAINT = "#dc3c3c", "#737d8c", "rgba(128,136,150,0.18)"  # legible on light and dark pages alike
CONFIG = {"responsive": True, "displayModeBar": False}


def plotly_script() -> str:
    """The source of plotly.js, from the installed package."""
    return (files("plotly") / "package_data" / "plotly.min.js").read_text(encoding="utf-8")


def figure(title: str, caption: str, data: list[dict[str, Any]], x: dict[str, Any], y: dict[str, Any]) -> Figure:
    layout = {
        "xaxis": x,
        "yaxis": y,
        "margin": {"l": 8, "r": 8, "t": 8, "b": 8},
        "font": {"family": "system-ui, sans-serif", "size": 12, "color": INK},
        "paper_bgcolor": "rgba(0,0,0,0)",
        "plot_bgcolor": "rgba(0,0,0,0)",
        "colorway": list(COLOURS),
        "showlegend": sum("name" in trace for trace in data) > 1,
        "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom"},
        "uirevision": "keep",  # a zoom outlasts fresh data
    }
    return {"title": title, "caption": caption, "data": data, "layout": layout}


def axis(title: str, **more: Any) -> dict[str, Any]:
    heading = {"text": text(title), "standoff": 8}
    return {"title": heading, "automargin": True, "gridcolor": FAINT, "zeroline": False, "ticklabelstandoff": 4, **more}


def line(name: str, x: ArrayLike, y: ArrayLike, colour: str, **style: Any) -> dict[str, Any]:
    return {
        "type": "scatter",
        "mode": "lines" if np.size(x) > 1 else "markers",
        "name": text(name),
        "x": numbers(x, 9),
        "y": numbers(y),
        "line": {"color": colour, "width": 1.6, **style},
    }


def stripe(along: str, start: float, stop: float, colour: str, words: str = "") -> dict[str, Any]:
    """A shape that covers a stretch of the "x" or the "y" axis, behind the lines."""
    across = "y" if along == "x" else "x"
    place = {f"{along}0": start, f"{along}1": stop, f"{across}0": 0, f"{across}1": 1, f"{across}ref": "paper"}
    words_at = {"label": {"text": text(words), "textposition": "top center", "font": {"size": 11}}} if words else {}
    return {"type": "rect", "fillcolor": colour, "line": {"width": 0}, "layer": "below", **place, **words_at}


def text(words: str) -> str:
    """Words that plotly shows as they are: it would read tags, entities and %{templates}."""
    return html.escape(words, quote=False).replace("{", "&#123;")


def label(rig: Rig, name: str) -> str:
    """A name, with its unit if it is a signal that has one."""
    return f"{name} ({rig.unit(name)})" if name in rig.names and rig.unit(name) else name


def numbers(values: ArrayLike, digits: int = 5) -> list[Any]:
    """Lists of short numbers, with None, a gap, for what JSON cannot hold."""
    array = np.asarray(values, dtype=np.float64)
    if array.ndim > 1:
        return [numbers(row, digits) for row in array]
    return [float(f"{value:.{digits}g}") if math.isfinite(value) else None for value in array.tolist()]


def time_scale(rig: Rig, seconds: float) -> tuple[float, str]:
    """The seconds in a unit that suits times up to this, and the title of their axis."""
    if rig.timeless:
        return rig.period, "steps"
    units = ((86400.0, "days"), (3600.0, "h"), (60.0, "min"))
    size, unit = next(((size, unit) for size, unit in units if seconds >= 4 * size), (1.0, "s"))
    return size, f"device time ({unit})"
