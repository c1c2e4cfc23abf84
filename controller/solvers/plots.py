"""A page that shows the iterates of Q-learning beside their mean ODE."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from qloop.controller.results.charts.figure import COLOURS, Figure, axis, figure, line
from qloop.controller.results.report.page import write_page
from qloop.controller.solvers.ode import mean_ode
from qloop.controller.solvers.solution import Solution, error_norm
from qloop.sim.mdp import Floats

ENTRIES = 3  # of Q that are drawn
MOST_STATES = 500  # that are listed
TIME = "time: the sum of the step sizes"
NORMS = {"sup": "sup norm", "even": "{:g}-norm", "by_visits": "{:g}-norm, weighted by visits"}


def write_plots(
    file: str | os.PathLike[str],
    result: Mapping[str, Any],
    solution: Solution,
    exact: Solution,
    norms: Mapping[str, tuple[float, Floats | None]],
) -> Path:
    assert solution.path is not None and solution.visits is not None
    mdp, (steps, time, iterates), policy = solution.mdp, solution.path, solution.target
    flows = {"iterates": iterates, "mean ODE": mean_ode(mdp, time, iterates[0], policy=policy)}
    if np.ptp(solution.visits[mdp.allowed]):
        flows["ODE weighted by visits"] = mean_ode(mdp, time, iterates[0], frequencies=solution.visits, policy=policy)
    errors = [
        line(NORMS[name].format(p), steps[1:], [error_norm(q, exact.q, p, w) for q in iterates[1:]], colour)
        for (name, (p, w)), colour in zip(norms.items(), COLOURS, strict=False)
    ]
    distances = [
        line(name, time, [error_norm(q, exact.q) for q in flow], colour)
        for (name, flow), colour in zip(flows.items(), COLOURS, strict=False)
    ]
    figures = [
        figure("Error", "From the exact Q.", errors, axis("transitions", type="log"), axis("error", type="log")),
        _entries(exact, time, flows),
        figure(
            "The iterates beside the ODE",
            "Their distance from the exact Q in the sup norm. The ODE is that of the plain update, without noise.",
            distances,
            axis(TIME),
            axis("error", type="log"),
        ),
        _fluid(solution, time),
    ]
    return write_page(
        "solve.html",
        file,
        rig={"name": result["mdp"]},
        result=result,
        exact=exact.values,
        most_states=MOST_STATES,
        figures=figures,
    )


def _entries(exact: Solution, time: Floats, flows: Mapping[str, Floats]) -> Figure:
    pairs = np.argwhere(exact.mdp.allowed)[np.argsort(exact.q[exact.mdp.allowed])]
    shown = pairs[np.unique(np.linspace(0, len(pairs) - 1, ENTRIES + 2)[1:-1].astype(int))].tolist()
    data = [
        line(f"Q({x}, {u})", time, flow[:, x, u], colour, dash=dash) | {"showlegend": dash == "solid"}
        for (x, u), colour in zip(shown, COLOURS, strict=False)
        for flow, dash in zip(flows.values(), ("solid", "dash", "dot"), strict=False)
    ]
    caption = "Solid: the iterates. Dashed: the mean ODE. Dotted, where visits are uneven: the ODE weighted by them."
    return figure("Some entries of Q", caption, data, axis(TIME), axis("Q"))


def _fluid(solution: Solution, time: Floats) -> Figure:
    mdp = solution.mdp
    start = np.random.default_rng(0).uniform(-1, 1, mdp.allowed.shape)
    time = np.linspace(0, min(time[-1], 5 / (1 - mdp.discount)), len(time))
    sizes = np.abs(mean_ode(mdp, time, start, fluid=True, policy=solution.target)[:, mdp.allowed]).max(axis=1)
    data = [
        line("fluid limit", time, sizes / sizes[0], COLOURS[0]),
        line("exp(−(1 − discount) t)", time, np.exp((mdp.discount - 1) * time), COLOURS[1], dash="dash"),
    ]
    caption = "The ODE seen from afar, where costs vanish. It falls to zero, so the iterates stay bounded."
    return figure("Fluid limit", caption, data, axis(TIME), axis("sup norm of Q", type="log"))
