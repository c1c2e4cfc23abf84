import pytest
from support.faulty import Bench, Block, block_rig

TWO_WAY = {"actuators__Q1": {"range": [-100, 100], "safe": 0}, "sensors__T1__limit": {"min": 30, "max": 70}}


def pumped_both_ways():
    return started(Bench(Block(gain=0.5, leak=0.0), block_rig(**TWO_WAY), gain=0.5, leak=0.0))


def draining(rate=0.25):
    tank = {"gain": 1.0, "leak": 0.0, "load": -30.0}
    return started(Bench(Block(floor=15.0, rate=rate, **tank), element=rate, **tank))


def draining_with_a_slow_pump():
    return draining(0.12)


def started(bench):
    bench.block.true = bench.block.probe = bench.block.coldest = 45.0
    assert bench.run(300) is None
    return bench


@pytest.mark.parametrize("load", [-25.0, -15.0, 15.0, 25.0, 35.0])
def test_a_tank_that_is_pumped_both_ways_meets_a_sudden_load_inside_its_limits(load):
    bench = pumped_both_ways()
    bench.block.load = load
    assert bench.run(400) is None
    assert 30 < bench.block.coldest < bench.block.hottest < 70


@pytest.mark.parametrize("load", [-20.0, -15.0, 15.0])
def test_and_a_load_that_turns_round(load):
    bench = pumped_both_ways()
    for bench.block.load in (load, -load):
        assert bench.run(300) is None
    assert 30 < bench.block.coldest < bench.block.hottest < 70


@pytest.mark.parametrize("load", [-50.0, -65.0, -80.0])
def test_a_tank_does_not_run_dry_while_its_sensor_is_tested(load):
    bench = draining()
    bench.block.load = load
    assert bench.run(400) is None
    assert bench.block.coldest > 20


@pytest.mark.parametrize("tank", [pumped_both_ways, draining, draining_with_a_slow_pump])
@pytest.mark.parametrize("cooling", [0.6, 0.2, 0.05, 0.02, 0.005])
def test_the_fall_of_a_probe_is_not_taken_for_a_cut(tank, cooling):
    for moment in range(0, 60, 2):
        bench = tank()
        bench.block.load -= 10
        bench.run(moment)
        bench.block.fault, bench.block.cooling = "off", cooling
        assert bench.run(1500)
        assert bench.block.hottest < 64  # the estimate stops at 62, two thirds of the way from the target


def test_a_strong_slow_heater_waits_for_the_pulses_that_can_tell_a_slipping_probe():
    bench = Bench(Block(gain=0.7, leak=0.06), gain=0.65, leak=0.06)
    assert bench.run(600) is None
    bench.block.slipping = 1 / 45
    assert bench.run(1500)
    assert bench.block.hottest < 70


@pytest.mark.parametrize("load", [-25.0, 25.0])
def test_a_load_that_the_twin_was_fitted_under_may_turn_round_too(load):
    bench = started(Bench(Block(gain=0.5, leak=0.0, load=load), block_rig(**TWO_WAY), gain=0.5, leak=0.0, load=load))
    bench.block.load = -0.4 * load
    assert bench.run(300) is None
    assert 30 < bench.block.coldest < bench.block.hottest < 70


def test_pulses_go_the_way_that_the_reading_has_lately_gone():
    rig = block_rig(**TWO_WAY | {"sensors__T1__limit": {"min": 15, "max": 52}})
    bench = started(Bench(Block(gain=0.5, leak=0.0), rig, gain=0.5, leak=0.0))
    bench.gate._witness.point[0] -= 8  # an old error, too small to dispute
    bench.run(100)
    bench.block.load = -2.0
    while bench.gate._witness.test["sensor"] < 0 or not bench.gate._witness.test["way"]:
        assert bench.run(1) is None
    assert bench.gate._witness.checks["error"] > 0 > bench.gate._witness.test["way"]


def test_a_probe_that_comes_off_where_no_pulse_has_room_trips_in_the_end():
    rig = block_rig(**TWO_WAY | {"actuators__Q1": {"levels": [-100, 0, 100], "safe": 0}})
    bench = started(Bench(Block(gain=0.5, leak=0.0, noise=0.5), rig, gain=0.5, leak=0.01, noise=0.5))
    bench.block.fault = "off"
    assert "does not answer" in bench.run(3000)
    assert bench.block.hottest < 70
