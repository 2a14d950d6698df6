"""Lists that cost what is on the screen, however long they are."""

from collections.abc import Callable, Sequence
from typing import ClassVar

from rich.text import Text
from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Region, Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip


def keys(*pairs: tuple[str, str]) -> Text:
    return Text("  ").join(Text.assemble((key, "bold cyan"), f" {meaning}") for key, meaning in pairs)


class Page(ScrollView, can_focus=True):
    """Lines to scroll through."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("down,j", "step(1)"),
        Binding("up,k", "step(-1)"),
        Binding("pagedown,space,ctrl+d", "leap(1)"),
        Binding("pageup,ctrl+u", "leap(-1)"),
        Binding("end,G", "step(1_000_000_000)"),
        Binding("home,g", "step(-1_000_000_000)"),
        Binding("right", "slide(8)"),
        Binding("left", "slide(-8)"),
    ]
    lines: Sequence[Text] = ()

    def show(self, lines: Sequence[Text], reveal: int = 0) -> None:
        """`reveal` is the position of a line that is to be in view."""
        self.lines = lines
        self.virtual_size = Size(max((line.cell_len for line in lines), default=0), len(lines))
        self.scroll_to(0, 0, animate=False, immediate=True)
        if reveal >= self.size.height > 0:  # how far it can scroll is known only after a refresh
            self.call_after_refresh(self.scroll_to, 0, reveal - self.size.height // 2, animate=False)
        self.refresh()

    def line(self, position: int) -> Text:
        return self.lines[position]

    def render_line(self, y: int) -> Strip:
        left, top = self.scroll_offset
        text = self.line(top + y) if top + y < self.virtual_size.height else Text()
        strip = Strip(Text().join([text]).render(self.app.console)).apply_style(self.rich_style)
        return strip.crop_extend(left, left + self.size.width, self.rich_style)

    def action_step(self, lines: int) -> None:
        self.scroll_relative(y=lines, animate=False, immediate=True)

    def action_leap(self, pages: int) -> None:
        self.action_step(pages * max(1, self.size.height - 1))

    def action_slide(self, columns: int) -> None:
        self.scroll_relative(x=columns, animate=False, immediate=True)


class Picker(Page):
    """Rows with a cursor. `draw` is given a row's position and the width, and only for the rows in view."""

    class Moved(Message):
        pass

    def __init__(self, draw: Callable[[int, int], Text], id: str) -> None:
        super().__init__(id=id)
        self._draw = draw
        self.cursor = 0

    def fill(self, count: int, cursor: int = 0) -> None:
        self.virtual_size = Size(0, count)
        self.move_to(cursor)
        self.call_after_refresh(self._reveal)  # how far it can scroll is known only then

    def move_to(self, position: int) -> None:
        self.cursor = max(0, min(position, self.virtual_size.height - 1))
        self._reveal()
        self.refresh()
        self.post_message(self.Moved())

    def _reveal(self) -> None:
        self.scroll_to_region(Region(0, max(0, self.cursor - 1), 1, 3), animate=False, immediate=True)

    def line(self, position: int) -> Text:
        width = self.scrollable_content_region.width
        text = self._draw(position, width)
        text.truncate(width, overflow="ellipsis", pad=True)
        return Text(text.plain, "reverse") if position == self.cursor else text

    def action_step(self, lines: int) -> None:
        self.move_to(self.cursor + lines)

    def on_click(self, event: events.Click) -> None:
        if offset := event.get_content_offset(self):
            self.move_to(self.scroll_offset.y + offset.y)
