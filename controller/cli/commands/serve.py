import math
import sys
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Annotated

import typer

from qloop.controller.cli import options, serving
from qloop.controller.service.access import DEFAULT_ADDRESS, TOKEN
from qloop.drivers.errors import InputError

if TYPE_CHECKING:
    from qloop.controller.service.serve import Service


def command(
    rig: options.RigArgument,
    sim: options.SimOption = False,
    port: options.PortOption = None,
    out: serving.OutOption = None,
    http: serving.HttpOption = DEFAULT_ADDRESS,
    speed: Annotated[
        str | None, typer.Option(metavar="N", help="Run a simulator at N times real time, or at max.")
    ] = None,
    keep: serving.KeepOption = None,
    hosts: serving.HostsOption = None,
    seed: options.SeedOption = 0,
    settings: options.SetOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Control and learn for as long as the device exists, with a page and an HTTP API. It prints its address."""
    stdout = sys.stdout
    try:
        factor = None if speed is None else math.inf if speed == "max" else float(speed)
    except ValueError:
        raise InputError(f"--speed {speed}: give a number, like 60, or max") from None

    def ready(service: "Service") -> None:
        # Only a terminal is shown the token: anything else may be a log that others read.
        link = f"{service.url}/#token={service.token}" if stdout.isatty() else service.url
        with redirect_stdout(stdout):
            options.show({"url": service.url, "token_file": str(service.path / TOKEN)}, as_json, lambda _: link)
        stdout.flush()

    with options.aside():
        checked = options.rig_from(rig, settings)
        from qloop.controller.service.serve import serve

        more = {"http": http, "speed": factor, "keep": serving.retention(keep), "hosts": hosts or ()}
        serve(checked, out, ready=ready, sim=sim, port=port, seed=seed, **more)
