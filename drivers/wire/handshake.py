"""Finding out what is on a port, and whether it is the board that the rig describes."""

import math
import random
from dataclasses import dataclass, field

from qloop.drivers.errors import DeviceError, suggest
from qloop.drivers.firmware.qloop_board.codec import VERSION
from qloop.drivers.spec import DeviceSpec
from qloop.drivers.wire.link import Link, Refused, Silence

CONNECT_WITHIN = 5.0  # seconds
MOST_SIGNALS = 512
REFLASH = "flash the board again from `qloop sketch`"


@dataclass(frozen=True)
class Greeting:
    """What a board says of itself. Two are equal if they are of the same firmware."""

    name: str
    mode: str  # real, sim or stepped
    sensors: tuple[str, ...]
    safe: dict[str, float]  # by actuator, in the board's order
    boot_id: int = field(compare=False)


def greet(link: Link, spec: DeviceSpec, within: float | None = None) -> Greeting:
    """Say hello until the board answers, which makes all its outputs safe, and check it against the rig."""
    port, options = link.port.name, spec.options
    usual = link.within, link.longest_wait
    # Hellos follow each other as closely as the wire allows, so the first that a waking board hears is never far off.
    link.within, link.longest_wait = within or options.connect_within or CONNECT_WITHIN, max(0.02, 1500 / options.baud)
    try:
        greeting = _introduce(link, round(options.expiry * 1000))
    except Silence as silence:
        heard = f"it sent {silence.heard[:40]!r}" if silence.heard else "it sent no line"
        raise Silence(
            f"no qloop board answered on {port} ({heard}); check the port and "
            f"the baud rate ({options.baud}), flash the board from `qloop sketch`, or set device.driver for other "
            "firmware",
            silence.heard,
        ) from None
    except (ValueError, IndexError):
        raise DeviceError(f"the board on {port} gave a handshake that makes no sense; {REFLASH}") from None
    link.within, link.longest_wait = usual
    board = f"the board '{greeting.name}' on {port}"
    for kind, wanted, offered in (("sensor", spec.sensors, greeting.sensors), ("actuator", spec.safe, greeting.safe)):
        for name in wanted:
            if name not in offered:
                cure = suggest(name, offered).removesuffix("?")
                raise DeviceError(f"{board} has no {kind} '{name}' ({cure}); check the port, or {REFLASH}")
    for name, safe in spec.safe.items():
        if not math.isclose(safe, greeting.safe[name], rel_tol=2e-5):
            raise DeviceError(
                f"{board} falls back to {name} = {greeting.safe[name]:g}, but the rig says safe = {safe:g}; "
                f"correct the rig, or {REFLASH}"
            )
    return greeting


def _introduce(link: Link, expiry: int, reboots: int = 2) -> Greeting:
    hello = link.ask(b"H", b" %d %d" % (expiry, random.SystemRandom().randrange(1, 1_000_000)))
    if int(hello[0]) != VERSION:
        raise DeviceError(f"the board on {link.port.name} speaks protocol {int(hello[0])}, not {VERSION}; {REFLASH}")
    _, boot_id, mode, sensors, actuators, name = (it.decode() for it in hello)
    count = int(sensors) + int(actuators)
    if mode not in ("real", "sim", "stepped") or count > MOST_SIGNALS:
        raise ValueError
    try:
        signals = [link.ask(b"N", b" %d" % index) for index in range(count)]
    except Refused as refusal:
        if refusal.reason == "boot" and reboots:
            return _introduce(link, expiry, reboots - 1)
        raise
    names = tuple(it[0].decode() for it in signals[: int(sensors)])
    return Greeting(name, mode, names, {it[0].decode(): float(it[1]) for it in signals[int(sensors) :]}, int(boot_id))
