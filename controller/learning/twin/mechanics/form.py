"""The equations of a mechanism, and the basis functions that they may use.

Each joint j has a position `_q`, a speed `_v` and an unmeasured load. With the period as the unit of time, a step is
the leapfrog method: move on a part of the way, change the speeds by the accelerations there, and move the rest.

    acceleration = Σ weight · (a function of the positions) · (1, an output, speeds or a speed's sign) / inertia + load
"""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from qloop.controller.kernels.program import Assignment
from qloop.controller.learning.twin.mechanics.joints import Joint
from qloop.controller.model.twin import Twin
from qloop.controller.rig.schema import Rig

Term = tuple[str, ...]  # the factors of a product

# How the forces may vary with a joint's position. Lagrange's equations for two rigid links need no more than `wave`.
SHAPES: Mapping[str, tuple[Term, ...]] = {
    "line": (("_z",), ("_z", "_z")),
    "wave": (("_sin",), ("_cos",), ("_sin", "_cos"), ("_cos", "_cos"), ("_sin", "_cos", "_cos")),
    "field": (("_z",), ("_near",), ("_near", "_z")),  # the inverse square of a gap, as under a magnet
}


@dataclass(frozen=True)
class Form:
    """Which equations a mechanism has. `parameters` holds every number in them that a fit may change."""

    rig: Rig
    joints: tuple[Joint, ...]
    shapes: tuple[str, ...]
    parameters: Mapping[str, float]
    delay: int = 0
    coupled: int | None = None  # the joint whose angle changes the inertia
    substeps: int = 1
    terms: tuple[tuple[Term, ...], ...] = ()  # by joint; term i of joint j has the weight `_c{j}_{i}`
    stops: Mapping[tuple[str, int], float] = field(default_factory=dict)  # by state and side, -1 or 1

    def to_data(self) -> dict[str, Any]:
        """What a twin keeps in its facts. It has the parameters and the delay already."""
        plain = {key: getattr(self, key) for key in ("shapes", "coupled", "substeps", "terms")}
        stops = [(*where, at) for where, at in self.stops.items()]
        return plain | {"joints": [asdict(joint) for joint in self.joints], "stops": stops}

    @classmethod
    def of(cls, rig: Rig, twin: Twin) -> "Form":
        data = twin.facts["form"]
        joints = tuple(Joint(**it | {"sensors": tuple(it["sensors"])}) for it in data["joints"])
        terms = tuple(tuple(map(tuple, own)) for own in data["terms"])
        stops = {(state, side): at for state, side, at in data["stops"]}
        shapes = tuple(data["shapes"])
        return cls(rig, joints, shapes, twin.parameters, twin.delay, data["coupled"], data["substeps"], terms, stops)

    @property
    def lagging(self) -> bool:
        return "_lag" in self.parameters

    @property
    def swings(self) -> bool:
        """Whether any force rises and falls along a joint, as gravity does on a pendulum."""
        return any(name[:4] in ("_sin", "_cos") for terms in self.terms for term in terms for name in term)

    @property
    def midpoint(self) -> bool:
        """Whether the forces follow the speeds within a period. In a simulator that takes Euler steps they do not."""
        return all(0.1 < joint.late < 0.9 for joint in self.joints)

    def candidates(self) -> list[Term]:
        count = range(len(self.joints))
        own = [[tuple(f"{name}{j}" for name in term) for term in SHAPES[self.shapes[j]]] for j in count]
        speeds = [f"_w{j}" for j in count]
        drives = [(f"_u{k}",) for k in range(len(self.rig.actuators))]
        curved = [drive * power for drive in drives for power in (2, 3)]
        rates = [(), *drives, *((it,) for it in speeds), *itertools.combinations_with_replacement(speeds, 2)]
        rates += [(f"_s{j}",) for j in count]
        places = [(), *itertools.chain(*own)]
        if len(self.joints) == 1:
            return [place + rate for place in places for rate in rates + curved]
        both = [first + second for first, second in itertools.product(*own)]  # only gravity depends on both
        return [place + rate for place in places for rate in rates] + curved + both

    def places(self) -> Iterator[Assignment]:
        """The factors that depend on the positions `_p`."""
        for j, (joint, shape) in enumerate(zip(self.joints, self.shapes, strict=True)):
            if shape == "wave":
                rate = repr(math.tau / joint.turn) if joint.turn else f"_rate{j}"
                yield from ((f"_{it}{j}", f"{it}({rate} * _p{j})") for it in ("sin", "cos"))
            else:
                yield f"_z{j}", f"_p{j} - {(joint.low + joint.high) / 2!r}"
            if shape == "field":
                yield f"_near{j}", f"1 / max(abs(_p{j} - _source{j}) / {joint.span!r}, 0.01)**2"
        # The determinant of two links' mass matrix. It is never near zero.
        yield "_inertia", "1" if self.coupled is None else f"1 - min(_coupling, 0.95) * _cos{self.coupled}**2"

    def gain(self, j: int, k: int) -> float:
        """The part of what output k does to joint j that is the same at every position."""
        term = (f"_u{k}",)
        return self.parameters[f"_c{j}_{self.terms[j].index(term)}"] if term in self.terms[j] else 0.0

    def friction(self, j: int) -> list[str]:
        """The weights of joint j's terms that hold the sign of a speed."""
        return [f"_c{j}_{i}" for i, term in enumerate(self.terms[j]) if rubs(term) is not None]

    def step(self) -> Iterator[Assignment]:
        """Leaves the next positions in `_p` and the next speeds in `_n`."""
        count, h = range(len(self.joints)), 1 / self.substeps
        for k, name in enumerate(self.rig.actuators):
            if self.lagging:
                yield "_left", "exp(-1 / _lag)"
            yield f"_u{k}", f"{name} + (_drive{k} - {name}) * _lag * (1 - _left)" if self.lagging else name
        yield from ((f"_{to}{j}", f"_{of}{j}") for j in count for to, of in ("pq", "nv"))
        for _ in range(self.substeps):
            yield from ((f"_p{j}", f"_p{j} + {h!r} * (1 - _late) * _n{j}") for j in count)
            yield from self.places()
            yield from ((f"_w{j}", f"_n{j}") for j in count)
            yield from self._free()
            if self.midpoint:
                yield from ((f"_w{j}", f"_n{j} + {h / 2!r} * _a{j}") for j in count)
                yield from self._free()
            yield from self._rub(h)
            for j in count:
                yield f"_n{j}", self.held(f"_v{j}", f"_n{j} + {h!r} * _a{j}")
                yield f"_p{j}", f"_p{j} + {h!r} * _late * _n{j}"
        yield from self._stop()

    def _stop(self) -> Iterator[Assignment]:
        """A stop takes a joint's speed away. The blow shakes the other joint as a push of this one's motor would."""
        count = range(len(self.joints))
        for k in count:
            if (held := self.held(f"_q{k}", f"_p{k}")) == f"_p{k}":
                continue
            yield "_blow", f"-_n{k} * ({held} != _p{k})"
            yield from ((f"_p{k}", held), (f"_n{k}", f"_n{k} + _blow"))
            pushes = [self._pushes(j) for j in count]
            if ("_u0",) in self.terms[k]:
                yield from ((f"_n{j}", f"_n{j} + _blow * {pushes[j]} / {pushes[k]}") for j in count if j != k)

    def _pushes(self, j: int) -> str:
        """What a unit of the first output does to joint j."""
        driven = [(i, term) for i, term in enumerate(self.terms[j]) if term.count("_u0") == 1]
        products = [" * ".join((f"_c{j}_{i}", *term[:-1])) for i, term in driven]
        return f"({' + '.join(products) or 0})"

    def held(self, state: str, value: str) -> str:
        """A value, kept within the state's stops."""
        for side, function in ((-1, "max"), (1, "min")):
            if (state, side) in self.stops:
                value = f"{function}({value}, {self.stops[state, side]!r})"
        return value

    def _free(self) -> Iterator[Assignment]:
        """The accelerations `_a`, but for dry friction."""
        for j in range(len(self.joints)):
            yield f"_a{j}", f"{self._sum(j, None)} + _load{j}"

    def _rub(self, h: float) -> Iterator[Assignment]:
        """Coulomb friction: `_s` is the sign of the speed, or as much of it as brings the joint to rest."""
        for k in range(len(self.joints)):
            rubbed = [j for j, terms in enumerate(self.terms) if any(rubs(term) == k for term in terms)]
            if rubbed:
                grip = f"abs({self._sum(k, k)}) + 1e-30"
                yield f"_s{k}", f"min(1, max(-1, (_n{k} / {h!r} + _a{k}) / ({grip})))"
                yield from ((f"_a{j}", f"_a{j} + _s{k} * {self._sum(j, k)}") for j in rubbed)

    def _sum(self, j: int, sign: int | None) -> str:
        """Joint j's terms that hold the sign of that joint's speed, without it; or those that hold none."""
        products = [
            " * ".join((f"_c{j}_{i}", *(term if sign is None else term[:-1])))
            for i, term in enumerate(self.terms[j])
            if rubs(term) == sign
        ]
        return f"({' + '.join(products) or 0}) / _inertia"


def rubs(term: Term) -> int | None:
    """The joint whose dry friction a term is."""
    return int(term[-1][2:]) if term and term[-1][:-1] == "_s" else None
