"""A translation as source text: its constants, its state and its functions."""

import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from qloop.controller.export.translator.places import TYPES, Array, Function, Kind, Line
from qloop.controller.export.translator.translation import Translation


def c_state(translation: Translation) -> str:
    """The members of a struct."""

    def members(room: str) -> list[str]:
        arrays = sorted((it for it in translation.state if it.room == room), key=lambda it: it.data.size * it.width)
        return [f"{it.stored_type} {it.name}{'' if it.single else f'[{max(1, it.data.size)}]'};" for it in arrays]

    rooms = dict.fromkeys(it.room for it in translation.state if it.room)
    shared = [line for room in rooms for line in ("struct {", *_indented(members(room)), f"}} {room};")]
    return "\n".join(_indented([*members(""), *(["union {", *_indented(shared), "} room;"] if shared else [])]))


def c_code(translation: Translation) -> str:
    """The constants, the functions, and `qloop_wake`, which gives a state that is all zeros its first values."""
    lines, waking = [], ["(void)p;"]
    for array in translation.constants + [it for it in translation.state if _begins_set(it)]:
        entries = _literals(translation, array)
        if array.varies and array.value is not None:
            loop, index = ("", "") if array.single else (f"for (int i = 0; i < {len(entries)}; i++) ", "[i]")
            waking.append(f"{loop}p->{array.name}{index} = {entries[0]};")
            continue
        if array.varies:
            waking.append(f"QLOOP_COPY(p->{array.name}, qloop_{array.name}, sizeof p->{array.name});")
        lines += [f"static const {array.stored_type} qloop_{array.name}[] QLOOP_FLASH = {{", *_rows(entries), "};"]
    for function in translation.functions:
        given = [it for it in function.parameters if it.live]
        parameters = [f"{'const ' * (not i)}qloop_real *{name}" for i, name in enumerate(function.pointers)]
        parameters = ["qloop_policy *p", *parameters, *(f"{TYPES[it.kind]} {it.name}" for it in given)]
        result = TYPES[function.result.kind] if function.result.live else "void"
        own = [it for it in function.places.values() if it in function.uses and it not in given]
        body = [f"{TYPES[it.kind]} {it.name} = 0;" for it in own] + list(_body(function.lines))
        body = [f"(void){name};" for name in _unused(function, body)] + body
        lines += [
            "",
            f"static inline {result} qloop_{function.name}({', '.join(parameters)}) {{",
            *_indented(body),
            "}",
        ]
    return "\n".join([*lines, "", "static inline void qloop_wake(qloop_policy *p) {", *_indented(waking), "}"])


def python_code(translation: Translation, counted: list[Line] | None = None) -> str:
    """The functions, the constants, and `_wake`, which gives an object the state's first values.

    If a list is given to be `counted`, the lines are added to it, and each adds 1 to its entry of `_counts` as it runs.
    """
    lines = []
    for function in translation.functions:
        parameters = ["p", *function.pointers, *(it.name for it in function.parameters if it.live)]
        body = list(_body(function.lines if counted is None else _counting(function.lines, counted))) or ["pass"]
        lines += [f"def _{function.name}({', '.join(parameters)}):", *_indented(body), "", ""]
    lines += ["def _wake(p):"]
    for array in translation.state:
        entries = _literals(translation, array) if _begins_set(array) else [translation.language.literal(0, array.kind)]
        whole = f"[{', '.join(entries)}]" if len(set(entries)) > 1 else f"[{entries[0]}] * {array.data.size}"
        lines.append(f"    p.{array.name} = {entries[0] if array.single else whole}")
    lines += ["", ""]
    for array in translation.constants:
        if array.kind < Kind.REAL and array.data.min() >= 0:  # as bytes, since a tuple takes eight times the room
            data = array.data.astype(f">u{array.width}").tobytes()
            rows = _indented(
                'b"\\x' + data[i : i + 28].hex(" ").replace(" ", "\\x") + '"' for i in range(0, len(data), 28)
            )
        else:
            rows = _rows(_literals(translation, array))
        lines += [f"_{array.name} = (", *rows, ")"]
    return "\n".join(lines)


def _begins_set(array: Array) -> bool:
    return not array.room and bool(np.any(array.data != 0))


def _literals(translation: Translation, array: Array) -> list[str]:
    values = array.data.ravel().tolist()
    if array.kind in (Kind.INT, Kind.LONG):
        return list(map(str, values))
    return [translation.language.literal(value, array.kind) for value in values]


def _unused(function: Function, body: Sequence[str]) -> list[str]:
    words = set(re.findall(r"\w+", "\n".join(body)))
    names = ("p", *function.pointers, *(it.name for it in function.parameters if it.live))
    return [name for name in names if name not in words]


def _counting(lines: Sequence[Line], counted: list[Line]) -> Iterator[Line]:
    for line in lines:
        if line.operations:
            yield Line(f"_counts[{len(counted)}] += 1", line.depth)
            counted.append(line)
        yield line


def _body(lines: Iterable[Line]) -> Iterator[str]:
    return ("    " * line.depth + line.text for line in lines if line.text)


def _rows(entries: Sequence[str]) -> list[str]:
    each = max(1, 112 // (2 + max(map(len, entries))))
    return _indented(", ".join(entries[i : i + each]) + "," for i in range(0, len(entries), each))


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]
