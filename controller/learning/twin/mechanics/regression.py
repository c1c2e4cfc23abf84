"""The form of a mechanism, by regressing its accelerations on basis functions.

Differences of readings are noisy, so both sides pass through the same low-pass filter. That leaves the weights as
they were. The latency, the lag and the shapes are each whichever lets the regression fit best.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import convolve1d

from qloop.controller.learning.twin.mechanics.form import Form, Term, rubs
from qloop.controller.learning.twin.mechanics.motion import Motion
from qloop.controller.learning.twin.mechanics.stepwise import Sparse, select
from qloop.controller.rig.expression import Expression
from qloop.controller.store.rows import Floats

DELAYS = (0, 1, 2)
LAGS = (0.0, 0.6, 1.5, 4.0)  # in periods; the refinement finds what lies between
FRACTIONS = (0.2, 0.35, 0.6, 0.7, 0.85, 1.0)
COUPLINGS = (0.2, 0.4, 0.6, 0.8)
WIDTHS = (1, 3, 5, 9, 15)  # of the filter, in periods
CLEAR = 0.05  # the filter is the narrowest that brings the noise down to this share of the accelerations
FEWEST_ROWS = 15
MOST_EVIDENCE = 200  # rows: no sum of terms is exact, and with more each would seem worth adding
PRICE, FACTOR_PRICE = 6.0, 3.0  # of a term, and of each factor in it: about the Bayesian criterion's log(rows)
UNEXPLAINED = 0.7  # a fit that leaves this share of the accelerations is not of a mechanism
BLOW = 10  # times the usual residual: a single push back that is no noise
LEANING = 8  # periods against a stop, over which a gentler push back counts
SWEEP = 0.5  # radians that an angle may turn in one step of the integrator


class Regression(NamedTuple):
    form: Form
    score: float
    errors: Floats  # by joint: the mean residual
    unexplained: float  # the largest share of a joint's accelerations that is left


def regress(motion: Motion) -> Regression | None:
    """None if no form explains the accelerations."""
    problem = _Problem(motion)
    best = problem.fit(problem.plainest())
    if best is None:
        return None
    for alternatives in (problem.timings, problem.fractions, problem.shapes, problem.couplings):
        fits = [problem.fit(form) for form in alternatives(best.form)]
        best = min([best, *(it for it in fits if it and _warranted(it, best))], key=lambda it: it.score)
    driven = any(name.startswith("_u") for terms in best.form.terms for term in terms for name in term)
    if not driven or best.unexplained > UNEXPLAINED:
        return None
    return best._replace(form=replace(best.form, stops=problem.stops(best)))


def _warranted(new: Regression, old: Regression) -> bool:
    """A wave can mimic a slight bend, and is then wild beyond what was seen. So it must halve what is left."""
    return new.form.shapes.count("wave") == old.form.shapes.count("wave") or new.unexplained < old.unexplained / 2


class _Problem:
    def __init__(self, motion: Motion) -> None:
        self.motion, self.joints = motion, motion.joints
        self.capped = [motion.saturated(j) for j in range(len(self.joints))]
        self.spoilt = np.any([*motion.touching.values(), *self.capped], axis=0) | np.isnan(motion.step[:, 0])
        self.width = next((it for it in WIDTHS if self._clear(it)), 0) or self._widest()
        self.targets = self._smooth(np.where(self.spoilt[:, None], np.nan, motion.acceleration), self.width)
        # Dry friction holds a joint at rest against any small force, so that says nothing of the forces.
        self.moving = self._smooth(np.abs(motion.step), self.width + 2) > motion.noise / 2

    def plainest(self) -> Form:
        shapes = tuple("wave" if joint.turn else "line" for joint in self.joints)
        late = float(np.mean([joint.late for joint in self.joints]))
        form = Form(self.motion.rig, self.joints, shapes, {"_late": late})
        turning = [np.abs(self.motion.step[:, j]) * math.tau / it.turn for j, it in enumerate(self.joints) if it.turn]
        fastest = max((np.nanquantile(it, 0.99) for it in turning), default=0.0)
        return replace(form, substeps=max(1, round(fastest / SWEEP)) if form.midpoint else 1)

    def timings(self, form: Form) -> Iterator[Form]:
        for delay in DELAYS:
            for lag in LAGS[not delay :]:
                yield replace(form, delay=delay, parameters={**form.parameters, **({"_lag": lag} if lag else {})})

    def fractions(self, form: Form) -> Iterator[Form]:
        """Where speeds are hidden, `_late` also stands for a latency of a part of a period."""
        for late in () if any(joint.speed for joint in self.joints) else FRACTIONS:
            yield replace(form, parameters={**form.parameters, "_late": late})

    def shapes(self, form: Form) -> Iterator[Form]:
        for j, joint in enumerate(self.joints):
            if joint.turn:
                continue
            options = [("wave", f"_rate{j}", self._rate(form, j))]
            if len(self.joints) == 1:
                low, high, room = self.motion.seen[:, j].min(), self.motion.seen[:, j].max(), joint.span / 20
                options += [
                    ("field", f"_source{j}", it) for it in (min(joint.low, low - room), max(joint.high, high + room))
                ]
            for shape, name, value in options:
                shapes = (*form.shapes[:j], shape, *form.shapes[j + 1 :])
                yield replace(form, shapes=shapes, parameters={**form.parameters, name: float(value)})

    def couplings(self, form: Form) -> Iterator[Form]:
        for j, shape in enumerate(form.shapes):
            for share in COUPLINGS if shape == "wave" and len(self.joints) > 1 else ():
                yield replace(form, coupled=j, parameters={**form.parameters, "_coupling": share})

    def fit(self, form: Form) -> Regression | None:
        """The form with its terms chosen. None if there are too few rows, or if it has a wave and no use for it."""
        candidates = form.candidates()
        prices = np.array([PRICE + FACTOR_PRICE * len(term) for term in candidates])
        smooth = self._smooth(self._columns(form, candidates), self.width)
        fits: list[Sparse] = []
        sizes = []
        for j in range(len(self.joints)):
            columns = self._aligned(form, smooth, j)
            rows = np.isfinite(columns[:, 0] + self.targets[:, j]) & self.moving[:, j]
            if rows.sum() < FEWEST_ROWS:
                return None
            evidence = min(MOST_EVIDENCE, 2 * rows.sum() / (self.width + 1))
            # Joints often move in step, and then their friction looks alike. A joint's own is the likelier.
            foreign = np.array([rubs(term) not in (None, j) for term in candidates])
            fits.append(select(columns[rows], self.targets[rows, j], prices + PRICE * foreign, evidence))
            sizes.append(np.abs(self.targets[rows, j]).mean() + 1e-300)
        weights = {f"_c{j}_{i}": float(it) for j, fit in enumerate(fits) for i, it in enumerate(fit.weights)}
        others = {name: value for name, value in form.parameters.items() if not name[2].isdigit()}
        terms = tuple(tuple(candidates[k] for k in fit.chosen) for fit in fits)
        used = {name for own in terms for term in own for name in term}
        if any(f"_rate{j}" in others and not {f"_sin{j}", f"_cos{j}"} & used for j in range(len(fits))):
            return None
        score = sum(fit.score for fit in fits) + (PRICE + FACTOR_PRICE) * len(others)
        errors = np.array([fit.error for fit in fits])
        unexplained = max(fit.error / size for fit, size in zip(fits, sizes, strict=True))
        return Regression(replace(form, terms=terms, parameters=others | weights), score, errors, float(unexplained))

    def stops(self, found: Regression) -> dict[tuple[str, int], float]:
        """A stop is where a joint went no further, and was pushed back harder than its forces account for."""
        form, motion, stops = found.form, self.motion, {}
        for (j, side), touching in motion.touching.items():
            weights = [form.parameters[f"_c{j}_{i}"] for i in range(len(form.terms[j]))]
            forces = self._aligned(form, self._columns(form, form.terms[j], every=True) @ weights, j)
            missed = motion.acceleration[:, j] - forces
            back = -side * missed[touching & np.isfinite(missed)]
            strong = np.nanquantile(np.abs(self.targets[:, j]), 0.95)  # a regulated joint's usual forces are only noise
            struck = (back > BLOW * np.nanmedian(np.abs(missed[~self.spoilt])) + strong / 2).any()
            # The furthest readings are those that noise took furthest, which itself looks like a push back.
            if struck or (len(back) >= LEANING and back.mean() > strong / 2 + 6 * motion.noise[j]):
                stops[f"_q{j}", side] = side * float((side * motion.seen[:, j]).max())
        for j, joint in enumerate(self.joints):
            if joint.speed and self.capped[j].sum() > 1:
                ends = sorted(joint.tick * end for end in motion.rig.ends(joint.speed))
                stops |= {(f"_v{j}", -1): ends[0], (f"_v{j}", 1): ends[1]}
        return stops

    def _columns(self, form: Form, terms: list[Term] | tuple[Term, ...], every: bool = False) -> Floats:
        """The terms' values in each period; NaN where a stop may have acted, unless `every`."""
        motion, values = self.motion, dict[str, float | Floats](form.parameters)
        for j in range(len(self.joints)):
            step, speed = motion.step[:, j], motion.speed[:, j]
            values[f"_w{j}"] = speed = step if form.midpoint else speed
            values[f"_p{j}"] = motion.position[:, j] + (1 - form.parameters["_late"]) * speed
            values[f"_s{j}"] = np.clip(step / (4 * motion.noise[j]), -1, 1)
        acting = motion.acting(form.delay, form.parameters.get("_lag", 0.0))
        values |= {f"_u{k}": column for k, column in enumerate(acting.T)}
        for name, text in form.places():
            values[name] = Expression(text).vectorised(list(values))(list(values.values()))
        unit = np.where(self.spoilt & (not every), np.nan, 1.0) / values["_inertia"]
        products = [reduce(np.multiply, (values[name] for name in term), unit) for term in terms]
        return np.reshape(products, (len(terms), len(unit))).T

    def _aligned(self, form: Form, columns: Floats, j: int) -> Floats:
        """A second difference of positions is the mean acceleration of two periods."""
        late = form.parameters["_late"]
        return columns if self.joints[j].speed else late * columns + (1 - late) * np.roll(columns, 1, axis=0)

    def _rate(self, form: Form, j: int) -> float:
        """The wave along a joint that best explains its acceleration, with from half a turn to five seen."""
        base, target = self._columns(form, [(), ("_u0",), (f"_w{j}",)]), self.targets[:, j]
        place = self.motion.position[:, j] + self.motion.step[:, j] / 2

        def misfit(rate: float) -> float:
            waves = [base[:, :2] * wave(rate * place)[:, None] for wave in (np.sin, np.cos)]
            columns = self._aligned(form, self._smooth(np.hstack([base, *waves]), self.width), j)
            rows = np.isfinite(columns[:, 0] + target)
            return float(np.abs(columns[rows] @ np.linalg.lstsq(columns[rows], target[rows])[0] - target[rows]).sum())

        apart = 0.75 / np.ptp(self.motion.seen[:, j])
        near = min(apart * np.arange(5, 43), key=misfit)
        return float(min(near + apart * np.linspace(-1, 1, 21), key=misfit))

    def _clear(self, width: int) -> bool:
        """Whether this filter leaves little noise in the accelerations."""
        motion, window = self.motion, np.pad(_window(width), 2)
        smooth = self._smooth(np.where(self.spoilt[:, None], np.nan, motion.acceleration), width)
        smooth = smooth[np.isfinite(smooth).all(axis=1)]
        if len(smooth) < FEWEST_ROWS:
            return False
        noise = motion.noise * np.linalg.norm(np.diff(window, 2))
        for j, joint in enumerate(self.joints):
            if joint.speed:
                noise[j] = motion.noise_of(motion.speed[:, j], joint.span) * np.linalg.norm(np.diff(window))
        if width > 1 and all(joint.speed for joint in self.joints):
            return True  # speeds are differenced only once, and rough motion would be mistaken for their noise
        return bool((noise < CLEAR * np.sqrt((smooth**2).mean(axis=0))).all())

    def _widest(self) -> int:
        """The widest filter that keeps half of the rows."""
        clean = np.where(self.spoilt, np.nan, 1.0)
        kept = [np.isfinite(self._smooth(clean, width + 1)).sum() for width in WIDTHS]
        return max(width for width, count in zip(WIDTHS, kept, strict=True) if count >= kept[0] / 2)

    @staticmethod
    def _smooth(values: Floats, width: int) -> Floats:
        return np.asarray(convolve1d(values, _window(width), axis=0, mode="constant", cval=np.nan))


def _window(width: int) -> NDArray[np.float64]:
    window = np.hanning(width + 2)[1:-1]
    return np.asarray(window / window.sum())
