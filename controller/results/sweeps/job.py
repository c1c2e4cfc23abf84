"""One setting with one seed: learn, freeze, score. This is what a worker runs."""

import contextlib
import hashlib
import json
import sys
import threading
from dataclasses import astuple, dataclass
from functools import cached_property, partial
from importlib.metadata import version
from typing import Any

from qloop.controller.learning.methods import make_learner
from qloop.controller.policy.lookahead import agent_of
from qloop.controller.results.charts.curves import learning_curve
from qloop.controller.results.evaluation.scores import score
from qloop.controller.results.evaluation.trials import Schedule, simulate
from qloop.controller.results.sweeps.bundle import Bundle
from qloop.controller.rig.load import load_rig
from qloop.controller.rig.schema import Rig
from qloop.controller.runtime.devices import open_simulator
from qloop.controller.runtime.loop import Loop
from qloop.controller.store.recorder import Recorder
from qloop.drivers.errors import QloopError

# Users' modules and sys.path belong to the whole process, and a Dask worker may have several threads.
_ONE_AT_A_TIME = threading.Lock()


@dataclass(frozen=True, eq=False)
class Job:
    name: str
    rig: Rig
    bundle: Bundle
    seed: int
    steps: int | None  # None for the learner's own default
    goal: dict[str, str | None]  # the cost or reward that all settings are scored by
    schedule: Schedule

    @cached_property
    def key(self) -> str:
        """A digest of all that its result depends on."""
        rig = self.rig.model_dump(mode="json", exclude={"folder"})
        parts = (rig, self.bundle.digests, self.seed, self.steps, self.goal, astuple(self.schedule), version("qloop"))
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:20]


def work(job: Job) -> dict[str, Any]:
    """The job's figures, or its "error"."""
    try:
        with _ONE_AT_A_TIME, contextlib.redirect_stdout(sys.stderr), job.bundle.placed(job.rig) as rig:
            return _learn_and_score(job, rig)
    except (Exception, SystemExit) as error:
        return {"error": str(error) if isinstance(error, QloopError) else f"{type(error).__name__}: {error}"}


def _learn_and_score(job: Job, rig: Rig) -> dict[str, Any]:
    with contextlib.closing(make_learner(rig, job.seed)) as learner, open_simulator(rig, job.seed) as device:
        learner.prepare(realtime=False)
        loop = Loop(rig, device, Recorder(rig), job.seed)
        loop.run(learner, job.steps or learner.default_steps)
        function = learner.freeze()
    judged = load_rig(rig, job.goal)
    trials = simulate(judged, partial(open_simulator, judged), agent_of(judged, function), job.schedule)
    curve = learning_curve(loop.recorder.log(), job.schedule.episodic)
    return {
        "steps": loop.steps,
        "score": score(judged, trials, job.schedule),
        "curve": [part.tolist() for part in curve],
    }
