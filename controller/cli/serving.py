"""The options that `serve` and `systemd` share."""

from pathlib import Path
from typing import Annotated

import typer

from qloop.controller.cli.options import parse_duration

OutOption = Annotated[Path | None, typer.Option(metavar="RUN", help="The run's folder [default: runs/NAME].")]
HttpOption = Annotated[str, typer.Option(metavar="HOST:PORT", help="Where to listen; port 0 is any free one.")]
KeepOption = Annotated[
    str | None, typer.Option(metavar="TIME", help="Delete rows older than this, like 90d [default: keep all].")
]
HostsOption = Annotated[
    list[str] | None,
    typer.Option("--allow-host", metavar="NAME", help="Another name that clients call it by; repeatable."),
]


def retention(keep: str | None) -> float | None:
    return None if keep is None else parse_duration(keep)
