"""Listening, with a cap on clients."""

import asyncio
import contextlib
import logging
import os
import socket
import time

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from qloop.controller.service.access import Address, is_loopback
from qloop.controller.service.web.app import make_app
from qloop.controller.service.web.guard import LARGEST, Guard
from qloop.controller.service.web.line import Line

MOST_CLIENTS = 100
NICENESS = 5


class Capped(H11Protocol):
    """A client too many displaces the one that has been silent longest, so that idlers cannot lock out a stop."""

    heard = 0.0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        others = [it for it in self.connections if isinstance(it, Capped) and not it.transport.is_closing()]
        if len(others) >= MOST_CLIENTS:
            min(others, key=lambda it: it.heard).transport.abort()
        self.heard = time.monotonic()
        super().connection_made(transport)

    def data_received(self, data: bytes) -> None:
        self.heard = time.monotonic()
        super().data_received(data)


class Complaints(logging.Handler):
    """Passes the server's own errors on to the service's log."""

    def __init__(self, line: Line) -> None:
        super().__init__(logging.ERROR)
        self._line = line

    def emit(self, record: logging.LogRecord) -> None:
        self._line.post("complain", message=self.format(record)[-900:])


def run(line: Line) -> None:
    address, setup = line.order.result()
    try:
        family, *_, where = socket.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(where, family=family)
    except (OSError, UnicodeError) as error:
        line.channel.send("refused", getattr(error, "errno", None) or 0)
        return
    bound = Address(*listener.getsockname()[:2])
    private = not is_loopback(bound.host) or bool(setup["hosts"])
    own = [] if is_loopback(bound.host) else [address.host, socket.gethostname(), f"{socket.gethostname()}.local"]
    app = Guard(make_app(line, setup), setup["token"], private, [*own, *setup["hosts"]])
    config = uvicorn.Config(
        app,
        http=Capped,
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        backlog=MOST_CLIENTS,
        timeout_graceful_shutdown=1,
        h11_max_incomplete_event_size=LARGEST,
    )
    config.load()
    logging.getLogger().addHandler(Complaints(line))
    line.channel.send("listening", bound)
    with contextlib.suppress(AttributeError, OSError):  # Windows has no such call
        os.nice(NICENESS)
    uvicorn.Server(config).run([listener])
