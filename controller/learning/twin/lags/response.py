"""Which sensors respond to the actuators. The rest are measured inputs, such as a fan's speed or the weather."""

import math
from dataclasses import replace

from qloop.controller.learning.twin.lags.estimate import Problem, Trial
from qloop.controller.learning.twin.lags.evidence import Evidence
from qloop.controller.learning.twin.lags.guess import Guesser

# By how much a node must be likelier than every null, as twice the logarithm of the odds: 400 to 1.
CONVINCING = 12.0
# In a long log, a chance likeness can be that convincing. So a response is plain only if it lowers the innovations by
# a fifth, which is this much for each row. Otherwise it must leave only UNEXPLAINED of the nulls' slow variance.
PLAIN, UNEXPLAINED = 0.4, 0.5
CLEAR = 3.0  # standard errors from 0, that some gain must be where the lead alone does not convince
SLOW_EVENTS = 8  # independent errors, at least, that the slow filter adds to the evidence


def responding(evidence: dict[str, Evidence], trials: dict[str, Trial]) -> frozenset[str]:
    """Those that an actuator moves, or another that responds."""
    found: frozenset[str] = frozenset()
    while more := {name for name in trials.keys() - found if _responds(evidence[name], trials[name], found)}:
        found |= more
    return found


def lead(evidence: Evidence, trial: Trial, relays: frozenset[str]) -> tuple[float, list[Problem]]:
    """Granger's test: how much better the actuators and the relays foretell the readings than the rest does alone.

    The rest is the sensor's own past and the other signals, so outputs that feedback has merely worked out from the
    readings give no lead. Also returns the nulls, ready for the slow filter.
    """
    node, movers, evidence = trial.node, {*evidence.rig.actuators, *relays}, replace(evidence, alike=1.0)
    others = {name: path for name, path in node.paths.items() if name not in movers}
    if len(others) == len(node.paths) or not trial.errors:
        return -math.inf, []
    # The node itself, deaf to them, is one of the nulls: its lags may do no more than die away from their start.
    deaf = replace(evidence, sources={name: it for name, it in evidence.sources.items() if name not in movers})
    starts = [*(replace(it, parts={**it.parts, **others}) for it in Guesser(evidence).nulls()), node]
    nulls = [Problem(deaf, it).solve(tune=True) for it in starts]
    margin = min(it.improbability for it in nulls) - Problem(evidence, node, trial.anchor).solve().improbability
    return margin, [Problem(replace(deaf, slow=True), it.node) for it in nulls]


def _responds(evidence: Evidence, trial: Trial, relays: frozenset[str]) -> bool:
    margin, nulls = lead(evidence, trial, relays)
    if not 0 < margin < CONVINCING + PLAIN * evidence.scored.sum():
        return margin > 0
    movers = {*evidence.rig.actuators, *relays}
    if margin < CONVINCING and all(abs(z) < CLEAR for name, z in trial.node.sureness.items() if name in movers):
        return False
    quick, ours = Problem(replace(evidence, slow=True), trial.node, trial.anchor).solve().errors or (0.0, math.inf)
    theirs = min((error for it in nulls for error in it.solve().errors[1:]), default=0.0)
    explains = ours**2 - quick**2 < UNEXPLAINED * (theirs**2 - quick**2)
    return explains and margin + 2 * SLOW_EVENTS * math.log(theirs / ours) > CONVINCING
