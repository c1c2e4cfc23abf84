from pathlib import Path
from typing import Annotated

import typer

from qloop.controller.cli import options
from qloop.controller.results.summary import describe_status


def command(
    rig: options.RigArgument,
    sources: Annotated[list[Path], typer.Argument(metavar="SOURCE...", help="Logs, as text or workbooks, or runs.")],
    out: Annotated[Path, typer.Option(metavar="RUN", help="The run to create or add to.")],
    check: Annotated[Path | None, typer.Option(metavar="LOG", help="Test the twin on this log or run.")] = None,
    column: Annotated[
        list[str] | None, typer.Option(metavar="NAME=COLUMN", help="A signal's or time's heading, number or series.")
    ] = None,
    unit: Annotated[list[str] | None, typer.Option(metavar="NAME=UNIT", help="The unit a column is in.")] = None,
    decimal: Annotated[str | None, typer.Option(help="The decimal mark, where a log leaves it in doubt.")] = None,
    interval: Annotated[float | None, typer.Option(help="Seconds between rows, for a log with no time.")] = None,
    sheet: Annotated[str | None, typer.Option(help="The sheet of a workbook, where several hold a table.")] = None,
    simulated: Annotated[bool, typer.Option("--simulated", help="The logs came from a simulator.")] = False,
    prior: options.PriorOption = None,
    seed: options.SeedOption = 0,
    settings: options.SetOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Learn from logs or earlier runs, with no device."""
    checked = options.rig_from(rig, settings)
    from qloop.controller.sources.learn import learn

    result = learn(
        checked,
        sources,
        out,
        check=check,
        prior=prior,
        columns=options.assignments(column, "--column"),
        units=options.assignments(unit, "--unit"),
        decimal=decimal,
        interval=interval,
        sheet=sheet,
        simulated=simulated,
        seed=seed,
    )
    options.show(result, as_json, describe_status)
