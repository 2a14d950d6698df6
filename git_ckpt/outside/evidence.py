"""What an observation proves of an entry: which changes in the workspace are its own, and which effects it has."""

import os
import re
import stat
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress

from git_ckpt import paths
from git_ckpt.journal import origins
from git_ckpt.journal.entries import HOST, GatedEntry
from git_ckpt.journal.journal import Journal
from git_ckpt.journal.outside_files import OutsideFile, Pending, Unsaved
from git_ckpt.outside.observer_log import Connection, Observation, Outcome
from git_ckpt.outside.zones import Zone, Zones

# The kinds of effect that need a connection, and those that only change files.
_NETWORK_KINDS = ("push", "publish", "forge", "http", "cloud", "cluster", "remote", "message")
_FILE_KINDS = ("outside", "install")
# Services that answer questions or take log lines, and write no file for whoever asks.
_ONLY_ANSWERS = re.compile(
    r".*:53|/dev/log|(/var)?/run/(nscd|systemd/(journal|resolve|userdb))/.*|/var/lib/sss/.*|.*/(S\.gpg-agent.*|agent\.\d+)"
)
_MOST_CONNECTIONS = 100
_MOST_BLIND_SPOTS = 10


def record(
    journal: Journal, zones: Zones, entry: GatedEntry, seen: Observation, *, is_running: bool, is_guest: bool
) -> None:
    """`seen` is all that happened under the observer since the entry began.

    `is_running` says that some of its processes still are. `is_guest` says that others' were observed with them.
    """
    is_whole = seen.observed == "full" and not _hands_work_over(seen)
    files = journal.outside_files.of_entry(entry.id)
    if is_whole and entry.ended is not None:  # whatever became of the files that it only named, it did not do that
        files = [file for file in files if file.pending <= Pending.SEEN]
        journal.outside_files.set(entry.id, files)
    if entry.role != HOST and seen.observed != "none":
        _correct_origins(journal, zones, entry, seen, files, is_whole=is_whole, is_guest=is_guest)

    effects = journal.effects.of_entry(entry.id)
    file_effects = {*entry.file_effects, *(each.rule for each in effects if is_whole and each.kind in _FILE_KINDS)}
    if seen.observed == "full" and not (is_running or seen.connections):
        for effect in effects:
            if effect.kind in _NETWORK_KINDS and not (effect.kind == "push" and _pushed_on_disk(journal, entry, files)):
                journal.effects.remove_one(effect)
    journal.update(
        entry,
        observed=seen.observed,
        blind_spots=[_storable(str(spot)) for spot in seen.blind_spots[:_MOST_BLIND_SPOTS]],
        connections=_addresses(entry.connections, seen.connections),
        file_effects=sorted(file_effects),
    )


def record_later(journal: Journal, entry: GatedEntry, seen: Observation) -> None:
    """Adds what a job did that an entry has left running."""
    if (addresses := _addresses(entry.connections, seen.connections)) != list(entry.connections):
        entry = journal.update(entry, connections=addresses)
    if entry.observed == "full" and seen.blind_spots:
        journal.update(entry, observed="some", blind_spots=[_storable(str(seen.blind_spots[0]))])


def _storable(text: str) -> str:
    return text.encode(errors="replace").decode()


def _addresses(known: Iterable[str], connections: Iterable[Connection]) -> list[str]:
    return list(dict.fromkeys([*known, *(_storable(each.address) for each in connections)]))[:_MOST_CONNECTIONS]


def _hands_work_over(seen: Observation) -> bool:
    """Whether a process that is not observed, such as a build daemon, may have worked for the command."""
    if any(each.is_local and not _ONLY_ANSWERS.fullmatch(each.address) for each in seen.connections):
        return True
    specials = (old.metadata for old in seen.old_files.values() if old.outcome is Outcome.SPECIAL)
    return any(each and stat.S_ISFIFO(each.mode) for each in specials)


def _pushed_on_disk(journal: Journal, entry: GatedEntry, files: Collection[OutsideFile]) -> bool:
    """A remote that is a directory needs no connection."""
    remotes = paths.of_git_state("refs/remotes/")
    moved_a_ref = any(path.startswith(remotes) for path in journal.changes.paths_of(entry.id))
    return moved_a_ref or any(file.unsaved is Unsaved.REPOSITORY for file in files)


def add_hard_links(journal: Journal, zones: Zones, entry: GatedEntry, existed: Callable[[bytes], bool]) -> None:
    """A workspace file that changed in place counts as an outside file too, if it has another name out there.

    So does one that was changed through such a name. That is how a restore keeps the two linked.
    """
    files = journal.outside_files.of_entry(entry.id)
    shared = {file.old.identity: file for file in files if file.old and file.old.links > 1 and file.old.hash}
    if not shared:
        return
    names = {}
    for _, _, changed in journal.changes.since(entry.before):
        for path in (zones.absolute(each) for each in changed if not paths.is_git_state(each)):
            with suppress(OSError):
                status = os.lstat(path)
                if file := shared.get((status.st_dev, status.st_ino)):
                    names[path] = file, status.st_nlink
    inside = Counter(file.path for file, _ in names.values())
    linked = [
        file._replace(path=path) for path, (file, links) in names.items() if inside[file.path] < links and existed(path)
    ]
    journal.outside_files.set(entry.id, [*(file for file in files if zones.of(file.path) is not Zone.INSIDE), *linked])


def _correct_origins(
    journal: Journal,
    zones: Zones,
    entry: GatedEntry,
    seen: Observation,
    files: Collection[OutsideFile],
    *,
    is_whole: bool,
    is_guest: bool,
) -> None:
    from git_ckpt.attribution.candidates import conduct_of

    written = set(map(zones.relative, (*seen.written, *(file.path for file in files))))
    directories: set[bytes] = set()  # a watched or skipped one changes as a whole
    for path in written:
        while (path := paths.parent(path)) and path not in directories:
            directories.add(path)
    # The observer does not tell parallel calls apart, so timing has to.
    disputed = _shared_with_parallel_calls(journal, entry) if is_guest else set()
    is_editor = conduct_of(zones.inside[0], entry).runs_editor  # its processes write what a person types

    def wrote(path: bytes) -> bool | None:
        if path in written or path in directories:
            return None if path in disputed or is_editor else True
        return False if is_whole else None

    origins.apply_observation(journal, entry, wrote)


def _shared_with_parallel_calls(journal: Journal, entry: GatedEntry) -> set[bytes]:
    shared = set()
    for _, id, changed in journal.changes.since(entry.before):
        if id != entry.id and isinstance(other := journal.get(id), GatedEntry) and other.parent == entry.parent:
            shared.update(changed)
    return shared
