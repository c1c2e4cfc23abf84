"""A kernel and all that it calls, specialised on its arguments: partial evaluation.

Everything is at first taken to be constant and unused, and the kernels are translated over and over until no store
and no read proves that wrong. What is left is the code that can matter for these very arguments. Each array, and
each field of an array of records, becomes a member of one state `p` if it changes, and a constant if not.
"""

import ast
import inspect
import math
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qloop.controller.export.translator.languages import Language
from qloop.controller.export.translator.places import Array, Code, Function, Kind, Line, Place, Pointer, Record
from qloop.controller.export.translator.statements import Statements
from qloop.controller.kernels.native import Routine, program_of
from qloop.controller.kernels.program import Program
from qloop.controller.rig.expression import PYTHON, Expression


class Translation:
    """Of `kernel(root, *numbers)`, whose other arguments are of these `kinds`.

    Code outside may read and write the arrays in `ports`. `rooms` has groups of arrays that are only room to work
    in, and that are never in use together with another group's.
    """

    def __init__(
        self,
        language: Language,
        kernel: Callable[..., Any],
        root: Any,
        kinds: Sequence[Kind] = (),
        ports: Sequence[NDArray[Any]] = (),
        rooms: Mapping[str, Sequence[NDArray[Any]]] | None = None,
    ) -> None:
        self.language = language
        self._arrays: dict[object, Array] = {}
        self._functions: dict[object, Function] = {}
        self._done: list[Function] = []  # in this pass, each after those that it calls
        self._routines: dict[int, str] = {}
        self._name(root, "", "")
        for room, members in (rooms or {}).items():
            for data in members:
                array = self.array(data)
                array.room, array.value = room, 0
        for data in ports:
            array = self.array(data)
            array.varies = array.live = array.whole = True
        before = None
        while before != (before := self._knowledge()):
            self._done = []
            self.entry = self.specialise(kernel, [root, *(Code("", kind) for kind in kinds)])
            for place in (self.entry, *self.entry.parameters, *[self.entry.result] * self.entry.result.varies):
                place.live = True
        reached = {self.entry, *map(self.array, ports)}
        for function in reversed(self._done):
            reached |= function.uses if function in reached else set()
        self.functions = [it for it in self._done if it in reached]
        self.state = [it for it in self._arrays.values() if it in reached and it.varies]
        self.constants = [it for it in self._arrays.values() if it in reached and not it.varies]

    def array(self, data: NDArray[Any]) -> Array:
        return self._arrays[_identity(data)]

    def member(self, array: Array) -> str:
        return self.language("room" if array.room else "state", array.name, array.room)

    def constant_entry(self, array: Array, index: str) -> str:
        if not self.language.typed and array.kind < Kind.REAL and array.data.min() >= 0 and array.width > 1:
            return self.language("constant bytes", array.name, index, array.width)
        return self.language("constant", array.name, index, array.stored_type.replace("qloop_", ""))

    def specialise(self, kernel: Any, arguments: Sequence[Any]) -> Function:
        """Translate a kernel for these objects, once in each pass, and note the numbers that it is given."""
        source = kernel.py_func
        objects = [it.records if isinstance(it, Record) else None if isinstance(it, Code) else it for it in arguments]
        function = self._function((source, *map(id, objects)), source.__name__)
        self._translate(function, _tree(source), source.__globals__, arguments)
        return function

    def routine(self, routine: Routine) -> Function:
        """A compiled program as straight code from one array to another, with its parameters in place."""
        source = _source(program_of(routine), routine.parameters.tolist())
        function = self._function(source, self._routines[id(routine)])
        function.pointers, scope = ("from_", "to_"), {"math": math, "inf": math.inf, "nan": math.nan}
        if function not in self._done:
            self._translate(function, _parse(source), scope, [Pointer(name) for name in function.pointers])
            function.lines.insert(0, Line(self.language("pause"), 0, ("pause",)))
        return function

    def _function(self, key: object, name: str) -> Function:
        if key not in self._functions:
            self._functions[key] = Function(self._unused(f"do_{name.strip('_')}"))
        return self._functions[key]

    def _translate(self, function: Function, tree: ast.FunctionDef, scope: Any, arguments: Sequence[Any]) -> None:
        names = [it.arg for it in tree.args.args]
        body = Statements(self, function, scope, _own_names(tree))
        function.parameters = []
        for name, argument in zip(names, arguments, strict=True):
            body.names[name] = argument
            if isinstance(argument, Record):
                function.parameters.append(place := body.place(name, "index"))
                place.take(argument.at)
                body.names[name] = argument._replace(at=body.load(place))
            elif isinstance(argument, Code):
                function.parameters.append(place := body.place(name))
                place.take(argument)
                body.names[name] = place
        if function not in self._done:
            function.uses = set()
            function.lines = body.block(tree.body)[0]
            if function.lines and function.lines[-1] == Line(self.language("statement", "return")):
                function.lines.pop()
            self._done.append(function)

    def _name(self, thing: Any, owner: str, name: str) -> None:
        """Find the arrays and routines, and call each by its field and the one that holds that."""
        if isinstance(thing, Routine):
            self._routines.setdefault(id(thing), f"{owner}_{name}")
        elif isinstance(thing, np.ndarray) and thing.dtype.names:
            for field in thing.dtype.names:
                self._name(thing[field], name, field)
        elif isinstance(thing, np.ndarray) and _identity(thing) not in self._arrays:
            assert not any(np.shares_memory(thing, it.data) for it in self._arrays.values()), f"{name} is a view"
            self._arrays[_identity(thing)] = Array(self._unused(f"{owner or 'own'}_{name}"), data=thing)
        elif isinstance(thing, tuple):
            for field, part in zip(getattr(thing, "_fields", [""] * len(thing)), thing, strict=True):
                self._name(part, *((name, field) if field else (owner, name)))

    def _unused(self, name: str) -> str:
        taken = {it.name for it in (*self._arrays.values(), *self._functions.values())}
        return next(it for n in range(len(taken) + 1) if (it := f"{name}{n + 1 if n else ''}") not in taken)

    def _knowledge(self) -> list[object]:
        known: list[object] = [it.effects for it in self._functions.values()]
        known += [it.whole for it in self._arrays.values()]
        return known + [(it.kind, it.varies, it.live, it.value is None and not it.varies) for it in self._places()]

    def _places(self) -> Iterator[Place]:
        yield from self._arrays.values()
        for function in self._functions.values():
            yield from (function, function.result, *function.places.values())


def _identity(data: NDArray[Any]) -> object:
    return data.__array_interface__["data"][0], data.shape, data.dtype.str


@cache
def _tree(function: Callable[..., Any]) -> ast.FunctionDef:
    return _parse(textwrap.dedent(inspect.getsource(function)))


@cache
def _parse(source: str) -> ast.FunctionDef:
    tree = ast.parse(source).body[0]
    assert isinstance(tree, ast.FunctionDef)
    return tree


@cache
def _own_names(tree: ast.FunctionDef) -> set[str]:
    stored = {it.id for it in ast.walk(tree) if isinstance(it, ast.Name) and isinstance(it.ctx, ast.Store)}
    return stored | {it.arg for it in tree.args.args}


def _source(program: Program, parameters: Sequence[float]) -> str:
    """A program as a kernel. Each assignment has a variable of its own, so that constants are seen as such."""
    variables = {name: f"({value!r})" for name, value in zip(program.parameters, parameters, strict=True)}
    lines: list[str] = []

    def assign(name: str, value: str) -> str:
        variable = f"v{len(lines)}_{name.strip('_')}"
        lines.append(f"{variable} = float({value})")
        return variable

    for i, name in enumerate(program.inputs):
        variables[name] = assign(name, f"source[{i}]")
    for name, text in program.steps:
        variables[name] = assign(name, _expression(text).render(PYTHON, variables))
    results = [assign("result", _expression(text).render(PYTHON, variables)) for text in program.outputs]
    lines += [f"target[{i}] = {result}" for i, result in enumerate(results)]
    return "def routine(source, target):\n    " + "\n    ".join(lines or ["pass"])


_expression = cache(Expression)
