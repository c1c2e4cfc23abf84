"""A log as samples of a rig's signals, in the rig's units."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from qloop.controller.rig.schema import Rig
from qloop.controller.sources import clock, headings, long_form, values
from qloop.controller.sources.clock import Say
from qloop.controller.sources.headings import Reading
from qloop.controller.sources.resample import COARSEST, Signal, parted
from qloop.controller.tables import cells, times, units
from qloop.controller.tables.cells import Floats, Where
from qloop.controller.tables.sheet import Sheet, open_sheet
from qloop.drivers.errors import InputError, suggest

Rows = NDArray[np.intp]

DROPPED = 0.2  # the largest share of blanks that a logger which works would leave by mistake


class Place(NamedTuple):
    """Where a signal is in a table."""

    column: int
    rows: Rows
    labels: Sequence[str] = ()  # of its series, in long form
    unit: str = ""


def read_samples(rig: Rig, path: Path, how: Reading, say: Say) -> dict[str, Signal]:
    """Every sensor and actuator, and any setpoint that the log has."""
    names = [*rig.names, headings.clock_name(rig)]
    for name in (*how.columns, *how.units):
        if name not in names:
            raise InputError(f"the rig has no signal {name!r}; {suggest(name, names)}")
    kinds = [*([how.columns.get(name, name)] for name in rig.names), long_form.VALUES, long_form.LABELS]
    kinds.append([how.columns[names[-1]]] if names[-1] in how.columns else headings.TIME_HEADINGS)

    def matches(row: list[str]) -> int:
        spelt = {headings.key(it) for cell in row for it in (cell, headings.split(cell)[0])} - {""}
        return sum(any(headings.key(it) in spelt and not it.isdecimal() for it in kind) for kind in kinds)

    return _Table(rig, open_sheet(path, matches, how.sheet), how, say).signals()


class _Table:
    """The wanted columns of a sheet, and where in them each signal is."""

    def __init__(self, rig: Rig, sheet: Sheet, how: Reading, say: Say) -> None:
        self.rig, self.sheet, self.how, self.say = rig, sheet, how, say
        self.clock, self.stated = headings.clock_name(rig), units.stated(sheet.titles)
        own: dict[str, int] = {}
        for name in rig.names:
            if (place := headings.place(sheet, name, how.columns.get(name), [name], [*own.values()])) is not None:
                own[name] = place
        given = how.columns.get(self.clock)
        self.time = [] if how.interval else headings.time_places(sheet, self.clock, given, [*own.values()])
        absent = [name for name in rig.names if name not in own and self._needed(name)]
        self.form = long_form.layout(sheet, self.time, [*own.values()], not absent) if self.time else None
        if absent and not self.form:
            raise headings.missing(sheet, absent[0], how.columns.get(absent[0]))
        # As `qloop export` marks the beginning of an episode.
        self.first = [i for i, it in enumerate(sheet.header) if it in ("first", "_first") and i not in own.values()]
        self.places = self._series(self.form) if self.form else self._columns(own)

    def signals(self) -> dict[str, Signal]:
        numeric = {place.column for place in self.places.values()} | set(self.time[-1:])
        decimal = self.how.decimal or cells.decimal_mark(
            [self.text[it].tolist() for it in numeric], self.sheet.separator
        )
        used = np.flatnonzero(np.bincount(np.concatenate([place.rows for place in self.places.values()])))
        if len(used) < 2:
            raise InputError(f"{self.sheet.path}: the table has fewer than two rows")
        time = np.full(len(self.lines), np.nan)
        time[used] = self._seconds(used, decimal)
        if not self.form:
            used = self._in_order(time, used)
        signals, unread = {}, 0
        for name, place in self.places.items():
            rows = self._in_order(time, place.rows) if self.form else used
            numbers, blank = values.read(self.rig, self._column(name, place, rows), decimal, self.say)
            signal = Signal(time[rows[~blank]], numbers[~blank])
            signals[name] = signal._replace(held=self._is_held(name, signal, float(blank.mean())))
            if name not in self.rig.setpoints:
                unread += np.isnan(signal.values if signals[name].held or blank.mean() > DROPPED else numbers).sum()
        if unread:
            self.say(f"{self.sheet.path}: {unread} cell(s) hold no number, and are left out.")
        return signals

    def _needed(self, name: str) -> bool:
        return name not in self.rig.setpoints or name in self.how.columns

    def _load(self, wanted: Sequence[int]) -> Rows:
        """Read these columns and the time. Returns the rows that have not been cut short."""
        wanted = list(dict.fromkeys([*self.time, *wanted, *self.first]))
        lines, found = self.sheet.columns(wanted)
        if len(lines) < 2:
            raise InputError(f"{self.sheet.path}: the table has fewer than two rows")
        self.lines = np.array(lines)
        self.text = {place: np.array(found.pop(0), dtype=object) for place in wanted}
        # The end of the file or a reset may have cut a line. Then a cell is shorter than any other in its column.
        suspect = np.isin(self.lines + 1, self.sheet.messages)
        suspect[-1] |= not self.sheet.finished
        cut = np.zeros(len(lines), np.bool_)
        for text in self.text.values() if suspect.any() and not suspect.all() else ():
            cut[suspect] |= np.fromiter(map(len, text[suspect]), int) < min(map(len, text[~suspect]))
        if cut.any():
            self.say(f"{self.sheet.path}, line {self.lines[cut][0]}: it seems to be cut short, and is left out.")
        return np.flatnonzero(~cut)

    def _columns(self, own: dict[str, int]) -> dict[str, Place]:
        rows = self._load([*own.values()])
        rows = rows[np.any([self.text[place][rows] != "" for place in own.values()], axis=0)]
        return {name: Place(place, rows) for name, place in own.items()}

    def _series(self, form: long_form.Layout) -> dict[str, Place]:
        specs = {
            name: long_form.column_of(self.sheet, form, self.how.columns.get(name, name)) for name in self.rig.names
        }
        for name in self.rig.sensors.keys() - self.how.columns:
            if (
                measured := f"current_{name.lower()}"
            ) in self.sheet.header:  # a thermostat's "temperature" is its target
                raise InputError(f"{self.sheet.path}: say which is {name}, as in --column {name}={measured}")
        wanted = [*form.labels, form.unit, *(column for column, _ in specs.values())]
        whole = self._load([it for it in wanted if it is not None])
        series, places = long_form.Series(self.sheet, [self.text[it][whole] for it in form.labels]), {}
        for name, (column, spec) in specs.items():
            if column is None:
                if self._needed(name):
                    raise headings.missing(self.sheet, name, self.how.columns.get(name))
                continue
            rows, labels = series.choose(name, spec, self.text[column][whole], self._needed(name))
            if len(rows := whole[rows]):
                beside = set() if form.unit is None else set(self.text[form.unit][rows]) - {""}
                if len(beside) > 1:
                    raise InputError(
                        f"{self.sheet.path}: {name} is in {' and '.join(sorted(beside))}; cut the log in two"
                    )
                places[name] = Place(column, rows, labels, next(iter(beside), ""))
        return places

    def _where(self, column: int, rows: Rows) -> Where:
        return lambda row: f"{self.sheet.path}, line {self.lines[rows[row]]}, {headings.title(self.sheet, column)}"

    def _heading(self, column: int) -> str:
        return self.sheet.header[column] if self.sheet.header else ""

    def _column(self, name: str, place: Place, rows: Rows) -> values.Column:
        written = (headings.split(it)[1] for it in (self._heading(place.column), *place.labels))
        # Home Assistant names each of InfluxDB's measurements after its unit.
        measurement = [it for it in place.labels if it.startswith("°") or it == "%"]
        title = f"series {'+'.join(place.labels)!r}" if place.labels else headings.title(self.sheet, place.column)
        return values.Column(
            name,
            self.text[place.column][rows].tolist(),
            self._where(place.column, rows),
            f"{self.sheet.path}, {title}",
            self.how.units.get(name, ""),
            place.unit or next(filter(None, written), ""),
            measurement or self.stated,
        )

    def _seconds(self, rows: Rows, decimal: str | None) -> Floats:
        if not self.time:
            return np.arange(len(rows), dtype=np.float64) * float(self.how.interval or 0)
        *dates, own = (self.text[place][rows] for place in self.time)
        text, where = (dates[0] + " " + own if dates else own).tolist(), self._where(self.time[-1], rows)
        given, heading = self.how.units.get(self.clock, ""), self._heading(self.time[-1])
        if not times.is_stamp(text):
            stated = clock.unit_in(heading) or next(
                (it for it in self.stated if units.canonical(it) in units.TIMES), ""
            )
            return clock.from_numbers(text, given, stated, decimal, self.rig.period, where, self.say)
        if times.is_short(text):
            return clock.from_short(text, given, heading, self.rig.period, where, self.say)
        return times.stamps(text, where)

    def _in_order(self, time: Floats, rows: Rows) -> Rows:
        """The rows that have a time, oldest first. Moves the time on, in place, wherever the log starts afresh."""
        if not self.time:
            return rows
        text, known = self.text[self.time[-1]], np.flatnonzero(np.isfinite(time[rows]))
        where = self._where(self.time[-1], np.arange(len(time)))
        body = rows[: known[-1] if len(known) > 1 else None]  # what is below the last time is a footer
        for row in body[~np.isfinite(time[body])].tolist():
            if re.search(r"\d", text[row]) or len(known) < 2:
                raise InputError(f"{where(row)}: {text[row]!r} is not a time; write seconds, or 2030-01-31 12:00:00")
        rows = rows[known]
        if (np.diff(time[rows]) < 0).sum() > (np.diff(time[rows]) > 0).sum():
            rows = rows[::-1]
        if self.form and re.search(r":\d\d(\.\d+)?(Z|[-+]\d\d:?\d\d)$", text[rows[0]]):  # no clock was put back
            return rows[np.argsort(time[rows], kind="stable")]
        back = np.diff(time[rows], prepend=-np.inf) < 0
        # A board counts from 0 again when it is reset, and may say so.
        told = np.diff(np.searchsorted(self.sheet.messages, self.lines[rows]), prepend=0) != 0
        counted = headings.key(self._heading(self.time[-1])) in ("millis", "micros")
        for row in rows[back & ~((told | counted) & (not self.form))]:
            raise InputError(f"{where(row)}: the time goes back to {text[row]!r}; sort the log, or cut it in two there")
        if not self.form:
            marked = self.text[self.first[-1]][rows] == "1" if self.first else False
            onward = time[rows] - np.cumsum(np.where(back, np.diff(time[rows], prepend=0), 0))
            time[rows] = parted(self.rig, onward, back | marked)
        return rows

    def _is_held(self, name: str, logged: Signal, blank: float) -> bool:
        """Whether a signal is logged when it changes, rather than sampled."""
        if len(waits := np.diff(logged.time)) < 2:
            return bool(self.form or blank)
        # Changes come regularly too, in a signal that changes at nearly every poll; but they hardly ever repeat.
        repeats = bool((np.diff(logged.values) == 0).mean() > 0.02)
        regular = bool((np.abs(waits - logged.usual) <= logged.usual / 2).mean() > (0.9 if repeats else 0.99))
        if name not in self.rig.sensors:
            return bool(self.form) or blank > 0.5 or (blank > 0 and not repeats)
        if self.form:
            return "last_changed" in self.sheet.header or not regular or logged.usual > COARSEST * self.rig.period
        # In a table of changes, a sensor has blanks only where something else changed.
        return not repeats and (blank > DROPPED or (blank > 0.02 and not regular and self._others_blank(name)))

    def _others_blank(self, name: str) -> bool:
        others = (place for it, place in self.places.items() if it != name)
        return any(np.mean([it.lower() in cells.BLANK for it in self.text[place.column]]) > 0.5 for place in others)
