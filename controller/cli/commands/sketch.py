from pathlib import Path
from typing import Annotated, Any

import typer

from qloop.controller.cli import options
from qloop.controller.cli.tables import MaxBytesOption, MaxLossOption, describe_fit, describe_needs


def command(
    rig: options.RigArgument,
    out: Annotated[Path, typer.Option("--out", "-o", metavar="DIR", help="The folder to write.")],
    board: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="Check the pins against uno, mega, leonardo, r4, zero, esp32, rp2040 or esp8266."
        ),
    ] = None,
    micropython: Annotated[bool, typer.Option("--micropython", help="Write main.py, not an Arduino sketch.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Replace a main file that differs.")] = False,
    policy: Annotated[
        Path | None, typer.Option(metavar="RUN", help="Control with this run's policy, and no host.")
    ] = None,
    max_bytes: MaxBytesOption = None,
    max_loss: MaxLossOption = 3.0,
    settings: options.SetOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Write firmware for the rig's board, from its pins and scaling."""
    from qloop.controller.boards.sketch import write_sketch

    def describe(result: dict[str, Any]) -> str:
        lines = [f"Wrote {result['main']}, with its library beside it."]
        if result["unfinished"]:
            names = ", ".join(result["unfinished"])
            lines.append(f"No pin is given for {names}: add one to the rig, or fill in the places marked YOUR CODE.")
        if unfit := result["unfit"]:
            lines.append(f"It does not suit {', '.join(unfit)}: {next(iter(unfit.values()))}. Name yours with --board.")
        flash = "Copy the folder's contents to the board and reset it" if micropython else "Upload it"
        if policy:
            return "\n".join([*lines, *_describe_policy(result), f"{flash}: it needs no host."])
        return "\n".join([*lines, f"{flash}, then: qloop check {rig} --port PORT"])

    with options.aside():
        result = write_sketch(
            options.rig_from(rig, settings),
            out,
            board=board,
            micropython=micropython,
            force=force,
            policy=policy,
            max_bytes=max_bytes,
            max_loss=max_loss,
        )
    options.show(result, as_json, describe)


def _describe_policy(result: dict[str, Any]) -> list[str]:
    lines = [f"As written, {describe_fit(result['table'])}"]
    lines += [describe_needs(result["needs"])] if result["needs"] else []
    lines += [
        f"{name} goes by the clock, so the outputs stay safe until YOUR CODE sets the time."
        for name in result["clocked"]
    ]
    lines += [
        f"{name} has no value, so the outputs stay safe: give --set setpoints.{name}.value=N, or fill in YOUR CODE."
        for name in result["unset"]
    ]
    return lines + ["The policy was learned on a simulator, not on this device."] * result["simulated"]
