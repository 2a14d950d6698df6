"""The dialog in which a person ticks the files and hunks of an entry that are to be taken back."""

from collections.abc import Sequence
from itertools import groupby, islice
from typing import ClassVar, NamedTuple

from rich.text import Text
from textual import on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.screen import ModalScreen
from textual.widgets import Static

from git_ckpt import api
from git_ckpt.cli.browse import diffs
from git_ckpt.cli.browse.widgets import Page, Picker, keys
from git_ckpt.cli.console import escape
from git_ckpt.cli.hunks import STATUSES, UNSURE, gist

_MOST_LINES = 3000
_KEYS = keys(("space", "tick"), ("a", "all or none"), ("tab", "scroll"), ("enter", "show the plan"), ("esc", "cancel"))


class _Row(NamedTuple):
    hunks: Sequence[api.Hunk]
    is_file: bool

    @property
    def ids(self) -> set[str]:
        """Of those that can be taken back."""
        return {hunk.id for hunk in self.hunks if hunk.status == "present"}


class HunkChoice(ModalScreen[tuple[str, ...]]):
    """Its answer is the ids of the ticked hunks or, if none is ticked, of those under the cursor."""

    AUTO_FOCUS = "#hunks"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape,q", "dismiss"),
        Binding("space", "tick", priority=True),
        Binding("a", "tick_all"),
        Binding("enter", "choose"),
    ]

    def __init__(self, hunks: Sequence[api.Hunk], entry: int) -> None:
        super().__init__()
        self._entry = entry
        self._parts = [part for hunk in hunks for part in hunk.parts or [hunk]]
        self._rows: list[_Row] = []
        for _, group in groupby(self._parts, key=lambda hunk: hunk.path):
            of_file = list(group)
            self._rows.append(_Row(of_file, is_file=True))
            self._rows += (_Row([hunk], is_file=False) for hunk in of_file if len(of_file) > 1)
        self._ticked: set[str] = set()
        self._list, self._page = Picker(self._draw, "hunks"), Page(id="hunk")

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog tall"):
            yield Static(Text(f"Take back which files or hunks of #{self._entry}?", "bold"))
            yield from (self._list, self._page, Static(_KEYS))

    def on_mount(self) -> None:
        self._list.fill(len(self._rows))

    def _draw(self, position: int, width: int) -> Text:
        row = self._rows[position]
        first, ticked = row.hunks[0], row.ids & self._ticked
        box = "   " if not row.ids else "[ ]" if not ticked else "[x]" if ticked == row.ids else "[-]"
        remarks = [STATUSES[status] for status in STATUSES if all(hunk.status == status for hunk in row.hunks)]
        remark = "; ".join([*remarks, UNSURE] if first.unsure else remarks)
        return Text.assemble(
            f"{box} " if row.is_file else f"    {box} ",
            (f"{escape(first.path)}  " if row.is_file else "", "bold"),
            (f"({remark}) " if remark else "", "yellow"),
            (escape(gist(first))[:width] if len(row.hunks) == 1 else f"{len(row.hunks)} hunks", "dim"),
        )

    @on(Picker.Moved)
    def _show_hunks(self, event: Picker.Moved) -> None:
        event.stop()
        hunks = self._rows[self._list.cursor].hunks
        lines = (line for hunk in hunks for line in hunk.text.split("\n")[:-1])
        self._page.show([diffs.highlighted_line(line) for line in islice(lines, _MOST_LINES)])

    def action_tick(self) -> None:
        self._toggle(self._rows[self._list.cursor].ids)

    def action_tick_all(self) -> None:
        self._toggle(_Row(self._parts, is_file=False).ids)

    def _toggle(self, ids: set[str]) -> None:
        self._ticked = self._ticked - ids if ids <= self._ticked else self._ticked | ids
        self._list.refresh()

    def action_choose(self) -> None:
        if chosen := self._ticked or self._rows[self._list.cursor].ids:
            self.dismiss(tuple(hunk.id for hunk in self._parts if hunk.id in chosen))
