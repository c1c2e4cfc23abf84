"""Firmware that controls its device with no host, on an emulated Uno and under MicroPython."""

import functools
import subprocess

import numpy as np
import pytest
from support import chips
from support.contract import eventually
from support.exported import PROBE_FAULTS, SHIELD_PINS, CPolicy, MicroPolicy, meet_fault, python_policy, write_both
from support.processors import SketchOnUno, paint, unused_ram
from support.tools import require
from support.uno import Uno, compile_sketch, footprint
from support.wire import HARNESSES

from qloop.controller.boards.sketch import write_sketch
from qloop.controller.policy.frozen import Policy
from qloop.controller.rig.load import load_rig
from qloop.controller.runtime.run import run
from qloop.controller.runtime.stored_policy import load_policy
from qloop.controller.sources.learn import learn
from qloop.drivers.errors import InputError


def heater(**overrides):
    return load_rig("heater", SHIELD_PINS | {"setpoints.target.value": 45} | overrides)


@pytest.fixture(scope="module")
def sketch(learned, tmp_path_factory):
    """A method's sketch, from boot. It hangs while pin 7 is high."""

    @functools.cache
    def built(method):
        written = write_sketch(heater(), tmp_path_factory.mktemp("uno") / "alone", policy=learned(method))
        return SketchOnUno(written["main"], 0.05 if method == "replay" else 2.5)

    return lambda method: built(method).reset() or built(method)


@pytest.mark.parametrize("method", ["replay", pytest.param("process", marks=pytest.mark.long)])
def test_it_fits_an_uno_and_holds_its_setpoint(method, sketch, learned):
    board = sketch(method)
    hottest, tripped = meet_fault(board, None, after=0, periods=120)
    on_host, _ = meet_fault(load_policy(learned(method)), None, after=0, periods=120)  # a table's overshoot is luck
    assert (hottest < min(on_host + 1, 50), tripped, board.uno.resets) == (True, None, 0)
    assert (board.flash <= 32_256, board.unused_ram > 50) == (True, True)
    header, *lines = board.log.decode().splitlines()
    assert header == "millis,T1,target,Q1"
    rows = np.array([line.split(",") for line in lines], float)
    assert np.ptp(np.diff(rows[:, 0])) < 6
    assert np.abs(rows[80:, 1] - 45).mean() < 0.7


def test_the_watchdog_and_the_limit_are_kept_while_it_decides(sketch):
    board = sketch("process")
    assert [board({"T1": 25})["Q1"] for _ in range(2)] == [100, 100]
    assert (board.uno.resets, board.unused_ram > 50) == (0, True)
    board.uno.run(0.05)
    board.uno.set_volts(0, 1.3)
    assert not board.uno.run(0.35)  # the step has not ended
    assert board.uno.duty(3) == 0


@pytest.mark.parametrize("fault", PROBE_FAULTS)
@pytest.mark.parametrize("method", ["replay", pytest.param("process", marks=pytest.mark.long)])
def test_a_probe_that_fails_ends_in_safe_outputs_on_the_uno(method, fault, sketch):
    hottest, tripped = meet_fault(sketch(method), fault)
    assert hottest < 70
    assert tripped is not None


def test_a_probe_that_fails_ends_in_safe_outputs_in_c_and_micropython(learned, tmp_path):
    for method in ("replay", "process"):
        loaded = load_policy(learned(method))
        header, module = write_both(loaded.rig, loaded.function, tmp_path)
        with MicroPolicy(module) as micro:
            for policy in (CPolicy(loaded.rig, header), micro):
                for fault in PROBE_FAULTS if policy is not micro or method == "replay" else ["off"]:
                    policy.reset(), loaded.reset()
                    hottest, tripped = meet_fault(policy, fault)
                    assert (hottest, tripped) == meet_fault(loaded, fault)
                    assert tripped is not None
                    assert hottest < 70


def test_past_a_limit_the_board_lets_through_what_pushes_back(learned, tmp_path):
    rig = heater(**{"sensors.T1.limit.min": 30})
    board = SketchOnUno(write_sketch(rig, tmp_path / "alone", policy=learned("replay"))["main"], 0.2)
    readings = [33, 33, 31, 29, *[27] * 5]
    assert [board({"T1": it})["Q1"] > 0 for it in readings][-2:] == [True, True]


def test_real_parts_fit_beside_a_twin_s_policy(learned, tmp_path):
    probe = {"sensors.T1.signal": "ds18b20", "sensors.T1.pin": 4, "actuators.Q1.pin": 3, "actuators.Q1.window": 2.5}
    rig = load_rig("heater", probe | {"setpoints.target.value": 45})
    flash, ram = footprint(elf := compile_sketch(write_sketch(rig, tmp_path / "a", policy=learned("process"))["main"]))
    uno = Uno(elf)
    chips.OneWire(uno, 4, chips.Probe(25))
    uno.run(0.01)
    paint(uno, ram)
    assert b",45,100" in uno.run(9)
    assert (flash <= 32_256, unused_ram(uno, ram) > 50, uno.resets) == (True, True, 0)


def test_a_schedule_runs_from_boot(learned, tmp_path):
    rig = heater(**{"setpoints.target": {"range": [30, 55], "schedule": [["0s", 30], ["10s", 50]]}})
    written = write_sketch(rig, tmp_path / "alone", policy=learned("replay"))
    board = SketchOnUno(written["main"], 0.05)
    loaded = Policy(rig, load_policy(learned("replay")).function)
    found, wanted = ([policy({"T1": 40})["Q1"] for _ in range(4)] for policy in (board, loaded))
    assert found == pytest.approx(wanted, abs=0.5)
    assert found[1] < found[2]
    assert [line.split(",")[2] for line in board.log.decode().splitlines()[1:]] == ["30", "30", "50", "50"]
    assert not written["unset"]


def test_the_limit_is_that_of_the_rig_named_not_the_runs(learned, tmp_path):
    rig = heater(**{"sensors.T1.limit.max": 30})
    write_sketch(rig, tmp_path, policy=learned("process"), micropython=True, max_bytes=10**6)
    policy = python_policy(tmp_path / "policy.py")
    faults = [(policy({"T1": it}), policy.fault)[1] for it in (29, 30.1, 29.5, 28)]
    assert faults == [None, "past a limit", "past a limit", None]


def test_a_hang_ends_in_safe_outputs(sketch):
    board = sketch("replay")
    assert [board({"T1": 25}) for _ in range(3)][-1]["Q1"] > 0
    uno = board.uno
    uno.set_level(7, 1)
    hung = uno.time
    while not uno.resets and uno.time < hung + 1.2:
        uno.run(0.0005)
    assert uno.resets == 1
    assert not uno.duty(3)


@pytest.mark.long
def test_at_its_own_period_it_is_safe_from_boot_and_cuts_between_ticks(learned, tmp_path):
    rig = heater(**{"actuators.Q1.invert": True})
    uno = Uno(compile_sketch(write_sketch(rig, tmp_path / "alone", policy=learned("process"))["main"]))
    uno.set_volts(0, 0.75)
    log = b""
    for _ in range(300):
        log += uno.run(2e-6)
        assert uno.duty(3) in (None, 1)
    log += uno.run(2.6)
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
@pytest.mark.parametrize(("name", "steps"), [("tclab-shield", 100), ("tank", 400)])
def test_other_rigs_fit_as_estimated(name, steps, tmp_path, cli):
    run(name, tmp_path / "run", steps=steps, sim=True, seed=1)  # a twin of over seven states is refused for an Uno
    written = cli("sketch", name, "--policy", "run", "-o", "alone", "--json").json
    assert written["unset"] == list(load_rig(name).setpoints)
    main = tmp_path / written["main"]  # left unfinished, it would be compiled to next to nothing
    text = main.read_text().replace("return NAN;  // YOUR CODE", "return analogRead(A1); //")
    main.write_text(text.replace("// YOUR CODE: apply", "analogWrite(6, value); //"))
    flash, ram = footprint(elf := compile_sketch(main))
    uno = Uno(elf)
    uno.run(0.01)
    paint(uno, ram)
    assert uno.run(0.9 + load_rig(name).period).endswith(b"\r\n")
    assert (flash <= 32_256, unused_ram(uno, ram) > 50, uno.resets) == (True, True, 0)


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
    command = [program, "-X", "heapsize=300K", HARNESSES / "boot.py"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as board:
        try:
            assert "does not answer" in board.stdout.readline()  # its stand-in for a sensor always reads 32.5
            assert eventually(lambda: pins.read_text().endswith("3 0.0\n"))
        finally:
            board.kill()
    before, after = pins.read_text().split("watchdog 1000\n")
    assert set(before.splitlines()) == {"3 0.0"}
    assert after.startswith("3 0.78")
