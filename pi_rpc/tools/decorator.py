"""The `@tool` decorator, which makes a tool of a typed function."""

import inspect
import re
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, overload

from pydantic import BaseModel, Field, create_model
from pydantic_core import to_jsonable_python

from pi_rpc.tools.arguments import coerce, parse_arguments
from pi_rpc.tools.tool import Tool, ToolCall, ToolError
from pi_rpc.types.jsonio import JsonObject, encode_json
from pi_rpc.types.tools import ToolKind, ToolResult
from pi_rpc.workspace.threads import run_in_daemon_thread

_NAME = r"[a-zA-Z0-9_-]{1,64}"


@overload
def tool(function: Callable[..., object], /) -> Tool: ...
@overload
def tool(
    *,
    name: str | None = None,
    description: str | None = None,
    kind: ToolKind = "other",
    read_only: bool = False,
    sequential: bool = False,
) -> Callable[[Callable[..., object]], Tool]: ...
def tool(
    function: Callable[..., object] | None = None,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    kind: ToolKind = "other",
    read_only: bool = False,
    sequential: bool = False,
) -> Tool | Callable[[Callable[..., object]], Tool]:
    """Turns a function into a tool, as `@tool` or `@tool(...)`.

    The docstring describes the tool. Its arguments are the function's parameters, or the fields
    of its one parameter if that is a pydantic model. A parameter annotated `ToolCall` is given
    the call. It may return text, a `ToolResult`, `None`, or anything that JSON can hold.

    An abort cancels an async function. A plain one runs in a thread, and is left to finish.
    """

    def build(function: Callable[..., object]) -> Tool:
        tool_name = name or getattr(function, "__name__", "")
        if not re.fullmatch(_NAME, tool_name):
            raise ValueError(f"{tool_name!r} cannot name a tool. Give a name= that fits {_NAME}.")
        typed = _TypedFunction(function)
        return Tool(
            name=tool_name,
            description=description or inspect.getdoc(function) or tool_name,
            parameters=typed.schema,
            execute=typed.execute,
            check_arguments=typed.check,
            kind=kind,
            read_only=read_only,
            sequential=sequential,
        )

    return build if function is None else build(function)


class _TypedFunction:
    def __init__(self, function: Callable[..., object]) -> None:
        self._function = function
        self._signature = inspect.signature(function, eval_str=True)
        parameters = self._signature.parameters.values()
        self._inputs = [each for each in parameters if each.annotation is not ToolCall]
        only = self._inputs[0].annotation if len(self._inputs) == 1 else None
        self._takes_model = isinstance(only, type) and issubclass(only, BaseModel)
        self._model: type[BaseModel] = only if only and self._takes_model else self._make_model()
        self.schema = _object_schema(self._model)

    def check(self, arguments: JsonObject) -> JsonObject:
        coerced = coerce(arguments, self.schema)
        parse_arguments(self._model, coerced)
        return coerced

    async def execute(self, call: ToolCall) -> ToolResult:
        parsed = parse_arguments(self._model, call.arguments)
        values = [parsed] if self._takes_model else [value for _, value in parsed]
        given = {each.name: value for each, value in zip(self._inputs, values, strict=True)}
        bound = self._signature.bind_partial()
        bound.arguments.update({name: given.get(name, call) for name in self._signature.parameters})
        invoke = partial(self._function, *bound.args, **bound.kwargs)
        try:
            is_async = inspect.iscoroutinefunction(self._function)
            outcome = invoke() if is_async else await run_in_daemon_thread(invoke, may_wait=True)
            return _to_result(await outcome if inspect.isawaitable(outcome) else outcome)
        except SystemExit as error:  # As from argparse. It must not end the server.
            raise ToolError(f"The tool exited with status {error.code}.") from error

    def _make_model(self) -> type[BaseModel]:
        fields: dict[str, Any] = {}
        for index, parameter in enumerate(self._inputs):
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                raise TypeError(f"A tool cannot take {parameter}. Name each of its parameters.")
            declared = Any if parameter.annotation is parameter.empty else parameter.annotation
            default = ... if parameter.default is parameter.empty else parameter.default
            # Behind an alias, a parameter may have a name that models reserve, such as `schema`.
            fields[f"field{index}"] = (Annotated[declared, Field(alias=parameter.name)], default)
        return create_model("Arguments", **fields)


def _object_schema(model: type[BaseModel]) -> JsonObject:
    """Returns the JSON Schema of an argument model, in a form that providers accept."""
    schema = model.model_json_schema()
    if reference := schema.pop("$ref", None):  # A recursive model. Providers want its body on top.
        schema |= schema["$defs"][reference.rpartition("/")[2]]
    untitled: JsonObject = _without_titles(schema)
    return untitled


def _without_titles(schema: Any) -> Any:
    """Removes the titles, which repeat the names and would be paid for in every request."""
    if isinstance(schema, list):
        return [_without_titles(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    kept = {}
    for keyword, value in schema.items():
        if keyword in ("properties", "$defs"):
            kept[keyword] = {name: _without_titles(each) for name, each in value.items()}
        elif keyword in ("const", "default", "enum", "examples"):
            kept[keyword] = value
        elif keyword != "title":
            kept[keyword] = _without_titles(value)
    return kept


def _to_result(outcome: object) -> ToolResult:
    if isinstance(outcome, ToolResult):
        return outcome
    if outcome is None or isinstance(outcome, str):
        return ToolResult.text(outcome or "(no output)")
    return ToolResult.text(encode_json(to_jsonable_python(outcome)).decode())
