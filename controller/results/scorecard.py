"""An evaluation and a sweep in words."""

import math
from collections.abc import Sequence
from typing import Any

from qloop.controller.results.summary import duration

NAMES = {"policy": "policy", "pid": "PID", "thermostat": "thermostat", "nothing": "doing nothing"}


def describe_evaluation(result: dict[str, Any]) -> str:
    scores, units = result["scores"], result["units"]
    place = "a virtual device" if result["on"] == "device" and result["simulated"] else f"the {result['on']}"
    length = "episodes" if result["episodic"] else f"trials of {duration(result['trial_seconds'])}"
    rows = [["", *(NAMES[name] for name in scores)]]

    def add(title: str, cells: list[str]) -> None:
        rows.append([title, *cells])

    add(result["measure"], [estimate(it["mean"], it["margin"]) for it in scores.values()])
    for name in scores["policy"]["sensors"]:
        own, unit = [it["sensors"].get(name, {}) for it in scores.values()], f" {units[name]}".rstrip()
        add(f"{name} mean error", [f"{it['error']:.3g}{unit}" if it else "-" for it in own])
        if any(it.get("changes") for it in own):
            add(f"{name} overshoot", [f"{it['overshoot']:.2g}{unit}" if it.get("changes") else "-" for it in own])
            add(f"{name} settling time", [_settling(it) for it in own])
    if scores["policy"]["effort"] is not None:
        add("effort", [f"{it['effort']:.0%}" for it in scores.values()])
        add("movement a step", [f"{it['movement']:.1%}" for it in scores.values()])
    add("limit crossings", [f"{it['crossings']:,}" for it in scores.values()])
    for key, title in (("trips", "safety trips"), ("cut_off", f"cut off at {result['trial_steps']:,} steps")):
        if any(it[key] for it in scores.values()):
            add(title, [f"{it[key]:,}" for it in scores.values()])
    lines = [f"{result['run']} on {place}: {result['trials']:,} {length}, the same for all", "", *table(rows), ""]
    lines += [_verdict(name, scores, versus) for name, versus in result["against"].items()]
    for loop in result["pid"]["loops"] if result["pid"] else ():
        lines.append(
            f"PID from {loop['sensor']} to {' and '.join(loop['actuators'])}, "
            f"tuned on the {result['pid']['tuned_on']}: "
            f"Kp {loop['kp']:.3g}, Ti {loop['ti']:.3g} s, Td {loop['td']:.3g} s."
        )
    if result["pid"] and result["pid"]["between_levels"]:
        lines.append("The PID may use outputs between the rig's levels, and the policy may not.")
    lines.append(f"± is a 95% confidence interval; {result['better']} is better.")
    if result["threshold"] is not None:
        tripped = ", but it tripped" if scores["policy"]["trips"] else ""
        lines.append(
            f"{'PASSED' if result['passed'] else 'FAILED'}: the policy's {result['measure']} is "
            f"{scores['policy']['mean']:.4g}{tripped}, and the threshold is {result['threshold']:g}."
        )
    return "\n".join(lines)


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


def _verdict(name: str, scores: dict[str, Any], versus: dict[str, Any]) -> str:
    rival = NAMES[name] if name == "nothing" else f"the {NAMES[name]}"
    if versus["policy_is"] == "unclear":
        gap = estimate(abs(versus["lead"]), versus["margin"])
        return f"No clear winner between the policy and {rival}: they differ by {gap}."
    winner, loser = ("the policy", rival) if versus["policy_is"] == "better" else (rival, "the policy")
    how = f"by {estimate(abs(versus['lead']), versus['margin'])}"
    if scores[name]["trips"] != scores["policy"]["trips"]:
        how = "by tripping less"
    return f"{winner[0].upper()}{winner[1:]} beats {loser} {how}."
