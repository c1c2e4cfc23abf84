from pathlib import Path
from typing import Annotated

import typer

from qloop.controller.cli import options


def command(
    run: options.RunArgument,
    out: Annotated[
        Path | None, typer.Option("-o", "--out", metavar="FILE", help="Where to write [default: RUN/report.html].")
    ] = None,
    as_json: options.JsonOption = False,
) -> None:
    """Write a run's curves, traces, maps and faults as one self-contained HTML file."""
    from qloop.controller.results.report.report import report

    path = report(run, out)
    options.show({"report": str(path), "bytes": path.stat().st_size}, as_json, lambda _: f"Wrote {path}")
