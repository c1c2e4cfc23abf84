"""What a plant is."""

from collections.abc import Mapping
from typing import Protocol

import numpy as np


class Plant(Protocol):
    """The physics behind a simulated device."""

    def reset(self, rng: np.random.Generator) -> None:
        """Begin an episode. Draw all chance from `rng`, then and later, so that a seed repeats."""

    def step(self, outputs: Mapping[str, float], dt: float) -> None:
        """Let `dt` seconds pass with these outputs applied."""

    def read(self) -> Mapping[str, float]:
        """What the sensors show now, noise and all."""
