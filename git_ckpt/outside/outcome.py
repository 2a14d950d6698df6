"""Works out what became of an entry's outside files, and which effects it therefore has.

The files get here in two ways, which differ only in how their old content was saved: see `named` and `observed`.
"""

import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from git_ckpt import paths
from git_ckpt.journal.entries import Effect, GatedEntry
from git_ckpt.journal.journal import Journal
from git_ckpt.journal.outside_files import OutsideFile, Pending, Unsaved, Version
from git_ckpt.journal.redact import PRIVATE, redact
from git_ckpt.outside import named, versions
from git_ckpt.outside.zones import Zone, Zones
from git_ckpt.store.vault import Vault

WRITE, DELETE = FILE_RULES = ("outside-write", "outside-delete")
_REASONS = {WRITE: "writes outside the workspace", DELETE: "deletes outside the workspace"}
_MOST_SHOWN = 5
_RACY_NS = 2 * 10**9  # a file that had changed this recently can change again and keep its times
_NAMED_AS_ONE = (Unsaved.REPOSITORY, Unsaved.AGENT_STATE, Unsaved.RUNNING_AGENT)

Files = dict[bytes, OutsideFile]


def compare(zones: Zones, entry: GatedEntry, files: Iterable[OutsideFile], most: int) -> list[OutsideFile]:
    """Compares each pending file with what is there now, reading at most `most` bytes.

    Of an entry that has ended, only the files that it changed are returned, and none is pending any more.
    """
    by_path = {file.path: file for file in files}
    for top in [file for file in by_path.values() if file.pending == Pending.NAMED_TREE]:
        _add_created(zones, by_path, top)
    pending = [file for file in by_path.values() if file.pending]
    for file in sorted(pending, key=lambda each: each.old is None):  # what was lost matters more than what was made
        by_path[file.path] = file = _compared(file, entry, most)
        most -= file.new.size if file.new and file.new.hash and file.is_changed else 0
    changed = {path: file for path, file in by_path.items() if file.is_changed}
    by_path.update(_moved_with_unsaved(changed))
    for path in _incidental(zones, changed):
        by_path[path] = by_path[path]._replace(is_changed=False)
    if entry.ended is None:
        return list(by_path.values())
    return _folded(zones, (file._replace(pending=Pending.NO) for file in by_path.values() if file.is_changed))


def not_compared(files: Iterable[OutsideFile]) -> list[OutsideFile]:
    """For another host's entry. We cannot see its files, so any that existed may have changed."""
    return [
        file._replace(unsaved=file.unsaved or Unsaved.SIDE_GONE, pending=Pending.NO, is_changed=True)
        for file in files
        if file.old
    ]


def _add_created(zones: Zones, files: Files, top: OutsideFile) -> None:
    with suppress(OSError):  # then comparing the directory itself fails too
        if not versions.is_directory(versions.look(top.path)):
            return
    found = named.below(zones, top.path, 2 * named.MOST_FILES)
    if found is None:
        files[top.path] = top._replace(unsaved=Unsaved.OVER_BUDGET, is_changed=True)
    for path in found or ():
        zone = zones.of(path)
        files.setdefault(
            path, OutsideFile(path, None, None, zone if isinstance(zone, Unsaved) else None, Pending.NAMED)
        )


def _compared(file: OutsideFile, entry: GatedEntry, most: int) -> OutsideFile:
    old, unsaved = file.old, file.unsaved
    try:
        new = versions.look(file.path)
    except OSError:
        return file._replace(new=old, unsaved=unsaved or Unsaved.UNREADABLE, is_changed=True)
    if old and new and old.signature == new.signature and old.ctime_ns < entry.began * 1e9 - _RACY_NS:
        new = old
    elif new and not unsaved:
        new, unsaved = _hashed(file.path, new, most)
    is_changed = not versions.is_same(old, new)
    if unsaved is Unsaved.OVER_BUDGET and versions.is_directory(new):
        is_changed = True  # too much is below it to tell
    if unsaved in (Unsaved.SPECIAL, Unsaved.OPENED) and file.pending == Pending.SEEN and old and new:
        is_changed = True  # writing to it leaves no trace in its status
        if (old.identity, old.mode) == (new.identity, new.mode) and (stat.S_ISCHR(new.mode) or stat.S_ISFIFO(new.mode)):
            unsaved = Unsaved.OPENED
    return file._replace(new=new, unsaved=unsaved, is_changed=is_changed)


def _hashed(path: bytes, version: Version, most: int) -> tuple[Version, Unsaved | None]:
    if versions.is_special(version):
        return version, Unsaved.SPECIAL
    if versions.has_content(version) and version.size > most:
        return version, Unsaved.OVER_BUDGET
    try:
        return versions.hashed(path, version), None
    except OSError:
        return version, Unsaved.UNREADABLE


def _moved_with_unsaved(changed: Files) -> Files:
    """What cannot be put back at its old name must stay at its new one, and so must a directory that moved with it."""
    lost = {path for path, file in changed.items() if file.unsaved and file.old and not file.is_harmless}
    if not lost:
        return {}
    holders = lost.union(*map(paths.ancestors, lost))
    sources = {
        mark: file.path
        for file in map(changed.__getitem__, holders & changed.keys())
        if file.old and not (file.new and file.new.identity == file.old.identity)
        for mark in _marks(file.old)
    }
    tops: set[bytes] = set()
    for path, file in changed.items():
        for mark in _marks(file.new) if file.new else ():
            if mark in sources and sources[mark] != path:
                tops.update((path, sources[mark]))
    return {
        path: file._replace(unsaved=Unsaved.MOVED)
        for path, file in changed.items()
        if not file.unsaved and not tops.isdisjoint((path, *paths.ancestors(path)))
    }


def _marks(version: Version) -> tuple[object, ...]:
    """What a file keeps when it is moved: within a file system, and to another."""
    return version.identity, (version.mode, version.mtime_ns, 0 if versions.is_directory(version) else version.size)


def _incidental(zones: Zones, changed: Files) -> list[bytes]:
    """A new worktree of this repository, which git state accounts for, and new parents of places such as caches."""
    created = {path: file.new for path, file in changed.items() if file.new and not file.old}
    worktrees = {paths.parent(path) for path in created if path.endswith(b"/.git") and _is_our_worktree(zones, path)}
    parents = {parent for prefix in zones.prefixes for parent in paths.ancestors(paths.as_bytes(prefix))}
    return [
        path
        for path, new in created.items()
        if (path in parents and versions.is_directory(new))
        or (worktrees and not worktrees.isdisjoint((path, *paths.ancestors(path))))
    ]


def _is_our_worktree(zones: Zones, dot_git: bytes) -> bool:
    with suppress(OSError):
        if (version := versions.look(dot_git)) and stat.S_ISREG(version.mode):
            return zones.of(_git_dir_of(dot_git, next(versions.content(dot_git, version), b""))) is Zone.INSIDE
    return False


def _git_dir_of(dot_git: bytes, content: bytes) -> bytes:
    target = content.removeprefix(b"gitdir: ").partition(b"\0")[0].strip()
    return os.path.realpath(os.path.join(paths.parent(dot_git), target))


def without_dead_pointers(
    vault: Vault, zones: Zones, files: Iterable[OutsideFile], *, is_registered_again: bool
) -> Iterator[OutsideFile]:
    """The `.git` file of a removed worktree of ours is no use, since the directory that it names is gone.

    If undo registers that worktree again, it gets a new one. Otherwise this one is a gap.
    """
    for file in files:
        old = file.old if file.path.endswith(b"/.git") and not (file.new or file.unsaved) else None
        if old and stat.S_ISREG(old.mode) and vault.has(hash := bytes.fromhex(old.hash)):
            git_dir = _git_dir_of(file.path, next(vault.chunks(hash), b""))
            if zones.of(git_dir) is Zone.INSIDE and not os.path.exists(git_dir):
                if is_registered_again:
                    continue
                file = file.without_content(Unsaved.UNREGISTERED)
        yield file


def _folded(zones: Zones, files: Iterable[OutsideFile]) -> list[OutsideFile]:
    """A git directory or an agent's state is named once, and not for each file in it."""
    folded: Files = {}
    for file in sorted(files, key=lambda each: each.path):
        top = file.path
        if file.unsaved in _NAMED_AS_ONE:
            if any(each in folded and folded[each].unsaved is file.unsaved for each in paths.ancestors(file.path)):
                continue
            if isinstance(zones.of(file.path), Unsaved):  # a bare repository is not recognised once it is gone
                top = zones.top_of(file.path)
        either = file.old or file.new
        named_top = folded.get(top, file._replace(path=top, old=either, new=either))
        folded[top] = file if top == file.path else named_top._replace(unsaved=file.unsaved)
    return list(folded.values())


def record_effects(
    journal: Journal, zones: Zones, entry: GatedEntry, files: Sequence[OutsideFile], patterns: Sequence[str]
) -> None:
    """Brings the effects that were guessed from the line into step with what changed. `patterns` are for masking."""
    changed = [file for file in files if file.is_changed and not file.is_harmless]
    twins = {file.old.identity for file in changed if file.old and zones.of(file.path) is not Zone.INSIDE}
    changed = [
        file
        for file in changed
        if zones.of(file.path) is not Zone.INSIDE or not (file.old and file.old.identity in twins)
    ]
    known = list(journal.effects.of_entry(entry.id))
    has_done_nothing = not changed and not entry.named_paths  # an edit tool says so itself, if it has written nothing
    for effect in known if entry.ended is not None else ():
        is_restated = entry.observed in ("full", "some") and effect.rule in FILE_RULES
        if effect.rule in entry.file_effects and (is_restated or has_done_nothing):
            journal.effects.remove_one(effect)
    guessed = {effect.rule for effect in journal.effects.of_entry(entry.id)}.intersection(FILE_RULES)
    if guessed and not entry.observed:
        return
    added = []
    for rule in set(FILE_RULES) - guessed:
        if concerned := [file.path for file in changed if (file.new is None) == (rule == DELETE)]:
            details = "" if entry.command == PRIVATE else f": {_listed(zones, concerned, patterns)}"
            journal.effects.add(Effect(entry.id, "outside", rule, _REASONS[rule] + details))
            added.append(rule)
    if not set(added) <= set(entry.file_effects):
        journal.update(entry, file_effects=sorted({*entry.file_effects, *added}))


def _listed(zones: Zones, concerned: Sequence[bytes], patterns: Sequence[str]) -> str:
    """Only the topmost paths: a directory that was made or removed stands for what is in it."""
    every = set(concerned)
    tops = sorted(path for path in every if paths.parent(path) not in every)
    shown = ", ".join(redact(zones.shown(path), patterns)[:200] for path in tops[:_MOST_SHOWN])
    more = f" and {len(tops) - _MOST_SHOWN:,} more" if tops[_MOST_SHOWN:] else ""
    return (shown + more).encode(errors="replace").decode()
