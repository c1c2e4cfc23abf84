"""The equations of a lag network, written once. The fit runs them a node at a time, and everything else as a whole."""

from collections.abc import Mapping, Sequence

from qloop.controller.kernels.program import Assignment
from qloop.controller.learning.twin.lags.node import Node, Part
from qloop.controller.model.twin import Reading, State, Twin
from qloop.controller.rig.schema import Rig

FORM = "lags"
# A dead zone or a stop passes this share. With no slope at all, neither a planner nor a filter could find its way out.
LEAK = 0.02
BRISK = 20.0  # periods: a lag within this soon forgets how it began
WARM = 0.3  # the standard deviation of a path's lags on a device found at work, as a share of the source's range


def parameter(rig: Rig, node: Node, part: str, key: str) -> str:
    """The twin's name for one of a node's values."""
    return f"_{key}{_tag(rig, node, part)}"


def write_twin(rig: Rig, nodes: Sequence[Node], spreads: Mapping[str, float] | None = None) -> Twin:
    """`spreads` are those of each sensor's load on another day. Without them the twin is one to be fitted: its loads
    begin at 0 and never step, and its stores begin level with their bodies, so that a free run can do as it does.
    """
    delays = [path.delay for node in nodes for source, path in node.paths.items() if source in rig.actuators]
    writer = _Writer(rig, min(delays, default=0), spreads)
    readings = {node.sensor: writer.reading(node) for node in nodes}
    writer.signals = {name: f"({it.expression})" for name, it in readings.items()}
    for node in nodes:
        writer.body(node)
    # With these first, networks that differ only in their curves start and are read by the same compiled code.
    names = sorted(writer.parameters, key=lambda name: not name.startswith(("_origin", "_per", "_lag", "_zero")))
    return Twin(
        FORM,
        tuple(rig.sensors),
        tuple(rig.actuators),
        tuple(writer.states.values()),
        readings,
        tuple(writer.terms),
        {name: writer.parameters[name] for name in names},
        writer.delay,
    )


def _tag(rig: Rig, node: Node, part: str) -> str:
    """Numbers tell the parts apart, since names joined by _ could clash."""
    names = [*rig.sensors, *rig.actuators]
    return f"_{names.index(node.sensor)}" + ("" if part == node.sensor else f"_{names.index(part)}")


def _outflow(depth: str, rate: str) -> str:
    """Torricelli's square root. Near empty it goes over to a line, so that a period never drains more than there is."""
    return f"{depth} / sqrt(abs({depth}) + ({rate}) ** 2)"


class _Writer:
    """Each method adds what a piece needs, and returns the expression of what comes out of it."""

    def __init__(self, rig: Rig, delay: int, spreads: Mapping[str, float] | None) -> None:
        self.rig, self.delay, self.spreads = rig, delay, spreads
        self.states: dict[str, State] = {}
        self.terms: list[Assignment] = []
        self.parameters: dict[str, float] = {}
        self.signals: dict[str, str] = {}  # what stands for each modelled sensor in the equations of the others

    def reading(self, node: Node) -> Reading:
        tag = _tag(self.rig, node, node.sensor)
        # At work, the lags trail the body by what it moves in their time.
        trail = node.push * sum(1 / node.body.values[key] for key in node.body.lags)
        spread = 10 * node.noise + node.warm * min(WARM * trail, node.high - node.low)
        body = State(f"_body{tag}", node.sensor, "", node.body.unit, spread, node.jitter * node.noise)
        self.states[body.name] = body
        shown = self._lags(tag, node.body, body.name, body._replace(spread=10 * node.noise, drift=0.0))
        return Reading(shown, node.noise, load=f"_load{tag}" if self.spreads else None)

    def body(self, node: Node) -> None:
        tag, part = _tag(self.rig, node, node.sensor), node.body
        x, load = f"_body{tag}", f"_load{tag}"
        self._declare(tag, part, origin=part.origin)
        if "bottom" in part.values:
            self._declare(tag, part, unit=part.unit)
            depth = self._term(f"({x} - _bottom{tag}) / _unit{tag}")
            rise = f"2 * _unit{tag} * {_outflow(depth, f'2 * _loss{tag}')}"
        else:
            rise = self._bent(tag, part, self._term(f"{x} - _origin{tag}"))
        pushes = "".join(f" + {self._path(node, source, x)}" for source in node.paths)
        if "soak" in part.values:
            store = f"_store{tag}"
            filled = f"{store} + _fill{tag} * ({x} - {store})"
            spread = node.noise + bool(self.spreads) * WARM * (node.high - node.low)
            self.states[store] = State(store, node.sensor, filled, part.unit, spread, 0.0)
            pushes += f" - _soak{tag} * ({x} - {store})"
        moved = f"{x} + ({load} + _bias{tag} - _loss{tag} * {rise}{pushes})"
        for stop, side in (("floor", "min"), ("ceiling", "max")):
            if stop in part.values:
                free = self._term(moved)
                moved = f"{free} - {1 - LEAK} * {side}({free} - _{stop}{tag}, 0)"
        self.states[x] = self.states[x]._replace(next=moved)
        drift = node.drift * node.noise
        spread = drift + (self.spreads[node.sensor] if self.spreads else 0.0)
        self.states[load] = State(load, "0", load, node.push or node.noise, spread, drift, load=True)

    def _path(self, node: Node, source: str, x: str) -> str:
        tag, part = _tag(self.rig, node, source), node.parts[source]
        self._declare(tag, part, origin=part.origin, per=1 / part.unit)
        late = self._delayed(source, part)
        drive = self._bent(tag, part, self._term(f"({late} - _origin{tag}) * _per{tag}"))
        if "dead" in part.values:
            drive = self._term(f"{drive} - {1 - LEAK} * max(min({drive}, _dead{tag}), -_dead{tag})")
        start = f"({source} - _origin{tag}) * _per{tag}"
        # In a fit, a slow lag that could begin anywhere would serve as a free trend, which no free run would have.
        brisk = 1.0 if self.spreads else min(BRISK * part.values.get("lag1", 1.0), 1.0)
        spread = WARM * brisk * (node.warm and source in self.rig.actuators)
        out = self._lags(tag, part, drive, State("", start, "", 1.0, spread, 0.0), self._depth(node, source, start))
        if "product" not in part.values:
            return f"_gain{tag} * ({out})"
        self._declare(tag, part, pivot=part.pivot)
        if source in self.rig.actuators:  # beyond the readings seen the gain holds, so that it cannot change sign
            self._declare(tag, part, low=node.low, high=node.high)
            x = f"max(min({x}, _high{tag}), _low{tag})"
        return f"_gain{tag} * ({out}) * (1 + _product{tag} * ({x} - _pivot{tag}))"

    def _depth(self, node: Node, source: str, drive: str) -> str:
        """Where a path's tank begins. A filter cannot find water in one that it takes for empty, so if no drive says
        how full it is, it is as full as would hold the body's own tank at its reading.
        """
        settled, body, tag = f"{drive} * abs({drive})", node.body, _tag(self.rig, node, source)
        if not (node.parts[source].drains and node.warm and "bottom" in body.values):
            return settled
        self._declare(tag, node.parts[source], fed=body.unit * (2 * body.values["loss"] / node.push) ** 2)
        held = f"min(_fed{tag} * abs({node.sensor} - _bottom{_tag(self.rig, node, node.sensor)}), 1)"
        return f"({settled} if {drive} != 0 else {held})"

    def _delayed(self, source: str, part: Part) -> str:
        """Dead time that the twin's own does not cover, as a line of states that all paths from the source share."""
        signal = self.signals.get(source, source)
        for age in range(part.delay - self.delay * (source in self.rig.actuators)):
            name = f"_past_{age}_{source}"
            self.states[name] = State(name, source, signal, part.unit, 0.0, 0.0)
            signal = name
        return signal

    def _bent(self, tag: str, part: Part, value: str) -> str:
        """A rising broken line through 0. Each knot stretches all that lies beyond it, so the outermost come first."""
        for k in sorted(range(len(part.knots)), key=lambda k: -abs(part.knots[k])):
            if f"bend{k}" in part.values:
                self.parameters[f"_knot{k}{tag}"] = part.knots[k]
                side = "max" if part.knots[k] > 0 else "min"
                value = self._term(f"{value} + (_bend{k}{tag} - 1) * {side}({value} - _knot{k}{tag}, 0)")
        return value

    def _lags(self, tag: str, part: Part, signal: str, like: State, depth: str = "") -> str:
        """What comes out of a lag is its mean over the period, to which a zero adds a share of its input.

        One that drains begins at `depth`.
        """
        for key in part.lags:
            z, rate = f"_z{key[-1]}{tag}", f"_{key}{tag}"
            back = f" + {z} - _z2{tag}" if part.rings and key == "lag1" else ""
            out, start = z, like.start
            if part.drains and key == "lag1":
                out, start = self._term(_outflow(z, rate)), depth
            self.states[z] = like._replace(name=z, start=start, next=f"{z} + {rate} * ({signal} - {out}{back})")
            direct = f"({rate} / 2 + _zero{tag})" if key == "lag1" and "zero" in part.values else f"{rate} / 2"
            signal = f"{out} + {direct} * ({signal} - {out}{back})"
        return signal

    def _declare(self, tag: str, part: Part, **fixed: float) -> None:
        self.parameters |= {f"_{key}{tag}": float(value) for key, value in sorted({**part.values, **fixed}.items())}

    def _term(self, expression: str) -> str:
        self.terms.append((f"_t{len(self.terms)}", expression))
        return self.terms[-1][0]
