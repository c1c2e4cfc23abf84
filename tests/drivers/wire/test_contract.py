import pytest
from support.contract import Bench, DeviceContract

from qloop.controller.boards.virtual import virtual_board
from qloop.controller.rig.load import load_rig
from qloop.controller.runtime.devices import open_device


class TestSimulator(DeviceContract):
    @pytest.fixture
    def bench(self):
        rig, opened = load_rig("heater"), []

        def connect():
            opened.append(open_device(rig, sim=True))
            return opened[-1]

        return Bench(rig.spec, connect, lambda: opened[-1].outputs)


class TestSerial(DeviceContract):
    @pytest.fixture(params=[{}, {"stepped": True}], ids=["real time", "stepped"])
    def bench(self, request):
        rig = load_rig("heater", {"device.expiry": 60})
        with virtual_board(rig, **request.param) as board:
            yield Bench(rig.spec, lambda: open_device(rig, port=board.port), lambda: board.outputs)
