"""Named arrays, which is all that a snapshot holds."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]


def to_text(value: Any) -> NDArray[np.uint8]:
    """Plain data as an array, to go in a snapshot."""
    return np.frombuffer(json.dumps(value).encode(), dtype=np.uint8)


def from_text(array: NDArray[Any]) -> Any:
    return json.loads(array.tobytes())


def nest(prefix: str, arrays: Mapping[str, NDArray[Any]]) -> Arrays:
    """One part's arrays, named so that they can share a snapshot."""
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


def unnest(prefix: str, arrays: Mapping[str, NDArray[Any]]) -> Arrays:
    return {name[len(prefix) + 1 :]: arrays[name] for name in arrays if name.startswith(f"{prefix}/")}
