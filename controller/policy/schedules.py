"""A run's schedules: where each stands, and what an operator can do to them."""

import math
import threading
import time
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from qloop.controller.policy.follower import Follower
from qloop.controller.rig.load import load_rig, scheduled
from qloop.controller.rig.schema import Rig, Setpoint
from qloop.controller.rig.setpoints import check_setpoints
from qloop.drivers.errors import InputError, suggest


class Schedules:
    """They outlive any one loop. Any thread may ask for the state or make a change, which counts from the next tick.

    A change that is refused raises `InputError` and leaves all as it was.
    """

    def __init__(self, rig: Rig) -> None:
        self.rig = rig
        self.followers = {name: Follower(rig, name, it) for name, it in rig.setpoints.items() if it.schedule}
        self.clock: Callable[[], float] | None = None  # seconds since 1970; None where time is a simulator's
        self.idle = False  # set while ticks go by with the device out of control; a programme then stands still
        self.announce: Callable[[str, str], None] = lambda kind, message: None
        self.keep: Callable[..., None] | None = None  # takes facts for the run, by keyword
        self.watch: Callable[[Sequence[float]], None] = lambda readings: None  # shown each tick's believed readings
        self.on_end: Callable[[], None] = lambda: None  # called when the last programme has ended
        self.on_first: Callable[[], None] = lambda: None  # called when a setpoint that had no schedule gets one
        self._lock = threading.RLock()
        self._due: float | None = None  # the device's time at this loop's last tick
        self._wall: float | None = None  # when the last tick was, of any loop
        self._noted: dict[str, str] = {}

    def state(self) -> dict[str, dict[str, Any]]:
        """Plain data for each setpoint that has a schedule."""
        with self._lock:
            return {name: follower.state() for name, follower in self.followers.items()}

    def remaining(self) -> int:
        """The periods until every programme that has an end has reached it, if nothing waits."""
        going = (it for it in self.followers.values() if it.programme and it.held is None)
        going = (it for it in going if not (it.schedule.repeat or it.finished))
        return max(
            (math.ceil((it.schedule.seconds[-1] - it.position) / self.rig.period) or 1 for it in going), default=0
        )

    def replace(
        self, name: str, schedule: Sequence[Sequence[Any]] | str | bytes, keep_place: bool = False, **keys: Any
    ) -> None:
        """Begin another schedule: points, or the contents of a CSV file. `keys` are ramp, repeat, within and timezone.

        With `keep_place` it is an edit of the one that is running, and goes on from as far as that has come.
        """
        if name not in self.rig.setpoints:
            raise InputError(f"unknown setpoint {name!r:.40}; {suggest(name, self.rig.setpoints)}")
        follower = Follower(self.rig, name, scheduled(self.rig, name, schedule, keys))
        with self._lock:
            if keep_place and (old := self.followers.get(name)) and old.schedule.kind == follower.schedule.kind:
                follower.restore(old.to_data())
            follower.move(0.0, math.nan, self._now())
            self.followers = self.followers | {name: follower}
            self._keep_points()
            self._changed(name, f"has a new schedule of {len(follower.schedule.points):,} point(s)")
        self.on_first()

    def pause(self, name: str, value: float | None = None) -> None:
        """Hold the setpoint where it is, or at a value, until `resume`. Only the calendar goes on meanwhile."""
        if value is not None:
            check_setpoints(self.rig, {name: value})
        with self._lock:
            follower = self._follower(name)
            if (value := follower.value if value is None else float(value)) != follower.held:
                follower.held = follower.value = value
                self._changed(name, f"is held at {value:g}, and its schedule is paused")

    def resume(self, name: str) -> None:
        with self._lock:
            follower = self._follower(name)
            follower.held = None
            follower.move(0.0, math.nan, self._now())
            self._changed(name, "follows its schedule again")

    def skip(self, name: str) -> None:
        """End a wait, or else go to the next point."""
        with self._lock:
            self._follower(name).skip()
            self._changed(name, "has skipped ahead in its schedule")

    def restart(self, name: str) -> None:
        with self._lock:
            follower = self._follower(name)
            follower.restart()
            follower.move(0.0, math.nan, self._now())
            self._changed(name, "begins its schedule again")

    def attach(self, clock: Callable[[], float] | None) -> None:
        """A new loop takes over."""
        with self._lock:
            self.clock, self._due = clock, None
            for follower in self.followers.values():
                follower.move(0.0, math.nan, self._now())

    def rewind(self) -> None:
        """An episode begins, and with it every schedule that is neither paused nor the calendar's."""
        with self._lock:
            self._due = self._wall = None
            for follower in self.followers.values():
                if follower.held is None and not (follower.by_calendar and self.clock):
                    follower.restart()

    def move(self, due: float, readings: Sequence[float]) -> None:
        """A tick, at this time of the device's. `readings` begin with those of the last tick, if it was believed."""
        with self._lock:
            now = self._now()
            periods = 0 if self._due is None else round((due - self._due) / self.rig.period)
            outage = now - self._wall if self._due is None and now is not None and self._wall is not None else None
            self._due, self._wall = due, now
            for name, follower in self.followers.items():
                if outage is not None or (self.idle and follower.programme):
                    follower.interrupted(outage or 0.0)
                if not (self.idle and follower.programme):
                    follower.tick(periods, readings, now)
                    if self.keep:
                        self._note(name, follower)
            if not self.idle:
                self._keep_places()
        if readings:
            self.watch(readings)

    def restore(self, facts: Mapping[str, Any]) -> None:
        """Go on from where a run's facts say. An operator's schedule stands until the rig's own is edited."""
        places = facts.get("schedule_places", {})
        self._wall = places.get("wall")
        for name, kept in facts.get("schedules", {}).items():
            if name not in self.rig.setpoints:
                continue
            before = Setpoint.model_validate(kept["running"])
            if kept["replaced"] and kept["rig"] == _digest(self.rig.setpoints[name]):
                try:
                    self.rig.check_schedule(name, before)
                    self.followers[name] = Follower(self.rig, name, before)
                except ValueError as error:
                    self.announce("schedule", f"the schedule that {name} was given no longer suits the rig: {error}")
                    continue
            if (follower := self.followers.get(name)) and (place := places.get("of", {}).get(name)):
                if _same_so_far(before, follower.setpoint, place["seconds"]):
                    follower.restore(place)
                else:
                    self.announce("schedule", f"the schedule of {name} has changed, and begins from its start")
        if self.followers or facts.get("schedules"):
            self._keep_points()
            self._keep_places()

    def _now(self) -> float | None:
        return self.clock() if self.clock else None

    def _follower(self, name: str) -> Follower:
        if name not in self.followers:
            cure = suggest(name, self.followers) if self.followers else "give it one first"
            raise InputError(f"{name!r:.40} has no schedule; {cure}")
        return self.followers[name]

    def _note(self, name: str, follower: Follower) -> None:
        news = "waits for the reading to arrive" if follower.waiting else "has ended" if follower.finished else ""
        if news != self._noted.get(name, ""):
            self._noted[name] = news
            self.announce("schedule", f"the schedule of {name} {news or 'goes on'}, at {follower.value:g}")
            if follower.finished and follower.programme and not self.remaining():
                self.on_end()

    def _changed(self, name: str, news: str) -> None:
        self.announce("schedule", f"{name} {news}")
        self._keep_places()

    def _keep_points(self) -> None:
        if self.keep:
            kept = {}
            for name, follower in self.followers.items():
                own, running = self.rig.setpoints[name], follower.setpoint
                data = running.model_dump(mode="json", exclude_defaults=True)
                kept[name] = {"running": data, "replaced": running is not own, "rig": _digest(own)}
            self.keep(schedules=kept)

    def _keep_places(self) -> None:
        if self.keep:
            self.keep(schedule_places={"wall": self._wall, "of": {n: it.to_data() for n, it in self.followers.items()}})


def calendar(simulated: bool) -> Callable[[], float] | None:
    return None if simulated else time.time


def rig_in_force(rig: Rig, facts: Mapping[str, Any]) -> Rig:
    """A run's rig, with any schedule that an operator has put in place of its own."""
    kept = facts.get("schedules", {})
    return load_rig(rig, {f"setpoints.{name}": it["running"] for name, it in kept.items() if it["replaced"]})


def _digest(setpoint: Setpoint) -> int:
    return zlib.crc32(setpoint.model_dump_json(exclude_defaults=True).encode())


def _same_so_far(before: Setpoint, after: Setpoint, seconds: float) -> bool:
    """Whether an edit leaves the place in a schedule its meaning: a cycle keeps its length, a programme its past."""
    old, new = before.timetable, after.timetable
    assert old and new
    if old.kind != new.kind or old.repeat != new.repeat:
        return False
    if old.repeat or old.kind == "dated" or old == new:
        return True
    past = [
        [(at, value) for at, value in zip(it.seconds, it.values, strict=True) if at <= seconds] for it in (old, new)
    ]
    return old.ramp == new.ramp and past[0] == past[1]
