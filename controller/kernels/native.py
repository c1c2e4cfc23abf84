"""Programs as machine code that any kernel can call.

numba would take a second to compile each new twin. LLVM, on which numba is built, takes milliseconds.
"""

import ast
import math
import re
import weakref
from collections.abc import Mapping
from functools import lru_cache, reduce
from typing import Any, NamedTuple

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import intrinsic
from numpy.typing import NDArray

from qloop.controller.kernels.jit import portable
from qloop.controller.kernels.program import Assignment, Program
from qloop.controller.rig.expression import Expression

_DOUBLE = ir.DoubleType()
_SIGNATURE = ir.FunctionType(ir.VoidType(), [_DOUBLE.as_pointer()] * 3)  # inputs, parameters, outputs
_ARITHMETIC = {ast.Add: "fadd", ast.Sub: "fsub", ast.Mult: "fmul", ast.Div: "fdiv"}
_ORDER = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="}
_INSTRUCTIONS = {"abs": "llvm.fabs.f64", "sqrt": "llvm.sqrt.f64"}  # the other functions are the C library's

_sources: dict[int, tuple[Program, Any]] = {}  # for each live routine: its program, and the owner of its code


class Routine(NamedTuple):
    """A compiled program, for this process only. A fit may change `parameters` in place."""

    address: int
    parameters: NDArray[np.float64]


def compiled(program: Program) -> Routine:
    """Programs that differ only in the values of their parameters, or in those they never use, share their code."""
    words = set(re.findall(r"\w+", " ".join((*(text for _, text in program.steps), *program.outputs))))
    used = tuple((i, name) for i, name in enumerate(program.parameters) if name in words)
    engine = _engine(program.inputs, used, program.steps, program.outputs)
    parameters = np.array(list(program.parameters.values()), np.float64)
    _sources[id(parameters)] = program, engine
    weakref.finalize(parameters, _sources.pop, id(parameters))
    return Routine(engine.get_function_address("routine"), parameters)


def program_of(routine: Routine) -> Program:
    return _sources[id(routine.parameters)][0]


def _indirect_call(typing_context: Any, address: Any, inputs: Any, parameters: Any, outputs: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        arrays = zip(signature.args[1:], arguments[1:], strict=True)
        pointers = [context.make_array(kind)(context, builder, array).data for kind, array in arrays]
        builder.call(builder.inttoptr(arguments[0], _SIGNATURE.as_pointer()), pointers)

    if all(it.dtype == types.float64 and it.layout == "C" for it in (inputs, parameters, outputs)):
        return types.void(address, inputs, parameters, outputs), generate
    return None


_call: Any = intrinsic(_indirect_call)


@portable
def run(routine: Routine, inputs: NDArray[np.float64], outputs: NDArray[np.float64]) -> None:
    """The arrays must be long enough: nothing checks. An undefined result is NaN."""
    _call(routine.address, inputs, routine.parameters, outputs)


@lru_cache(maxsize=256)
def _engine(
    inputs: tuple[str, ...],
    parameters: tuple[tuple[int, str], ...],
    steps: tuple[Assignment, ...],
    outputs: tuple[str, ...],
) -> Any:
    module = ir.Module()
    function = ir.Function(module, _SIGNATURE, "routine")
    builder = ir.IRBuilder(function.append_basic_block())

    def entry(array: int, index: int) -> Any:
        return builder.gep(function.args[array], [ir.IntType(32)(index)])

    values = {"pi": _DOUBLE(math.pi)}
    for array, names in enumerate((enumerate(inputs), parameters)):
        values |= {name: builder.load(entry(array, i)) for i, name in names}
    for name, text in steps:
        values[name] = _emit(builder, Expression(text).tree, values)
    for i, text in enumerate(outputs):
        builder.store(_emit(builder, Expression(text).tree, values), entry(2, i))
    builder.ret_void()
    with global_compiler_lock:  # LLVM serves one thread at a time
        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        machine = binding.Target.from_default_triple().create_target_machine(opt=1, jit=True)
        engine = binding.create_mcjit_compiler(binding.parse_assembly(str(module)), machine)
        engine.finalize_object()
    return engine


def _emit(builder: Any, tree: ast.expr, values: Mapping[str, Any]) -> Any:
    """Write the instructions for a checked expression, and return its value."""

    def call(name: str, *arguments: Any) -> Any:
        if name in ("min", "max"):
            a, b = arguments
            return builder.select(builder.fcmp_ordered("<" if name == "min" else ">", b, a), b, a)
        name, module = _INSTRUCTIONS.get(name, name), builder.module
        kind = ir.FunctionType(_DOUBLE, [_DOUBLE] * len(arguments))
        return builder.call(module.globals.get(name) or ir.Function(module, kind, name), arguments)

    def true(node: ast.expr) -> Any:
        return builder.fcmp_unordered("!=", emit(node), _DOUBLE(0.0))

    def compare(op: ast.cmpop, a: Any, b: Any) -> Any:
        return (builder.fcmp_unordered if isinstance(op, ast.NotEq) else builder.fcmp_ordered)(_ORDER[type(op)], a, b)

    def emit(node: ast.expr) -> Any:
        match node:
            case ast.Constant(value=int() | float() as value):
                return _DOUBLE(float(value))
            case ast.Name(id=name):
                return values[name]
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return builder.uitofp(builder.not_(true(operand)), _DOUBLE)
            case ast.UnaryOp(op=op, operand=operand):
                return builder.fneg(emit(operand)) if isinstance(op, ast.USub) else emit(operand)
            case ast.BinOp(left=left, op=ast.Pow(), right=ast.Constant(value=2)):
                return builder.fmul(*[emit(left)] * 2)
            case ast.BinOp(left=left, op=ast.Pow(), right=right):
                return call("pow", emit(left), emit(right))
            case ast.BinOp(left=left, op=ast.Mod(), right=right):  # with the sign of the divisor, as in Python
                a, b = emit(left), emit(right)
                return builder.fsub(a, builder.fmul(b, call("floor", builder.fdiv(a, b))))
            case ast.BinOp(left=left, op=op, right=right):
                return getattr(builder, _ARITHMETIC[type(op)])(emit(left), emit(right))
            case ast.BoolOp(op=op, values=operands):
                join = builder.and_ if isinstance(op, ast.And) else builder.or_
                return builder.uitofp(reduce(join, map(true, operands)), _DOUBLE)
            case ast.Compare(left=left, ops=ops, comparators=rest):
                sides = [emit(left), *map(emit, rest)]
                return builder.uitofp(reduce(builder.and_, map(compare, ops, sides, sides[1:])), _DOUBLE)
            case ast.IfExp(test=test, body=body, orelse=orelse):
                return builder.select(true(test), emit(body), emit(orelse))
            case ast.Call(func=ast.Name(id=name), args=[only]):
                return call(name, emit(only))
            case ast.Call(func=ast.Name(id=name), args=args):
                return reduce(lambda a, b: call(name, a, b), map(emit, args))
        raise AssertionError(ast.dump(node))

    return emit(tree)
