"""Rigs on a user's own plant file: first-order processes with any gains and dead time."""

PLANT = '''
import math
from collections import deque


class Process:
    """Each sensor tends to 20 plus gains[sensor][actuator] times each output."""

    def __init__(self, gains, lag=15.0, delay=0, noise=0.05):
        self.gains, self.lag, self.delay, self.noise = gains, lag, delay, noise

    def reset(self, rng):
        self.rng, self.levels, self.queue = rng, dict.fromkeys(self.gains, 20.0), deque([{}] * self.delay)

    def step(self, outputs, dt):
        self.queue.append(outputs)
        late = self.queue.popleft()
        for name, gains in self.gains.items():
            aim = 20 + sum(gain * late.get(actuator, 0) for actuator, gain in gains.items())
            self.levels[name] += (aim - self.levels[name]) * -math.expm1(-dt / self.lag)

    def read(self):
        return {name: level + self.noise * self.rng.standard_normal() for name, level in self.levels.items()}
'''


def process_rig(folder, gains, aims, levels=(0, 50, 100), hold=40, **params):
    """Writes plant.py and rig.toml. Each sensor y follows a setpoint y_aim over its range in `aims`."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "plant.py").write_text(PLANT)
    cost = " + ".join(f"abs({name} - {name}_aim)" for name in gains)
    lines = ["period = 1.0", f'cost = "{cost}"', 'learning.method = "online"', 'sim.plant = "plant.py:Process"']
    lines += [f"sim.params.{key} = {value}" for key, value in params.items()]
    for name, own in gains.items():
        lines += [f"sim.params.gains.{name}.{actuator} = {gain}" for actuator, gain in own.items()]
        lines += [f"sensors.{name}.range = [-30, 70]", f"setpoints.{name}_aim = {{range = {aims}, hold = {hold}}}"]
    for actuator in sorted({actuator for own in gains.values() for actuator in own}):
        lines.append(f"actuators.{actuator} = {{levels = {list(levels)}, safe = 0}}")
    (folder / "rig.toml").write_text("\n".join(lines))
    return folder / "rig.toml"
