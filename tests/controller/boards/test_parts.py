"""Each part, from a rig file alone, against a model of the chip on the pins of an emulated board."""

import itertools
import json
import math
import random
from pathlib import Path

import pytest
from support import chips
from support.micropython import MicroPythonBoard
from support.uno import Uno, compile_sketch

from qloop.controller.boards.sketch import write_sketch
from qloop.controller.rig.schema import Rig

HEAT = {"range": [0, 100], "safe": 0, "pin": 8, "window": 0.2}
CELSIUS = {"range": [0, 100], "limit": {"max": 70}}
SPI = {"sck": 13, "cs": 10, "so": 12}
NTC = {"signal": "ntc", "pin": "A0", "r25": 100_000, "beta": 3950, "series": 4700}
ENCODER = {"signal": "encoder", "pins": {"a": 2, "b": 7}, "per_count": 1}  # an interrupt pin, and a pin-change one
MOTOR = {"range": [-6, 6], "safe": 0, "signal": "hbridge", "full_scale": [-12, 12], "pins": {"pwm": 5, "dir": 4}}


@pytest.fixture(scope="module")
def built():
    return {}


@pytest.fixture(params=[pytest.param("uno", marks=pytest.mark.long), "rp2040"])
def flash(request, built, tmp_path_factory):
    """Gives a board with the firmware for these sensors and actuators. Its clock wraps 1.5 s after its boot."""

    def flashed(sensors, actuators=None, period=2.0, edit=("", "")):
        actuators = actuators or {"heat": HEAT}
        table = {"period": period, "cost": "0", "limits": "none", "sensors": sensors, "actuators": actuators}
        python = request.param != "uno"
        if (key := json.dumps([python, table, edit])) not in built:
            folder = tmp_path_factory.mktemp("parts") / "rig"
            main = write_sketch(Rig.model_validate(table), folder, board=request.param, micropython=python)["main"]
            Path(main).write_text(Path(main).read_text().replace(*edit))
            built[key] = folder if python else compile_sketch(main)
        board = MicroPythonBoard(built[key]) if python else Uno(built[key])
        board.a0 = 26 if python else 0
        if python:
            request.addfinalizer(board.close)
        else:
            while not board.memory[0x6E]:  # the core has cleared the RAM, and starts its clock
                board.run(1e-6)
            board.poke("timer0_millis", "I", 2**32 - 1500)
        return board

    return flashed


def boot(board, seconds=0.01):
    board.run(seconds)
    assert board.ask("H", 60_000, 1)[2] == "real"
    return board


def after(board, seconds, index=0):
    board.run(seconds)
    return board.read(index)


def longest_reply(board, seconds):
    longest, end = 0, board.time + seconds
    while (asked := board.time) < end:
        board.ask("K")
        longest = max(longest, board.time - asked)
        board.run(0.003)
    return longest


THERMOMETERS = {
    "ds18b20": ({"signal": "ds18b20", "pin": 4}, 0.85, lambda board: chips.OneWire(board, 4, chips.Probe(40))),
    "max6675": ({"signal": "max6675", "pins": SPI}, 0.25, lambda board: chips.Max6675(board, 13, 10, 12, 40)),
    "max31855": ({"signal": "max31855", "pins": SPI}, 0.25, lambda board: chips.Max31855(board, 13, 10, 12, 40)),
    "dht22": ({"signal": "dht22", "pin": 4}, 1.04, lambda board: chips.Dht22(board, 4, 40, 50)),
    "ntc": (NTC, 0.01, lambda board: chips.Thermistor(board, board.a0, 100_000, 3950, 4700, 40)),
    "hcsr04": (
        {"signal": "hcsr04", "pins": {"trigger": 6, "echo": 7}, "unit": "cm"},
        0.12,
        lambda board: chips.Hcsr04(board, 6, 7, 0.4),
    ),
}


def started(flash, kind):
    keys, seconds, wire = THERMOMETERS[kind]
    board = flash({"T": CELSIUS | keys})
    chip = wire(board)
    return boot(board, seconds), chip


@pytest.mark.parametrize("kind", THERMOMETERS)
def test_the_first_reading_is_sound_and_pulling_the_sensor_off_makes_the_outputs_safe(flash, kind):
    board, chip = started(flash, kind)
    assert board.read() == pytest.approx(40, abs=0.7 if kind == "ntc" else 0.2)  # on an Uno, two counts
    board.ask("S", 100)
    assert longest_reply(board, 2.1 if kind == "dht22" else 0.8) < (0.01 if kind == "dht22" else 0.005)
    assert board.duty(8) == 1
    chip.unplug()
    board.run({"dht22": 2.01, "ds18b20": 0.8}.get(kind, 0.23) + 0.31)  # its next reading, and three looks
    assert board.duty(8) == 0
    assert math.isnan(board.read())
    assert board.ask("S", 100) == ["!", "limit"]


@pytest.mark.parametrize("kind", ["max6675", "max31855"])
def test_a_thermocouple_follows_however_often_it_is_asked(flash, kind):
    board, chip = started(flash, kind)
    chip.celsius = 400.25
    for _ in range(12):
        reading = after(board, 0.02)
    assert reading == 400.25
    chip.celsius = -12.75
    assert after(board, 0.25) == pytest.approx(-12.75 if kind == "max31855" else math.nan, nan_ok=True)
    chip.celsius, chip.open = 30, True
    assert math.isnan(after(board, 0.25))
    chip.open = False
    assert after(board, 0.25) == 30
    chip.powered = False
    assert math.isnan(after(board, 0.25))


def test_a_reading_that_nobody_renews_goes_stale(flash, request):
    edit = ("  tendParts();\n}", "}") if "uno" in request.node.name else ("board, tend_parts", "board, int")
    board = flash({"T": CELSIUS | THERMOMETERS["max6675"][0]}, edit=edit)
    chips.Max6675(board, 13, 10, 12, 40)
    assert after(boot(board, 0.25), 2.9) == 40
    assert math.isnan(after(board, 0.2))


def test_two_thermocouples_share_their_clock_and_data_and_keep_their_units(flash):
    hot = {"range": [0, 2000], "signal": "max6675", "pins": SPI, "unit": "°F"}
    board = flash({"a": hot, "b": hot | {"signal": "max31855", "pins": SPI | {"cs": 9}, "unit": "K"}})
    chips.Max6675(board, 13, 10, 12, 100), chips.Max31855(board, 13, 9, 12, 1200)
    assert boot(board, 0.25).ask("R") == ["212", "1473.15"]


def test_a_ds18b20_tells_a_true_85_from_its_power_on_value_and_noise_from_a_reading(flash):
    board, bus = started(flash, "ds18b20")
    (probe,) = bus.probes
    for probe.celsius, probe.noisy, probe.browns_out, reading in (
        (-10.0625, 0, False, -10.0625),
        (85, 0, False, 85),
        (85, 0, True, math.nan),
        (30, 2, False, 30),
        (31, 3, False, math.nan),
    ):
        conversions = probe.conversions
        while probe.conversions == conversions:
            board.run(0.02)
        assert after(board, 0.1) == pytest.approx(reading, nan_ok=True)
    assert after(board, 1) == 31
    assert not bus.violations
    bus.short()
    assert math.isnan(after(board, 0.9))


def test_ds18b20s_on_one_bus_are_told_apart_and_fail_alone(flash):
    probes = [chips.Probe(20 + serial, serial * 0x0316A2795A) for serial in (1, 2, 3)]
    roms = [probes[0].rom.hex(" "), "28-" + probes[1].rom[6:0:-1].hex(), "0x" + probes[2].rom[::-1].hex()]
    board = flash({f"T{i}": {"range": [0, 99], "signal": "ds18b20", "pin": 4, "rom": it} for i, it in enumerate(roms)})
    bus = chips.OneWire(board, 4, *probes)
    assert boot(board, 0.93).ask("R") == ["21", "22", "23"]
    del bus.probes[1]
    probes[2].celsius = 50
    board.run(0.95)
    assert (board.ask("R"), bus.violations) == (["21", "nan", "50"], [])


def test_a_dht22_gives_both_readings_at_its_own_pace(flash):
    air = {"range": [-40, 100], "signal": "dht22", "pin": 4}
    board = flash({"T": air, "damp": air | {"unit": "%RH"}})
    chip = chips.Dht22(board, 4, -10.1, 65.2)
    assert boot(board, 1.04).ask("R") == ["-10.1", "65.2"]
    chip.noisy = True
    board.run(2.05)
    assert board.ask("R") == ["nan", "nan"]
    assert len(chip.asked) == 2 and chip.asked[1] - chip.asked[0] >= 2


def test_a_thermistor_either_way_up_and_shorted(flash):
    board, thermistor = started(flash, "ntc")
    for celsius in (25, 100, 250):
        thermistor.set(celsius)
        assert board.read() == pytest.approx(celsius, rel=0.03)
    board.set_volts(board.a0, 0.01)
    assert math.isnan(board.read())
    board = boot(flash({"T": CELSIUS | NTC | {"high_side": True, "r25": 10_000, "series": 10_000}}))
    board.set_volts(board.a0, board.SUPPLY * 10_000 / (10_000 + 3588))  # its ohms at 50 °C
    assert board.read() == pytest.approx(50, abs=0.3)


def test_a_range_finder_with_nothing_in_range(flash):
    board, chip = started(flash, "hcsr04")
    chip.metres = None
    assert math.isnan(after(board, 0.15))
    chip.metres = 3.5
    assert after(board, 0.15) == pytest.approx(350, abs=0.4)
    assert min(late - early for early, late in itertools.pairwise(chip.asked)) >= 0.06


@pytest.fixture
def shaft(flash):
    sensors = {
        "count": ENCODER | {"range": [-1e6, 1e6]},
        "angle": ENCODER | {"range": [-180, 180], "wrap": True, "per_count": -0.15, "start": 90},
        "rpm": ENCODER | {"range": [-1e3, 1e3], "unit": "rpm", "per_count": 1 / 2400},
    }
    board = flash(sensors, {"motor": MOTOR}, period=0.02)
    encoder = chips.Quadrature(board, 2, 7)
    return boot(board), encoder


def test_an_encoder_loses_no_count_while_the_link_is_busy(shaft):
    board, encoder = shaft
    assert board.ask("R") == ["0", "90", "0"]
    encoder.turn_to(4900, 0.2)  # over ten turns a second
    assert longest_reply(board, 0.1) < 0.005
    assert board.read(2) == pytest.approx(612.5, rel=0.02)
    board.run(0.2)
    assert [board.read(0), board.read(1)] == pytest.approx([4900, 75], abs=1e-3)
    encoder.turn_to(4880, 0.5)
    assert after(board, 0.3, 2) == pytest.approx(-1, rel=0.02)
    assert -0.05 < after(board, 0.8, 2) <= 0


@pytest.mark.parametrize("loose", [{2, 7}, {7}])
def test_an_encoder_that_does_not_follow_its_motor_reads_nan_until_it_moves(shaft, loose):
    board, encoder = shaft
    board.ask("S", 2)  # too little to be sure of moving it
    assert after(board, 1.1) == 0
    board.ask("S", -6)
    encoder.turn_to(12, 1.2)
    assert after(board, 1.2) == 12
    encoder.loose = loose
    encoder.turn_to(412, 1.2)
    assert math.isnan(after(board, 1.2))
    encoder.loose = set()
    encoder.turn_to(420, 0.01)
    assert not math.isnan(after(board, 0.02))


@pytest.mark.parametrize(
    ("pins", "forward", "backward"),
    [
        ({"pwm": 5, "dir": 4}, (0.5, 1), (0.25, 0)),
        ({"pwm": 5, "in1": 4, "in2": 7}, (0.5, 1, 0), (0.25, 0, 1)),
        ({"in1": 5, "in2": 6}, (0.5, 0), (0, 0.25)),
    ],
)
def test_an_h_bridge(flash, pins, forward, backward):
    board = boot(flash({"own": {"range": [0, 1]}}, {"motor": MOTOR | {"pins": pins}}))
    for volts, duties in ((6, forward), (-3, backward), (0, [0] * len(pins)), (6, forward)):
        board.ask("S", volts)
        assert [board.duty(pin) for pin in pins.values()] == pytest.approx(duties, abs=0.003)
    assert board.ask("S", 6.001) == ["!", "range"]
    board.ask("X")
    assert not any(board.duty(pin) for pin in pins.values())


def test_servos_start_and_end_at_their_safe_positions(flash):
    vent = {"range": [0, 90], "safe": 18, "signal": "servo", "pin": 9}
    arm = vent | {"pin": 10, "safe": 0, "pulse": [500, 2500], "invert": True}
    board = boot(flash({"own": {"range": [0, 1]}}, {"vent": vent, "arm": arm}))
    for request, widths in ((("K",), (1200, 2500)), (("S", 45.09, 90), (1501, 500)), (("X",), (1200, 2500))):
        board.ask(*request)
        for pin, width in zip((9, 10), widths, strict=True):
            assert board.pulse(pin) == pytest.approx((width / 1e6, 0.02), abs=0.5e-6)


def spells(changes):
    """The seconds of each spell high, and of each spell low."""
    lengths = [(level, late - early) for (early, level), (late, _) in itertools.pairwise(changes)]
    return [it for level, it in lengths if level], [it for level, it in lengths if not level]


@pytest.mark.parametrize("share", [2.5, 37.5, 97.5])
def test_a_window_gives_a_zero_cross_ssr_its_share_in_whole_cycles(flash, share):
    board = flash({"own": {"range": [0, 1]}})
    changes = board.trace(8)
    boot(board).ask("S", share)
    board.run(3)
    on, off = spells(changes[3:] if len(changes) % 2 == 0 else changes[3:-1])
    assert min(on + off) > 0.018
    assert len(on) <= 15
    assert sum(on) / sum(on + off) == pytest.approx(share / 100, abs=0.006)


RELAY = HEAT | {"min_on": 0.08, "min_off": 0.12, "invert": True}


def test_a_window_keeps_min_on_and_min_off_whatever_the_host_asks(flash):
    board, chance = flash({"T": CELSIUS | NTC}, {"heat": RELAY}), random.Random(0)
    chips.Thermistor(board, board.a0, 100_000, 3950, 4700, 40)
    changes = board.trace(8)
    boot(board)
    for _ in range(80):
        board.ask("S", chance.choice([0, 100, round(chance.uniform(0, 100), 2)]))
        board.run(chance.uniform(0, 0.1))
    off, on = spells(changes)
    assert changes[0][1] == 1 and len(on) > 10
    assert min(on) > 0.078 and min(off) > 0.118


@pytest.mark.parametrize("cause", ["X", "expiry", "limit"])
def test_going_safe_overrules_min_on(flash, cause):
    board = flash({"T": CELSIUS | NTC}, {"heat": HEAT | {"min_on": 60}})
    thermistor = chips.Thermistor(board, board.a0, 100_000, 3950, 4700, 40)
    boot(board, 0.03).ask("H", 500 if cause == "expiry" else 60_000, 1)
    board.ask("S", 100), board.ask("S", 0), board.run(0.1)
    assert board.duty(8) == 1
    if cause == "X":
        board.ask("X")
    else:
        thermistor.set(80 if cause == "limit" else 40)
        board.run(0.41)
    assert board.duty(8) == 0
