"""All that `released_api.txt` lists can still be used as it says. Additions pass."""

import dis
import inspect
import re
from importlib import import_module
from inspect import Parameter
from operator import attrgetter
from pathlib import Path

import pytest
from pydantic import BaseModel

_LINE = re.compile(r"(async )?([\w.]+)(?:(\(.*\))|: (.*))?")
_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def parameters_of(thing):
    if inspect.isclass(thing) and issubclass(thing, BaseModel):  # Its signature is in camel case.
        return {
            name: Parameter(
                name,
                Parameter.KEYWORD_ONLY,
                default=Parameter.empty if field.is_required() else field.default,
            )
            for name, field in thing.model_fields.items()
        }
    parameters = inspect.signature(thing).parameters
    return {name: each for name, each in parameters.items() if name != "self"}


def attributes_of(kind):
    """With the fields that it declares and those that `__init__` sets."""
    names = set(dir(kind))
    for base in kind.__mro__:
        names.update(inspect.get_annotations(base))
        if inspect.isfunction(base.__init__):
            steps = dis.get_instructions(base.__init__)
            names.update(step.argval for step in steps if step.opname == "STORE_ATTR")
    return names


def breaks(old, new):
    """The parameters through which a call that suited `old` could now fail or differ."""
    for place, (name, was) in enumerate(old.items()):
        now = new.get(name)
        if now is None or now.kind not in (was.kind, Parameter.POSITIONAL_OR_KEYWORD):
            yield f"{name} is gone, or is passed in another way"
        elif was.kind in _POSITIONAL and list(new).index(name) != place:
            yield f"{name} has moved"
        elif was.default is not Parameter.empty and now.default != was.default:
            yield f"{name} has another default"
    for name, now in new.items():
        if name not in old and now.default is Parameter.empty and now.kind not in _VARIADIC:
            yield f"{name} is new and required"


def problems_of(module, line):
    is_async, path, signature, attributes = _LINE.fullmatch(line).groups()
    name = path.partition(".")[0]
    if name not in getattr(module, "__all__", [name]):
        return ["it is not exported"]
    thing = attrgetter(path)(module)
    if attributes:
        return [f"{each} is gone" for each in set(attributes.split()) - attributes_of(thing)]
    if not signature:
        return []
    if inspect.iscoroutinefunction(thing) != bool(is_async):
        return ["it has gained or lost async"]
    released = eval(f"lambda {signature[1:-1]}: None")
    return list(breaks(parameters_of(released), parameters_of(thing)))


def test_what_has_been_released_is_still_there():
    module, problems = None, []
    for line in Path(__file__).with_name("released_api.txt").read_text().splitlines():
        if line.startswith("["):
            module = import_module(line.strip("[]"))
        elif line and not line.startswith("#"):
            problems += [f"{line}: {each}" for each in problems_of(module, line)]
    assert problems == []


@pytest.mark.parametrize(
    ("changed", "is_break"),
    [
        (lambda a, b=1, d=3, *, e=4, c=2: None, False),
        (lambda a=0, b=1, c=2: None, False),
        (lambda a, b=1: None, True),
        (lambda z, b=1, *, c=2: None, True),
        (lambda a, d=3, b=1, *, c=2: None, True),
        (lambda a, *, b=1, c=2: None, True),
        (lambda a, b=5, *, c=2: None, True),
        (lambda a, b=1, *, c=2, d: None, True),
    ],
)
def test_a_break_is_told_from_an_addition(changed, is_break):
    old = parameters_of(lambda a, b=1, *, c=2: None)
    assert any(breaks(old, parameters_of(changed))) == is_break
