"""The table of model-free Q-learning and its settings, as records that kernels can take."""

from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from qloop.controller.rig.options import Exploration, Rule, StepSize, UpdateOptions

Records = NDArray[Any]
Record = Any

Q, DOUBLE, SPEEDY, WATKINS, SARSA, EXPECTED_SARSA = range(6)  # in the order of `Rule`
RESCALED, HARMONIC, POLYNOMIAL, CONSTANT = range(4)  # of `StepSize`
EPSILON_GREEDY, SOFTMAX, FIXED = range(3)  # of `Exploration`; FIXED leaves each `chance` as it is

TRAIL = 128  # the most steps that a trace reaches back
NOWHERE = -1  # as a next state: the task has ended; as a next action: there is none


def record_type(**fields: str) -> np.dtype[Any]:
    return np.dtype(list(fields.items()), align=True)


ENTRY = record_type(  # one for each state and action
    q="f8",
    other="f8",  # double: half the difference of two tables; speedy: the last change; watkins: when last visited
    visits="f8",
    chance="f8",  # of being chosen, as `weigh` last left it
    target="f8",  # the mean of its recent targets, to estimate the Bellman residual
    changed="f4",  # the step at which an update here last changed the greedy action
    allowed="?",  # at the latest visit
    seen="?",  # allowed at any
)
SCHEME = record_type(
    rule="i8",
    step_size="i8",
    exploration="i8",
    discount="f8",
    trace="f8",
    step_parameter="f8",
    epsilon="f8",  # below 0 for the default
    temperature="f8",  # 0 for the default
    endless="?",  # the task has no terminal state
    # The rest changes as learning goes on.
    steps="i8",
    low="f8",  # the least and greatest cost seen
    high="f8",
    state="i8",  # the pair last applied, whose outcome is still to be seen
    action="i8",
    length="i8",  # of the trail
    trail=f"({TRAIL},2)i8",  # recent pairs, by step modulo TRAIL
)


def make_scheme(options: UpdateOptions, discount: float) -> Records:
    """An array of one record, which reaches a kernel four times as fast as the bare record would."""
    scheme = np.zeros(1, SCHEME)
    kind, scheme["step_parameter"] = options.schedule(discount)
    scheme["rule"], scheme["step_size"] = get_args(Rule).index(options.rule), get_args(StepSize).index(kind)
    scheme["exploration"] = get_args(Exploration).index(options.exploration)
    scheme["discount"], scheme["trace"] = discount, 0.8 if options.trace is None else options.trace
    scheme["epsilon"] = -1.0 if options.epsilon is None else options.epsilon
    scheme["temperature"], scheme["state"] = options.temperature or 0.0, NOWHERE
    return scheme
