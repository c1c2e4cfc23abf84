"""The statements of one kernel. One that changes nothing which is ever read is left out."""

import ast
from collections.abc import Iterator, Sequence
from typing import Any

from qloop.controller.export.translator.arithmetic import combined
from qloop.controller.export.translator.expressions import SPENT, Expressions, bare
from qloop.controller.export.translator.places import TYPES, Array, Code, Kind, Line, Place, Pointer, Record

SMALL = 100  # a loop with bounds up to this counts in one byte, which is much less code on an AVR


class Statements(Expressions):
    def block(self, nodes: Sequence[ast.stmt]) -> tuple[list[Line], bool]:
        """Also whether it always ends in a jump."""
        lines: list[Line] = []
        for node in nodes:
            more, jumps = self._statement(node)
            lines += more
            if jumps:
                return lines, True
        return lines, False

    def _statement(self, node: ast.stmt) -> tuple[list[Line], bool]:
        match node:
            case ast.Expr(value=ast.Constant()) | ast.Pass():
                return [], False
            case ast.Expr(value=ast.Call(keywords=[]) as call):
                code = self.call(call, wanted=False)
                return [self._line("statement", code)] if code.effects else [], False
            case ast.Assign(targets=[ast.Tuple(elts=targets)], value=ast.Tuple(elts=values)):
                return self._assign(targets, [self.evaluate(it) for it in values]), False
            case ast.Assign(targets=targets, value=value):
                return self._assign(targets, [self.evaluate(value)] * len(targets)), False
            case ast.AnnAssign(target=target, value=ast.expr() as value):
                return self._assign([target], [self.evaluate(value)]), False
            case ast.AugAssign(target=target, op=op, value=value):
                return self._assign([target], [self.evaluate(ast.BinOp(target, op, value))]), False
            case ast.Return(value=value):
                return self._return(value), True
            case ast.Break() | ast.Continue():
                return [Line(self.language("statement", ast.unparse(node)))], True
            case ast.If():
                return self._branch(node)
            case ast.While(test=condition, body=body, orelse=[]):
                test = self.test(condition)
                lines = self.block(body)[0] if test.value != 0 else []
                return self._around(self._line("while", test), lines) if lines or test.effects else [], False
            case ast.For(target=ast.Name(id=name), iter=ast.Call(func=ast.Name(id="range"), args=bounds), orelse=[]):
                return self._count(
                    node, name, [self.arithmetic.cast(self.number(it), Kind.INT) for it in bounds]
                ), False
            case ast.For(target=ast.Name(id=name), iter=each, body=body, orelse=[]) if not any(_jumps(body)):
                if type(items := self.evaluate(each)) is tuple:
                    return [line for item in items for line in self._with(name, self.known(item), body)], False
        raise self.refusal(node)

    def _assign(self, targets: Sequence[ast.expr], values: list[Any]) -> list[Line]:
        """All the values are worked out before any is stored."""
        lines: list[Line] = []
        stored: set[Place] = set()
        codes = [it.at if isinstance(it, Record) else it for it in values]
        places = [self._place_of(target, value) for target, value in zip(targets, values, strict=True)]
        tangled = len(codes) > 1 and any(isinstance(it, Code) and it.effects for it in codes)
        kept: dict[int, Code] = {}
        for i, (place, code) in enumerate(zip(places, codes, strict=True)):
            if isinstance(code, Code) and code.value is None:
                needed = code.effects or place is None or place.live
                if needed and id(code) not in kept and (tangled or stored & code.reads):
                    temporary = self.temporary(code.kind)
                    lines += self._set(Code(temporary.name, code.kind, reads=frozenset([temporary])), code)
                    kept[id(code)] = self.load(temporary)
                codes[i] = kept.get(id(code), code)
            stored |= {place} if place and place.live else set()
        for target, value, place, code in zip(targets, values, places, codes, strict=True):
            lines += self._store(target, value, place, code)
        return lines

    def _place_of(self, target: ast.expr, value: Any) -> Place | None:
        if isinstance(target, ast.Name):
            if isinstance(value, Record):
                return self.place(target.id, "index")
            return self.place(target.id) if isinstance(value, Code) else None
        data = self._element_of(target)[0]
        return None if isinstance(data, Pointer) else self.translation.array(data)

    def _element_of(self, target: ast.expr) -> tuple[Any, Code]:
        match target:
            case ast.Attribute(value=value, attr=name) if isinstance(record := self.evaluate(value), Record):
                return record.records[name], record.at
            case ast.Subscript(value=value, slice=where):
                data = self.evaluate(value)
                return data, self.index(data, where)
        raise self.refusal(target)

    def _store(self, target: ast.expr, value: Any, place: Place | None, code: Any) -> list[Line]:
        if isinstance(target, ast.Name):
            before = self.names.get(target.id)
            if _other(before, value):  # which of the two it stood for would depend on the path taken
                raise self.refusal(target)
            if place is None:
                self.names[target.id] = value
                return []
            place.take(code)
            self.names[target.id] = value._replace(at=self.load(place)) if isinstance(value, Record) else place
            left = Code(place.name, place.kind, reads=frozenset([place]))
        else:
            data, index = self._element_of(target)
            if not isinstance(place, Array):
                self.function.effects = True
                return self._set(self.element(data, index), code)
            if not data.size:
                return self._discard(code)
            place.take(self.arithmetic.cast(code, place.kind) if code.value is not None else code)
            left = self.entry(place, index)
            self.function.effects |= place.live and place.varies
        if not (place.live and place.varies):
            return self._discard(code)
        return self._set(left, code, isinstance(place, Array) and place.stored_type == "short")

    def _set(self, left: Code, right: Code, short: bool = False) -> list[Line]:
        right = self.arithmetic.cast(right, left.kind)
        text = f"(short){right.text}" if short and self.language.typed else bare(right.text)
        if left.text == text:
            return []
        return [self._line("statement", combined(f"{left.text} = {text}", left.kind, [left, right]))]

    def _discard(self, code: Code) -> list[Line]:
        return [self._line("discard", code)] if code.effects else []

    def _return(self, value: ast.expr | None) -> list[Line]:
        result, lines = self.function.result, []
        if value:
            result.take(code := self.number(value))
            if result.live:
                code = self.arithmetic.cast(code, result.kind)
                return [self._line("statement", code._replace(text=f"return {bare(code.text)}"))]
            lines = self._discard(code)
        return [*lines, Line(self.language("statement", "return"))]

    def _branch(self, node: ast.If) -> tuple[list[Line], bool]:
        test = self.test(node.test)
        if test.value is not None:
            return self.block(node.body if test.value else node.orelse)
        (yes, jumps), (no, jumps_too) = self.block(node.body), self.block(node.orelse)
        if not (yes or no):
            return self._discard(test), False
        if not yes:
            test, yes, no = self.arithmetic.negate(test), no, yes
        return self._around(self._line("if", test), yes, no), jumps and jumps_too

    def _count(self, node: ast.For, name: str, bounds: list[Code]) -> list[Line]:
        zero, one = self.arithmetic.constant(0), self.arithmetic.constant(1)
        start, stop, step = (zero, *bounds, one) if len(bounds) == 1 else (*bounds, one)[:3]
        if not step.value or any(isinstance(it, ast.Name) and it.id == name for it in _assigned(node.body)):
            raise self.refusal(node)
        small = False
        if start.value is not None and stop.value is not None:
            turns = range(int(start.value), int(stop.value), int(step.value))
            if not turns or (len(turns) == 1 and not any(_jumps(node.body))):
                return self._with(name, start, node.body) if turns else []
            small = max(abs(turns.start), abs(turns.stop)) + abs(turns.step) <= SMALL
        counter = self.place(name, node)
        counter.kind, counter.varies = Kind.INT, True
        if not (body := self._with(name, counter, node.body)):
            return self._discard(start) + self._discard(stop)
        lines = []
        if stop.value is None and self.language.typed:  # as in Python, it is worked out once
            end = self.temporary(Kind.INT)
            lines, stop = self._set(self.load(end), stop), self.load(end)
        parts = counter.name, bare(start.text), stop.text, step.text, "int_fast8_t" if small else TYPES[Kind.INT]
        head = self.language("count" if step.value == 1 else "for", *parts, "<" if step.value > 0 else ">")
        code = combined(head, Kind.INT, [start, stop])
        self._use(code)
        self.function.uses.discard(counter)  # the loop declares it
        return lines + self._around(Line(head, 0, code.operations), [Line("", 0, ("loop",)), *body])

    def _with(self, name: str, meaning: Any, body: Sequence[ast.stmt]) -> list[Line]:
        """A loop's body. The names that it gives to objects end with it."""
        before = dict(self.names)
        self.names[name] = meaning
        lines = self.block(body)[0]
        self.names = before | {name: SPENT}
        return lines

    def _around(self, head: Line, body: list[Line], otherwise: Sequence[Line] = ()) -> list[Line]:
        def indented(lines: Sequence[Line]) -> list[Line]:
            return [it._replace(depth=it.depth + 1) for it in lines]

        second = [Line(self.language("else")), *indented(otherwise)] if otherwise else []
        return [head, *indented(body or [Line(self.language("empty"))]), *second, Line(self.language("end"))]

    def _line(self, template: str, code: Code) -> Line:
        self._use(code)
        return Line(self.language(template, bare(code.text)), 0, code.operations)

    def _use(self, code: Code) -> None:
        for place in code.reads:
            place.live = True
        self.function.uses |= code.reads
        self.function.effects |= code.effects


def _other(before: Any, value: Any) -> bool:
    """Whether a name that stood for one object is given to another."""
    if before is None or before is SPENT or isinstance(before, Place | Code):
        return False
    objects = [it.records if isinstance(it, Record) else it for it in (before, value)]
    return objects[0] is not objects[1]


def _jumps(nodes: Sequence[ast.AST]) -> Iterator[bool]:
    """True for each `break` and `continue` of the loop whose body this is."""
    for node in nodes:
        yield isinstance(node, ast.Break | ast.Continue)
        if isinstance(node, ast.If):
            yield from _jumps([*node.body, *node.orelse])


def _assigned(nodes: Sequence[ast.stmt]) -> Iterator[ast.AST]:
    for node in nodes:
        for each in ast.walk(node):
            if isinstance(each, ast.Assign | ast.AugAssign):
                for target in each.targets if isinstance(each, ast.Assign) else [each.target]:
                    yield from target.elts if isinstance(target, ast.Tuple) else [target]
