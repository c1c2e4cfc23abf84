import json

import pytest
from support.contract import Bench, DeviceContract
from support.foreign import FAR_ENDS, PATIENT, RANGE, rig_for
from support.standins import ModbusServer, StockTCLab

from qloop.drivers.connect import connect

NAMED = {"device.identify": "ID?", "device.identity": "Oven *"}

DRIVER = """
import json, os

class Oven:
    def __init__(self, file):
        self.file = file
    def act(self, outputs):
        with open(self.file + ".new", "w") as new:
            json.dump(outputs, new)
        os.replace(self.file + ".new", self.file)
    def observe(self):
        return {"T1": 21}
"""


def bench_of(rig, outputs):
    return Bench(rig.spec, lambda: connect(rig.spec), outputs)


class TestOnAPty(DeviceContract):
    @pytest.fixture(params=FAR_ENDS)
    def bench(self, request, tmp_path):
        keys = PATIENT | (NAMED if request.param == "stream" else {})
        with FAR_ENDS[request.param](tmp_path / "port") as far:
            yield bench_of(rig_for(request.param, far.port, keys), lambda: far.outputs)


class TestPymodbusServer(DeviceContract):
    @pytest.fixture(params=["socket", pytest.param("rtu", marks=pytest.mark.long)])
    def bench(self, request):
        with ModbusServer(request.param) as server:
            yield bench_of(rig_for("modbus", server.port, PATIENT), lambda: {"Q1": server.get(3, 0)[0]})


class TestUsersOwn(DeviceContract):
    @pytest.fixture(params=[False, pytest.param(True, marks=pytest.mark.long)], ids=["alone", "guarded"])
    def bench(self, request, tmp_path):
        (tmp_path / "oven.py").write_text(DRIVER)
        file = tmp_path / "outputs.json"
        keys = {"device.driver": f"{tmp_path}/oven.py:Oven", "device.params.file": str(file)}
        rig = rig_for("tclab", None, PATIENT | keys | {"device.guardian": request.param})
        return bench_of(rig, lambda: json.loads(file.read_text()))


@pytest.mark.long
class TestGuarded(DeviceContract):
    @pytest.fixture
    def bench(self, tmp_path):
        with StockTCLab(tmp_path / "port") as far:
            yield bench_of(rig_for("tclab", far.port, PATIENT | {"device.guardian": True}), lambda: far.outputs)


@pytest.mark.parametrize(
    ("kind", "guardian"), [*((kind, False) for kind in FAR_ENDS), pytest.param("text", True, marks=pytest.mark.long)]
)
def test_any_output_of_a_range_arrives_and_is_confirmed(kind, guardian, tmp_path):
    keys = PATIENT | RANGE | {"device.guardian": guardian} | (NAMED if kind == "stream" else {})
    with FAR_ENDS[kind](tmp_path / "port") as far, connect(rig_for(kind, far.port, keys).spec) as device:
        for output in (100 / 3, 1e-200, 12.9999, 99.99999999):
            device.act({"Q1": output})
            device.observe()
            assert far.outputs["Q1"] == pytest.approx(output, abs=0.5 if kind == "modbus" else 1e-4)
