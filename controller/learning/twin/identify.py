"""From a log to the twin to use. A challenger takes over only if it foresees readings that it was not fitted to."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from qloop.controller.learning.twin.holdout import ASTRAY, Holdout, Marks, hide, ratio
from qloop.controller.learning.twin.lags import fit as lags
from qloop.controller.learning.twin.mechanics import fit as mechanics
from qloop.controller.model.record import Mask
from qloop.controller.model.twin import Twin
from qloop.controller.safety.witness import is_young, stirred
from qloop.controller.store.rows import DOUBTED, FALSE_READING, Log

FEWEST_ROWS = 16
FEWEST_FRESH = 4  # rows that the incumbent was not fitted to, for a contest to mean anything
MATURE = 300  # rows: a twin that was fitted on fewer suits them too well, and is soon bettered
TOLERANCE = 1.15  # times the incumbent's error: about what chance does to an error measured on a hundred rows
FROZEN = 30  # identical readings
CHANGED_ROWS = 60  # of a changed device, that are gathered before it is fitted. The load estimate copes meanwhile


class Identified(NamedTuple):
    twin: Twin | None  # the one to use from now on: the incumbent itself, unless a challenger has earned its place
    error: dict[str, float]  # by sensor: the root mean square of a free run, on readings that it was not fitted to
    notes: list[str]
    drifted: bool = False


class Form(NamedTuple):
    """Each takes a log, a twin of this form to start from, and one that counts as evidence."""

    fit: Callable[[Log, Twin | None, Twin | None], Twin | None]
    refit: Callable[[Log, Twin, Twin | None, Mask], Twin | None]  # its values alone, without some rows of the log


FORMS = {
    "mechanics": Form(mechanics.fit, lambda log, twin, prior, rows: mechanics.refit(hide(log, rows), twin, prior)),
    "lags": Form(lags.fit, lags.refit),
}


class _Challenger(NamedTuple):
    twin: Twin  # fitted on every row
    marks: Marks  # those of its like, fitted without the held-out rows


def identify(log: Log, incumbent: Twin | None, prior: Twin | None = None) -> Identified:
    """Rows later than the incumbent's `facts["until"]` are fresh: it was not fitted to them."""
    log = hide(log, _doubted(log, incumbent))
    prior = prior and _foreign(prior)
    incumbent = incumbent or prior
    facts = incumbent.facts if incumbent else {}
    since, until, rows = facts.get("since"), facts.get("until"), facts.get("rows", 0)
    if since is not None:
        log = log[int(np.searchsorted(log.time, since)) :]
    if incumbent:
        log = _until_frozen(log, incumbent)
    old = 0 if until is None else int(np.searchsorted(log.time, until, "right"))
    if len(log) < FEWEST_ROWS or np.count_nonzero(~log.marked(FALSE_READING)[old:]) < FEWEST_FRESH:
        return _result(log, incumbent)
    if incumbent is None:
        holdout = Holdout(log, len(log) * 2 // 3)
        first = min(_challengers(holdout, FORMS, None, None), key=lambda it: it.marks.loss, default=None)
        return _result(log, first and _accepted(log, first, None))
    holdout = Holdout(log, old)
    held = holdout.mark(incumbent)
    astray = held.mispredicted(incumbent)
    missed, best = log[held.onset(incumbent) :], None
    if astray or _due(rows, len(log)):
        # Where rows that the incumbent was fitted on are no longer shown, it speaks for them.
        anchor = incumbent if old < rows or since is not None else prior
        # A mechanism that is borne out is far beyond any lag network, which takes long to fail on it.
        forms = FORMS if astray or incumbent.form == "lags" else [incumbent.form]
        fair = [it for it in _challengers(holdout, forms, incumbent, anchor) if _earned(it, incumbent, held)]
        fair = [it for it in fair if rows < MATURE or _answering(missed, it.twin, astray, proved=False)]
        best = min(fair, key=lambda it: it.marks.loss, default=None)
    # A challenger that misses less, but still misses, may only be a compromise between the device before and after.
    if astray and (not best or (rows >= MATURE and best.marks.mispredicted(incumbent))):
        if len(missed) < CHANGED_ROWS:
            best = None
        elif changed := _after_change(missed, incumbent, astray):
            return _result(log, changed)._replace(drifted=True)
    if best:
        return _result(log, _accepted(log, best, since))
    return _result(log, incumbent, held.free_error(holdout.fresh))


def _doubted(log: Log, twin: Twin | None) -> Mask:
    """The rows to leave out. A young twin may itself be why a sensor is in doubt, and only those rows can mend it.

    So the doubt that is still open is set aside if its rows alone show every modelled sensor to respond.
    """
    doubted = log.doubted
    if twin and twin.form == "lags" and is_young(twin) and doubted[-1:].any():
        tested, whole = (np.logical_and.accumulate(it[::-1])[::-1] for it in (log.marked(DOUBTED), doubted))
        found = lags.fit(log[len(log) - int(tested.sum()) :], None)
        if found and found.readings.keys() >= twin.readings.keys():
            return np.asarray(doubted & ~whole)
    return doubted


def _until_frozen(log: Log, twin: Twin) -> Log:
    """Without a last stretch in which a reading never changes: the sensor is frozen, or has nothing to teach."""
    changes = (np.flatnonzero(np.abs(np.diff(log.column(name))) > 0) for name in twin.readings)
    end = min(int(it[-1]) + 2 if len(it) else 0 for it in changes)
    return log[:end] if len(log) - end >= FROZEN else log


def _due(fitted: int, rows: int) -> bool:
    """A twin that is borne out is challenged only while the log is from 1.5 to 3 times what it was fitted on."""
    return rows < 3 * MATURE if fitted < MATURE else 1.5 * fitted <= rows < 3 * fitted


def _challengers(
    holdout: Holdout, forms: Iterable[str], incumbent: Twin | None, prior: Twin | None
) -> Iterator[_Challenger]:
    for name in forms:
        start, anchor = (it if it and it.form == name else None for it in (incumbent, prior))
        twin = FORMS[name].fit(holdout.log, start, anchor)
        if twin and (like := FORMS[name].refit(holdout.log, twin, anchor, holdout.withheld)):
            yield _Challenger(twin, holdout.mark(like))
        if name == "mechanics" and mechanics.has_no_rival(holdout.log, twin):
            return


def _earned(challenger: _Challenger, incumbent: Twin, held: Marks) -> bool:
    """Better on the held-out rows, little worse on the incumbent's own, and of one mind on what is settled."""
    marks, holdout = challenger.marks, held.holdout
    gain, old = marks.over(held, holdout.hidden), ~holdout.fresh
    mature = incumbent.facts.get("rows", 0) >= MATURE
    if mature:  # to expect more of the loads does not make it the better model of the device
        gain = max(gain, marks.over(holdout.mark(_as_wary(incumbent, challenger.twin)), holdout.hidden))
    if mature and ratio(marks.ahead[holdout.fresh], marks.ahead[old]) > ASTRAY:
        # The challenger too finds the fresh rows much harder, so they hold an upset, to which any fit bends a little.
        needed, allowed = 1 / ASTRAY, TOLERANCE
    else:
        needed, allowed = 1.0, max(TOLERANCE, 1 / gain)  # an incumbent's own rows flatter it
    if np.any(held.modelled & ~marks.modelled):  # it no longer finds a response in some sensor
        needed *= TOLERANCE
    own = marks.over(held, old)
    return (
        gain < needed
        and not own > allowed
        and not _reverses(challenger.twin, incumbent, holdout.log[holdout.old :], outdone=own < 1 / TOLERANCE)
    )


def _as_wary(twin: Twin, other: Twin) -> Twin:
    """With loads that drift at least as fast as another twin's."""
    drifts = {it.name: it.drift for it in other.states if it.load}
    return replace(twin, states=tuple(it._replace(drift=max(it.drift, drifts.get(it.name, 0.0))) for it in twin.states))


def _reverses(twin: Twin, incumbent: Twin, fresh: Log, outdone: bool = False) -> bool:
    """Whether it contradicts an established sign, unless each half of the fresh rows establishes that by itself.

    A load can make one event look like the opposite response. It does not do so again at each move of the output.
    But a twin that is young, or `outdone` on its own rows, may have caught only how the reading sets off, which an
    inverse response does not contradict.
    """
    sensors = twin.facts.get("sensors", {})
    hasty = outdone or (incumbent.facts.get("until") is not None and is_young(incumbent))
    inverse = lags.inverse(twin) if hasty else set()
    turned = [
        (sensor, source, -sign)
        for sensor, signs in incumbent.facts.get("signs", {}).items()
        for source, sign in signs.items()
        if sign * sensors.get(sensor, {}).get("sources", {}).get(source, {}).get("rate", 0.0) < 0
        and (sensor, source) not in inverse
    ]
    halves = (lags.fit(half, twin) for half in (fresh[: len(fresh) // 2], fresh[len(fresh) // 2 :]))
    return bool(turned) and not all(
        it and all(it.facts["signs"].get(sensor, {}).get(source) == sign for sensor, source, sign in turned)
        for it in halves
    )


def _answering(log: Log, twin: Twin, sensors: set[str], proved: bool) -> bool:
    """A probe that has come off or frozen is mispredicted too, and a twin with no gain would foresee it well."""
    return twin.form != "lags" or not sensors or sensors & twin.readings.keys() <= lags.answering(log, twin, proved)


def _after_change(log: Log, incumbent: Twin, astray: set[str]) -> Twin | None:
    """A twin of the rows since the incumbent began to miss, if they show a changed device and not just a load."""
    holdout, refit, former = Holdout(log, 0), FORMS[incumbent.form].refit, _foreign(incumbent)
    twin = refit(log, incumbent, former, np.zeros(len(log), np.bool_))
    if not twin or not (like := refit(log, twin, former, holdout.withheld)):
        return None
    marks = holdout.mark(like)
    gain = marks.over(holdout.mark(incumbent), holdout.hidden)
    changed = (
        (twin.form != "lags" or lags.differs(twin, incumbent, TOLERANCE))
        and gain < 1 / ASTRAY
        and not marks.mispredicted(incumbent, 1 / gain)  # it makes up most of the way back to the usual error
        and not _reverses(twin, incumbent, log)
        and _answering(log, twin, astray, proved=True)
    )
    return _accepted(log, _Challenger(twin, marks), float(log.time[0])) if changed else None


def _accepted(log: Log, challenger: _Challenger, since: float | None) -> Twin:
    marks = challenger.marks
    measured = {"error": marks.free_error(marks.holdout.hidden), "usual": marks.usual}
    stamp = {"until": float(log.time[-1]), "since": since, "rows": len(log), "stirred": stirred(log)}
    return replace(challenger.twin, facts={**challenger.twin.facts, **measured, **stamp})


def _foreign(twin: Twin) -> Twin:
    """As the twin of a like device, which was fitted on no row of this log."""
    return replace(twin, facts={**twin.facts, "until": None, "since": None, "rows": 0})


def _result(log: Log, twin: Twin | None, error: dict[str, float] | None = None) -> Identified:
    rig = log.rig
    modelled = twin.readings if twin else {}
    error = {**(twin.facts.get("error", {}) if twin else {}), **(error or {})}
    error = {name: it for name, it in error.items() if math.isfinite(it)}
    notes = list(twin.facts.get("notes", ())) if twin else []
    for name, it in error.items():
        miss = f"{it:.2g} {rig.unit(name)}".rstrip()
        notes.append(f"Running free on readings that it was not fitted to, the twin misses {name} by {miss}.")
    if len(log) >= FEWEST_ROWS:
        for name in (name for name, it in rig.sensors.items() if name not in modelled and not it.discrete):
            taken = ", so it is taken as a measured input" if twin else ""
            notes.append(f"The log shows no response of {name} to {' or '.join(rig.actuators)}{taken}.")
    return Identified(twin, error, notes)
