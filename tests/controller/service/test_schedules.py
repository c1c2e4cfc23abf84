"""Schedules in the service, by HTTP, the client and `ctl`."""

import pytest
from support.serving import more_steps, served_heater, serving, supervised, until

from qloop.controller.service.client import ServiceClient
from qloop.drivers.errors import InputError

FIRING = [["0h", 30], ["20h", 50], ["40h", 50], ["50h", 35]]
RIG = served_heater(setpoints__target={"schedule": FIRING, "ramp": True})


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with serving(RIG, tmp_path_factory.mktemp("run"), sim=True, speed=200) as it:
        yield it


@pytest.fixture
def service(shared):
    shared.supervisor.change("learn")
    shared.supervisor.schedule("replace", "target", schedule=FIRING, ramp=True)
    return shared


def place(status):
    return status["schedules"]["target"]


def test_a_client_steers_it_and_a_value_overrides_it(service):
    client = ServiceClient(service.path)
    until(lambda: 30 < client.status()["setpoints"]["target"] < 35)
    held = place(client.setpoints({"target": 42}))
    client.mode("hold")
    more_steps(service.supervisor)
    assert place(client.status()) == held and held["paused"] and service.supervisor.loop.step.values[1] == 42
    assert client.steer("target", "resume")["setpoints"]["target"] < 35
    client.mode("learn")
    until(lambda: place(client.status())["position"] > held["position"])
    assert client.steer("target", "skip")["setpoints"] == {"target": 50}
    longer = place(client.schedule("target", [*FIRING[:2], ["60h", 50]], ramp=True, keep_place=True))
    assert (longer["value"], longer["next"]["time"]) == (50, "60h")
    assert place(client.steer("target", "pause"))["paused"]
    assert place(client.steer("target", "restart"))["position"] < 3600


def test_a_firing_stands_still_while_the_service_is_paused(service):
    service.supervisor.change("paused")
    before = place(service.status())["position"]
    more_steps(service.supervisor)
    assert place(service.status())["position"] == before


def test_bad_input_leaves_it_as_it_was(service, tmp_path):
    client, before = ServiceClient(service.path), service.supervisor.session.schedules.followers["target"]
    (tmp_path / "empty.csv").touch()
    (tmp_path / "back.csv").write_text("time,target\n1h,40\n30min,45\n")
    for schedule, keys, cause in (
        ([["1h", 40], ["1h", 45]], {}, "point 2"),
        ([["0h", 71]], {}, "above the limit"),
        ([], {}, "give points"),
        ({"0h": 40}, {}, "give points"),
        (FIRING, {"repeat": "often"}, "not a length of time"),
        (FIRING, {"rmap": True}, "rmap"),
        (tmp_path / "none.csv", {}, "cannot read"),
        (tmp_path / "empty.csv", {}, "empty"),
        (tmp_path / "back.csv", {}, "line 3"),
        ("/dev/zero", {}, "at most"),
    ):
        with pytest.raises(InputError, match=cause):
            client.schedule("target", schedule, **keys)
    for name, action, cause in (("targt", "skip", "did you mean 'target'"), ("target", "skp", "did you mean 'skip'")):
        with pytest.raises(InputError, match=cause):
            client.steer(name, action)
    tried = service.http.post("/api/schedules/target/preview", json={"schedule": "0h,40"}, headers=service.signed)
    assert tried.json()["schedule"] == [["0h", 40]]
    assert service.supervisor.session.schedules.followers["target"] is before


def test_ctl_replaces_it_from_a_file_or_points_and_steers_it(service, cli, tmp_path):
    (tmp_path / "long.csv").write_text("".join(f"{hour}h,{40 + hour % 2}\n" for hour in range(5000)))
    assert "target will be 41 in" in cli("ctl", service.path, "schedule", "target=long.csv", "--ramp").stdout
    daily = cli("ctl", service.path, "schedule", 'target=[["0h", 33], ["9h", 44]]', "--repeat", "24h", "--json").json
    assert (place(daily)["repeat"], daily["setpoints"]) == (86400, {"target": 33})
    assert "target is paused" in cli("ctl", service.path, "schedule", "pause").stdout
    assert "NAME=FILE" in cli("ctl", service.path, "schedule", "long.csv", expect=2).stderr


def test_one_given_to_a_plain_setpoint_with_no_device_there_outlasts_a_restart(tmp_path):
    with supervised(served_heater(), tmp_path / "run", str(tmp_path / "port")) as it:
        until(lambda: it.fault)
        it.schedule("replace", "target", schedule=[["0h", 33], ["90h", 44]])
    with supervised(served_heater(), tmp_path / "run", speed=1000) as it:
        more_steps(it)
        assert it.setpoints == {"target": 33} and it.loop.step.values[1] == 33
        assert not it.session.schedules.state()["target"]["paused"]
