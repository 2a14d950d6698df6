"""What an agent's turn did in the repository's other worktrees, as a subagent with a worktree of its own does.

Each such worktree has its part of the turn under a prompt of its own, whose `home_turn` names the first.
"""

import os
import shlex
from collections.abc import Callable, Sequence
from typing import NamedTuple

from git_ckpt.journal.entries import Entry, PromptEntry
from git_ckpt.journal.journal import Journal
from git_ckpt.restore.actions import action_of
from git_ckpt.restore.goals import Goal
from git_ckpt.restore.report import Gap
from git_ckpt.store.state import State


class Part(NamedTuple):
    prompt: int
    root: str

    def gap(self, verb: str, obstacle: str = "") -> Gap:
        command = f"git -C {shlex.quote(self.root)} ckpt {verb}" + ("" if verb == "redo" else f" {self.prompt}")
        reason = f"{obstacle}; try '{command}'" if obstacle else f"'{command}' covers that"
        return Gap("worktree", None, f"the turn also changed the worktree '{self.root}': {reason}")


class WholeTurn:
    """For an undo or a redo whose caller goes on to the turn's `parts`, so that they are no gaps in its goal."""

    def __init__(self, journal: Journal, aim: Callable[[State], Goal]) -> None:
        self._journal = journal
        self._aim = aim
        self.parts: list[Part] = []

    def aim(self, current: State) -> Goal:
        goal = self._aim(current)
        find = _undone_with if goal.verb == "redo" else standing
        self.parts = find(self._journal, goal.taken_back) if goal.marks else []
        covered = [part.gap(goal.verb) for part in self.parts]
        return goal._replace(gaps=[gap for gap in goal.gaps if gap not in covered])


def standing(journal: Journal, entries: Sequence[Entry]) -> list[Part]:
    """The parts of a turn whose changes are still there. `entries` begin with its prompt, if they are a whole turn."""
    return [part for prompt, part in _parts(journal, entries) if _has_changes(journal, prompt)]


def _undone_with(journal: Journal, entries: Sequence[Entry]) -> list[Part]:
    """The parts of an undone turn that were undone along with it, or since."""
    parts = _parts(journal, entries)
    return [part for prompt, part in parts if prompt.undone and entries[0].undone and prompt.undone > entries[0].undone]


def _parts(journal: Journal, entries: Sequence[Entry]) -> list[tuple[PromptEntry, Part]]:
    """Only in worktrees that still exist."""
    if not (entries and isinstance(entries[0], PromptEntry)):
        return []
    roots = journal.roots()
    return [
        (prompt, Part(prompt.id, root))
        for prompt in journal.turns_elsewhere()
        if prompt.home_turn == entries[0].id and (root := roots.get(prompt.workspace))
        if os.path.lexists(f"{root}/.git")
    ]


def _has_changes(journal: Journal, prompt: PromptEntry) -> bool:
    entries = [entry for entry in journal.of_turn(prompt.id) if not entry.undone]
    return action_of(journal.of_workspace(prompt.workspace), entries).has_changes
