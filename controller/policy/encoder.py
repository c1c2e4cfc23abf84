"""From the values of one tick to the state, by way of the filters."""

import math
from bisect import bisect_right
from collections.abc import Callable, Sequence
from typing import Any

from qloop.controller.policy.qfunction import Axis, Filters
from qloop.controller.rig.expression import PYTHON, Expression

_SOURCE = """
def build():
    fresh = {memory} = True
    def encode(values):
        nonlocal fresh, {memory_list}
        {signals}, = values
        if fresh:
            fresh = False{start}{update}
        return {result}
    def restart():
        nonlocal fresh
        fresh = True
    return encode, restart
"""


class Encoder:
    """Runs filters and evaluates axes, compiled to one Python function because it runs at every tick.

    `encode(values)` is called once a tick. It gives the features as a tuple or, with `to_cell`, the number of
    the cell that they fall in. `restart()` forgets earlier ticks.
    """

    encode: Callable[[Sequence[float]], Any]
    restart: Callable[[], None]

    def __init__(self, names: Sequence[str], filters: Filters, axes: Sequence[Axis], to_cell: bool = False):
        memory = dict.fromkeys(["_", *(name for name, _ in (*filters.start, *filters.update))])
        variables = {name: f"v{i}" for i, name in enumerate([*names, *memory])}
        scope: dict[str, Any] = {"math": math, "bisect": bisect_right}

        def code(text: str) -> str:
            return Expression(text).render(PYTHON, variables)

        if to_cell:
            scope |= {f"edges{i}": axis.points.tolist() for i, axis in enumerate(axes)}
            result = " + ".join(
                f"bisect(edges{i}, {code(axis.expression)}) * {math.prod(a.size for a in axes[i + 1 :])}"
                for i, axis in enumerate(axes)
            )
        else:
            result = "".join(f"{code(axis.expression)}, " for axis in axes)
        source = _SOURCE.format(
            memory=" = ".join(variables[name] for name in memory),
            memory_list=", ".join(variables[name] for name in memory),
            signals=", ".join(variables[name] for name in names),
            start="".join(f"\n            {variables[name]} = {code(text)}" for name, text in filters.start),
            update="".join(f"\n        {variables[name]} = {code(text)}" for name, text in filters.update),
            result=result,
        )
        exec(source, scope)
        self.encode, self.restart = scope["build"]()
