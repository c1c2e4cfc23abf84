"""The firmware that `qloop sketch` writes, compiled and run on an emulated Uno and under MicroPython."""

import os
import shutil
import subprocess
import tty
from pathlib import Path

import numpy as np
import pytest
from support.contract import Bench, DeviceContract, eventually
from support.tools import require
from support.uno import Shield, Uno, UnoOnPty, compile_sketch, footprint
from support.wire import HARNESSES, LIBRARIES

from qloop.controller.boards.sketch import write_sketch
from qloop.controller.rig.load import load_rig
from qloop.controller.runtime.devices import open_device
from qloop.controller.runtime.run import run
from qloop.controller.store.reader import RunReader
from qloop.drivers.clock import VirtualClock
from qloop.drivers.errors import DeviceError, Glitch, InputError
from qloop.drivers.firmware.qloop_board.codec import encode
from qloop.sim.plants.heater import Heater

ON = {"Q1": 100, "Q2": 50}
EVERY_KIND = {
    "name": 'a "rig"\n*/ named \\',
    "sensors.door": {"values": [0, 1], "pin": 7, "signal": "pullup"},
    "sensors.own": {"range": [0, 1]},
    "sensors.T1.samples": 4,
    "actuators.Q2.invert": True,
    "actuators.relay": {"levels": [0, 1], "safe": 0, "pin": 8, "invert": True},
}


@pytest.fixture(scope="module")
def shield(tmp_path_factory):
    return compile_sketch(write_sketch("tclab-shield", tmp_path_factory.mktemp("uno") / "shield")["main"])


def switched_on(elf, expiry=1000):
    uno = Uno(elf)
    uno.run(0.005)
    for request in (encode(b"H", 1, b" %d 1" % expiry), encode(b"S", 2, b" 100 50")):
        uno.receive(request)
        uno.run(0.01)
    assert uno.duty(3) == 200 / 255
    return uno


class TestEmulatedUno(DeviceContract):
    @pytest.fixture
    def bench(self, shield):
        rig, uno = load_rig("tclab-shield"), Uno(shield)
        with UnoOnPty(uno, Shield(Heater()), lockstep=True) as board:
            yield Bench(rig.spec, lambda: open_device(rig, port=board.port), lambda: Shield.outputs(uno))


def test_it_is_small(shield):
    flash, ram = footprint(shield)
    assert flash < 10_000
    assert ram < 600
    assert "malloc" not in subprocess.check_output(["avr-nm", shield], text=True)


def test_a_silent_host_drops_the_pins_even_in_a_flood_of_bytes(shield):
    uno = switched_on(shield)
    uno.receive(b"x" * 20_000)
    uno.run(0.95)
    assert uno.duty(3) > 0
    uno.run(0.06)
    assert (uno.duty(3), uno.duty(5), uno.resets) == (0, 0, 0)


def test_the_board_holds_the_limit(shield):
    uno = switched_on(shield, expiry=60_000)
    uno.set_volts(2, 0.5 + 0.75)
    uno.run(0.35)
    assert uno.duty(3) == 0


def test_a_level_that_it_was_not_flashed_with_is_refused(shield):
    rig = load_rig("tclab-shield", {"actuators.Q1.levels": [0, 120]})
    with UnoOnPty(Uno(shield), lockstep=True) as board, open_device(rig, port=board.port) as device:
        with pytest.raises(DeviceError, match="flash the board again"):
            device.act({"Q1": 120, "Q2": 50})
        assert board.uno.duty(3) == board.uno.duty(5) == 0


def test_every_kind_of_pin_and_the_watchdog(tmp_path):
    rig = load_rig("tclab-shield", EVERY_KIND)
    written = write_sketch(rig, tmp_path / "kinds")
    assert written["unfinished"] == ["own"]
    main = Path(written["main"])
    hanging = main.read_text().replace("return NAN;  // YOUR CODE", "while (!digitalRead(7)) {} return 0.5; //")
    main.write_text(hanging)
    uno = Uno(compile_sketch(main))
    for _ in range(300):  # from the first instruction, an active-low pin floats or is high
        uno.run(2e-6)
        assert {uno.duty(5), uno.duty(8)} <= {None, 1}
    assert (uno.duty(3), uno.duty(5), uno.duty(8)) == (0, 1, 1)
    uno.set_volts(0, 0.9)
    uno.set_level(7, 1)
    with UnoOnPty(uno, lockstep=True) as board, open_device(rig, port=board.port) as device:
        assert not device.simulated
        assert device.observe() == pytest.approx({"T1": 40, "T2": -50, "door": 1, "own": 0.5}, abs=0.5)
        device.act(ON | {"relay": 1})
        assert (uno.duty(5), uno.duty(8)) == (205 / 255, 0)
        device.link.port.close()
    uno.set_level(7, 0)
    uno.receive(encode(b"H", 1, b" 60000 1") + encode(b"S", 2, b" 100 50 1") + encode(b"R", 3))
    uno.run(0.1)
    assert uno.duty(8) == 0
    uno.run(1.1)
    assert (uno.resets, uno.duty(3), uno.duty(5), uno.duty(8)) == (1, 0, 1, 1)


@pytest.mark.long
def test_it_learns_the_heater_while_the_plant_skips_the_waits(shield, tmp_path):
    rig, uno, wired = load_rig("heater", {"setpoints.target.value": 45}), Uno(shield), Shield(Heater())

    class PlantClock(VirtualClock):
        def sleep_until(self, deadline):
            wired(uno, max(0.0, deadline - self.now()))
            super().sleep_until(deadline)

    wired(uno, 0.0)
    with UnoOnPty(uno, lockstep=True) as board:
        device = open_device(rig, port=board.port)
        device.clock = PlantClock()
        run(rig, tmp_path, steps=1500, device=device)
    with RunReader(tmp_path) as reader:
        assert np.abs(reader.log().column("T1")[-200:] - 45).mean() < 1.5


@pytest.mark.long
def test_a_run_in_real_time_heats_the_plant_and_ends_safe(shield, cli, tmp_path):
    with UnoOnPty(Uno(shield), Shield(Heater(), speed=10)) as board:
        result = cli("run", "heater", "--port", board.port, "--steps", 30, "--set", "period=0.5", "--json").json
    assert (result["steps"], result["simulated"], board.uno.duty(3)) == (30, False, 0)
    with RunReader(tmp_path / "runs/heater") as reader:
        assert reader.log().column("T1").max() > 23


@pytest.mark.long
def test_the_example_and_a_rig_without_pins_compile_and_a_pin_without_pwm_does_not(tmp_path):
    example = shutil.copytree(LIBRARIES / "Qloop/examples/Heater", tmp_path / "Heater") / "Heater.ino"
    for elf in (compile_sketch(example, LIBRARIES), compile_sketch(write_sketch("heater", tmp_path / "bare")["main"])):
        with UnoOnPty(Uno(elf), lockstep=True) as board, open_device(load_rig("heater"), port=board.port) as device:
            assert list(device.observe()) == ["T1"]
    with pytest.raises(RuntimeError, match="Q1: pin 4 has no PWM"):
        compile_sketch(write_sketch(load_rig("tclab-shield", {"actuators.Q1.pin": 4}), tmp_path / "wrong")["main"])


def test_main_py_under_micropython(tmp_path):
    program, rig = require("micropython", "micropython"), load_rig("tclab-shield", EVERY_KIND)
    write_sketch(rig, tmp_path, micropython=True)

    def history():
        return [line.split() for line in (tmp_path / "pins").read_text().splitlines(keepends=True) if "\n" in line]

    def pins():
        return {pin: round(float(value), 2) for pin, value in history()}

    safe = {"3": 0, "5": 1, "8": 1, "watchdog": 1000}
    far, near = os.openpty()
    tty.setraw(near)
    with subprocess.Popen([program, HARNESSES / "boot.py"], cwd=tmp_path, stdin=far, stdout=far) as board:
        try:
            with open_device(rig, port=os.ttyname(near)) as device:
                assert device.observe() == pytest.approx(
                    {"T1": 32.5, "T2": 32.5, "door": 1, "own": np.nan}, nan_ok=True
                )
                assert all(float(value) == safe[pin] for pin, value in history())
                device.act(ON | {"relay": 1})
                assert ["8", "0.0"] in history()
                assert {round(float(value), 2) for pin, value in history() if pin == "3"} == {0, 0.78}
                assert eventually(lambda: pins() == safe)
                with pytest.raises(Glitch, match="expired"):
                    device.observe()
        finally:
            board.kill()
            os.close(far)
            os.close(near)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"actuators.Q1.pin": "3); evil("}, "actuators.Q1.pin"),
        ({"actuators.Q1.pin": 5}, "Q2 is on pin 5 too"),
        ({"sensors.T1.full_scale": None}, "sensors.T1.full_scale"),
        ({"sensors.T1.full_scale": [1, 1]}, "two different values"),
        ({"sensors.T1.full_scale": [0, 1e300]}, "too large"),
        ({"actuators.Q1.full_scale": [0, 80]}, "beyond full_scale"),
        ({"actuators.Q1.full_scale": None, "actuators.Q1.unit": "W"}, "actuators.Q1.full_scale"),
        ({"actuators.Q1.signal": "digital"}, "two levels"),
        ({"sensors.T1.limit": None, "sensors.T2.limit": None}, "needs a limit"),
    ],
)
def test_bad_wiring_is_explained_and_nothing_is_written(tmp_path, overrides, message):
    with pytest.raises(InputError, match=message):
        write_sketch(load_rig("tclab-shield", overrides), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_an_edited_sketch_is_kept(cli, tmp_path):
    main = tmp_path / cli("sketch", "tclab-shield", "-o", "mine", "--json").json["main"]
    assert main == tmp_path / "mine/mine.ino"
    write_sketch("tclab-shield", main.parent)
    main.write_text("my work")
    with pytest.raises(InputError, match="--force"):
        write_sketch("tclab-shield", main.parent)
    assert main.read_text() == "my work"
    write_sketch("tclab-shield", main.parent, force=True)
    assert "board.poll()" in main.read_text()
