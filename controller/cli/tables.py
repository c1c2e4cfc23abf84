"""The options and words that `export` and `sketch` share, about a policy's size."""

from typing import Annotated, Any

import typer

MaxBytesOption = Annotated[int | None, typer.Option(min=1, metavar="N", help="Shrink the table to at most N bytes.")]
MaxLossOption = Annotated[
    float, typer.Option(metavar="PERCENT", help="Refuse a shrunk policy that controls worse by more than this.")
]


def describe_fit(table: dict[str, Any]) -> str:
    """The end of a sentence about what was done to a policy to make it fit."""
    from qloop.controller.export.fit import describe_change, describe_loss

    if not (change := describe_change(table)):
        return "the policy is exact" + (f", and its table takes {table['bytes']:,} bytes." if table["bytes"] else ".")
    crossings = table["loss"]["crossings"]
    more = f" Limit crossings go from {crossings['full']} to {crossings['shrunk']}." if any(crossings.values()) else ""
    return f"{change}: {describe_loss(table['loss'])}.{more}"


def describe_needs(needs: dict[str, Any]) -> str:
    usual, longest = (
        f"{it:.3g} s" if it >= 0.1 else f"{it * 1e3:.3g} ms" for it in (needs["usual_seconds"], needs["seconds"])
    )
    return (
        f"On {needs['board']} it takes about {needs['flash']:,} bytes of flash and {needs['ram']:,} of RAM, "
        f"and a step {usual}, or at worst {longest}."
        + " That is too much: give --board to fit it."
        * (not needs["fits"])
    )
