"""pydantic's findings as one sentence that names the field."""

from pydantic import ValidationError

from pi_rpc.types.errors import InvalidParamsError

_PLAINER = {
    "missing": "is required",
    "extra_forbidden": "is not a known field",
    "model_type": "must be an object",
    "string_unicode": "is not a known value",
}


def invalid_params(error: ValidationError, whole: str = "params") -> InvalidParamsError:
    """The error for the fields at fault. `whole` names the value if it is wrong as a whole."""
    problems = [
        (
            ".".join(str(part) for part in problem["loc"]) or whole,
            _PLAINER.get(problem["type"]) or problem["msg"].removeprefix("Value error, "),
        )
        for problem in error.errors(include_url=False, include_input=False)[:5]
    ]
    (field, problem), *others = problems
    return InvalidParamsError(field, "; ".join([problem, *(": ".join(each) for each in others)]))


def describe_invalid(error: ValueError) -> str:
    return str(invalid_params(error, "value") if isinstance(error, ValidationError) else error)
