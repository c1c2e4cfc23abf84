"""What is said of a lag network: sentences for `status`, and the facts that others go by."""

import math
from collections.abc import Sequence
from typing import Any

from qloop.controller.learning.twin.lags.node import Node, Part
from qloop.controller.rig.schema import Rig

SURE = 6.0  # standard errors from 0, at which the sign of a gain is established
INTEGRATING = 1e-3  # the loss in a period below which no settling is seen in a log of a few hundred rows
HORIZON = 500  # periods: a lag network is stable, so it is asked to run free for long
_PIECES = {"dead": "a dead zone", "bend0": "a curve", "product": "an effect that depends on the reading"}


def facts_of(rig: Rig, nodes: Sequence[Node]) -> dict[str, Any]:
    """Times are in seconds. A rate is in the sensor's unit a second, for the source's whole range."""
    sensors = {node.sensor: _described(rig, node) for node in nodes}
    notes = [_sentence(node, sensors[node.sensor]) for node in nodes]
    # A modelled sensor may only be standing in for an actuator, so the sign of its gain is no fact about the device.
    signs = {
        node.sensor: {
            name: math.copysign(1, z) for name, z in node.sureness.items() if abs(z) > SURE and name not in sensors
        }
        for node in nodes
    }
    return {"sensors": sensors, "signs": signs, "horizon": HORIZON, "notes": notes}


def _described(rig: Rig, node: Node) -> dict[str, Any]:
    body = node.body
    middle = (node.low + node.high) / 2 - body.origin
    passed = (k for k, knot in enumerate(body.knots) if (middle > knot) == (knot > 0))
    loss = body.values["loss"] * math.prod(body.values.get(f"bend{k}", 1.0) for k in passed)
    if "bottom" in body.values:
        loss /= math.sqrt(abs(body.origin + middle - body.values["bottom"]) / body.unit + 1e-3)
    sources = {
        name: {
            "rate": path.values["gain"] / rig.period,
            "dead_time": path.delay * rig.period,
            "lags": [rig.period * it for it in (*_times(path), *_times(body))],
        }
        for name, path in node.paths.items()
    }
    return {"time_constant": rig.period * _time(loss) if loss > INTEGRATING else None, "sources": sources}


def _time(rate: float) -> float:
    return -1 / math.log1p(-min(rate, 0.999))


def _times(part: Part) -> list[float]:
    return [_time(part.values[key]) for key in part.lags]


def _spoken(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds < 1000 else f"{float(f'{seconds:.3g}'):.0f} s"


def _sentence(node: Node, facts: dict[str, Any]) -> str:
    settling = facts["time_constant"]
    parts = [f"a time constant of {_spoken(settling)}" if settling else "no tendency to settle"]
    for name, path in facts["sources"].items():
        extras = [f"a lag of {_spoken(lag)}" for lag in path["lags"]]
        extras += [words for key, words in _PIECES.items() if key in node.parts[name].values]
        verb = "raises" if path["rate"] > 0 else "lowers"
        late = f" after {path['dead_time']:g} s" if path["dead_time"] else ""
        parts.append(f"{name} {verb} it{late}" + (f", with {', '.join(extras)}" if extras else ""))
    return f"In the twin, {node.sensor} has {'; '.join(parts)}."
