"""Arithmetic as data: the form in which a twin's equations and a rig's cost reach kernels and exports."""

from collections.abc import Mapping
from dataclasses import dataclass, field

Assignment = tuple[str, str]  # a variable, and the expression that it is set to


@dataclass(frozen=True)
class Program:
    """A function from one array of numbers to another, in the rig file's expression language.

    `inputs` names the entries of the first array. The `steps` run in order, and then each of `outputs` is
    evaluated. All inputs are read before any output is written, so the two arrays may be the same.
    """

    inputs: tuple[str, ...]
    steps: tuple[Assignment, ...]
    outputs: tuple[str, ...]
    parameters: Mapping[str, float] = field(default_factory=dict)
