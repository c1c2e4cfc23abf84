"""What the host and a board must agree on beyond levels: ranges, pushing back past a limit, and pulses."""

import time

import pytest
from support.rigs import Insistent, drive
from support.wire import odometer

from qloop.controller.boards.virtual import virtual_board
from qloop.controller.rig.schema import Rig
from qloop.controller.runtime.devices import open_device
from qloop.controller.runtime.run import run
from qloop.controller.store.reader import RunReader
from qloop.drivers.errors import DeviceError, Glitch
from qloop.drivers.firmware.qloop_board.responder import Refusal, Responder


class Fridge:
    def reset(self, rng):
        self.celsius = 20.0

    def step(self, outputs, dt):
        self.celsius += (20 - 40 * outputs["cool"] - self.celsius) * min(1, dt / 5)

    def read(self):
        return {"T": self.celsius}


FRIDGE = Rig.model_validate(
    {
        "period": 0.1,
        "cost": "abs(T - 4)",
        "sim": {"plant": f"{__file__}:Fridge"},
        "sensors": {"T": {"range": [-5, 30], "limit": {"max": 10}}},
        "actuators": {"cool": {"levels": [0, 1], "safe": 0}},
    }
)


def test_any_output_in_a_range_reaches_the_plant():
    rig = odometer(actuators__speed={"range": [-1 / 3, 2], "safe": 0})
    with virtual_board(rig, stepped=True) as board, open_device(rig, port=board.port) as device:
        for output in (-1 / 3, 1e-7, 1.234567, 2):
            device.act({"speed": output})
            assert board.outputs["speed"] == pytest.approx(output, rel=5e-6)


@pytest.mark.parametrize("pardons", [True, False], ids=["ours", "older"])
def test_a_board_past_its_limit_obeys_only_a_host_that_says_it_is_pushing_back(pardons, mocker):
    if not pardons:
        mocker.patch.object(Responder, "pardon", side_effect=Refusal(b" bad"))
    with virtual_board(FRIDGE) as board, open_device(FRIDGE, port=board.port) as device:
        time.sleep(0.5)
        with pytest.raises(Glitch, match="limit"):
            device.act({"cool": 1})
        device.push_back()
        if pardons:
            device.act({"cool": 1})
        else:
            with pytest.raises(Glitch, match="limit"):
                device.act({"cool": 1})
        assert board.outputs == {"cool": pardons}


def test_a_warm_fridge_on_a_board_is_cooled(tmp_path):
    with virtual_board(FRIDGE) as board, open_device(FRIDGE, port=board.port) as device:
        time.sleep(0.5)
        run(FRIDGE, tmp_path, steps=50, device=device)
    with RunReader(tmp_path) as reader:
        assert reader.log().column("T").min() < 10


def test_the_end_of_a_run_ends_a_windows_pulse(mocker):
    rig = odometer(actuators__speed__window=2)
    with virtual_board(rig, stepped=True) as board, open_device(rig, port=board.port) as device:
        asked = mocker.spy(device.link, "ask")
        drive(rig, device, 3, Insistent(lambda: 2))
        assert asked.call_args.args[0] == b"X"


def test_a_reboot_that_loses_an_encoders_count_is_not_carried_on_from():
    rig = odometer(sensors__distance__signal="encoder")
    with virtual_board(rig, stepped=True, faults={"reboot": 12}) as board, open_device(rig, port=board.port) as device:
        with pytest.raises(DeviceError, match="distance has lost its count"):
            drive(rig, device, 20, Insistent(lambda: 2))
        assert board.outputs == {"speed": 0}
