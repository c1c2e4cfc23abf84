"""The base of every table in a rig file."""

from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator
from pydantic_core import PydanticCustomError

from qloop.drivers.errors import suggest


class Section(BaseModel):
    """Frozen, finite, and with no key that we do not know."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True, serialize_by_alias=True
    )

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, table: Any) -> Any:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in table if isinstance(table, dict) else ():
            if key not in known:
                context = {"key": key, "cure": suggest(str(key), known)}
                raise PydanticCustomError("unknown_key", "unknown key; {cure}", context)
        return table
