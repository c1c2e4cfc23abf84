import sys
from pathlib import Path
from typing import Annotated

import typer

from qloop.controller.cli import options
from qloop.controller.results.summary import describe_status


def command(
    rig: options.RigArgument,
    sim: options.SimOption = False,
    port: options.PortOption = None,
    steps: Annotated[int | None, typer.Option(min=0, help="How many transitions to add.")] = None,
    length: Annotated[str | None, typer.Option("--for", help="How much device time to spend, like 30m.")] = None,
    seed: options.SeedOption = 0,
    out: Annotated[Path | None, typer.Option(metavar="RUN", help="The run's folder [default: runs/NAME].")] = None,
    prior: options.PriorOption = None,
    from_start: Annotated[bool, typer.Option("--from-start", help="Begin the schedules again.")] = False,
    settings: options.SetOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Learn on a device or its simulator. An existing run is continued."""
    seconds = None if length is None else options.parse_duration(length)
    with options.aside():
        checked = options.rig_from(rig, settings)
        from qloop.controller.runtime.run import run

        watch = None
        if sys.stderr.isatty():
            from qloop.controller.cli.progress import progress

            watch = progress
        result = run(
            checked,
            out,
            steps=steps,
            seconds=seconds,
            sim=sim,
            port=port,
            seed=seed,
            prior=prior,
            from_start=from_start,
            watch=watch,
        )
    options.show(result, as_json, describe_status)
