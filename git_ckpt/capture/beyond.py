"""Records what entries do beyond the workspace. `recording` calls `catch_up` whenever one begins or ends.

The work is in the package `outside`, which is loaded only when there is some. This module gives it the workspace's
budgets and scope.
"""

import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, TypeVar

from git_ckpt.capture import budget, eviction, losses
from git_ckpt.journal.entries import RESTORE, Entry, GatedEntry, ToolEntry
from git_ckpt.journal.journal import E, Journal
from git_ckpt.journal.redact import PRIVATE, redact
from git_ckpt.paths import as_text
from git_ckpt.platform import observation, processes, sides
from git_ckpt.scope import included
from git_ckpt.workspace import Workspace

if TYPE_CHECKING:
    from git_ckpt.outside.observer import Plan
    from git_ckpt.outside.saver import Saver
    from git_ckpt.outside.zones import Zones

Gated = TypeVar("Gated", bound=GatedEntry)


def zones_of(ws: Workspace, environment: Mapping[str, str] = os.environ) -> "Zones":
    from git_ckpt.outside.zones import Zones

    own = map(os.path.realpath, (ws.repo.root, ws.repo.git_dir, ws.repo.common_dir))
    return Zones([*own, *map(os.fsdecode, included.roots(ws.repo, ws.config))], environment)


def saver_for(ws: Workspace) -> "Saver":
    """Call it inside the transaction that saves. A full vault drops its oldest automatic checkpoints first."""
    from git_ckpt.outside.saver import Saver

    left = 0

    def take_room(size: int) -> bool:
        nonlocal left
        if size > left:
            left = budget.room(ws.store, ws.config)[0]
        if size > max(left, 0) and not ws.store.is_preview:
            eviction.make_room(ws.store, ws.journal, size - left)
            left = budget.room(ws.store, ws.config)[0]
        if size > max(left, 0):
            return False
        left -= size
        return True

    return Saver(ws.store.vault, ws.config["scope.max_size"], take_room)


def save_named(
    ws: Workspace, entry: Gated, targets: Iterable[tuple[str, int]], is_late: Callable[[], bool], *, is_whole: bool
) -> Gated:
    """Saves the outside files that an entry's line names. `is_whole` says that `targets` leaves none of them out."""
    from git_ckpt.outside import named, outcome

    # A hook needs the rest of its time to make the copies durable.
    seconds = ws.config["hooks.deadline"] / 2 if entry.hooked else ws.config["scope.max_seconds"]
    stop_at = time.monotonic() + seconds
    files = named.NamedFiles(saver_for(ws), zones_of(ws), lambda: time.monotonic() > stop_at, is_late)
    found = files.save(targets)
    # The name of a file that does not exist is only a part of the line, and must be kept as secret as that is.
    saved = [file for file in found if file.old or not _is_secret(entry, file.path, ws.config["journal.redact"])]
    is_whole = is_whole and files.is_whole and len(saved) == len(found)
    ws.journal.outside_files.set(entry.id, saved)
    return ws.journal.update(entry, file_effects=outcome.FILE_RULES) if saved and is_whole else entry


def _is_secret(entry: Entry, path: bytes, patterns: Sequence[str]) -> bool:
    return entry.command == PRIVATE or redact(as_text(path), patterns) != as_text(path)


def _plan(ws: Workspace, search_path: str | None) -> "Plan":
    from git_ckpt.outside import observer

    disk = os.statvfs(ws.worktree.own_dir)
    free = (disk.f_bavail - disk.f_blocks * ws.config["vault.keep_free_percent"] / 100) * disk.f_frsize
    # Each file lies beside the log until it is in the vault, so for a moment it takes its room twice.
    most = min(ws.config["scope.max_size"], ws.config["vault.max_size"], max(int(free / 2), 0))
    return observer.plan(zones_of(ws), search_path, most)


def observe_command(
    ws: Workspace, entry: Gated, words: Sequence[str], directory: str, *, is_confined: bool
) -> tuple[Gated, Sequence[str]]:
    """Gives the words that run an entry's command under the observer, or notes in the entry why it cannot be."""
    from git_ckpt.outside import observed, observer, privileges
    from git_ckpt.outside.observer_log import BlindSpot, Reason

    search_path = os.environ.get("PATH")
    with ws.store.transaction():
        if observed.is_guest(ws.journal, entry):
            return entry, words
        if not observation.is_installed():
            obstacle = BlindSpot(Reason.UNAVAILABLE)
        elif is_confined:
            obstacle = BlindSpot(Reason.CONFINED)
        elif program := privileges.setuid_program(words, directory, search_path):
            obstacle = BlindSpot(Reason.SETUID, program)
        else:
            log = observed.new_log(ws.journal, ws.worktree.own_dir, entry)
            return entry, observer.command_line(_plan(ws, search_path), log, words)
        return ws.journal.update(entry, observed="none", blind_spots=[str(obstacle)]), words


def observe_call(ws: Workspace, call: ToolEntry, command: str, directory: str, search_path: str | None) -> None:
    """Prepares for a shell command that the agent itself will start under the observer."""
    from git_ckpt.outside import observed, privileges, shell_prefix

    if not observed.is_guest(ws.journal, call):
        shell_prefix.write_options(ws.worktree.own_dir, _plan(ws, search_path))
        privileged = privileges.setuid_program(command, directory, search_path)
        shell_prefix.await_log(ws.journal, ws.worktree.own_dir, call, command, privileged)


def _has_logs(ws: Workspace) -> bool:
    return os.path.isdir(f"{ws.worktree.own_dir}/observer")


def has_work(ws: Workspace) -> bool:
    """Whether `catch_up` may have anything to do."""
    return _has_logs(ws) or bool(ws.journal.outside_files.pending_entries())


def catch_up(ws: Workspace, entry: E, beginning_in: int | None = None) -> E:
    """Call it once `entry` has begun in the process `beginning_in`, or has ended. Returns the entry as it is then.

    It also concludes the entries whose end nobody reported. A restore may take back an entry that is still running,
    so before one, those are brought up to date too.
    """
    journal = ws.journal
    if not has_work(ws):
        return entry
    from git_ckpt.outside import observed, outcome

    zones = cache(partial(zones_of, ws))
    logs = observed.Logs(ws.store, journal, ws.worktree.own_dir, saver_for(ws), zones)
    if _has_logs(ws):
        logs.catch_up(entry, beginning_in)
    for each in journal.get_many({*logs.concluded, *journal.outside_files.pending_entries()}).values():
        if not sides.of_owner(each.owner).has_our_files:
            if each.ended is not None:
                journal.outside_files.set(each.id, outcome.not_compared(journal.outside_files.of_entry(each.id)))
        elif isinstance(each, GatedEntry) and (each.ended is not None or entry.kind == RESTORE):
            if each.file_effects and not each.observed and _left_a_job(ws, each):
                each = journal.update(each, file_effects=())
            files = outcome.compare(zones(), each, journal.outside_files.of_entry(each.id), ws.config["scope.max_size"])
            if files:
                is_lost = _removed_a_worktree(journal, each)
                files = [*outcome.without_dead_pointers(ws.store.vault, zones(), files, is_registered_again=is_lost)]
            journal.outside_files.set(each.id, files)
            outcome.record_effects(journal, zones(), each, files, ws.config["journal.redact"])
    return journal.refreshed(entry)


def _removed_a_worktree(journal: Journal, entry: Entry) -> bool:
    lost = filter(None, map(losses.name_of, journal.changes.paths_of(entry.id)))
    return any(name.startswith(losses.WORKTREES) for name in lost)


def _left_a_job(ws: Workspace, entry: Entry) -> bool:
    """If so, it may yet change the files that its line names."""
    if entry.ended is None or not any(word in entry.command.replace("&&", "") for word in ("&", "setsid")):
        return False
    return bool(processes.left_running(entry.owner, entry.began, entry.ended, ws.repo.root))
