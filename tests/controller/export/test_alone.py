"""Firmware that controls its device with no host, on an emulated Uno and under MicroPython."""

import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support.contract import eventually
from support.exported import SHIELD_PINS, python_policy
from support.tools import require
from support.uno import Shield, Uno, compile_sketch, footprint
from support.wire import HARNESSES

from qloop.controller.boards.sketch import write_sketch
from qloop.controller.export import uno as estimates
from qloop.controller.export.fit import Learned
from qloop.controller.rig.load import load_rig
from qloop.controller.runtime.run import run
from qloop.controller.sources.learn import learn
from qloop.drivers.errors import InputError
from qloop.sim.plants.heater import Heater

FULL = 200 / 255
SPEED = 100  # the tests' sketch ticks this many times as often as it should, and its plant keeps up


def heater(**overrides):
    return load_rig("heater", SHIELD_PINS | {"setpoints.target.value": 45} | overrides)


def hurried(rig, policy, folder):
    """The sketch with a shorter period, and a loop that hangs while pin 7 is high."""
    main = Path(write_sketch(rig, folder / "alone", policy=policy)["main"])
    text = main.read_text().replace("PERIOD = 5000000UL", f"PERIOD = {5_000_000 // SPEED}UL")
    text = text.replace("FIRST = 1000000UL", "FIRST = 1000UL")
    main.write_text(text.replace("board.tend();", "while (digitalRead(7)) {} board.tend();"))
    return compile_sketch(main)


@pytest.fixture(scope="module")
def elf(learned, tmp_path_factory):
    return hurried(heater(), learned("process"), tmp_path_factory.mktemp("uno"))


def reading(uno, celsius, periods):
    uno.set_volts(0, 0.5 + celsius / 100)
    return uno.run(periods * 5 / SPEED)


def test_it_fits_an_uno_and_holds_its_setpoint(elf):
    flash, ram = footprint(elf)
    assert flash <= 32_256
    assert ram < 1024
    uno, shield, temperatures, log = Uno(elf), Shield(Heater(resolution=0), SPEED), [], b""
    for _ in range(900):
        shield(uno, 1 / SPEED)
        log += uno.run(1 / SPEED)
        temperatures.append(shield.plant.temperatures[2])
    assert max(temperatures) < 46.5
    assert np.abs(np.array(temperatures[400:]) - 45).mean() < 0.5
    header, *lines, _ = log.decode().splitlines()
    assert header == "millis,T1,target,Q1"
    times = np.array([int(line.split(",")[0]) for line in lines])
    assert np.ptp(times - 5000 / SPEED * np.arange(len(times))) < 6
    assert (len(times) > 175, uno.resets) == (True, 0)


def test_the_limit_is_that_of_the_rig_named_not_the_runs(learned, tmp_path):
    rig = heater(**{"sensors.T1.limit.max": 30})
    write_sketch(rig, tmp_path, policy=learned("process"), micropython=True, max_bytes=10**6)
    policy = python_policy(tmp_path / "policy.py")
    assert [policy({"T1": it})["Q1"] > 0 for it in (29, 30.1, 29.5, 28)] == [True, False, False, True]


def test_a_hang_ends_in_safe_outputs(elf):
    uno = Uno(elf)
    reading(uno, 25, 3)
    assert uno.duty(3) == FULL
    uno.set_level(7, 1)
    hung = uno.time
    while not uno.resets and uno.time < hung + 1.2:
        uno.run(0.0005)
    assert uno.resets == 1
    assert not uno.duty(3)


def test_a_probe_that_has_come_off_ends_in_safe_outputs_for_good(elf):
    uno = Uno(elf)
    reading(uno, 21, 20)
    assert uno.duty(3) == FULL
    assert b"does not answer" in reading(uno, 21, 50)
    for celsius in (21, 25, 30):
        reading(uno, celsius, 3)
        assert uno.duty(3) == 0


@pytest.mark.long
def test_at_its_own_period_it_is_safe_from_boot_and_cuts_between_ticks(learned, tmp_path):
    rig = heater(**{"actuators.Q1.invert": True})
    uno = Uno(compile_sketch(write_sketch(rig, tmp_path / "alone", policy=learned("process"))["main"]))
    uno.set_volts(0, 0.75)
    log = b""
    for _ in range(300):
        log += uno.run(2e-6)
        assert uno.duty(3) in (None, 1)
    log += uno.run(1.1)
    assert uno.duty(3) == 55 / 255
    uno.set_volts(0, 1.3)
    log += uno.run(0.35)
    assert uno.duty(3) == 1
    uno.set_volts(0, 0.75)
    log += uno.run(5)
    assert uno.duty(3) == 1  # the policy has been told of the cut
    log += uno.run(5)
    assert uno.duty(3) < 1
    (tmp_path / "log.csv").write_bytes(log)
    assert learn(rig, tmp_path / "log.csv", tmp_path / "run")["steps"] == 2


@pytest.mark.long
@pytest.mark.parametrize(("name", "steps"), [("tclab-shield", 480), ("pendulum", 400), ("tank", 400)])
def test_other_rigs_fit_as_estimated(name, steps, tmp_path, cli):
    run(name, tmp_path / "run", steps=steps, sim=True)
    written = cli("sketch", name, "--policy", "run", "-o", "alone", "--json").json
    assert written["unset"] == list(load_rig(name).setpoints)
    main = tmp_path / written["main"]  # left unfinished, it would be compiled to next to nothing
    text = main.read_text().replace("return NAN;  // YOUR CODE", "return analogRead(A1); //")
    main.write_text(text.replace("// YOUR CODE: apply", "analogWrite(6, value); //"))
    flash, ram = footprint(compile_sketch(main))
    needs = estimates.needs(replace(Learned.of(tmp_path / "run"), alone=True))
    assert written["table"]["bytes"] < flash <= needs.flash + written["table"]["bytes"] <= 32_256
    assert ram + 150 <= needs.ram


def test_what_is_refused(learned, tmp_path):
    with pytest.raises(InputError, match=r"period was 5\.0 and is now 2\.0"):
        write_sketch(heater(period=2), tmp_path, policy=learned("process"))
    with pytest.raises(InputError, match="cannot shrink so far"):
        write_sketch(heater(), tmp_path, policy=learned("replay"), max_bytes=10)
    with pytest.raises(InputError, match="give --policy"):
        write_sketch(heater(), tmp_path, max_bytes=10)
    assert not list(tmp_path.iterdir())
    (tmp_path / "policy.h").write_text("// mine")
    with pytest.raises(InputError, match="is not qloop's"):
        write_sketch(heater(), tmp_path, policy=learned("replay"))
    for number, (change, message) in enumerate(
        [({"period": 1e-3}, "a faster board"), ({"episode.done": "T1 > 60"}, "on past")]
    ):
        run(rig := heater(**change, **{"learning.method": "online"}), tmp_path / str(number), steps=5, sim=True)
        with pytest.raises(InputError, match=message):
            write_sketch(rig, tmp_path / "alone", policy=tmp_path / str(number))


@pytest.mark.long
def test_main_py_under_micropython(learned, tmp_path):
    program = require("micropython", "micropython")
    write_sketch(heater(), tmp_path, policy=learned("process"), micropython=True)
    policy, pins = tmp_path / "policy.py", tmp_path / "pins"
    policy.write_text(policy.read_text().replace("PERIOD = 5.0", "PERIOD = 0.01"))
    pins.touch()
    command = [program, "-X", "heapsize=150K", HARNESSES / "boot.py"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as board:
        try:
            assert "does not answer" in board.stdout.readline()  # its stand-in for a sensor always reads 32.5
            assert eventually(lambda: pins.read_text().endswith("3 0.0\n"))
        finally:
            board.kill()
    before, after = pins.read_text().split("watchdog 1000\n")
    assert set(before.splitlines()) == {"3 0.0"}
    assert after.startswith("3 0.78")
