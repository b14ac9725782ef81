"""This method finds the project's files, for a client that completes their names."""

from pi_rpc.api.connection import Call, method
from pi_rpc.api.params import SearchFilesParams
from pi_rpc.api.results import FoundFile, FoundFiles
from pi_rpc.types.errors import AbortedError


@method("files/search", "read")
async def search_files(call: Call, params: SearchFilesParams) -> FoundFiles:
    """Find files in the working directory by parts of their paths. Ignored ones are left out."""
    session = await call.session()
    call.let_others_in()
    with call.signal.scope():
        paths = await session.search_files(params.query, limit=params.limit)
        return FoundFiles(files=[FoundFile(path=path) for path in paths])
    raise AbortedError("The search was cancelled.")
