"""Which form a node should have: a greedy search, one change at a time, from the best of a few guesses."""

import math
from dataclasses import replace

import numpy as np

from qloop.controller.learning.twin.lags.changes import neighbours
from qloop.controller.learning.twin.lags.estimate import Problem, Trial
from qloop.controller.learning.twin.lags.evidence import Evidence
from qloop.controller.learning.twin.lags.guess import Guesser
from qloop.controller.learning.twin.lags.node import Node

BUDGET = 60  # forms tried, for each path
MUCH_BETTER = 40.0  # in score: enough to uncover an effect that a cruder form hid
EXPLAINED = 0.5  # of the readings' standard deviation: the most that the slow filter may miss by, and have a say


def best_start(evidence: Evidence, guesser: Guesser, known: list[Trial]) -> Trial:
    """The best of some known nodes and of fresh guesses, at rest or warm."""
    warm = (
        known[0].node.warm if known else bool(np.any(evidence.record.outputs[0] != [*evidence.rig.spec.safe.values()]))
    )
    guesses = list(guesser.nodes())
    starts = [
        *known,
        *(Trial(replace(it, warm=warm or it.warm)) for it in guesses),
        *(Trial(replace(it, warm=not warm)) for it in guesses[1:2]),
    ]
    best = starts[0]
    for start in starts:
        trial = Problem(evidence, start.node, start.anchor).solve(tune=True, rival=best.score)
        best = min(best, trial, key=lambda it: it.score)
    other = Problem(evidence, replace(best.node, warm=not best.node.warm), best.anchor).solve(rival=best.score)
    return _tuned(evidence, min(best, other, key=lambda it: it.score))


def search(evidence: Evidence, guesser: Guesser, start: Trial) -> Node:
    """A sensor that shares this one's causes can stand in for them, and no single change then leads away from it.

    So where the best form leans on a modelled sensor, there is a second search, with all of those left out.
    """
    found = [_searched(evidence, guesser, start)]
    if not evidence.modelled.isdisjoint(found[0].node.paths) and not start.anchor:
        sources = {name: it for name, it in evidence.sources.items() if name not in evidence.modelled}
        direct = replace(evidence, sources=sources)
        guesser = Guesser(direct)
        found.append(_searched(direct, guesser, best_start(direct, guesser, [])))
    return min(found, key=lambda it: (not it.node.slow, it.score)).node


def _searched(evidence: Evidence, guesser: Guesser, start: Trial) -> Trial:
    """The slow filter has a say only if the sources explain the log.

    Under feedback, a reading that only loads move would look to it as if no output did.
    """
    # Only a measured input can act as a fan does. Between two modelled sensors a product could run away.
    parts = {name: it.without("product") if name in evidence.modelled else it for name, it in start.node.parts.items()}
    node, slow, spread = replace(start.node, parts=parts), replace(evidence, slow=True), np.nanstd(evidence.readings)

    def explaining(node: Node) -> Trial | None:
        trial = Problem(slow, node, start.anchor).solve()
        return trial if trial.errors and trial.errors[1] < EXPLAINED * spread else None

    if not (broad := explaining(node)):
        best = _improve(evidence, guesser, Problem(evidence, node, start.anchor).solve())
        broad = explaining(best.node)
    if broad:
        best = _improve(slow, guesser, broad)
    return best._replace(node=replace(best.node, slow=bool(broad)))


def _improve(evidence: Evidence, guesser: Guesser, best: Trial) -> Trial:
    """Try every change and take the best, until none helps. One that has failed waits until the fit is much better."""
    seen, budget = {best.node.form}, BUDGET * max(len(best.node.paths), 1)
    failed: dict[frozenset[object], float] = {}  # each change, and the score to which it was tried
    while len(seen) < budget:
        winner = best
        for node in neighbours(evidence, guesser, best.node):
            change = node.form ^ best.node.form
            if node.form not in seen and failed.get(change, math.inf) > best.score + MUCH_BETTER:
                seen.add(node.form)
                trial = Problem(evidence, node, best.anchor).solve(rival=best.score)
                winner = min(winner, trial, key=lambda it: it.score)
                if trial.score > best.score:
                    failed[change] = best.score
        if winner is best:
            break
        best = _tuned(evidence, winner)
    return best


def _tuned(evidence: Evidence, trial: Trial) -> Trial:
    return min(trial, Problem(evidence, trial.node, trial.anchor).solve(tune=True), key=lambda it: it.score)
