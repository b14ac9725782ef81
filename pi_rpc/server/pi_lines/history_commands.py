"""pi's commands that read the session's messages, entries, tree and statistics."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from pi_rpc.api.connection import method
from pi_rpc.api.methods.configuration import session_with_all_commands
from pi_rpc.api.params import PathText
from pi_rpc.server.pi_lines.pi_frontend import Fields, PiCall
from pi_rpc.session.agent_session import AgentSession
from pi_rpc.session.prompt_input import CommandInfo
from pi_rpc.store.normalize import message_of
from pi_rpc.types.entries import Entry
from pi_rpc.types.jsonio import JsonObject, encode_json
from pi_rpc.types.messages import text_of


class EntriesFields(Fields):
    since: str | None = None


class ExportFields(Fields):
    output_path: PathText | None = None


@method("get_messages", "read")
async def get_messages(call: PiCall, params: Fields) -> JsonObject:
    return {"messages": (await call.session()).messages}


@method("get_last_assistant_text", "read")
async def get_last_assistant_text(call: PiCall, params: Fields) -> JsonObject:
    for message in reversed((await call.session()).messages):
        if message["role"] == "assistant":
            if text := text_of(message["content"]).strip():
                return {"text": text}
            if message["stopReason"] == "stop":
                break
    return {}


@method("get_fork_messages", "read")
async def get_fork_messages(call: PiCall, params: Fields) -> JsonObject:
    prompts = [
        {"entryId": entry["id"], "text": text}
        for entry in (await call.session()).session_manager.get_entries()
        if (message := message_of(entry)) and message["role"] == "user"
        if (text := text_of(message["content"]))
    ]
    return {"messages": prompts}


@method("get_entries", "read")
async def get_entries(call: PiCall, params: EntriesFields) -> JsonObject:
    manager = (await call.session()).session_manager
    return {"entries": manager.get_entries(params.since), "leafId": manager.leaf_id}


@method("get_tree", "read")
async def get_tree(call: PiCall, params: Fields) -> bytes:
    manager = (await call.session()).session_manager
    nodes = b"".join(_nested(manager.get_entries(), manager.labels))
    return b'{"tree":[%b],"leafId":%b}' % (nodes, encode_json(manager.leaf_id))


@method("get_session_stats", "read")
async def get_session_stats(call: PiCall, params: Fields) -> JsonObject:
    stats = (await (await call.session()).stats()).to_json()
    del stats["breakdown"], stats["cacheMisses"]
    if "contextUsage" in stats:
        stats["contextUsage"] = {"tokens": None, "percent": None, **stats["contextUsage"]}
    return stats


@method("get_commands", "read")
async def get_commands(call: PiCall, params: Fields) -> JsonObject:
    session = await session_with_all_commands(call)
    return {"commands": [_pi_command(each, session) for each in session.commands]}


@method("export_html")
async def export_html(call: PiCall, params: ExportFields) -> JsonObject:
    session = await call.session()
    stem = session.session_file.stem if session.session_file else session.session_id
    path = params.output_path or f"pi-session-{stem}.html"
    return {"path": str(await session.export(path, "html", overwrite=True))}


def _nested(entries: Sequence[Entry], labels: Mapping[str, str]) -> Iterator[bytes]:
    """Yields the tree's JSON in pieces, since it nests too deeply for a recursive encoder."""
    children: dict[str | None, list[Entry]] = defaultdict(list)
    label_times: dict[str, str] = {}
    seen: set[str] = set()
    for entry in entries:
        children[entry["parentId"] if entry["parentId"] in seen else None].append(entry)
        seen.add(entry["id"])
        if entry["type"] == "label":
            label_times[str(entry.get("targetId"))] = entry.get("timestamp", "")
    levels = [enumerate(children[None])]
    while levels:
        for index, entry in levels[-1]:
            id = entry["id"]
            label = {"label": labels.get(id), "labelTimestamp": label_times.get(id)}
            node = encode_json({"entry": entry, **(label if id in labels else {}), "children": []})
            yield (b"," if index else b"") + node.removesuffix(b"]}")
            levels.append(enumerate(children[id]))
            break
        else:
            levels.pop()
            yield b"]}" if levels else b""


def _pi_command(info: CommandInfo, session: AgentSession) -> JsonObject:
    path = Path(info.path)
    if path.is_relative_to(session.services.agent_dir):
        scope = "user"
    elif path.is_relative_to(session.cwd):
        scope = "project"
    else:
        scope = "temporary"
    return {
        "name": info.name,
        "description": info.description,
        "source": info.source,
        "sourceInfo": {"path": info.path, "source": "local", "scope": scope, "origin": "top-level"},
    }
