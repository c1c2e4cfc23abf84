"""The forms that are one change away from a node's, each with values that make a fair start."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from qloop.controller.learning.twin.lags.evidence import Evidence
from qloop.controller.learning.twin.lags.guess import DELAYS, MOST_PATHS, Guesser
from qloop.controller.learning.twin.lags.node import Node, Part

MOST_LAGS = 3  # on a path and after the body together; with the body and the load, that makes five states
PIECES = 5  # of a bent loss
SHARES = (0.12, 0.3, 0.5, 0.75)  # of an actuator's range: the knots of its curve, closer where valves bend most
MOST_LEVELS = 9  # an actuator with more has its knots at SHARES


def neighbours(evidence: Evidence, guesser: Guesser, node: Node) -> Iterator[Node]:
    yield replace(node, warm=not node.warm)
    # A straight line through a bent loss misses its resting point, and so makes a device at rest seem warm.
    if node.warm and not {"bend0", "bottom"} & {*node.body.values}:
        yield replace(node.changed(node.sensor, _bent(node.body, loss_knots(node))), warm=False)
    lags = MOST_LAGS - ("soak" in node.body.values)  # a store counts as one
    longest = max((len(path.lags) for path in node.paths.values()), default=0)
    if "bottom" not in node.body.values:
        yield _tank(evidence, node)
        if any(path.lags for path in node.paths.values()):  # tanks come in cascades, which are best tried whole
            yield _tank(evidence, _cascade(evidence, node))
    for body in (
        *_other_lags(node.body, lags - longest),
        *_other_bodies(evidence, node, longest + len(node.body.lags) < lags),
    ):
        # A body that rests against a stop is not in balance there.
        yield replace(node.changed(node.sensor, body), warm=node.warm or bool({"floor", "ceiling"} & {*body.values}))
    for source, path in node.paths.items():
        if source not in evidence.sources:
            continue
        if len(node.paths) > 1:
            yield node.changed(source, None)
        room = lags - len(node.body.lags)
        for other in (*_other_lags(path, room), *_other_delays(path, room), *_other_curves(evidence, node, source)):
            yield node.changed(source, other)
    yield from _reordered(node)
    # An actuator that feedback sets against a load looks, to the slow filter, like that load's cause. Where another
    # sensor already relays its effect, nothing else would hold such a path in check.
    relayed = evidence.slow and not evidence.modelled.isdisjoint(node.paths)
    for source in evidence.sources:
        if (
            source not in node.paths
            and len(node.paths) < MOST_PATHS
            and not (relayed and source in evidence.rig.actuators)
        ):
            yield node.changed(source, guesser.path(node, source))


def _strongest(node: Node) -> str:
    return max(node.paths, key=lambda name: abs(node.paths[name].values["gain"]))


def _tank(evidence: Evidence, node: Node) -> Node:
    """With a body that drains by the square root, and that is as fast and as well balanced at the mean reading."""
    body, mean = node.body, float(np.nanmean(evidence.readings))
    bottom = node.low if node.parts[_strongest(node)].values["gain"] > 0 else node.high
    loss, depth = body.values["loss"], mean - bottom
    bias = body.values["bias"] + loss * (2 * depth - (mean - body.origin))
    tank = body.without("bend", "floor").having(bottom=bottom, bias=bias, loss=loss * math.sqrt(abs(depth) / body.unit))
    return node.changed(node.sensor, tank)


def _cascade(evidence: Evidence, node: Node) -> Node:
    """With plain paths, in which an actuator's lag is a tank."""
    for source, path in node.paths.items():
        if source in evidence.rig.actuators:
            drive = (evidence.sources.get(source, np.zeros(1)) - path.origin) / path.unit
            bends = math.prod(path.values.get(f"bend{k}", 1.0) for k, it in enumerate(path.knots) if it < drive.mean())
            plain = path.without("bend", "dead", "product", "zero").having(gain=path.values["gain"] * bends)
            node = node.changed(source, replace(plain, drains=bool(path.lags) and not path.rings))
        elif source in evidence.modelled and len(node.paths) > 1:
            node = node.changed(source, None)
    return node


def _other_lags(part: Part, room: int) -> Iterator[Part]:
    if len(part.lags) < min(room, 2):
        yield _longer(part, 0.5)
    if part.lags:
        yield _shorter(part)
        yield part.without("zero") if "zero" in part.values else part.having(zero=0.0)


def _other_delays(path: Part, room: int) -> Iterator[Part]:
    """A lag and a dead time can stand in for each other, so they are also traded."""
    stride = 1 + path.delay // 12
    options = [(path, stride), (path, -stride)]
    if path.lags:
        options.append((_shorter(path), max(round(1 / max(path.values[key] for key in path.lags) - 0.5), 1)))
    if len(path.lags) < min(room, 2):
        options.append((_longer(path, 0.5), -1))
    if path.delay > 2 and (path.lags or room):  # a reading that first goes the wrong way looks like one that is late
        lagged = path if path.lags else path.having(lag1=1 / path.delay)
        options.append((lagged.having(zero=-lagged.values["lag1"] * (path.delay - 1)), 1 - path.delay))
    return (replace(it, delay=it.delay + more) for it, more in options if 0 <= it.delay + more <= DELAYS[-1])


def _longer(part: Part, rate: float) -> Part:
    return part.having(**{f"lag{len(part.lags) + 1}": rate})


def _shorter(part: Part) -> Part:
    """Without its fastest lag."""
    if len(part.lags) == 1:
        return replace(part.without("lag", "zero"), drains=False)
    return replace(part.without("lag2").having(lag1=min(part.values[key] for key in part.lags)), rings=False)


def _reordered(node: Node) -> Iterator[Node]:
    """The same lags in another order. Only a load, a bend or a product can tell them apart."""
    source = _strongest(node)
    path, body = node.parts[source], node.body

    def lags_of(part: Part, other: Part) -> Part:
        values = {key: it for key, it in other.values.items() if key.startswith(("lag", "zero"))}
        return replace(part.without("lag", "zero").having(**values), rings=other.rings, drains=False)

    if path.lags or body.lags:
        yield node.changed(source, lags_of(path, body)).changed(node.sensor, lags_of(body, path))
    if body.lags and path.delay > 2:
        late = body.having(zero=-body.values["lag1"] * (path.delay - 1))
        yield node.changed(source, replace(path, delay=1)).changed(node.sensor, late)
    for name in (source, node.sensor):  # the slowest becomes the body
        part, loss = node.parts[name], body.values["loss"]
        key = min(part.lags, key=part.values.__getitem__, default=None)
        if key and part.values[key] < loss and not part.rings:
            ratio, swapped = part.values[key] / loss, node.changed(name, part.having(**{key: loss}))
            parts = {name: it.having(gain=it.values["gain"] * ratio) for name, it in swapped.paths.items()}
            slow = swapped.body.having(loss=loss * ratio, bias=body.values["bias"] * ratio)
            yield replace(swapped, parts={node.sensor: slow, **parts}, drift=node.drift * ratio)


def _other_bodies(evidence: Evidence, node: Node, room: bool) -> Iterator[Part]:
    body = node.body
    loss = body.values["loss"]
    if "bottom" in body.values:
        yield body.without("bottom").having(bias=body.values["bias"] - loss * (body.origin - body.values["bottom"]))
    else:
        yield body.without("bend") if "bend0" in body.values else _bent(body, loss_knots(node))
    if "soak" in body.values:
        yield body.without("soak", "fill").having(loss=min(loss + body.values["soak"] / 2, 0.9))
    elif room:
        yield body.having(loss=loss / 2, soak=loss * 0.7, fill=loss / 5)
    seen = evidence.readings[evidence.scored]
    for stop, end in (("floor", node.low), ("ceiling", node.high)):
        if stop in body.values:
            yield body.without(stop)
        elif len(there := seen[np.abs(seen - end) < 5 * node.noise]) > 3:
            yield body.having(**{stop: float(np.median(there))})


def _other_curves(evidence: Evidence, node: Node, source: str) -> Iterator[Part]:
    path = node.parts[source]
    if "product" in path.values:
        yield path.without("product")
    elif source not in evidence.modelled:
        yield replace(path.having(product=0.0), pivot=float(np.nanmean(evidence.readings)))
    actuator = evidence.rig.actuators.get(source)
    if actuator and path.lags and not path.rings:
        yield replace(path, drains=not path.drains)
    if actuator and (actuator.range or len(actuator.levels) > 2):
        places = (np.array(actuator.levels) - path.origin) / path.unit
        inner = places if actuator.listed and len(places) <= MOST_LEVELS else np.r_[SHARES, 0, np.negative(SHARES)]
        knots = tuple(knot for knot in inner.tolist() if places[0] < knot < places[-1])
        yield path.without("bend") if "bend0" in path.values else _bent(path, knots)
        yield path.without("dead") if "dead" in path.values else path.having(dead=0.05)


def _bent(part: Part, knots: tuple[float, ...]) -> Part:
    return replace(part.having(**{f"bend{k}": 1.0 for k in range(len(knots))}), knots=knots)


def loss_knots(node: Node) -> tuple[float, ...]:
    """Evenly over the readings seen. Beyond them the loss goes straight on."""
    return tuple((np.linspace(node.low, node.high, PIECES + 1)[1:-1] - node.body.origin).tolist())
