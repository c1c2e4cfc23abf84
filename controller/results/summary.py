"""A run's status in words."""

from typing import Any

BAR = 24


def duration(seconds: float) -> str:
    for unit, size in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.1f}".removesuffix(".0") + f" {unit}"
    return f"{seconds:.3g} s"


def score(stage: dict[str, Any], units: dict[str, str]) -> str:
    """One stage's result, in the rig's units where the rig tracks something."""
    errors = [f"{name} off by {error:.2f} {units[name]}".rstrip() for name, error in stage["error"].items()]
    key = "cost" if "cost" in stage else "reward"
    outside = [f"{name} outside its band {share:.1%} of the time" for name, share in stage.get("outside", {}).items()]
    return ", ".join([*(errors or [f"{key} {stage[key]:.4g} a step"]), *outside])


def describe_status(status: dict[str, Any]) -> str:
    source = {True: "simulated ", False: "measured ", None: ""}[status["simulated"]]
    lines = [
        f"{status['run']}: {status['rig']} by {status['method']}, {status['steps']:,} {source}steps"
        + (f" in {duration(status['device_seconds'])} of device time" if status["period"] else "")
    ]
    sizes = [abs(stage.get("cost", stage.get("reward"))) for stage in status["progress"]]
    for stage, size in zip(status["progress"], sizes, strict=True):
        bar = "#" * round(BAR * size / (max(sizes) or 1))
        until = duration(stage["until"]) if status["period"] else f"{stage['steps']:,}"
        lines.append(f"  up to {until:>9}  {bar:<{BAR}}  {score(stage, status['units'])}")
    if any(stage["uncharged"] for stage in status["progress"]):
        lines.append("  Paused, manual and tripped time, and the way back from it, is left out.")
    lines += status["learner"].get("notes", [])
    for name, error in status.get("rmse", {}).items():
        lines.append(f"On the checked log the twin misses {name} by {error:.3g} {status['units'][name]} (RMSE).")
    if status["events"]:
        lines.append("Events: " + ", ".join(f"{count:,} × {kind}" for kind, count in status["events"].items()))
    if status["trip"]:
        lines.append(f"TRIPPED: {status['trip']}. Once the cause is mended: qloop clear {status['run']}")
    if status.get("interrupted"):
        lines.append("Stopped early, with the outputs safe. The same command continues the run.")
    return "\n".join(lines)
