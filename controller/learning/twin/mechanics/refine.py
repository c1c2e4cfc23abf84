"""The prediction-error method: the parameters, and the noises, with which the estimator best foresees the readings.

A regression is biased by noise in its terms, and knows nothing of sticking or of loads. This is not, and does.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import least_squares, minimize

from qloop.controller.kernels.jit import kernel
from qloop.controller.learning.twin.mechanics.equations import Noises, make_twin
from qloop.controller.learning.twin.mechanics.form import Form
from qloop.controller.learning.twin.mechanics.motion import Motion
from qloop.controller.learning.twin.mechanics.regression import PRICE
from qloop.controller.model.estimator import Estimator, correct, make_estimator, predict, start
from qloop.controller.store.rows import Floats

SETTLING = 2  # readings that the estimator needs, after a start or a jolt, to know a hidden speed
WILD = 0.03  # the share of rows that may be outliers
ROUNDS = 8  # of Gauss-Newton; the regression starts it close
BOUNDS = {"_late": (0.0, 1.0), "_lag": (0.05, 50.0), "_coupling": (0.0, 0.95)}


def refine(form: Form, motion: Motion, noises: Noises) -> tuple[Form, Noises]:
    """The regression's filter blurs a lag into latency, so a period of the one is also tried as the other."""
    run = _Run(form, motion, noises)
    noises = run.likeliest(noises)
    runs = [run]
    if form.delay:
        lag = form.parameters.get("_lag", 0.0) + 1
        runs.append(
            _Run(replace(form, delay=form.delay - 1, parameters={**form.parameters, "_lag": lag}), motion, noises)
        )
    for run in runs:
        run.fit()
    run = min(runs, key=lambda it: it.misfits().sum() + PRICE * len(it.form.parameters))
    return run.form, run.likeliest(noises)


def reweighed(form: Form, motion: Motion, noises: Noises) -> Form:
    run = _Run(form, motion, noises)
    run.fit()
    return run.form


class _Run:
    """The estimator, run over the log again and again."""

    def __init__(self, form: Form, motion: Motion, noises: Noises) -> None:
        self.form, self.motion = form, motion
        self.estimator = make_estimator(form.rig, make_twin(form, motion, noises))
        self.jolted = np.roll(np.any([np.zeros_like(motion.linked), *motion.touching.values()], axis=0), 1)
        unsure = ~motion.linked | self.jolted
        settling = 0 if all(joint.speed for joint in form.joints) else SETTLING
        self.scored = ~np.any([np.roll(unsure, rows) for rows in range(settling + 1)], axis=0)
        self.readings, self.outputs = np.ascontiguousarray(motion.readings), np.ascontiguousarray(motion.outputs)
        self.moving = 2 * len(form.joints)

    def innovations(self) -> Floats:
        """By scored row: each sensor's innovation, and last the misfit."""
        found = np.zeros((len(self.readings), self.readings.shape[1] + 1))
        _filter(self.estimator, self.readings, self.outputs, self.motion.linked, self.jolted, self.moving, found)
        return np.asarray(np.nan_to_num(found[self.scored], nan=1e9, posinf=1e9, neginf=1e9))

    def misfits(self) -> Floats:
        """Minus twice the log-likelihood of each row. The worst are clipped, or a few would set the noises."""
        misfits = self.innovations()[:, -1]
        return np.asarray(np.minimum(misfits, np.quantile(misfits, 1 - WILD)))

    def likeliest(self, noises: Noises) -> Noises:
        """Maximum likelihood, over a factor on each joint's sensor noise and one on its drift."""

        def misfit(powers: Floats) -> float:
            noises.scaled(np.exp(powers)).install(self.form, self.estimator)
            return float(self.misfits().mean())

        count = self.moving
        options = {"initial_simplex": np.vstack([np.zeros(count), -np.eye(count)]), "xatol": 0.3, "fatol": 0.02}
        best = minimize(misfit, np.zeros(count), method="Nelder-Mead", options=options | {"maxfev": 15 * count}).x
        misfit(best)
        return noises.scaled(np.exp(best))

    def fit(self) -> None:
        """Least squares of the innovations, with little heed to outliers."""
        if not self.scored.any():  # every row is at an end stop
            return
        names, live = list(self.form.parameters), self.estimator.step.parameters
        first = live[: len(names)].copy()
        units = np.where([name in BOUNDS or not value for name, value in self.form.parameters.items()], 1, abs(first))
        low, high = np.array([BOUNDS.get(name, (-np.inf, np.inf)) for name in names]).T
        typical = np.abs(self.innovations()[:, :-1]).mean(axis=0) + self.estimator.noise / 2 + 1e-300

        def errors(values: Floats) -> Floats:
            live[: len(names)] = values * units
            return np.ravel(self.innovations()[:, :-1] / typical).clip(-1e100, 1e100)  # so that its square is a number

        fit = least_squares(
            errors, first / units, bounds=(low, high), loss="soft_l1", f_scale=2, ftol=3e-3, max_nfev=ROUNDS
        )
        errors(fit.x)
        self.form = replace(self.form, parameters=dict(zip(names, (fit.x * units).tolist(), strict=True)))


@kernel
def _filter(
    e: Estimator,
    readings: Floats,
    outputs: Floats,
    linked: NDArray[np.bool_],
    jolted: NDArray[np.bool_],
    moving: int,
    found: Floats,
) -> None:
    """After a jolt the first `moving` states, the positions and speeds, are as unknown as at a start."""
    for t in range(len(readings)):
        if not linked[t]:
            start(e, readings[t])
            continue
        predict(e, outputs[t - 1])
        for i in range(moving if jolted[t] else 0):
            e.covariance[i, i] += (100 * e.nudge[i]) ** 2
        found[t, -1] = correct(e, readings[t])
        for s in range(len(e.noise)):
            found[t, s] = e.innovation[s]
