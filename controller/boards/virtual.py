"""A virtual board for a rig."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from qloop.controller.boards.facts import board_limits, board_name, board_patience
from qloop.controller.rig.load import RigSource, load_rig
from qloop.controller.runtime.devices import open_simulator
from qloop.drivers.errors import InputError
from qloop.sim.board import VirtualBoard
from qloop.sim.device import SimDevice
from qloop.sim.faults import Faults
from qloop.sim.responder import PlantResponder


def virtual_board(
    rig: RigSource,
    *,
    stepped: bool = False,
    seed: int = 0,
    faults: Mapping[str, Any] | None = None,
    link: str | os.PathLike[str] | None = None,
    tcp: int | None = None,
) -> VirtualBoard:
    """A board that runs the rig's plant, in real time or on a clock that the host advances. Use it in a `with`.

    Its `port` is a pty, behind the symbolic link `link` if that is given, or socket:// on the loopback port `tcp`.
    """
    rig = load_rig(rig)
    if link is not None and tcp is not None:
        raise InputError("give either --link or --tcp, not both")
    if rig.sim is None:
        raise InputError(f'{rig.name}: a virtual board needs a plant; add [sim] with plant = "file.py:Class"')
    try:
        switches = Faults.model_validate(dict(faults or {}))
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(f"fault {(problem['loc'] or [problem['ctx']['key']])[0]}: {problem['msg']}") from None
    device = open_simulator(rig, seed)
    if not isinstance(device, SimDevice):
        raise InputError(f"{rig.name}: the wire carries no rewards, so a Gymnasium task cannot be a board; use --sim")
    # A plant in real time stays as it is between runs, like a real one, unless its episodes need it put back.
    resets = stepped or bool(rig.episode and not rig.episode.ready)
    limits = [] if stepped else board_limits(rig)  # between a stepped board's ticks there is nothing to watch
    responder = PlantResponder(
        board_name(rig), rig.spec, device, limits, board_patience(rig), stepped=stepped, resets=resets
    )
    return VirtualBoard(responder, switches, seed, None if link is None else Path(link), tcp)
