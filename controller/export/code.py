"""A policy as one C header or one Python module."""

import hashlib
import math
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from qloop.controller.export import program as lowering
from qloop.controller.export.fit import Learned
from qloop.controller.export.languages import MICROPYTHON, C, Language
from qloop.controller.export.packing import Packed
from qloop.controller.export.templates import code_templates
from qloop.controller.rig.actions import Actions

AVR_ARRAY = 32767  # the most bytes in one array


def c_header(learned: Learned, packed: Packed, for_avr: Packed | None = None) -> str:
    """If `for_avr` is given, an AVR's compiler takes those tables and any other takes `packed`."""
    too_big = len((for_avr or packed).entries) > AVR_ARRAY
    text = _render("policy.h.j2", C, learned, packed=packed, for_avr=for_avr, too_big=too_big)
    # A guard of its own, so that two policies in one file are an error and never the first one twice.
    guard = f"QLOOP_POLICY_{hashlib.sha256(text.encode()).hexdigest()[:12].upper()}"
    return f"#ifndef {guard}\n#define {guard}\n{text}\n#endif\n"


def python_module(learned: Learned, packed: Packed) -> str:
    return _render("policy.py.j2", MICROPYTHON, learned, packed=packed)


def _render(template: str, language: Language, learned: Learned, **more: Any) -> str:
    """Of the user's text, only checked names reach the code. The rest goes through `repr`, into comments."""
    rig, program = learned.rig, learned.program
    variables = language.variables([*rig.names, *program.assigned], program.memory)
    counts = [len(it.levels) for it in rig.actuators.values()]
    environment = code_templates(Path(__file__).parent)
    environment.filters |= {
        "repr": repr,
        "rows": _rows,
        "byte_rows": _byte_rows,
        "variable": variables.__getitem__,
        "expression": lambda text: language.expression(text, variables),
        "steps": lambda steps: "\n".join(language.lines(steps, variables)),
    }
    return environment.get_template(template).render(
        rig=rig,
        learned=learned,
        version=version("qloop"),
        inputs=[*rig.sensors, *rig.setpoints],
        defaults={name: it.value for name, it in rig.setpoints.items() if it.value is not None},
        actions=Actions(rig),
        levels=[level for it in rig.actuators.values() for level in it.levels],
        # For each actuator: where its levels begin, how many it has, and the actions from one to the next.
        digits=[(sum(counts[:i]), count, math.prod(counts[i + 1 :])) for i, count in enumerate(counts)],
        program=program,
        lowering=lowering,
        scratch=[name for name in program.assigned if name not in (*program.memory, *rig.names)],
        read=frozenset().union(*(it.names for it in program.expressions)),
        **more,
    )


def _rows(items: Sequence[object], each: int) -> str:
    """The body of an array. C has no empty ones."""
    items = items or [0]
    return _indented(", ".join(map(str, items[i : i + each])) + "," for i in range(0, len(items), each))


def _byte_rows(data: bytes) -> str:
    return _indented('b"\\x' + data[i : i + 28].hex(" ").replace(" ", "\\x") + '"' for i in range(0, len(data), 28))


def _indented(lines: Iterable[str]) -> str:
    return "    " + "\n    ".join(lines)
