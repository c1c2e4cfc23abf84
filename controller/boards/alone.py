"""What firmware needs to control its device with no host: a run's policy, made to fit the board."""

from dataclasses import replace
from typing import Any, NamedTuple

from qloop.controller.boards.catalogue import OTHER, board_key
from qloop.controller.export import code
from qloop.controller.export.fit import fit, fit_board
from qloop.controller.export.learned import Learned
from qloop.controller.export.needs import MICROPYTHON, TARGETS
from qloop.controller.export.step import FAULTS
from qloop.controller.rig.schema import Rig
from qloop.controller.store.match import differences
from qloop.controller.store.reader import RunPath
from qloop.drivers.errors import InputError

MICROPYTHON_ROOM = 12_000  # bytes of table, which such a board holds in RAM, and twice over while it compiles
PART_FLASH, PART_RAM = 700, 20  # bytes that are left for each sensor and actuator
CELL = 13  # bytes of a number in the log, at most


class Aboard(NamedTuple):
    source: str
    for_template: dict[str, Any]
    facts: dict[str, Any]


def policy_aboard(
    rig: Rig, run: RunPath, board: str | None, micropython: bool, max_bytes: int | None, max_loss: float
) -> Aboard:
    """The policy behind the limits of `rig`. With no `board` or `max_bytes`, an Arduino is taken for an Uno."""
    learned = Learned.of(run)
    rig = rig.model_copy(update={"learning": learned.rig.learning, "state": learned.rig.state})  # of no more use
    if changes := list(differences(learned.rig, rig, simulated=False)):
        raise InputError(f"{run} was learned for another rig: {'; '.join(changes[:3])}. Name that rig, or learn again")
    if rig.episode and rig.episode.done:
        raise InputError(
            f"{rig.name}: episode.done ends its task, and a board with no host would drive on past that; "
            "use `qloop export`, in firmware that stops there"
        )
    name = board and board_key(board)
    # The loss is measured over all the setpoints that the run practised, since the sketch's may be edited.
    practised = replace(
        learned, rig=learned.rig.model_copy(update={"sim": rig.sim, "folder": rig.folder} if rig.sim else {})
    )
    room = max_bytes or (MICROPYTHON_ROOM if micropython else None)
    if name == OTHER or (max_bytes and not (name or micropython)):
        packed, table = fit(practised, room, max_loss)
    else:
        target = MICROPYTHON if micropython else TARGETS[name or "uno"]
        parts = len(rig.sensors) + len(rig.actuators)
        target = target._replace(flash=target.flash - PART_FLASH * parts, ram=target.ram - PART_RAM * parts)
        packed, table = fit_board(practised, rig, target, max_loss, room)
    line_seconds = CELL * (1 + len(rig.names)) * 10 / rig.device.baud
    unset = [key for key, it in rig.setpoints.items() if it.value is None and not it.timetable]
    clocked = [key for key, it in rig.setpoints.items() if it.timetable and it.timetable.kind != "elapsed"]
    needs = table.pop("needs", None)
    facts = {"needs": None if micropython else needs, "table": table, "simulated": learned.simulated}
    return Aboard(
        (code.python_module if micropython else code.c_header)(replace(learned, rig=rig), packed, frugal=True),
        {"logs": line_seconds < min(rig.period, 1.0) / 4, "faults": FAULTS, "clocked": clocked},
        facts | {"unset": unset, "clocked": clocked},
    )
