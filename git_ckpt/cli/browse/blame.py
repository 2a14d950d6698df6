"""A file with the writer of each line, from which one can go to that entry."""

from typing import ClassVar

from rich.text import Text
from textual import on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.screen import ModalScreen
from textual.widgets import Static

from git_ckpt import api
from git_ckpt.cli.blame_text import Annotations
from git_ckpt.cli.browse.widgets import Picker, keys
from git_ckpt.cli.console import escape

_MOST_COLUMNS = 500


class BlameView(ModalScreen[int]):
    """Its answer is the entry to go to."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,q", "dismiss"), Binding("enter", "choose")]

    def __init__(self, blame: api.Blame, entry: int) -> None:
        """It opens at the first line that `entry`, or its turn, wrote."""
        super().__init__()
        self._blame = blame
        self._start = next((at for at, line in enumerate(blame.lines) if entry in (line.entry, line.turn)), 0)
        self._annotations: Annotations
        self._list, self._details = Picker(self._draw, "blamed"), Static(id="details")

    def compose(self) -> ComposeResult:
        self._annotations = Annotations(self._blame, self.app.size.width)
        when = f"after #{self._blame.checkpoint}" if self._blame.checkpoint else "as it is now"
        with Vertical(classes="dialog whole"):
            yield Static(Text(f"{escape(self._blame.path)}, {when}", "bold"))
            yield from (self._list, self._details)
            yield Static(keys(("↓ ↑", "move"), ("enter", "go to the line's entry"), ("esc", "back")))

    def on_mount(self) -> None:
        self._list.fill(len(self._blame.lines), self._start)

    def _draw(self, position: int, width: int) -> Text:
        row = self._annotations.row(self._blame.lines[position])
        return Text.assemble(*((text[:_MOST_COLUMNS].expandtabs(4), style or "") for text, style in row))

    @property
    def _line(self) -> api.BlamedLine | None:
        return self._blame.lines[self._list.cursor] if self._blame.lines else None

    @on(Picker.Moved)
    def _explain(self, event: Picker.Moved) -> None:
        event.stop()
        lines = self._annotations.explain(self._line) if self._line else ["The file is empty."]
        self._details.update(Text("\n".join(line[:_MOST_COLUMNS] for line in lines)))

    def action_choose(self) -> None:
        line = self._line
        if entry := line and (line.entry or max(line.candidates, default=None)):
            self.dismiss(entry)
