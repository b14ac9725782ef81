"""These methods set a session's model, tools, modes and resources."""

from operator import attrgetter

from pi_rpc.api.connection import Call, method
from pi_rpc.api.params import (
    ConfigureParams,
    CycleModelParams,
    ListModelsParams,
    PageParams,
    ReloadParams,
    SetModelParams,
    given_fields,
)
from pi_rpc.api.results import Commands, ListedModel, ListedTool, Models, Tools, page_of
from pi_rpc.providers.model import Model
from pi_rpc.providers.model_runtime import ModelRuntime
from pi_rpc.session.agent_session import AgentSession
from pi_rpc.types.errors import AuthRequiredError, BusyError, NoModelError
from pi_rpc.types.state import SessionState


@method("session/setModel", scope="settings", errors=[AuthRequiredError])
async def set_model(call: Call, params: SetModelParams) -> SessionState:
    """Use another model from the next turn on."""
    session = await call.session()
    await session.set_model(params.model, save_default=params.save_default)
    return session.state()


@method("session/cycleModel", scope="settings", errors=[NoModelError, AuthRequiredError])
async def cycle_model(call: Call, params: CycleModelParams) -> SessionState:
    """Move to the next of the scoped models, or else of all the usable ones."""
    session = await call.session()
    await session.cycle_model(backward=params.backward, save_default=params.save_default)
    return session.state()


@method("session/configure", scope="settings")
async def configure(call: Call, params: ConfigureParams) -> SessionState:
    """Change how this session works. Nothing is saved in the settings."""
    session = await call.session()
    session.configure(**given_fields(params))
    return session.state()


@method("models/list", "read")
async def list_models(call: Call, params: ListModelsParams) -> Models:
    """Claude's models, the configured ones, and those of each provider that has credentials."""
    runtime = (await call.session()).services.model_runtime
    runtime.credentials.refresh()
    models = runtime.models() if params.query is None else runtime.search(params.query)
    page, cursor = page_of(models, attrgetter("key"), params)
    return Models(models=[listed_model(runtime, model) for model in page], next_cursor=cursor)


@method("tools/list", "read")
async def list_tools(call: Call, params: PageParams) -> Tools:
    """Every tool that the session has."""
    session = await call.session()
    page, cursor = page_of(session.tools, attrgetter("name"), params)
    active = session.active_tools
    tools = [
        ListedTool(
            **tool.spec, kind=tool.kind, read_only=tool.read_only, active=tool.name in active
        )
        for tool in page
    ]
    return Tools(tools=tools, next_cursor=cursor)


def listed_model(runtime: ModelRuntime, model: Model) -> ListedModel:
    reason = runtime.unavailable_reason(model)
    return ListedModel(**dict(model.info), available=reason is None, unavailable_reason=reason)


@method("session/reload", scope="settings", errors=[BusyError])
async def reload(call: Call, params: ReloadParams) -> SessionState:
    """Read the settings, models, resources and extensions again."""
    session = await call.session()
    if not params.trust_project:
        call.connection.admission.leave_inheritance(call.ticket)
    await session.reload(trust_project=params.trust_project)
    return session.state()


@method("commands/list", "read")
async def list_commands(call: Call, params: PageParams) -> Commands:
    """What a prompt can start with a slash."""
    session = await session_with_all_commands(call)
    commands, cursor = page_of(session.commands, attrgetter("name"), params)
    return Commands(commands=commands, next_cursor=cursor)


async def session_with_all_commands(call: Call) -> AgentSession:
    """Returns the call's session once its MCP servers have listed their prompts as commands."""
    session = await call.session()
    if session.services.mcp.is_starting:  # Many clients ask for the commands only once.
        call.let_others_in()
        with call.signal.scope(), call.connection.admission.closing.scope():
            await session.services.mcp.wait_for_prompts()
    return session
