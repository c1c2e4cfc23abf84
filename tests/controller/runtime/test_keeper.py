"""A run's gate, through everything that can happen to a run."""

import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test
from support.faulty import Block, block_rig, block_twin

from qloop import load_policy
from qloop.controller.rig.actions import Actions
from qloop.controller.runtime.gym_env import RigEnv
from qloop.controller.runtime.keeper import KEPT, TwinKeeper
from qloop.controller.runtime.run import run
from qloop.controller.runtime.session import Session
from qloop.controller.safety import tick
from qloop.controller.safety.gate import Gate
from qloop.controller.safety.recall import Testimony as Witnessed
from qloop.controller.service.agent import ModeAgent
from qloop.controller.store.reader import RunReader
from qloop.controller.store.recorder import Recorder, unpack
from qloop.controller.store.rows import DOUBTED, LINKED, Log
from qloop.controller.store.writer import RunWriter
from qloop.drivers.errors import SafetyTrip
from qloop.sim.device import SimDevice

RIG = block_rig(learning__method="replay")


def go(folder, block, steps, rig=RIG):
    return run(rig, folder, steps=steps, device=SimDevice(rig.spec, block))


@pytest.fixture(scope="module")
def learned(tmp_path_factory):
    """A run that has a twin, and whose block has since cooled down."""
    folder, block = tmp_path_factory.mktemp("learned"), Block()
    go(folder, block, 1500)
    with Session(RIG, folder) as session:
        watch(session, SimDevice(RIG.spec, block), 200)
    return folder


@pytest.fixture
def folder(learned, tmp_path):
    return shutil.copytree(learned, tmp_path / "run")


def watch(session, device, steps):
    """As the service does while it is paused or tripped."""
    loop = session.attach(device)
    for _ in range(steps):
        loop.sense()
        loop.drive(loop.gate.outputs, last=True)
    loop.release()


def test_a_method_with_no_twin_of_its_own_is_checked_too(folder):
    go(folder, block := Block(), 200)
    block.fault = "off"
    with pytest.raises(SafetyTrip, match="does not answer test pulses"):
        go(folder, block, 600)
    assert block.hottest < 70
    with RunReader(folder) as reader:
        log = reader.log()
    assert log.doubted[-70:].all()
    assert not log.doubted[:1700].any()


@pytest.mark.parametrize("stored", [True, False], ids=["the gate's twin", "a run that has none"])
def test_its_policy_carries_the_check(folder, stored):
    if not stored:
        writer = RunWriter(folder, RIG)
        writer.put(witness=None)
        writer.close()
    policy, block = load_policy(folder), Block()
    for step in range(800):
        block.fault = 40.0 if step > 200 else None
        block.step(policy(block.read()))
    assert "does not answer" in policy.fault
    assert block.hottest < 70


def under_gymnasium(block, at, **change):
    """A thermostat on a block that passes for a real one, and that changes at a step."""
    device = SimDevice(RIG.spec, block)
    device.simulated = False
    with RigEnv(block_rig(), device=device) as env:
        readings = [env.reset()[0][0]]
        for step in range(at + 1000):
            if step == at:
                vars(block).update(change)
            readings.append(env.step(4 * int(readings[-1] < 45))[0][0])
    return readings


@pytest.mark.parametrize(
    ("at", "change", "reason"),
    [
        (0, {"fault": "off"}, "T1 does not answer Q1"),
        *((300, it, "test pulses") for it in ({"fault": "off"}, {"fault": "frozen"}, {"slipping": 0.01})),
    ],
)
def test_a_real_device_under_gymnasium_has_first_contact_and_then_the_sensor_check(at, change, reason):
    with pytest.raises(SafetyTrip, match=reason):
        under_gymnasium(block := Block(), at, **change)
    assert change.items() <= vars(block).items()
    assert block.hottest < 70


def test_a_real_device_under_gymnasium_rides_through_a_load():
    assert fmean(under_gymnasium(Block(), 300, leak=3.0)[-500:]) == pytest.approx(45, abs=1.5)


def test_the_rows_of_a_test_that_is_passed_may_teach(folder):
    go(folder, block := Block(), 200)
    block.leak = 3.0
    go(folder, block, 400)
    with RunReader(folder) as reader:
        log = reader.log()
    assert log.marked(DOUBTED)[-400:].any()
    assert not log.doubted.any()


@pytest.mark.parametrize(("next_test", "estimate"), [(201, 21), (301, 45)])
def test_a_test_that_the_next_follows_at_once_is_not_recalled_as_passed(next_test, estimate):
    store, doubted = Recorder(RIG), [*range(100, 200), *range(next_test, 300), *range(301, 330)]
    rows = [
        store.pack(5.0 * t, LINKED | DOUBTED * (t in doubted), 0, 0, 45 if t > 95 else 21, 45, 0) for t in range(330)
    ]
    testimony = Witnessed(RIG, block_twin(RIG))
    testimony.recall(Log(RIG, unpack(RIG, b"".join(rows))), np.ones(330, np.int64))
    assert testimony.witness.checks["estimate"] == pytest.approx(estimate, abs=5)


def test_the_limit_holds_through_modes_pauses_restarts_reconnections_and_cleared_trips(learned):
    class Service(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.folder, self.block = Path(tempfile.mkdtemp()), Block()
            shutil.copytree(learned, self.folder, dirs_exist_ok=True)
            self.open()
            self.drive("hold", 0.0, 60)

        def open(self):
            self.session = Session(RIG, self.folder)
            self.agent = ModeAgent(self.session, lambda: None)
            self.reconnect(0)

        @rule(
            mode=st.sampled_from(["manual", "hold", "learn"]),
            output=st.sampled_from([100.0, 25.0, 0.0]),
            steps=st.sampled_from([150, 20, 3, 1]),
        )
        def drive(self, mode, output, steps):
            if self.session.store.facts["trip"]:
                return self.pause(steps)
            loop = self.session.attach(self.device)
            self.agent.switch(mode, {"Q1": output})
            self.session.gate.manual = mode == "manual"
            with suppress(SafetyTrip):
                self.session.control(loop, steps, agent=self.agent)
            return None

        @rule(steps=st.sampled_from([1, 2, 40]))
        def pause(self, steps):
            self.agent.switch("paused", {"Q1": 0.0})
            watch(self.session, self.device, steps)

        @rule(away=st.sampled_from([0, 30]))
        def reconnect(self, away):
            self.block.step({"Q1": 0.0}, 5 * away)
            self.device = SimDevice(RIG.spec, self.block)

        @rule()
        def restart(self):
            self.session.close()
            self.open()

        @rule()
        def clear(self):
            self.session.store.put(trip=None)

        @rule(fault=st.sampled_from(["off", "frozen", 40.0, -127.0, None]), cooling=st.sampled_from([0.5, 0.01]))
        def break_or_mend(self, fault, cooling):
            self.block.fault, self.block.cooling = fault, cooling
            self.drive("manual", 100.0, 5)

        @invariant()
        def the_limit_holds(self):
            assert self.block.hottest < 70 + 0.03 * 70

        def teardown(self):
            self.session.close()
            shutil.rmtree(self.folder)

    options = {"derandomize": True, "deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
    run_state_machine_as_test(
        Service, settings=settings(max_examples=12, phases=[Phase.generate], stateful_step_count=40, **options)
    )


@pytest.mark.parametrize(("rows", "pause", "replaced"), [(50, True, True), (50, False, False), (1000, True, False)])
def test_a_twin_is_replaced_during_a_test_only_if_it_is_young_and_has_been_answered(rows, pause, replaced):
    gate, store, learner = Gate(RIG, Actions(RIG)), Recorder(RIG), SimpleNamespace(twin=block_twin(RIG, rows=rows))
    keeper, better = TwinKeeper(gate, learner, store), block_twin(RIG, gain=0.2)
    for t in range(30):
        gate.found = tick.DOUBTED * (t > 5 and not (pause and t == 20))
        learner.twin = better if t == 25 else learner.twin
        keeper.take(store.pack(5.0 * t, LINKED, 0, 0.0, 21.0, 45.0, 0.0), 1)
    assert (keeper.twin is better) == replaced


def guarded_for(reading, output=lambda t: 25.0 * (t % 2), rig=RIG, vouched=lambda t: True, **twin):
    """For how many of 500 rows first contact lasts beside a twin that comes at row 150; None if for all."""
    gate, store, learner = Gate(rig, Actions(rig)), Recorder(rig), SimpleNamespace(twin=None)
    keeper = TwinKeeper(gate, learner, store)
    keeper._fits = False
    gate.ration()
    for t in range(650):
        gate.contact.vouches_for = lambda sensors, t=t: vouched(t)
        learner.twin = learner.twin or (block_twin(rig, **twin) if t == 150 else None)
        keeper.take(store.pack(5.0 * t, LINKED, 0, 0.0, reading(t), 45.0, output(t)), 1)
        if not gate.contact:
            return t - 150
    return None


@pytest.mark.parametrize(
    ("rows", "swing", "lasts"), [(1000, 5.0, 0), (1000, 1.0, 200), (100, 5.0, 200), (100, 0.1, None), (1000, 0.1, None)]
)
def test_first_contact_outlasts_a_twin_of_readings_that_have_hardly_moved(rows, swing, lasts):
    assert guarded_for(lambda t: 21 + swing * (t % 2), rows=rows) == lasts


def test_rows_that_it_does_not_vouch_for_bear_no_twin_out():
    assert guarded_for(lambda t: 21 + 5 * (t % 2), vouched=lambda t: not 200 <= t < 300, rows=100) == 300


@pytest.mark.parametrize("vouched", [True, False])
def test_nor_does_a_twin_that_is_there_from_the_start_replace_it_without_its_word(vouched):
    gate, store, learner = Gate(RIG, Actions(RIG)), Recorder(RIG), SimpleNamespace(twin=None)
    keeper = TwinKeeper(gate, learner, store)
    gate.ration()
    keeper._fits, gate.contact.vouches_for = False, lambda sensors: vouched
    for t in range(300):
        keeper.take(store.pack(5.0 * t, LINKED, 0, 0.0, 21 + 5 * (t % 2), 45.0, 25 * (t % 2)), 1)
    learner.twin = block_twin(RIG)
    keeper.prepare(realtime=False)
    assert (gate.contact is None) == vouched


def test_and_of_outputs_that_have_been_idle():
    assert guarded_for(lambda t: 21 + 5 * (t % 2), lambda t: 25.0 * (t < 20)) is None


def test_and_lasts_while_the_device_is_going_where_it_has_not_been():
    assert guarded_for(lambda t: 21 + 0.0003 * min(t, 300) ** 2) == 200


@pytest.mark.parametrize(("lowest", "lasts"), [(-100, 0), (0, 200)])
def test_a_device_that_is_adrift_is_left_to_its_first_twin(lowest, lasts):
    keys = {"actuators__Q1": {"range": [lowest, 100], "safe": 0}, "sensors__T1__limit": {"min": 30, "max": 70}}
    assert guarded_for(lambda t: 45 + 5 * (t % 2), rig=block_rig(**keys), rows=50, leak=0.0) == lasts


@pytest.mark.parametrize("restarts", [False, True])
def test_first_contact_does_not_end_while_the_sensor_owes_it_an_answer(tmp_path, restarts):
    rig, block = block_rig(), Block(gain=3.0, rate=0.03, leak=0.2)
    go(tmp_path, block, 45, rig)
    block.fault = "frozen"
    with pytest.raises(SafetyTrip, match=r"stopped following|does not answer Q1"):
        for steps in [40] * 25 if restarts else [1000]:
            go(tmp_path, block, steps, rig)
    assert block.hottest < 70


def test_once_it_has_ended_a_restart_does_not_bring_it_back(folder):
    with Session(RIG, folder) as session:
        watch(session, SimDevice(RIG.spec, Block()), KEPT)
    with Session(RIG, folder) as session:
        assert not session.gate.contact
