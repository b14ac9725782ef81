"""Lists in pages. A cursor names the last item given, so growth does not shift a page."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from pi_rpc.api.params import PageParams
from pi_rpc.types.errors import InvalidParamsError

T = TypeVar("T")


def page_of(
    items: Sequence[T], key: Callable[[T], str], params: PageParams
) -> tuple[list[T], str | None]:
    """The page asked for, and the cursor of the next."""
    if params.cursor is not None:
        found = next(
            (index for index, item in enumerate(items) if key(item) == params.cursor), None
        )
        if found is None:
            raise InvalidParamsError("cursor", "is not in the list, or no longer is; start again")
        items = items[found + 1 :]
    return first_page(items, key, params.limit)


def first_page(
    items: Sequence[T], key: Callable[[T], str], limit: int | None
) -> tuple[list[T], str | None]:
    page = list(items[:limit])
    return page, key(page[-1]) if len(page) < len(items) else None
