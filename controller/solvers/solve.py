"""What `qloop solve` does: run one solver, and measure it against the exact answer."""

import inspect
import os
import zipfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt

from qloop.controller.rig.options import UpdateOptions
from qloop.controller.solvers.exact import optimistic_policy_iteration, policy_evaluation, q_value_iteration
from qloop.controller.solvers.simulated import checked, q_learning
from qloop.controller.solvers.solution import Solution, error_norm
from qloop.drivers.errors import InputError, suggest
from qloop.sim.mdp import MDP, Floats
from qloop.sim.mdp_file import load_mdp

File = str | os.PathLike[str]

METHODS: dict[str, partial[Solution]] = {
    "value-iteration": partial(q_value_iteration),
    "async-value-iteration": partial(q_value_iteration, asynchronous=True),
    "policy-iteration": partial(optimistic_policy_iteration),
    "evaluation": partial(policy_evaluation),
    "q-learning": partial(q_learning),
    "sync-q-learning": partial(q_learning, sampling="synchronous"),
    "trajectory-q-learning": partial(q_learning, sampling="trajectory"),
    "simulated-policy-iteration": partial(q_learning),
    "td": partial(q_learning),
}
EVALUATING = ("evaluation", "td")
SWEEPS_PER_POLICY = 5  # of simulated policy iteration, in transitions for each pair
POINTS, MOST_PLOTTED = 120, 5_000_000  # iterates in a plot, and the numbers in all of them


class Settings(UpdateOptions):
    """The types of all that a solver can be told."""

    steps: NonNegativeInt | None = None
    tolerance: NonNegativeFloat | None = None
    sweeps: PositiveInt | None = None
    evaluations: PositiveInt | None = None
    horizon: PositiveInt | None = None
    improve_every: PositiveInt | None = None
    initial: float | None = None
    sampling: str | None = None


def solve(
    mdp: MDP | File,
    method: str = "value-iteration",
    settings: Mapping[str, Any] | None = None,
    *,
    policy: ArrayLike | None = None,
    seed: int = 0,
    p: float = 2.0,
    plot: File | None = None,
    out: File | None = None,
) -> dict[str, Any]:
    """Plain data on the result. `plot` names a page of charts, and `out` an .npz for q, values and policy.

    `settings` are the solver's keyword arguments. The methods that evaluate take a `policy`, by default the one
    that chooses evenly among the allowed actions. Errors are in the sup norm and in the `p`-norm.
    """
    if method not in METHODS:
        raise InputError(f"method {method!r} is not known; {suggest(method, METHODS)}")
    if not 1 <= p < np.inf:
        raise InputError(f"the p of a norm is {p:g}; it must be finite and at least 1")
    if out is not None and (Path(out).suffix != ".npz" or (Path(out).exists() and not _is_result(out))):
        raise InputError(f"{out}: name a new file that ends in .npz, or one that holds an earlier result")
    mdp = mdp if isinstance(mdp, MDP) else load_mdp(mdp)
    solver, simulated = METHODS[method], METHODS[method].func is q_learning
    arguments = _arguments(mdp, method, solver, dict(settings or {}), policy, seed)
    if plot is not None:
        if not simulated:
            raise InputError(f"a plot shows the iterates of a simulated method, and {method} is exact; try q-learning")
        arguments["record"] = max(3, min(POINTS, MOST_PLOTTED // mdp.allowed.size))
    solution = solver(mdp, **arguments)
    result = _describe(solution) | {"mdp": mdp.name, "method": method, "simulated": simulated}
    if simulated:
        exact = policy_evaluation(mdp, arguments["policy"]) if method in EVALUATING else q_value_iteration(mdp)
        options = checked(
            UpdateOptions, {key: it for key, it in arguments.items() if key in UpdateOptions.model_fields}
        )
        result |= _compare(solution, exact, p)
        result |= {"step_size": options.step_note(mdp.discount), "converges": options.step_converges(mdp.discount)}
        if plot is not None:
            from qloop.controller.solvers.plots import write_plots

            result["plot"] = str(write_plots(plot, result, solution, exact, _norms(solution, p)))
    if out is not None:
        try:
            np.savez(out, q=solution.q, values=solution.values, policy=solution.policy)
        except OSError as error:
            raise InputError(f"cannot write {out}: {error.strerror}; choose another place") from None
    return result


def _arguments(
    mdp: MDP, method: str, solver: Callable[..., Solution], given: dict[str, Any], policy: ArrayLike | None, seed: int
) -> dict[str, Any]:
    arguments = checked(Settings, given).model_dump(exclude_unset=True, exclude_none=True)
    takes = set(inspect.signature(solver).parameters)
    takes |= set(UpdateOptions.model_fields) if "options" in takes else set()
    for key in arguments:
        if key not in takes:
            raise InputError(
                f"{key} means nothing to {method}, which takes {', '.join(sorted(takes & set(Settings.model_fields)))}"
            )
    if method in EVALUATING:
        arguments["policy"] = mdp.allowed / mdp.allowed.sum(axis=1, keepdims=True) if policy is None else policy
    elif policy is not None:
        raise InputError(f"a policy is for the methods that evaluate one: {' and '.join(EVALUATING)}")
    if method == "simulated-policy-iteration":
        arguments.setdefault("improve_every", SWEEPS_PER_POLICY * int(mdp.allowed.sum()))
    return arguments | {"seed": seed} if "seed" in takes else arguments


def _describe(solution: Solution) -> dict[str, Any]:
    mdp, residual = solution.mdp, solution.residual
    return {
        "states": mdp.states,
        "actions": mdp.actions,
        "discount": mdp.discount,
        "terms": "cost" if mdp.sign > 0 else "reward",
        "steps": solution.steps,
        "start_value": float(mdp.start @ solution.values),
        "residual": residual,
        "bound": residual / (1 - mdp.discount),
        "policy": solution.policy.tolist(),
        "values": solution.values.tolist(),
        "q": np.where(mdp.allowed, solution.q, np.array(None)).tolist(),
    }


def _compare(solution: Solution, exact: Solution, p: float) -> dict[str, Any]:
    mdp = solution.mdp
    errors = {name: error_norm(solution.q, exact.q, *how) for name, how in _norms(solution, p).items()}
    result: dict[str, Any] = {"errors": errors, "p": p, "exact_value": float(mdp.start @ exact.values)}
    if solution.target is None:
        result["policy_value"] = float(mdp.start @ policy_evaluation(mdp, solution.policy).values)
    return result


def _norms(solution: Solution, p: float) -> dict[str, tuple[float, Floats | None]]:
    """The p and weights of each norm that is reported."""
    return {"sup": (np.inf, None), "even": (p, None), "by_visits": (p, solution.visits if solution.steps else None)}


def _is_result(path: File) -> bool:
    with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return sorted(archive.namelist()) == ["policy.npy", "q.npy", "values.npy"]
    return False
