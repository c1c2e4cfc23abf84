import re

import numpy as np
import pytest

from qloop.controller.boards.sketch import write_sketch
from qloop.controller.rig.load import load_rig
from qloop.controller.runtime.devices import plant_of

JOBS = ["kiln", "fermenter", "hotend", "room"]


def readings(name, outputs, steps, pieces=1, seed=0):
    rig = load_rig(name)
    plant = plant_of(rig)
    plant.reset(np.random.default_rng(seed))
    for _ in range(steps * pieces):
        plant.step(rig.spec.safe | outputs, rig.period / pieces)
    return plant.read()


@pytest.mark.parametrize(
    ("name", "outputs", "steps", "low", "high"),
    [
        ("kiln", {"heat": 100}, 360, 1000, 1300),
        ("hotend", {"heat": 100}, 120, 210, 300),
        ("fermenter", {"cool": 1}, 288, -15, 4),
        ("fermenter", {"heat": 1}, 288, 30, 50),
        ("room", {"heat": 1}, 144, 25, 40),
        ("room", {}, 144, 8, 17),
    ],
)
def test_each_has_the_power_for_its_job_at_any_period(name, outputs, steps, low, high):
    coarse, fine = (readings(name, outputs, steps, pieces)["T"] for pieces in (1, 7))
    assert low < coarse < high
    assert coarse == pytest.approx(fine, rel=0.02, abs=0.3)


@pytest.mark.parametrize("name", JOBS)
def test_a_seed_repeats(name):
    assert readings(name, {"heat": 1}, 200) == readings(name, {"heat": 1}, 200)


@pytest.mark.parametrize("name", JOBS)
def test_each_rig_has_firmware_with_nothing_left_to_write(name, tmp_path):
    write_sketch(name, tmp_path / name)
    assert not re.search("YOUR CODE: (the reading|apply|set up)", (tmp_path / name / f"{name}.ino").read_text("utf-8"))
