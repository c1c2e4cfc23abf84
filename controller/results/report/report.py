"""A run as one page."""

import json
import os
import shlex
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from qloop.controller.model.twin import Twin
from qloop.controller.policy.frozen import stored_function
from qloop.controller.results import scorecard
from qloop.controller.results.charts.curves import cost_chart, episode_costs
from qloop.controller.results.charts.figure import Figure
from qloop.controller.results.charts.maps import table_maps
from qloop.controller.results.charts.traces import (
    MOST_CHARTS,
    output_charts,
    reading_charts,
    rival_charts,
    setpoint_charts,
)
from qloop.controller.results.evaluation.kept import Kept, kept
from qloop.controller.results.report.page import write_page
from qloop.controller.results.summary import duration
from qloop.controller.runtime.stored_twin import twin_of
from qloop.controller.store.reader import RunPath, RunReader
from qloop.controller.store.rows import FALSE_READING, FIRST, HEAD, LINKED, TERMINAL, TRUNCATED, Log
from qloop.controller.store.status import NOT_THE_POLICY, charged, summarise

LATEST, LATEST_EPISODES = 360, 4  # how much of the end is shown closely
MOST_NUMBERS, PIECES = 30_000_000, 200  # a larger log is sampled, in so many pieces
MOST_EVENTS = 200
STRETCH = 20  # steps
FILMED = 1000  # the most steps of a mechanism that are drawn


def report(run: RunPath, out: str | os.PathLike[str] | None = None) -> Path:
    """Write one self-contained HTML file, by default report.html in the run's folder, and return its path."""
    with RunReader(run) as reader:
        rig, facts, log, events = reader.rig, reader.facts, _whole(reader), reader.events(MOST_EVENTS)
        function = stored_function(reader) if facts["method"] else None
        twin = twin_of(reader)
    latest, episodic = _latest(log), len(episode_costs(log)[0]) > 0
    evaluation = kept(run, rig)
    return write_page(
        "run.html",
        reader.path / "report.html" if out is None else out,
        rig=rig,
        run=reader.path.resolve().name,
        facts=facts,
        verdict=evaluation and _verdict(evaluation, facts),
        command=f"qloop evaluate {shlex.quote(str(run))}",
        film=_film(twin, log, evaluation) if twin and twin.form == "mechanics" else None,
        tiles=list(_tiles(facts, log)),
        curve=[cost_chart(log)] if len(log.transitions) else [],
        latest=[*reading_charts(latest), *setpoint_charts(latest), *output_charts(latest)] if len(latest) else [],
        latest_length=f"{len(latest.transitions):,} steps"
        if rig.timeless
        else duration(np.ptp(latest.time) if len(latest) else 0),
        shaded=log.in_mode(*NOT_THE_POLICY).any(),
        whole=reading_charts(log) if len(log) > len(latest) and not episodic else [],
        maps=table_maps(rig, function, log) if function else [],
        twin=_twin_charts(latest if episodic else log[-4 * LATEST :], twin) if twin and len(latest) > 1 else [],
        most_charts=MOST_CHARTS,
        events=[(datetime.fromtimestamp(event.wall, UTC), event) for event in reversed(events)],
        rig_text="\n".join(_toml({key: value for key, value in facts["rig"].items() if key != "folder"})),
    )


def _whole(reader: RunReader) -> Log:
    room = MOST_NUMBERS // (len(HEAD) + len(reader.rig.names))
    if reader.rows <= room:
        return reader.log()
    size, pieces = room // PIECES, []
    for start in np.linspace(0, reader.rows - size, PIECES).astype(int).tolist():
        piece = reader.log(start, start + size)
        if len(piece):
            pieces.append(piece[piece.marked(FIRST).argmax() :])  # no episode is joined to another
            pieces[-1].data[0, 1] = int(pieces[-1].data[0, 1]) & ~LINKED
    data, wall, modes = (np.concatenate([getattr(it, key) for it in pieces]) for key in ("data", "wall", "modes"))
    return Log(reader.rig, data, {}, wall, modes)


def _verdict(evaluation: Kept, facts: dict[str, Any]) -> dict[str, Any]:
    result = evaluation.result
    # A thermostat's swings would flatten the two that are close.
    rivals = {scorecard.NAMES[name]: log for name, log in list(evaluation.first.items())[:2] if len(log)}
    return {
        "sentences": scorecard.verdicts(result),
        "conditions": scorecard.conditions(result),
        "when": datetime.fromtimestamp(evaluation.wall, UTC),
        "since": facts["totals"]["steps"] - result["learned_steps"],
        "figures": scorecard.figures(result),
        "footnotes": scorecard.footnotes(result),
        "charts": rival_charts(rivals) if rivals else [],
    }


def _film(twin: Twin, log: Log, evaluation: Kept | None) -> tuple[dict[str, Any], str] | None:
    """The frozen policy's first trial, or else the last episode that was recorded whole, and which it is."""
    from qloop.controller.results.charts.mechanism import diagram
    from qloop.controller.results.report.film import film

    if evaluation:
        shown, caption = evaluation.first["policy"][:FILMED], "The policy's first trial in the evaluation."
    else:
        log = log[: 1 + max(np.flatnonzero(log.marked(TERMINAL | TRUNCATED)), default=len(log))]
        shown = log[max(np.flatnonzero(log.marked(FIRST)), default=0) :][-FILMED:]
        caption = "As last recorded, exploration included."
    return (film(log.rig, diagram(twin, shown)), caption) if len(shown.transitions) else None


def _latest(log: Log) -> Log:
    end = log[-LATEST - 1 :]
    starts = np.flatnonzero(end.marked(FIRST))[-LATEST_EPISODES:]
    return end[starts[0] :] if len(starts) and len(episode_costs(end)[0]) else end


def _tiles(facts: dict[str, Any], log: Log) -> Iterator[tuple[str, str]]:
    """Figures of the run itself, each with what it is. Those of cost are over the last sixth of the policy's steps."""
    rig, ends = log.rig, charged(log)
    if not rig.timeless:
        yield duration(facts["totals"]["seconds"]), "device time"
    yield f"{facts['totals']['steps']:,}", "transitions"
    if len(ends):
        summary, episodes = summarise(log, ends[-len(ends) // 6 :]), episode_costs(log)[1]
        sign, word = (1, "cost") if rig.cost is not None else (-1, "reward")
        for name, error in list(summary["error"].items())[:3]:
            yield f"{error:.3g} {rig.unit(name)}", f"{name} mean error, last sixth"
        for name, share in list(summary["outside"].items())[:3]:
            yield f"{share:.1%}", f"{name} outside its band, last sixth"
        if len(episodes):
            yield f"{sign * episodes[-len(episodes) // 6 :].mean() + 0.0:.4g}", f"{word} an episode, last sixth"
        elif not summary["error"]:
            yield f"{summary[word]:.4g}", f"{word} a step, last sixth"
    if any(sensor.limit for sensor in rig.sensors.values()):
        yield f"{facts['counts'].get('limit', 0):,}", "limit crossings"


def _twin_charts(log: Log, twin: Twin) -> list[Figure]:
    from qloop.controller.model.prediction import free_run

    log = replace(log, data=log.data.copy())
    # Where the readings are the state the device may be unstable, and any twin would soon part from it.
    stretch = STRETCH if twin.form != "lags" else len(log)
    log.data[::stretch, 1] = log.data[::stretch, 1].astype(int) & ~LINKED | FIRST
    again = f" It starts again from the readings every {stretch} steps." if stretch < len(log) else ""
    predicted, believed = free_run(twin, log), ~log.marked(FALSE_READING)
    charts = reading_charts(log, predicted)
    for chart, sensor, errors in zip(charts, log.rig.sensors.values(), (predicted - log.readings).T, strict=False):
        if (known := believed & np.isfinite(errors)).any():
            rmse = np.sqrt(np.mean(sensor.around(errors[known]) ** 2))
            chart["caption"] = f"Root-mean-square error: {rmse:.3g} {sensor.unit}".rstrip() + f".{again}"
    return [chart for chart in charts if chart["title"] in twin.readings]


def _toml(table: dict[str, Any], path: tuple[str, ...] = ()) -> Iterator[str]:
    """The rig, laid out as its file would be."""
    plain = {key: value for key, value in table.items() if not isinstance(value, dict)}
    if path and plain:
        yield f"\n[{'.'.join(path)}]"
    yield from (f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in plain.items())
    for key in table:
        if key not in plain:
            yield from _toml(table[key], (*path, key))
