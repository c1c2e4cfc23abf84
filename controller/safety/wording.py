"""What the gate has found, in words."""

from collections.abc import Iterator

from qloop.controller.rig.schema import Rig
from qloop.controller.safety import guard, tick
from qloop.controller.safety.guard import Guard
from qloop.controller.safety.witness import Witness


def reading(rig: Rig, index: int, value: float) -> str:
    return f"{rig.names[index]} {'read' if index < len(rig.sensors) else 'is'} {value:g}"


def events(rig: Rig, g: Guard, w: Witness | None, fresh: int, ended: int, remark: str) -> Iterator[tuple[str, str]]:
    """The kind and message of each, given the findings that have just begun and ended."""
    if fresh & (tick.FALSE | tick.LIMITED):
        yield "false reading" if fresh & tick.FALSE else "limit", remark
    if fresh & tick.SPARED:
        spared = [name for name, it in zip(rig.sensors, g.sensors, strict=True) if it.failed and not it.needed]
        yield "false reading", f"{' and '.join(spared)} failed; control goes on without it"
    if fresh & tick.DOUBTED and w and (s := w.test[0].sensor) >= 0:
        c = w.checks[s]
        expected = c.estimate + (c.above if c.above - c.error > c.error - c.below else c.below)
        disagreement = f"{reading(rig, s, g.sensors[s].last)}, where the twin expected {expected:.4g}"
        yield "sensor check", f"{disagreement}; testing whether it answers"
    if ended & tick.DOUBTED:
        yield "sensor check", "it answers, so the difference is real"


def trip(rig: Rig, g: Guard, w: Witness | None) -> str:
    reason, culprit = g.status[0].trip, g.status[0].culprit
    if reason == guard.FALSE_READINGS:
        value, sensor = g.values[culprit], g.sensors[min(culprit, len(g.sensors) - 1)]
        far = value < sensor.low or value > sensor.high
        cure = "widen its range if it really goes so far" if far else "set its max_jump if it really moves so fast"
        return (
            f"{g.status[0].false} false readings in a row ({reading(rig, culprit, value)}); "
            f"check the sensor and its wiring, or {cure}"
        )
    if reason == guard.UNANSWERED and w:
        check = w.checks[culprit]
        expected = f", where the twin expects {check.estimate:.4g}" if w.test[0].free else ""
        return (
            f"{rig.names[culprit]} does not answer test pulses of {list(rig.actuators)[w.test[0].actuator]}: it reads "
            f"{g.sensors[culprit].last:g}{expected}. Check that the sensor is in place and that the actuator works"
        )
    limit = g.limits[culprit]
    name = rig.names[limit.sensor]
    label = f"its {'max' if limit.sign > 0 else 'min'} of {limit.value:g} {rig.unit(name)}".rstrip()
    if reason == guard.RUNNING_AWAY:
        return f"{name} is {g.values[limit.sensor]:g}, past {label}, and keeps moving away"
    return (
        f"{name} is {g.values[limit.sensor]:g} and has stayed past {label} for {limit.patience:g} periods, and nothing "
        "brings it back (if that is normal for this device, raise limit.patience)"
    )


def held_back(rig: Rig, g: Guard, w: Witness | None, j: int, wanted: float) -> str:
    """Why an actuator does not get the output wanted."""
    a, actuator = g.actuators[j], list(rig.actuators.values())[j]
    match a.why_most if wanted > a.most else a.why_least if wanted < a.least else 0:
        case guard.RATE_OR_DWELL:
            key, periods = ("min_off", a.min_off) if a.output == a.safe else ("min_on", a.min_on)
            return f"{key}: {(periods - a.held) * rig.period:g} s to go" if a.held < periods else "max_step"
        case guard.FALSE_READINGS:
            return "false readings"
        case guard.PAST_LIMIT:
            crossed = [rig.names[limit.sensor] for limit in g.limits if limit.crossed]
            return f"{' and '.join(crossed) or 'a sensor'} is past its limit"
        case guard.NEAR_LIMIT:
            return "more would pass a limit, by the twin's estimate"
        case guard.RATIONED:
            return "drive is rationed until the device is known"
        case guard.TESTING if w:
            return f"testing that {rig.names[w.test[0].sensor]} answers"
        case guard.UNANSWERED:
            return "a sensor does not answer"
    rules = [f"allow: {actuator.allow}"] if actuator.allow else []
    rules += [f"changeover from {', '.join(actuator.changeover)}"] if actuator.changeover else []
    return " or ".join(rules) or "a rule of another actuator"
