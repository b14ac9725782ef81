"""Checks an output schema, and reads the answer to it out of a model's reply."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from pydantic import BaseModel, PydanticUserError, ValidationError

from pi_rpc.types.errors import InvalidParamsError
from pi_rpc.types.jsonio import JsonSchema, as_json, decode_json, encode_json, is_too_deep

if TYPE_CHECKING:
    from jsonschema.protocols import Validator

GivenSchema: TypeAlias = JsonSchema | type
"""This is a JSON Schema, or the class of a pydantic model."""

_MAX_DEPTH = 100  # Schemas and answers travel inside messages, which may have 200 levels.
_MAX_PROBLEMS = 8
_MAX_PROBLEM_CHARS = 300
_SAMPLES: tuple[object, ...] = (None, 0, "", [], {})
_THINKING = re.compile(r"\A\s*<think>.*?</think>", re.DOTALL)
_FENCED = re.compile(r"^[ \t]*(`{3,})[^`\n]*\n(.*?)\1[ \t\r]*$", re.DOTALL | re.MULTILINE)
_OPENING = re.compile(r"(?:^[ \t]*|:[ \t]+|`(?:json)?[ \t]*)(?=[\[{])", re.MULTILINE)


class BadAnswerError(Exception):
    """A reply does not hold a valid answer. The message is fit for the model and for the user."""


class OutputSchema(NamedTuple):
    """Holds a JSON Schema, and the pydantic model that it was made from, if any."""

    json_schema: JsonSchema
    model: type[BaseModel] | None = None

    @classmethod
    def of(cls, given: GivenSchema) -> "OutputSchema":
        """Takes a schema or a model as a program gives it. The schema is not yet checked."""
        model = given if isinstance(given, type) and issubclass(given, BaseModel) else None
        if model is None and not isinstance(given, dict | bool):
            raise _refusal("must be a JSON Schema, or in Python a pydantic model's class")
        try:
            return cls(as_json(model.model_json_schema() if model else given), model)
        except (PydanticUserError, ValueError) as error:
            raise _refusal(f"cannot be written as JSON: {_first_line(error)}") from None

    def check(self) -> None:
        """Raises `InvalidParamsError` if the schema cannot be used. This blocks."""
        from jsonschema.exceptions import SchemaError

        from pi_rpc.tools.schema_validation import check_schema, draft_of, errors_in

        if self.json_schema is False:
            raise _refusal("is false, which no answer can meet")
        if is_too_deep(self.json_schema, _MAX_DEPTH):
            raise _refusal(f"is nested more than {_MAX_DEPTH} levels deep")
        try:
            draft = draft_of(self.json_schema)
            check_schema(draft, self.json_schema)
            _check_references(draft, self.json_schema)
            for sample in _SAMPLES:
                errors_in(sample, self.json_schema)
        except InvalidParamsError:
            raise
        except SchemaError as error:
            cause = error.context[0] if error.context else error  # It lists what is allowed.
            problem = f"{error.json_path}: {_shortened(cause.message)}"
            raise _refusal(f"is not a valid JSON Schema. {problem}") from None
        except RecursionError:
            raise _refusal("refers to itself without end, or is nested too deeply") from None
        except Exception as error:  # A malformed schema fails in whichever keyword meets it.
            raise _refusal(f"is not a valid JSON Schema. {_first_line(error)}") from None

    def read(self, reply: str) -> Any:
        """Returns the valid JSON value in a reply, or raises `BadAnswerError`. This blocks."""
        values = _json_in(reply)
        problems = [self._problems(value) for value in values]
        valid = {encode_json(v): v for v, found in zip(values, problems, strict=True) if not found}
        if len(valid) > 1:
            raise BadAnswerError("It holds several different answers.")
        if not valid:
            lines = (f"- {_shortened(each)}" for each in problems[-1][:_MAX_PROBLEMS])
            raise BadAnswerError("\n".join(["It does not match the schema:", *lines]))
        return next(iter(valid.values()))

    def typed(self, value: Any) -> Any:
        """Returns an answer as the pydantic model, if there is one. May raise `ValidationError`."""
        # Only JSON mode gives a strict model its dates and tuples.
        return self.model.model_validate_json(encode_json(value)) if self.model else value

    def _problems(self, value: Any) -> list[str]:
        from jsonschema.exceptions import best_match

        from pi_rpc.tools.schema_validation import SlowPatternError, errors_in

        if is_too_deep(value, _MAX_DEPTH):
            return [f"It is nested more than {_MAX_DEPTH} levels deep."]
        try:
            errors = [best_match([each]) or each for each in errors_in(value, self.json_schema)]
        except SlowPatternError as error:
            return [str(error)]
        if errors:
            return [f"{each.json_path}: {each.message}" for each in errors]
        try:
            self.typed(value)  # A model's own validators are not in its schema.
        except ValidationError as error:
            return [f"{'.'.join(['$', *map(str, e['loc'])])}: {e['msg']}" for e in error.errors()]
        return []


def _check_references(validator: "type[Validator]", schema: JsonSchema) -> None:
    """Follows every reference now, since validation meets only those that an answer leads to."""
    from jsonschema_specifications import REGISTRY  # type: ignore[import-untyped]
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import specification_with

    from pi_rpc.tools.schema_validation import check_schema

    draft = specification_with(validator.META_SCHEMA["$schema"])
    root = draft.create_resource(schema)
    waiting, seen = [(root, REGISTRY.resolver_with_root(root))], set()
    while waiting:
        resource, resolver = waiting.pop()
        if not isinstance(resource.contents, dict) or id(resource.contents) in seen:
            continue
        seen.add(id(resource.contents))
        waiting += [(each, resolver.in_subresource(each)) for each in resource.subresources()]
        for reference in filter(None, map(resource.contents.get, ("$ref", "$dynamicRef"))):
            try:
                target = resolver.lookup(reference)
            except Unresolvable:
                advice = "Nothing is fetched, so put what it names under $defs."
                raise _refusal(f"the reference {reference} leads nowhere in it. {advice}") from None
            if reference.startswith("#"):  # It may lie under a keyword that was not checked.
                check_schema(validator, target.contents)
                waiting.append((draft.create_resource(target.contents), target.resolver))


def _json_in(reply: str) -> list[Any]:
    """Returns the whole reply as JSON, or else its code blocks, or else the JSON amid its prose."""
    text = _THINKING.sub("", reply).strip()  # Some local servers leave thinking in the text.
    try:
        return [_parse(text)]
    except ValueError as error:
        cause = error
    values = []
    for _, block in (blocks := _FENCED.findall(text)):
        try:
            values.append(_parse(block))
        except ValueError as error:
            cause = error
    if not blocks:
        try:
            values = list(_amid_prose(text))
        except ValueError as error:
            cause = error
    if not values:
        raise BadAnswerError(f"It is not valid JSON: {cause}." if text else "It has no text.")
    return values


def _amid_prose(text: str) -> Iterator[Any]:
    """Yields the objects and arrays that end a line. A broken one raises, so no part is used."""
    end = 0
    while found := _OPENING.search(text, end):
        with suppress(RecursionError):
            end = json.JSONDecoder().raw_decode(text, found.end())[1]
        if end <= found.end():
            raise ValueError("it is nested too deeply")
        if not text[end:].partition("\n")[0].strip("`. \t\r"):
            yield _parse(text[found.end() : end])


def _parse(text: str) -> Any:
    return as_json(decode_json(text))  # What is validated must be what is sent: 1e999 is not.


def _shortened(problem: str) -> str:
    """Cuts out the middle, since a problem quotes the value and ends with the reason."""
    half = _MAX_PROBLEM_CHARS // 2
    return problem if len(problem) <= 2 * half else f"{problem[:half]}…{problem[-half:]}"


def _first_line(error: Exception) -> str:
    return _shortened(str(error).partition("\n")[0])


def _refusal(problem: str) -> InvalidParamsError:
    return InvalidParamsError("outputSchema", problem)
