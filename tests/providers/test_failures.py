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
        (400, error("max_tokens: 99999 > 64000, the maximum of tokens"), "invalid_request", False),
        (400, error("Range of max_tokens should be [1, 8192]"), "invalid_request", False),
        (400, error("tools.3.name: request name too long"), "invalid_request", False),
        (400, error("messages.1.image: size exceeds 5 MB"), "invalid_request", False),
        (413, error("Request too large for model m on tokens per minute"), "overflow", False),
        (400, [{"error": {"details": [{"reason": "API_KEY_INVALID"}]}}], "auth", False),
        (429, {"error": {"code": "subscription_sharing_usage_limit_exceeded"}}, "billing", False),
        (400, error("Content Exists Risk"), "refusal", False),
        (400, {"error": "Incorrect API key provided."}, "auth", False),
        (429, error("Quota exceeded for prediction_requests_per_base_model"), "rate_limit", True),
        (200, {"error": {"code": "invalid_prompt"}}, "refusal", False),
        (200, {"error": {"code": "image_too_large"}}, "invalid_request", False),
        (400, {"error": "prompt too long"}, "overflow", False),
        (400, {"error": {"type": ["odd"], "message": None}}, "invalid_request", False),
    ],
)
def test_trouble_is_classified_by_what_it_is(status, body, kind, retryable):
    failure = classify(status, body, {})
    assert (failure.kind, failure.retryable) == (kind, retryable)


@pytest.mark.slow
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
        "The input token count (1196265) exceeds the maximum number of tokens allowed (1048575).",
        "Please reduce the length of the messages or completion.",
        "litellm.ContextWindowExceededError: litellm.BadRequestError: Pre-call checks failed",
        "Context Window exceeded for given call.",
        "<400> InternalError.Algo.InvalidParameter: Range of input length should be [1, 129024]",
        "Input length 140000 exceeds the maximum allowed input length of 131040 tokens.",
        "The total length of all messages is too long.",
        "Messages have 8453 tokens, which exceeds the max limit of 8192 tokens.",
        "The input (9000 tokens) is longer than the model's context length (8192 tokens).",
        "prompt token count of 130000 exceeds the limit of 128000",
        "Prompt has 9,000 tokens, but the configured context size is 8,192 tokens",
        "length of prompt_tokens (163280) must be less than max_seq_len (32768).",
        "decoded body exceeds 50331648 bytes",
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


QUOTA = "You exceeded your current quota, please check your plan and billing details."
RETRY_INFO = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "34s"}


@pytest.mark.parametrize(
    ("body", "headers", "kind", "wait_ms"),
    [
        (error(QUOTA), {"retry-after": "6"}, "rate_limit", 6000),
        ([error(QUOTA, details=[RETRY_INFO])], {}, "rate_limit", 34_000),
        (error(f"{QUOTA} Please retry in 1.5s."), {}, "rate_limit", 1500),
        (error("Retry after 9 seconds, or ask for more quota."), {}, "rate_limit", 9000),
        (error(QUOTA), {"retry-after": "86400"}, "billing", 86_400_000),
        (error(QUOTA, "insufficient_quota"), {"retry-after": "6"}, "billing", 6000),
        (
            error("Allocated quota exceeded", "insufficient_quota"),
            {"retry-after": "6"},
            "rate_limit",
            6000,
        ),
        (error("Resource has been exhausted (e.g. check quota)."), {}, "rate_limit", None),
    ],
)
def test_a_quota_that_is_soon_back_is_a_rate_limit(body, headers, kind, wait_ms):
    failure = classify(429, body, headers)
    assert (failure.kind, failure.retry_after_ms) == (kind, wait_ms)
    assert failure.retryable == (kind == "rate_limit")
