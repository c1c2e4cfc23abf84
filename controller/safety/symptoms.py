"""Four ways in which a sensor fails to answer. None uses a model, so no refit can explain a fault away.

Effort runs from 0, the safe output, to 1. Distances are shares of the sensor's range, and times are ticks.
"""

from dataclasses import dataclass, field

HARD, FIRM, IDLE = 0.7, 0.5, 0.15
CLIMB = 6  # ticks of steady rise, after which a reading cannot stop dead
SCALES = (3, 9, 27, 81, 243)  # over which effort is averaged, to compare one moment's drive with another's
_AVERAGES = [(2 * k, scale) for k, scale in enumerate(SCALES)]
STAIRS = 40  # heights at which the drive that reached them is remembered


@dataclass
class Habits:
    """What has been seen of a healthy device. It is kept with the run."""

    answered: bool = False
    spent: float = 0.0  # effort with no answer yet, however often the link or the run was broken off
    direction: int = 0  # which way effort moves the reading, once that is clear
    delay: int = 0  # how long an answer may take
    low: float = 1e300
    high: float = -1e300
    drives: dict[str, list[float]] = field(default_factory=dict)  # by stair: the least drive that has reached it


@dataclass(slots=True)
class Moment:
    """One tick, as the symptoms see it. Heights count in the direction of effort, from the lowest ever seen."""

    effort: float = 0.0
    recent: float = 0.0  # effort, averaged over a few ticks
    usual: float = 0.0  # and over a window
    idle: int = 0  # how long the recent effort has been next to nothing
    level: float = 0.0  # the reading, smoothed
    step: float = 0.0  # of the raw reading
    height: float = 0.0
    gained: float = 0.0  # height since the watch began
    moved: float = 0.0  # the least change that is not noise
    window: float = 0.0  # the time that an answer is given


class Dead:
    """It has never moved, though much effort has gone in."""

    meaning = "it has not moved"

    def __init__(self, habits: Habits, patience: int) -> None:
        self._habits, self._patience = habits, patience
        self._ticks, self._from = 0, 0.0

    def shows(self, now: Moment) -> bool:
        if self._habits.answered:
            return False
        if not self._ticks:
            self._from = now.level
        self._ticks += bool(self._ticks or now.effort)
        self._habits.spent += now.effort * (now.effort >= FIRM)  # less may lie in a dead zone
        if abs(now.level - self._from) > now.moved:
            self._habits.answered, self._habits.delay = True, min(self._ticks, self._patience)
        elif self._habits.spent > self._patience:
            self._habits.spent = 0.0  # once the trip is cleared, the device has a fresh chance
            return True
        return False


class Frozen:
    """It repeats one value exactly, though the effort has risen or it was climbing fast a moment before."""

    meaning = "it is stuck at one value"

    def __init__(self, habits: Habits) -> None:
        self._habits = habits
        self._held, self._strain, self._repeats, self._climbed = 0.0, 0.0, 0, 0
        self._unbraked = False  # it stopped in mid-climb, and the effort has been hard ever since

    def shows(self, now: Moment) -> bool:
        lately = max(now.recent, now.usual)
        if now.step:
            self._held, self._strain, self._repeats, self._unbraked = lately, 0.0, 0, self._climbed >= CLIMB
        else:
            self._held, self._unbraked = min(self._held, lately), self._unbraked and now.effort > HARD
            self._strain = max(0.0, self._strain + now.effort - (IDLE if self._unbraked else self._held) - IDLE)
            self._repeats = self._repeats + (now.effort > FIRM) if self._strain else 0
        self._climbed = self._climbed + 1 if now.step * self._habits.direction > now.moved / 2 else 0
        return now.effort > FIRM and self._repeats > now.window and self._strain > 0.3 * now.window


class Fallen:
    """It began to fall with no easing of the effort, and hard effort does not bring it back."""

    meaning = "it keeps falling away"

    def __init__(self, share: float) -> None:
        self._share = share
        self._top = self._trough = self._stalled_at = self._needed = 0.0
        self._stalled, self._grace = 0, 0.0

    def shows(self, now: Moment) -> bool:
        hard = now.effort > min(max(HARD, self._needed + 0.1), 0.95)
        if now.height >= self._top:
            self._top, self._needed = now.height, now.usual
        elif now.recent < max(self._needed - 2 * IDLE, IDLE):  # it was let down, which is no fault
            self._top = now.height
        elif not hard:
            self._top += (now.height - self._top) / now.window
            self._needed += (now.effort - self._needed) / (4 * now.window)
        # After a long rest a lagging device takes a while to turn round.
        self._grace = 4 * now.window if now.idle > now.window / 2 and now.height > 5 * now.moved else self._grace - 1
        lost = self._top - now.height
        answering = now.height > self._trough + now.moved or lost < now.moved / 2
        if answering or (not self._stalled and now.usual < self._needed - IDLE) or self._grace > 0:
            self._stalled = 0
        else:
            self._stalled = max(0, min(self._stalled + (1 if hard else -2), int(2 * now.window)))
        self._trough = min(self._trough, now.height) if self._stalled else now.height
        self._stalled_at = self._stalled_at if self._stalled else now.height
        sinking = self._stalled_at - now.height > 2 * now.moved
        # A device with no effort to spare sinks with its gain, and that is drift.
        share = 0.45 if self._needed > 0.9 else self._share
        return hard and sinking and self._stalled > now.window and lost > max(share * self._top, 3 * now.moved)


class Outdriven:
    """It lies low and is not rising, under a drive that, on every time scale, once took it over twice as high."""

    meaning = "it stays far below where less effort once took it"

    def __init__(self, habits: Habits) -> None:
        self._habits = habits
        self._drive = [0.0] * (2 * len(SCALES))  # each average, and the average of that, which stands for lags
        self._trough, self._ticks, self._stair = 0.0, 0, 0

    def shows(self, now: Moment) -> bool:
        drive, drives = self._drive, self._habits.drives
        for k, scale in _AVERAGES:
            drive[k] = once = drive[k] + (now.effort - drive[k]) / scale
            drive[k + 1] += (once - drive[k + 1]) / scale
        stair = int(STAIRS * now.gained)
        rising, self._stair = stair > self._stair and now.recent > 2 * IDLE, stair
        if rising and 3 <= stair <= 2 * STAIRS and sum(drive) < sum(drives.get(str(stair), [1e9])):
            drives[str(stair)] = drive.copy()
        least = STAIRS * max(now.height / 0.45, 5 * now.moved)
        outdone = (
            now.recent > 2 * IDLE
            and least < STAIRS * (self._habits.high - self._habits.low)
            and any(
                int(stair) > least and all(ours >= 0.95 * theirs for ours, theirs in zip(drive, then, strict=True))
                for stair, then in drives.items()
            )
        )
        self._ticks = self._ticks + outdone if now.height < self._trough + now.moved else 0  # short pulses add up
        self._trough = min(self._trough, now.height) if self._ticks else now.height
        return outdone and self._ticks > now.window / 2
