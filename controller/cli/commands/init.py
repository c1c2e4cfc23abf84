from typing import Annotated

import typer

from qloop.controller.cli import options


def command(
    name: Annotated[str, typer.Argument(help="Writes NAME.toml.")],
    like: Annotated[str | None, typer.Option(help="The built-in rig to start from.")] = None,
    as_json: options.JsonOption = False,
) -> None:
    """Write a commented rig file to start from."""
    from qloop.controller.rig.template import write_rig

    path = write_rig(name, like)
    options.show({"file": str(path)}, as_json, lambda _: f"Wrote {path}. Try it: qloop run {path} --sim")
