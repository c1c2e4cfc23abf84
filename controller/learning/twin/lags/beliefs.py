"""What is believed of a node's values before the log is seen: a normal distribution for each, on its own scale."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from qloop.controller.learning.twin.lags.node import Node
from qloop.controller.store.rows import Floats

# Minus twice the logarithm of the odds on a device having each optional piece: about one in eight, or one in three.
RARE, COMMON = 4.0, 2.0
RARITY = dict.fromkeys(("dead", "product", "bottom"), RARE)
RARITY |= dict.fromkeys(("zero", "soak"), COMMON)
RARITY["bend0"] = 0.5  # about even: enough that a curve which changes nothing is left out
# A reading that dwells at the end of its sensor's range is most likely held there. Anywhere else a stop is unlikely:
# a reading that feedback holds steady looks like one, and one that is not there bars the way to a setpoint.
STOP_AT_END, STOP_ELSEWHERE, AT_END = -RARE, 3 * RARE, 0.02
SMOOTH = 0.7  # the correlation between the bends of one curve
REACH = 12.0  # the farthest that a logarithm goes, so that no rate reaches exactly 0 or 1


class _Belief(NamedTuple):
    # "plain"; "logit" for a share; or "bend" for a ratio whose logarithm has long tails, since most curves are
    # slight and a few are steep.
    scale: str
    centre: float
    width: float


_ONTO: dict[str, Callable[[float], float]] = {
    "plain": float,
    "logit": lambda p: math.log(p / (1 - p)),
    "bend": math.log,
}


class Beliefs:
    """The fit moves `x`, which is believed to be standard normal. `values` says what an `x` stands for."""

    def __init__(self, node: Node, anchor: Node | None, ends: tuple[float, float]) -> None:
        """`ends` are those of the sensor's range."""
        self.keys = [(name, key) for name, part in node.parts.items() for key in part.values]
        each = [_believed(node, anchor, *key) for key in self.keys]
        self._centres = np.array([_ONTO[it.scale](it.centre) for it in each])
        self.widths = np.array([it.width for it in each])
        self._plain, self._logit, self._bend = (np.array([it.scale == scale for it in each]) for scale in _ONTO)
        self._mixing = np.eye(len(each))
        for name, part in node.parts.items():  # a curve tends to bend the same way all along
            if bends := [k for k, key in enumerate(self.keys) if key[0] == name and self._bend[k]]:
                sides = np.array(
                    [1 if part.knots[int(self.keys[k][1].removeprefix("bend"))] > 0 else -1 for k in bends]
                )
                alike = (1 - SMOOTH) * np.eye(len(bends)) + SMOOTH * np.outer(sides, sides)
                self._mixing[np.ix_(bends, bends)] = np.linalg.cholesky(alike).T
        now = [_ONTO[it.scale](node.parts[name].values[key]) for it, (name, key) in zip(each, self.keys, strict=True)]
        distances = (np.array(now) - self._centres) / self.widths
        self.start: Floats = np.linalg.solve(self._mixing.T, np.where(self._bend, np.arcsinh(distances), distances))
        if not node.warm:
            self.start[self.keys.index((node.sensor, "bias"))] = 0.0
        # Of the many dead times that are tried, some long one will fit by chance. Short ones are the likelier.
        self.penalty = sum(3 * math.log1p(path.delay) for path in node.paths.values())
        self.penalty += sum(RARITY.get(key, 0) for _, key in self.keys)
        for key, end, seen in zip(("floor", "ceiling"), ends, (node.low, node.high), strict=True):
            if key in node.body.values:
                self.penalty += STOP_AT_END if abs(seen - end) < AT_END * (ends[1] - ends[0]) else STOP_ELSEWHERE
        self.penalty += sum(RARE * (part.rings or part.drains) for part in node.parts.values())

    def values(self, x: Floats) -> Floats:
        distances = x @ self._mixing
        plain = self._centres + self.widths * np.sinh(distances, out=distances, where=self._bend)
        positive = np.exp(np.minimum(np.maximum(plain, -REACH), REACH))
        return np.asarray(np.where(self._plain, plain, positive / (1 + self._logit * positive)))


def _believed(node: Node, anchor: Node | None, name: str, key: str) -> _Belief:
    known = anchor.parts.get(name) if anchor else None
    if not anchor or not known or key not in known.values or key == "bias":  # surroundings change more than devices
        return _plausible(node, name, key)
    plausible = _plausible(anchor, name, key)
    return plausible._replace(centre=known.values[key], width=plausible.width / anchor.trust)


def _plausible(node: Node, name: str, key: str) -> _Belief:
    value, spread = node.parts[name].values[key], node.high - node.low + node.noise
    match key.rstrip("0123456789"):
        case "gain":  # it could have any size, so only its order of magnitude is taken as given
            return _Belief("plain", 0.0, 3 * max(abs(value), 0.03 * node.push, 1e-3 * node.noise))
        case "bias" if node.warm:
            return _Belief("plain", 0.0, node.push + abs(value) + node.noise)
        case "bias":  # at rest, the first reading is off the balance by its noise alone
            return _Belief("plain", 0.0, 2 * node.body.values["loss"] * node.noise)
        case "loss":  # people choose a period of about a fiftieth of the time constant
            return _Belief("logit", 0.02, 2.0)
        case "soak":
            return _Belief("logit", 0.05, 2.0)
        case "fill":
            return _Belief("logit", 0.01, 2.0)
        case "lag":
            return _Belief("logit", 0.25, 1.5)
        case "zero":
            return _Belief("plain", 0.0, 1.5)
        case "bend":  # a loss bends over the device's whole range, so little over a small part of it
            return _Belief("bend", 1.0, 0.12 * (spread / node.body.unit if name == node.sensor else 1))
        case "dead":
            return _Belief("logit", 0.1, 1.0)
        case "product":
            return _Belief("plain", 0.0, 1.5 / node.body.unit)
        case "bottom":
            return _Belief("plain", node.low if value < (node.low + node.high) / 2 else node.high, node.body.unit / 2)
        case _:
            return _Belief("plain", node.low if key == "floor" else node.high, 0.05 * spread)
