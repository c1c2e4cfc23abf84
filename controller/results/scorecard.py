"""An evaluation and a sweep in words."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from qloop.controller.results.summary import duration

NAMES = {"policy": "policy", "pid": "PID", "thermostat": "thermostat", "nothing": "doing nothing"}


def describe_evaluation(result: dict[str, Any]) -> str:
    lines = [f"{result['run']} {conditions(result)}", "", *table(figures(result)), "", *verdicts(result)]
    lines += footnotes(result)
    scores = result["scores"]
    if result["threshold"] is not None:
        tripped = ", but it tripped" if scores["policy"]["trips"] else ""
        lines.append(
            f"{'PASSED' if result['passed'] else 'FAILED'}: the policy's {result['measure']} is "
            f"{scores['policy']['mean']:.4g}{tripped}, and the threshold is {result['threshold']:g}."
        )
    return "\n".join(lines)


def conditions(result: dict[str, Any]) -> str:
    place = "a virtual device" if result["on"] == "device" and result["simulated"] else f"the {result['on']}"
    length = "episodes" if result["episodic"] else f"trials of {duration(result['trial_seconds'])}"
    after = f" after {duration(result['warm_up_seconds'])} to warm up" if result["warm_up_seconds"] else ""
    changed = "".join(f", with {key} = {value}" for key, value in result["overrides"].items())
    return f"on {place}{changed}: {result['trials']:,} {length}{after}, the same for all"


def figures(result: dict[str, Any]) -> list[list[str]]:
    """A heading, and then a row for each figure. Each contender has a column."""
    scores = list(result["scores"].values())
    rows = [["", *(NAMES[name] for name in result["scores"])]]

    def add(title: str, cells: Iterable[str]) -> None:
        rows.append([title, *cells])

    add(result["measure"], (estimate(it["mean"], it["margin"]) for it in scores))
    for name in scores[0]["sensors"]:
        own, unit = [it["sensors"].get(name, {}) for it in scores], f" {result['units'][name]}".rstrip()
        for key, title in (("error", "mean error"), ("worst", "worst error")):
            add(f"{name} {title}", (f"{it[key]:.3g}{unit}" if it else "-" for it in own))
        if any(it.get("changes") for it in own):
            add(f"{name} overshoot", (f"{it['overshoot']:.2g}{unit}" if it.get("changes") else "-" for it in own))
            add(f"{name} settling time", map(_settling, own))
    for name in scores[0]["outside"]:
        add(f"{name} time outside band", (f"{it['outside'][name]:.1%}" if it["outside"] else "-" for it in scores))
    for name in scores[0]["actuators"]:
        own = [it["actuators"][name] for it in scores]
        add(f"{name} use", (f"{it['use']:.1%}" for it in own))
        add(f"{name} movement a step", (f"{it['movement']:.1%}" for it in own))
        if not result["episodic"]:
            add(f"{name} switches an hour", (_rate(it["switches_an_hour"]) for it in own))
    add("limit crossings", (f"{it['crossings']:,}" for it in scores))
    for key, title in (("trips", "safety trips"), ("cut_off", f"cut off at {result['trial_steps']:,} steps")):
        if any(it[key] for it in scores):
            add(title, (f"{it[key]:,}" for it in scores))
    return rows


def verdicts(result: dict[str, Any]) -> list[str]:
    return [_verdict(result, name) for name in result["against"]]


def footnotes(result: dict[str, Any]) -> list[str]:
    """How the baselines were set up, and how to read the figures."""
    lines, pid = [], result["pid"]
    for gains, switching in zip(pid["loops"], result["thermostat"]["loops"], strict=True) if pid else ():
        unit = f" {result['units'][gains['sensor']]}".rstrip()
        aims = ["" if it["aim"] is None else f", aiming at {it['aim']:.4g}{unit}" for it in (gains, switching)]
        lines += [
            f"PID from {gains['sensor']} to {' and '.join(gains['actuators'])}, tuned on the {pid['tuned_on']}: "
            f"Kp {gains['kp']:.3g}, Ti {duration(gains['ti'])}, Td {duration(gains['td'])}{aims[0]}.",
            f"Thermostat on {gains['sensor']}: a hysteresis of {switching['hysteresis']:.2g}{unit}{aims[1]}.",
        ]
    if pid and pid["between_levels"]:
        lines.append("The PID may use outputs between the rig's levels, and the policy may not.")
    return [*lines, f"± is a 95% confidence interval; {result['better']} is better."]


def describe_sweep(result: dict[str, Any]) -> str:
    rows = [["", result["measure"], "seeds", "steps", "trips"]]
    for rank, row in enumerate(result["ranking"], 1):
        counts = (len(row["seeds"]), row["steps"], row["trips"])
        rows.append([f"{rank}. {row['name']}", estimate(row["mean"], row["margin"]), *(f"{it:,}" for it in counts)])
    lines = [f"{result['rig']}: each frozen policy on the same unseen trials", "", *table(rows), ""]
    lines.append(f"± is a 95% confidence interval over the seeds; {result['better']} is better.")
    if result["resumed"]:
        lines.append(f"{result['resumed']:,} trial(s) had been done before.")
    if failed := result["failed"]:
        lines.append(f"{len(failed):,} trial(s) FAILED, and the same command tries them again:")
        lines += [f"  {it['name']}, seed {it['seed']}: {it['error']}" for it in failed[:10]]
    return "\n".join([*lines, f"Curves: {result['page']}"])


def estimate(mean: float, margin: float | None) -> str:
    """Both to the margin's second digit."""
    if not margin or margin < 1e-6 * abs(mean):
        return f"{mean:.4g}"
    digits = max(0, 1 - math.floor(math.log10(margin)))
    return f"{mean:.{digits}f} ± {margin:.{digits}f}"


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    """Lines with the first column to the left and the rest to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  " + "   ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows]


def _settling(sensor: dict[str, Any]) -> str:
    if not sensor.get("changes"):
        return "-"
    return "never" if sensor["settling_seconds"] is None else duration(sensor["settling_seconds"])


def _rate(count: float) -> str:
    return f"{count:,.0f}" if count >= 10 else f"{count:.2g}"


def _verdict(result: dict[str, Any], name: str) -> str:
    scores, versus = result["scores"], result["against"][name]
    rival = NAMES[name] if name == "nothing" else f"the {NAMES[name]}"
    if versus["policy_is"] == "unclear":
        gap = estimate(abs(versus["lead"]), versus["margin"])
        return f"No clear winner between the policy and {rival}: they differ by {gap}."
    winner, loser = ("the policy", rival) if versus["policy_is"] == "better" else (rival, "the policy")
    how = f"by {estimate(abs(versus['lead']), versus['margin'])}"
    least, most = sorted(scores[it]["mean"] for it in ("policy", name))
    if result["better"] == "lower" and least > 0:
        how += f", at {least / most:.2g} of its cost" if least < 0.99 * most else ""
    if scores[name]["trips"] != scores["policy"]["trips"]:
        how = "by tripping less"
    return f"{winner[0].upper()}{winner[1:]} beats {loser} {how}."
