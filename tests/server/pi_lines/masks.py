"""All that the comparison with pi overlooks. docs/pi-compatibility.md lists each by its name.

A mask is given every object in the records, the inner ones first. It changes the object in
place, or returns `DROP` to take it out of its list.
"""

DROP = object()
ABSENT = "<absent>"
_ID_FIELDS = ("id", "parentId", "leafId", "entryId", "targetId", "firstKeptEntryId", "sessionId")


def blank(item, *keys):
    """Whether a field is there, and its type, still count."""
    for key in keys:
        if item.get(key) is not None:
            item[key] = f"<{type(item[key]).__name__}>".replace("float", "int")


def remove(item, *keys):
    for key in keys:
        item.pop(key, None)


class Masks:
    """Each public method is one."""

    def __init__(self, root):
        self._root = str(root)
        self._names = {}
        self._system_parents = {}
        self._waiting_to_retry = False

    def system_messages(self, item):
        message = item.get("message")
        if item.get("role") == "system" or message is DROP:
            if "parentId" in item:
                self._system_parents[item["id"]] = item["parentId"]
            return DROP
        if item.get("entry") is DROP:
            [child] = item.pop("children")
            item |= child
        if item.get("parentId") in self._system_parents:
            item["parentId"] = self._system_parents[item["parentId"]]
        remove(item, "systemMessage")
        blank(item, "messageCount", "totalMessages")
        return None

    def ids(self, item):
        is_ours = item.get("type") in ("response", "bash_execution_update", "toolCall")
        if not is_ours and "contextWindow" not in item:
            for key in (key for key in (*_ID_FIELDS, "sessionFile") if item.get(key)):
                item[key] = self._names.setdefault(item[key], f"<id {len(self._names)}>")
        blank(item, "thinkingSignature", "extensionPath")
        if "path" in item:
            item["path"] = item["path"].replace(self._root, "<root>")

    def times(self, item):
        blank(item, "timestamp", "durationMs")

    def prose(self, item):
        if item.get("stopReason") == "aborted":
            remove(item, "errorMessage")
        if item.get("type") in ("response", "extension_error"):
            blank(item, "error")
        blank(item, "errorMessage", "finalError")
        if item.get("isError") or item.get("toolName") in ("write", "edit"):
            for block in item.get("result", item).get("content", ()):
                blank(block, "text")

    def estimates(self, item):
        blank(item, "tokensBefore", "estimatedTokensAfter")
        blank(item.get("contextUsage", {}), "tokens", "percent")

    def rounding(self, item):
        item |= {key: round(value, 12) for key, value in item.items() if isinstance(value, float)}

    def reply_so_far(self, item):
        if item.get("type") == "message_update":
            blank(item, "usage")
        if item.get("type") == "message_start" and item["message"]["role"] == "assistant":
            blank(item["message"], "usage", "stopReason")
            remove(item["message"], "responseId", "errorMessage", "durationMs", "thinkingLevel")

    def fields_we_lack(self, item):
        remove(item, "baseUrl", "structuredContent", "totalFromProvider", "baseDir")
        remove(item, *(key for key in ("details", "cacheWrite1h") if item.get(key) in ({}, 0)))
        if "origin" in item:
            blank(item, "source")

    def fields_we_add(self, item):
        remove(item, "errorKind", "notes")
        if item.get("type") == "agent_settled":
            remove(item, "error")
        if item.get("toolName") == "write":
            result = item.get("result", item)
            if list(result.get("details", ())) == ["patch"]:
                remove(result, "details")

    def empty_tool_update(self, item):
        return DROP if item.get("partialResult") == {"content": []} else None

    def abort_retry(self, item):
        """The scripts wait for this response and check it, so only its place is lost."""
        if item.get("type") == "auto_retry_start":
            self._waiting_to_retry = True
        elif item.get("type") in ("agent_start", "agent_settled"):
            if self._waiting_to_retry:
                blank(item, "aborted")
            self._waiting_to_retry = False
        return DROP if item.get("command") == "abort_retry" else None


MASKS = [name for name in vars(Masks) if not name.startswith("_")]


def masked(records, root):
    masks = Masks(root)
    for name in MASKS:
        records = _apply(getattr(masks, name), records)
    return records


def differences(ours, theirs, place=""):
    """Each as (where, our value, pi's value)."""
    if isinstance(ours, list) and isinstance(theirs, list):
        ours, theirs = dict(enumerate(ours)), dict(enumerate(theirs))
    if not (isinstance(ours, dict) and isinstance(theirs, dict)):
        return [] if ours == theirs else [(place, ours, theirs)]
    return [
        found
        for key in ours | theirs
        for found in differences(ours.get(key, ABSENT), theirs.get(key, ABSENT), f"{place}/{key}")
    ]


def _apply(mask, value):
    if isinstance(value, list):
        return [kept for item in value if (kept := _apply(mask, item)) is not DROP]
    if not isinstance(value, dict):
        return value
    # Entries before the leaf's id, and a node before its children: ids are named as they appear.
    keys = sorted(value, key=lambda key: (key not in ("entry", "entries", "tree"), key))
    item = {key: _apply(mask, value[key]) for key in keys}
    return DROP if mask(item) is DROP else item
