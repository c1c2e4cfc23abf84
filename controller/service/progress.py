"""How far learning has come, and how well the policy has been doing."""

from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np

from qloop.controller.rig.schema import Rig
from qloop.controller.store.rows import Log, Step
from qloop.controller.store.status import summarise

LATELY = 120  # steps: enough to average the noise out, and few enough to show a change soon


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

    def describe(self) -> dict[str, Any] | None:
        """As a stage of a run's progress is, with the number of its `steps`."""
        rows = [(0.0, it.flags, 0.0, it.cost, *it.values) for it in list(self.steps)]
        if not rows or not len((log := Log(self._rig, np.array(rows))).transitions):
            return None
        return {key: it for key, it in summarise(log).items() if key != "until"} | {"steps": len(log.transitions)}
