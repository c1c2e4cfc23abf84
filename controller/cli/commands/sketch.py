from pathlib import Path
from typing import Annotated, Any

import typer

from qloop.controller.cli import options


def command(
    rig: options.RigArgument,
    out: Annotated[Path, typer.Option("--out", "-o", metavar="DIR", help="The folder to write.")],
    micropython: Annotated[bool, typer.Option("--micropython", help="Write main.py, not an Arduino sketch.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Replace a main file that differs.")] = False,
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
        flash = "Copy the folder's contents to the board and reset it" if micropython else "Upload it"
        return "\n".join([*lines, f"{flash}, then: qloop check {rig} --port PORT"])

    result = write_sketch(options.rig_from(rig, settings), out, micropython=micropython, force=force)
    options.show(result, as_json, describe)
