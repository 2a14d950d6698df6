"""What opens over the timeline: a question, a choice of file, a plan, and the keys."""

import shlex
from collections.abc import Sequence
from functools import partial
from typing import ClassVar

from rich.text import Text
from textual import work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.screen import ModalScreen
from textual.widgets import Input, Static

from git_ckpt import api
from git_ckpt.cli.browse import jobs, plans
from git_ckpt.cli.browse.plans import BOTH, CONVERSATION, FILES, Plan, Request
from git_ckpt.cli.browse.widgets import Page, Picker, keys
from git_ckpt.cli.console import Console, escape
from git_ckpt.cli.words import shorten
from git_ckpt.errors import CkptError

KEYS = (
    ("j k ↓ ↑", "move; also PgDn PgUp g G, and the mouse"),
    ("tab", "go between the timeline and the diff, where ← → scroll sideways"),
    ("/", "search commands, prompts, names, origins and paths; esc clears it"),
    ("S", "find the entries that added or removed a text; esc clears it"),
    ("B", "blame a file, and go to the entry that wrote a line"),
    ("z", "unfold or fold the entries of watchers"),
    ("a", "hide or show the entries that changed nothing"),
    ("d", "the entry's own changes, or all changes since"),
    ("r enter", "restore the checkpoint after the entry: files, conversation or both"),
    ("b", "restore the checkpoint before it"),
    ("v", "revert the entry, or a prompt's whole turn, and keep later work"),
    ("p", "revert only some of its files or hunks"),
    ("f", "restore one file"),
    ("w", "fork the checkpoint into a new worktree"),
    ("s", "save the checkpoint under a name"),
    ("q", "quit"),
)


def error_lines(error: CkptError) -> list[Text]:
    hints = (Text.assemble(("hint: ", "yellow"), escape(hint)) for hint in error.hints)
    return [Text.assemble(("error: ", "red"), escape(error.message)), *hints]


class _Canvas(Console):
    """A console that only lends its width and colours to a report."""

    def __init__(self, columns: int) -> None:
        super().__init__()
        self._columns = columns

    @property
    def width(self) -> int:
        return self._columns

    def uses_colour(self, fd: int = 1) -> bool:
        return True


class Help(ModalScreen[None]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,q,question_mark,enter", "dismiss")]

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog"):
            yield Static(Text("\n").join(keys((f"{key:<7}", meaning)) for key, meaning in KEYS))
            yield Static("\nEvery action shows its plan first, and does nothing until you press y.")


class Question(ModalScreen[str]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "dismiss")]

    def __init__(self, question: str, default: str = "", *, then: str = "show the plan") -> None:
        super().__init__()
        self._question, self._default, self._then = question, default, then

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog"):
            yield Static(Text(self._question, "bold"))
            yield Input(self._default)
            yield Static(keys(("enter", self._then), ("esc", "cancel")))

    def on_input_submitted(self, event: Input.Submitted) -> None:
        self.dismiss(event.value.strip())


class FileChoice(ModalScreen[tuple[str, bool]]):
    """Its answer is a path, and whether the entry changed it."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape", "dismiss"),
        Binding("down", "step(1)"),
        Binding("up", "step(-1)"),
        Binding("pagedown", "step(10)"),
        Binding("pageup", "step(-10)"),
    ]

    def __init__(self, files: Sequence[tuple[str, bool]], entry: int, verb: str = "Restore") -> None:
        super().__init__()
        self._verb = verb
        self._files = self._shown = files
        self._entry = entry
        self._list = Picker(self._draw, "files")
        self._list.can_focus = False

    def _draw(self, position: int, width: int) -> Text:
        path, is_own = self._shown[position]
        return Text.assemble(escape(path), (f"  changed {'by' if is_own else 'since'} #{self._entry}", "dim"))

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog tall"):
            yield Static(Text(f"{self._verb} which file?", "bold"))
            yield Input(placeholder="type to narrow the list")
            yield self._list
            yield Static(keys(("↓ ↑", "move"), ("enter", "choose"), ("esc", "cancel")))

    def on_mount(self) -> None:
        self._list.fill(len(self._shown))

    def on_input_changed(self, event: Input.Changed) -> None:
        wanted = event.value.lower()
        self._shown = [each for each in self._files if wanted in escape(each[0]).lower()]
        self._list.fill(len(self._shown))

    def on_input_submitted(self) -> None:
        if self._shown:
            self.dismiss(self._shown[self._list.cursor])

    def action_step(self, lines: int) -> None:
        self._list.action_step(lines)


class PlanView(ModalScreen[tuple[Request, Plan]]):
    """Its answer is a plan that was on the screen when the user agreed to it, and that still held then."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape,n,q", "dismiss"),
        Binding("y", "agree"),
        Binding("b", "choose('is_before')"),
        Binding("c", "choose('part')"),
        Binding("o", "choose('keep_outside')"),
        Binding("h", "choose('move_head')"),
        Binding("s", "choose('put_states_back')"),
    ]

    def __init__(self, workspace: api.Workspace, request: Request, *, has_states: bool) -> None:
        super().__init__()
        self._has_states = has_states
        self._workspace, self._request = workspace, request
        self._plan: Plan | None = None
        self._heading, self._page, self._keys = Static(), Page(id="plan"), Static()

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog tall"):
            yield from (self._heading, self._page, self._keys)

    def on_mount(self) -> None:
        self._make()

    def _choices(self) -> dict[str, tuple[str, str]]:
        """For each field of the request that can be changed here, its key and how it stands."""
        request, choices = self._request, {}
        if request.verb in ("restore", "fork"):
            choices["is_before"] = "b", f"{'before' if request.is_before else 'after'} #{request.entry.id}"
            if request.path is None:
                choices["part"] = "c", request.part
        if request.verb == "restore" and request.path is None and request.part != CONVERSATION:
            choices["keep_outside"] = "o", f"outside edits {'stay' if request.keep_outside else 'go'}"
            choices["move_head"] = "h", f"HEAD {'moves' if request.move_head else 'stays'}"
            if self._has_states:
                choices["put_states_back"] = "s", f"states {'go back' if request.put_states_back else 'stay'}"
        return choices

    def action_choose(self, field: str) -> None:
        request = self._request
        parts = [FILES, BOTH, CONVERSATION, FILES] if request.verb == "restore" else [FILES, BOTH, FILES]
        if field in self._choices():
            value = parts[parts.index(request.part) + 1] if field == "part" else not getattr(request, field)
            self._request = request._replace(**{field: value})  # type: ignore[arg-type]
            self._make()

    def action_agree(self) -> None:
        if self._plan:
            self._make(agreed=self._plan)

    def _make(self, agreed: Plan | None = None) -> None:
        self._plan = None
        if not agreed:
            self._show([Text("Working out the plan...", "dim")])
        self._work_out(agreed)

    @work(exclusive=True)
    async def _work_out(self, agreed: Plan | None) -> None:
        canvas = _Canvas(self._columns())
        plan = await jobs.run(self._workspace, partial(plans.make, request=self._request, console=canvas))
        if isinstance(plan, CkptError):
            self._show(error_lines(plan))
        elif agreed and plan.essence == agreed.essence:
            self.dismiss((self._request, plan))
        else:
            self._plan = plan
            news = [Text("The workspace has changed meanwhile. This is the plan now.", "bold red"), Text()]
            self._show([*(news if agreed else []), *map(Text.from_ansi, plan.lines)])

    def _columns(self) -> int:
        return max(20, min(self.app.size.width, 120) - 5)

    def _show(self, lines: Sequence[Text]) -> None:
        entry, plan = self._request.entry, self._plan
        command = shorten(escape(shlex.join(["git", "ckpt", *plan.words])), 3 * self._columns()) if plan else ""
        subject = Text(shorten(f"#{entry.id} {escape(entry.title)}", self._columns()), "bold")
        self._heading.update(Text.assemble(subject, "\n", (f"$ {command}" if plan and plan.words else "", "dim")))
        self._page.show([part for line in lines for part in line.wrap(self.app.console, self._columns())])
        answers = keys(("y", self._request.verb), ("esc", "cancel")) if plan else keys(("esc", "cancel"))
        self._keys.update(Text("\n").join(filter(None, [keys(*self._choices().values()), answers])))
