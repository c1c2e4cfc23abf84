"""Which sensors respond to the actuators. The rest are measured inputs, such as a fan's speed or the weather."""

from dataclasses import replace

from qloop.controller.learning.twin.lags.estimate import Problem, Trial
from qloop.controller.learning.twin.lags.evidence import Evidence
from qloop.controller.learning.twin.lags.guess import Guesser

# By how much a node must be likelier than every null, as twice the logarithm of the odds: 400 to 1.
CONVINCING = 12.0
# In a long log, a chance likeness can be that convincing. So it must also lower the innovations by a fifth, which is
# this much for each row, or else leave only UNEXPLAINED of the slow variance that the nulls leave.
PLAIN, UNEXPLAINED = 0.4, 0.2


def responding(evidence: dict[str, Evidence], trials: dict[str, Trial]) -> frozenset[str]:
    """Those that an actuator moves, or another that responds."""
    found: frozenset[str] = frozenset()
    while more := {name for name in trials.keys() - found if _responds(evidence[name], trials[name], found)}:
        found |= more
    return found


def _responds(evidence: Evidence, trial: Trial, relays: frozenset[str]) -> bool:
    """Granger's test: whether the actuators or the relays foretell what the sensor's own past and other signals do not.

    Outputs that feedback has merely worked out from the readings cannot pass it.
    """
    node, movers, evidence = trial.node, {*evidence.rig.actuators, *relays}, replace(evidence, alike=1.0)
    others = {name: path for name, path in node.paths.items() if name not in movers}
    if len(others) == len(node.paths) or not trial.errors:
        return False
    # The node itself, deaf to them, is one of the nulls: its lags may do no more than die away from their start.
    deaf = replace(evidence, sources={name: it for name, it in evidence.sources.items() if name not in movers})
    starts = [*(replace(it, parts={**it.parts, **others}) for it in Guesser(evidence).nulls()), node]
    nulls = [Problem(deaf, it).solve(tune=True) for it in starts]
    lead = min(it.improbability for it in nulls) - Problem(evidence, node, trial.anchor).solve().improbability
    if not CONVINCING < lead < CONVINCING + PLAIN * evidence.scored.sum():
        return lead > CONVINCING
    ours = Problem(replace(evidence, slow=True), node, trial.anchor).solve().errors
    theirs = (Problem(replace(deaf, slow=True), it.node).solve().errors for it in nulls)
    return bool(ours) and all(
        ours[1] ** 2 - ours[0] ** 2 < UNEXPLAINED * (it[1] ** 2 - ours[0] ** 2) for it in theirs if it
    )
