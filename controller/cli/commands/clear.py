from qloop.controller.cli import options


def command(run: options.RunArgument, as_json: options.JsonOption = False) -> None:
    """Clear a run's safety trip, once its cause is mended."""
    from qloop.controller.status import clear_trip

    trip = clear_trip(run)
    options.show({"cleared": trip}, as_json, lambda _: f"Cleared: {trip}" if trip else f"{run} has not tripped.")
