"""How far learning has come, and how well the policy has been doing."""

import time
from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np

from qloop.controller.rig.schema import Rig
from qloop.controller.store.rows import Log, Step
from qloop.controller.store.status import summarise

LATELY = 120  # steps: enough to average the noise out, and few enough to show a change soon
REST = 50  # a score is kept for so many times as long as it took: finding the edges of a band is slow


def has_policy(facts: Mapping[str, Any]) -> bool:
    """A twin's learner has none while it is probing, and a table has none until it has a transition."""
    return bool(facts["learner"].get("phase") != "probing" and facts["learner"].get("pairs_tried") != 0)


def remaining(facts: Mapping[str, Any], rows: int) -> int | None:
    """About how many steps learning has to go: what the last snapshot said, less those taken since."""
    said = facts["learner"].get("remaining")
    return None if said is None else max(1, int(said - (rows - facts["snapshot"])))


class Score:
    """The latest `steps` that the policy controlled. The loop's thread adds them, and any may `describe` them."""

    def __init__(self, rig: Rig) -> None:
        self._rig = rig
        self.steps: deque[Step] = deque(maxlen=LATELY + 1)
        self._kept: tuple[float, dict[str, Any] | None] = (0.0, None)

    def describe(self) -> dict[str, Any] | None:
        """As a stage of a run's progress is, with the number of its `steps`."""
        steps = list(self.steps)
        if not any(it.linked for it in steps[1:]):
            return None
        if time.monotonic() >= self._kept[0]:
            began = time.thread_time()
            log = Log(self._rig, np.array([(0.0, it.flags, 0.0, it.cost, *it.values) for it in steps]))
            score = {key: it for key, it in summarise(log).items() if key != "until"} | {"steps": len(log.transitions)}
            self._kept = time.monotonic() + REST * (time.thread_time() - began), score
        return self._kept[1]
