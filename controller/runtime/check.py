"""Trying a device against its rig before any learning: link, names, readings, timing and, if asked, an actuator."""

import itertools
import math
import statistics
import time
from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

from qloop.controller.policy.agent import Constant
from qloop.controller.rig.actions import Values
from qloop.controller.rig.load import RigSource, load_rig
from qloop.controller.rig.schema import Rig
from qloop.controller.runtime.devices import names_hardware, with_port
from qloop.controller.runtime.loop import Loop
from qloop.controller.runtime.signals import stopped_by_signals
from qloop.controller.safety.limits import bounds_of, require_limits
from qloop.controller.store.recorder import Recorder
from qloop.controller.store.rows import FALSE_READING, LIMITED
from qloop.drivers.connect import connect
from qloop.drivers.device import Device
from qloop.drivers.errors import DeviceError, Glitch, InputError, suggest

SAMPLES = 20
SPACING = 0.05  # seconds between samples
SAMPLING = 10.0  # seconds at most, on a slow link
NOISY = 0.02  # of a sensor's range
MOVE_PERIODS = 12


class Finding(NamedTuple):
    topic: str
    verdict: Literal["ok", "warning", "failed"]
    text: str
    cure: str = ""


def check(
    rig: RigSource, port: str | None = None, *, move: Mapping[str, float] | None = None, seconds: float | None = None
) -> dict[str, Any]:
    """Findings, each with a cure, and `ok` if none has failed. A device that cannot be opened raises `DeviceError`.

    Only the safe outputs are commanded, unless `move` gives outputs to hold, through the safety gate, for `seconds`.
    """
    rig = with_port(load_rig(rig), port)
    if not names_hardware(rig):
        raise InputError("there is nothing to check without a port; give --port (`qloop ports` lists them)")
    outputs = _outputs(rig, move) if move else None
    if seconds is not None and not (move and 0 < seconds < math.inf):
        raise InputError("--for is how long to --move an actuator; give both, and a length above 0")
    started = time.monotonic()
    with connect(rig.spec) as device:
        identity = str(getattr(device, "identity", "")) or f"a {rig.device.driver} device"
        kind = " (simulated)" if device.simulated else ""
        findings = [Finding("link", "ok", f"{identity}{kind} answered in {time.monotonic() - started:.1f} s")]
        samples, times, glitches = _sample(rig, device)
        if glitches:
            text = f"{len(glitches)} of {len(glitches) + len(samples)} steps were lost: {glitches[-1]}"
            verdict: Any = "failed" if len(glitches) >= len(samples) else "warning"
            findings.append(Finding("link", verdict, text, "check the cable and the power, or raise device.timeout"))
        sensors = {name: _summary([sample[name] for sample in samples]) for name in rig.sensors}
        if samples:
            findings.append(Finding("names", "ok", f"read {', '.join(rig.sensors)}; set {', '.join(rig.actuators)}"))
            findings += [_judge(rig, name, [sample[name] for sample in samples], sensors[name]) for name in sensors]
            findings.append(_timing(rig, device, times))
        findings += _safety(rig, device)
        if outputs is not None and any(finding.verdict == "failed" for finding in findings):
            findings.append(Finding("move", "failed", "nothing was moved", "mend what failed above first"))
        elif outputs is not None:
            findings.append(_move(rig, device, outputs, seconds or MOVE_PERIODS * rig.period, sensors))
    return {
        "ok": all(finding.verdict != "failed" for finding in findings),
        "identity": identity,
        "simulated": device.simulated,
        "sensors": sensors,
        "round_trip": {"median": statistics.median(times), "worst": max(times)} if times else None,
        "findings": [finding._asdict() for finding in findings],
    }


def _outputs(rig: Rig, move: Mapping[str, float]) -> Values:
    for name, level in move.items():
        if name not in rig.actuators:
            raise InputError(f"--move {name}: the rig has no such actuator; {suggest(name, rig.actuators)}")
        if not (actuator := rig.actuators[name]).takes(level):
            levels = [f"{x:g}" for x in actuator.levels]
            cure = f"one of its levels, {', '.join(levels)}"
            if actuator.range:
                cure = f"an output within its range, {levels[0]} to {levels[-1]}"
            raise InputError(f"--move {name}={level:g}: choose {cure}")
    return tuple(map(float, (rig.spec.safe | dict(move)).values()))


def _sample(rig: Rig, device: Device) -> tuple[list[Mapping[str, float]], list[float], list[Glitch]]:
    """Readings, the seconds that each whole step took, and what went wrong."""
    samples: list[Mapping[str, float]] = []
    times, glitches = [], []
    deadline = time.monotonic() + SAMPLING
    for count in range(SAMPLES):
        device.clock.sleep_until(device.clock.now() + min(SPACING, rig.period))
        started = time.monotonic()
        try:
            readings = dict(device.observe())
            device.act(rig.spec.safe)
        except Glitch as glitch:
            glitches.append(glitch)
            device.act(rig.spec.safe)
        else:
            samples.append(readings)
            times.append(time.monotonic() - started)
        if count >= 2 and time.monotonic() > deadline:
            break
    return samples, times, glitches


def _summary(readings: list[float]) -> dict[str, Any]:
    """The noise comes from the steps between readings, so that a steady drift does not count."""
    good = [reading for reading in readings if math.isfinite(reading)]
    steps = [b - a for a, b in itertools.pairwise(good)]
    return {
        "reading": statistics.median_low(good) if good else None,
        "noise": statistics.pstdev(steps) / math.sqrt(2) if steps else None,
        "failed": len(readings) - len(good),
    }


def _judge(rig: Rig, name: str, readings: list[float], summary: dict[str, Any]) -> Finding:
    sensor, reading, noise, failed = rig.sensors[name], summary["reading"], summary["noise"], summary["failed"]
    wiring = "check the sensor, its wiring, and the rig's scale and offset"
    if noise is None or failed >= len(readings) / 2:
        return Finding(name, "failed", f"{failed} of {len(readings)} readings were not numbers", wiring)
    text = f"reads {reading:g} {sensor.unit}".rstrip() + (f", noise {noise:.2g}" if noise else ", steady")
    low, high = sensor.ends
    for bound in bounds_of(rig):
        if bound.name == name and bound.excess(reading) > 0 and abs(reading - (low + high) / 2) <= sensor.span:
            cure = f"a run will allow only outputs that bring it back; if the reading is wrong, {wiring}"
            return Finding(name, "warning", f"{text}: past its limit of {bound.value:g}", cure)
    if not low <= reading <= high:
        verdict: Any = "warning" if low - sensor.span / 2 <= reading <= high + sensor.span / 2 else "failed"
        return Finding(name, verdict, f"{text}: outside {low:g} to {high:g}", f"widen its range, or {wiring}")
    if failed:
        return Finding(name, "warning", f"{text}; {failed} of {len(readings)} readings were not numbers", wiring)
    if not sensor.discrete and noise > NOISY * sensor.span:
        cure = "unless the device is moving, look for a loose wire or a floating pin, or average on the device"
        return Finding(name, "warning", f"{text}: {noise / sensor.span:.0%} of its range", cure)
    return Finding(name, "ok", text)


def _timing(rig: Rig, device: Device, times: list[float]) -> Finding:
    usual, worst = statistics.median(times), max(times)
    text = f"a step takes {usual * 1e3:.1f} ms, at worst {worst * 1e3:.1f} ms, of a period of {rig.period:g} s"
    if device.clock.virtual or worst <= rig.period / 2:
        return Finding("timing", "ok", text)
    cure = f"a step must fit in half a period: set period to {3 * worst:.2g} or more, or raise the baud rate"
    return Finding("timing", "failed" if usual > rig.period / 2 else "warning", text, cure)


def _safety(rig: Rig, device: Device) -> Iterator[Finding]:
    if device.simulated:
        return
    try:
        require_limits(rig)
    except InputError as error:
        yield Finding("safety", "failed", "no sensor has a limit", str(error).rpartition("limit: ")[2])
    if rig.device.driver == "serial":
        yield Finding("safety", "ok", "the outputs expire on the board if the host goes silent")
    elif rig.device.guardian:
        text = "a guardian covers a controller that dies or freezes; only hardware covers a cut cable or a dead host"
        yield Finding("safety", "ok", text)
    else:
        cure = "remove guardian = false, unless the device has a timeout of its own"
        yield Finding("safety", "warning", "if the controller dies, the outputs stay as they are", cure)


def _move(rig: Rig, device: Device, outputs: Values, seconds: float, resting: dict[str, dict[str, Any]]) -> Finding:
    recorder = Recorder(rig)
    loop = Loop(rig.model_copy(update={"episode": None}), device, recorder)
    with stopped_by_signals(loop.stop):
        loop.run(Constant(outputs), seconds=seconds)
    log = recorder.log()
    believed = ~log.marked(FALSE_READING)
    if believed.sum() < 2:
        raise DeviceError("the move ended before two readings could be believed; give it longer with --for")
    held = ", ".join(f"{name} = {level:g}" for name, level in loop.actions.named(outputs).items())
    text, moved = f"{held} for {log.time[-1] - log.time[0]:.3g} s:", False
    for name, sensor in rig.sensors.items():
        changes = log.column(name)[believed] - log.column(name)[believed][0]
        change = float(changes[abs(changes).argmax()])
        moved |= abs(change) > max(6 * resting[name]["noise"], 0.01 * sensor.span)
        text += f" {name} {change:+.3g} {sensor.unit}".rstrip() + ","
    text = text.removesuffix(",") + (", until a limit cut it off" if log.marked(LIMITED).any() else "")
    if moved:
        return Finding("move", "ok", text)
    cure = "no sensor answered: check the actuator's power supply and wiring, or give it longer with --for"
    return Finding("move", "warning", text, cure)
