"""The base of results and events: snake case in Python, camel case in JSON."""

from functools import cache
from typing import Annotated, Any, TypeAlias, TypeVar

from pydantic import BaseModel, ConfigDict, GetCoreSchemaHandler, GetJsonSchemaHandler
from pydantic.alias_generators import to_camel
from pydantic_core import CoreSchema, core_schema

from pi_rpc.types.jsonio import JsonObject

T = TypeVar("T")

_PLAIN = frozenset({type(None), bool, int, float, str, dict})


class _Unchecked:
    """Hold the value itself, unknown keys and all, and describe it by its declared type."""

    def __get_pydantic_core_schema__(self, source: Any, _: GetCoreSchemaHandler) -> CoreSchema:
        return core_schema.any_schema(metadata={"declared_type": source})

    def __get_pydantic_json_schema__(
        self, schema: CoreSchema, handler: GetJsonSchemaHandler
    ) -> JsonObject:
        from pydantic import TypeAdapter

        declared = TypeAdapter(schema["metadata"]["declared_type"]).core_schema
        return handler(core_schema.union_schema([declared]))  # Bare, it would be inlined.


Verbatim: TypeAlias = Annotated[T, _Unchecked()]
"""A field that holds messages or entries: the file format is their contract, not our checks."""


class Record(BaseModel):
    """An immutable value. A field that defaults to `None` is left out of JSON while it is."""

    model_config = ConfigDict(
        alias_generator=cache(to_camel), validate_by_name=True, frozen=True, defer_build=True
    )

    def to_json(self) -> JsonObject:
        """Returns the record as the protocol spells it."""
        values, plain = self.__dict__, {}
        for name, key, required in _json_fields(type(self)):
            value = values[name]
            if type(value) not in _PLAIN:
                plain[key] = _to_json(value)
            elif required or value is not None:
                plain[key] = value
        return plain


class RecordWithOutput(Record):
    """A record whose field `output` can hold any JSON, so that there null differs from absent."""

    def to_json(self) -> JsonObject:
        plain = super().to_json()
        return {"output": None} | plain if "output" in self.model_fields_set else plain


def record_types(base: type[Record] = Record) -> list[type[Record]]:
    """Returns every record class that has been imported."""
    return [each for child in base.__subclasses__() for each in (child, *record_types(child))]


@cache
def _json_fields(record: type[Record]) -> list[tuple[str, str, bool]]:
    return [
        (name, field.serialization_alias or to_camel(name), field.is_required())
        for name, field in record.model_fields.items()
    ]


def _to_json(value: object) -> object:
    if not isinstance(value, list):
        return value.to_json() if isinstance(value, Record) else value
    if value and type(value[0]) not in _PLAIN and isinstance(value[0], Record):
        return [item.to_json() for item in value]
    return value
