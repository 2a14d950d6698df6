"""Decides which action a plain `undo` means. Where there are two readings it refuses, and names both.

The *caller* is the hooked terminal or the agent's conversation that runs the undo. A script is neither, and gets
the newest action. docs/reference/restore.md has the rules as a table.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from git_ckpt import paths
from git_ckpt.capture.recording import writes_only_our_output
from git_ckpt.errors import CkptError, NothingToUndoError, UnclearUndoError
from git_ckpt.git.branches import HEADS
from git_ckpt.git.state import STASH
from git_ckpt.journal.callers import owners_around_us
from git_ckpt.journal.entries import (
    BACKGROUND,
    FOREGROUND,
    HOST,
    OUTSIDE,
    RESTORE,
    AgentEntry,
    CommandEntry,
    Entry,
    PromptEntry,
    RestoreEntry,
    ToolEntry,
)
from git_ckpt.journal.journal import Journal
from git_ckpt.restore import bystanders, elsewhere
from git_ckpt.restore.actions import Action, action_of
from git_ckpt.restore.git_goal import TAGS, describe_ref
from git_ckpt.restore.verdict import standing_effects
from git_ckpt.store.git_state import GitState, ref_changes
from git_ckpt.store.items import Reason, Tier
from git_ckpt.store.state import State
from git_ckpt.store.store import Store

_MOST_READINGS = 4


class Caller(NamedTuple):
    name: str = ""  # of the terminal or the conversation; empty for a script
    first_entry: int = 0  # nothing older can be its own

    @property
    def is_terminal(self) -> bool:
        return self.name.startswith("terminal ")


def find_caller(journal: Journal) -> Caller:
    """The innermost hooked command or tool call that this process runs in."""
    running = [entry for entry in journal.running() if entry.hooked]
    for process in owners_around_us(running) if running else ():
        if around := [entry for entry in running if entry.owner == process]:
            # One agent process can hold several conversations.
            entry = max(around, key=lambda each: ("ckpt" in each.command, each.id))
            return Caller(_name_of(entry), journal.first_owned_by(process))
    return Caller()


def _name_of(entry: Entry) -> str:
    if isinstance(entry, AgentEntry):
        return entry.caller_name
    if isinstance(entry, RestoreEntry):
        return entry.caller
    return f"terminal {entry.owner}" if entry.hooked else ""


def can_be_undone(entry: Entry) -> bool:
    """A running entry counts, unless it was left running in the background.

    An agent reports no end for a call that was interrupted, and a line may run the undo itself. Passing over
    either would take back older work instead.
    """
    return entry.ended is not None or (entry.role == FOREGROUND and entry.kind != RESTORE)


def remaining_action(store: Store, journal: Journal, entries: Sequence[Entry]) -> Action:
    """The action of some entries, less bystanders' changes and what an earlier `undo -- PATH` has taken back."""
    action = bystanders.leave_out(store, journal, action_of(journal, entries))
    taken_back = {
        path
        for restore in journal.entries_of(RestoreEntry, after=entries[0].id)
        if restore.is_partial and not restore.undone and entries[0].id in restore.taken_back
        for path in (
            *journal.changes.paths_of(restore.id),
            *(each.path for each in journal.outside_files.changed_by(restore.id)),
        )
    }
    if taken_back:
        action = action.limited_to(lambda path: path not in taken_back)
        action.is_whole = True
    return action


class Picker:
    """Serves one undo. With `is_wanted`, only the changes to those paths count."""

    def __init__(
        self, store: Store, journal: Journal, current: State, is_wanted: Callable[[bytes], bool] | None, *, unsure: bool
    ) -> None:
        self._store = store
        self._journal = journal
        self._current = current
        self._is_wanted = is_wanted
        self._takes_unsure = unsure

    def pick(self, caller: Caller) -> Action:
        actions = self._actions()
        chosen = self._for_caller(caller, actions) if caller.name else self._for_script(actions)
        if self._holds_only_edits(chosen):
            earlier = next(
                (each for each in actions if self._is_finished(each) and not self._holds_only_edits(each)), None
            )
            raise UnclearUndoError(
                f"the last change may be your own edit, so nothing was changed: {self._describe(chosen)}",
                [each.first.id for each in (chosen, earlier) if each],
                f"'git ckpt undo --unsure' or 'git ckpt undo {chosen.first.id}' takes it back: "
                + paths.listed(chosen.unsure_paths),
                *([self._reading(earlier)] if earlier else []),
            )
        return chosen

    def _for_script(self, actions: Iterator[Action]) -> Action:
        outside = []
        for action in actions:
            if action.first.kind == OUTSIDE:
                outside.append(action)
            elif all(map(can_be_undone, action.entries)):
                return action
        raise self._nothing(outside)

    def _for_caller(self, caller: Caller, actions: Iterator[Action]) -> Action:
        newer: list[Action] = []  # other people's, newest first
        for action in actions:
            if self._belongs_to(caller, action):
                return self._own_or_later(action, newer)
            newer.append(action)
            if action.last.id < caller.first_entry and any(map(self._is_finished, newer)):
                break

        # The caller has no change of its own.
        for position, action in enumerate(newer):
            if self._is_finished(action):
                rivals = [each for each in newer[:position] if self._is_rival(each, action)]
                rivals = [each for each in rivals if not self._is_surely_at_work(each)]
                if rivals:
                    raise self._two_readings([*rivals, action])
                return action
        raise self._nothing(newer)

    def _own_or_later(self, own: Action, newer: Sequence[Action]) -> Action:
        # A server's last write says nothing about when its person last acted.
        later = [each for each in newer if own.last.role == BACKGROUND or _last_change(each) >= _last_change(own)]
        rivals = [each for each in later if self._is_rival(each, own)]
        if not rivals:
            return own
        newest = rivals[0]
        if isinstance(newest.first, AgentEntry) and self._is_finished(newest) and self._began_after(newest, own):
            return newest
        raise self._two_readings([*rivals[: _MOST_READINGS - 1], own])

    def _is_rival(self, action: Action, older: Action) -> bool:
        """Whether `action` could be the accident, although the caller would otherwise get `older`."""
        if self._is_finished(action):
            return not self._holds_only_edits(action)
        if isinstance(action.first, AgentEntry):
            # A person who sees a turn go wrong may well type the undo before it ends.
            return self._began_after(action, older)
        return bool(self._deletions(action))

    def _is_surely_at_work(self, unfinished: Action) -> bool:
        """With some agents, a turn that was interrupted looks the same as one that goes on."""
        prompt = self._journal.get(unfinished.first.turn)
        return isinstance(prompt, PromptEntry) and not prompt.may_end_unheard

    def _began_after(self, turn: Action, other: Action) -> bool:
        start = turn.first.turn or turn.first.id
        return start > other.last.id and start > self._journal.moment_after(other.last).entry

    def _actions(self) -> Iterator[Action]:
        """Newest first: the actions that are not undone, and did something that a person could regret."""
        passed_over, seen_turns = self._journal.passed_over(), set()
        for entry in self._journal.undoable_entries():
            is_undo = isinstance(entry, RestoreEntry) and (entry.is_undo_or_redo or entry.verb == "recover")
            is_us = entry.ended is None and (entry.kind == RESTORE or writes_only_our_output(entry.command))
            if is_undo or is_us or entry.id in passed_over or (entry.turn and entry.turn in seen_turns):
                continue
            seen_turns.add(entry.turn)
            turn = self._journal.of_turn(entry.turn) if entry.turn else [entry]
            entries = [each for each in turn if not each.undone and (each.id == entry.id or can_be_undone(each))]
            action = remaining_action(self._store, self._journal, entries)
            if self._takes_unsure:
                action = action.including_unsure()
            if self._is_wanted:
                action = action.limited_to(self._is_wanted)
            if self._counts(action):
                yield action

    def _counts(self, action: Action) -> bool:
        if action.first.kind == OUTSIDE:
            return bool(self._deletions(action))
        if action.first.role == HOST and action.outside:  # what an observed agent does between its calls
            return False
        if action.unsure or (action.has_changes and not self._only_served(action)):
            return True
        return not self._is_wanted and (
            self._has_effects(action)
            or bool(lost_paths(self._store, self._journal, action))
            or self._may_have_unseen_changes(action)
            or bool(elsewhere.standing(self._journal, action.entries))
        )

    def _may_have_unseen_changes(self, action: Action) -> bool:
        """A command that overtook the checkpoint before it may have deleted what no checkpoint ever held."""
        before = self._journal.checkpoints.get(action.first.before) if action.first.missed else None
        return bool(before and before.state and self._store.state(before).unsettled)

    def _only_served(self, action: Action) -> bool:
        is_left_running = action.last.role == BACKGROUND
        is_quiet = isinstance(action.first, CommandEntry) and all(map(_is_log_or_cache, action.paths))
        if not (is_left_running or is_quiet) or action.outside or self._is_wanted:
            return False
        from git_ckpt.attribution import candidates

        if is_left_running:
            return candidates.only_served(self._store, self._journal, action.last, action.steps)
        # A person tries the server, sees the damage, stops it and types the undo.
        conduct = candidates.conduct_of(self._store.repo.root, action.first)
        return conduct.is_endless and not any(path in conduct.targets for path in action.paths)

    def _has_effects(self, action: Action) -> bool:
        finished = {entry.id for entry in action.entries if entry.ended is not None or isinstance(entry, ToolEntry)}
        effects = standing_effects(self._store, self._journal, self._journal.moment_before(action.first))
        return any(effect.entry in finished for effect in effects)

    def _holds_only_edits(self, action: Action) -> bool:
        return bool(action.unsure) and not action.has_changes

    def _belongs_to(self, caller: Caller, action: Action) -> bool:
        """What a terminal ran through `git ckpt run`, or in a nested shell, is its own too. An agent's turn is not."""
        if not all(map(can_be_undone, action.entries)):
            return False
        entry: Entry | None = action.first
        while entry and _name_of(entry) != caller.name:
            entry = None if isinstance(entry, AgentEntry) else self._journal.get(entry.parent)
        return entry is not None

    def _is_finished(self, action: Action) -> bool:
        """For a command, a turn or a restore. An outside change is never taken back unless it is named."""
        if action.first.kind == OUTSIDE:
            return False
        prompt = self._journal.get(action.first.turn)
        if isinstance(prompt, PromptEntry) and prompt.home_turn:  # only that worktree hears the turn stop
            prompt = self._journal.get(prompt.home_turn)
        if not isinstance(prompt, PromptEntry):
            return all(entry.ended is not None for entry in action.entries)
        if (prompt.transcript and prompt.transcript.stopped) or not self._store.presence.is_alive(prompt.owner):
            return True
        later = self._journal.of_workspace(prompt.workspace).entries_of(PromptEntry, after=prompt.id)
        return any(_name_of(each) == _name_of(prompt) for each in later)

    def _deletions(self, action: Action) -> list[str]:
        """What an action deleted that is still gone, and that no watcher would delete: a file, a branch, a stash."""
        deleted, manifests = [], self._store.manifests
        for checkpoint, changed in action.including_unsure().steps.items():
            if not (states := states_around(self._store, self._journal, checkpoint)):
                continue
            before, after = states
            differences = manifests.changes(before.manifest, after.manifest)
            renamed = {new.hash for _, old, new in differences if new and not old and new.size}
            for path, old, new in differences:
                if old and not new and path in changed and old.hash not in renamed and not old.is_directory:
                    parent = manifests.nearest(after.manifest, path)[1]
                    if parent.tier == Tier.GIT and not manifests.lookup(self._current.manifest, path):
                        deleted.append(paths.quoted(path))
            if before.git and after.git and before.git != after.git:
                was, now = GitState.load(self._store.vault, before.git), GitState.load(self._store.vault, after.git)
                gone = [name for name, _, new in ref_changes(self._store.vault, was, now) if not new]
                names = [name for name in gone if name.startswith((HEADS, TAGS))]
                deleted += [describe_ref(name) for name in names if paths.of_git_state(name) in changed]
                if len(now.stash) < len(was.stash) and paths.of_git_state(STASH) in changed:
                    deleted.append("a stash")
        return deleted

    def _describe(self, action: Action) -> str:
        first = action.first
        if first.kind == OUTSIDE or (isinstance(first, CommandEntry) and first.ended is None):
            deleted = self._deletions(action)
            more = f" and {len(deleted) - 1:,} more" if deleted[1:] else ""
            if deleted and first.kind == OUTSIDE:
                return f"the deletion of {deleted[0]}{more}, which no recorded command made"
            if deleted:
                return (
                    f"the deletion of {deleted[0]}{more}, with all else that changed during `{_short(first.command)}`"
                )
        if isinstance(first, AgentEntry):
            state = "" if self._is_finished(action) else ", which has not finished"
            return f'{first.agent}\'s turn "{_short(first.prompt or first.command)}"{state}'
        return f"`{_short(first.command)}`"

    def _reading(self, action: Action) -> str:
        return f"'git ckpt undo {action.first.id}' takes back {self._describe(action)}"

    def _two_readings(self, actions: Sequence[Action]) -> UnclearUndoError:
        message = "more than one change could be meant, so nothing was changed"
        return UnclearUndoError(message, [action.first.id for action in actions], *map(self._reading, actions))

    def _nothing(self, others: Sequence[Action]) -> CkptError:
        what = "these paths" if self._is_wanted else "anything"
        finished = "finished " if any(action.first.kind != OUTSIDE for action in others) else "recorded "
        return NothingToUndoError(
            f"nothing to undo: no {finished}command, agent turn or restore has changed {what}",
            *map(self._reading, others[:_MOST_READINGS]),
            "'git ckpt log' shows what was recorded; 'git ckpt restore CKPT' also takes back outside changes",
        )


def _is_log_or_cache(path: bytes) -> bool:
    return paths.is_log(path) or paths.is_in_tool_cache(path)


def _last_change(action: Action) -> int:
    """The checkpoint that found its last change, or that it ended at."""
    return max((*action.steps, *action.unsure), default=action.last.after or action.last.before or 0)


def _short(text: str) -> str:
    line = text.strip().partition("\n")[0]
    return line if len(line) <= 60 else f"{line[:57]}..."


def states_around(store: Store, journal: Journal, id: int) -> tuple[State, State] | None:
    """The state before a checkpoint, and its own. None if either has expired."""
    checkpoint = journal.checkpoints.get(id)
    previous = journal.checkpoints.get(checkpoint.previous) if checkpoint else None
    if checkpoint and checkpoint.state and previous and previous.state:
        return store.state(previous), store.state(checkpoint)
    return None


def lost_paths(store: Store, journal: Journal, action: Action) -> dict[bytes, int]:
    """The skipped paths that an action deleted, such as cargo's `target`, each with the reason that it was skipped."""
    lost = {}
    for entry in action.entries:
        before, after = journal.checkpoints.get(entry.before), journal.checkpoints.get(entry.after)
        if entry.kind == RESTORE or not (before and before.state and after and after.state) or before == after:
            continue
        for path, old, new in store.manifests.diff(store.state(before).manifest, store.state(after).manifest):
            if old and not new and old.is_skipped and old.reason in (Reason.CACHE, Reason.SKIP_PATTERN):
                lost[path] = old.reason
    return lost
