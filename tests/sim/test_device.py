from support.rigs import heater

from qloop.sim.device import SimDevice


class Listener:
    def reset(self, rng):
        self.got = []

    def step(self, outputs, seconds):
        self.got.append(outputs["Q1"])

    def read(self):
        return {"T1": 30}


def plant_gets(shares, halt_after=None, **keys):
    rig = heater(period=10, **{f"actuators__Q1__{key}": value for key, value in keys.items()})
    device = SimDevice(rig.spec, plant := Listener())
    for count, share in enumerate(shares, 1):
        device.clock.sleep_until(10.0 * count)
        device.act({"Q1": share})
        if count == halt_after:
            device.halt()
    return plant.got[1:]


def test_a_short_window_gives_the_plant_the_share():
    assert plant_gets([25, 75, 50, 0, 0], window=2) == [25, 75, 50, 0]


def test_a_long_window_gives_it_the_ripple():
    assert plant_gets([0, 0, 0, *[25] * 9], window=40)[3:] == [100, 0, 0, 0] * 2


def test_a_pulse_lasts_for_min_on_unless_control_stops():
    assert plant_gets([100, 0, 0, 0, 0], window=10, min_on=25) == [100, 100, 50, 0]
    assert plant_gets([100, 0, 0, 0, 0], halt_after=2, window=10, min_on=25) == [100, 0, 0, 0]
