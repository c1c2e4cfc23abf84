import contextlib
import os
import socket
import subprocess
import sys
import threading

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families
from support.serving import served_heater, serving, until
from support.tools import require

from qloop.controller.boards.virtual import virtual_board
from qloop.controller.service import vitals
from qloop.controller.service.access import Address, Token
from qloop.controller.service.client import ServiceClient, clear
from qloop.controller.service.serve import Service
from qloop.controller.service.web.server import MOST_CLIENTS
from qloop.drivers.errors import DeviceError, InputError

ODD = '°C"} 1\nforged{a="\\ \x1b[2J'
RIG = served_heater(period=0.05, name=ODD, sensors__T1__unit=ODD)
CHANGES = {"mode": {"mode": "hold"}, "setpoints": {"target": 33}, "outputs": {"Q1": 25}, "stop": {}, "clear": {}}
CHANGES |= {"schedules/target": {"schedule": [["0h", 40]]}, "schedules/target/skip": {}}


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    with virtual_board(RIG, link=tmp_path_factory.mktemp("board") / "port") as it:
        yield it


@pytest.fixture(scope="module")
def shared(board, tmp_path_factory):
    with serving(RIG, tmp_path_factory.mktemp("run"), port=board.port) as it:
        yield it


@pytest.fixture
def service(shared):
    shared.supervisor.change("paused")
    shared.supervisor.change("manual", {"target": 45})
    until(lambda: shared.http.get("/api/status").json()["mode"] == "manual")
    return shared


def untouched(service):
    settings = service.supervisor.settings
    return (settings.mode, settings.setpoints, settings.outputs) == ("manual", {"target": 45}, {"Q1": 0})


def health(service):
    reply = service.http.get("/healthz")
    return reply.status_code, reply.json()["state"]


def test_a_client_changes_modes_setpoints_and_outputs(service, board):
    client = ServiceClient(service.path)
    assert client.setpoints({"target": 40})["setpoints"] == client.status()["setpoints"] == {"target": 40}
    assert client.mode("manual", {"Q1": 75})["manual"] == {"Q1": 75}
    until(lambda: board.outputs == {"Q1": 75})
    assert client.stop()["outputs"] == board.outputs == {"Q1": 0}
    assert health(service) == (200, "paused")
    with pytest.raises(InputError, match="change it to manual"):
        client.mode("learn", {"Q1": 75})
    until(lambda: any(it["message"] == "target = 40" for it in service.logged))


@pytest.mark.parametrize("authorization", [None, "Bearer", "Bearer wrong", "Bearer é".encode(), "Basic {}"])
def test_every_change_needs_the_token(service, authorization):
    if isinstance(authorization, str):
        authorization = authorization.format(service.token)
    for name, body in CHANGES.items():
        headers = {"Authorization": authorization} if authorization else {}
        assert service.http.post(f"/api/{name}", json=body, headers=headers).status_code == 401
    assert untouched(service)


def test_a_foreign_host_or_origin_is_refused_even_with_the_token(service):
    for header in (
        {"Host": "example.org"},
        {"Host": "127.0.0.1.example.org"},
        {"Host": "localhost:80@example.org"},
        {"Origin": "http://example.org"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
    ):
        assert service.http.get("/api/status", headers=header).status_code == 403
        assert service.http.post("/api/stop", headers=header | service.signed).status_code == 403
    assert untouched(service)
    tunnelled = {"Host": "localhost:9000", "Origin": "http://localhost:9000"}
    assert service.http.get("/", headers=tunnelled).status_code == 200


def test_a_bad_value_gets_a_4xx_and_changes_nothing(service):
    numbers = ["NaN", "Infinity", "1e999", "9" * 400, "-1", "56", '"40"', "true", "null", "[40]"]
    bodies = [("setpoints", f'{{"target": {it}}}') for it in numbers] + [
        ("outputs", f'{{"Q1": {it}}}') for it in numbers
    ]
    bodies += [
        ("setpoints", it) for it in ("", "{", "[]", "[" * 9000, '{"target": 40, "T1": 1}', b"\xff", '{"\\ud800": 1}')
    ]
    bodies += [("mode", it) for it in ('{"mode": "off"}', '{"mode": 1}', "{}", '{"mode": "hold", "speed": 1}')]
    for name, body in bodies:
        reply = service.http.post(f"/api/{name}", content=body, headers=service.signed)
        assert reply.status_code == 422 and reply.json()["error"], body
    assert untouched(service)


def test_requests_are_capped(service):
    padded = b'{"target": 40}' + b" " * 20_000
    assert service.http.post("/api/setpoints", content=padded, headers=service.signed).status_code == 413
    assert service.http.post("/api/setpoints", content=iter([padded]), headers=service.signed).status_code == 411
    assert service.http.get("/", headers={"Padding": "x" * 17_000}).status_code in (400, 431)
    assert service.http.get("/static/..%2Fapp.py").status_code == 404
    assert untouched(service)


def test_idle_clients_are_displaced_and_cannot_lock_out_a_stop(service):
    with contextlib.ExitStack() as stack:
        address = service.front.address
        idle = [stack.enter_context(socket.create_connection(address, 60)) for _ in range(MOST_CLIENTS + 20)]
        idle[-1].sendall(b"GET /static/plotly.js HTTP/1.1\r\nHost: localhost\r\n\r\n" * 20)  # and never reads
        assert ServiceClient(service.path).stop()["mode"] == "paused"
        with contextlib.suppress(ConnectionResetError):
            assert idle[0].recv(1) == b""


def test_metrics_pass_promtool_and_keep_names_as_text(service):
    text = until(lambda: "qloop_reading{" in (it := service.http.get("/metrics").text) and it)
    families = {it.name: it.samples for it in text_string_to_metric_families(text)}
    assert families["qloop_reading"][0].labels == {"sensor": "T1", "unit": ODD}
    assert families["qloop_info"][0].labels["rig"] == ODD and "forged" not in families
    assert families["qloop_setpoint"][0].value == 45
    subprocess.run([require("promtool", "prometheus"), "check", "metrics"], input=text.encode(), check=True)


def test_health_fails_while_disconnected(service, board):
    board.faults.stall = True
    until(lambda: health(service) == (503, "disconnected"))
    assert service.http.get("/api/status").json()["outputs"] == {"Q1": None}
    board.faults.stall = False
    until(lambda: health(service) == (200, "running"))


def test_health_fails_while_tripped_and_clear_finds_the_service(service, board):
    board.faults.nan = 1
    until(lambda: health(service) == (503, "tripped"))
    assert service.http.get("/api/status").json()["readings"] == {"T1": None}
    board.faults.nan = 0
    assert "false readings" in clear(service.path)
    until(lambda: health(service) == (200, "running"))
    assert clear(service.path) is None


def test_health_fails_while_stalled(service, monkeypatch):
    monkeypatch.setattr(vitals, "STALL", 0.7)
    until(lambda: service.supervisor.loop.ticks)
    service.supervisor.loop.post((release := threading.Event()).wait)
    until(lambda: health(service) == (503, "stalled"))
    release.set()
    until(lambda: health(service) == (200, "running"))


@pytest.mark.skipif(sys.platform != "linux", reason="it looks in /proc")
def test_the_http_process_does_not_keep_its_line_on_standard_input(service):
    """On Windows, importing numpy would wait for the thread that reads it."""
    assert os.readlink(f"/proc/{service.front.process.pid}/fd/0") == os.devnull


def test_a_span_that_makes_no_sense_is_refused_or_empty(service):
    for query in ("start=nan", "last=0", "clock=sun", "stop=soon", "lasts=5"):
        assert service.http.get(f"/api/history?{query}").status_code == 422
    for query in ("start=5&stop=1", "start=1e300", "stop=-1e300"):
        assert service.http.get(f"/api/history?{query}").json()["first"] == []


def test_a_second_service_is_refused_the_run(service):
    with pytest.raises(InputError, match="in use by another qloop"):
        Service(RIG, service.path, sim=True, http="127.0.0.1:0")


@pytest.mark.long
def test_a_dead_http_process_is_replaced_while_control_goes_on(service):
    loop = service.supervisor.loop
    service.front.process.kill()
    until(lambda: any(it["event"] == "http" for it in service.logged))
    assert ServiceClient(service.path).status()["mode"] == "manual"
    assert service.supervisor.loop is loop


@pytest.mark.parametrize(
    "options", [{"hosts": ["lab.example"]}, pytest.param({"http": "0.0.0.0:0"}, marks=pytest.mark.long)]
)
def test_beyond_loopback_even_looking_needs_the_token(tmp_path, options):
    with serving(served_heater(), tmp_path, sim=True, **options) as service:
        for path in ("/", "/api/status", "/api/rig", "/api/history", "/healthz", "/metrics"):
            assert service.http.get(path).status_code == 401
            assert service.http.get(path, headers=service.signed).status_code == 200
        named = service.http.get("/healthz", headers=service.signed | {"Host": "lab.example"})
        assert named.status_code == (200 if "hosts" in options else 403)
        assert ServiceClient(service.url, tmp_path / "token").status()["healthy"]
    with pytest.raises(DeviceError, match="not being served"):
        ServiceClient(tmp_path)
    with pytest.raises(httpx.ConnectError):
        httpx.get(service.url, trust_env=False)


def test_the_token_is_private_and_lasts_unless_others_could_read_it(tmp_path):
    first, file = Token(tmp_path).text, tmp_path / "token"
    assert file.stat().st_mode & 0o777 == 0o600 and Token(tmp_path).text == first
    file.chmod(0o644)
    assert Token(tmp_path).text == file.read_text().strip() != first
    assert file.stat().st_mode & 0o777 == 0o600


def test_an_address_with_no_host_is_loopback():
    assert Address.parse("80") == Address.parse(":80") == ("127.0.0.1", 80)
    assert Address.parse("[::]:80").url == "http://[::1]:80"
    for text in ("", "localhost", "a:b", "a:65536", "http://a:1", "::1:80"):
        with pytest.raises(InputError, match="HOST:PORT"):
            Address.parse(text)
