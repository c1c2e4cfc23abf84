"""The mean ODE of Q-learning, which the iterates follow as the step sizes shrink, and its fluid limit."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.integrate import solve_ivp

from qloop.controller.learning.bellman import back_up_all
from qloop.controller.solvers.simulated import pair_shares
from qloop.controller.solvers.solution import as_costs, chances, model_of, state_values
from qloop.drivers.errors import InputError
from qloop.sim.mdp import MDP, Floats, numbers

SETTLED = 40  # time constants, after which nothing is left to move


def mean_ode(
    mdp: MDP,
    times: ArrayLike,
    initial: ArrayLike | None = None,
    *,
    frequencies: ArrayLike | None = None,
    fluid: bool = False,
    policy: ArrayLike | None = None,
) -> Floats:
    """Q at each of `times` along dQ/dt = D (FQ − Q), from `initial` at time 0.

    D is 1, or each pair's share of `frequencies` times the number of pairs. The `fluid` limit is the view from so
    far away that the costs vanish; that it goes to zero is what shows the iterates to stay bounded. With a
    `policy`, F is that policy's operator.
    """
    at = numbers("the times", times)
    if at.ndim != 1 or not at.size or not np.isfinite(at).all() or at.min() < 0:
        raise InputError("the times must be a list of finite numbers, none below 0")
    model, allowed, q = model_of(mdp), mdp.allowed, as_costs(mdp, initial)
    if fluid:
        model = model._replace(cost=np.where(allowed, 0.0, np.inf))
    rates = np.ones(allowed.sum()) if frequencies is None else pair_shares(mdp, frequencies)[allowed] * allowed.sum()
    chance = None if policy is None else chances(mdp, policy)

    def slope(time: float, entries: Floats) -> Floats:
        q[allowed] = entries
        back_up_all(model, state_values(q, chance), q)
        return np.asarray(rates * (q[allowed] - entries))

    # A constant step size runs the clock far beyond the point at which the solution comes to rest.
    distinct, which = np.unique(
        np.minimum(at, SETTLED / (1 - mdp.discount) / rates[rates > 0].min()), return_inverse=True
    )
    start = q[allowed]
    scale = max(np.abs(start).max(), np.abs(model.cost[allowed]).max()) or 1.0
    flow = start[:, None]
    if distinct[-1] > 0:
        flow = solve_ivp(slope, (0, distinct[-1]), start, t_eval=distinct, rtol=1e-7, atol=1e-9 * scale).y
    result = np.full((len(at), *allowed.shape), np.inf)
    result[:, allowed] = flow.T[which]
    return mdp.sign * result
