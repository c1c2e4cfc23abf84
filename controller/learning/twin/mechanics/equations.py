"""A mechanism's form, as a twin."""

from dataclasses import dataclass, replace

import numpy as np

from qloop.controller.learning.twin.mechanics.form import Form
from qloop.controller.learning.twin.mechanics.motion import FINEST, Motion
from qloop.controller.model.estimator import Estimator
from qloop.controller.model.twin import Reading, State, Twin
from qloop.controller.store.rows import Floats

LOAD_DRIFT = 0.1  # of a speed's drift: the estimator then takes a few tens of periods to believe in a load


@dataclass(frozen=True)
class Noises:
    """Standard deviations, by joint."""

    position: Floats  # of its reading
    speed: Floats  # of its reading, if it has one
    least: Floats  # that `position` can be, given the sensor's resolution
    drift: Floats  # of the acceleration that the equations miss

    @classmethod
    def guess(cls, motion: Motion, errors: Floats) -> "Noises":
        joints = list(enumerate(motion.joints))
        speed = [motion.noise_of(motion.speed[:, j], it.span) for j, it in joints]
        least = [max(motion.resolution(motion.position[:, j], it.span) / 12**0.5, FINEST * it.span) for j, it in joints]
        return cls(motion.noise, np.array(speed), np.array(least), errors + least)

    @classmethod
    def of(cls, twin: Twin) -> "Noises":
        return cls(**{name: np.array(it) for name, it in twin.facts["noises"].items()})

    def scaled(self, factors: Floats) -> "Noises":
        """The first half of the factors are for the readings, and the rest for the drifts."""
        read, drift = factors.reshape(2, -1)
        position, speed = (np.maximum(it * read, self.least) for it in (self.position, self.speed))
        return replace(self, position=position, speed=speed, drift=np.maximum(self.drift * drift, self.least / 30))

    def drifts(self) -> list[float]:
        """Of the positions, the speeds and the loads."""
        return [float(it) for share in (0.5, 1.0, LOAD_DRIFT) for it in share * self.drift]

    def by_sensor(self, form: Form) -> dict[str, float]:
        found = {name: float(self.position[j]) for j, joint in enumerate(form.joints) for name in joint.sensors}
        return found | {it.speed: float(self.speed[j] / abs(it.tick)) for j, it in enumerate(form.joints) if it.speed}

    def install(self, form: Form, estimator: Estimator) -> None:
        """Change an estimator in place, as if its twin had been made with these."""
        drifts, noises = self.drifts(), self.by_sensor(form)
        estimator.drift[: len(drifts)] = drifts
        estimator.noise[:] = [noises.get(name, 0.0) for name in form.rig.sensors]


def make_twin(form: Form, motion: Motion, noises: Noises) -> Twin:
    """The states are the positions, then the speeds, the loads, and what lagging actuators have reached."""
    rig, count = form.rig, len(form.joints)
    noise, drifts = noises.by_sensor(form), noises.drifts()
    positions, speeds, loads, readings = [], [], [], {}
    for j, joint in enumerate(form.joints):
        q, v, load, first = f"_q{j}", f"_v{j}", f"_load{j}", joint.sensors[0]
        if len(joint.sensors) == 1:
            readings[first] = Reading(q, noise[first], joint.turn if joint.wraps else 0.0)
        else:
            readings |= {
                it: Reading(f"{f}({q})", noise[it]) for it, f in zip(joint.sensors, ("cos", "sin"), strict=True)
            }
            first = f"atan2({joint.sensors[1]}, {first})"
        if joint.speed:
            readings[joint.speed] = Reading(f"{v} / {joint.tick!r}", noise[joint.speed])
        fastest = float(np.nanmax(np.abs(motion.speed[:, j])))
        known = f"{joint.tick!r} * {joint.speed}" if joint.speed else "0"
        push = float(np.nanmean(np.abs(motion.acceleration[:, j])))
        positions.append(
            State(q, first, f"_p{j}", joint.span, 10 * noise[joint.sensors[0]], drifts[j], turn=joint.turn)
        )
        speeds.append(State(v, known, f"_n{j}", fastest, fastest / 2, drifts[count + j]))
        loads.append(State(load, "0", load, push, drifts[count + j], drifts[2 * count + j], load=True))
    drives = [
        State(f"_drive{k}", repr(it.safe), f"{name} + (_drive{k} - {name}) * _left", float(np.ptp(it.levels)), 0.0, 0.0)
        for k, (name, it) in enumerate(rig.actuators.items())
        if form.lagging
    ]
    return Twin(
        "mechanics",
        tuple(rig.sensors),
        tuple(rig.actuators),
        (*positions, *speeds, *loads, *drives),
        readings,
        tuple(form.step()),
        dict(form.parameters),
        form.delay,
        facts={
            "rough": [name for j in range(count) for name in form.friction(j)],
            "form": form.to_data(),
            "noises": {name: it.tolist() for name, it in vars(noises).items()},
            "notes": _notes(form),
        },
    )


def _notes(form: Form) -> list[str]:
    period, found = form.rig.period, []
    if form.delay:
        found.append(f"a latency of {form.delay} period{'s' * (form.delay > 1)}")
    if form.lagging:
        found.append(f"an actuator lag of {form.parameters['_lag'] * period:.2g} s")
    for j, joint in enumerate(form.joints):
        if any(term[-1:] == (f"_s{j}",) for term in form.terms[j]):
            found.append(f"dry friction on {joint.name}")
        found += [f"a stop at {joint.name} = {at:.3g}" for (state, _), at in form.stops.items() if state == f"_q{j}"]
    names = " and ".join(joint.name for joint in form.joints)
    return [
        f"Twin: the mechanics of {names}, in {sum(map(len, form.terms))} terms{''.join(f'; {it}' for it in found)}."
    ]
