"""Checking what crosses the wire against the published OpenRPC document."""

import json
from functools import cache, lru_cache
from pathlib import Path

from jsonschema import Draft7Validator, validators

PROTOCOL = Path(__file__).parents[2] / "protocol"
DOCUMENT = json.loads((PROTOCOL / "openrpc.json").read_bytes())  # A test shows it to be current.
SCHEMAS = DOCUMENT["components"]["schemas"]
METHODS = {method["name"]: method for method in DOCUMENT["methods"]}
CLIENT_METHODS = {method["name"]: method for method in DOCUMENT["x-client-methods"]}
EVENTS = {
    SCHEMAS[name]["properties"]["type"]["const"]: name
    for name in (choice["$ref"].rpartition("/")[2] for choice in SCHEMAS["Event"]["anyOf"])
}
_STARTUP_ERRORS = ("InvalidSession", "MissingSessionCwd", "SessionLocked")


class SchemaChecker:
    """Follows one connection. Everything that the server sends must be valid, and so must the
    params of every request that it accepted."""

    def __init__(self):
        self._requests = {}

    def sent(self, message):
        for each in message if isinstance(message, list) else [message]:
            if isinstance(each, dict) and "method" in each and "id" in each:
                self._requests[repr(each["id"])] = each

    def received(self, message):
        if "method" in message:
            _check_from_server(message["method"], message["params"])
            return
        request = self._requests.pop(repr(message["id"]), None)
        if "error" in message:
            _check_error(message["error"], request)
        elif request and "result" in (method := METHODS[request["method"]]):
            _check_params(method, _as_meant(request.get("params")), closed=False)
            _check(method["result"]["schema"], message["result"])


def _check_from_server(method, params):
    if method == "session/event":
        event = params["event"]  # Picked by its type, since trying each in turn is slow.
        _check({"$ref": f"#/components/schemas/{EVENTS[event['type']]}"}, event)
        params = {**params, "event": {"type": "agent_start"}}
    _check_params(CLIENT_METHODS[method], params, closed=True)


def _check_params(method, params, *, closed):
    declared = {param["name"]: param for param in method["params"]}
    assert not closed or params.keys() <= declared.keys(), f"undeclared params in {params}"
    for name, param in declared.items():
        if name in params:
            _check(param["schema"], params[name], closed=closed)
        else:
            assert not param["required"], f"{method['name']} lacks {name}"


def _check_error(error, request):
    name = error["data"]["name"]
    assert error["code"] == DOCUMENT["components"]["errors"][name]["code"]
    _check(DOCUMENT["x-error-data"][name], error["data"])
    if error["code"] > -32100 and request:  # Ours, rather than JSON-RPC's own.
        declared = [
            each["$ref"].rpartition("/")[2] for each in METHODS[request["method"]]["errors"]
        ]
        # Any first use may have to resume the session that the command line named.
        assert name in declared or name in _STARTUP_ERRORS, f"{request['method']} lacks {name}"


def _check(schema, value, *, closed=True):
    """The document lets a later release add fields, but this one may send none that it lacks."""
    _validate(json.dumps(schema), json.dumps(value))
    if (
        closed
        and (name := schema.get("$ref", "").rpartition("/")[2])
        and "properties" in SCHEMAS[name]
    ):
        assert value.keys() <= SCHEMAS[name]["properties"].keys(), f"undeclared in {name}: {value}"


@lru_cache(maxsize=4096)
def _validate(schema, value):
    """Takes JSON text, so that what comes again and again is checked once."""
    _validator(schema).validate(json.loads(value))


def _follow_reference(validator, reference, value, _):
    return validator.descend(value, SCHEMAS[reference.removeprefix("#/components/schemas/")])


def _try_choices(validator, choices, value, schema):
    """Leaves a wrong choice at its first error. jsonschema would collect them all."""
    if not any(validator.evolve(schema=choice).is_valid(value) for choice in choices):
        yield from Draft7Validator.VALIDATORS["anyOf"](validator, choices, value, schema)


_Validator = validators.extend(Draft7Validator, {"$ref": _follow_reference, "anyOf": _try_choices})


@cache
def _validator(schema):
    return _Validator(json.loads(schema))


def _as_meant(params, *, top=True):
    """Params without the other spellings that the server accepts for an absent value."""
    if isinstance(params, dict):
        given = {k: {} if (k, v) == ("parameters", []) else v for k, v in params.items()}
        return {
            k: _as_meant(v, top=False)
            for k, v in given.items()
            if v not in (None, []) and k != "_meta"
        }
    if isinstance(params, list) and not top:
        return [_as_meant(item, top=False) for item in params]
    return {} if top else params
