"""The [learning] table of a rig file."""

from typing import Literal

from pydantic import Field

from qloop.drivers.section import Section


class LearningOptions(Section):
    method: Literal["auto", "online", "replay", "twin"] = "auto"
    discount: float | None = Field(None, ge=0, lt=1)
