"""Logs with one signal to a row, as Home Assistant, InfluxDB and Grafana export them.

Some columns are labels, which say whose row it is. A series is all the rows that have the same labels.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from qloop.controller.sources.headings import find, key, split
from qloop.controller.tables.sheet import Sheet
from qloop.drivers.errors import InputError

Cells = NDArray[np.object_]

# Headings. A table with one of the first kind is in long form, whatever else it has.
SURE_LABELS = ("entity_id", "_field", "_measurement", "tags")
LABELS = (
    *SURE_LABELS,
    "domain",
    "series",
    "metric",
    "name",
    "signal",
    "sensor",
    "topic",
    "tag",
    "field",
    "variable",
    "channel",
)
VALUES = ("_value", "state", "value", "val", "reading", "mean", "last", "payload")
UNITS = ("unit", "units", "unit_of_measurement")
_FLUX_OWN = ("", "result", "table", "_start", "_stop", "_time", "_value")


@dataclass(frozen=True)
class Layout:
    labels: list[int]
    value: int | None  # the column that holds the values, unless a signal names another
    unit: int | None


def layout(sheet: Sheet, time: Sequence[int], own: Sequence[int], wide: bool) -> Layout | None:
    """None unless it is in long form. `own` are the columns named after signals; `wide`, that all have one."""

    def headed(names: Sequence[str]) -> list[int]:
        return list(dict.fromkeys(i for name in names for i in find(sheet.header, name) if i not in time))

    if wide and not any(name in sheet.header for name in SURE_LABELS):
        return None
    values, units, labels = headed(VALUES), headed(UNITS), headed(LABELS)
    rest = [i for i in range(sheet.width) if i not in (*time, *own, *values, *units)]
    if "_value" in sheet.header:  # every other column is a tag
        labels = [i for i in rest if sheet.header[i] not in _FLUX_OWN]
    elif "entity_id" not in sheet.header and (labels or values or len(rest) == 2):  # an entity's words are attributes
        labels += [
            i
            for i in rest
            if i not in labels and not sheet.holds_data(i) and any(row[i:] and row[i] for row in sheet.sample)
        ]
    if not values and len(others := [i for i in rest if i not in labels]) == 1:
        values = others
    if not labels or not (values or any(name in sheet.header for name in SURE_LABELS)):
        return None
    return Layout(labels, values[0] if values else None, units[0] if units else None)


def column_of(sheet: Sheet, form: Layout, spec: str) -> tuple[int | None, str]:
    """The column that a signal's name points to, and the rest of the name: climate.hall+current_temperature."""
    marks = "+." if spec.count(".") > 1 else "+"  # sensor.temperature is an entity, and no attribute
    for labels, heading in (("", spec), *(spec.rpartition(mark)[::2] for mark in marks)):
        if found := [i for i in find(sheet.header, heading) if i not in form.labels]:
            return found[0], labels
    return form.value, spec


class Series:
    """The rows of a table, grouped by their labels."""

    def __init__(self, sheet: Sheet, labels: Sequence[Cells]) -> None:
        self._path = sheet.path
        self._codes = np.zeros(len(labels[0]), np.intp)
        for column in labels:
            codes, distinct = pd.factorize(column)
            self._codes = pd.factorize(self._codes * len(distinct) + codes)[0]
        firsts = np.unique(self._codes, return_index=True)[1].tolist()
        # InfluxDB 1 has all its tags in one cell, as room=hall,floor=1.
        self._labels = [[it for column in labels for it in _tags(column[row].strip()) if it] for row in firsts]

    def choose(self, name: str, spec: str, cells: Cells, needed: bool) -> tuple[NDArray[np.intp], list[str]]:
        """The rows and the labels of the one series that has all the labels in `spec`, and anything in `cells`."""
        filled = np.unique(self._codes[cells != ""]).tolist()
        found = self._matching(spec, filled)
        # Home Assistant gives InfluxDB each state as the field "value", beside a field for each attribute.
        found = [code for code in found if "value" in self._labels[code]] or found
        if len({tuple(self._labels[code]) for code in found}) == 1:
            return np.flatnonzero(np.isin(self._codes, found)), self._labels[found[0]]
        if not found and not needed:
            return np.empty(0, np.intp), []
        shown = [self._labels[code] for code in found or filled or range(len(self._labels))]
        shared = set.intersection(*map(set, shown)) if len(shown) > 1 else set()
        choices = ", ".join(repr("+".join(it for it in labels if it not in shared)) for labels in shown[:20])
        problem = f"several series could be {name}" if found else f"no series is named {spec or name}"
        cure = f"--column {name}={spec + '+' if found and spec else ''}SERIES"
        raise InputError(f"{self._path}: {problem} (it has {choices}); choose with {cure}")

    def _matching(self, spec: str, codes: list[int]) -> list[int]:
        """By the labels as they are spelt; else in any spelling; else by the parts of names such as sensor.hall."""
        for spell, marks in ((str, r"\+"), (key, r"\+"), (lambda it: key(split(it)[0]), r"\+"), (key, r"[+./]")):
            wanted = {spell(part) for part in re.split(marks, spec) if part}
            have = ({spell(part) for it in self._labels[code] for part in re.split(marks, it)} for code in codes)
            if found := [code for code, labels in zip(codes, have, strict=True) if wanted <= labels]:
                return found
        return []


def _tags(cell: str) -> list[str]:
    return [tag.partition("=")[2] for tag in cell.split(",")] if re.match(r"\w+=", cell) else [cell]
