"""From a log to a lag network: which sensors respond, to what, and how."""

import math
from dataclasses import asdict, replace

import numpy as np

from qloop.controller.learning.twin.lags.equations import FORM, write_twin
from qloop.controller.learning.twin.lags.estimate import Problem, Trial
from qloop.controller.learning.twin.lags.evidence import Evidence
from qloop.controller.learning.twin.lags.guess import Guesser
from qloop.controller.learning.twin.lags.node import Node
from qloop.controller.learning.twin.lags.search import best_start, improve, loss_knots
from qloop.controller.learning.twin.lags.summary import facts_of
from qloop.controller.model.record import Record
from qloop.controller.model.twin import Twin
from qloop.controller.rig.schema import Rig
from qloop.controller.store.rows import Log

FEWEST_ROWS = 12
# How much better than no response at all a node must score: outright, and for each row, so that in a long log a
# chance likeness, such as that of the weather to a daily programme, is not enough.
CONVINCING, CONVINCING_SHARE = 10.0, 0.2
EXPLAINED, ADEQUATE = 0.5, 1.25
DEBUG=0
SURROUNDINGS = 0.1  # of a sensor's scale: how far its reading at rest may be, another day, from that in the log


def fit(log: Log, incumbent: Twin | None, prior: Twin | None = None) -> Twin | None:
    """The best network, searched for from `incumbent` and from fresh guesses; None if no sensor responds.

    A `prior` counts as evidence, until the log is better explained without it.
    """
    rig, record = log.rig, Record.of(log)
    starts, anchors = nodes_of(incumbent), nodes_of(prior)
    evidence = {name: Evidence.of(rig, record, name) for name, it in rig.sensors.items() if not it.discrete}
    waiting = {
        name: _Candidate(it, starts.get(name), anchors.get(name)) for name, it in evidence.items() if _usable(it)
    }
    nodes: dict[str, Node] = {}
    # A sensor responds if an actuator moves it, or another that responds. The rest are measured inputs.
    while responding := [name for name, it in waiting.items() if it.responds({*rig.actuators, *nodes})]:
        nodes |= {name: waiting.pop(name).improved() for name in responding}
    nodes |= {name: it for name, it in anchors.items() if name not in nodes}  # silence does not undo what is known
    return _finished(rig, [nodes[name] for name in rig.sensors if name in nodes], evidence) if nodes else None


def refit(log: Log, incumbent: Twin, prior: Twin | None = None) -> Twin:
    """The same network with the values that suit this log."""
    rig, record, anchors = log.rig, Record.of(log), nodes_of(prior)
    evidence = {name: Evidence.of(rig, record, name) for name in incumbent.readings}
    nodes = [
        _refitted(evidence[name], it, anchors.get(name)) if _usable(evidence[name]) else it
        for name, it in nodes_of(incumbent).items()
    ]
    return _finished(rig, nodes, evidence)


def _refitted(evidence: Evidence, node: Node, anchor: Node | None) -> Node:
    found = Problem(replace(evidence, loose=node.loose), node, anchor).solve().node
    return replace(found, noise=node.noise, drift=node.drift, jitter=node.jitter)


def nodes_of(twin: Twin | None) -> dict[str, Node]:
    return {it["sensor"]: Node.from_data(it) for it in twin.facts["nodes"]} if twin and twin.form == FORM else {}


def _usable(evidence: Evidence) -> bool:
    moved = any(name in evidence.sources for name in evidence.rig.actuators)
    return moved and evidence.scored.sum() >= FEWEST_ROWS and evidence.ends[0] < evidence.ends[1]


class _Candidate:
    """A sensor that may respond."""

    def __init__(self, evidence: Evidence, start: Node | None, anchor: Node | None) -> None:
        self._evidence, self._guesser = evidence, Guesser(evidence)
        self._loose = replace(evidence, loose=True)
        known = [Trial(_widened(start, evidence), math.inf, None)] if start else []
        if anchor:
            known.append(Trial(_widened(replace(anchor, warm=True), evidence), math.inf, anchor))
        self._best = best_start(evidence, self._guesser, known)

    def responds(self, movers: set[str]) -> bool:
        """Whether these signals foretell readings that the sensor's own past and the other signals do not."""
        evidence, node = self._evidence, self._best.node
        others = {name: path for name, path in node.paths.items() if name not in movers}
        if len(others) == len(node.paths):
            return False
        nulls = [replace(it, parts={**it.parts, **others}) for it in self._guesser.nulls()]
        null = nulls[0]
        trials = [Problem(evidence, it).solve(tune=True) for it in nulls]
        lead = min(it.score - it.price for it in trials) - (self._best.score - self._best.price)
        if DEBUG: print('  responds',evidence.sensor,list(node.paths),round(lead,1),round(lead/evidence.scored.sum(),3),self._loose_error(node)/self._loose_error(null))
        if lead > CONVINCING + CONVINCING_SHARE * evidence.scored.sum():
            return True
        return lead > CONVINCING and self._loose_error(node) < EXPLAINED * self._loose_error(null)

    def _loose_error(self, node: Node) -> float:
        return Problem(self._loose, Problem(self._loose, node).solve().node).error()

    def improved(self) -> Node:
        evidence, loose, guesser = self._evidence, self._loose, self._guesser
        best = improve(evidence, guesser, self._best)
        if Problem(loose, best.node).error() < ADEQUATE * Problem(evidence, best.node).error():
            return best.node
        far = improve(loose, guesser, best_start(loose, guesser, [best]))
        node = Problem(evidence, far.node).tuned()
        polished = Problem(evidence, node, far.anchor).solve(tune=True)
        if polished.score < best.score:
            best = improve(evidence, guesser, polished)
        ours, theirs = ([Problem(it, each).error() for it in (evidence, loose)] for each in (node, best.node))
        if DEBUG: print('  loose',ours,theirs,np.nanstd(evidence.readings))
        explains = ours[1] < EXPLAINED * np.nanstd(evidence.readings)
        return replace(node, loose=True) if explains and math.prod(ours) < math.prod(theirs) else replace(best.node, loose=False)


def _widened(node: Node, evidence: Evidence) -> Node:
    """With the readings of this log among those that it covers, and the knots of its loss spread over them all."""
    low, high = evidence.ends
    node = replace(node, low=min(node.low, low), high=max(node.high, high))
    body = replace(node.body, unit=max(node.body.unit, node.high - node.low))
    return node.changed(node.sensor, replace(body, knots=loss_knots(node)))


def _finished(rig: Rig, nodes: list[Node], evidence: dict[str, Evidence]) -> Twin:
    """The twin of these nodes, ready to start on another day and to run free."""
    centred, spreads = [], {}
    for node in nodes:
        loads = np.zeros(1)
        if _usable(evidence[node.sensor]):
            problem = Problem(evidence[node.sensor], node)
            loads = problem.followed().points[:, len(problem.twin.states) - 1]
        bias = node.body.values["bias"] + float(loads.mean())  # a free run has no estimate of the load to help it
        centred.append(node.changed(node.sensor, node.body.having(bias=bias)))
        spreads[node.sensor] = math.hypot(loads.std(), SURROUNDINGS * node.body.unit * node.body.values["loss"])
    twin, each = write_twin(rig, centred), iter(spreads.values())
    states = tuple(it._replace(spread=max(next(each), it.spread)) if it.load else it for it in twin.states)
    return replace(twin, states=states, facts={"nodes": [asdict(it) for it in nodes], **facts_of(rig, centred)})
