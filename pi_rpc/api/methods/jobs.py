"""These methods list and stop a session's background jobs, and end one call of bash."""

from pi_rpc.api.connection import Call, method
from pi_rpc.api.params import JobParams, SessionParams, ToolCallParams
from pi_rpc.api.results import Done, JobList
from pi_rpc.session.agent_session import AgentSession
from pi_rpc.types.errors import MissingKind, NotFoundError
from pi_rpc.types.jobs import Job


@method("jobs/list", "urgent")
async def list_jobs(call: Call, params: SessionParams) -> JobList:
    """List the model's background jobs that are running."""
    session = call.sessions.peek(params.session_id)
    return JobList(jobs=session.jobs if session else [])


@method("jobs/stop", "urgent", errors=[NotFoundError])
async def stop_job(call: Call, params: JobParams) -> Job:
    """Kill a job with all its processes, and answer once it has ended."""
    return await _session_of(call, "job", params.job_id).stop_job(params.job_id)


@method("jobs/stopCall", "urgent", errors=[NotFoundError])
async def stop_call(call: Call, params: ToolCallParams) -> Done:
    """Kill the command of one call of `bash`, or stop the child of an `agent`. The run goes on."""
    _session_of(call, "toolCall", params.tool_call_id).stop_call(params.tool_call_id)
    return Done()


@method("jobs/backgroundCall", "urgent", errors=[NotFoundError])
async def background_call(call: Call, params: ToolCallParams) -> Done:
    """Make a job of the command of one call of `bash`. The run goes on."""
    _session_of(call, "toolCall", params.tool_call_id).background_call(params.tool_call_id)
    return Done()


def _session_of(call: Call, kind: MissingKind, id: str) -> AgentSession:
    """Returns the session addressed. A request that skips the line must not open one."""
    if session := call.sessions.peek(call.ticket.session_id):
        return session
    raise NotFoundError(kind, id, "No session is open.")
