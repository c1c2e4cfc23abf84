"""Nothing is compiled or imported beside a quick loop, where it would cost ticks. Each test needs a fresh process."""

import pickle
import subprocess
import sys

import pytest
from support.faulty import block_rig, block_twin

from qloop.controller.learning.twin.plan import Plan

TRUSTING = """
import sys
from qloop.controller.runtime.keeper import TwinKeeper
from qloop.controller.rig.actions import Actions
from qloop.controller.rig.load import load_rig
from qloop.controller.safety import recall, survey, tick
from qloop.controller.safety.gate import Gate
from qloop.controller.store.recorder import Recorder

rig = load_rig("heater", {"period": float(sys.argv[1])})
keeper = TwinKeeper(Gate(rig, Actions(rig)), None, Recorder(rig))
keeper.prepare(realtime=True)
keeper.close()
kernels = tick.examine, recall.elapse, recall._replay, survey._run_from
print(sum(bool(it.dispatcher.overloads) for it in kernels))
"""
DELIVERING = """
import pickle, sys
pickle.load(sys.stdin.buffer)
print("scipy.optimize" in sys.modules)
"""


def printed(code, *arguments, given=b""):
    return subprocess.run([sys.executable, "-c", code, *arguments], input=given, capture_output=True, check=True).stdout


@pytest.mark.parametrize(("period", "compiled"), [("0.02", 4), ("5", 0)])
def test_the_sensor_check_is_compiled_before_a_quick_loop_starts(period, compiled):
    assert int(printed(TRUSTING, period)) == compiled


def test_a_plan_is_delivered_without_the_libraries_that_made_it():
    plan = Plan(block_twin(block_rig()), None, {})
    assert printed(DELIVERING, given=pickle.dumps(plan)).strip() == b"False"
