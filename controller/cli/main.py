"""The entry point: gathers the commands, and turns errors into messages and exit statuses."""

import importlib
import io
import json
import sys
import warnings

import typer

from qloop.controller.cli import commands
from qloop.drivers.errors import QloopError

# In the order in which a new user meets them.
COMMANDS = (
    *("init", "run", "status", "learn", "clear"),
    *("evaluate", "report", "export", "sweep", "solve"),
    *("ports", "check", "sketch", "board"),
    *("serve", "ctl", "systemd"),
)

app = typer.Typer(
    help="Learn to control a physical device by Q-learning.",
    epilog="Exit status: 0 done, 2 bad input, 3 device or link fault, 4 safety trip.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for name in COMMANDS:
    app.command(name)(importlib.import_module(f"{commands.__name__}.{name}").command)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a unit that the terminal cannot show is no reason to fail
    warnings.formatwarning = lambda message, *_, **__: f"qloop: warning: {message}\n"
    try:
        app(prog_name="qloop")
    except QloopError as error:
        print(f"qloop: {error}", file=sys.stderr)
        if "--json" in sys.argv:
            print(json.dumps({"error": str(error), "exit_status": error.exit_status}))
        sys.exit(error.exit_status)
