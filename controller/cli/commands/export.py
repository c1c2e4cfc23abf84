from pathlib import Path
from typing import Annotated, Any

import typer

from qloop.controller.cli import options
from qloop.controller.cli.tables import MaxBytesOption, MaxLossOption, describe_fit, describe_needs


def command(
    run: options.RunArgument,
    out: Annotated[Path, typer.Option("-o", "--out", metavar="FILE", help="The file to write.")],
    format: Annotated[
        str | None, typer.Option("--format", metavar="F", help="c, python, json, npz or csv; by default, FILE's kind.")
    ] = None,
    board: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Fit C to uno, mega, leonardo, r4, zero, esp32, rp2040 or esp8266."),
    ] = None,
    max_bytes: MaxBytesOption = None,
    max_loss: MaxLossOption = 3.0,
    as_json: options.JsonOption = False,
) -> None:
    """Write a run's policy as C, Python, JSON or npz, or its log as CSV."""
    from qloop.controller.boards.catalogue import board_key
    from qloop.controller.export.export import export

    with options.aside():
        result = export(run, out, format, board=board and board_key(board), max_bytes=max_bytes, max_loss=max_loss)
    options.show(result, as_json, _describe)


def _describe(result: dict[str, Any]) -> str:
    lines = [f"Wrote {result['file']}" + (f", with {result['rows']:,} rows." if "rows" in result else ".")]
    if "table" in result:
        lines.append(f"As written, {describe_fit(result['table'])}")
    if "avr" in result:
        lines.append(f"On an AVR, to fit an Uno, {describe_fit(result['avr'])}")
    if "avr_refused" in result:
        lines.append(f"It does not fit an Uno: {result['avr_refused']}.")
    return "\n".join([*lines, *map(describe_needs, result.get("needs", {}).values())])
