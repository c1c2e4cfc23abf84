"""The rig that `gym:ID` stands for."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from qloop.controller.rig.schema import FROM_DEVICE, MAX_ACTIONS
from qloop.drivers.errors import InputError
from qloop.drivers.spec import RANGE_STEPS
from qloop.sim.gym_make import make_env

if TYPE_CHECKING:
    from qloop.sim.gym_spaces import Signal

ABSURD = 1e6  # a bound beyond this stands for "none"
PROBE_STEPS = 2000  # at random, to find the range of a reading that has no bounds


def gym_table(env_id: str, params: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """The rig as a file would give it. One signal is `state` or `action`; several are numbered from 0."""
    with make_env(env_id, params or {}) as env:
        from qloop.sim.gym_spaces import signals

        try:
            shown, moves = signals(env.observation_space), signals(env.action_space)
            if not all(map(_bounded, shown)):
                shown = _probed(env, shown)
            actuators = [_actuator(move, few=(RANGE_STEPS + 2) ** len(moves) <= MAX_ACTIONS) for move in moves]
        except InputError as error:
            raise InputError(f"gym:{env_id}: {error}") from None
    return {
        "name": env_id,
        "period": 1.0,
        "reward": FROM_DEVICE,
        "sim": {"plant": f"gym:{env_id}", "params": dict(params or {})},
        "sensors": _named("state", [_sensor(signal) for signal in shown]),
        "actuators": _named("action", actuators),
    }


def _named(stem: str, tables: list[dict[str, Any]]) -> dict[str, Any]:
    return {stem if len(tables) == 1 else f"{stem}{i}": table for i, table in enumerate(tables)}


def _bounded(signal: "Signal") -> bool:
    return max(-signal.low, signal.high) <= (2**31 - 2 if signal.whole else ABSURD)


def _sensor(signal: "Signal") -> dict[str, Any]:
    if signal.whole and signal.low == 0:
        return {"states": int(signal.high) + 1}
    if signal.low == signal.high or (signal.whole and signal.high - signal.low <= ABSURD):
        return {"values": np.arange(signal.low, signal.high + 0.5).tolist()}
    return {"range": [signal.low, signal.high]}


def _actuator(move: "Signal", few: bool) -> dict[str, Any]:
    """A box is a range, unless there are so many that the levels which stand for them would be too many."""
    if not _bounded(move):  # one unit each way from the nearest value to zero
        middle = min(max(0.0, move.low), move.high)
        move = move._replace(low=max(move.low, middle - 1), high=min(move.high, middle + 1))
    if move.whole and move.high - move.low >= MAX_ACTIONS:
        raise InputError(f"it has {move.high - move.low + 1:,.0f} actions, and the limit is {MAX_ACTIONS:,}")
    if few and not move.whole and move.low < move.high:
        return {"range": [move.low, move.high], "safe": min(max(0.0, move.low), move.high)}
    count = int(move.high - move.low) + 1 if move.whole else 3
    levels = np.unique(np.linspace(move.low, move.high, count).round(0 if move.whole else 12)).tolist()
    return {"levels": levels, "safe": min(levels, key=abs)}


def _probed(env: Any, shown: list["Signal"]) -> list["Signal"]:
    """Each missing bound becomes the power of two just beyond all that random actions reach."""
    from qloop.sim.gym_spaces import flatten

    env.action_space.seed(0)
    try:
        seen = [env.reset(seed=0)[0]]
        for _ in range(PROBE_STEPS):
            observation, _, terminated, truncated, _ = env.step(env.action_space.sample())
            seen.append(env.reset()[0] if terminated or truncated else observation)
        sizes = np.abs([flatten(env.observation_space, observation) for observation in seen])
    except Exception as error:
        raise InputError(f"it failed under random actions: {type(error).__name__}: {error}") from error
    reaches = (2.0 ** math.ceil(math.log2(size or 1)) for size in sizes.max(0, initial=0, where=np.isfinite(sizes)))
    return [
        signal if _bounded(signal) else type(signal)(max(signal.low, -reach), min(signal.high, reach), False)
        for signal, reach in zip(shown, reaches, strict=True)
    ]
