"""First guesses at a node. Given a path's lags and dead time the rest is linear, so all of those can be tried."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter

from qloop.controller.learning.twin.lags.evidence import Evidence
from qloop.controller.learning.twin.lags.node import Node, Part
from qloop.controller.model.record import Mask, held
from qloop.controller.store.rows import Floats

DELAYS = np.array([*range(11), 12, 14, 17, 20, 24, 28, 33, 39, 46, 54, 64])
MEMORY = 0.9  # errors in the increments add up over about ten periods, as they would in a prediction
MOST_PATHS = 6
DWELLING = 0.15  # of the rows: more than a reading spends at the end of its travel unless something holds it there
_RATES = (0.5, 0.25, 0.1, 0.04, 0.015)
# Families of lags, the simplest first. In a ring of ω radians a period, damped by 0.2, the rates are ω / 0.4 and 0.4 ω.
FAMILIES: tuple[list[Part], ...] = (
    [Part(0, 1, {})],
    [Part(0, 1, {"lag1": rate}) for rate in _RATES],
    [Part(0, 1, {"lag1": rate, "zero": 0.0}) for rate in _RATES],
    [Part(0, 1, {"lag1": rate, "lag2": min(2 * rate, 0.7)}) for rate in _RATES[1:]],
    [Part(0, 1, {"lag1": rate, "lag2": min(2 * rate, 0.7), "zero": 0.0}) for rate in _RATES[1:]],
    [Part(0, 1, {"lag1": min(w / 0.4, 0.9), "lag2": 0.5 * w}, rings=True) for w in (0.04, 0.08, 0.15, 0.3, 0.6)],
)


class _Option(NamedTuple):
    """A path, and what it would add to the body for a gain of 1; with a zero, also for a zero of 1."""

    path: Part
    columns: Floats


class Guesser:
    """Regresses the reading's increments on the reading and the filtered sources."""

    def __init__(self, evidence: Evidence, stopped: Mask | None = None, bottom: float | None = None) -> None:
        """The rows that are `stopped` are left out. With a `bottom`, the body is a tank that drains to it."""
        self._evidence, self._body = evidence, evidence.blank(evidence.sensor)
        self._y = y = held(evidence.readings) - self._body.origin
        self._usable = evidence.scored[1:] & np.isfinite(evidence.readings[:-1])
        if stopped is not None:
            self._usable &= ~stopped[1:]
        self._rise = self._gathered(np.diff(y))
        lost = y
        if bottom is not None:
            self._body, depth = self._body.having(bottom=bottom), y + self._body.origin - bottom
            lost = 2 * np.sign(depth) * np.sqrt(np.abs(depth) * self._body.unit)
        self._base = self._gathered(np.array([np.ones(len(y) - 1), -lost[:-1]]))
        self._delays = DELAYS[len(y) // 3 >= DELAYS]

    def nulls(self) -> Iterator[Node]:
        """Nodes that no source moves: one that wanders, and one that swings by itself, as the weather does."""
        node = replace(self._node({}), warm=True, drift=0.1, jitter=0.3)
        yield node
        size = 4 * len(self._y)
        spectrum = np.abs(np.fft.rfft(self._rise - self._rise.mean(), size))
        swing = 2 * np.pi * (1 + np.argmax(spectrum[1:])) / size
        if swing < 0.5:
            rate = min(5 * swing, 0.9)
            body = node.body.having(loss=0.5, bias=0.0, lag1=rate, lag2=swing**2 / rate)
            yield node.changed(node.sensor, replace(body, rings=True))

    def nodes(self) -> Iterator[Node]:
        """Linear ones; one that swings as the readings do; and, if they dwell at an end, a stop and an empty tank."""
        evidence, linear = self._evidence, list(self._linear(FAMILIES))
        yield from linear
        source = next(name for name in linear[0].paths if name in evidence.rig.actuators)
        for node in list(self.nulls())[1:]:
            path = evidence.blank(source)
            drive = (evidence.sources[source] - path.origin) / path.unit
            slope = float(drive @ self._y / (drive @ drive))
            yield node.changed(source, path.having(gain=node.body.values["loss"] * slope or evidence.finest))
        for stop, end in zip(("floor", "ceiling"), evidence.ends, strict=True):
            there = np.abs(evidence.readings - end) < 5 * linear[0].noise
            if DWELLING < there.mean() < 1 - DWELLING:
                node = next(Guesser(evidence, there)._linear(FAMILIES[1:2]))
                level = float(np.median(evidence.readings[there]))
                yield replace(node.changed(node.sensor, node.body.having(**{stop: level})), warm=True)
                yield from (replace(it, warm=True) for it in Guesser(evidence, bottom=level)._linear(FAMILIES[:2]))

    def _linear(self, families: Sequence[list[Part]]) -> Iterator[Node]:
        """For each family, the paths that forward selection finds."""
        actuators = {*self._evidence.rig.actuators}
        sensors = self._evidence.sources.keys() - actuators
        # Another sensor may be on the way from an actuator, or only share its cause: so each comes first in turn.
        for family, firsts in (*((it, actuators) for it in families), *([(FAMILIES[1], sensors)] * bool(sensors))):
            chosen: dict[str, _Option] = {}
            left = self._left(chosen)
            while len(chosen) < min(MOST_PATHS, len(self._evidence.sources)):
                found = {
                    name: self._best(name, self._plain(name) if chosen else family, chosen)
                    for name in self._evidence.sources
                    if name not in chosen and (chosen or name in firsts)
                }
                name = min(found, key=lambda it: found[it][0])
                if chosen and found[name][0] > 0.8 * left:
                    break
                left, chosen[name] = found[name]
            for name in list(chosen) if len(chosen) > 1 else ():  # each again, now that the others are known
                others = {key: it for key, it in chosen.items() if key != name}
                chosen[name] = self._best(name, self._plain(name) + family * (name in actuators), others)[1]
            if chosen:
                yield self._node(chosen)

    def path(self, node: Node, source: str) -> Part:
        """The likeliest path from a source, beside a node's others."""
        others = {name: self._option(name, it, it.delay) for name, it in node.paths.items() if name != source}
        found = self._best(source, self._plain(source), others)[1]
        return self._node({**others, source: found}).parts[source]

    def _plain(self, source: str) -> list[Part]:
        """At most one lag. What is measured may also act as a fan does, in proportion to the rise since the start."""
        plain, rise = [*FAMILIES[0], *FAMILIES[1]], float(self._y.mean())
        if source in self._evidence.rig.actuators or abs(rise) < 0.1 * self._body.unit:
            return plain
        return plain + [replace(it.having(product=1 / rise), pivot=self._body.origin + rise) for it in plain[:3]]

    def _best(self, source: str, family: list[Part], others: dict[str, _Option]) -> tuple[float, _Option]:
        """The lags and dead time that leave the least squares, and those squares."""
        basis = np.linalg.qr(self._columns(others).T)[0]
        aim = self._rise - basis @ (basis.T @ self._rise)
        delays = self._delays if source in self._evidence.rig.actuators else self._delays[:3]
        found = []
        for lags in family:
            now = self._option(source, lags, 0).columns
            padded = np.hstack([np.zeros((len(now), delays[-1])), now])
            columns = np.stack([padded[:, delays[-1] - delay :][:, : len(aim)] for delay in delays])
            inside = columns @ basis
            whole, along = columns @ columns.transpose(0, 2, 1), columns @ aim
            normal = whole - inside @ inside.transpose(0, 2, 1) + (1e-7 * whole + 1e-12) * np.eye(len(now))
            explained = np.sum(np.linalg.solve(normal, along[..., None])[..., 0] * along, axis=1)
            found.append((float(aim @ aim - explained.max()), int(delays[np.argmax(explained)]), lags))
        left, delay, lags = min(found, key=lambda it: it[0])
        return left, self._option(source, lags, delay)

    def _option(self, source: str, lags: Part, delay: int) -> _Option:
        blank = self._evidence.blank(source)
        drive = (self._evidence.late(source, delay)[:-1] - blank.origin) / blank.unit
        rates = [lags.values[key] for key in lags.lags]
        above, below = np.ones(1), np.ones(1)
        for rate in rates:
            above, below = np.convolve(above, [rate / 2, rate / 2]), np.convolve(below, [1, rate - 1])
        if lags.rings:
            below = np.array([1, rates[1] - 2, 1 - rates[1]]) + above
        out = lfilter(above, below, drive)
        for rate in rates[1:]:  # what a zero lets past the first lag still meets the second
            drive = lfilter([rate / 2, rate / 2], [1, rate - 1], drive)
        out *= 1 + lags.values.get("product", 0.0) * (self._y[:-1] + self._body.origin - lags.pivot)
        columns = np.array([out, drive - out] if "zero" in lags.values else [out])
        return _Option(replace(lags, origin=blank.origin, unit=blank.unit, delay=delay), self._gathered(columns))

    def _columns(self, options: dict[str, _Option]) -> Floats:
        return np.vstack([self._base, *(it.columns for it in options.values())])

    def _solve(self, options: dict[str, _Option]) -> tuple[Floats, Floats]:
        columns = self._columns(options).T
        weights = np.linalg.lstsq(columns, self._rise, rcond=1e-8)[0]
        if not 0 < weights[1] < 1:  # no loss can be negative, or more than all
            loss = float(np.clip(weights[1], 1e-3, 0.9))
            rest = np.linalg.lstsq(np.delete(columns, 1, 1), self._rise - loss * columns[:, 1], rcond=1e-8)[0]
            weights = np.insert(rest, 1, loss)
        return np.asarray(weights, np.float64), self._rise - columns @ weights

    def _left(self, options: dict[str, _Option]) -> float:
        return float(np.sum(self._solve(options)[1] ** 2))

    def _node(self, options: dict[str, _Option]) -> Node:
        weights, errors = self._solve(options)
        each, evidence = iter(weights.tolist()), self._evidence
        parts = {evidence.sensor: self._body.having(bias=next(each), loss=max(next(each), 1e-3))}
        for name, (path, _) in options.items():
            gain = next(each) or evidence.finest
            zero = {"zero": float(np.clip(next(each) / gain, -3, 3))} if "zero" in path.values else {}
            parts[name] = path.having(gain=gain, **zero)
        noise = max(float(np.std(np.diff(errors))) / np.sqrt(2), evidence.finest)
        return Node(evidence.sensor, parts, *evidence.ends, noise)

    def _gathered(self, series: Floats) -> Floats:
        return np.asarray(lfilter([1.0], [1.0, -MEMORY], series * self._usable))
