"""A policy as one C header or one Python module."""

import hashlib
from importlib.metadata import version
from pathlib import Path
from typing import Any

from qloop.controller.export.learned import Learned
from qloop.controller.export.machine import assemble, translate
from qloop.controller.export.packing import AVR_ARRAY, Packed
from qloop.controller.export.step import FAULTS, SCHEDULED, Machine
from qloop.controller.export.templates import code_templates
from qloop.controller.export.translator.languages import PYTHON, C
from qloop.controller.export.translator.translation import Translation
from qloop.controller.export.translator.writing import c_code, c_state, python_code
from qloop.controller.policy.track import POSITION


def c_header(learned: Learned, packed: Packed, for_avr: Packed | None = None, frugal: bool = False) -> str:
    """If `for_avr` is given, an AVR's compiler takes that, with one estimator, and any other takes `packed`."""

    def variant(machine: Machine) -> tuple[Translation, dict[str, str]]:
        translation = translate(machine, C)
        return translation, {"state": c_state(translation), "code": c_code(translation)}

    translation, whole = variant(machine := assemble(learned.rig, packed, learned.exact, frugal))
    small = for_avr and variant(assemble(learned.rig, for_avr, learned.exact, frugal=True))[1]
    too_big = (for_avr or packed).bytes > AVR_ARRAY
    text = _render("policy.h.j2", learned, machine, translation, whole=whole, for_avr=small, too_big=too_big)
    # A guard of its own, so that two policies in one file are an error and never the first one twice.
    guard = f"QLOOP_POLICY_{hashlib.sha256(text.encode()).hexdigest()[:12].upper()}"
    return f"#ifndef {guard}\n#define {guard}\n{text}\n#endif\n"


def python_module(learned: Learned, packed: Packed, frugal: bool = False) -> str:
    translation = translate(machine := assemble(learned.rig, packed, learned.exact, frugal), PYTHON)
    return python_around(learned, machine, translation, python_code(translation))


def python_around(learned: Learned, machine: Machine, translation: Translation, code: str) -> str:
    return _render("policy.py.j2", learned, machine, translation, code=code)


def _render(template: str, learned: Learned, machine: Machine, translation: Translation, **more: Any) -> str:
    """Of the user's text, only checked names reach the code. The rest goes through `repr`, into comments."""
    rig = learned.rig
    schedules = {name: it.timetable for name, it in rig.setpoints.items() if it.timetable}
    calendars = [
        {
            "place": translation.array(followed.track.place).name,
            "due": translation.array(followed.due).name,
            "origin": round(schedule.seconds[0]) if schedule.kind == "dated" else None,
        }
        for followed, schedule in zip(machine.schedules, schedules.values(), strict=True)
        if schedule.kind != "elapsed"
    ]
    defaults = {name: it.value for name, it in rig.setpoints.items() if it.value is not None}
    environment = code_templates(Path(__file__).parent)
    environment.filters["repr"] = repr
    return environment.get_template(template).render(
        rig=rig,
        learned=learned,
        version=version("qloop"),
        inputs=[*rig.sensors, *rig.setpoints],
        defaults=defaults | dict.fromkeys(schedules, SCHEDULED),
        scheduled=list(schedules),
        calendars=calendars,
        faults=FAULTS,
        SCHEDULED=SCHEDULED,
        POSITION=POSITION,
        **more,
    )
