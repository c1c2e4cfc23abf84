import math
import textwrap

import pytest

from qloop.controller.rig.load import load_rig
from qloop.controller.runtime.run import run
from qloop.drivers.connect import connect
from qloop.drivers.errors import DeviceError, Glitch, InputError

RIG = """
period = 0.05
cost = "abs(T - 30)"
limits = "none"
[device]
driver = "mine.py:Mine"
[sensors.T]
range = [0, 100]
[actuators.Q]
levels = [0, 100]
safe = 0
[learning]
method = "online"
"""

PLAIN = """
import qloop

class Mine:
    def __init__(self, offset=0):
        self.offset, self.calls = offset, []
    def reset(self):
        self.calls.append("reset")
    def act(self, outputs):
        self.calls.append(outputs["Q"])
    def observe(self):
        return {"T": 20 + self.offset, "spare": 1}
    def close(self):
        self.calls.append("close")
"""


@pytest.fixture
def rig(tmp_path):
    """The rig of the plain class above, with more methods added to it."""

    def make(more="", source=PLAIN, **keys):
        (tmp_path / "mine.py").write_text(source + textwrap.indent(textwrap.dedent(more), "    "))
        (tmp_path / "rig.toml").write_text(RIG)
        keys = {key.replace("__", "."): value for key, value in keys.items()}
        return load_rig(tmp_path / "rig.toml", {"device.guardian": False} | keys)

    return make


def test_a_plain_class_runs_from_the_command_line_and_may_print(rig, cli):
    rig("def reset(self):\n    print('homing')\n    import os; os.write(1, b'raw')")
    done = cli("run", "rig.toml", "--steps", 3, "--json")
    assert (done.json["steps"], done.json["simulated"]) == (3, False)
    assert "homing" in done.stderr


def test_connecting_moves_nothing_and_closing_is_safe(rig):
    with connect(rig(device__params={"offset": 1.5}).spec) as device:
        assert device.observe() == {"T": 21.5}
        assert not device.clock.virtual
        device.act({"Q": 100.0})
    assert device.driver.calls == [0, 100, 0, "close"]


def test_scale_offset_and_invert_apply(rig):
    with connect(rig(sensors__T__scale=2, sensors__T__offset=1, actuators__Q__invert=True).spec) as device:
        assert device.observe() == {"T": 41}
        assert device.driver.calls == [100]


def test_a_class_that_sets_itself_up_in_reset(rig):
    more = "def __init__(self): pass\ndef reset(self): self.offset, self.calls = 2, []"
    with connect(rig(more).spec) as device:
        assert device.observe() == {"T": 22}


@pytest.mark.parametrize(
    ("head", "expected"),
    [
        ("class Mine:\n def __init__(self, port, baud): self.got = port, baud", ("COM9", 115200)),
        ("class Mine:\n def __init__(self, port='x', baud=9600): self.got = port, baud", ("COM9", 9600)),
        ("class Mine:\n def __init__(self, spec): self.got = spec.period", 0.05),
        ("class Mine(qloop.Device):\n reset = close = lambda s: 0\n def __init__(self, s): self.got = s.period", 0.05),
        ("class Mine(qloop.Device):\n reset = close = lambda s: 0\n got = 1", 1),
    ],
)
def test_a_constructor_gets_what_it_asks_for(rig, head, expected):
    source = f"import qloop\n{head}\n def act(self, outputs): pass\n def observe(self): return 5\n"
    with connect(rig(source=source, device__port="COM9").spec) as device:
        assert device.driver.got == expected
        assert device.observe() == {"T": 5}


@pytest.mark.parametrize("shown", ["{'T': None}", "{'T': 'err'}", "{}", "None", "{'T': 10 ** 400}"])
def test_a_missing_reading_is_nan(rig, shown):
    with connect(rig(f"def observe(self): return {shown}").spec) as device:
        assert math.isnan(device.observe()["T"])


@pytest.mark.parametrize(
    ("more", "keys", "kind", "message"),
    [
        ("def observe(self): return {'t': 1}", {}, InputError, "sensors.T: .* did you mean 't'"),
        ("def observe(self): return [1, 2]", {}, InputError, r'returned \[1, 2\]; return \{"T": 21.5\}'),
        ("observe = None", {}, InputError, "no method 'observe'"),
        ("async def act(self, outputs): pass", {}, InputError, "async"),
        ("", {"device__params": {"ofset": 1}}, InputError, "device.params.ofset: .* did you mean 'offset'"),
        ("def __init__(self, pin): pass", {}, InputError, r"needs 'pin'; add params = \{ pin"),
        ("def __init__(self, port): pass", {}, InputError, "give --port"),
        ("def __init__(self): open('/absent')", {}, DeviceError, r"Mine\(\) \(mine.py, line 15\): FileNotFoundError"),
        ("def act(self, outputs): outputs['q']", {}, DeviceError, "KeyError: 'q'; the rig's actuators are Q"),
        ("def observe(self): raise SystemExit", {}, DeviceError, "SystemExit"),
        ("def reset(self): 1 / 0", {}, DeviceError, r"Mine.reset\(\) .*ZeroDivisionError"),
    ],
)
def test_mistakes_are_explained(rig, tmp_path, more, keys, kind, message):
    with pytest.raises(kind, match=message):
        run(rig(more, **keys), tmp_path / "run", steps=5)


def test_an_exception_switches_off_at_once_and_a_glitch_does_not_end_the_device(rig):
    more = """
    def observe(self):
        from qloop.drivers.errors import Glitch
        raise OSError("bus error") if self.calls[-1] else Glitch("bad checksum")
    def close(self):
        raise OSError
    """
    with connect(rig(more).spec) as device:
        with pytest.raises(Glitch, match="bad checksum"):
            device.observe()
        device.act({"Q": 100.0})
        with pytest.raises(DeviceError, match="bus error"):
            device.observe()
        assert device.driver.calls[-1] == 0


def test_a_driver_on_a_virtual_clock_needs_no_guardian(rig):
    more = "from qloop.drivers.clock import VirtualClock\nclock, simulated, reward = VirtualClock(), True, 2"
    with connect(rig(more, device__guardian=True).spec) as device:
        device.observe()
        assert (device.clock.virtual, device.simulated, device.reward) == (True, True, 2.0)


@pytest.mark.long
def test_a_guarded_driver_keeps_its_own_clock_and_task(rig):
    more = """
    class clock:
        virtual, now, sleep_until = False, lambda: 7.0, lambda deadline: None
    terminated = True
    """
    with connect(rig(more, device__guardian=True).spec) as device:
        device.observe()
        assert (device.clock.now(), device.terminated) == (7.0, True)
