"""Classifies a provider's failure by its type, by its status, and last by its words.

A refusal that none of these explains is looked into by `second_tries.py`.
"""

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC

from pi_rpc.providers.reply import Failure, RequestFailedError, object_at, objects_at, text_at
from pi_rpc.types.clock_and_ids import now_ms
from pi_rpc.types.errors import FailureKind
from pi_rpc.types.jsonio import JsonObject, decode_json, encode_json

_TYPES: dict[FailureKind, str] = {
    "auth": "authentication_error permission_error API_KEY_INVALID "
    "subscription_sharing_invalid_user",
    "billing": "billing_error insufficient_quota contract_spend_limit_reached "
    "enforced_spend_limit_reached linked_billing_required linked_organization_spend_limit_reached "
    "subscription_sharing_usage_limit_exceeded subscription_sharing_user_not_eligible "
    "subscription_sharing_workplace_individual_usage_limit_exceeded",
    "rate_limit": "rate_limit_error rate_limit_exceeded",
    "overloaded": "overloaded_error subscription_sharing_usage_unavailable "
    "subscription_sharing_user_unavailable",
    "network": "timeout_error",
    "overflow": "request_too_large context_length_exceeded exceed_context_size_error "
    "too_many_prompt_tokens",
    "refusal": "invalid_prompt content_filter bio_policy cyber_policy "
    "misalignment_policy_violation image_content_policy_violation",
    "invalid_request": "data_residency_mismatch invalid_encrypted_content "
    "subscription_sharing_unsupported_capability",
}
_BY_TYPE = {name: kind for kind, names in _TYPES.items() for name in names.split()}
_BY_STATUS: dict[int, FailureKind] = {
    401: "auth",
    402: "billing",
    403: "auth",
    408: "network",
    409: "overloaded",
    413: "overflow",
    429: "rate_limit",
    501: "invalid_request",
    504: "network",
}
_INPUT = r"(?:context|prompts?|inputs?|messages|conversation|request|body|payload)"
_SIZE = r"(?:tokens?|length|window|size|bytes)"
_OVERFLOW = "|".join(
    (
        rf"\b{_INPUT}(?: \w+){{0,2}} too (?:long|large|big)|too many (?:\w+ )?tokens",
        # The input, a measure of size and a limit that is passed, all in one sentence.
        rf"(?:^|\.)(?=[^.]*\b{_INPUT}\b)(?=[^.]*\b{_SIZE}\b)[^.]*"
        r"(?:exceed|(?:greater|longer|larger|less|more) than|reduce|range of)",
        r"max(?:imum)? (?:context|prompt|input) (?:length|size|window)|context size is",
        r"context ?(?:window|length) ?exceeded|exceeds? (?:the )?context limit",
        r"token limit exceeded",
    )
)
# A limit on something else, which no compaction would mend.
_OTHER_LIMIT = r"^(?!.*(?:context|input|prompt)).*max.(?:\w+ )?tokens|\btools?[.\[]\d|\bimages?\b"
# Many endpoints give one status for several troubles. The first row that matches decides:
# the kinds that it may correct, the words, and the kind that they mean.
_BY_TEXT: tuple[tuple[tuple[FailureKind, ...], str, FailureKind], ...] = (
    # One request is larger than a whole minute's allowance, so waiting would not help.
    (("rate_limit", "overflow"), r"request too large for .*per min", "overflow"),
    (("rate_limit", "overflow"), r"per (min|sec)|requests per (?!day|month)", "rate_limit"),
    (("rate_limit",), r"resource has been exhausted", "rate_limit"),
    (
        ("invalid_request",),
        r"content (exists risk|filter|management policy|policy|moderation)|data inspection"
        r"|(inappropriate|sensitive|unsafe) content",
        "refusal",
    ),
    (("invalid_request",), r"(incorrect|invalid) api key|api key (not valid|expired)", "auth"),
    (
        ("rate_limit", "invalid_request", "auth"),
        r"billing|quota|credit balance|insufficient (balance|credit|funds)|(usage|spend) limit"
        r"|(out of|exceeded( \w+)?) budget\b|budget (has been |is )?(exceeded|exhausted)",
        "billing",
    ),
    (("invalid_request", "overflow", "overloaded"), r"rate.?limit|too many requests", "rate_limit"),
    (
        ("invalid_request", "overloaded"),
        rf"^(?!.*(?:{_OTHER_LIMIT})).*?(?:{_OVERFLOW})",
        "overflow",
    ),
)
_WAIT_IN_WORDS = re.compile(
    r"(?:retry|try again) (?:in|after) (\d{1,6}(?:\.\d+)?) ?s", re.IGNORECASE
)
_LONGEST_RATE_LIMIT_MS = 15 * 60_000
_THINKING_REFUSED = (
    r"signature.*thinking|thinking.*(signature|binding|modified)|block_binding|thought.signature"
    r"|encrypted.content|item with id 'rs_|provided without its required"
)
_RETRYABLE = ("rate_limit", "overloaded", "network")
_SEARCHED_LENGTH = 2000


def network_failure(message: str) -> RequestFailedError:
    return RequestFailedError(Failure("network", message, retryable=True))


def stop_failure(reason: str, explanation: str = "") -> RequestFailedError:
    """Returns the error for a reply that stopped for a bad reason, or gave no reason."""
    if not reason:
        return network_failure("The stream ended before the reply was complete.")
    if reason == "model_context_window_exceeded":
        failure = Failure("overflow", "The reply ran into the end of the context window.")
    elif reason in ("refusal", "sensitive", "content_filter"):
        why = explanation or "Rephrase the request, or try another model."
        failure = Failure("refusal", f"The model declined to answer. {why}")
    elif reason in ("error", "network_error", "insufficient_system_resource"):
        failure = Failure("overloaded", f"The provider broke off: {reason}.", retryable=True)
    else:
        failure = Failure("internal", f"The model stopped for an unknown reason: {reason}.")
    return RequestFailedError(failure)


def classify_response(status: int, content: bytes, headers: Mapping[str, str]) -> Failure:
    """Returns the failure that a response's body stands for, whether that is JSON or text."""
    try:
        body = decode_json(content)
    except ValueError:
        body = content.decode("utf-8", "replace").strip()
    return classify(status, body, headers)


def classify(status: int, body: object, headers: Mapping[str, str]) -> Failure:
    """Classifies an error response, or an error event if the status is 200."""
    error = _error_in(body)
    names, text = _names_in(error), str(error["message"]).strip()
    wait_ms = _retry_after_ms(headers)
    wait_ms = _wait_in_body(error, text) if wait_ms is None else wait_ms
    kind = next((_BY_TYPE[name] for name in names if name in _BY_TYPE), None)
    kind = kind or _kind_by_status(status, names, error.get("code"))
    if status == 429 and text.startswith("Allocated quota") and _is_short(wait_ms):
        kind = "rate_limit"  # Alibaba gives a minute's quota the code of an empty account.
    if status != 401:
        kind = _kind_by_text(kind, text, wait_ms)
    label = " ".join([f"HTTP {status}" if status != 200 else "Error", *names[-1:]])
    message = f"{label}: {text}" if text else label
    return Failure(kind, message, status, kind in _RETRYABLE, wait_ms)


def is_error(body: object) -> bool:
    """Tells whether an event or a body is an error. Google puts it in a list."""
    first = body[0] if isinstance(body, list) and body else body
    return isinstance(first, dict) and bool(first.get("error"))


def refuses_thinking(failure: Failure) -> bool:
    """Tells whether the request was refused for the earlier thinking that it sent back."""
    said = re.search(_THINKING_REFUSED, failure.detail, re.IGNORECASE)
    return failure.kind == "invalid_request" and said is not None


def with_advice(failure: Failure, model_id: str, key_origin: str) -> Failure:
    """Cuts a provider's refusal to a readable length, and adds what to do about it."""
    if failure.status is None:
        return failure
    message, advice = failure.detail, ""
    if "anthropic-workspace-id" in message:
        advice = "Set ANTHROPIC_WORKSPACE_ID to the workspace's id, which starts with wrkspc_."
    elif failure.kind == "auth":
        advice = f"Check {key_origin}."
    elif "subscription_sharing" in message and failure.kind == "billing":
        advice = "Check the ChatGPT plan and its limits at https://chatgpt.com/settings/usage."
    elif failure.kind == "billing":
        advice = "Check the account's credit and spending limits."
    elif failure.kind == "refusal":
        advice = "Later prompts carry the same text, so branch to a point before it."
    elif failure.status == 404 or 300 <= failure.status < 400:
        advice = f"Check the model id ({model_id}) and the base URL."
    return replace(failure, message=f"{message.removesuffix('.')}. {advice}" if advice else message)


def _error_in(body: object) -> JsonObject:
    """Returns the error's fields, wherever the server put them. There is always a `message`."""
    if isinstance(body, list) and is_error(body):
        body = body[0]
    if not isinstance(body, dict):
        return {"message": body or ""}
    error = body.get("error")
    if isinstance(error, str):
        return {"message": f"{error} {body.get('message', '')}"}
    error = error if isinstance(error, dict) else body
    message = error.get("message") or text_at(error, "detail") or encode_json(body).decode()
    # OpenRouter's message says only that its upstream failed.
    upstream = text_at(object_at(error, "metadata"), "raw")
    return {**error, "message": f"{message}: {upstream}" if upstream else message}


def _names_in(error: JsonObject) -> list[str]:
    """Returns an error's codes and types, with the most telling first."""
    reasons = [detail.get("reason") for detail in objects_at(error, "details")]
    code = object_at(error, "details").get("error_code")
    names = (*reasons, code, error.get("code"), error.get("type"))
    return [name for name in names if isinstance(name, str)]


def _kind_by_text(kind: FailureKind, text: str, wait_ms: int | None) -> FailureKind:
    words = " ".join(text[:_SEARCHED_LENGTH].replace("_", " ").split())
    # A quota that is back in a few minutes is a rate limit, whatever it is called.
    soon_over = kind == "rate_limit" and _is_short(wait_ms)
    for corrects, pattern, meaning in _BY_TEXT:
        if kind in corrects and re.search(pattern, words, re.IGNORECASE):
            return kind if soon_over and meaning == "billing" else meaning
    return kind


def _is_short(wait_ms: int | None) -> bool:
    return wait_ms is not None and wait_ms <= _LONGEST_RATE_LIMIT_MS


def _wait_in_body(error: JsonObject, text: str) -> int | None:
    """Returns the wait that Google gives as a detail, and that others put in words."""
    delays = (f"retry in {text_at(each, 'retryDelay')}" for each in objects_at(error, "details"))
    match = _WAIT_IN_WORDS.search(" ".join([*delays, text]))
    return math.ceil(float(match[1]) * 1000) if match else None


def _kind_by_status(status: int, names: list[str], code: object) -> FailureKind:
    if status == 200:  # The stream had begun, so the real status is in the event or nowhere.
        refused = any(re.search("invalid|not_found|image", name) for name in names)
        status = code if isinstance(code, int) and 400 <= code < 600 else 400 if refused else 500
    return _BY_STATUS.get(status, "overloaded" if status >= 500 else "invalid_request")


def _retry_after_ms(headers: Mapping[str, str]) -> int | None:
    from email.utils import parsedate_to_datetime

    for name, unit in (("retry-after-ms", 1), ("retry-after", 1000)):
        try:
            return max(0, math.ceil(float(headers.get(name, "")) * unit))
        except (ValueError, OverflowError):
            continue
    try:
        moment = parsedate_to_datetime(headers.get("retry-after", ""))
    except (ValueError, OverflowError):
        return None
    return max(0, round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1000) - now_ms())
