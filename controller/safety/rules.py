"""What the rig allows actuators to do next, and the nearest allowed outputs to any that are wanted."""

import math

from qloop.controller.kernels.jit import portable
from qloop.controller.kernels.native import run
from qloop.controller.safety.guard import RATE_OR_DWELL, Guard, clip, confine

HALVINGS = 12  # in the search for the edge of what `allow` permits: finer than any output's resolution


@portable
def limit_rate(g: Guard, j: int) -> None:
    """Take an actuator's output over the last period, and confine its next to its rate and dwell limits."""
    a, place = g.actuators[j], g.status[0].first_output + j
    output = g.values[place]
    on = output != a.safe
    a.held = a.held + 1 if on == (a.output != a.safe) else 1.0
    a.output, a.least, a.most, a.why_least, a.why_most = output, a.low, a.high, 0, 0
    g.values[place + len(g.actuators)] = 0.0 if on else a.held
    confine(a, output - a.max_step, output + a.max_step, RATE_OR_DWELL)
    if not on and a.held < a.min_off:
        confine(a, a.safe, a.safe, RATE_OR_DWELL)
    elif on and a.held < a.min_on:
        if output > a.safe:
            confine(a, min(output, a.safe + a.gap), a.high, RATE_OR_DWELL)
        else:
            confine(a, a.low, max(output, a.safe - a.gap), RATE_OR_DWELL)


@portable
def shut(g: Guard) -> None:
    """The outputs go safe at some moment between ticks, so the period under way does not count as rest."""
    for j in range(len(g.actuators)):
        a = g.actuators[j]
        if a.output != a.safe or g.values[g.status[0].first_output + j] != a.safe:
            a.held = -1.0
        a.output = a.least = a.most = g.values[g.status[0].first_output + j] = a.safe


@portable
def admit(g: Guard) -> None:
    """Replace the outputs in `values`, which are those wanted, by the nearest that are allowed."""
    first = g.status[0].first_output
    for j in range(len(g.actuators)):
        a = g.actuators[j]
        a.wanted = _nearest(g, j, g.values[first + j])
        g.values[first + j] = a.wanted
    if _holds(g):
        return
    best, least = -1, math.inf
    for action in range(g.status[0].actions):
        if propose(g, action):
            distance = 0.0
            for j in range(len(g.actuators)):
                a = g.actuators[j]
                distance += abs(g.values[first + j] - a.wanted) / a.gap if a.gap else 0.0
            if distance < least:
                best, least = action, distance
    propose(g, max(best, 0))
    for j in range(len(g.actuators)):
        if best < 0:
            g.values[first + j] = g.actuators[j].safe
        elif g.actuators[j].continuous:
            _approach(g, first + j, g.actuators[j].wanted)


@portable
def propose(g: Guard, action: int) -> bool:
    """Put an action's outputs in `values`, and return whether it is allowed.

    A level of a range stands for the outputs about it, so it is allowed if one of those is, and is clipped to that.
    """
    allowed = True
    for j in range(len(g.actuators) - 1, -1, -1):
        a = g.actuators[j]
        level = g.levels[a.first + action % a.levels]
        action //= a.levels
        output = _nearest(g, j, level)
        g.values[g.status[0].first_output + j] = output
        allowed = allowed and (output == level or (a.continuous and abs(output - level) < 0.999 * a.gap))
    return allowed and _holds(g)


@portable
def _nearest(g: Guard, j: int, wanted: float) -> float:
    """Between `least` and `most`. If a level is needed and none lies there, the next on the way to the safe one."""
    a = g.actuators[j]
    edge = clip(wanted if math.isfinite(wanted) else a.safe, a.least, a.most)
    if a.continuous or edge == wanted:
        return edge
    best, least = a.safe, math.inf
    for k in range(a.first, a.first + a.levels):
        level = g.levels[k]
        inside = a.least <= level <= a.most
        distance = abs(level - edge) + (0.0 if inside else a.high - a.low)
        if distance < least and (inside or min(a.safe, edge) <= level <= max(a.safe, edge)):
            best, least = level, distance
    return float(best)


@portable
def _approach(g: Guard, place: int, wanted: float) -> None:
    """Move one allowed output as near to the wanted one as the rule lets it, by bisection."""
    good, bad = g.values[place], wanted
    g.values[place] = wanted
    for _ in range(HALVINGS):
        if _holds(g):
            good = g.values[place]
        else:
            bad = g.values[place]
        g.values[place] = (good + bad) / 2
    g.values[place] = good


@portable
def _holds(g: Guard) -> bool:
    if not g.status[0].ruled:
        return True
    run(g.rule, g.values, g.verdict)
    return bool(g.verdict[0] != 0)
