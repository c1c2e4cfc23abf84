from typing import Annotated, Any

import typer

from qloop.controller.cli import options
from qloop.controller.results.scorecard import describe_evaluation
from qloop.drivers.errors import InputError


def command(
    run: options.RunArgument,
    sim: options.SimOption = False,
    twin: Annotated[bool, typer.Option("--twin", help="Use the run's twin.")] = False,
    port: options.PortOption = None,
    device: Annotated[bool, typer.Option("--device", help="Use a driver of your own that needs no port.")] = False,
    trials: Annotated[int | None, typer.Option(min=2, help="How many trials or episodes.")] = None,
    steps: Annotated[int | None, typer.Option(min=1, help="Steps in each trial.")] = None,
    length: Annotated[str | None, typer.Option("--for", help="Device time of each trial, like 30m.")] = None,
    threshold: Annotated[
        float | None, typer.Option(help="Exit with 1 if the policy's cost is above this, or its reward below.")
    ] = None,
    baselines: Annotated[bool, typer.Option(help="Score the baselines too.")] = True,
    seed: options.SeedOption = 0,
    settings: options.SetOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Score the frozen policy beside a PID and a thermostat, or beside doing nothing."""
    places: list[Any] = [place for place, asked in (("simulator", sim), ("twin", twin), ("device", device)) if asked]
    if len(places) > 1:
        raise InputError("give only one of --sim, --twin and --device")
    seconds = None if length is None else options.parse_duration(length)
    with options.aside():
        from qloop.controller.results.evaluation.evaluate import evaluate
        from qloop.controller.rig.load import parse_value

        result = evaluate(
            run,
            on=places[0] if places else None,
            port=port,
            trials=trials,
            steps=steps,
            seconds=seconds,
            seed=seed,
            threshold=threshold,
            baselines=baselines,
            overrides={key: parse_value(value) for key, value in options.assignments(settings).items()},
        )
    options.show(result, as_json, describe_evaluation)
    if not result["passed"]:
        raise typer.Exit(1)
