"""The session's state, model, thinking level and modes."""

from pi_rpc.server.pi_lines.command import NULL, Fields, Request, command
from pi_rpc.types.errors import NotFoundError
from pi_rpc.types.jsonio import JsonObject
from pi_rpc.types.models import ModelInfo, Prices, ThinkingLevel
from pi_rpc.types.state import QueueMode


class ModelName(Fields):
    provider: str
    model_id: str


class Level(Fields):
    level: ThinkingLevel


class Mode(Fields):
    mode: QueueMode


class Switch(Fields):
    enabled: bool = False


@command("read")
async def get_state(request: Request, fields: Fields) -> JsonObject:
    state = (await request.session()).state()
    known = {
        "model": state.model and _pi_model(state.model),
        "thinkingLevel": state.thinking_level,
        "isStreaming": state.phase == "turn",
        "isCompacting": request.front_end.events.compacting,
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


@command("read")
async def get_available_models(request: Request, fields: Fields) -> JsonObject:
    runtime = (await request.session()).services.model_runtime
    return {"models": [_pi_model(model.info) for model in runtime.available()]}


@command()
async def set_model(request: Request, fields: ModelName) -> JsonObject:
    session, key = await request.session(), f"{fields.provider}/{fields.model_id}"
    model = session.services.model_runtime.find(fields.provider, fields.model_id) or session.model
    if model is None or model.key != key:  # The one in use need not be listed.
        raise NotFoundError("model", key, "get_available_models lists them.")
    await session.set_model(model, save_default=False)
    return _pi_model(model.info)


@command()
async def cycle_model(request: Request, fields: Fields) -> JsonObject | bytes:
    session = await request.session()
    before = session.state().model
    state = await request.native("session/cycleModel")
    if state.model == before:
        return NULL
    scope = request.call.sessions.factory.scoped_models or session.services.settings.enabled_models
    return {
        "model": _pi_model(state.model),
        "thinkingLevel": state.thinking_level,
        "isScoped": bool(scope),
    }


@command("read")
async def get_available_thinking_levels(request: Request, fields: Fields) -> JsonObject:
    return {"levels": (await request.session()).state().thinking_levels}


@command()
async def set_thinking_level(request: Request, fields: Level) -> None:
    await request.native("session/configure", thinkingLevel=fields.level)


@command()
async def cycle_thinking_level(request: Request, fields: Fields) -> JsonObject | bytes:
    state = (await request.session()).state()
    levels = state.thinking_levels
    if levels == ["off"]:
        return NULL
    level = levels[(levels.index(state.thinking_level) + 1) % len(levels)]
    await request.native("session/configure", thinkingLevel=level)
    return {"level": level}


@command()
async def set_steering_mode(request: Request, fields: Mode) -> None:
    await _choose(request, {"steering_mode": fields.mode})


@command()
async def set_follow_up_mode(request: Request, fields: Mode) -> None:
    await _choose(request, {"follow_up_mode": fields.mode})


@command()
async def set_auto_compaction(request: Request, fields: Switch) -> None:
    await _choose(request, {"auto_compaction": fields.enabled})


@command()
async def set_auto_retry(request: Request, fields: Switch) -> None:
    await _choose(request, {"auto_retry": fields.enabled})


async def _choose(request: Request, modes: JsonObject) -> None:
    (await request.session()).configure(**modes)
    request.front_end.modes.update(modes)


def _pi_model(model: ModelInfo) -> JsonObject:
    """Front ends read `cost` without looking whether it is there."""
    return {**model.to_json(), "cost": (model.cost or Prices()).to_json()}
