"""From a log to the twin to use. A challenger takes over only if it foresees readings that it was not fitted to."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from qloop.controller.learning.twin.holdout import Holdout, Marks, hide
from qloop.controller.learning.twin.lags import fit as lags
from qloop.controller.learning.twin.mechanics import fit as mechanics
from qloop.controller.model.twin import Twin
from qloop.controller.store.rows import FALSE_READING, Log

FEWEST_ROWS = 16
FEWEST_FRESH = 4  # rows that the incumbent was not fitted to, for a contest to mean anything
MATURE = 300  # rows; a twin fitted on so many is left alone while it is borne out, until the log has
GROWN = 1.5  # times as many
SURPRISING = 1.5  # times its usual error: a twin that misses by so much more is not borne out
TOLERANCE = 1.15  # times the incumbent's error: about what chance does to an error measured on a hundred rows
CHANGED_ROWS = 60  # of a changed device, that are gathered before it is fitted. The load estimate copes meanwhile


class Identified(NamedTuple):
    twin: Twin | None  # the one to use from now on: the incumbent itself, unless a challenger has earned its place
    error: dict[str, float]  # by sensor: the root mean square of a free run, on readings that it was not fitted to
    notes: list[str]
    drifted: bool = False


class Form(NamedTuple):
    """Each takes a log, a twin of this form to start from, and one that counts as evidence."""

    fit: Callable[[Log, Twin | None, Twin | None], Twin | None]
    refit: Callable[[Log, Twin, Twin | None], Twin | None]  # with no search for another structure


FORMS = {"mechanics": Form(mechanics.fit, mechanics.refit), "lags": Form(lags.fit, lags.refit)}


class _Challenger(NamedTuple):
    twin: Twin  # fitted on every row
    marks: Marks  # those of its like, fitted without the held-out rows


def identify(log: Log, incumbent: Twin | None, prior: Twin | None = None) -> Identified:
    """Rows later than the incumbent's `facts["until"]` are fresh: it was not fitted to them."""
    log = hide(log, log.doubted)
    if prior and (incumbent is None or incumbent is prior):  # whose times are those of another run
        incumbent = _stamped(prior, until=None, since=None, rows=0)
    if incumbent and incumbent.facts.get("since") is not None:
        log = log[int(np.searchsorted(log.time, incumbent.facts["since"])) :]
    if len(log) < FEWEST_ROWS:
        return _result(log, incumbent)
    if incumbent is None:
        holdout = Holdout(log, len(log) * 2 // 3)
        first = min(_challengers(holdout, FORMS, None, None), key=lambda it: holdout.loss(it.marks), default=None)
        return _result(log, first and _accepted(log, first, None))
    until = incumbent.facts.get("until")
    old = 0 if until is None else int(np.searchsorted(log.time, until, "right"))
    if np.count_nonzero(~log.marked(FALSE_READING)[old:]) < FEWEST_FRESH:
        return _result(log, incumbent)
    holdout = Holdout(log, old)
    held = holdout.mark(incumbent)
    surprised = holdout.surprise(incumbent, held) > SURPRISING
    if surprised or len(log) >= GROWN * incumbent.facts.get("rows", 0) or incumbent.facts["rows"] < MATURE:
        # Where rows that the incumbent was fitted on are no longer shown, it speaks for them.
        anchor = incumbent if old < incumbent.facts.get("rows", 0) or incumbent.facts.get("since") else prior
        # A mechanism that is borne out is far beyond any lag network, which takes long to fail on it.
        forms = FORMS if surprised or incumbent.form == "lags" else [incumbent.form]
        fair = [it for it in _challengers(holdout, forms, incumbent, anchor) if _earned(holdout, it, incumbent, held)]
        if fair:
            best = min(fair, key=lambda it: holdout.loss(it.marks))
            return _result(log, _accepted(log, best, incumbent.facts.get("since")))
    if surprised and (changed := _after_change(holdout, incumbent, held)):
        return _result(log, changed)._replace(drifted=True)
    return _result(log, incumbent, holdout.free_error(held, fresh=True))


def _challengers(
    holdout: Holdout, forms: Iterable[str], incumbent: Twin | None, prior: Twin | None
) -> Iterator[_Challenger]:
    for name in forms:
        form = FORMS[name]
        start, anchor = (it if it and it.form == name else None for it in (incumbent, prior))
        twin = form.fit(holdout.log, start, anchor)
        if twin and (like := form.refit(holdout.rest, twin, anchor)):
            yield _Challenger(twin, holdout.mark(like))
        if name == "mechanics" and mechanics.has_no_rival(holdout.log, twin):
            return


def _earned(holdout: Holdout, challenger: _Challenger, incumbent: Twin, held: Marks) -> bool:
    """Better on the held-out rows, no worse on the incumbent's own, and of one mind on what is settled."""
    marks, old = challenger.marks, ~holdout.fresh
    # A young twin fits its own rows too well. And a device may be better served by a twin that suits all rows alike.
    alike = holdout.ratio(marks.ahead[holdout.hidden], marks.ahead[old]) < SURPRISING
    rows, most = (old | holdout.hidden, 1.0) if alike or incumbent.facts.get("rows", 0) < MATURE else (old, TOLERANCE)
    if np.any(held.modelled & ~marks.modelled):  # it no longer finds a response there, and is judged on the rest
        return (
            not holdout.ratio(marks.ahead * np.where(marks.modelled, 1, np.nan), held.ahead, holdout.hidden)
            > SURPRISING
        )
    return (
        holdout.ratio(marks.ahead, held.ahead, holdout.hidden) < 1
        # Under feedback, the outputs to come give away the loads to come, which flatters a wrong gain. The next
        # reading has no such outputs before it.
        and holdout.ratio(marks.next, held.next, holdout.hidden) < TOLERANCE
        and not holdout.ratio(marks.ahead, held.ahead, rows) > most
        and not _reverses(challenger.twin, incumbent)
        and holdout.answering(challenger.twin, marks)
    )


def _reverses(twin: Twin, incumbent: Twin) -> bool:
    """Whether it contradicts a sign that is established."""
    sensors = twin.facts.get("sensors", {})
    return any(
        sign * sensors.get(sensor, {}).get("sources", {}).get(source, {}).get("rate", 0.0) < 0
        for sensor, signs in incumbent.facts.get("signs", {}).items()
        for source, sign in signs.items()
    )


def _after_change(whole: Holdout, incumbent: Twin, held: Marks) -> Twin | None:
    """A twin of the rows since the incumbent began to miss, if they show a changed device and not just a load."""
    log = whole.log[whole.onset(incumbent, held) :]
    if len(log) < CHANGED_ROWS:
        return None
    holdout, form = Holdout(log, 0), FORMS[incumbent.form]
    twin = form.refit(log, incumbent, incumbent)
    if not twin or not (like := form.refit(holdout.rest, twin, incumbent)):
        return None
    marks, held = holdout.mark(like), holdout.mark(incumbent)
    better = holdout.ratio(marks.ahead, held.ahead, holdout.hidden) < 1 / SURPRISING
    if not better or holdout.surprise(incumbent, marks) > SURPRISING or not holdout.answering(twin, marks):
        return None
    return None if _reverses(twin, incumbent) else _accepted(log, _Challenger(twin, marks), float(log.time[0]))


def _accepted(log: Log, challenger: _Challenger, since: float | None) -> Twin:
    marks = challenger.marks
    measured = {"error": marks.holdout.free_error(marks), "usual": marks.holdout.usual(marks)}
    return _stamped(challenger.twin, until=float(log.time[-1]), since=since, rows=len(log), **measured)


def _stamped(twin: Twin, **facts: object) -> Twin:
    same = all(key in twin.facts and twin.facts[key] == value for key, value in facts.items())
    return twin if same else replace(twin, facts={**twin.facts, **facts})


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
