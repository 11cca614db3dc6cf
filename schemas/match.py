"""Conditions on item fields, as quotas and request filters write them."""

import re
from functools import cache
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator

from slatepace.schemas.fields import Number, as_epoch_seconds, as_seconds
from slatepace.schemas.spelling import refuse_unknown_keys

Scalar = bool | int | Number | str
Scalars = Annotated[
    list[Scalar], BeforeValidator(lambda given: given if isinstance(given, list) else [given])
]


class Condition(BaseModel):
    """What one field must hold. A bare value or list is short for `in`."""

    model_config = ConfigDict(extra="forbid", frozen=True, serialize_by_alias=True)

    any_of: Scalars | None = Field(None, alias="in")
    none_of: Scalars | None = Field(None, alias="not")
    gt: Number | None = None
    gte: Number | None = None
    lt: Number | None = None
    lte: Number | None = None

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, given: Any) -> Any:
        if given == {}:
            raise ValueError("needs one of in, not, gt, gte, lt and lte")
        refuse_unknown_keys(given, _keys_of(cls))
        return given if isinstance(given, dict | Condition) else {"in": given}

    @field_validator("gt", "gte", "lt", "lte", mode="before")
    @classmethod
    def _read_times_and_ages(cls, bound: Any) -> Any:
        if bound is None or isinstance(bound, int | float):
            return bound
        return as_seconds(bound) if re.fullmatch(r"[\d.]+ ?[a-z]+", str(bound)) else as_epoch_seconds(bound)


@cache
def _keys_of(kind: type[Condition]) -> list[str]:
    return [info.alias or name for name, info in kind.model_fields.items()]


def _or_shorthand(schema: dict[str, Any]) -> None:
    shorthand = {"type": ["string", "number", "boolean", "array"]}
    schema["additionalProperties"] = {"anyOf": [schema["additionalProperties"], shorthand]}


Match = Annotated[dict[str, Condition], Field(max_length=32, json_schema_extra=_or_shorthand)]
