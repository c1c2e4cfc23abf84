"""What `status` says of a twin."""

from typing import Any

import numpy as np

from qloop.controller.learning.twin.process import model
from qloop.controller.learning.twin.process.twin import Twin
from qloop.controller.rig.schema import Rig

JUDGED_AFTER = 300  # steps
WRONG = 0.07  # of the readings' span: a misfit that no correction makes up for


def is_wrong(rig: Rig, twin: Twin, sensor: str) -> bool:
    response = twin.responses[sensor]
    spread = max(response.span, rig.sensors[sensor].span / 10)
    unexplained = response.misfit**2 - min(response.noise, response.misfit / 1.2) ** 2 - response.resolution**2 / 12
    return twin.fitted - twin.since >= JUDGED_AFTER and unexplained > (WRONG * spread) ** 2


def summarise(rig: Rig, twin: Twin, discount: float) -> dict[str, Any]:
    """Times are in seconds, and a rate is in the sensor's unit a second for the actuator's whole range."""
    facts: dict[str, Any] = {"family": "process", "discount": discount, "sensors": {}, "notes": []}
    for sensor, response in twin.responses.items():
        slope = 1 - response.decay(0.5)
        settling = rig.period / slope if slope > 1e-3 else None
        paths: dict[str, dict[str, Any]] = {}
        for j in np.flatnonzero(response.paths[:, model.GAIN]):
            paths[list(twin.knots)[j]] = {
                "rate": float(response.paths[j, model.GAIN] * response.span / rig.period),
                "dead_time": int(response.delays[j]) * rig.period,
                "lags": [float(rig.period / rate) for rate in model.rates(response.paths[j])[: response.orders[j]]],
            }
        facts["sensors"][sensor] = {"misfit": response.misfit, "time_constant": settling, "actuators": paths}
        parts = [f"a time constant of {settling:.3g} s" if settling else "no tendency to settle"]
        for name, path in paths.items():
            lags = "".join(f", a lag of {lag:.3g} s" for lag in path["lags"])
            parts.append(f"{name} {'raises' if path['rate'] > 0 else 'lowers'} it after {path['dead_time']:g} s{lags}")
        misfit = f"{response.misfit:.2g} {rig.unit(sensor)}".rstrip()
        facts["notes"].append(f"The twin follows {sensor} within {misfit}, with {'; '.join(parts)}.")
    return facts
