"""From a log to a lag network: which sensors respond, to what, and how."""

import math
from dataclasses import asdict, replace

import numpy as np

from qloop.controller.learning.twin.lags.changes import loss_knots
from qloop.controller.learning.twin.lags.equations import FORM, write_twin
from qloop.controller.learning.twin.lags.estimate import Problem, Trial
from qloop.controller.learning.twin.lags.evidence import Evidence
from qloop.controller.learning.twin.lags.guess import Guesser
from qloop.controller.learning.twin.lags.node import Node
from qloop.controller.learning.twin.lags.response import CONVINCING, lead, responding
from qloop.controller.learning.twin.lags.search import best_start, search
from qloop.controller.learning.twin.lags.summary import facts_of
from qloop.controller.model.record import Mask, Record
from qloop.controller.model.twin import Twin
from qloop.controller.rig.schema import Rig
from qloop.controller.store.rows import FIRST, Log

FEWEST_ROWS = 12
LIKE, OWN = 10.0, 50.0  # trust in an anchor: its gains are then known to within 30% and 6%
SURROUNDINGS = 0.05  # of a sensor's scale: how far its reading at rest may be, another day, from that in the log


def fit(log: Log, incumbent: Twin | None, prior: Twin | None = None) -> Twin | None:
    """The best network, searched for from `incumbent` and from fresh guesses; None if no sensor responds.

    A `prior` counts as evidence, until the log is better explained without it.
    """
    evidence, starts, anchors = _evidence(log), nodes_of(incumbent), _anchors(prior)
    guessers, trials = {name: Guesser(it) for name, it in evidence.items()}, {}
    for name, it in evidence.items():
        known = [Trial(_fitting(starts[name], it, log))] if name in starts else []
        if name in anchors:
            known.append(Trial(replace(_fitting(anchors[name], it, log), warm=True), anchors[name]))
        trials[name] = best_start(it, guessers[name], known)
    modelled = responding(evidence, trials)
    if lost := (starts.keys() & evidence.keys()) - modelled:  # a poor node may have crowded out guesses that would pass
        trials |= {name: best_start(evidence[name], guessers[name], []) for name in lost}
        modelled = responding(evidence, trials)
    nodes = {name: trials[name].node for name in log.rig.sensors if name in modelled}
    for name in nodes:
        others = (it.paths for other, it in nodes.items() if other != name)
        delays = [path.delay for paths in others for source, path in paths.items() if source in log.rig.actuators]
        among = replace(evidence[name], modelled=modelled, soonest=min(delays, default=None))
        nodes[name] = search(among, guessers[name], trials[name])
    nodes = anchors | nodes  # silence does not undo what is known
    return _finished(log.rig, nodes, evidence) if nodes else None


def refit(log: Log, twin: Twin, prior: Twin | None, withheld: Mask) -> Twin:
    """The same network with the values that suit this log, less some of its rows."""
    evidence, nodes, anchors = _evidence(log, withheld), nodes_of(twin), _anchors(prior)
    for name in nodes.keys() & evidence.keys():
        node = _fitting(nodes[name], evidence[name], log)
        nodes[name] = Problem(replace(evidence[name], slow=node.slow), node, anchors.get(name)).solve().node
    return _finished(log.rig, nodes, evidence)


def answering(log: Log, twin: Twin, proved: bool) -> set[str]:
    """The modelled sensors that follow their sources in this log: `proved` to, or else not shown to be deaf to them."""
    evidence, found = _evidence(log), set()
    for name, node in nodes_of(twin).items():
        if it := evidence.get(name):
            start = Problem(it, _fitting(node, it, log), replace(node, trust=OWN)).solve(tune=True)
            if lead(it, start, frozenset(twin.sensors))[0] > (CONVINCING if proved else -CONVINCING):
                found.add(name)
    return found


def differs(twin: Twin, other: Twin, factor: float) -> bool:
    """Whether some gain or loss of two networks of one form differs by more than a factor. Their loads may differ."""
    pairs = [
        (it, other.parameters[name]) for name, it in twin.parameters.items() if name.startswith(("_gain", "_loss"))
    ]
    return any(not 1 / factor < ours / theirs < factor for ours, theirs in pairs)


def inverse(twin: Twin) -> set[tuple[str, str]]:
    """Each sensor and source whose response first goes the wrong way."""
    return {
        (sensor, source)
        for sensor, node in nodes_of(twin).items()
        for source, path in node.paths.items()
        if any(it.values["zero"] + it.values["lag1"] / 2 < 0 for it in (path, node.body) if "zero" in it.values)
    }


def _anchors(prior: Twin | None) -> dict[str, Node]:
    """A twin of this very run, which says until when it was fitted, is trusted more than that of a like device."""
    own = prior is not None and prior.facts.get("until") is not None
    return {name: replace(it, trust=OWN if own else LIKE) for name, it in nodes_of(prior).items()}


def nodes_of(twin: Twin | None) -> dict[str, Node]:
    return {it["sensor"]: Node.from_data(it) for it in twin.facts["nodes"]} if twin and twin.form == FORM else {}


def _evidence(log: Log, withheld: Mask | None = None) -> dict[str, Evidence]:
    """For each sensor that could show a response: it is continuous, it has moved, and so has an actuator."""
    if len(log) < FEWEST_ROWS:
        return {}
    rig, record, found = log.rig, Record.of(log), {}
    rested = bool(log.marked(FIRST)[0] and not np.ptp(log.outputs, axis=0).any())
    for name in (name for name, sensor in rig.sensors.items() if not sensor.discrete):
        it = replace(Evidence.of(rig, record, name), rested=rested)
        if withheld is not None:
            it.scored[record.rows[withheld]] = False
        if it.scored.sum() >= FEWEST_ROWS and it.ends[0] < it.ends[1] and it.sources.keys() & rig.actuators.keys():
            found[name] = it
    return found


def _fitting(node: Node, evidence: Evidence, log: Log) -> Node:
    """A known node made ready for this log: its range, and the knots of its loss, take in the new readings."""
    low, high = evidence.ends
    node = replace(node, low=min(node.low, low), high=max(node.high, high), warm=node.warm or not log.marked(FIRST)[0])
    body = replace(node.body, unit=max(node.body.unit, node.high - node.low))
    return node.changed(node.sensor, replace(body, knots=loss_knots(node)))


def _finished(rig: Rig, nodes: dict[str, Node], evidence: dict[str, Evidence]) -> Twin:
    """The twin of these nodes, ready to start on another day and to run free."""
    ordered, ready, spreads = [nodes[name] for name in rig.sensors if name in nodes], [], {}
    for node in ordered:
        loads = Problem(evidence[node.sensor], node).loads() if node.sensor in evidence else np.zeros(1)
        bias = node.body.values["bias"] + float(loads.mean())  # a free run has no estimate of the load to help it
        # It may be started on a device at work, whatever the log began with.
        ready.append(replace(node.changed(node.sensor, node.body.having(bias=bias)), warm=True))
        spreads[node.sensor] = math.hypot(loads.std(), SURROUNDINGS * node.body.unit * node.body.values["loss"])
    facts = {"nodes": [asdict(it) for it in ordered], **facts_of(rig, ready)}
    return replace(write_twin(rig, ready, spreads), facts=facts)
