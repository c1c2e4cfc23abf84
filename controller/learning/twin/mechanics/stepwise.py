"""Stepwise regression: a few of many candidate terms, each of which pays for its place."""

from typing import NamedTuple

import numpy as np

from qloop.controller.store.rows import Floats

COLLINEAR = 1e-6  # the share of a column that the chosen ones must leave unexplained for it to join them
EXACT = 1e-5  # of the sum of squares: to explain the last 0.3% of a target is worth nothing
OUTLIER = 4.0  # an error of this many times the median halves a row's weight


class Sparse(NamedTuple):
    chosen: list[int]
    weights: Floats
    score: float  # an information criterion: less is better
    error: float  # the mean absolute residual


def select(columns: Floats, target: Floats, prices: Floats, evidence: float) -> Sparse:
    """Minimise evidence · log(squared error) + the prices of the chosen columns, with little heed to outliers.

    `evidence` is the number of independent rows.
    """
    trust = np.ones(len(target))
    for _ in range(3):
        both = np.column_stack([columns, target]) * np.sqrt(trust)[:, None]
        gram = both.T @ both
        sizes = np.sqrt(np.diag(gram)) + 1e-300
        chosen, weights = _search(gram / sizes / sizes[:, None], prices / evidence)
        weights = weights * sizes[-1] / sizes[chosen]
        errors = np.abs(target - columns[:, chosen] @ weights)
        usual = OUTLIER * np.median(errors) + 1e-300
        trust = (usual / np.hypot(usual, errors)) ** 2
    error = float(errors.mean() + np.sqrt(EXACT) * np.abs(target).mean() + 1e-300)
    return Sparse(chosen, weights, float(2 * evidence * np.log(error) + prices[chosen].sum()), error)


def _search(gram: Floats, prices: Floats) -> tuple[list[int], Floats]:
    """Add or drop whichever column gains most, until none does. The last row and column are the target's.

    With the sweep operator, one more column changes the squared error by gram[k, -1]² / gram[k, k] either way. The
    search goes on a few additions past the best so far, since two terms may be worth more together than apart.
    """
    inside = np.zeros(len(prices), np.bool_)
    best: tuple[list[int], Floats] = ([], np.zeros(0))
    least, score, patience = 0.0, 0.0, 0
    while patience < 4:
        left, pivots = gram[-1, -1] + EXACT, np.diag(gram)[:-1]
        usable = inside | (pivots > COLLINEAR)
        after = np.maximum(left - gram[-1, :-1] ** 2 / np.where(usable, pivots, np.inf), EXACT)
        change = np.where(usable, np.log(after / left) + np.where(inside, -prices, prices), np.inf)
        dropping = patience == 0 or change[inside].min() + score < least - 1e-9
        pool = inside if dropping and (change[inside] < -1e-9).any() else ~inside
        k = int(np.argmin(np.where(pool, change, np.inf)))
        if not (pool[k] and np.isfinite(change[k])):
            break
        column, pivot = gram[:, k].copy(), gram[k, k]
        gram -= np.outer(column, column / pivot)
        gram[:, k] = gram[k, :] = column / abs(pivot)
        gram[k, k], inside[k] = -1 / pivot, not inside[k]
        score = np.log(max(gram[-1, -1], 0) + EXACT) + prices[inside].sum()
        patience += 1
        if score < least - 1e-9:
            best, least, patience = (np.flatnonzero(inside).tolist(), gram[-1, :-1][inside]), score, 0
    return best
