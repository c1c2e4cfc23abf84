"""Kernels mean the same in C, in Python and in MicroPython as they do to numba."""

import math
from typing import NamedTuple

import numpy as np
import pytest
from support.exported import CPolicy, micropython_outputs, outputs, python_policy, write_both

from qloop.controller.export import machine
from qloop.controller.export.translator.expressions import NotPortable
from qloop.controller.export.translator.languages import C
from qloop.controller.export.translator.translation import Translation
from qloop.controller.export.translator.writing import c_code
from qloop.controller.kernels.jit import portable
from qloop.controller.policy.qfunction import Filters, QFunction
from qloop.controller.rig.schema import Rig

RESULTS = 10


@portable
def bump(counter):
    counter[0] += 1
    return counter[0]


@portable
def awkward(given, found, counter):
    x, y = given[0], given[1]
    x, y = y, x
    found[0] = x - y
    found[1] = counter[0] - 2 * bump(counter) + bump(counter) * counter[0]  # from left to right
    found[2] = x / y if math.isfinite(x / y) else -7.0
    found[3] = int(x) % 3 + 10 * (int(x) // 2) + x % 1.5
    root = math.sqrt(x)
    found[4] = min(y, root) + (100.0 if math.isnan(max(root, y)) else 0.0)
    end, total = int(abs(y)), 0
    for i in range(end):  # its end is worked out once
        end -= 1
        if i == 1:
            continue
        total += i
    found[5] = total + end
    mixed = 1
    if x > 0:
        mixed = 0.5
    found[6] = mixed + (x or y)
    counter[1], found[7] = x, counter[1]
    unused = bump(counter)  # noqa: F841
    found[8] = (x > 0 and bump(counter) > 0) + counter[0]
    for k in range(4, -1, -2):
        found[9] = k + (-1 < x <= y < 2)


@portable
def step(m, enabled):
    awkward(m.inputs, m.outputs, m.guard.levels)


def test_python_s_meaning_is_kept(tmp_path, mocker):
    mocker.patch.object(machine, "step", step)
    actuators = {f"u{i}": {"levels": [0], "safe": 0} for i in range(RESULTS)}
    sensors = {name: {"range": [-9, 9]} for name in "xy"}
    rig = Rig.model_validate({"period": 1.0, "cost": "0", "sensors": sensors, "actuators": actuators})
    rows = np.random.default_rng(0).integers(-10, 10, (200, 2)) / 2
    wanted, counter = np.zeros((len(rows), RESULTS)), np.zeros(2)
    for row, found in zip(rows, wanted, strict=True):
        awkward(row, found, counter)
    header, module = write_both(rig, QFunction(Filters(), ()), tmp_path)
    for policy in (CPolicy(rig, header), python_policy(module)):
        np.testing.assert_array_equal(outputs(rig, policy, rows), np.float32(wanted))
    np.testing.assert_array_equal(micropython_outputs(rig, module, rows), np.float32(wanted))


class Parts(NamedTuple):
    port: np.ndarray
    table: np.ndarray
    ones: np.ndarray
    unread: np.ndarray
    rare: bool


@portable
def specialised(p):
    for i in range(len(p.port)):
        p.unread[i] = math.exp(p.port[i])
        p.ones[i] = 1.0
        p.port[i] += p.table[i] * p.ones[i]
        if p.rare:
            p.table[i] = math.sin(p.port[i])


@portable
def slicing(p):
    p.port[1:] = 0.0


def translated(kernel, rare=False):
    parts = Parts(np.zeros(3), np.arange(3.0), np.ones(3), np.zeros(3), rare)
    return Translation(C, kernel, parts, ports=[parts.port])


def test_only_what_can_change_and_is_read_takes_ram():
    plain, rare = translated(specialised), translated(specialised, rare=True)
    assert [[it.name for it in group] for group in (plain.state, plain.constants)] == [["own_port"], ["own_table"]]
    assert "exp" not in c_code(plain) and "sin" not in c_code(plain)
    assert [it.name for it in rare.state] == ["own_port", "own_table"]


def test_what_is_not_portable_is_named():
    with pytest.raises(NotPortable, match=r"slicing.*`1:`"):
        translated(slicing)
