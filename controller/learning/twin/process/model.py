"""How one sensor responds to the actuators.

Each actuator's output is bent into a drive v, passes through up to two lags and a dead time, and arrives as a
push w. The reading y, scaled to 0..1 over what has been seen of it, gathers the pushes and leaks:

    y' = y + ease(y) · (Σ w + offset − leak(y))

A leak that grows with y makes this the last and slowest lag; a level one makes it an integrator.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numba.extending import register_jitable
from numpy.polynomial import polynomial
from numpy.typing import NDArray

from qloop.controller.kernels.jit import kernel
from qloop.controller.policy.grid import Ints
from qloop.controller.store.rows import Floats

# The columns of `Response.body`: end stops, the coefficients of two polynomials in y − ½, and whether a log
# begins with lags full enough to hold its first reading (1, a device at work) or with empty ones (0).
FLOOR, CEILING, LEAK, SLOPE = range(4)
BENDS, EASE, WARM, BODY = slice(4, 7), slice(7, 9), 9, 10
# The columns of `Response.paths`. Lags are logarithms of periods; DRIVE is the drive at each knot.
GAIN, LAG1, LAG2, RING, DIRECT, SECOND, DRIVE = range(7)
PATH_NAMES = ("gain", "log_lag1", "log_lag2", "ring", "direct", "second")
KNOTS = 9
NO_STOP = 1e3
LEAST_EASE = 0.1


@register_jitable
def leak(body: Floats, y: Any) -> Any:
    """What drains in a period. The bends end where the readings did, so that they are never extrapolated."""
    s = np.minimum(np.maximum(y, 0.0), 1.0) - 0.5
    return body[LEAK] + body[SLOPE] * (y - 0.5) + s * s * (body[4] + s * (body[5] + s * body[6]))


@register_jitable
def ease(body: Floats, y: Any) -> Any:
    """How far a push moves the reading, against the middle of its range."""
    s = np.minimum(np.maximum(y, 0.0), 1.0) - 0.5
    return np.maximum(1.0 + s * (body[7] + s * body[8]), LEAST_EASE)


@register_jitable
def advance(body: Floats, y: Any, push: Any) -> Any:
    """The reading a period later."""
    return np.minimum(np.maximum(y + ease(body, y) * (push - leak(body, y)), body[FLOOR]), body[CEILING])


@register_jitable
def drive(path: Floats, place: float) -> Any:
    """The drive at a fractional knot number."""
    knot = DRIVE + min(int(place), KNOTS - 2)
    return path[knot] + (DRIVE + place - knot) * (path[knot + 1] - path[knot])


@register_jitable
def rates(path: Floats) -> tuple[float, float]:
    """The share of the way to its input that each lag goes in a period."""
    return 1.0 / (1.0 + np.exp(min(path[LAG1], 12.0))), 1.0 / (1.0 + np.exp(min(path[LAG2], 12.0)))


@register_jitable
def lag(path: Floats, rate: tuple[float, float], v: Any, z1: Any, z2: Any) -> tuple[Any, Any, Any]:
    """What leaves the lags over a period, and their next states. DIRECT < 0 is an inverse response."""
    ring = min(max(path[RING], 0.0), 1.0)
    out = z1 + path[DIRECT] * (v - z1) + path[SECOND] * (z2 - z1)
    return out, z1 + rate[0] * (v - z1 + ring * (z1 - z2)), z2 + rate[1] * (z1 - z2)


@kernel
def follow(
    body: Floats,
    paths: Floats,
    delays: Ints,
    places: Floats,
    readings: Floats,
    first: NDArray[np.bool_],
    correction: Floats,
    predicted: Floats,
) -> float:
    """Predict each reading from the outputs before it, and return the mean estimate of the offset.

    `places` holds the outputs as fractional knot numbers. A reading that is not NaN pulls y and the offset
    towards it, by `correction` times the surprise.
    """
    rows = len(readings)
    pushes = np.zeros(rows)
    power = 1e-18
    for path in paths:
        power += path[GAIN] ** 2
    for j in range(len(paths)):
        path, delay = paths[j], delays[j]
        rate = rates(path)
        z1 = z2 = 0.0
        end = 0
        for t in range(rows if path[GAIN] else 0):
            if t == end:
                held = body[WARM] * leak(body, readings[t]) * path[GAIN] / power if first[t] else 0.0
                z1 = z2 = min(max(held, -1.0), 1.0)
                end += 1
                while end < rows and not first[end]:
                    end += 1
                for early in range(t, min(t + delay, end)):
                    pushes[early] += path[GAIN] * z1
            out, z1, z2 = lag(path, rate, drive(path, places[j, t]), z1, z2)
            if t + delay < end:
                pushes[t + delay] += path[GAIN] * out
    y = offset = seen = total = 0.0
    for t in range(rows):
        if first[t]:
            y, seen = readings[t], 0.0
        predicted[t] = y
        if np.isnan(readings[t]):
            seen = 0.0
        else:
            seen += 1.0
            surprise = readings[t] - y
            y += max(correction[0], 1.0 / seen) * surprise
            offset += correction[1] * surprise * (seen > 1)
        y = advance(body, y, pushes[t] + offset)
        total += offset
    return total / rows


@dataclass(frozen=True, eq=False)
class Response:
    """The model of one sensor. `paths`, `delays` and `orders` have a row for each actuator."""

    low: float  # the reading at which y is 0
    span: float
    body: Floats
    paths: Floats
    delays: Ints  # periods
    orders: Ints  # how many lags each path has
    misfit: float = 0.0  # root mean square, in the sensor's unit, like the next two
    noise: float = 0.0
    resolution: float = 0.0
    rest: float = 0.0  # the reading with which a run began
    correction: tuple[float, float] = (0.2, 0.01)  # of y and of the offset, for control
    loose: tuple[float, float] = (0.04, 0.0002)  # the same for fitting, with which `misfit` was measured

    def scaled(self, reading: Any) -> Any:
        return (reading - self.low) / self.span

    def decay(self, y: float) -> float:
        """The share of a small deviation from y that is left a period later."""
        slope = (leak(self.body, y + 0.02) - leak(self.body, y - 0.02)) / 0.04
        return float(np.clip(1.0 - ease(self.body, y) * slope, 0.0, 1.0))

    def drive(self, actuator: int, places: Any) -> Any:
        return np.interp(places, np.arange(KNOTS), self.paths[actuator, DRIVE:])

    def coast(self, actuator: int, y: float, periods: int, hold: int = 1) -> Floats:
        """Small changes in the reading near y, from the end of the dead time on.

        The columns are for a unit of drive held for `hold` periods, and for a unit in each lag.
        """
        path, decay = self.paths[actuator], self.decay(y)
        rate, gain = rates(path), path[GAIN] * ease(self.body, y)
        v, z1, z2 = np.eye(3)
        changes = np.zeros((periods + 1, 3))
        for t in range(periods):
            out, z1, z2 = lag(path, rate, v * (t < hold), z1, z2)
            changes[t + 1] = decay * changes[t] + gain * out
        return changes[1:]

    def lag_time(self, actuator: int) -> float:
        """Periods that a push spends in the lags."""
        return float(sum(1 / rate for rate in rates(self.paths[actuator])[: self.orders[actuator]]))

    def rescaled(self, low: float, span: float) -> "Response":
        """Nearly the same response, with y running over other readings."""
        s = np.linspace(-0.5, 0.5, 21)
        y, ratio = self.scaled(low + span * (s + 0.5)), self.span / span
        eased = polynomial.polyfit(s, ease(self.body, y), 2)
        body, paths = self.body.copy(), self.paths.copy()
        body[EASE] = eased[1:] / eased[0]
        body[LEAK : BENDS.stop] = polynomial.polyfit(s, leak(self.body, y), 4) * eased[0] * ratio
        for stop in (FLOOR, CEILING):
            if abs(body[stop]) < NO_STOP:
                body[stop] = (self.low + self.span * body[stop] - low) / span
        paths[:, GAIN] *= eased[0] * ratio
        return replace(self, low=low, span=span, body=body, paths=paths)

    def to_plain(self, actuators: list[str]) -> dict[str, Any]:
        plain: dict[str, Any] = {name: getattr(self, name) for name in (*_SCALARS, "correction", "loose")}
        body = self.body.tolist()
        plain |= {
            "stops": body[:LEAK],
            "leak": body[LEAK : BENDS.stop],
            "ease": body[EASE],
            "warm": body[WARM],
            "paths": {},
        }
        for name, path, delay, order in zip(actuators, self.paths.tolist(), self.delays, self.orders, strict=True):
            shape = {"drive": path[DRIVE:], "delay": int(delay), "lags": int(order)}
            plain["paths"][name] = dict(zip(PATH_NAMES, path, strict=False)) | shape
        return plain

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> "Response":
        paths = plain["paths"].values()
        return cls(
            body=np.array(plain["stops"] + plain["leak"] + plain["ease"] + [plain["warm"]]),
            paths=np.array([[path[name] for name in PATH_NAMES] + path["drive"] for path in paths]),
            delays=np.array([path["delay"] for path in paths], np.int64),
            orders=np.array([path["lags"] for path in paths], np.int64),
            correction=tuple(plain["correction"]),
            loose=tuple(plain["loose"]),
            **{name: plain[name] for name in _SCALARS},
        )


_SCALARS = ("low", "span", "misfit", "noise", "resolution", "rest")
