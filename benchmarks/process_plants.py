"""Randomly drawn process plants, and the best PI controller for each. Time is counted in periods."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numba
import numpy as np

from qloop.controller.rig.schema import Rig

PARTS = 4  # integration steps in a period
BENDS = ("none", "square-root drain", "radiative", "square-root sensor", "valve")
LINE = 64  # integration steps of dead time that are remembered
# A gain, an integral time, and a rule against windup: bound the integral, or also hold it while the output is stuck.
Tuning = tuple[float, float, int]
TUNINGS = list(itertools.product(np.geomspace(0.1, 150, 25).tolist(), np.geomspace(2, 2000, 20).tolist(), (0, 1)))


@numba.njit(cache=True)
def _step(p: Any, x: Any, u: float) -> float:
    """Advance a period with the output at `u`, of 0..1, and return the true reading, of about 0..1."""
    lags, delay = p[:3], int(p[3])
    zero, dead, bend, bent, strength, balance, stops, load, extra = p[4:]
    v = max(u - dead, 0.0) / (1 - dead)
    if bend == 4:
        v = v**strength
    y = 0.0
    for _ in range(PARTS):
        x[3] += 1
        x[4 + int(x[3]) % LINE] = v
        inflow = x[4 + (int(x[3]) - delay) % LINE] if x[3] > delay else max(balance, 0.0) * (1 - stops)
        inflow += extra + load * (math.sin(x[3] / 110) + math.sin(x[3] / 261)) / 2
        for k in range(3):
            if lags[k] == 0:
                break
            before, outflow = x[k], x[k]
            if k == 0 and balance >= 0:
                x[k] += (inflow - balance) / lags[k] / PARTS
                x[k] = max(x[k], 0.0) if stops else x[k]
            else:
                if k == bent and bend == 1:
                    outflow = math.sqrt(max(x[k], 0.0))
                elif k == bent and bend == 2:
                    outflow = (1 - strength) * x[k] + strength * ((1 + x[k]) ** 4 - 1) / 15
                x[k] += (inflow - outflow) * -math.expm1(-1 / lags[k] / PARTS)
            inflow = x[k]
            y = x[k] - zero * (x[k] - before) * PARTS
    return math.sqrt(max(y, 0.0) + 0.04) * 1.22 - 0.244 if bend == 3 else y


@numba.njit(cache=True)
def _sensed(y: float, step: float, rounding: float) -> float:
    return math.floor(y / step + rounding) * step if step else y


@numba.njit(cache=True)
def pi_step(tuning: Tuning, integral: float, error: float) -> tuple[float, float]:
    """The output of a PI loop, anywhere in 0..1, and its next integral."""
    gain, time, rule = tuning
    wanted = gain * error + integral + gain / time * error
    if rule == 0 or 0 < wanted < 1 or (wanted > 1) != (error > 0):
        integral = min(max(integral + gain / time * error, 0.0), 1.0)
    return min(max(gain * error + integral, 0.0), 1.0), integral


@numba.njit(cache=True)
def _pi_error(p: Any, x: Any, targets: Any, noise: Any, sensor: Any, tuning: Tuning, bias: float, gaps: int) -> float:
    """With `gaps`, the output is rounded to that many even steps, and what is left over is carried on."""
    y, integral, total, owed = x[0], bias, 0.0, 0.0
    for t in range(len(targets)):
        reading = y + noise[t]
        u, integral = pi_step(tuning, integral, targets[t] - _sensed(reading, *sensor))
        if gaps:
            level = min(max(round((u + owed) * gaps), 0), gaps) / gaps
            u, owed = level, owed + u - level
        y = _step(p, x, u)
        total += abs(y - targets[t])
    return total / len(targets)


@dataclass
class RandomPlant:
    """Output `u` and reading `y`, in units of its own. Readings rise with u if `gain` is positive.

    With `continuous`, u has a range in place of levels. From `loads_from` periods after a reset, an unmeasured load
    at the input steps at random, by as much as the actuator can still make up for at every setpoint.
    """

    seed: int
    continuous: bool = False
    loads_from: float = math.inf

    def __post_init__(self) -> None:
        rng = np.random.default_rng([self.seed, 4])

        def between(low: float, high: float) -> float:
            return math.exp(rng.uniform(math.log(low), math.log(high)))

        slowest, count = between(6, 120), rng.integers(1, 4)
        self.lags = [slowest, *(max(slowest * between(0.05, 0.9), 1.0) for _ in range(count - 1))]
        self.delay = rng.uniform(0, 8) * (rng.random() < 0.7)
        self.integrating = bool(rng.random() < 0.18)
        if self.integrating:
            self.lags = [between(12, 80), *(between(1, 12) for _ in range(count - 1))]
        inverse = count > 1 and rng.random() < 0.25
        self.zero = rng.uniform(0.3, 1.2) * min(self.lags[1], 0.3 * self.lags[0]) if inverse else 0.0
        self.dead_zone = rng.uniform(0.05, 0.3) * (rng.random() < 0.25)
        self.bend = int(rng.choice(5, p=[0.4, 0.17, 0.17, 0.13, 0.13]))
        if self.integrating and self.bend < 4:
            self.bend = 0
        strength = rng.uniform(0.3, 0.9) if self.bend == 2 else rng.choice([0.5, 0.7, 1.5, 2.0])
        self.levels = np.linspace(0, 1, rng.choice([3, 4, 5, 5, 5, 5, 6, 7, 9]))
        self.safe, self.start, balance, stops = 0.0, 0.0, -1.0, 0.0
        if self.integrating and rng.random() < 0.5:  # a tank that drains until it is empty
            balance, stops = rng.uniform(0.2, 0.6), 1.0
        elif self.integrating:  # one that stays where it is with the safe output, a middle level
            self.safe, self.start, self.dead_zone, self.bend = self.levels[len(self.levels) // 2], 0.4, 0.0, 0
            balance = self.safe
        bent = rng.integers(count) * (rng.random() < 0.3)
        shape = [round(self.delay * PARTS), self.zero, self.dead_zone, self.bend, bent, strength, balance, stops]
        self.noise = between(0.0005, 0.01)
        self.resolution = between(0.003, 0.025) * (rng.random() < 0.5)
        self.gain, self.base = between(0.1, 500) * rng.choice([1, 1, -1]), rng.uniform(-1, 4)
        self.period, self.full = float(f"{between(0.05, 60):.2g}"), float(rng.choice([1, 100, 255]))
        self.aims = rng.uniform(0.12, 0.3), rng.uniform(0.55, 0.85)
        hold = 120 if rng.random() < 0.5 else int(np.clip(4 * (sum(self.lags) + self.delay), 60, 400))
        shares = np.array([0.6, 0.2, 1.0, 0.4, 0.8, 0.0, 0.72, 0.32]) if rng.random() < 0.5 else rng.random(8)
        self.targets = np.repeat(self.aims[0] + shares * (self.aims[1] - self.aims[0]), hold)
        self.load = rng.uniform(0.02, 0.1) * (rng.random() < 0.15)  # a slow disturbance at the input
        self.rounding = rng.choice([0.0, 0.5])  # a coarse sensor truncates or rounds
        if stops and rng.random() < 0.4:  # a level that goes on falling
            shape[-1], self.start = 0.0, 0.4
        self._p = np.array([*self.lags, 0, 0][:3] + shape + [self.load, 0.0], np.float64)

    def __str__(self) -> str:
        parts = [f"lags {'/'.join(f'{lag:.0f}' for lag in self.lags)}", f"dead time {self.delay:.1f}"]
        parts += [f"{len(self.levels)} levels", f"noise {self.noise:.1%}"]
        extras = {
            f"steps of {self.resolution:.1%}": self.resolution,
            "integrating": self.integrating,
            "inverse response": self.zero,
            "disturbed": self.load,
            "dead zone": self.dead_zone,
            BENDS[self.bend]: self.bend,
        }
        return ", ".join(parts + [name for name, present in extras.items() if present])

    def units(self, y: float) -> float:
        return float(self.gain * (self.base + y))

    def rig(self) -> Rig:
        outputs = {"range": [0.0, self.full]} if self.continuous else {"levels": (self.full * self.levels).tolist()}
        return Rig.model_validate(
            {
                "period": self.period,
                "cost": "abs(y - target)",
                "sensors": {"y": {"range": sorted(map(self.units, (-0.1, 1.1)))}},
                "actuators": {"u": {**outputs, "safe": float(self.full * self.safe)}},
                "setpoints": {"target": {"range": sorted(map(self.units, self.aims))}},
                "learning": {"method": "twin"},
            }
        )

    def reset(self, rng: np.random.Generator) -> None:
        self._rng, self._x, self.y = rng, self._at_rest(), self.start
        self._loads, self._periods, self._due = np.random.default_rng([self.seed, 5]), 0, self.loads_from
        self._p[-1] = 0.0

    def step(self, outputs: Mapping[str, float], dt: float) -> None:
        for _ in range(round(dt / self.period)):
            if self._periods >= self._due:
                self._step_load()
            self.y = _step(self._p, self._x, outputs["u"] / self.full)
            self._periods += 1

    def _step_load(self) -> None:
        """The same loads at the same times, whoever is in control."""
        balance = self._p[9]
        least, most = (balance, balance) if self.integrating else self.aims
        most = math.sqrt(most) if self.bend == 1 else most
        self._p[-1] = self._loads.uniform(-0.8 * (1 - most), 0.8 * least)
        self._due += self._loads.integers(100, 400)

    def read(self) -> Mapping[str, float]:
        reading = self.y + self.noise * self._rng.standard_normal()
        return {"y": self.units(_sensed(reading, self.resolution, self.rounding))}

    def error_of(self, policy: Any) -> float:
        """The mean true error on the schedule, from rest, as a share of the plant's range."""
        self.reset(np.random.default_rng(self.seed))
        policy.reset()
        total = 0.0
        for target in self.targets.tolist():
            self.step(policy({**self.read(), "target": self.units(target)}), self.period)
            total += abs(self.y - target)
        return total / len(self.targets)

    def best_pi(self, on_levels: bool = False) -> float:
        """The same for the best of 1,000 PI loops, tuned on this very schedule and noise, with no load steps."""
        noise = self.noise * np.random.default_rng(self.seed).standard_normal(len(self.targets))
        sensor = self.resolution, self.rounding
        gaps, self._p[-1] = (len(self.levels) - 1) * on_levels, 0.0
        return min(
            _pi_error(self._p, self._at_rest(), self.targets, noise, sensor, tuning, self.safe, gaps)
            for tuning in TUNINGS
        )

    def _at_rest(self) -> Any:
        return np.r_[np.full(3, self.start), np.zeros(1 + LINE)]
