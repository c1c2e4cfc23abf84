"""A sweep: every combination of settings with every seed, kept as it finishes, and ranked."""

import itertools
import json
import math
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import loky
import numpy as np

from qloop.controller.results.charts.curves import POINTS, Curve, curves_chart
from qloop.controller.results.charts.figure import COLOURS
from qloop.controller.results.evaluation.scores import margin, measure_of
from qloop.controller.results.evaluation.trials import MOST_STEPS, Schedule
from qloop.controller.results.report.page import write_page
from qloop.controller.results.sweeps.bundle import Bundle, portable
from qloop.controller.results.sweeps.job import Job
from qloop.controller.results.sweeps.pool import cluster, local, run_all
from qloop.controller.rig.load import RigSource, load_rig
from qloop.controller.rig.periods import ticks
from qloop.controller.rig.schema import Rig
from qloop.controller.runtime.devices import Say
from qloop.controller.runtime.run import default_folder
from qloop.drivers.errors import InputError

MOST_TRIALS = 10_000


def sweep(
    rig: RigSource,
    out: str | os.PathLike[str] | None = None,
    *,
    vary: Mapping[str, Sequence[Any]] | None = None,
    seeds: int = 3,
    steps: int | None = None,
    seconds: float | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    include: Iterable[str | os.PathLike[str]] = (),
    overrides: Mapping[str, Any] | None = None,
    say: Say = lambda text: print(text, file=sys.stderr),
) -> dict[str, Any]:
    """Learn on the simulator with each combination of the values in `vary` and the seeds from 0, and rank them.

    It runs on `jobs` local processes, by default one a core, or on the Dask cluster at `scheduler`. `include` names
    files that the plant reads. Trials already in `out` are not run again, and those that failed are.
    """
    vary = {key: list(values) for key, values in (vary or {}).items()}
    _check(vary, seeds, steps, seconds, jobs, scheduler)
    base, extra = load_rig(rig, overrides), [Path(it) for it in include]
    goal, schedule = {"cost": base.cost, "reward": base.reward}, Schedule.of(base)
    combinations = (dict(zip(vary, values, strict=True)) for values in itertools.product(*vary.values()))
    settings = {_name(setting): setting for setting in combinations}
    todo = []
    for name, setting in settings.items():
        variant = load_rig(rig, {**(overrides or {}), **setting})
        if variant.sim is None:
            raise InputError(f'{variant.name}: a sweep runs on the simulator; add [sim] with plant = "file.py:Class"')
        length = steps if seconds is None else ticks(seconds, variant.period)
        if length is not None and not 0 < length <= MOST_STEPS:
            raise InputError(f"a trial of a sweep has from 1 to {MOST_STEPS:,} steps, and this would have {length:,}")
        variant, bundle = portable(variant), Bundle.of(variant, extra)
        todo += [Job(name, variant, bundle, seed, length, goal, schedule) for seed in range(seeds)]
    out = Path("sweeps", default_folder(base).name) if out is None else Path(out)
    results = {job.key: result for job in todo if (result := _stored(out, job))}
    fresh = list({job.key: job for job in todo if job.key not in results}.values())
    resumed = len(results)

    def keep(job: Job, result: dict[str, Any]) -> None:
        results[job.key], failed = result, "error" in result
        record = {"name": job.name, "seed": job.seed, **result}
        _write(out / ("failed" if failed else "trials") / f"{job.key}.json", record)
        if not failed:
            (out / "failed" / f"{job.key}.json").unlink(missing_ok=True)
        outcome = "failed" if failed else f"{result['score']['mean']:.4g}"
        say(f"[{len(results)}/{resumed + len(fresh)}] {job.name}, seed {job.seed}: {outcome}")

    _write(out / "settings.json", {"rig": base.name, "settings": list(settings), "seeds": seeds})
    workers = min(jobs or loky.cpu_count(), len(fresh))
    run_all(partial(local, workers) if scheduler is None else partial(cluster, scheduler), fresh, keep)
    summary = _summarise(base, schedule, settings, [(job, results[job.key]) for job in todo])
    _write(out / "sweep.json", summary)
    # The ranking is the key to the colours: a legend of whole settings would fill a phone's screen.
    ranked = enumerate(summary["ranking"][: len(COLOURS)], 1)
    best = {f"no. {rank}": _mean_curve([row["curve"]]) for rank, row in ranked}
    curves = [curves_chart(base, best, schedule.episodic)] if best else []
    page = write_page("sweep.html", out / "sweep.html", rig=base, result=summary, curves=curves, colours=COLOURS)
    return summary | {"page": str(page), "resumed": resumed}


def _check(
    vary: dict[str, list[Any]], seeds: int, steps: int | None, seconds: float | None, jobs: int | None, at: str | None
) -> None:
    count = seeds * math.prod(map(len, vary.values()))
    if not 0 < count <= MOST_TRIALS:
        raise InputError(f"that makes {count:,} trials; give seeds and values that make from 1 to {MOST_TRIALS:,}")
    if seconds is not None and (steps is not None or not math.isfinite(seconds)):
        raise InputError("give either --steps or --for, not both, and a finite length")
    if jobs is not None and (jobs < 1 or at is not None):
        raise InputError("give either --jobs, of 1 or more, or --scheduler")


def _name(setting: dict[str, Any]) -> str:
    return ", ".join(f"{key}={value}" for key, value in setting.items()) or "as given"


def _stored(out: Path, job: Job) -> Any:
    try:
        return json.loads((out / "trials" / f"{job.key}.json").read_bytes())
    except (OSError, ValueError):
        return None


def _write(path: Path, content: dict[str, Any]) -> None:
    draft = path.with_suffix(f".{os.getpid()}.new")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_text(json.dumps(content), encoding="utf-8")
        draft.replace(path)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}; choose another --out") from None


def _summarise(
    rig: Rig, schedule: Schedule, settings: dict[str, dict[str, Any]], done: list[tuple[Job, dict[str, Any]]]
) -> dict[str, Any]:
    """Settings whose policies never tripped rank first, then those with the most seeds finished, then by score."""
    rows, sign = [], 1 if rig.cost is not None else -1
    for name, group in itertools.groupby(done, key=lambda pair: pair[0].name):
        if own := {job.seed: result for job, result in group if "error" not in result}:
            means = np.array([result["score"]["mean"] for result in own.values()])
            curve = _mean_curve([result["curve"] for result in own.values()])
            rows.append(
                {
                    "name": name,
                    "setting": json.loads(json.dumps(settings[name], default=str)),
                    "mean": float(means.mean()),
                    "margin": margin(means) if len(means) > 1 else None,
                    "seeds": list(own),
                    "scores": means.tolist(),
                    "steps": max(result["steps"] for result in own.values()),
                    "trips": sum(result["score"]["trips"] for result in own.values()),
                    "curve": [part.tolist() for part in curve],
                }
            )
    return {
        "rig": rig.name,
        "measure": measure_of(rig, schedule),
        "better": "lower" if sign > 0 else "higher",
        "ranking": sorted(rows, key=lambda row: (row["trips"] > 0, -len(row["seeds"]), sign * row["mean"])),
        "failed": [{"name": job.name, "seed": job.seed, "error": it["error"]} for job, it in done if "error" in it],
    }


def _mean_curve(curves: list[list[list[float]]]) -> Curve:
    curves = [curve for curve in curves if curve[0]]  # a seed may have finished no episode
    if not curves:
        return np.zeros(0), np.zeros(0)
    start, stop = min(times[0] for times, _ in curves), max(times[-1] for times, _ in curves)
    grid = np.linspace(start, stop, min(POINTS, max(len(times) for times, _ in curves)))
    return grid, np.mean([np.interp(grid, times, costs) for times, costs in curves], axis=0)
