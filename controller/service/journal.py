"""The service's log. A thread of its own writes it, so a reader that is stuck never holds up the loop."""

import contextlib
import json
import os
import queue
import threading
from collections import Counter, deque
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from qloop.controller.store.reader import Event, RunReader
from qloop.controller.store.writer import RunWriter

RECENT = 40
LEVELS = dict.fromkeys(("trip", "disk", "link", "stalled", "http"), "error") | dict.fromkeys(
    ("limit", "false reading", "glitch", "overrun", "planner", "rollback", "drift", "token", "ramp", "sensor check"),
    "warning",
)

Entry = dict[str, Any]


def to_stderr(entry: Entry) -> None:
    """One line of JSON, in ASCII, so that no text from a rig or a board can start another or steer a terminal."""
    with contextlib.suppress(OSError):
        os.write(2, json.dumps(entry).encode() + b"\n")


class Journal:
    """Follows a run's events: keeps the `recent` and the `last` of each kind, `counts` them, and `log`s each."""

    def __init__(self, store: RunWriter, log: Callable[[Entry], None]) -> None:
        self._log = log
        self._waiting: queue.Queue[Entry | None] = queue.Queue(1000)
        self.counts = Counter(store.facts["counts"])
        with RunReader(store.path) as reader:
            self.recent = deque(map(_entry, reader.events(RECENT)), maxlen=RECENT)
            self.last = {it.kind: it for it in reader.events(1, ("trip",))}  # a trip outlasts a restart
        store.on_event = self._add
        self._thread = threading.Thread(target=self._work, name="qloop-journal", daemon=True)
        self._thread.start()

    def remind(self, event: Event) -> None:
        """Log something that is no new event."""
        self._offer(_entry(event))

    def close(self) -> None:
        self._offer(None)
        self._thread.join(1.0)

    def _add(self, event: Event) -> None:
        self.counts[event.kind] += 1
        self.last[event.kind] = event
        self.recent.append(entry := _entry(event))
        self._offer(entry)

    def _offer(self, entry: Entry | None) -> None:
        with contextlib.suppress(queue.Full):  # the run has every event anyway
            self._waiting.put_nowait(entry)

    def _work(self) -> None:
        for entry in iter(self._waiting.get, None):
            self._log(entry)


def _entry(event: Event) -> Entry:
    when = datetime.fromtimestamp(event.wall, UTC).isoformat(timespec="milliseconds")
    level = LEVELS.get(event.kind, "info")
    return {"time": when, "level": level, "event": event.kind, "message": event.message, "row": event.row}
