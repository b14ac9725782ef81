"""The errors that a test expects, as `Peer.refusal` gives them."""

CODES = {
    "InvalidRequest": -32600,
    "InvalidParams": -32602,
    "InternalError": -32603,
    "Busy": -32010,
    "NoActiveRun": -32011,
    "NoModel": -32012,
    "AuthRequired": -32013,
    "NotFound": -32014,
    "InvalidSession": -32015,
    "MissingSessionCwd": -32016,
    "SessionLocked": -32017,
    "StorageFailed": -32018,
    "NothingToCompact": -32019,
    "ProviderFailed": -32020,
    "Aborted": -32021,
    "Conflict": -32022,
    "TooLarge": -32023,
    "NothingToRetry": -32024,
}


def error(name, **data):
    return {"code": CODES[name], "name": name, **data}


def invalid(field):
    return error("InvalidParams", field=field)


def missing(kind, id):
    return error("NotFound", kind=kind, id=str(id))
