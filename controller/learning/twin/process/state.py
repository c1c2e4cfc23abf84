"""The state of one sensor's plant, written as filters that any export can run.

The lags and the dead time follow from the outputs alone. The reading and the offset are estimated: predicted by
the twin, then corrected by a share of the surprise.
"""

from collections.abc import Iterable

import numpy as np

from qloop.controller.kernels.program import Assignment
from qloop.controller.learning.twin.process import model
from qloop.controller.learning.twin.process.twin import Twin


def number(value: float) -> str:
    return f"({float(value):.12g})"


def combination(terms: Iterable[tuple[float, str]]) -> str:
    """A weighted sum, grouped so that a long one does not nest deeply."""
    parts = [text if weight == 1 else f"{number(weight)} * {text}" for weight, text in terms if weight]
    while len(parts) > 8:
        parts = [f"({' + '.join(parts[i : i + 8])})" for i in range(0, len(parts), 8)]
    return f"({' + '.join(parts) or '0'})"


class Estimator:
    """`start` and `update` maintain the variables that the other attributes name. Readings are scaled to 0..1.

    `ahead` is the reading at the end of the dead time of actuator `lead`: the first that an action can change.
    """

    def __init__(self, twin: Twin, sensor: str, lead: int) -> None:
        self.response = response = twin.responses[sensor]
        self._prefix = f"_{list(twin.responses).index(sensor)}"
        self.start: list[Assignment] = []
        self.update: list[Assignment] = []
        self.active = np.flatnonzero(response.paths[:, model.GAIN]).tolist()
        for j in self.active:
            self._path(j, twin, sensor)
        self.y, self.offset = self._name("y"), self._name("offset")
        reading = f"(({sensor} - {number(response.low)}) * {number(1 / response.span)})"
        self.start += [(self.y, reading), (self.offset, "0")]
        self._balance(self.y)
        arrived = combination((1, self._arriving(j, -1)) for j in self.active)
        self.update.append((self.y, f"{self.y} + {self.ease} * ({arrived} + {self.spare})"))
        near = number(0.01 + 2 * response.misfit / response.span)
        for hold, stop in zip(("max", "min"), response.body[: model.LEAK], strict=True):
            if abs(stop) < model.NO_STOP:  # it holds only while the reading is there, so a false one blinds nothing
                there = f"abs({reading} - {number(stop)}) < {near}"
                self.update.append((self.y, f"{hold}({self.y}, {number(stop)}) if {there} else {self.y}"))
        surprise = self.set("surprise", f"{reading} - {self.y}")
        pull, learn = map(number, response.correction)
        bound = number(2 * np.abs(response.paths[:, model.GAIN]).sum() + abs(response.body[model.SLOPE]))
        self.update.append((self.y, f"{self.y} + {pull} * {surprise}"))
        self.update.append((self.offset, f"min(max({self.offset} + {learn} * {surprise}, -{bound}), {bound})"))
        self.ahead = self._across(int(response.delays[lead]))

    def set(self, name: str, expression: str) -> str:
        self.update.append((self._name(name), expression))
        return self._name(name)

    def latch(self, name: str, condition: str) -> str:
        """A variable that is 1 once the condition has held."""
        self.start.append((self._name(name), "0"))
        return self.set(name, f"max({self._name(name)}, {condition})")

    def lags(self, actuator: int) -> list[str]:
        return [self._name(f"lag{actuator}_{k}") for k in range(self.response.orders[actuator])]

    def push(self, actuator: int, age: int = 0) -> str:
        """What left an actuator's lags so many periods before the last."""
        return self._name(f"push{actuator}_{age}")

    def leak(self, y: str) -> str:
        """The leak at y, to be used before this is next called."""
        s, body = self.set("s", f"min(max({y}, 0), 1) - 0.5"), self.response.body
        level, slope, b2, b3, b4 = map(number, body[model.LEAK : model.BENDS.stop])
        return f"({level} + {slope} * ({y} - 0.5) + {s} * {s} * ({b2} + {s} * ({b3} + {s} * {b4})))"

    def _name(self, name: str) -> str:
        return f"{self._prefix}{name}"

    def _balance(self, y: str) -> None:
        """Set `spare`, the offset less the leak, and `ease`, at y."""
        self.spare = self.set("spare", f"{self.offset} - {self.leak(y)}")
        s, (e1, e2) = self._name("s"), map(number, self.response.body[model.EASE])
        self.ease = self.set("ease", f"max(1 + {s} * ({e1} + {s} * {e2}), {model.LEAST_EASE})")

    def _arriving(self, actuator: int, period: int) -> str:
        """The push that arrives so many periods from now. One not yet decided is taken to be like the last."""
        return self.push(actuator, max(self.response.delays[actuator] - 1 - period, 0))

    def _path(self, j: int, twin: Twin, sensor: str) -> None:
        actuator, knots = list(twin.knots.items())[j]
        path, lags = self.response.paths[j], self.lags(j)
        gain, rate, ring = path[model.GAIN], model.rates(path), np.clip(path[model.RING], 0, 1)
        drives = gain * twin.drives(sensor, actuator, knots)
        bends = np.diff(np.diff(drives) / np.diff(knots), prepend=0.0)
        hinges = [(bend, f"max({actuator} - {number(knot)}, 0)") for bend, knot in zip(bends, knots, strict=False)]
        v = self.set("v", f"{number(drives[0])} + {combination(hinges)}")
        line = [self.push(j, age) for age in range(self.response.delays[j] + 1)]
        self.start += [(name, "0") for name in (*lags, *line)]
        self.update += zip(line[:0:-1], line[-2::-1], strict=True)
        shares = path[model.DIRECT], 1 - path[model.DIRECT] - path[model.SECOND], path[model.SECOND]
        self.update.append((line[0], combination(zip(shares, [v, *lags], strict=False))))
        if len(lags) == 2:
            gap = self.set("gap", f"{lags[0]} - {lags[1]}")
            self.update.append((lags[1], combination([(1, lags[1]), (rate[1], gap)])))
            v = combination([(1, v), (ring, gap)])
        if lags:
            self.update.append((lags[0], f"{lags[0]} + {number(rate[0])} * ({v} - {lags[0]})"))

    def _across(self, delay: int) -> str:
        """Run the twin through the dead time, looking at its bends afresh a few times on the way."""
        ahead, body = self.y, self.response.body
        decay = float(np.clip(1 - body[model.SLOPE], 0, 1))
        for part in np.array_split(np.arange(delay), min(delay, 3)) if delay else ():
            self._balance(ahead)
            weights = decay ** (part[-1] - part)
            total = self.set("total", combination([(weights.sum(), self.spare)]))
            for j in self.active:
                pushes = combination(zip(weights, (self._arriving(j, period) for period in part), strict=True))
                self.set("total", f"{total} + {pushes}")
            ahead = self.set("ahead", f"{ahead} + {self.ease} * {total}")
        return ahead
