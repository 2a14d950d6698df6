"""Follows the observer's logs, and gives what they show to the entries that it happened in.

A log has an *owner*: the entry of `run --observe`, or of the agent's call that started the observer. Entries that
begin under the same observer are its *guests*. Whenever one of them begins or ends, the log is marked, and the stretch
since the last mark goes to the guests that were running, or else to the owner.
"""

import os
import shutil
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import partial

from git_ckpt import paths
from git_ckpt.journal.entries import HOST, Entry, GatedEntry, RestoreEntry, ToolEntry
from git_ckpt.journal.journal import Journal
from git_ckpt.journal.outside_files import OutsideFile, Pending, Unsaved, Version
from git_ckpt.outside import evidence, observer, observer_log, shell_prefix
from git_ckpt.outside.observer_log import Observation, OldFile, Outcome
from git_ckpt.outside.saver import NotSavedError, Saver
from git_ckpt.outside.zones import Zone, Zones
from git_ckpt.platform import files, observation, processes, sides
from git_ckpt.store.store import Store

_LOGS = "observer_logs"  # a fact: each log that is being followed, by its directory's name
_UNSAVED = {
    Outcome.SPECIAL: Unsaved.SPECIAL,
    Outcome.OVER_BUDGET: Unsaved.OVER_BUDGET,
    Outcome.FAILED: Unsaved.UNREADABLE,
    Outcome.PRIVATE: Unsaved.CREDENTIALS,  # if the command's environment knew of a place that ours does not
}


@dataclass
class _Log:
    owner: int
    read: int = 0  # the offset up to which its files have been given out
    starts: list[tuple[int, int]] = field(default_factory=list)  # each entry that has yet to end, with its offset


def _followed(journal: Journal) -> dict[str, _Log]:
    return {name: _Log(**each) for name, each in (journal.facts.get(_LOGS) or {}).items()}


def _remember(journal: Journal, logs: dict[str, _Log]) -> None:
    journal.facts.set(_LOGS, {name: asdict(log) for name, log in logs.items()} or None)


def is_guest(journal: Journal, entry: Entry) -> bool:
    """Whether a running entry is under an observer that was there before it."""
    return any(id == entry.id != log.owner for log in _followed(journal).values() for id, _ in log.starts)


def new_log(journal: Journal, own_dir: str, entry: Entry) -> str:
    """The directory for the log of an entry that is about to start the observer."""
    name = f"entry-{entry.id}"
    _remember(journal, {**_followed(journal), name: _Log(entry.id, starts=[(entry.id, 0)])})
    directory = os.path.join(observer.logs_in(own_dir), name)
    shutil.rmtree(directory, ignore_errors=True)  # entry numbers start again when the journal is rebuilt
    os.makedirs(directory, 0o700)
    return directory


class Logs:
    """Serves one beginning or end of an entry, inside its transaction. The zones are only worked out if needed."""

    def __init__(self, store: Store, journal: Journal, own_dir: str, saver: Saver, zones: Callable[[], Zones]) -> None:
        self._store = store
        self._journal = journal
        self._directory = observer.logs_in(own_dir)
        self._saver = saver
        self._zones = zones
        self._logs = _followed(journal)
        self.concluded: set[int] = set()  # the entries whose effects may have to change

    def catch_up(self, entry: Entry, beginning_in: int | None) -> None:
        """`entry` has just ended, or has just begun in the process `beginning_in`."""
        for name, call in shell_prefix.claim_logs(self._journal, self._directory, self._logs.keys()).items():
            self._logs[name] = _Log(call, starts=[(call, 0)])
        for name, log in list(self._logs.items()):
            if not (side := self._side_of(log)).has_our_files:  # only that side can read the paths in it
                if not self._store.presence.is_present(side):
                    del self._logs[name]
                continue
            self._follow(os.path.join(self._directory, name), log, entry, beginning_in if side.has_our_pids else None)
            if not log.starts and not self._is_in_use(name):
                del self._logs[name]
        _remember(self._journal, self._logs)
        self._store.after_commit.append(partial(self._remove, self._unwanted()))

    def _side_of(self, log: _Log) -> sides.Side:
        owner = self._journal.get(log.owner)
        return sides.of_owner(owner.owner if owner else "")

    def _may_have_processes(self, path: str, log: _Log, since: float = 0) -> bool:
        return not self._side_of(log).has_our_pids or _has_processes(path, since)

    def _follow(self, path: str, log: _Log, entry: Entry, beginning_in: int | None) -> None:
        members = [(each, start) for id, start in log.starts if isinstance(each := self._journal.get(id), GatedEntry)]
        is_restore = isinstance(entry, RestoreEntry)
        is_joining = bool(beginning_in and _may_join(entry) and _is_under(path, beginning_in))
        has_boundary = is_joining or is_restore or any(each.ended is not None for each, _ in members)
        if members and not has_boundary:
            return
        stretch = observer_log.read(path, log.read, observer_log.mark(path) if has_boundary else None)
        self._give_out(stretch, log, [each for each, _ in members])
        began_at, log.read = log.read, stretch.end
        log.starts = [(each.id, start) for each, start in members if each.ended is None]
        if is_joining:
            log.starts.append((entry.id, stretch.end))
        if not members and (owner := self._journal.get(log.owner)) and isinstance(owner, GatedEntry):
            evidence.record_later(self._journal, owner, stretch)
        for member, start in members:
            if member.ended is not None or is_restore:
                seen = stretch if start == began_at else observer_log.read(path, start, stretch.end)
                has_ended = member.ended is not None
                is_running = not has_ended or (seen.is_open and self._may_have_processes(path, log, member.began))
                evidence.add_hard_links(self._journal, self._zones(), member, partial(self._existed, member))
                is_a_guest = member.id != log.owner
                evidence.record(self._journal, self._zones(), member, seen, is_running=is_running, is_guest=is_a_guest)
                self.concluded.add(member.id)

    def _give_out(self, stretch: Observation, log: _Log, members: Sequence[GatedEntry]) -> None:
        """Saves a stretch's old files in the vault, each for the entry that changed it."""
        owner = self._journal.get(log.owner)
        if not (stretch.old_files and isinstance(owner, GatedEntry)):
            return
        guests = [each for each in members if each.id != owner.id]
        candidates = sorted(guests, key=lambda each: (each.ended is not None, each.id), reverse=True) or [owner]
        held = {
            each.id: {file.path: file for file in self._journal.outside_files.of_entry(each.id)} for each in candidates
        }
        for path, old in stretch.old_files.items():
            # Of parallel calls, the one whose line names the file, or else the one that is ending.
            entry = next((each for each in candidates if path in held[each.id]), candidates[0])
            known = held[entry.id].get(path)
            if known and known.pending <= Pending.SEEN:
                held[entry.id][path] = known._replace(pending=Pending.SEEN)
            elif file := self._saved(old, entry, is_agent=bool(guests) or owner.role == HOST):
                held[entry.id][path] = known._replace(pending=Pending.SEEN) if known and file.unsaved else file
            if path in held[entry.id] and _was_changed_after(path, stretch.ended_ns):
                held[entry.id][path] = held[entry.id][path]._replace(unsaved=Unsaved.CHANGED_LATER)
        for id, its_files in held.items():
            self._journal.outside_files.set(id, its_files.values())
        saved = {old.content for old in stretch.old_files.values() if old.content}
        self._store.after_commit.append(partial(_remove_files, saved))

    def _saved(self, old: OldFile, entry: GatedEntry, *, is_agent: bool) -> OutsideFile | None:
        """None for a file that is of no concern."""
        zone = self._zones().of(old.path)
        version = _version_of(old)
        if zone in (Zone.INSIDE, Zone.SKIPPED):  # it was saved only because it has other names, which may be anywhere
            if not (version and version.links > 1 and old.is_changed_in_place):
                return None
            # A link that the command made itself is no way back to the file, and the linked name has its own record.
            is_old_name = (
                self._existed(entry, old.path) if zone is Zone.INSIDE else version.ctime_ns < entry.began * 1e9
            )
            if not is_old_name:
                return None
        unsaved = zone if isinstance(zone, Unsaved) else _UNSAVED.get(old.outcome)
        if unsaved is Unsaved.AGENT_STATE and is_agent:
            unsaved = Unsaved.RUNNING_AGENT
        if version and old.content and not unsaved:
            try:
                version = self._saver.save(version, partial(files.chunks, old.content))
            except NotSavedError as error:
                unsaved = error.reason
        return OutsideFile(old.path, version, version, unsaved, Pending.SEEN)

    def _existed(self, entry: Entry, path: bytes) -> bool:
        """Whether the checkpoint before an entry holds a file, which is given by its absolute path."""
        before = self._journal.checkpoints.get(entry.before)
        if before is None or before.state is None:
            return False
        item = self._store.manifests.lookup(self._store.state(before).manifest, self._zones().relative(path))
        return bool(item and item.is_stored)

    def _is_in_use(self, name: str) -> bool:
        """Whether a job that an entry left running is still being observed."""
        path = os.path.join(self._directory, name)
        log = self._logs[name]
        rest = observer_log.read(path, log.read)
        is_open = rest.is_open and (log.owner not in self.concluded or self._may_have_processes(path, log))
        return is_open or bool(rest.old_files or rest.connections)

    def _unwanted(self) -> list[str]:
        """Listed now, under the lock: a log that appears later may be a new call's."""
        is_awaited = shell_prefix.is_log_awaited(self._journal)
        return [
            name
            for name in files.names_in(self._directory)
            if name not in self._logs and (name.startswith("entry-") or (name[0].isdigit() and not is_awaited))
        ]

    def _remove(self, names: Collection[str]) -> None:
        for name in names:
            shutil.rmtree(os.path.join(self._directory, name), ignore_errors=True)
        # Without the directory, later entries need not load this package.
        if not (_followed(self._journal) or shell_prefix.is_log_awaited(self._journal)):
            shutil.rmtree(os.path.join(self._directory, shell_prefix.EXEMPTIONS), ignore_errors=True)
            with suppress(OSError):
                os.rmdir(self._directory)


def _may_join(entry: Entry) -> bool:
    return isinstance(entry, GatedEntry) and (entry.role != HOST or isinstance(entry, ToolEntry))


def _is_under(log: str, pid: int) -> bool:
    own = observer_log.processes(log)
    return any(int(owner.partition(":")[0]) in own for owner in processes.lineage(pid)) if own else False


def _has_processes(log: str, since: float = 0) -> bool:
    """Whether a command's process that started after a time is still under the observer. Our daemon is none."""
    own = observer_log.processes(log)
    return any(pid not in own and not observation.is_ours(pid) for pid in processes.descendants(own, since))


def _version_of(old: OldFile) -> Version | None:
    if old.metadata is None:
        return None
    return Version(*old.metadata, xattrs={paths.as_text(name): value.hex() for name, value in old.xattrs.items()})


def _was_changed_after(path: bytes, time_ns: int | None) -> bool:
    """An end can be recorded long after it happened, as when `git ckpt run` itself was killed."""
    try:
        return time_ns is not None and (status := os.lstat(path)).st_mtime_ns > time_ns < status.st_ctime_ns
    except OSError:
        return False


def _remove_files(saved: Collection[str]) -> None:
    for path in saved:
        files.remove_if_present(path)
