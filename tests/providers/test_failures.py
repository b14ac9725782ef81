from email.utils import formatdate

import pytest

from pi_rpc.providers import failures
from pi_rpc.providers.failures import classify


def error(message="", type="invalid_request_error", **more):
    return {"type": "error", "error": {"type": type, "message": message, **more}}


@pytest.mark.parametrize(
    ("status", "body", "kind", "retryable"),
    [
        (400, error("thinking.budget_tokens: must be at least 1024"), "invalid_request", False),
        (400, error("Your credit balance is too low"), "billing", False),
        (401, error("invalid key; see billing", "authentication_error"), "auth", False),
        (402, "", "billing", False),
        (403, "<html>Forbidden</html>", "auth", False),
        (404, {"detail": "Not Found"}, "invalid_request", False),
        (408, "", "network", True),
        (413, "", "overflow", False),
        (413, error("Limit on tokens per minute reached"), "rate_limit", True),
        (429, error("Slow down", "rate_limit_error"), "rate_limit", True),
        (429, error("Too many tokens, please wait"), "rate_limit", True),
        (429, error("Quota exceeded for requests per minute"), "rate_limit", True),
        (429, error("You exceeded your current quota", "rate_limit_error"), "billing", False),
        (429, error(type="billing_error"), "billing", False),
        (
            429,
            error(type="rate_limit_error", details={"error_code": "enforced_spend_limit_reached"}),
            "billing",
            False,
        ),
        (400, error("Rate limit hit: too many tokens"), "rate_limit", True),
        (500, error("The billing service is down", "api_error"), "overloaded", True),
        (501, "", "invalid_request", False),
        (502, [], "overloaded", True),
        (529, "", "overloaded", True),
        (200, error("Overloaded", "overloaded_error"), "overloaded", True),
        (200, error("Oops", "api_error"), "overloaded", True),
        (200, error("Bad field"), "invalid_request", False),
        (200, {"error": {"code": 401, "message": "No"}}, "auth", False),
        (400, {"error": "prompt too long"}, "overflow", False),
        (400, {"error": {"type": ["odd"], "message": None}}, "invalid_request", False),
    ],
)
def test_trouble_is_classified_by_what_it_is(status, body, kind, retryable):
    failure = classify(status, body, {})
    assert (failure.kind, failure.retryable) == (kind, retryable)


@pytest.mark.parametrize("status", [400, 500, 200])
@pytest.mark.parametrize(
    "wording",
    [
        "prompt is too long: 213462 tokens > 200000 maximum",
        "request_too_large",
        "input length and `max_tokens` exceed context limit: 199000 + 8192 > 200000",
        "prompt too long; exceeded max context length by 12 tokens",
        "Prompt exceeds max length",
        "invalid params, context window exceeds limit",
        "Your request exceeded model token limit: 262144",
        "Input is too long for requested model.",
        "This model's maximum context length is 8192 tokens",
        "Your input exceeds the context window of this model",
        "context_length_exceeded",
        "the request exceeds the available context size, try increasing it",
        "tokens to keep from the initial prompt is greater than the context length",
    ],
)
def test_each_wording_of_an_overflow_is_known(wording, status):
    assert classify(status, error(wording, "any"), {}).kind == "overflow"


@pytest.mark.parametrize(
    ("headers", "wait_ms"),
    [
        ({"retry-after": "7"}, 7000),
        ({"retry-after": "0.25"}, 250),
        ({"retry-after": "7", "retry-after-ms": "1500"}, 1500),
        ({"retry-after": formatdate(1030, usegmt=True)}, 30_000),
        ({"retry-after": formatdate(5, usegmt=True)}, 0),
        ({"retry-after": "-3"}, 0),
        ({"retry-after": "soon"}, None),
        ({"retry-after": "nan"}, None),
        ({"retry-after": "1e999"}, None),
        ({}, None),
    ],
)
def test_retry_after_may_be_seconds_a_date_or_rubbish(headers, wait_ms, monkeypatch):
    monkeypatch.setattr(failures, "now_ms", lambda: 1_000_000)
    assert classify(429, "", headers).retry_after_ms == wait_ms
