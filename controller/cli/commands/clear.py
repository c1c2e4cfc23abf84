from qloop.controller.cli import options


def command(run: options.RunArgument, as_json: options.JsonOption = False) -> None:
    """Clear a run's safety trip, once its cause is mended. A run that is being served then carries on."""
    from qloop.controller.service.client import clear

    trip = clear(run)
    options.show({"cleared": trip}, as_json, lambda _: f"Cleared: {trip}" if trip else f"{run} has not tripped.")
