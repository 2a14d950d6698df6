"""An action is what one undo takes back: a command, an agent's turn, a restore or an outside change.

The journal lists every entry that may have made a change. This module decides which changes are the action's own.
"""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from git_ckpt import paths
from git_ckpt.journal.entries import BACKGROUND, CommandEntry, Entry, GatedEntry, OutsideEntry, RestoreEntry, ToolEntry
from git_ckpt.journal.journal import Journal
from git_ckpt.journal.outside_files import History
from git_ckpt.restore.git_goal import REMOTES

Steps = dict[int, set[bytes]]  # for each checkpoint, some of the paths that it found changed

_REMOTE_TRACKING = paths.of_git_state(REMOTES)
_TALKS_TO_REMOTE = re.compile(r"\b(?:fetch|pull|push|remote (?:update|prune))\b")
_EDITS_REFS = re.compile(r"\bgit\b.*\b(?:branch|update-ref|symbolic-ref|remote)\b")


@dataclass
class Action:
    entries: Sequence[Entry]  # oldest first
    steps: Steps = field(default_factory=lambda: defaultdict(set))  # its own changes
    unsure: Steps = field(default_factory=lambda: defaultdict(set))  # changes that may be a person's edits
    others: set[bytes] = field(default_factory=set)  # paths that something else changed while it ran
    is_whole: bool = True  # False if only some of its paths were asked for
    takes_unsure: bool = False  # `steps` hold its unsure changes too
    outside: dict[bytes, History] = field(default_factory=dict)  # its changes to files outside the workspace

    @property
    def first(self) -> Entry:
        return self.entries[0]

    @property
    def last(self) -> Entry:
        return self.entries[-1]

    @property
    def paths(self) -> set[bytes]:
        return set().union(*self.steps.values())

    @property
    def unsure_paths(self) -> set[bytes]:
        return set().union(*self.unsure.values())

    @property
    def put_states_back(self) -> bool:
        return any(isinstance(entry, RestoreEntry) and entry.put_back for entry in self.entries)

    @property
    def saved_outside_files(self) -> bool:
        return any(not file.unsaved for history in self.outside.values() for _, file in history)

    @property
    def has_changes(self) -> bool:
        """Whether it changed anything that a person would mean to undo.

        Remote-tracking refs count only if a line edited them by hand. Otherwise a fetch or a push has moved them.
        """
        if self.put_states_back or self.saved_outside_files:
            return True
        if any(not path.startswith(_REMOTE_TRACKING) for path in self.paths):
            return True
        lines = [entry.command for entry in self.entries]
        return bool(self.paths) and any(
            _EDITS_REFS.search(line) and not _TALKS_TO_REMOTE.search(line) for line in lines
        )

    def including_unsure(self) -> "Action":
        steps: Steps = defaultdict(set)
        for checkpoint, changed in (*self.steps.items(), *self.unsure.items()):
            steps[checkpoint] |= changed
        return replace(self, steps=steps, unsure={}, takes_unsure=bool(self.unsure) or self.takes_unsure)

    def doubting(self, doubted: set[bytes]) -> "Action":
        """With its changes to some paths counted as unsure."""
        steps = {at: rest for at, changed in self.steps.items() if (rest := changed - doubted)}
        unsure = dict(self.unsure)
        for at, changed in self.steps.items():
            if moved := changed & doubted:
                unsure[at] = unsure.get(at, set()) | moved
        return replace(self, steps=steps, unsure=unsure)

    def limited_to(self, is_wanted: Callable[[bytes], bool]) -> "Action":
        def limited(steps: Steps) -> Steps:
            return {at: wanted for at, changed in steps.items() if (wanted := set(filter(is_wanted, changed)))}

        steps, unsure = limited(self.steps), limited(self.unsure)
        outside = {path: history for path, history in self.outside.items() if is_wanted(path)}
        is_whole = self.is_whole and (steps, unsure, outside) == (self.steps, self.unsure, self.outside)
        others = set(filter(is_wanted, self.others))
        return replace(self, steps=steps, unsure=unsure, others=others, is_whole=is_whole, outside=outside)


def action_of(journal: Journal, entries: Sequence[Entry]) -> Action:
    ids, action = {entry.id for entry in entries}, Action(entries)
    for entry in entries:
        was_refused = isinstance(entry, ToolEntry) and entry.refused  # so someone else changed what its line names
        for file in () if was_refused else journal.outside_files.changed_by(entry.id):
            action.outside[file.path] = [*action.outside.get(file.path, ()), (entry.id, file)]
        for checkpoint, _, candidates in journal.changes.of_entry(entry.id):
            own, unsure = set(candidates), set[bytes]()
            for _, id, changed in journal.changes.at(checkpoint):
                other = None if id in ids else journal.get(id)
                if isinstance(other, OutsideEntry) and other.may_be_edits:
                    unsure |= own.intersection(changed)
                elif other:
                    theirs = _paths_owned_by_other(journal, other, entry, own.intersection(changed))
                    data = set() if entry.role == BACKGROUND else databases_among(theirs)
                    own -= theirs - data
                    if data and not works_on_a_database(journal, [entry]):
                        unsure |= data
            action.others.update(set(candidates) - own - unsure)
            if unsure:
                action.unsure[checkpoint] |= unsure
            if own - unsure:
                action.steps[checkpoint] |= own - unsure
        if isinstance(entry, GatedEntry) and entry.role != BACKGROUND and entry.before != entry.after:
            meanwhile = journal.changes.between(entry.before, entry.after)
            action.others.update(path for _, id, changed in meanwhile if id not in ids for path in changed)
    return action


def databases_among(changed: Iterable[bytes]) -> set[bytes]:
    """Unlike a log, a database that a server also writes is never simply left to it: the change may be the accident."""
    return {path for path in changed if paths.is_database(paths.sqlite_unit(path)[0])}


def works_on_a_database(journal: Journal, entries: Sequence[Entry]) -> bool:
    effects = (effect for entry in entries for effect in journal.effects.of_entry(entry.id))
    return any(effect.kind in ("migration", "database") for effect in effects)


def unsure_remainder(journal: Journal, undone: Sequence[Entry]) -> Action:
    """The unsure changes of entries that have been undone, less those that some undo has taken back too."""
    action, ids = action_of(journal, undone), {entry.id for entry in undone}
    taken_back: set[bytes] = set()
    for restore in journal.entries_of(RestoreEntry, after=min(ids, default=0)) if action.unsure else ():
        if restore.took_unsure and not restore.undone and not ids.isdisjoint(restore.taken_back):
            taken_back.update(journal.changes.paths_of(restore.id))
    remainder = Action(undone, action.unsure, {}, is_whole=False, takes_unsure=True)
    return remainder.limited_to(lambda path: path not in taken_back)


def _paths_owned_by_other(journal: Journal, other: Entry, entry: Entry, disputed: set[bytes]) -> set[bytes]:
    """Disputed paths that the other command probably wrote, such as a server's log. Undo leaves them alone."""
    unnamed = {path for path in disputed if os.fsdecode(paths.split(path)[1]) not in entry.command}
    if not unnamed or entry.role == BACKGROUND:
        return unnamed
    was_left_running = isinstance(other, CommandEntry) and other.passed and other.id < entry.id
    if not was_left_running:
        return set()
    times = Counter(path for changes in journal.changes.of_entry(other.id) for path in changes.paths)
    return {path for path in unnamed if times[path] > 2}
