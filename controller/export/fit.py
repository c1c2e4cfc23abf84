"""Fitting a policy's tables into so many bytes, and measuring in closed loop what that costs."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from qloop.controller.export.packing import Packed, pack, size, widths
from qloop.controller.export.program import Program, lower
from qloop.controller.export.thinning import thin
from qloop.controller.policy.greedy import Greedy
from qloop.controller.policy.qfunction import QFunction
from qloop.controller.results.evaluation.evaluate import Place, stand_ins
from qloop.controller.results.evaluation.scores import compare, measure_of, score
from qloop.controller.results.evaluation.trials import Schedule, simulate
from qloop.controller.rig.actions import Values
from qloop.controller.rig.schema import Rig
from qloop.controller.runtime.stored_policy import checked_function
from qloop.controller.store.reader import RunPath, RunReader
from qloop.drivers.errors import InputError

MAX_LOSS = 3.0  # percent
MAX_BYTES = 16_000_000  # of tables in source code
MOST_THINNED = 2_000_000  # entries


@dataclass(frozen=True, eq=False)
class Learned:
    """A run's policy, with the rig that it is to serve."""

    run: RunPath
    rig: Rig
    function: QFunction
    simulated: bool
    steps: int
    alone: bool = False  # it is for a board with no host

    @classmethod
    def of(cls, run: RunPath) -> "Learned":
        with RunReader(run) as reader:
            function = checked_function(reader)
        if not all(table.finite for table in function.tables):
            raise InputError(f"{run}: its table holds values that are not finite; check the cost, and learn again")
        return cls(run, reader.rig, function, reader.facts["simulated"] is not False, reader.steps)

    @cached_property
    def program(self) -> Program:
        return lower(self.rig, self.function)


def fit(learned: Learned, room: int | None, max_loss: float = MAX_LOSS) -> tuple[Packed, dict[str, Any]]:
    """The tables in at most `room` bytes, and what to tell the user. A loss over `max_loss` percent is refused."""
    rig, function = learned.rig, learned.function
    if not 0 <= max_loss < math.inf:
        raise InputError(f"--max-loss is {max_loss:g}; give a percentage of 0 or more")
    needed = size(function, widths(function)[0])
    if room is None and needed > MAX_BYTES:
        raise InputError(f"the table takes {needed:,} bytes and source code holds {MAX_BYTES:,}; use --format npz")
    if room is None or needed <= room:
        return pack(rig, function, widths(function)[0]), _facts(function, needed, needed, None)
    refusal = f"the table takes {needed:,} bytes and there is room for {room:,}"
    if sum(table.q.size for table in function.tables) > MOST_THINNED:
        raise InputError(f"{refusal}; learn with fewer bins or levels")
    models = stand_ins(rig, learned.run)
    if not models:
        raise InputError(f"{refusal}; with no simulator and no twin, the loss from shrinking it cannot be measured")
    on: Place = "simulator" if "twin" not in models or (learned.simulated and rig.sim) else "twin"
    model = models[on]

    width = next((it for it in widths(function) if size(function, it) <= room), widths(function)[-1])
    smaller: QFunction | None = function
    if size(function, width) > room:
        census = _Census(rig, function)
        simulate(rig, model, census, Schedule.of(rig, seed=1))  # not the trials that will judge the result
        smaller = thin(rig, function, width, room, census.use)
    if smaller is None:
        raise InputError(f"{refusal}, and it cannot shrink so far; allow more with --max-bytes")
    packed = pack(rig, smaller, width, whole=smaller is function)

    schedule = Schedule.of(rig)
    trials = [simulate(rig, model, Greedy(rig, each), schedule) for each in (function, packed.function)]
    full, shrunk = (score(rig, each, schedule) for each in trials)
    gap = compare(trials[0], trials[1], schedule)
    percent = 100 / (abs(full["mean"]) or 1e-12)
    loss = {"percent": gap["lead"] * percent, "margin": gap["margin"] * percent, "on": on, "trials": schedule.trials}
    loss |= {"measure": measure_of(rig, schedule), "full": full["mean"], "shrunk": shrunk["mean"]}
    loss |= {"crossings": {"full": full["crossings"], "shrunk": shrunk["crossings"]}}
    if shrunk["trips"] > full["trips"]:
        raise InputError(f"{refusal}; shrunk to fit, it trips more often on the {on}. Allow more with --max-bytes")
    if loss["percent"] > max_loss:
        raise InputError(
            f"{refusal}; shrunk to fit, {describe_loss(loss)}, and the most allowed is {max_loss:g}%. "
            "Raise --max-bytes or --max-loss"
        )
    return packed, _facts(smaller, size(smaller, width), needed, loss)


def describe_loss(loss: dict[str, Any]) -> str:
    return (
        f"its {loss['measure']} on the {loss['on']} goes from {loss['full']:.4g} to {loss['shrunk']:.4g}, "
        f"a loss of {loss['percent']:.1f}% ± {loss['margin']:.1f}%"
    )


def _facts(function: QFunction, taken: int, needed: int, loss: dict[str, Any] | None) -> dict[str, Any]:
    shapes = [list(table.shape) for table in function.tables]
    return {"bytes": taken, "full_bytes": needed, "shapes": shapes, "loss": loss}


class _Census(Greedy):
    """Counts how much each cell is read."""

    def __init__(self, rig: Rig, function: QFunction) -> None:
        super().__init__(rig, function)
        self.use = [np.zeros(table.cells) for table in function.tables]

    def best(self, values: Values, allowed: int) -> int:
        action = super().best(values, allowed)
        for use, (cells, weights) in zip(self.use, self.corners, strict=True):
            np.add.at(use, cells, weights)
        return action
