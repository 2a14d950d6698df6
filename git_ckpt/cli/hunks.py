"""`revert -p`, which asks about each hunk as `git restore -p` does, and `revert --list-hunks`."""

import os
import re
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from git_ckpt import api
from git_ckpt.cli import context, report
from git_ckpt.cli.console import DONE, Console, escape
from git_ckpt.cli.words import count
from git_ckpt.errors import CkptError

_LINE_STYLES = {"@": "cyan", "+": "green", "-": "red"}
STATUSES = {"reverted": "already taken back", "conflict": "later changes conflict with it"}
UNSURE = "may be your own edit"
_KEYS = {
    "y": "take back this hunk",
    "n": "keep this hunk",
    "q": "quit; take back what was chosen so far, and keep the rest",
    "a": "take back this hunk and all later ones in the file",
    "d": "keep this hunk and all later ones in the file",
    "j": "leave this hunk undecided, and see the next undecided one",
    "J": "leave this hunk undecided, and see the next one",
    "k": "leave this hunk undecided, and see the previous undecided one",
    "K": "leave this hunk undecided, and see the previous one",
    "g": "go to a hunk by its number",
    "/": "go to the next hunk that matches a regular expression",
    "s": "split this hunk into smaller ones",
    "e": "edit this hunk",
    "p": "print this hunk again",
    "?": "print help",
}


def show_list(args: Namespace, console: Console) -> int:
    with context.open_workspace(console) as workspace:
        hunks = workspace.list_hunks(args.entry, args.rest)
    if console.wants_json:
        console.json({"hunks": hunks})
    else:
        console.page(line for hunk in hunks for line in _listed(console, hunk))
    return DONE


def _listed(console: Console, hunk: api.Hunk) -> Iterator[str]:
    remarks = [STATUSES.get(hunk.status), UNSURE if hunk.unsure else None]
    if hunk.parts:
        remarks.append(f"splits into {', '.join(part.id for part in hunk.parts)}")
    name = f"{console.paint(hunk.id, 'yellow')} {console.paint(escape(hunk.path), 'bold')}"
    yield f"{name} ({'; '.join(filter(None, remarks))})" if any(remarks) else name
    yield from _lines(console, hunk)


def gist(hunk: api.Hunk) -> str:
    """Enough to tell it from the file's other hunks: where it is, and the first line that it added or else removed."""
    if hunk.summary:
        return hunk.summary
    header, *lines = hunk.text.split("\n")
    first = next(line for mark in "+-" for line in lines if line.startswith(mark))
    return f"{header} {first[0]}{first[1:].strip()}"


def _lines(console: Console, hunk: api.Hunk, fd: int = 1) -> Iterator[str]:
    if hunk.summary:
        yield escape(hunk.summary)
    for line in hunk.text.split("\n")[:-1] if hunk.old_lines or hunk.new_lines else ():
        yield console.paint("\t".join(map(escape, line.split("\t"))), _LINE_STYLES.get(line[0]), fd)


def revert_chosen(args: Namespace, console: Console) -> int:
    """No lock is held while the person thinks. The choice is merged with the files as they are at the end."""
    with context.open_workspace(console) as workspace:
        hunks = workspace.list_hunks(args.entry, args.rest)
        if not hunks:
            what = "none of these paths" if args.rest else "no file"
            raise CkptError(f"entry {args.entry} changed {what}", "'git ckpt log' shows what each entry changed")
        chosen = _Dialogue(console, workspace).choose(hunks)
        if not chosen:
            if console.wants_json:
                console.json(None)
            console.say("No hunk was chosen, so nothing was changed.")
            return DONE
        done = workspace.revert(
            args.entry,
            args.rest,
            hunks=[each.hunk.id for each in chosen],
            edited={each.hunk.id: each.edited for each in chosen if each.edited},
            dry_run=args.dry_run,
            strict=args.strict,
        )
    return report.show(console, done)


@dataclass
class _Choice:
    hunk: api.Hunk
    is_taken: bool | None = None  # None while undecided
    edited: str | None = None


class _Dialogue:
    """Answers are lines of standard input, whose end is a `q`."""

    def __init__(self, console: Console, workspace: api.Workspace) -> None:
        self._console = console
        self._workspace = workspace
        self._fd = 2 if console.wants_json else 1
        self._has_quit = False

    def choose(self, hunks: Sequence[api.Hunk]) -> list[_Choice]:
        chosen: list[_Choice] = []
        for path, of_file in groupby(hunks, key=lambda hunk: hunk.path):
            if not self._has_quit:
                self._say(escape(path), style="bold")
                choices = self._offered(list(of_file))
                self._go_through(choices)
                chosen += (each for each in choices if each.is_taken)
                self._say("")
        return chosen

    def _offered(self, hunks: Sequence[api.Hunk]) -> list[_Choice]:
        """What can still be taken back. A hunk of which only some parts can comes already split."""
        units = [
            each
            for hunk in hunks
            for each in (hunk.parts if any(part.status != "present" for part in hunk.parts) else [hunk])
        ]
        for status, why in STATUSES.items():
            if number := sum(each.status == status for each in units):
                self._say(f"{count(number, 'hunk')} not offered: {why}.", style="yellow")
        return [_Choice(each) for each in units if each.status == "present"]

    def _go_through(self, choices: list[_Choice]) -> None:
        at, shown = 0, None
        while not self._has_quit and any(each.is_taken is None for each in choices):
            hunk, keys = choices[at].hunk, _keys_at(choices, at)
            if hunk is not shown:
                self._say(*_lines(self._console, hunk, self._fd))
            unsure = f", which {UNSURE}" if hunk.unsure else ""
            what = {"lines": "hunk", "mode": "mode change"}.get(hunk.kind, "change")
            answer = self._ask(f"({at + 1}/{len(choices)}) Take back this {what}{unsure} [{','.join(keys)}]? ")
            key = answer[:1] if answer[:1] in _KEYS else answer[:1].lower()
            shown = None if key == "p" else hunk
            if key in keys:
                at = self._act(key, answer[1:].strip(), choices, at)
            elif key:
                self._say(f"'{escape(key)}' does nothing here; '?' lists the keys", style="red")

    def _act(self, key: str, argument: str, choices: list[_Choice], at: int) -> int:
        """Carries out a key, and returns the hunk to go on with."""
        choice = choices[at]
        if key == "?":
            self._say(*(f"{each} - {_KEYS[each]}" for each in _keys_at(choices, at)), style="red")
        elif key == "q":
            self._has_quit = True
        elif key in "yn":
            choice.is_taken, choice.edited = key == "y", None
        elif key in "ad":
            for each in choices[at:]:
                if each is choice or each.is_taken is None:
                    each.is_taken = key == "a"
        elif key == "s":
            choices[at : at + 1] = map(_Choice, choice.hunk.parts)
            self._say(f"Split into {len(choice.hunk.parts)} hunks.", style="bold")
        elif key == "e":
            if not (edited := self._edit(choice.hunk)):
                return at
            choice.is_taken, choice.edited = True, edited
        elif key in "g/":
            return self._go_to(argument, choices, at) if key == "g" else self._search(argument, choices, at)
        elif key in "jJkK":
            return _moves(choices, at)[key][0]
        undecided = _moves(choices, at)["j"] or _moves(choices, -1)["j"]  # after the last hunk comes the first
        return undecided[0] if undecided and key in "ynade" else at

    def _go_to(self, number: str, choices: Sequence[_Choice], at: int) -> int:
        if not number:
            for position, each in enumerate(choices, 1):
                mark = {True: "y", False: "n", None: " "}[each.is_taken]
                self._say(f"{mark} {position:2}: {escape(gist(each.hunk))[:70]}")
            number = self._ask("Go to which hunk? ", at_end="")
        if number in map(str, range(1, len(choices) + 1)):
            return int(number) - 1
        self._say(f"The hunks of this file are 1 to {len(choices)}.", style="red")
        return at

    def _search(self, pattern: str, choices: Sequence[_Choice], at: int) -> int:
        try:
            wanted = re.compile(pattern or self._ask("Search for which regular expression? ", at_end=""), re.MULTILINE)
        except re.error as error:
            self._say(f"That is no regular expression: {escape(str(error))}", style="red")
            return at
        for distance in range(1, len(choices) + 1):
            position = (at + distance) % len(choices)
            if wanted.search(choices[position].hunk.text):
                return position
        self._say("No hunk of this file matches.", style="red")
        return at

    def _edit(self, hunk: api.Hunk) -> str | None:
        try:
            return self._workspace.edit_hunk(hunk)
        except CkptError as error:
            self._console.complain(error)
            return None

    def _ask(self, question: str, at_end: str = "q") -> str:
        self._console.write(self._console.paint(question, "blue", self._fd), self._fd)
        line = b""
        try:
            line = sys.stdin.buffer.readline() if sys.stdin else b""
        finally:
            if not (line and os.isatty(0)):  # no newline was echoed, as after Ctrl-C
                self._say("")
        return os.fsdecode(line).strip() if line else at_end

    def _say(self, *lines: str, style: str | None = None) -> None:
        self._console.write("".join(f"{self._console.paint(line, style, self._fd)}\n" for line in lines), self._fd)


def _moves(choices: Sequence[_Choice], at: int) -> dict[str, list[int]]:
    """For each key that moves, the hunks that it could go to, nearest first."""
    later, earlier = list(range(at + 1, len(choices))), list(range(at - 1, -1, -1))
    return {
        "j": [position for position in later if choices[position].is_taken is None],
        "J": later,
        "k": [position for position in earlier if choices[position].is_taken is None],
        "K": earlier,
    }


def _keys_at(choices: Sequence[_Choice], at: int) -> list[str]:
    hunk, has_others = choices[at].hunk, len(choices) > 1
    needs = {**_moves(choices, at), "g": has_others, "/": has_others, "s": hunk.parts, "e": hunk.kind == "lines"}
    return [key for key in _KEYS if needs.get(key, True)]
