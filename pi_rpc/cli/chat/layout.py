"""Lays out what stays under the scrollback: the work in progress, the line, and the status."""

from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

from prompt_toolkit.application import get_app
from prompt_toolkit.filters import Condition
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.layout import (
    AnyContainer,
    BufferControl,
    CompletionsMenu,
    ConditionalContainer,
    Dimension,
    FormattedTextControl,
    HSplit,
    Layout,
    Window,
)
from prompt_toolkit.layout.processors import (
    ConditionalProcessor,
    HighlightIncrementalSearchProcessor,
    HighlightSelectionProcessor,
    PasswordProcessor,
)
from prompt_toolkit.styles import Style
from prompt_toolkit.widgets import SearchToolbar

from pi_rpc.cli.chat.activity import ActivityView
from pi_rpc.cli.chat.chat import User
from pi_rpc.cli.chat.mentions import attachments_in, mention_of
from pi_rpc.cli.chat.screen import Screen
from pi_rpc.cli.terminal import counted, one_line, plain

STYLE = Style.from_dict({"quiet": "ansibrightblack", "ask": "bold ansiyellow"})
_MENU_ROWS = 8


def around(user: User, activity: ActivityView, screen: Screen) -> Layout:
    draft, questions = user.draft, user.questions

    def preview() -> list[str]:
        rows = activity.preview(brief=bool(questions.open))
        attached = [] if draft.is_hidden else [*_attached(draft.buffer.text, screen.cwd)]
        attached += [counted(len(draft.images), "image")] if draft.images else []
        notes = [f"(set aside; Ctrl+S) {one_line(draft.aside)}"] if draft.aside else []
        notes += [f"(attaches) {', '.join(attached)}"] if attached else []
        return [*rows, *map(activity.one_row, notes)]

    def question() -> list[str]:
        if not questions.open:
            return []
        if not draft.question:
            return ["A question waits. Send this line, or set it aside with Ctrl+S."]
        first, *rest = (plain(line).replace("\n", " ") for line in questions.open.lines)
        return [activity.one_row(first), *rest]

    def prefix(line: int, wraps: int) -> StyleAndTextTuples:
        first = ("class:ask", "? ") if draft.question else ("bold", "> ")
        return [("", "  ") if line or wraps else first]

    def menu_height() -> Dimension:
        menu = draft.buffer.complete_state
        rows = min(len(menu.completions), _MENU_ROWS) if menu else 0
        return Dimension(preferred=rows, max=rows)

    search = SearchToolbar()
    processors = [
        HighlightIncrementalSearchProcessor(),
        HighlightSelectionProcessor(),
        ConditionalProcessor(PasswordProcessor(), Condition(lambda: draft.is_hidden)),
    ]
    control = BufferControl(
        draft.buffer,
        input_processors=processors,
        include_default_input_processors=False,
        search_buffer_control=search.control,
        preview_search=True,
    )
    line = Window(
        control,
        height=Dimension(min=1, weight=100),
        get_line_prefix=prefix,
        wrap_lines=True,
        dont_extend_height=True,
    )
    parts: list[AnyContainer] = [
        _rows(preview, "class:quiet", weight=1),
        _rows(question, "class:ask", weight=100),
        line,
        search,
        HSplit([CompletionsMenu(scroll_offset=1)], height=menu_height),
        _rows(lambda: [activity.status(is_asking=bool(questions.open))], "class:quiet", weight=100),
    ]
    return Layout(HSplit(parts), line)


def _rows(rows: Callable[[], list[str]], style: str, *, weight: int) -> ConditionalContainer:
    """Returns a window as high as its rows. In a low terminal, one of little weight gives way."""

    @lru_cache(maxsize=1)  # A redraw asks several times.
    def text_at(redraw: int) -> str:
        return "\n".join(rows())

    def text() -> str:
        return text_at(get_app().render_counter)

    window = Window(
        FormattedTextControl(text),
        height=Dimension(weight=weight),
        style=style,
        wrap_lines=True,
        dont_extend_height=True,
    )
    return ConditionalContainer(window, Condition(lambda: bool(text())))


@lru_cache(maxsize=1)  # It is asked for at each redraw.
def _attached(text: str, cwd: Path) -> list[str]:
    return [one_line(mention_of(each, cwd)[1:]) for each in attachments_in(text, cwd)]
