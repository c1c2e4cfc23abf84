"""What a policy's code takes of an Arduino Uno, estimated from above without a compiler."""

import ast
from typing import NamedTuple

from qloop.controller.export.fit import Learned
from qloop.controller.policy.grid import corner_count
from qloop.controller.rig.actions import Actions
from qloop.drivers.errors import InputError

FLASH, RAM = 32_256, 2048  # bytes, less the bootloader's
SKETCH_FLASH, SKETCH_RAM = 11_000, 600  # the Arduino core, the sketch, the lookup and floating point
OPERATION, SIGNAL, FUNCTION = 26, 150, 500  # bytes of flash for each; a function is one from libm
OPERATION_TIME, ENTRY_TIME, FUNCTION_TIME = 12e-6, 50e-6, 250e-6  # seconds
_CHEAP = {"abs", "min", "max", "floor"}


class Needs(NamedTuple):
    flash: int  # without the tables
    ram: int
    seconds: float  # for a step


def needs(learned: Learned) -> Needs:
    rig, tables, program = learned.rig, learned.function.tables, learned.program
    costs = [_cost(it.tree) for it in program.expressions]
    operations, functions = sum(count for count, _ in costs), [name for _, names in costs for name in names]
    seconds = [count * OPERATION_TIME + len(names) * FUNCTION_TIME for count, names in costs]
    actions, corners = Actions(rig).count, sum(corner_count(table.axes) for table in tables)
    lookup = 2 * actions * len(tables) + 4 * sum(len(it.levels) for it in rig.actuators.values())
    return Needs(
        SKETCH_FLASH + OPERATION * operations + SIGNAL * len(rig.names) + FUNCTION * len(set(functions)) + lookup,
        SKETCH_RAM + 4 * (len(program.assigned) + len(program.features)) + 6 * corners + 24 * len(rig.names),
        sum(seconds)
        + actions * sum(seconds[len(seconds) - len(program.permits) :])
        + ENTRY_TIME * (actions * (corners + len(tables)) + 4 * len(program.features)),
    )


def room(learned: Learned) -> int:
    """The bytes of flash that are left for the tables."""
    flash, ram, _ = needs(learned)
    if flash >= FLASH or ram > RAM:
        raise InputError(
            f"the policy's filters and limits alone take about {flash:,} bytes of flash and {ram:,} of RAM, and an "
            f"Uno has {FLASH:,} and {RAM:,}; use a larger board, and give its room with --max-bytes"
        )
    return FLASH - flash


def _cost(tree: ast.expr) -> tuple[int, list[str]]:
    """An expression's operations, its assignment among them, and its calls to libm."""
    operations = 1
    functions: list[str] = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
            operations += max(1, len(node.args) - 1)
            functions += {node.func.id} - _CHEAP
        elif isinstance(node, ast.Pow | ast.Mod):
            functions.append(type(node).__name__)
        operations += isinstance(node, ast.operator | ast.cmpop | ast.Not | ast.BoolOp | ast.IfExp)
    return operations, functions
