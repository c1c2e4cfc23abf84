"""`qloop sketch --board`: what is refused, and the ways in which boards differ."""

import subprocess
from pathlib import Path

import pytest
from support.micropython import MicroPythonBoard
from support.tools import require
from support.uno import Uno, compile_sketch, footprint
from support.wire import HARNESSES

from qloop.controller.boards.sketch import write_sketch
from qloop.controller.rig.schema import Rig
from qloop.drivers.errors import InputError
from qloop.drivers.firmware.qloop_board.codec import encode

TMP36 = {"range": [0, 100], "limit": {"max": 70}, "pin": "A0", "full_scale": [-50, 280]}
HEAT = {"range": [0, 100], "safe": 0, "pin": 5}
PROBE = {"range": [0, 100], "signal": "ds18b20", "pin": 4}
KILN = {"range": [0, 1000], "signal": "max6675", "pins": {"sck": 13, "cs": 10, "so": 12}}
NTC = {"range": [0, 300], "signal": "ntc", "pin": "A0", "r25": 1e5, "beta": 3950, "series": 4700}
ENCODER = {"range": [0, 1], "signal": "encoder", "pins": {"a": 2, "b": 4}, "per_count": 1}
RANGER = {"range": [0, 1], "signal": "hcsr04", "pins": {"trigger": 7, "echo": 8}, "unit": "m"}
MOTOR = {"range": [-1, 1], "safe": 0, "signal": "hbridge", "pins": {"pwm": 5, "dir": 6}}
SERVO = {"range": [0, 90], "safe": 0, "signal": "servo", "pin": 9}
ROM = "28 FF 64 1E F 16 3 90"


def rig_of(period=2.0, device=None, **signals):
    signals = {"T": TMP36, "heat": HEAT} | signals
    table = {"period": period, "cost": "T", "limits": "none", "device": device or {}, "sensors": {}, "actuators": {}}
    for name, keys in signals.items():
        table["actuators" if "safe" in keys else "sensors"][name] = keys
    return Rig.model_validate(table)


@pytest.mark.parametrize(
    ("board", "keys", "message"),
    [
        ("uno", {"heat": HEAT | {"pin": 4}}, "pin 4 has no PWM on an Uno; use one of 3, 5, 6, 9 to 11, .* window"),
        ("uno", {"T": TMP36 | {"pin": 3}}, "pin 3 is no analog input on an Uno; use A0 to A7"),
        ("uno", {"T": PROBE | {"pin": 1}}, "pin 1 is the serial line's"),
        ("nano", {"T": PROBE | {"pin": "A6"}}, "pin A6 cannot both pull low and listen"),
        ("uno", {"heat": HEAT | {"pin": 14, "window": 2}}, "T is on pin A0 too"),
        ("uno", {"heat": SERVO | {"pin": 5}}, "cannot make a servo's pulses on an Uno; use one of 9, 10"),
        ("uno", {"vent": SERVO, "heat": HEAT | {"pin": 10}}, "pin 10 shares its timer with pin 9"),
        ("uno", {"T": NTC | {"series": 470}}, "cannot read 25 °C; choose a series resistor"),
        ("uno", {"T": NTC | {"series": 1e6, "limit": {"max": 250}}}, "would never see 250"),
        ("mega", {"T": ENCODER}, "pin 4 has no interrupt on a Mega"),
        ("Uno R4", {"T": ENCODER}, "pin 4 has no interrupt on an Uno R4"),
        ("esp32", {"heat": HEAT | {"pin": "GPIO34"}}, "pin GPIO34 has no PWM"),
        ("esp32", {"T": PROBE | {"pin": 7}}, "pin 7 is not available on an ESP32"),
        ("esp32", {"T": TMP36 | {"limit": {"max": 270}}}, "an ESP32 reads only from -35 to 260"),
        ("esp32", {"T": NTC}, "cannot read 25 °C"),
        ("esp32", {"device": {"analog_reference": "internal"}}, "has no internal reference"),
        ("esp8266", {"T": PROBE | {"pin": "D0"}}, "pin D0 cannot both pull low and listen"),
        ("pico", {"fan": HEAT | {"pin": "GP21"}}, "pin 5 shares its timer with pin 21"),
        (None, {"heat": HEAT | {"pin": 99}}, "pin 99 is not available on an Uno.*--board"),
        ("due", {}, "unknown board; choose from uno, mega"),
        ("other", {"T": PROBE, "period": 0.5}, "only every 0.75 s.* set period = 0.75 or more"),
        ("other", {"T": KILN, "period": 0.1}, "only every 0.22 s"),
        ("other", {"T": PROBE | {"signal": "dht22"}, "period": 1}, "only every 2 s"),
        ("other", {"T": RANGER, "period": 0.02}, "only every 0.06 s"),
        ("other", {"T": KILN | {"limit": {"max": 1250}}}, "reads only from 0 to 1023, and would never see 1250"),
        ("other", {"T": PROBE, "U": PROBE}, "give each probe its own `rom`"),
        ("other", {"T": PROBE, "U": PROBE | {"rom": ROM}}, "give each probe its own `rom`"),
        ("other", {"T": PROBE | {"rom": ROM}, "U": PROBE | {"rom": ROM}}, "give each probe its own `rom`"),
        ("other", {"T": PROBE | {"rom": ROM[:-1] + "1"}}, "T.rom: this is no DS18B20's address"),
        ("other", {"T": PROBE | {"rom": '"); evil('}}, "T.rom: this is no DS18B20's address"),
        ("other", {"T": PROBE, "U": PROBE | {"signal": "dht22"}}, "U is on pin 4 too; move one"),
        ("other", {"T": KILN, "U": KILN | {"signal": "max31855"}}, "U is on pin 10 too"),
        ("other", {"fan": HEAT}, "fan is on pin 5 too"),
        ("other", {"T": ENCODER | {"pins": {"a": 2, "b": 2}}}, "pin 2 is given two jobs"),
        ("other", {"T": KILN | {"pins": {"sck": 13, "cs": 10, "miso": 12}}}, "pins = { sck = N, cs = N, so = N }"),
        ("other", {"T": KILN | {"signal": None}}, "say which part is on these pins"),
        ("other", {"T": PROBE | {"pin": None}}, "T.pin: .* needs one"),
        ("other", {"T": PROBE | {"beta": 3950}}, 'T.beta: signal = "ds18b20" takes only pin, rom'),
        ("other", {"T": PROBE | {"unit": "V"}}, "reads a temperature"),
        ("other", {"T": RANGER | {"unit": ""}}, "reads a distance"),
        ("other", {"T": NTC | {"beta": None}}, "its B value"),
        ("other", {"T": ENCODER | {"per_count": None}}, "four to a line"),
        ("other", {"T": ENCODER | {"measures": "humidity"}}, "choose from position, speed"),
        ("other", {"heat": HEAT | {"range": [0, 40]}}, r"if 40 is full power, that is full_scale = \[0, 40\]"),
        ("other", {"heat": HEAT | {"window": 2, "signal": "pwm"}}, "heat.window"),
        ("other", {"heat": HEAT | {"window": 2, "safe": 30}}, "must hold the pin still"),
        ("other", {"heat": MOTOR | {"range": [-6, 6]}}, r"full_scale = \[-6, 6\]"),
        ("other", {"heat": MOTOR | {"safe": 0.5}}, "set safe = 0"),
    ],
)  # fmt: skip
def test_what_cannot_work_is_refused_with_the_cure(tmp_path, board, keys, message):
    with pytest.raises(InputError, match=message):
        write_sketch(rig_of(**keys), tmp_path / "out", board=board)
    assert not (tmp_path / "out").exists()


def test_the_command_takes_a_board_and_without_one_says_which_it_does_not_suit(cli):
    assert "does not suit esp32" in cli("sketch", "tclab-shield", "-o", "any").stdout
    assert cli("sketch", "tclab-shield", "-o", "one", "--board", "leonardo", "--json").json["unfit"] == {}


@pytest.mark.long
@pytest.mark.parametrize(("board", "fqbn"), [("uno", "uno"), ("mega", "mega:cpu=atmega2560"), ("leonardo", "leonardo")])
def test_every_part_and_the_internal_reference_compile_for_each_avr_board(tmp_path, board, fqbn):
    spi = {"sck": 13, "cs": "A3", "so": "A4"}
    rig = rig_of(
        device={"analog_reference": "internal"},
        probe=PROBE,
        kiln=KILN | {"pins": spi},
        flue=KILN | {"signal": "max31855", "pins": spi | {"cs": "A5"}},
        air=PROBE | {"signal": "dht22", "pin": "A1"},
        angle=ENCODER | {"pins": {"a": 2, "b": 10}},
        gap=RANGER | {"pins": {"trigger": 7, "echo": 3}},
        heat=HEAT | {"pin": "D8", "window": 2},
        motor=MOTOR,
        vent=SERVO | {"pin": 11 if board == "mega" else 9},
    )
    main = write_sketch(rig, tmp_path / "all", board=board)["main"]
    assert footprint(compile_sketch(main, board=fqbn))[0] < 20_000
    with pytest.raises(RuntimeError, match="another --board"):
        compile_sketch(main, board="leonardo" if board == "uno" else "uno")


def test_the_watchdog_is_left_to_a_leonardos_core_when_it_wants_its_bootloader(tmp_path):
    main = Path(write_sketch(rig_of(), tmp_path / "touch")["main"])
    touch = "void loop() {\n  static bool once;\n  if (!once && millis() > 50) { once = true; wdt_enable(WDTO_120MS); }"
    main.write_text("#include <avr/wdt.h>\n" + main.read_text().replace("void loop() {", touch))
    uno = Uno(compile_sketch(main))
    uno.run(1.2)  # simavr lets the period that had begun run out
    assert uno.resets


CORES = {
    "esp32": ["ARDUINO_ARCH_ESP32", "CONFIG_IDF_TARGET_ESP32"],
    "rp2040": ["ARDUINO_ARCH_RP2040"],
    "r4": ["ARDUINO_ARCH_RENESAS", "ARDUINO_ARCH_RENESAS_UNO"],
    "zero": ["ARDUINO_ARCH_SAMD", "ARDUINO_SAMD_ZERO"],
}


def on_stand_in_core(rig, board, folder, own=""):
    """The lines that it prints for a hello, a reading, half drive and a stop."""
    main = Path(write_sketch(rig, folder, board=board)["main"])
    main.write_text(main.read_text() + own)
    (folder / "driver").mkdir()
    for name in ("driver/gpio.h", "esp_idf_version.h", "esp_task_wdt.h", "WDT.h"):
        (folder / name).touch()
    command = [
        require("g++", "g++"),
        "-std=c++17",
        "-w",
        f"-I{HARNESSES / 'cores'}",
        f"-I{folder}",
        "-o",
        folder / "run",
    ]
    command += [*(f"-D{it}" for it in CORES[board]), "-x", "c++", main, folder / "Qloop.cpp"]
    if (built := subprocess.run(command, capture_output=True, text=True)).returncode:
        raise RuntimeError(built.stderr)
    requests = encode(b"H", 1, b" 1000 1") + encode(b"R", 2) + encode(b"S", 3, b" 50") + encode(b"X", 4)
    return subprocess.run([folder / "run"], input=requests, capture_output=True).stdout.decode().splitlines()


@pytest.mark.parametrize("board", CORES)
def test_on_other_cores_inverted_outputs_never_flick_on_and_voltages_are_true(tmp_path, board):
    device = {"analog_reference": "default" if board == "esp32" else "external"}
    relay = {"levels": [0, 1], "safe": 0, "pin": 4, "invert": True}
    rig = rig_of(
        device=device,
        heat=HEAT | {"invert": True},
        relay=relay,
        ssr=HEAT | relay | {"range": None, "pin": 12, "window": 1},
    )
    own = "namespace qloop { void startWatchdog() {} void feedWatchdog() {} }" * (
        board == "zero"
    )  # it has no registers
    lines = on_stand_in_core(rig, board, tmp_path, own)
    read = next(index for index, line in enumerate(lines) if line.startswith("r02"))
    assert {line for line in lines[:read] if line.startswith("pin")} == {"pin 4 1", "pin 5 1", "pin 12 1"}
    assert float(lines[read][4:-5]) == pytest.approx(70, abs=0.4)
    duties = [float(line.split()[2]) for line in lines[read:] if line.startswith("pin 5")]
    assert duties[-1] == 1 and min(duties) == pytest.approx(0.5, abs=0.01)
    assert own or {"watchdog started", "watchdog fed"} <= set(lines)


def test_every_part_builds_on_a_stand_in_esp32(tmp_path):
    rig = rig_of(
        T=NTC | {"series": 1e5},
        probe=PROBE,
        kiln=KILN | {"pins": {"sck": 18, "cs": 21, "so": 19}},
        air=PROBE | {"signal": "dht22", "pin": 22},
        angle=ENCODER | {"pins": {"a": 34, "b": 35}},
        gap=RANGER | {"pins": {"trigger": 23, "echo": 39}},
        heat=SERVO | {"pin": 13},
        motor=MOTOR | {"pins": {"in1": 25, "in2": 26}},
    )
    lines = on_stand_in_core(rig, "esp32", tmp_path)
    assert any(line.startswith("r02 38.1") and " nan nan nan 0" in line for line in lines)
    assert [float(line[7:]) for line in lines if line.startswith("pin 13")][-1] == pytest.approx(0.05, abs=1e-4)


def test_a_core_with_no_known_watchdog_is_an_error_though_warnings_are_hidden(tmp_path):
    with pytest.raises(RuntimeError, match="startWatchdog"):
        on_stand_in_core(rig_of(), "zero", tmp_path)


@pytest.mark.parametrize(
    ("board", "port", "name", "pin"),
    [(None, "rp2", "A0", 26), ("pico", "rp2", "A1", 27), ("esp32", "esp32", "GPIO34", 34), (None, "esp8266", "A0", 0),
     ("esp8266", "esp8266", "A0", 0)],
)  # fmt: skip
def test_each_micropython_port_reads_true_and_starts_its_watchdog(tmp_path, request, board, port, name, pin):
    write_sketch(rig_of(T=TMP36 | {"pin": name}), tmp_path, board=board, micropython=True)
    emulated = MicroPythonBoard(tmp_path, port)
    request.addfinalizer(emulated.close)
    emulated.set_volts(pin, 0.8)
    emulated.ask("H", 1000, 1)
    assert emulated.read() == pytest.approx(30, abs=0.1)
    assert emulated.watchdog
