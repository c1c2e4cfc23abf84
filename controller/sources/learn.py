"""Learning with no device, from logs and earlier runs."""

import hashlib
import os
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from qloop.controller.model.prediction import free_run_error
from qloop.controller.rig.load import RigSource, load_rig
from qloop.controller.rig.schema import Rig
from qloop.controller.runtime.devices import Say
from qloop.controller.runtime.session import Session
from qloop.controller.runtime.stored_twin import load_twin
from qloop.controller.sources.headings import Reading
from qloop.controller.sources.resample import resample
from qloop.controller.sources.rows import complete, from_run
from qloop.controller.sources.table import read_samples
from qloop.controller.store.reader import RunPath, RunReader
from qloop.controller.store.rows import Log
from qloop.controller.store.status import status
from qloop.drivers.errors import InputError


def learn(
    rig: RigSource,
    sources: Iterable[RunPath] | RunPath,
    out: RunPath,
    *,
    check: RunPath | None = None,
    prior: RunPath | None = None,
    columns: Mapping[str, str | int] | None = None,
    units: Mapping[str, str] | None = None,
    decimal: str | None = None,
    interval: float | None = None,
    sheet: str | None = None,
    simulated: bool = False,
    seed: int = 0,
    say: Say = lambda text: print(text, file=sys.stderr),
) -> dict[str, Any]:
    """Pool logs and runs into the run `out`, and return its `status`.

    Logs count as measured unless `simulated`. With `check`, the result has "rmse" by sensor: the error of the
    twin, running free over that log from its first reading. Every source is read before anything is written.
    """
    rig = load_rig(rig)
    if decimal not in (None, ".", ",") or (interval is not None and not 0 < interval < np.inf):
        raise InputError("--decimal is . or , and --interval is a number of seconds above 0")
    if check is not None and rig.method != "twin":
        raise InputError(f"--check tests a twin, but this rig learns by {rig.method}")
    how = Reading({name: str(it) for name, it in (columns or {}).items()}, units or {}, decimal, interval, sheet)
    paths = [Path(it) for it in ([sources] if isinstance(sources, str | os.PathLike) else sources)]
    if not paths or Path(out).resolve() in [path.resolve() for path in paths]:
        raise InputError("give one or more logs or runs to learn from, and another folder for --out")
    read = [(path, *read_source(rig, path, how, simulated, say)) for path in paths]
    if len({kind for _, _, kind in read}) > 1:
        path = next(path for path, _, kind in read if kind)
        raise InputError(f"{path} is simulated and other sources are measured; pass it as --prior {path} instead")
    checked = None if check is None else read_source(rig, Path(check), how, simulated, say)[0]
    with Session(rig, out, seed) as session:
        taken = list(session.store.facts.get("sources", []))
        for path, log, kind in read:
            if (digest := hashlib.sha256(log.data.tobytes()).hexdigest()) in taken:
                say(f"{path} is already in {out}, and is not added again.")
                continue
            session.absorb(log, kind, sources=(taken := [*taken, digest]))
        if prior is not None:
            session.adopt(prior)
        else:
            session.learner.consolidate()
    # How closely a log followed setpoints that were filled in afterwards says nothing about the policy.
    return (
        status(out)
        | {"progress": []}
        | ({} if checked is None else {"rmse": free_run_error(load_twin(out)[1], checked)})
    )


def read_source(rig: Rig, path: Path, how: Reading, simulated: bool, say: Say) -> tuple[Log, bool]:
    """The rows of a log or a run, and whether they are simulated."""
    if path.is_dir():
        with RunReader(path) as reader:
            theirs, simulated = reader.log(), bool(reader.facts["simulated"])
        log = from_run(rig, str(path), theirs) if len(theirs) > 1 else theirs
    else:
        log = complete(resample(rig, str(path), read_samples(rig, path, how, say)))
    if not len(log.transitions):
        raise InputError(f"{path}: it holds no two good readings one period apart")
    return log, simulated
