"""Works out which entry wrote each line of a file, by replaying its versions from the oldest."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from git_ckpt import paths
from git_ckpt.journal.changes import Changes
from git_ckpt.journal.entries import HOST, Entry, RestoreEntry
from git_ckpt.journal.journal import Journal
from git_ckpt.review import contents, lines
from git_ckpt.review.lines import Compared
from git_ckpt.review.versions import Version
from git_ckpt.store.store import Store

# The git commands that put into a file what was written elsewhere, or earlier.
_MOVES_CONTENT = re.compile(
    r"\bgit\s+(?:-\S+\s+(?:[^-\s]\S*\s+)?)*"
    r"(?:checkout|switch|restore|reset|stash|merge|rebase|cherry-pick|revert|pull)\b"
)


class Origin(NamedTuple):
    """Where some lines come from."""

    entries: tuple[int, ...] = ()  # those that may have written them
    # If versions are missing: the first and the last entry that it can have been. None stands for before the journal.
    range: tuple[int | None, int] | None = None
    may_be_older: bool = False  # they were there in the oldest version, or git brought them in
    is_unrecorded: bool = False  # no checkpoint has them yet
    first_position: int | None = None  # of one line, in the oldest version


OLDER = Origin(may_be_older=True)


class Step(NamedTuple):
    """What led from one version to the next."""

    origin: Origin
    restore: RestoreEntry | None = None
    is_git_move: bool = False  # a checkout, a `stash pop` or the like

    @property
    def may_bring_back(self) -> bool:
        return bool(self.restore or self.is_git_move)


class _Replay:
    """A file's lines with their origins, as one version follows another."""

    def __init__(self, compared: Compared) -> None:
        self._compared = compared
        self._lines: list[bytes] = []
        self.origins: list[Origin] = []
        # For a line's text, oldest first: the step that deleted such a line, and the origin that it had.
        self._deleted: dict[bytes, list[tuple[Step, Origin]]] = defaultdict(list)

    def advance(self, content: bytes, step: Step, known: list[Origin] | None = None) -> None:
        """Goes on to the next version. `known` are its origins, if the step only went back to an earlier one."""
        new = lines.split(content)
        if self._compared:
            new = list(map(self._compared, new))
        origins = [step.origin] * len(new)
        deleted: list[int] = []
        added = []
        old_done = new_done = 0
        for i, j, size in [*lines.common(self._lines, new), (len(self._lines), len(new), 0)]:
            origins[j : j + size] = self.origins[i : i + size]
            deleted += range(old_done, i)
            added.append(range(new_done, j))
            old_done, new_done = i + size, j + size
        for position in reversed(deleted):  # so that equal lines come back in their order
            self._deleted[self._lines[position]].append((step, self.origins[position]))
        for hunk in added if step.may_bring_back else ():
            # git also brings in new code, whose blank lines and braces only look like some that were deleted.
            if step.restore or all(self._deleted.get(new[position]) for position in hunk):
                for position in hunk:
                    origins[position] = self._bring_back(new[position], step) or step.origin
        self._lines, self.origins = new, known or origins

    def _bring_back(self, line: bytes, step: Step) -> Origin | None:
        """The origin of a deleted line: one that the entries being undone had deleted, or else the last."""
        if not (deletions := self._deleted.get(line)):
            return None
        undone = set(step.restore.taken_back if step.restore and step.restore.verb != "redo" else ())
        newest_first = reversed(range(len(deletions))) if undone else ()
        at = next((at for at in newest_first if undone.intersection(deletions[at][0].origin.entries)), -1)
        return deletions.pop(at)[1]


def origins(
    store: Store, journal: Journal, versions: Sequence[Version], content: bytes, compared: Compared = None
) -> list[Origin]:
    """The origin of each line of `content`, which is the last of the versions, or what has become of it since."""
    changed = list(_changed(versions))
    steps = [_step(journal, old, new, new.changes) for old, new in changed]
    returned_to = {_hash(new) for (_, new), step in zip(changed, steps, strict=True) if step.may_bring_back}
    file = _Replay(compared)
    seen: dict[bytes, list[Origin]] = {}
    unread: list[tuple[Version | None, Version]] = []  # since the last version that could be read
    texts = contents.read_each(store.blobs, [new.item for _, new in changed])
    for done, ((old, new), step, text) in enumerate(zip(changed, steps, texts, strict=True)):
        store.progress("Comparing versions", done, len(changed))
        if text is None:
            unread.append((old, new))
            continue
        if unread:
            step = _step_over(journal, [*unread, (old, new)])
            unread.clear()
        file.advance(text, step, seen.get(_hash(new)) if step.may_bring_back else None)
        if old is None and step.origin == OLDER:
            file.origins = [OLDER._replace(first_position=at) for at in range(len(file.origins))]
        if _hash(new) in returned_to:
            seen[_hash(new)] = file.origins
    if unread:
        file.advance(content, _step_over(journal, unread))
    else:
        running = tuple(entry.id for entry in journal.running() if entry.role != HOST)
        file.advance(content, Step(Origin(running, is_unrecorded=True) if versions else OLDER))
    return file.origins


def _hash(version: Version) -> bytes:
    return version.item.hash if version.item else b""


def _changed(versions: Sequence[Version]) -> Iterator[tuple[Version | None, Version]]:
    """The oldest version, and each that may differ from the one before, with that one."""
    for old, new in zip((None, *versions), versions, strict=False):
        if old is None or _hash(old) != _hash(new) or any(each.item and not each.item.is_stored for each in (old, new)):
            yield old, new


def _step_over(journal: Journal, pairs: Sequence[tuple[Version | None, Version]]) -> Step:
    """One step in place of several, whose versions cannot be read."""
    changes = [each for _, version in pairs for each in version.changes]
    step = _step(journal, pairs[0][0], pairs[-1][1], changes)
    if step.origin.range or step.origin == OLDER:
        return step
    return Step(Origin(step.origin.entries, (step.origin.entries[0], step.origin.entries[-1])))


def _step(journal: Journal, old: Version | None, new: Version, changes: Sequence[Changes]) -> Step:
    ids = tuple(sorted({each.entry for each in changes}))
    if old is None:
        if not (ids or journal.forgotten_before()):
            return Step(OLDER)
        return Step(Origin(ids, (None, max((*ids, _last_entry_in(journal, new)))), may_be_older=True))
    is_whole = new.checkpoint.previous == old.checkpoint.id or old.checkpoint.time > journal.forgotten_before()
    if not (ids and is_whole):  # the journal does not have every entry that changed the file
        first, last = journal.last_ended_at(old.checkpoint.id) + 1, _last_entry_in(journal, new)
        return Step(Origin(ids, (min((first, *ids)), max((first, last, *ids)))))
    if len(ids) > 1 and len({each.checkpoint for each in changes}) > 1:
        return Step(Origin(ids, (ids[0], ids[-1])))
    entries = journal.get_many(ids).values()
    is_git_move = any(_moves_content(entry, changes) for entry in entries)
    restore = next((entry for entry in entries if isinstance(entry, RestoreEntry)), None)
    return Step(Origin(ids, may_be_older=is_git_move), restore, is_git_move)


def _last_entry_in(journal: Journal, version: Version) -> int:
    return journal.moment_of(version.checkpoint).entry


def _moves_content(entry: Entry, changes: Collection[Changes]) -> bool:
    """A command says so. An outside change that came with a move of HEAD or the stash is taken for one."""
    if entry.command:
        return _MOVES_CONTENT.search(entry.command) is not None
    return any(path in each.paths for each in changes for path in (paths.HEAD, paths.of_git_state("refs/stash")))
