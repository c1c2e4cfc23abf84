import pytest
from support.faulty import Unlucky
from support.rigs import Insistent, drive, heater

from qloop.controller.policy.agent import Agent
from qloop.controller.rig.load import load_rig
from qloop.controller.runtime.run import run
from qloop.drivers.errors import SafetyTrip
from qloop.sim.device import SimDevice

HOLD = {"setpoints.target.value": 45, "sensors.T1.limit.max": 50}


class Thermostat(Agent):
    def choose(self, values, allowed):
        return (100.0 if values[0] < values[1] else 0.0,)


@pytest.mark.parametrize("at", [0, 10, 200])
@pytest.mark.parametrize("fault", [1, 30, 140, {"power1": 0}], ids=str)
def test_a_probe_that_comes_off_or_a_dead_heater_trips_in_time(at, fault):
    rig, plant = load_rig("heater", HOLD), Unlucky(at, fault)
    with pytest.raises(SafetyTrip, match="T1 does not answer"):
        drive(rig, SimDevice(rig.spec, plant), at + 60, Thermostat())
    assert plant.hottest < 60


def test_a_reading_that_freezes_on_the_way_up_trips():
    rig, plant = load_rig("heater", HOLD), Unlucky(12, "frozen")
    with pytest.raises(SafetyTrip, match="stuck at one value"):
        drive(rig, SimDevice(rig.spec, plant), 60)
    assert plant.hottest < 60


@pytest.mark.parametrize("drift", [{"power1": 140}, {"ambient": 13}, {"ambient": 29}], ids=str)
@pytest.mark.parametrize("agent", [Thermostat(), Insistent()], ids=["holding", "saturated"])
def test_drift_is_not_danger(drift, agent):
    rig = load_rig("heater", {"setpoints.target.value": 55, "sensors.T1.limit.max": 99})
    assert len(drive(rig, SimDevice(rig.spec, Unlucky(300, drift)), 900, agent).transitions) == 900


def test_a_continued_run_knows_the_device_already(tmp_path):
    rig = heater(sensors__T1__answer_within=None, setpoints__target__value=45)
    run(rig, tmp_path, steps=2000, sim=True)
    with pytest.raises(SafetyTrip, match="where less effort once took it"):
        run(rig, tmp_path, steps=2000, device=SimDevice(rig.spec, Unlucky(0, 1)))


@pytest.mark.long
@pytest.mark.parametrize("at", [0, 20, 60, 100, 150, 400])
@pytest.mark.parametrize("cooling", [1, 20, 140])
def test_a_probe_that_comes_off_trips_in_time_under_the_twin(tmp_path, at, cooling):
    rig, plant = load_rig("heater", HOLD), Unlucky(at, cooling)
    with pytest.raises(SafetyTrip, match=r"T1 does not answer|false readings"):
        run(rig, tmp_path, steps=at + 300, device=SimDevice(rig.spec, plant, at))
    assert plant.hottest < 60


@pytest.mark.long
@pytest.mark.parametrize("settings", [HOLD, {}, {"learning.method": "online"}], ids=["holding", "wandering", "online"])
def test_a_month_of_normal_running_has_no_trip(tmp_path, settings):
    assert run(load_rig("heater", settings), tmp_path, seconds=31 * 86400, sim=True)["trip"] is None
