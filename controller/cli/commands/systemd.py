import os
from pathlib import Path
from typing import Annotated

import typer

from qloop.controller.cli import options, serving
from qloop.controller.service.access import DEFAULT_ADDRESS, Address
from qloop.drivers.errors import InputError


def command(
    rig: options.RigArgument,
    sim: options.SimOption = False,
    port: options.PortOption = None,
    out: serving.OutOption = None,
    http: serving.HttpOption = DEFAULT_ADDRESS,
    keep: serving.KeepOption = None,
    hosts: serving.HostsOption = None,
    settings: options.SetOption = None,
    user: Annotated[bool, typer.Option("--user", help="For `systemctl --user`, not the system.")] = False,
    file: Annotated[Path | None, typer.Option("-o", metavar="FILE", help="Write it here, not to stdout.")] = None,
    as_json: options.JsonOption = False,
) -> None:
    """Write a systemd unit that runs `qloop serve` with these arguments."""
    from qloop.controller.runtime.run import default_folder
    from qloop.controller.service.connection import Connection
    from qloop.controller.service.serve import check_servable
    from qloop.controller.service.systemd import systemd_unit

    checked = options.rig_from(rig, settings)
    run = (out or default_folder(checked)).absolute()
    check_servable(checked, run, serving.retention(keep))
    if not Connection(checked, sim, port, None, options.say).hardware and not sim:
        raise InputError("no port is named; give --port, or --sim to serve the simulator")
    if port and ":" not in port:
        port = os.path.abspath(port)
    given = [("--port", port), ("--out", run), ("--http", Address.parse(http)), ("--keep", keep)]
    given += [("--allow-host", it) for it in hosts or ()] + [("--set", it) for it in settings or ()]
    arguments = [os.path.abspath(rig) if os.path.isfile(rig) else rig, *["--sim"] * sim]
    arguments += [str(word) for pair in given if pair[1] is not None for word in pair]
    unit = systemd_unit(checked.name, arguments, user)
    if file:
        try:
            file.write_text(unit, encoding="utf-8")
        except OSError as error:
            raise InputError(f"cannot write {file}: {error.strerror}") from None
    folder, systemctl = ("~/.config/systemd/user", "systemctl --user") if user else ("/etc/systemd/system", "systemctl")
    said = f"Wrote {file}. Copy it to {folder}, then: {systemctl} enable --now {file.name}" if file else unit.rstrip()
    options.show({"unit": unit, "file": file and str(file)}, as_json, lambda _: said)
