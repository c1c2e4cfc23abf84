"""Deciding from a frozen Q function."""

import itertools

import numpy as np

from qloop.controller.policy import grid
from qloop.controller.policy.agent import Agent
from qloop.controller.policy.encoder import Encoder
from qloop.controller.policy.qfunction import QFunction, Table
from qloop.controller.rig.actions import Actions, Values
from qloop.controller.rig.schema import Rig
from qloop.controller.store.rows import FALSE_READING, FIRST, Floats, Log


def columns(rig: Rig, actions: Actions, table: Table) -> grid.Ints:
    """For each action of the rig, its column in the table."""
    levels = itertools.product(*(rig.actuators[name].levels for name in table.actuators))
    number = {combination: column for column, combination in enumerate(levels)}
    return np.array([number[tuple(outputs[name] for name in table.actuators)] for outputs in actions.outputs])


class Greedy(Agent):
    """Takes the best action and learns nothing. After `choose`, `q`, `preferred` and `features` say why."""

    def __init__(self, rig: Rig, function: QFunction) -> None:
        self.function = function
        self._actions = actions = Actions(rig)
        axes = [axis for table in function.tables for axis in table.axes]
        self._encoder = Encoder(rig.names, function.filters, axes)
        self.features = np.zeros(len(axes))
        self.q = np.zeros(actions.count)
        self.preferred = actions.mask(actions.all)
        self.corners: list[tuple[grid.Ints, Floats]] = []  # in each table: the cells read, and their weights
        self._lookups = []
        first = 0
        for table in function.tables:
            size, mapping = grid.corner_count(table.axes), columns(rig, actions, table)
            x = self.features[first : first + len(table.axes)]
            first += len(table.axes)
            self.corners.append((np.empty(size, np.int64), np.empty(size)))
            q = np.require(table.q, np.float64, ["C", "W"])
            arguments = (*grid.pack(table.axes), x, *self.corners[-1], q, mapping, self.q)
            self._lookups.append((arguments, table.allowed, mapping))
            grid.add_row(*arguments)  # the kernels are warm before any output is driven
        grid.least(self.q, self.preferred, self.preferred)

    def restart(self) -> None:
        self._encoder.restart()

    def follow(self, log: Log, skip: int = 0) -> None:
        """Run the filters over recorded rows, less the first `skip`, as if this agent had been in control."""
        marks = zip(log.marked(FIRST)[skip:].tolist(), log.marked(FALSE_READING)[skip:].tolist(), strict=True)
        for (first, false), values in zip(marks, log.values[skip:].tolist(), strict=True):
            if first:
                self._encoder.restart()
            if not false:
                self._encoder.encode(values)

    def watch(self, values: Values) -> None:
        self._encoder.encode(values)

    def choose(self, values: Values, allowed: int) -> Values:
        return self._actions.values[self.best(values, allowed)]

    def best(self, values: Values, allowed: int) -> int:
        self.features[:] = self._encoder.encode(values)
        self.q.fill(0.0)
        preferred = self._actions.mask(self._actions.all)
        for arguments, remembered, mapping in self._lookups:
            cell = grid.add_row(*arguments)
            if remembered is not None:
                preferred = preferred & remembered[cell][mapping]
        self.preferred = preferred
        return grid.least(self.q, self._actions.mask(allowed), preferred)
