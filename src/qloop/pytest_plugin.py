"""The `qloop_board` fixture. pytest loads this in every project that has qloop, so it imports the rest on use."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from qloop.controller.rig.load import RigSource
    from qloop.sim.board import VirtualBoard


@pytest.fixture
def qloop_board() -> Iterator[Callable[..., "VirtualBoard"]]:
    """`qloop_board(rig)` starts a virtual board that runs the rig's plant, and stops it when the test ends.

    Give its `port` to whatever is under test. The host advances its clock, so hours take moments, unless
    `stepped=False`. The other options are those of `qloop.virtual_board`.
    """
    from qloop.controller.boards.virtual import virtual_board

    with ExitStack() as boards:

        def start(rig: "RigSource", *, stepped: bool = True, **options: Any) -> "VirtualBoard":
            if os.name != "posix":  # there are no ptys
                options.setdefault("tcp", 0)
            return boards.enter_context(virtual_board(rig, stepped=stepped, **options))

        yield start
