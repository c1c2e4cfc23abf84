"""Calling a service."""

import base64
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import httpx

from qloop.controller.service import LARGEST_SCHEDULE
from qloop.controller.service.access import TOKEN, read_token
from qloop.controller.store.reader import RunPath, RunReader
from qloop.controller.store.status import clear_trip
from qloop.controller.store.writer import in_use
from qloop.drivers.errors import DeviceError, InputError

TIMEOUT = 15.0


def served_at(run: RunPath) -> str | None:
    """The address of the service that has this run open, if one has."""
    with RunReader(run) as reader:
        address: str | None = reader.facts.get("address")
    return address if address and in_use(run) else None


def clear(run: RunPath) -> str | None:
    """Unlatch a run's trip, through its service if it has one. Returns what it was, or None if there was none."""
    cleared: str | None = ServiceClient(run).clear()["cleared"] if served_at(run) else clear_trip(run)
    return cleared


class ServiceClient:
    """The service of a run on this machine, or the one at a URL. Each call returns its status afterwards."""

    def __init__(self, service: RunPath, token_file: RunPath | None = None) -> None:
        if os.fspath(service).startswith(("http://", "https://")):
            self.url = os.fspath(service).rstrip("/")
        elif address := served_at(service):
            self.url, token_file = address, token_file or Path(service, TOKEN)
        else:
            raise DeviceError(f"{service} is not being served; start it with `qloop serve RIG --out {service}`")
        self._token = read_token(Path(token_file)) if token_file else None

    @property
    def link(self) -> str:
        """The page's address, with the token that unlocks its controls."""
        return f"{self.url}/#token={self._token}" if self._token else f"{self.url}/"

    def status(self) -> dict[str, Any]:
        return self._call("GET", "status")

    def mode(self, mode: str, outputs: Mapping[str, float] | None = None) -> dict[str, Any]:
        """learn, hold, manual (which alone takes `outputs`) or paused."""
        return self._call("POST", "mode", {"mode": mode, "outputs": dict(outputs or {})})

    def setpoints(self, values: Mapping[str, float]) -> dict[str, Any]:
        return self._call("POST", "setpoints", dict(values))

    def schedule(self, name: str, schedule: Sequence[Sequence[Any]] | RunPath, **keys: Any) -> dict[str, Any]:
        """Give a setpoint another schedule: points, or a file's path.

        `keys` are the rig file's ramp, repeat, within and timezone; and keep_place, to go on from where the old one is.
        """
        given = (
            {"file": _encoded(Path(schedule))} if isinstance(schedule, str | os.PathLike) else {"schedule": schedule}
        )
        return self._call("POST", f"schedules/{quote(name, safe='')}", given | keys)

    def steer(self, name: str, action: str) -> dict[str, Any]:
        """Pause, resume, skip or restart a setpoint's schedule."""
        return self._call("POST", f"schedules/{quote(name, safe='')}/{quote(action, safe='')}")

    def stop(self) -> dict[str, Any]:
        """Make the outputs safe now, and stay paused."""
        return self._call("POST", "stop")

    def clear(self) -> dict[str, Any]:
        return self._call("POST", "clear")

    def _call(self, method: str, name: str, body: object = None) -> dict[str, Any]:
        headers = {"Authorization": f"Bearer {self._token}"} if self._token else {}
        try:  # no proxy of the environment's gets to see the token
            reply = httpx.request(
                method, f"{self.url}/api/{name}", json=body, headers=headers, timeout=TIMEOUT, trust_env=False
            )
        except httpx.HTTPError as error:
            raise DeviceError(f"the service at {self.url} does not answer ({error}); check that it runs") from None
        except (httpx.InvalidURL, ValueError) as error:
            raise InputError(f"cannot call {self.url}: {error}") from None
        try:
            answer: dict[str, Any] = reply.json()
            said = answer["state" if reply.is_success else "error"]
        except (ValueError, KeyError, TypeError):
            raise DeviceError(f"{self.url} is not a qloop service: it answered {reply.status_code}") from None
        if not reply.is_success:
            raise (InputError if reply.is_client_error else DeviceError)(said)
        return answer


def _encoded(file: Path) -> str:
    most = LARGEST_SCHEDULE // 2  # which leaves room for the encoding
    try:
        with file.open("rb") as opened:
            data = opened.read(most + 1)
    except OSError as error:
        raise InputError(f"{file}: cannot read the schedule: {error.strerror}") from None
    if len(data) > most:
        raise InputError(f"{file}: a schedule that is sent to a service is at most {most:,} bytes")
    return base64.b64encode(data).decode()
