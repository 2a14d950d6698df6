"""The screen: the timeline, the diff beside it, and the keys that start each action."""

import asyncio
import os
import signal
from collections.abc import Sequence
from functools import partial
from typing import ClassVar

from rich.text import Text
from textual import events, on, work
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container
from textual.filter import LineFilter, NoColor
from textual.screen import Screen
from textual.widgets import Input, Static

from git_ckpt import api
from git_ckpt.api.timeline import Row
from git_ckpt.cli.browse import diffs, jobs
from git_ckpt.cli.browse.blame import BlameView
from git_ckpt.cli.browse.dialogs import FileChoice, Help, PlanView, Question, error_lines
from git_ckpt.cli.browse.finding import TextSearch
from git_ckpt.cli.browse.hunks import HunkChoice
from git_ckpt.cli.browse.plans import Request
from git_ckpt.cli.browse.widgets import Page, Picker, keys
from git_ckpt.cli.console import escape
from git_ckpt.cli.words import SOURCE_STYLES, clock, count, fold, git_state
from git_ckpt.errors import CkptError

_SIDE_BY_SIDE = 110  # columns; in fewer, the diff goes below
_SETTLE = 0.03  # seconds: no diff is made of a row that the cursor only passes over
_SEARCH_REFRESH = 0.3  # seconds between looks at what a search has found
_KEYS = {
    "r": "restore",
    "b": "before",
    "v": "revert",
    "p": "hunks",
    "f": "file",
    "w": "fork",
    "s": "save",
    "/": "search",
    "S": "text",
    "B": "blame",
    "?": "keys",
    "q": "quit",
}
_ONLY_IF_WIDE = "wSB"  # without these, the footer fits 80 columns


class TimelineScreen(Screen[None]):
    AUTO_FOCUS = "#timeline"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("q", "app.quit"),
        Binding("question_mark", "help"),
        Binding("slash", "search", priority=True),  # before the keys that came with it find another focus
        Binding("escape", "clear_search"),
        Binding("S", "find_text"),
        Binding("B", "blame"),
        Binding("z", "toggle_folding"),
        Binding("a", "toggle_idle"),
        Binding("d", "toggle_diff"),
        Binding("r,enter", "act('restore')"),
        Binding("b", "act('restore', True)"),
        Binding("v", "act('revert')"),
        Binding("p", "act('hunks')"),
        Binding("f", "act('file')"),
        Binding("w", "act('fork')"),
        Binding("s", "act('save')"),
    ]

    def __init__(self, workspace: api.Workspace) -> None:
        super().__init__()
        self._workspace, self._timeline = workspace, workspace.timeline()
        self._list, self._diff = Picker(self._draw, "timeline"), Page(id="diff")
        self._search, self._footer = Input(placeholder="search", id="search"), Static(id="footer")
        self._hides_idle = self._is_to_now = False
        self._folds_watchers = True
        self._text_search: TextSearch | None = None
        self._diffed: object = None  # what the diff is of

    def compose(self) -> ComposeResult:
        with Container(id="panes"):
            yield from (self._list, self._diff)
        yield from (self._search, self._footer)

    def on_mount(self) -> None:
        self._narrow()
        self.set_interval(1, self._catch_up)

    def on_resize(self, event: events.Resize) -> None:
        self.set_class(event.size.width < _SIDE_BY_SIDE, "narrow")
        self._show_keys()

    def _show_keys(self) -> None:
        hidden = _ONLY_IF_WIDE if self.has_class("narrow") else ""
        self._footer.update(keys(*(pair for pair in _KEYS.items() if pair[0] not in hidden)))

    @property
    def row(self) -> Row | None:
        rows = self._timeline.rows
        return rows[self._list.cursor] if rows else None

    def _catch_up(self) -> None:
        if self._timeline.reload():
            self._narrow()

    def _narrow(self, *, from_top: bool = False) -> None:
        timeline, row = self._timeline, None if from_top else self.row
        search = self._text_search
        timeline.narrow(
            self._search.value,
            hide_idle=self._hides_idle,
            fold_watchers=self._folds_watchers,
            among=set(search.found) if search else None,
        )
        shown, total = len(timeline.rows), len(timeline.everything)
        self._list.fill(shown, timeline.position_of(row.entry.id) if row else 0)
        amount = f"{shown:,} of {count(total, 'entry')}" if shown < total else count(total, "entry")
        if search:
            amount += f" {search.describe()}"
        self._list.border_title = Text(f"{escape(os.path.basename(timeline.root))}: {amount}")

    def _draw(self, position: int, width: int) -> Text:
        timeline = self._timeline
        row, details = timeline.rows[position], timeline.details(position)
        entry, marks = row.entry, list(details.marks)
        if details.unstored:
            marks.append(f"gap: {', '.join(fold(details.unstored, most=1))}")
        tail = Text.assemble(
            (escape("".join(f" ({name})" for name in details.names)), "bold green"),
            (f" (and {row.folded:,} like it: z)" if row.folded else "", "dim"),
            (escape("".join(f" [{mark}]" for mark in marks)), "red"),
        )
        line = Text.assemble(
            (f"#{entry.id}".ljust(len(str(timeline.everything[0].entry.id)) + 2), "yellow"),
            (f"{clock(entry.began):<6} ", "dim"),
            (f"{entry.source:<8}", SOURCE_STYLES.get(entry.source, "")),
            "  " if row.turn else "",
        )
        changed = [*fold(details.paths, most=3), *git_state(details.git_state, most=3)]
        what = escape(entry.title)[:width]
        if row.turn:  # its prompt names the agent
            what = what.partition(": ")[2]
        elif entry.kind == "outside" and changed:
            what, changed = ", ".join(changed), []
        line.append(what, "bold" if entry.kind in ("prompt", "save") else "dim" if row.is_idle else "")
        line.truncate(max(width - tail.cell_len, width // 2), overflow="ellipsis")
        line += tail
        return line.append(f"  {', '.join(changed)}", "dim") if width - line.cell_len > 8 else line

    @on(Picker.Moved)
    def _follow_cursor(self) -> None:
        row = self.row
        if (wanted := (row and (row.entry.id, row.is_running), self._is_to_now, self._text_search)) != self._diffed:
            self._diffed = wanted
            self._show_keys()
            self._show_diff(row.entry if row else None, self._is_to_now)

    @work(exclusive=True, group="diff")
    async def _show_diff(self, entry: api.EntrySummary | None, to_now: bool) -> None:
        self._diff.border_title = Text("since" if to_now else "changes")
        if entry is None:
            self._diff.show([Text("No entry matches." if self._timeline.everything else "The journal is empty.")])
            return
        self._diff.show([Text(f"#{entry.id} {escape(entry.title)}"[:500], "bold")])
        await asyncio.sleep(_SETTLE)
        search = self._text_search
        first = search.found.get(entry.id, ()) if search else ()
        lines = await jobs.run(self._workspace, partial(diffs.lines, id=entry.id, to_now=to_now, first=first))
        if isinstance(lines, CkptError):
            self._diff.show([*self._diff.lines, *error_lines(lines)])
        else:
            self._diff.show(lines, diffs.mark(lines, search.text) if search else 0)

    def action_help(self) -> None:
        self.app.push_screen(Help())

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "search" or self.focused is not self._search  # there, a slash is text

    def action_search(self) -> None:
        self._search.display = True
        self.set_focus(self._search)

    def action_clear_search(self) -> None:
        with self._search.prevent(Input.Changed):
            self._search.value = ""
        self._text_search = None
        self.workers.cancel_group(self, "search")
        self._narrow()
        self._leave_search()

    @on(Input.Changed, "#search")
    def _search_changed(self) -> None:
        self._narrow(from_top=True)

    @on(Input.Submitted, "#search")
    def _leave_search(self) -> None:
        self.set_focus(self._list)
        self._search.display = bool(self._search.value)

    @work(exclusive=True, group="search")
    async def action_find_text(self) -> None:
        self._text_search = None  # starting this has stopped any earlier one
        self._narrow()
        text = await self.app.push_screen_wait(
            Question("Find the entries that added or removed which text?", then="find")
        )
        if not text:
            return
        search = self._text_search = TextSearch(text)
        self._narrow(from_top=True)
        refreshing = self.set_interval(_SEARCH_REFRESH, self._narrow)
        try:
            failure = await jobs.read(self._workspace, search.run, lambda message, _: search.warnings.append(message))
        finally:
            refreshing.stop()
            search.is_done = True
        self._narrow()
        self._follow_cursor()
        if failure or search.warnings:
            self._footer.update(error_lines(failure)[0] if failure else Text(escape(search.warnings[-1]), "yellow"))

    @work(exclusive=True, group="action")
    async def action_blame(self) -> None:
        """One of the entry's own files is blamed as the entry left it, and any other as it is now."""
        if not (row := self.row) or not (choice := await self._choose_file(row.entry, "Blame")):
            return
        path, is_own = os.path.join(self._timeline.root, choice[0]), choice[1]
        checkpoint = self._timeline.last_of(row.entry.id) if is_own else None
        blame = await jobs.read(self._workspace, lambda workspace: workspace.blame(path, checkpoint))
        if isinstance(blame, CkptError):
            self._footer.update(error_lines(blame)[0])
        elif id := await self.app.push_screen_wait(BlameView(blame, row.entry.id)):
            self._timeline.reload()
            self.action_clear_search()
            if all(each.entry.id != id for each in self._timeline.rows):
                self.action_toggle_folding()
            self._list.move_to(self._timeline.position_of(id))

    async def _choose_file(self, entry: api.EntrySummary, verb: str) -> tuple[str, bool] | None:
        """A path, and whether the entry changed it. None if there is none, or the user cancels."""
        files = await jobs.run(self._workspace, lambda workspace: workspace.restorable_files(entry.id))
        if isinstance(files, CkptError) or not files:
            nothing = Text(f"No file was changed by #{entry.id}, or since.")
            self._footer.update(error_lines(files)[0] if isinstance(files, CkptError) else nothing)
            return None
        return await self.app.push_screen_wait(FileChoice(files, entry.id, verb))

    def action_toggle_folding(self) -> None:
        self._folds_watchers = not self._folds_watchers
        self._narrow()

    def action_toggle_idle(self) -> None:
        self._hides_idle = not self._hides_idle
        self._narrow()

    def action_toggle_diff(self) -> None:
        self._is_to_now = not self._is_to_now
        self._follow_cursor()

    def action_act(self, verb: str, is_before: bool = False) -> None:
        if row := self.row:
            self._act(Request(verb, row.entry, is_before or (row.is_running and verb != "save")))

    @work(exclusive=True, group="action")
    async def _act(self, request: Request) -> None:
        completed = await self._completed(request)
        if completed is None:
            return
        view = PlanView(self._workspace, completed, has_states=self._timeline.has_states)
        agreed = await self.app.push_screen_wait(view)
        if not agreed:
            return
        request, plan = agreed
        if plan.words:
            self.app.exit(plan.words)
            return
        saved = await jobs.run(self._workspace, lambda workspace: workspace.save_entry(request.entry.id, request.name))
        self._timeline.reload(force=True)
        self._narrow()
        done = Text(f"Saved {request.entry.id} as {escape(request.name)}.", "green")
        self._footer.update(error_lines(saved)[0] if isinstance(saved, CkptError) else done)

    async def _completed(self, request: Request) -> Request | None:
        """Asks for whatever an action still lacks. None if the user cancels."""
        entry, ask = request.entry, self.app.push_screen_wait
        if request.verb == "file":
            choice = await self._choose_file(entry, "Restore")
            return choice and Request("restore", entry, request.is_before or choice[1], path=choice[0])
        if request.verb == "hunks":
            hunks = await jobs.run(self._workspace, lambda workspace: workspace.list_hunks(entry.id))
            if isinstance(hunks, CkptError) or not hunks:
                nothing = Text(f"No file was changed by #{entry.id}.")
                self._footer.update(error_lines(hunks)[0] if isinstance(hunks, CkptError) else nothing)
                return None
            chosen = await ask(HunkChoice(hunks, entry.id))
            return Request("revert", entry, hunks=chosen) if chosen else None
        if request.verb == "fork":
            usual = os.path.relpath(self._workspace.default_fork_directory(str(entry.id)), self._workspace.directory)
            name = await ask(Question(f"Fork #{entry.id} into which directory?", usual if usual.isprintable() else ""))
            return None if name is None else request._replace(name=name)
        if request.verb == "save":
            name = await ask(Question(f"Save #{entry.id} under which name?"))
            return request._replace(name=name) if name else None
        return request


class Browser(App[Sequence[str]]):
    """It ends with the `git ckpt` command that the user agreed to, if any."""

    TITLE = "git ckpt browse"
    CSS_PATH = "browse.tcss"
    ENABLE_COMMAND_PALETTE = False
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("ctrl+c", "quit", priority=True),
        Binding("ctrl+z", "suspend_process"),
    ]

    def __init__(self, workspace: api.Workspace, *, in_colour: bool = True) -> None:
        super().__init__(ansi_color=True)  # the terminal's own colours, light or dark
        self._in_colour = in_colour
        self._workspace = workspace
        self.theme = "ansi-dark"
        self.failure: Exception | None = None

    def get_line_filters(self) -> Sequence[LineFilter]:
        return super().get_line_filters() if self._in_colour else [*super().get_line_filters(), NoColor()]

    def get_default_screen(self) -> TimelineScreen:
        return TimelineScreen(self._workspace)

    def action_suspend_process(self) -> None:
        """Textual's own stops only this process. The shell waits for git, which started it."""
        with self.suspend():
            handlers = {number: signal.signal(number, signal.SIG_DFL) for number in (signal.SIGTSTP, signal.SIGCONT)}
            os.killpg(os.getpgrp(), signal.SIGTSTP)
            for number, handler in handlers.items():
                signal.signal(number, handler)

    def _handle_exception(self, error: Exception) -> None:
        """Textual's own report prints local variables, and those can hold a secret file's lines."""
        self.failure = self.failure or getattr(error, "error", error)  # a worker wraps its own
        self.exit()
