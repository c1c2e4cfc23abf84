"""Tables that must shrink."""

import subprocess
from dataclasses import replace

import numpy as np
import pytest
from support.exported import CPolicy, closed_loop_cost, outputs, python_policy, uno_outputs
from support.rigs import heater

from qloop.controller.export.export import export
from qloop.controller.export.fit import Learned, fit
from qloop.controller.export.packing import advantage, pack, size
from qloop.controller.export.thinning import thin
from qloop.controller.policy.frozen import Policy
from qloop.controller.policy.qfunction import Axis, Filters, QFunction, Table
from qloop.controller.runtime.stored_policy import load_policy
from qloop.controller.store.reader import RunReader
from qloop.drivers.errors import InputError


@pytest.mark.parametrize(("width", "precision"), [(1, 2**-5), (2, 2**-12), (4, 2**-26)])
def test_small_differences_keep_their_precision_beside_large_ones(width, precision):
    q = 100 + np.geomspace(1e-3, 10, 500).reshape(5, 100).T * [1, 0, 1, 1, 1]
    table = Table((Axis("", "T1", np.arange(100.0), True),), ("Q1",), q)
    held = pack(heater(), QFunction(Filters(), (table,)), width).function.tables[0].q
    np.testing.assert_allclose(held * 10, advantage(table), rtol=precision)


@pytest.mark.parametrize("interpolated", [True, False])
def test_thinning_keeps_the_place_where_the_best_action_changes(interpolated):
    points = np.arange(40.0)
    x = (points if interpolated else np.arange(41) - 0.5)[:, None]
    q = np.tanh(x - 27.2) * np.arange(5)
    function = QFunction(Filters(), (Table((Axis("", "T1", points, interpolated),), ("Q1",), q),))
    smaller = thin(heater(), function, 1, 40, [np.ones(len(q))])
    assert size(smaller, 1) <= 40
    rows = np.array([[it, 40.0] for it in (5, 20, 25, 29, 39)])
    assert outputs(heater(), Policy(heater(), smaller), rows).ravel().tolist() == [100, 100, 100, 0, 0]
    assert thin(heater(), function, 1, 10, [np.ones(len(q))]) is None


def test_a_shrunk_policy_is_the_one_that_was_measured(learned, tmp_path):
    policy = Learned.of(learned("process"))
    packed, facts = fit(policy, 3000, max_loss=10)
    assert facts["bytes"] <= 3000 < facts["full_bytes"]
    assert facts["loss"]["on"] == "simulator"
    assert facts["loss"]["percent"] == pytest.approx(100 * (facts["loss"]["shrunk"] / facts["loss"]["full"] - 1))
    assert export(learned("process"), tmp_path / "small.py", max_bytes=3000, max_loss=10)["table"] == facts
    with RunReader(learned("process")) as reader:
        rows = reader.log().values[:, :2]
    wanted = outputs(policy.rig, Policy(policy.rig, packed.function), rows)
    np.testing.assert_array_equal(outputs(policy.rig, python_policy(tmp_path / "small.py"), rows), wanted)


def test_a_table_that_cannot_shrink_well_enough_is_refused(learned):
    policy = Learned.of(learned("replay"))
    with pytest.raises(InputError, match="cannot be measured"):
        fit(replace(policy, rig=policy.rig.model_copy(update={"sim": None})), 300)
    with pytest.raises(InputError, match="cannot shrink so far"):
        fit(policy, 10)
    with pytest.raises(InputError, match=r"a loss of \d+\.\d%.* the most allowed is 3%"):
        fit(Learned.of(learned("process")), 260)


@pytest.mark.long
@pytest.mark.parametrize("method", ["replay", "process", "local"])
def test_a_plain_header_is_exact_on_a_host_and_fits_an_uno_with_its_table_in_flash(method, learned, tmp_path):
    policy, header = load_policy(learned(method)), tmp_path / "policy.h"
    result = export(learned(method), header)
    assert result["table"]["loss"] is None
    assert ("avr" in result) == (method != "replay")
    exact = closed_loop_cost(policy.rig, policy)
    assert closed_loop_cost(policy.rig, CPolicy(policy.rig, header)) == pytest.approx(exact, rel=0.01)
    with RunReader(learned(method)) as reader:
        log = reader.log(0, 400)
    rows = np.hstack([log.readings, log.setpoints])
    held = fit(Learned.of(learned(method)), result.get("avr", result["table"])["bytes"] + 2)[0].function
    got, elf = uno_outputs(policy.rig, header, rows)
    assert (got != outputs(policy.rig, Policy(policy.rig, held), rows)).mean() < 0.01
    flash, data, _ = map(int, subprocess.check_output(["avr-size", elf], text=True).splitlines()[1].split()[:3])
    assert flash < 32_256
    assert data < 50
