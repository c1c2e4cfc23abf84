import contextlib
import json
import sys
import time
from pathlib import Path
from typing import Annotated

import typer

from qloop.controller.cli import options


def command(
    rig: options.RigArgument,
    stepped: Annotated[bool, typer.Option("--stepped", help="Let the host advance the clock.")] = False,
    seed: options.SeedOption = 0,
    link: Annotated[Path | None, typer.Option(help="Reach the pty through a symbolic link of this name.")] = None,
    tcp: Annotated[int | None, typer.Option(metavar="PORT", help="Listen on loopback instead; 0 is any port.")] = None,
    faults: Annotated[
        list[str] | None,
        typer.Option(
            "--fault",
            metavar="NAME=VALUE",
            help="Misbehave; repeatable. Shares of bytes: damage, drop. Every Nth time: junk, truncate, late, reboot, "
            "unplug, nan, spike. Seconds: deaf, latency, away, uptime. True or false: flood, stall, impostor, frozen, "
            "bootloader. A reading: stuck. Replies before they begin: after.",
        ),
    ] = None,
    watch: Annotated[bool, typer.Option("--watch", help="Print a JSON line whenever the outputs change.")] = False,
    settings: options.SetOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Run the rig's plant as a virtual board, until Ctrl-C. The first line printed is its port."""
    from qloop.controller.boards.virtual import virtual_board
    from qloop.controller.runtime.signals import stopped_by_signals

    switches = options.assignments(faults, "--fault")
    with options.aside():
        checked = options.rig_from(rig, settings)
        board = virtual_board(checked, stepped=stepped, seed=seed, faults=switches, link=link, tcp=tcp)
    stream = sys.stderr if as_json else sys.stdout

    def tell(outputs: dict[str, float]) -> None:
        with contextlib.suppress(BrokenPipeError):
            print(json.dumps({"time": round(time.time(), 3), "outputs": outputs}), file=stream, flush=True)

    with stopped_by_signals(board.stop):
        options.show({"port": board.port}, as_json, lambda _: board.port)
        sys.stdout.flush()
        with options.aside():
            board.serve(tell if watch else None)
