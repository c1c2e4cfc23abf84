"""Fitting a policy into so many bytes or onto a board, and measuring in closed loop what that costs."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from qloop.controller.export.feedback import Steering, feedback_law
from qloop.controller.export.learned import Learned
from qloop.controller.export.needs import AVR, BUSY, Survey, Target
from qloop.controller.export.packing import AVR_ARRAY, Packed, pack, size, widths
from qloop.controller.export.thinning import coarsen, thin
from qloop.controller.policy.greedy import Greedy
from qloop.controller.policy.lookahead import agent_of
from qloop.controller.policy.qfunction import QFunction
from qloop.controller.results.evaluation.evaluate import Place, stand_ins
from qloop.controller.results.evaluation.scores import compare, measure_of, score
from qloop.controller.results.evaluation.trials import Model, Schedule, simulate
from qloop.controller.rig.actions import Values
from qloop.controller.rig.schema import Rig
from qloop.controller.store.rows import Floats
from qloop.drivers.errors import InputError

MAX_LOSS = 3.0  # percent
MAX_BYTES = 16_000_000  # of tables in source code
MOST_THINNED = 2_000_000  # entries
FEWEST_STAGES = 6  # of a rollout: with fewer, linear feedback tends to do better


def fit(learned: Learned, room: int | None, max_loss: float = MAX_LOSS) -> tuple[Packed, dict[str, Any]]:
    """The tables in at most `room` bytes, and what to tell the user. A loss over `max_loss` percent is refused."""
    function = learned.function
    _check(max_loss)
    if room is None and (needed := _full_size(function)) > MAX_BYTES:
        raise InputError(f"the table takes {needed:,} bytes and source code holds {MAX_BYTES:,}; use --format npz")
    packed = _shrink(learned, function, room)
    measured = room is not None and (function.regulator or packed.bytes < _full_size(function))
    return packed, _facts(learned, packed, _loss(learned, packed, max_loss) if measured else None)


def fit_board(
    learned: Learned, rig: Rig, target: Target, max_loss: float, room: int | None = None
) -> tuple[Packed, dict[str, Any]]:
    """The same for a board's flash, RAM and speed, behind the gate of `rig`. The facts have its `needs`.

    A rollout is shortened until it fits or, if that will not do, replaced by a law of feedback.
    """
    _check(max_loss)
    try:
        return _first_to_fit(learned, rig, target, max_loss, room, _shortened(learned.function))
    except InputError:
        if not (regulator := learned.function.regulator):
            raise
    law = feedback_law(learned.rig, learned.function)
    plain = replace(learned.function, tables=(), regulator=replace(regulator, lengths=regulator.lengths[:1]))
    return _first_to_fit(learned, rig, target, max_loss, room, [plain], law)


def _check(max_loss: float) -> None:
    if not 0 <= max_loss < math.inf:
        raise InputError(f"--max-loss is {max_loss:g}; give a percentage of 0 or more")


def _first_to_fit(
    learned: Learned,
    rig: Rig,
    target: Target,
    max_loss: float,
    room: int | None,
    functions: Iterable[QFunction],
    law: Floats | None = None,
) -> tuple[Packed, dict[str, Any]]:
    def too_much(need: str, room: int) -> InputError:
        return InputError(f"{need}, and a sketch on {target.title} leaves {room:,}; name a larger board with --board")

    for function in functions:
        packed = replace(pack(function, widths(function)[0]), law=law)
        survey = Survey(replace(learned, rig=rig), packed, frugal=True)
        if (code := survey.flash(target.processor) - packed.bytes) >= target.flash:
            raise too_much(f"its code takes about {code:,} bytes of flash", target.flash)
        if (ram := survey.ram(target.processor)) > target.ram:
            refusal = too_much(f"it takes about {ram:,} bytes of RAM", target.ram)
        elif (needs := survey.needs(target)).seconds > BUSY * rig.period:
            refusal = InputError(
                f"a step may take {target.title} {needs.seconds:.2g} s, and the period is {rig.period:g} s; "
                + target.faster
            )
        else:
            rooms = room or math.inf, target.flash - code, AVR_ARRAY if target.processor is AVR else math.inf
            packed = replace(_shrink(learned, function, min(rooms)), law=law)
            changed = describe_change(_facts(learned, packed, None))
            facts = _facts(learned, packed, _loss(learned, packed, max_loss) if changed else None)
            return packed, facts | {"needs": needs._replace(flash=code + packed.bytes, fits=True)._asdict()}
    raise refusal


def _full_size(function: QFunction) -> int:
    return size(function, widths(function)[0])


def _shortened(function: QFunction) -> Iterator[QFunction]:
    """The function, and then with fewer and fewer of its rollout's stages, from the shortest to the longest."""
    yield function
    if regulator := function.regulator:
        count = len(regulator.lengths)
        while (count := 3 * count // 4) >= FEWEST_STAGES:
            kept = np.linspace(0, len(regulator.lengths) - 1, count).round().astype(int)
            yield replace(function, regulator=replace(regulator, lengths=tuple(regulator.lengths[k] for k in kept)))


def _shrink(learned: Learned, function: QFunction, room: float | None) -> Packed:
    if room is None or (needed := _full_size(function)) <= room:
        return pack(function, widths(function)[0])
    refusal = f"the table takes {needed:,} bytes and there is room for {room:,}"
    if sum(table.q.size for table in function.tables) > MOST_THINNED:
        raise InputError(f"{refusal}; learn with fewer bins or levels")
    if not (stand_in := _stand_in(learned)):
        raise InputError(f"{refusal}; with no simulator and no twin, the loss from shrinking it cannot be measured")
    width = next((it for it in widths(function) if size(function, it) <= room), widths(function)[-1])
    smaller: QFunction | None = function
    if size(function, width) > room and function.regulator:
        smaller = coarsen(function, width, int(room))
    elif size(function, width) > room:
        census = _Census(learned.rig, function)
        simulate(
            learned.rig, stand_in[1], census, Schedule.of(learned.rig, seed=1)
        )  # not the trials that will judge it
        smaller = thin(learned.rig, function, width, int(room), census.use)
    if smaller is None:
        raise InputError(f"{refusal}, and it cannot shrink so far; allow more with --max-bytes, or name a larger board")
    return pack(smaller, width)


def _stand_in(learned: Learned) -> tuple[Place, Model] | None:
    models = stand_ins(learned.rig, learned.run)
    on: Place = "simulator" if "twin" not in models or (learned.simulated and learned.rig.sim) else "twin"
    return (on, models[on]) if models else None


def _loss(learned: Learned, packed: Packed, max_loss: float) -> dict[str, Any] | None:
    """Against the policy as it was learned, on the same trials."""
    rig, schedule, function = learned.rig, Schedule.of(learned.rig), learned.function
    refusal = describe_change(_facts(learned, packed, None))
    if not (stand_in := _stand_in(learned)):
        if refusal:
            raise InputError(f"to fit, {refusal}; with no simulator and no twin, the loss cannot be measured")
        return None
    on, model = stand_in
    trials = [simulate(rig, model, agent_of(rig, function), schedule)]
    agent = agent_of(rig, packed.function) if packed.law is None else Steering(rig, packed.function, packed.law)
    trials.append(simulate(rig, model, agent, schedule) if refusal else trials[0])
    full, shrunk = (score(rig, each, schedule) for each in trials)
    gap = compare(trials[0], trials[1], schedule)
    percent = 100 / (abs(full["mean"]) or 1e-12)
    loss = {"percent": gap["lead"] * percent, "margin": gap["margin"] * percent, "on": on, "trials": schedule.trials}
    loss |= {"measure": measure_of(rig, schedule), "full": full["mean"], "shrunk": shrunk["mean"]}
    loss |= {"crossings": {"full": full["crossings"], "shrunk": shrunk["crossings"]}}
    cure = "Allow more with --max-bytes or a larger --board"
    if shrunk["trips"] > full["trips"]:
        raise InputError(f"to fit, {refusal}, and it then trips more often on the {on}. {cure}")
    if loss["percent"] > max_loss:
        raise InputError(
            f"to fit, {refusal}; {describe_loss(loss)}, and the most allowed is {max_loss:g}%. "
            f"{cure}, or raise --max-loss"
        )
    return loss


def describe_change(facts: dict[str, Any]) -> str:
    """Empty if there is none."""
    changes = [f"the table is shrunk from {facts['full_bytes']:,} to {facts['bytes']:,} bytes"]
    changes *= facts["bytes"] < facts["full_bytes"]
    if facts["full_stages"] and not facts["stages"]:
        changes.append("the rollout is replaced by linear feedback")
    elif facts["stages"] < facts["full_stages"]:
        changes.append(f"the rollout is shortened from {facts['full_stages']} to {facts['stages']} stages")
    return " and ".join(changes)


def describe_loss(loss: dict[str, Any]) -> str:
    return (
        f"its {loss['measure']} on the {loss['on']} goes from {loss['full']:.4g} to {loss['shrunk']:.4g}, "
        f"a loss of {loss['percent']:.1f}% ± {loss['margin']:.1f}%"
    )


def _facts(learned: Learned, packed: Packed, loss: dict[str, Any] | None) -> dict[str, Any]:
    function = packed.function
    shapes = [list(table.shape) for table in function.tables]
    shapes += [[ruler.nodes for ruler in function.value.rulers]] if function.value else []
    stages, full_stages = (len(it.regulator.lengths) if it.regulator else 0 for it in (function, learned.function))
    sizes = {"bytes": packed.bytes, "full_bytes": _full_size(learned.function), "shapes": shapes}
    return sizes | {"stages": stages if packed.law is None else 0, "full_stages": full_stages, "loss": loss}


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
