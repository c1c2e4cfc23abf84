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
CONVINCING, CONVINCING_SHARE = 12.0, 0.4
EXPLAINED = 0.5
UNEXPLAINED = 0.2
SURROUNDINGS = 0.05  # of a sensor's scale: how far its reading at rest may be, another day, from that in the log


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
    found: dict[str, _Candidate] = {}
    # A sensor responds if an actuator moves it, or another that responds. The rest are measured inputs.
    while responding := [name for name, it in waiting.items() if it.responds({*rig.actuators, *found})]:
        found |= {name: waiting.pop(name) for name in responding}
    nodes = {name: it.improved(frozenset(found)) for name, it in found.items()}
    nodes |= {name: it for name, it in anchors.items() if name not in nodes}  # silence does not undo what is known
    return _finished(rig, [nodes[name] for name in rig.sensors if name in nodes], evidence) if nodes else None


def refit(log: Log, incumbent: Twin, prior: Twin | None = None) -> Twin:
    """The same network with the values that suit this log."""
    rig, record, anchors = log.rig, Record.of(log), nodes_of(prior)
    evidence = {name: Evidence.of(rig, record, name) for name in incumbent.readings}
    nodes = [
        Problem(replace(evidence[name], slow=it.slow), it, anchors.get(name)).solve().node
        if _usable(evidence[name])
        else it
        for name, it in nodes_of(incumbent).items()
    ]
    return _finished(rig, nodes, evidence)


def nodes_of(twin: Twin | None) -> dict[str, Node]:
    return {it["sensor"]: Node.from_data(it) for it in twin.facts["nodes"]} if twin and twin.form == FORM else {}


def _usable(evidence: Evidence) -> bool:
    moved = any(name in evidence.sources for name in evidence.rig.actuators)
    return moved and evidence.scored.sum() >= FEWEST_ROWS and evidence.ends[0] < evidence.ends[1]


class _Candidate:
    """A sensor that may respond."""

    def __init__(self, evidence: Evidence, start: Node | None, anchor: Node | None) -> None:
        self._evidence, self._guesser = evidence, Guesser(evidence)
        self._slow = replace(evidence, slow=True)
        known = [Trial(_widened(start, evidence))] if start else []
        if anchor:
            known.append(Trial(_widened(replace(anchor, warm=True), evidence), anchor))
        self._best = best_start(evidence, self._guesser, known)
        self._broad = Problem(self._slow, self._best.node, self._best.anchor).solve()

    def responds(self, movers: set[str]) -> bool:
        """Whether these signals foretell readings that the sensor's own past and the other signals do not."""
        node, anchor, evidence = self._best.node, self._best.anchor, replace(self._evidence, alike=1.0)
        others = {name: path for name, path in node.paths.items() if name not in movers}
        if len(others) == len(node.paths) or not self._broad.errors:
            return False
        # The node itself, deaf to them, is one of the nulls: its lags may do no more than die away from their start.
        deaf = replace(evidence, sources={name: it for name, it in evidence.sources.items() if name not in movers})
        nulls = [*(replace(it, parts={**it.parts, **others}) for it in self._guesser.nulls()), node]
        trials = [Problem(deaf, it).solve(tune=True) for it in nulls]
        lead = min(it.improbability for it in trials) - Problem(evidence, node, anchor).solve().improbability
        if not CONVINCING < lead < CONVINCING + CONVINCING_SHARE * evidence.scored.sum():
            return lead > CONVINCING
        quick, slow = self._broad.errors
        theirs = [Problem(replace(deaf, slow=True), it.node).solve().errors for it in trials]
        return all(slow**2 - quick**2 < UNEXPLAINED * (it[1] ** 2 - quick**2) for it in theirs if it)

    def improved(self, modelled: frozenset[str]) -> Node:
        quick, slow = (replace(it, modelled=modelled) for it in (self._evidence, self._slow))
        best = self._broad if self._explains(self._broad) else self._best
        # Only a measured input can act as a fan does. Between two modelled sensors a product could run away.
        parts = {name: it.without("product") if name in modelled else it for name, it in best.node.parts.items()}
        best = best._replace(node=replace(best.node, parts=parts))
        if not self._explains(self._broad):
            best = improve(quick, self._guesser, Problem(quick, best.node, best.anchor).solve())
            if not self._explains(Problem(slow, best.node, best.anchor).solve()):
                return replace(best.node, slow=False)
        return replace(improve(slow, self._guesser, Problem(slow, best.node, best.anchor).solve()).node, slow=True)

    def _explains(self, trial: Trial) -> bool:
        """Under feedback, a reading that only loads move looks to the slow filter as if no output did."""
        return any(error < EXPLAINED * np.nanstd(self._evidence.readings) for error in trial.errors[1:])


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
        loads = Problem(evidence[node.sensor], node).loads() if _usable(evidence[node.sensor]) else np.zeros(1)
        bias = node.body.values["bias"] + float(loads.mean())  # a free run has no estimate of the load to help it
        centred.append(node.changed(node.sensor, node.body.having(bias=bias)))
        spreads[node.sensor] = math.hypot(loads.std(), SURROUNDINGS * node.body.unit * node.body.values["loss"])
    # It may be started on a device at work, whatever the log began with.
    twin = write_twin(rig, [replace(it, warm=True) for it in centred], spreads)
    return replace(twin, facts={"nodes": [asdict(it) for it in nodes], **facts_of(rig, centred)})
