"""The service, put together."""

import math
import os
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from qloop.controller.rig.load import RigSource, load_rig
from qloop.controller.rig.periods import ticks
from qloop.controller.rig.schema import Rig
from qloop.controller.runtime.host import awake, punctual
from qloop.controller.runtime.run import default_folder
from qloop.controller.runtime.session import Session
from qloop.controller.runtime.signals import stopped_by_signals
from qloop.controller.service.access import DEFAULT_ADDRESS, TOKEN, Address, Token
from qloop.controller.service.connection import Connection
from qloop.controller.service.front import Front, Handlers
from qloop.controller.service.journal import Entry, Journal, to_stderr
from qloop.controller.service.lookout import Lookout
from qloop.controller.service.scheduling import preview, written
from qloop.controller.service.settings import Settings
from qloop.controller.service.state import describe_rig, describe_state
from qloop.controller.service.supervisor import Supervisor
from qloop.controller.service.systemd import notify
from qloop.controller.store.reader import Event, RunPath, RunReader
from qloop.controller.store.schema import DATABASE
from qloop.drivers.closing import Closing
from qloop.drivers.errors import InputError

PULSE = 0.5  # seconds between looks at the loop
REMIND_EVERY = 60.0


class Service(Closing):
    """A run that is open and listening at `url`. `run` controls the device until another thread calls `stop`.

    `speed` is the multiple of real time at which a simulator runs, which may be `math.inf`. `keep` is the retention,
    in seconds of device time. `hosts` are more names by which clients may call it. `log` is given each event.
    """

    def __init__(
        self,
        rig: RigSource,
        out: RunPath | None = None,
        *,
        sim: bool = False,
        port: str | None = None,
        http: str = DEFAULT_ADDRESS,
        speed: float | None = None,
        keep: float | None = None,
        hosts: Sequence[str] = (),
        seed: int = 0,
        log: Callable[[Entry], None] = to_stderr,
    ) -> None:
        rig = load_rig(rig)
        self.path = Path(default_folder(rig) if out is None else out)
        connection = Connection(rig, sim, port, speed, lambda text: store.event("simulator", text))
        check_servable(rig, self.path, keep)
        self._ended = threading.Event()
        with ExitStack() as stack:
            self.front = Front(Address.parse(http))
            stack.callback(self.front.close)
            last = stack.enter_context(ExitStack())
            session = stack.enter_context(Session(rig, self.path, seed))
            store = session.store
            store.keep_rows = None if keep is None else ticks(keep, rig.period)
            self._journal = Journal(store, log)
            last.callback(self._journal.close)
            self.supervisor = Supervisor(session, connection)
            self._token = Token(self.path)
            if self._token.replaced:
                store.event("token", f"{self.path / TOKEN} was damaged or open to others, and has been replaced")
            self._listen(rig, hosts)
            stack.callback(self.front.close)  # no change is taken once the run is closing
            self.url, self.token = self.front.address.url, self._token.text
            store.put(address=self.url)
            stack.callback(store.put, address=None)
            store.event("started", f"listening on {self.front.address}; the mode is {self.supervisor.settings.mode}")
            store.flush()
            self._stack = stack.pop_all()

    def run(self) -> None:
        threading.Thread(target=self._monitor, name="qloop-monitor", daemon=True).start()
        try:
            self.supervisor.run()
            self.supervisor.store.event("stopped", "the service was told to end")
        finally:
            self._ended.set()

    def stop(self) -> None:
        self.supervisor.stop()

    def status(self) -> dict[str, Any]:
        return describe_state(self.supervisor, self._journal)

    def close(self) -> None:
        self._stack.close()

    def _listen(self, rig: Rig, hosts: Sequence[str]) -> None:
        def change(**parts: Any) -> dict[str, Any]:
            self.supervisor.change(**parts)
            return self.status()

        def schedule(**parts: Any) -> dict[str, Any]:
            self.supervisor.schedule(**parts)
            return self.status()

        def complain(message: str) -> None:
            self.supervisor.store.event("http", message)

        schedules = self.supervisor.session.schedules
        handlers: Handlers = {
            "status": self.status,
            "change": change,
            "clear": lambda: {"cleared": self.supervisor.clear(), **self.status()},
            "schedule": schedule,
            "written": lambda name: written(schedules, name, self.supervisor.setpoints.get(name)),
            "preview": lambda **parts: preview(schedules, **parts) | {"rows": self.supervisor.store.count},
            "forecast": Lookout(self.supervisor).forecast,
            "complain": complain,
        }
        run = self.path.absolute()
        setup = {"run": run, "rig": describe_rig(rig) | {"run": str(run)}, "pid": os.getpid()}
        self.front.listen(setup | {"token": self._token.text, "hosts": list(hosts)}, handlers, complain)

    def _monitor(self) -> None:
        """Take the loop's pulse. systemd hears from us only while it has one."""
        supervisor, store = self.supervisor, self.supervisor.store
        was_stalled, reminded = False, -math.inf  # the disk may have refused before there was a log to say so
        notify("READY=1")
        while not self._ended.wait(PULSE):
            loop = supervisor.loop
            stalled = supervisor.vitals.stalled(loop)
            if loop and not was_stalled:
                loop.post(supervisor.vitals.beat)
            if not stalled:
                notify("WATCHDOG=1")
            elif not was_stalled:
                store.event("stalled", "the loop has stopped answering")
            was_stalled = stalled
            self._token.save()
            if not (trouble := store.trouble):
                reminded = time.monotonic()
            elif time.monotonic() - reminded > REMIND_EVERY:
                reminded = time.monotonic()
                self._journal.remind(Event(time.time(), store.count, "disk", f"{trouble}; rows lost: {store.lost:,}"))
        notify("STOPPING=1")


def serve(
    rig: RigSource, out: RunPath | None = None, *, ready: Callable[[Service], None] = lambda it: None, **options: Any
) -> None:
    """Run a `Service`, which takes the options, until Ctrl-C or SIGTERM. `ready` is called once it listens."""
    with Service(rig, out, **options) as service, stopped_by_signals(service.stop), ExitStack() as stack:
        ready(service)
        if service.supervisor.connection.hardware:
            stack.enter_context(awake())
        stack.enter_context(punctual())
        service.run()


def check_servable(rig: Rig, run: Path, keep: float | None) -> None:
    """Refuse what is sure to fail, before a folder is made or a unit is written."""
    if keep is not None and not rig.period <= keep < 1e12:
        raise InputError(f"--keep must be at least one period, {rig.period:g} s; leave it out to keep everything")
    stored = {}
    if (run / DATABASE).exists():
        with RunReader(run) as reader:
            stored = reader.facts.get("service", {})
    Settings.resume(rig, stored)
