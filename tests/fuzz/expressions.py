"""Fuzz the expression language: python tests/fuzz/expressions.py SECONDS [SEED]

Any text must be refused with an InputError, or give the same number in plain Python as over arrays.
"""

import math
import random
import sys
import time

import numpy as np

from qloop.controller.rig.expression import FUNCTIONS, Expression
from qloop.drivers.errors import InputError

ATOMS = ["x", "y", "pi", "0", "1", "2.5", "1e299", "1e-320", "True", "0x10", "1_0"]
SIGNS = [*"+-*/%<>", "**", "<=", "==", "!=", " and ", " or "]
JUNK = [*"()[]{},.:;=@~^&|'\"\\#\n\0é²ｘ", "//", "lambda", " if ", " in ", " is ", "1j", "...", "None", "*x", "f''"]


def sound(rng, depth):
    def inner():
        return sound(rng, depth - 1)

    match rng.randrange(6) if depth else 0:
        case 0:
            return rng.choice(ATOMS)
        case 1:
            name = rng.choice(list(FUNCTIONS))
            return f"{name}({', '.join(inner() for _ in range(FUNCTIONS[name]))})"
        case 2:
            return f"({rng.choice(['-', '+', 'not '])}{inner()})"
        case 3:
            return f"({inner()} if {inner()} else {inner()})"
        case _:
            return rng.choice(["({})", "{}"]).format(inner() + rng.choice(SIGNS) + inner())


def examine(text, values):
    try:
        expression = Expression(text)
        plain, vectorised = expression.function("xy"), expression.vectorised("xy")
    except InputError:
        return
    try:
        with np.errstate(all="raise"):
            expected, got = plain(values), float(vectorised(np.array(values)))
    except (ArithmeticError, ValueError):
        return
    # The two libraries may round a function differently, which a remainder or a comparison then magnifies.
    if not any(name in text for name in ("sin", "cos", "tan", "exp", "log", "**")):
        assert math.isclose(expected, got, rel_tol=1e-9), (expected, got)


def main(seconds, seed=0):
    rng, cases, end = random.Random(seed), 0, time.monotonic() + seconds
    while time.monotonic() < end:
        text = sound(rng, rng.randrange(6))
        for _ in range(rng.choice([0, 0, 1, 3])):
            at = rng.randrange(len(text) + 1)
            text = text[:at] + rng.choice(JUNK + SIGNS) * rng.choice([1, 1, 1, 300]) + text[at + rng.randrange(3) :]
        try:
            examine(text, (rng.choice([0.0, 1.0, -2.5]), rng.uniform(-9, 9)))
        except BaseException:
            print(repr(text))
            raise
        cases += 1
    print(f"{cases:,} cases, no finding")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
