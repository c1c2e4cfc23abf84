from qloop.controller.cli import options
from qloop.controller.results.summary import describe_status


def command(run: options.RunArgument, as_json: options.JsonOption = False) -> None:
    """Show how a run stands."""
    from qloop.controller.store.status import status

    options.show(status(run), as_json, describe_status)
