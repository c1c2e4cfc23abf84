"""What firmware needs to control its device with no host: a run's policy, made to fit the board."""

from dataclasses import replace
from typing import Any, NamedTuple

from qloop.controller.export import code, uno
from qloop.controller.export.fit import Learned, fit
from qloop.controller.export.program import STALLED
from qloop.controller.rig.schema import Rig
from qloop.controller.store.match import differences
from qloop.controller.store.reader import RunPath
from qloop.drivers.errors import InputError

MICROPYTHON_ROOM = 12_000  # bytes of table, which such a board holds in RAM, and twice over while it compiles
CELL = 13  # bytes of a number in the log, at most


class Aboard(NamedTuple):
    source: str
    for_template: dict[str, Any]
    facts: dict[str, Any]


def policy_aboard(rig: Rig, run: RunPath, micropython: bool, max_bytes: int | None, max_loss: float) -> Aboard:
    """The policy behind the limits of `rig`. With no `max_bytes`, an Arduino is taken to be an Uno."""
    learned = Learned.of(run)
    rig = rig.model_copy(update={"learning": learned.rig.learning, "state": learned.rig.state})  # of no more use
    if changes := list(differences(learned.rig, rig, simulated=False)):
        raise InputError(f"{run} was learned for another rig: {'; '.join(changes[:3])}. Name that rig, or learn again")
    if rig.episode and rig.episode.done:
        raise InputError(
            f"{rig.name}: episode.done ends its task, and a board with no host would drive on past that; "
            "use `qloop export`, in firmware that stops there"
        )
    room = max_bytes or MICROPYTHON_ROOM
    aboard = replace(learned, rig=rig, alone=True)
    if not micropython and max_bytes is None:
        room = uno.room(aboard)
        if (seconds := uno.needs(aboard).seconds) > rig.period:
            raise InputError(
                f"a step may take an Uno {seconds:.2g} s, and the period is {rig.period:g} s; "
                "use a faster board, and give its room with --max-bytes"
            )
    # The loss is measured over all the setpoints that the run practised, since the sketch's may be edited.
    practised = learned.rig.model_copy(update={"sim": rig.sim, "folder": rig.folder} if rig.sim else {})
    packed, table = fit(replace(learned, rig=practised), room, max_loss)
    line_seconds = CELL * (1 + len(rig.names)) * 10 / rig.device.baud
    unset = [name for name, it in rig.setpoints.items() if it.value is None]
    return Aboard(
        (code.python_module if micropython else code.c_header)(aboard, packed),
        {
            "logs": line_seconds < min(rig.period, 1.0) / 4,
            "watches": STALLED in aboard.program.memory,
            "stalled": "a sensor does not answer its actuator; the outputs stay safe until a reset",
        },
        {"table": table, "simulated": learned.simulated, "unset": unset},
    )
