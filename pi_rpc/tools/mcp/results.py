"""Turns an MCP server's result into one that a model can be shown."""

import base64
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from pi_rpc.tools.output_file import OutputFile
from pi_rpc.tools.truncation import MAX_BYTES, count_bytes, keep_head, with_notes
from pi_rpc.types.jsonio import JsonObject, encode_json, without_surrogates
from pi_rpc.types.messages import ImageBlock, text_block
from pi_rpc.types.tools import ToolResult
from pi_rpc.workspace.charsets import decode_text, detect_charset
from pi_rpc.workspace.images import ImageError, fit_image
from pi_rpc.workspace.redaction import redact
from pi_rpc.workspace.workspace import WorkspaceOptions

_MAX_IMAGES = 20
_MAX_SUMMARY_CHARS = 200


@dataclass
class _Content:
    resize_images: bool
    has_links: bool = False
    texts: list[str] = field(default_factory=list)
    images: list[ImageBlock] = field(default_factory=list)

    def add(self, block: JsonObject) -> None:
        match block:
            case {"type": "text", "text": text}:
                self.texts.append(text)
            case {"type": "image", "data": data}:
                self._add_image(data)
            case {"type": "resource", "resource": {"uri": uri, "text": text}}:
                self.texts.append(f"[Resource {uri}]\n{text}")
            case {"type": "resource", "resource": {"uri": uri, "blob": blob} as resource}:
                self._add_blob(uri, resource.get("mimeType", ""), blob)
            case {"type": "resource_link", "uri": uri, "name": name}:
                self.has_links = True
                self.texts.append(f"[Link to {name}: {uri}] {block.get('description', '')}".strip())
            case {"type": kind}:
                self.texts.append(f"[Content of type {kind} was left out.]")

    def _add_blob(self, uri: str, media_type: str, blob: str) -> None:
        if media_type.startswith("image/") and "svg" not in media_type:
            self.texts.append(f"[Resource {uri}]")
            self._add_image(blob)
            return
        try:
            data = base64.b64decode(blob)
        except ValueError:
            data = b"\0"
        if charset := detect_charset(data):
            self.texts.append(f"[Resource {uri}]\n{decode_text(data, charset)}")
        else:
            self.texts.append(f"[Resource {uri} is binary, and was left out.]")

    def _add_image(self, data: str) -> None:
        try:
            if len(self.images) == _MAX_IMAGES:
                raise ImageError(f"A result may have {_MAX_IMAGES}.")
            self.images.append(fit_image(base64.b64decode(data), resize=self.resize_images))
        except ImageError as error:
            self.texts.append(f"[An image was left out. {error}]")
        except ValueError:
            self.texts.append("[An image was left out. It is not in base64.]")


def present(
    result: JsonObject,
    details: JsonObject,
    options: WorkspaceOptions,
    spill_dir: Path,
    reader: str | None = None,
) -> ToolResult:
    """Returns one block of text, within the built-in tools' caps, and then the images. It blocks.

    `reader` is the tool that reads the server's resources.
    """
    content = _Content(options.resize_images)
    for block in result["content"]:
        content.add(block)
    if content.has_links and reader:
        content.texts.append(f"[Read a link with {reader}.]")
    if (structured := result.get("structuredContent")) is not None:
        encoded = encode_json(structured)
        if not any(block.get("text", "").strip() for block in result["content"]):
            content.texts.append(encoded.decode())  # Where there is text, it says the same.
        if len(encoded) <= MAX_BYTES:
            details = details | {"structuredContent": structured}
    whole = redact(without_surrogates("\n".join(content.texts)), options.secrets)
    text, cut = _capped(whole, spill_dir)
    if not text.strip():
        text = "" if content.images else "(no output)"
    return ToolResult(
        content=[*([text_block(text)] if text else []), *content.images],
        details=details | cut,
        is_error=result["isError"],
    )


def resource_as_result(read: JsonObject) -> JsonObject:
    """Returns the answer to `resources/read` in the shape of a tool's result."""
    blocks = [{"type": "resource", "resource": each} for each in read["contents"]]
    return {"content": blocks, "isError": False}


def resources_as_result(page: JsonObject, clean: Callable[[str], str]) -> JsonObject:
    """Returns a list of resources and templates in the shape of a tool's result, one on a line."""
    lines = []
    if cursor := page.get("nextCursor"):
        lines.append(f"[There are more, with the cursor {encode_json(cursor).decode()}.]")
    for each in (*page.get("resourceTemplates", ()), *page.get("resources", ())):
        uri = each.get("uri") or each["uriTemplate"]
        if not uri.startswith("ui://"):  # These are pages for a host to show.
            # Keys are hidden first, since half of one would go unnoticed after the cut.
            about = " ".join(clean(f"{each['name']}. {each.get('description', '')}").split())
            lines.append(f"{uri} {about[:_MAX_SUMMARY_CHARS]}")
    text = "\n".join(lines) or "The server lists no resources."
    return {"content": [text_block(text)], "isError": False}


def prompt_as_result(prompt: JsonObject) -> JsonObject:
    """Returns a prompt's messages in the shape of a tool's result. A dialogue names its roles."""
    is_dialogue = any(each["role"] != "user" for each in prompt["messages"])
    blocks = []
    for each in prompt["messages"]:
        blocks += [text_block(f"[{each['role']}]")] if is_dialogue else []
        blocks.append(each["content"])
    return {"content": blocks, "isError": False}


def _capped(text: str, spill_dir: Path) -> tuple[str, JsonObject]:
    """Returns the start of the text, and the details. It may cut a line, since JSON is only one."""
    shown = keep_head(text.encode()[:MAX_BYTES].decode(errors="ignore")).content
    if shown.removesuffix("\n") == text.removesuffix("\n"):
        return text, {}
    output = OutputFile(spill_dir)
    output.append(text)
    output.close()
    note = f"Showing the first {count_bytes(shown):,} of {count_bytes(text):,} bytes."
    if problem := output.error:
        note += f" The rest could not be saved: {problem}."
        return with_notes(shown, [note]), {"fullOutputError": problem}
    note += f" The whole result is in {output.path}"
    return with_notes(shown, [note]), {"fullOutputPath": output.path}
