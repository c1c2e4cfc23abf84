from pathlib import Path
from typing import Annotated, Any

import typer

from qloop.controller.cli import options
from qloop.controller.results.scorecard import describe_sweep
from qloop.drivers.errors import InputError


def command(
    rig: options.RigArgument,
    vary: Annotated[
        list[str] | None, typer.Option(metavar="KEY=A,B,...", help="Values to try for a key of the rig; repeatable.")
    ] = None,
    seeds: Annotated[int, typer.Option(min=1, help="How many seeds for each setting.")] = 3,
    steps: Annotated[int | None, typer.Option(min=1, help="Transitions to learn from in each trial.")] = None,
    length: Annotated[str | None, typer.Option("--for", help="Device time of each trial, like 30m.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="The sweep's folder [default: sweeps/NAME].")] = None,
    jobs: Annotated[int | None, typer.Option(min=1, help="Local processes [default: one a core].")] = None,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Use this Dask cluster.")] = None,
    include: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="A file that the plant reads; repeatable.")
    ] = None,
    settings: options.SetOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Learn with many seeds and settings on the simulator, and rank them. The same command resumes."""
    from qloop.controller.results.sweeps.sweep import sweep
    from qloop.controller.rig.load import parse_value

    varied: dict[str, list[Any]] = {}
    for each in vary or ():
        ((key, text),) = options.assignments([each], "--vary").items()
        values = parse_value(f"[{text}]")
        if not values or not text:
            raise InputError(f"--vary {each}: give one or more values, as in learning.discount=0.9,0.99")
        values = values if isinstance(values, list) else [parse_value(part.strip()) for part in text.split(",")]
        varied.setdefault(key, []).extend(values)
    with options.aside():
        result = sweep(
            rig,
            out,
            vary=varied,
            seeds=seeds,
            steps=steps,
            seconds=None if length is None else options.parse_duration(length),
            jobs=jobs,
            scheduler=scheduler,
            include=include or (),
            overrides={key: parse_value(value) for key, value in options.assignments(settings).items()},
        )
    options.show(result, as_json, describe_sweep)
    if result["failed"]:
        raise typer.Exit(1)
