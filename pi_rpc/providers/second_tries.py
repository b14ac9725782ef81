"""Finds out what a provider dislikes about a request, and asks again without it.

A refusal that the history causes would come again with every later prompt. So the request goes
without its earlier thinking, a feature that the refusal names, or some images. If nothing explains
the refusal, one short question shows whether the history is the cause, and a compaction the cure.
"""

import logging
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace

from pi_rpc.providers.failures import refuses_thinking
from pi_rpc.providers.refused_features import RefusedFeatures
from pi_rpc.providers.reply import Failure, Reply, RequestFailedError
from pi_rpc.providers.request import ModelRequest, RequestMemo
from pi_rpc.types.messages import user_message
from pi_rpc.types.model_input import convert_to_llm, estimate_tokens
from pi_rpc.types.usage import sum_usage

logger = logging.getLogger(__name__)

Send = Callable[[ModelRequest, RequestMemo, Reply], Awaitable[None]]

_ABOUT_IMAGES = re.compile(r"image|\bvision|multi.?modal", re.IGNORECASE)
_ABOUT_THEIR_NUMBER = re.compile(
    r"too m(any|uch)|at most|max|limit|exceed|up to|only", re.IGNORECASE
)
_NUMBER = re.compile(r"(?<![\w.\[-])\d{1,4}(?![\w\]-]|[.,]\w| ?(?i:[kmg]i?b|px|pixels|bytes|x ))")
_BAD_REQUEST = (200, 400, 422)
"""A refusal has the status 200 if it comes as an event."""
_LEAST_TO_COMPACT = 2000
"""A history of fewer tokens is not worth a question."""
_THINKING_NOTICE = (
    "{} refused its earlier thinking, so none is sent back to it until the session is opened again."
)
_SHORT_QUESTION = "Answer with the one word OK."


@dataclass(frozen=True)
class Lessons:
    """Holds what a model's refusals have shown."""

    features: RefusedFeatures = field(default_factory=RefusedFeatures)
    most_images: int | None = None
    refused_images: frozenset[int] = frozenset()
    """These are hashes of images that went with a refused request. Newer ones are still sent."""
    image_refusal: str = ""
    last_told: int | None = None
    """This is the hash of the newest image that the user knows to be left out."""

    def image_limit(self, request: ModelRequest) -> int | None:
        images = _images_in(request)[::-1] if self.refused_images else []
        newer = next((n for n, each in enumerate(images) if each in self.refused_images), None)
        return min((each for each in (newer, self.most_images) if each is not None), default=None)


class SecondTries:
    """Sends requests, and remembers for each model what made a second try work."""

    def __init__(self) -> None:
        self._lessons: dict[tuple[str, str], Lessons] = {}

    async def ask(self, send: Send, request: ModelRequest, reply: Reply) -> None:
        """Finishes the reply, or raises `RequestFailedError`."""
        memo, model = request.memo or RequestMemo(), request.model
        place = (model.base_url, model.key)
        known = lessons = self._lessons.get(place, Lessons())
        kept_thinking, was_repeated = model.key not in memo.refused_thinking, False
        while failure := await _try(send, request, memo, reply, lessons):
            if reply.has_content or failure.status is None:
                raise RequestFailedError(failure)
            is_vague = _is_vague(failure)
            if refuses_thinking(failure) and model.key not in memo.refused_thinking:
                memo.refused_thinking.add(model.key)
            elif taught := _without_feature(lessons, request, failure):
                lessons = taught
            elif is_vague and not was_repeated and _has_much_to_lose(request, lessons):
                was_repeated = True  # A gateway may report a passing fault as a bad request.
            elif taught := _with_fewer_images(lessons, request, failure):
                lessons = taught
            else:
                raise RequestFailedError(await _explain(failure, send, request, reply, lessons))
        if kept_thinking and model.key in memo.refused_thinking:
            reply.notices.append(_THINKING_NOTICE.format(model.key))
        lessons = _tell_of_images(lessons, request, reply)
        if lessons.features != known.features:
            flags, tools = lessons.features.compat, [t["name"] for t in lessons.features.schemas]
            logger.warning(
                "%s needs the flags %s, and as text the schemas of %s.", model.key, flags, tools
            )
        if lessons != known:
            self._lessons[place] = lessons


async def _try(
    send: Send, request: ModelRequest, memo: RequestMemo, reply: Reply, lessons: Lessons
) -> Failure | None:
    model = request.model
    memo.image_limits.pop(model.key, None)
    if (limit := lessons.image_limit(request)) is not None:
        memo.image_limits[model.key] = limit
    try:
        await send(lessons.features.left_out_of(request), memo, reply)
    except RequestFailedError as error:
        return error.failure
    return None


def _without_feature(lessons: Lessons, request: ModelRequest, failure: Failure) -> Lessons | None:
    features = lessons.features.after(failure.detail, request)
    is_bad_request = failure.status in _BAD_REQUEST
    return replace(lessons, features=features) if features and is_bad_request else None


def _with_fewer_images(lessons: Lessons, request: ModelRequest, failure: Failure) -> Lessons | None:
    said = failure.detail
    names_images = _ABOUT_IMAGES.search(said) and failure.kind in ("overflow", "overloaded")
    if not (names_images or failure.kind == "invalid_request"):
        return None
    sent = _images_sent(request, lessons)
    if not sent:
        return None
    lessons = replace(lessons, image_refusal=said)
    if _ABOUT_IMAGES.search(said) and _ABOUT_THEIR_NUMBER.search(said):
        fewer = [number for number in map(int, _NUMBER.findall(said)) if 0 < number < len(sent)]
        if fewer:
            return replace(lessons, most_images=max(fewer))
    # The older half goes first, since the newest image is the one that the user is asking about.
    older = sent[: -(-len(sent) // 2)] if _ABOUT_IMAGES.search(said) else sent
    return replace(lessons, refused_images=lessons.refused_images.union(older))


def _images_sent(request: ModelRequest, lessons: Lessons) -> list[int]:
    if request.options.block_images or not request.model.sees_images:
        return []
    images, limit = _images_in(request), lessons.image_limit(request)
    return images if limit is None else images[max(0, len(images) - limit) :]


def _images_in(request: ModelRequest) -> list[int]:
    """Returns a hash of each image with its message's time, from the oldest to the newest."""
    return [
        hash((message.get("timestamp"), index, block["data"]))
        for message in convert_to_llm(request.messages)
        if not isinstance(message["content"], str)
        for index, block in enumerate(message["content"])
        if block["type"] == "image"
    ]


def _tell_of_images(lessons: Lessons, request: ModelRequest, reply: Reply) -> Lessons:
    """Tells the user whenever one more image is left out."""
    images = _images_in(request) if lessons.image_refusal else []
    sent = len(_images_sent(request, lessons)) if images else 0
    if sent == len(images) or images[-sent - 1] == lessons.last_told:
        return lessons
    which = f"the oldest {len(images) - sent} of {len(images)} images" if sent else "the images"
    reply.notices.append(
        f"{request.model.key} was not shown {which}, and was told so. "
        f"It refused them with: {lessons.image_refusal}"
    )
    return replace(lessons, last_told=images[-sent - 1])


def _is_invalid(failure: Failure) -> bool:
    return failure.kind == "invalid_request" and failure.status in _BAD_REQUEST


def _is_vague(failure: Failure) -> bool:
    return _is_invalid(failure) and not _ABOUT_IMAGES.search(failure.detail)


def _has_much_to_lose(request: ModelRequest, lessons: Lessons) -> bool:
    return _is_long(request) or bool(_images_sent(request, lessons))


def _is_long(request: ModelRequest) -> bool:
    return sum(map(estimate_tokens, request.messages)) >= _LEAST_TO_COMPACT


async def _explain(
    failure: Failure, send: Send, request: ModelRequest, reply: Reply, lessons: Lessons
) -> Failure:
    """Returns an overflow if the provider takes the same request without its history."""
    if not (_is_invalid(failure) and _is_long(request)):
        return failure
    answer = Reply(request.model)
    short = replace(request, messages=[user_message(_SHORT_QUESTION)], cache=False, memo=None)
    if await _try(send, short, RequestMemo(), answer, lessons):
        return failure
    reply.usage = sum_usage([reply.usage, answer.usage])
    cause = failure.detail.removesuffix(".")
    message = f"{cause}. The provider takes the same request without its history."
    return replace(failure, kind="overflow", message=message)
