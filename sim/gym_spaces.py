"""Gymnasium's spaces as flat lists of signals, and their members as flat lists of numbers."""

from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from qloop.drivers.errors import InputError

MOST_SIGNALS = 256


class Signal(NamedTuple):
    """One number of an observation or an action. Either bound may be infinite."""

    low: float
    high: float
    whole: bool


def signals(space: Any) -> list[Signal]:
    if isinstance(space, spaces.Tuple | spaces.Dict):
        return [signal for part in _parts(space).values() for signal in signals(part)]
    low: Any
    high: Any
    if isinstance(space, spaces.Discrete):
        low, high = space.start, space.start + space.n - 1
    elif isinstance(space, spaces.MultiDiscrete):
        low, high = space.start, space.start + space.nvec - 1
    elif isinstance(space, spaces.MultiBinary):
        low, high = np.zeros(space.shape), np.ones(space.shape)
    elif isinstance(space, spaces.Box):
        low, high = space.low, space.high
    else:
        raise InputError(f"a {type(space).__name__} space has no place in a table; wrap it as Discrete, Tuple or Box")
    if np.size(low) > MOST_SIGNALS:
        raise InputError(
            f"a space of {np.size(low):,} numbers is too large for a table (the limit is {MOST_SIGNALS}); "
            "wrap the environment so that it shows a few features"
        )
    whole = not np.issubdtype(space.dtype, np.floating)
    return [Signal(_plain(a), _plain(b), whole) for a, b in zip(np.ravel(low), np.ravel(high), strict=True)]


def flatten(space: Any, member: Any) -> list[float]:
    if isinstance(space, spaces.Tuple | spaces.Dict):
        return [number for key, part in _parts(space).items() for number in flatten(part, member[key])]
    numbers: list[float] = np.asarray(member, dtype=np.float64).ravel().tolist()
    return numbers


def assemble(space: Any, numbers: Iterator[float]) -> Any:
    """The member of the space that the next so many numbers make."""
    if isinstance(space, spaces.Tuple):
        return tuple(assemble(part, numbers) for part in space.spaces)
    if isinstance(space, spaces.Dict):
        return {key: assemble(part, numbers) for key, part in space.spaces.items()}
    if isinstance(space, spaces.Discrete):
        return int(next(numbers))
    return np.array(list(islice(numbers, int(np.prod(space.shape)))), dtype=space.dtype).reshape(space.shape)


def _parts(space: Any) -> dict[Any, Any]:
    return space.spaces if isinstance(space, spaces.Dict) else dict(enumerate(space.spaces))


def _plain(bound: Any) -> float:
    """By way of text, so that a float32 bound of 0.07 stays 0.07."""
    return float(str(bound)) if isinstance(bound, np.floating) else float(bound)
