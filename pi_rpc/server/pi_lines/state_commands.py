"""pi's commands for the session's state, name, model, thinking level and modes."""

from pi_rpc.api.connection import method
from pi_rpc.server.pi_lines.pi_frontend import Fields, PiCall
from pi_rpc.types.errors import InvalidParamsError, NotFoundError
from pi_rpc.types.jsonio import JsonObject
from pi_rpc.types.models import ModelInfo, Prices, ThinkingLevel
from pi_rpc.types.state import QueueMode

_NULL = b"null"


class NameFields(Fields):
    name: str


class ModelFields(Fields):
    provider: str
    model_id: str


class LevelFields(Fields):
    level: ThinkingLevel


class ModeFields(Fields):
    mode: QueueMode


class EnabledFields(Fields):
    enabled: bool = False


@method("get_state", "read")
async def get_state(call: PiCall, params: Fields) -> JsonObject:
    state = (await call.session()).state()
    known = {
        "model": state.model and _pi_model(state.model),
        "thinkingLevel": state.thinking_level,
        "isStreaming": state.phase == "turn",
        "isCompacting": call.frontend.events.run.compacting,
        "steeringMode": state.steering_mode,
        "followUpMode": state.follow_up_mode,
        "sessionFile": state.session_file,
        "sessionId": state.session_id,
        "sessionName": state.name,
        "autoCompactionEnabled": state.auto_compaction,
        "messageCount": state.message_count,
        "pendingMessageCount": sum(item.queue != "nextTurn" for item in state.queue),
    }
    return {key: value for key, value in known.items() if value is not None}


@method("set_session_name")
async def set_session_name(call: PiCall, params: NameFields) -> None:
    if not params.name.strip():
        raise InvalidParamsError("name", "is blank")
    (await call.session()).rename(params.name)


@method("get_available_models", "read")
async def get_available_models(call: PiCall, params: Fields) -> JsonObject:
    runtime = (await call.session()).services.model_runtime
    return {"models": [_pi_model(model.info) for model in runtime.available()]}


@method("set_model")
async def set_model(call: PiCall, params: ModelFields) -> JsonObject:
    session, key = await call.session(), f"{params.provider}/{params.model_id}"
    model = session.services.model_runtime.find(params.provider, params.model_id) or session.model
    if model is None or model.key != key:  # The one in use need not be listed.
        raise NotFoundError("model", key, "get_available_models lists them.")
    await session.set_model(model, save_default=False)
    return _pi_model(model.info)


@method("cycle_model")
async def cycle_model(call: PiCall, params: Fields) -> JsonObject | bytes:
    session = await call.session()
    before = session.state().model
    await session.cycle_model(backward=False, save_default=False)
    state = session.state()
    if state.model is None or state.model == before:
        return _NULL
    scope = call.sessions.factory.scoped_models or session.services.settings.enabled_models
    return {
        "model": _pi_model(state.model),
        "thinkingLevel": state.thinking_level,
        "isScoped": bool(scope),
    }


@method("get_available_thinking_levels", "read")
async def get_available_thinking_levels(call: PiCall, params: Fields) -> JsonObject:
    return {"levels": (await call.session()).state().thinking_levels}


@method("set_thinking_level")
async def set_thinking_level(call: PiCall, params: LevelFields) -> None:
    (await call.session()).configure(thinking_level=params.level)


@method("cycle_thinking_level")
async def cycle_thinking_level(call: PiCall, params: Fields) -> JsonObject | bytes:
    state = (await call.session()).state()
    levels = state.thinking_levels
    if levels == ["off"]:
        return _NULL
    level = levels[(levels.index(state.thinking_level) + 1) % len(levels)]
    (await call.session()).configure(thinking_level=level)
    return {"level": level}


@method("set_steering_mode")
async def set_steering_mode(call: PiCall, params: ModeFields) -> None:
    await _choose(call, {"steering_mode": params.mode})


@method("set_follow_up_mode")
async def set_follow_up_mode(call: PiCall, params: ModeFields) -> None:
    await _choose(call, {"follow_up_mode": params.mode})


@method("set_auto_compaction")
async def set_auto_compaction(call: PiCall, params: EnabledFields) -> None:
    await _choose(call, {"auto_compaction": params.enabled})


@method("set_auto_retry")
async def set_auto_retry(call: PiCall, params: EnabledFields) -> None:
    await _choose(call, {"auto_retry": params.enabled})


async def _choose(call: PiCall, modes: JsonObject) -> None:
    (await call.session()).configure(**modes)
    call.frontend.modes.update(modes)


def _pi_model(model: ModelInfo) -> JsonObject:
    """Returns the model with a `cost`, which front ends read without looking for it first."""
    cost = model.cost.to_json() if model.cost else {**Prices().to_json(), "unknown": True}
    return {**model.to_json(), "cost": cost}
