"""The options and words that `export` and `sketch` share, about a table's size."""

from typing import Annotated, Any

import typer

MaxBytesOption = Annotated[int | None, typer.Option(min=1, metavar="N", help="Shrink the table to at most N bytes.")]
MaxLossOption = Annotated[
    float, typer.Option(metavar="PERCENT", help="Refuse a shrunk table that controls worse by more than this.")
]


def describe_table(table: dict[str, Any]) -> str:
    """The end of a sentence about it."""
    from qloop.controller.export.fit import describe_loss

    if (loss := table["loss"]) is None:
        return f"is exact, and takes {table['bytes']:,} bytes."
    crossings = loss["crossings"]
    more = f" Limit crossings go from {crossings['full']} to {crossings['shrunk']}." if any(crossings.values()) else ""
    return f"is shrunk from {table['full_bytes']:,} to {table['bytes']:,} bytes: {describe_loss(loss)}.{more}"
