"""One sensor's model as plain data. A network has a node for each sensor that responds.

    source → dead time → curve → lags → gain ─┬→ body → lags → reading
                        other sources, load ──┘

A source is an actuator or another sensor. The body stores what flows in, and loses a share of it in each period.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

LAGS = ("lag1", "lag2")


@dataclass(frozen=True)
class Part:
    """The path from a source, or the body. Which `values` it has decides its form; they are what the fit adjusts.

    Both    lag1, lag2      the share of the way that a lag goes in a period
            zero            the share of its input that passes the first lag directly: below 0, an inverse response
            bend0, ...      the slope beyond each knot, over the slope on the side of the origin
    Path    gain            what one `unit` of the source adds to the body in a period
            dead            the dead zone, in units
            product         the gain's relative change for each of the body's units above `pivot`
    Body    loss            the share of its rise above the origin that is lost in a period; near 0, an integrator
            bias            what is added in a period with every source at its origin
            soak, fill      the shares of the gap between them that the body loses to a store, such as a wall, in a
                            period, and that the store makes up
            bottom          the reading of a tank that is empty: its loss goes as the square root of its depth
            floor, ceiling  where it stops
    """

    origin: float
    unit: float
    values: Mapping[str, float]
    knots: tuple[float, ...] = ()  # measured from the origin: a path's in units, the body's as readings are
    delay: int = 0
    rings: bool = False  # the second lag feeds back to the first, which makes a damped oscillator of them
    pivot: float = 0.0
    drains: bool = False  # a path's first lag is such a tank

    @property
    def lags(self) -> tuple[str, ...]:
        return tuple(key for key in LAGS if key in self.values)

    def having(self, **values: float) -> "Part":
        return replace(self, values={**self.values, **values})

    def without(self, *prefixes: str) -> "Part":
        return replace(self, values={key: it for key, it in self.values.items() if not key.startswith(prefixes)})


@dataclass(frozen=True)
class Node:
    sensor: str
    parts: Mapping[str, Part]  # by source; the body goes by the sensor's own name
    low: float  # the readings that it was fitted on
    high: float
    noise: float
    # What a period adds to the load and to the body unforeseen: standard deviations, as multiples of the noise.
    drift: float = 0.01
    jitter: float = 0.03
    warm: bool = False  # whether the log began with the device at work, and not at rest
    slow: bool = False  # whether the slow filter had a say in its fit
    trust: float = 1.0  # as an anchor: how many times better its values are known than those of any plausible node
    sureness: Mapping[str, float] = field(default_factory=dict)  # each gain over its standard error

    @property
    def body(self) -> Part:
        return self.parts[self.sensor]

    @property
    def paths(self) -> dict[str, Part]:
        return {source: part for source, part in self.parts.items() if source != self.sensor}

    @property
    def push(self) -> float:
        """What all sources together can add in a period."""
        return sum(abs(path.values["gain"]) for path in self.paths.values())

    @property
    def form(self) -> frozenset[object]:
        """Equal for nodes that differ only in what is fitted."""
        pieces = (
            (name, key) for name, it in self.parts.items() for key in (*it.values, it.delay, (it.rings, it.drains))
        )
        return frozenset((self.warm, *pieces))

    def changed(self, name: str, part: Part | None) -> "Node":
        """With that part put in, or taken out."""
        parts = {**self.parts, name: part}
        return replace(self, parts={name: it for name, it in parts.items() if it})

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> "Node":
        """From `dataclasses.asdict`, after a trip through JSON."""
        parts = {name: Part(**{**it, "knots": tuple(it["knots"])}) for name, it in data["parts"].items()}
        return cls(**{**data, "parts": parts})
