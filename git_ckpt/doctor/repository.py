"""Checks the repository that the user is in: its settings, its daemon, and its room to grow."""

import os
import shlex
from collections.abc import Iterator

from git_ckpt.capture import budget
from git_ckpt.config import enabling, loader
from git_ckpt.config.loader import Config
from git_ckpt.doctor import storage
from git_ckpt.doctor.findings import NOTE, OK, PROBLEM, Finding
from git_ckpt.errors import CkptError, explain
from git_ckpt.git.refs import EXPIRY
from git_ckpt.git.repository import Repository
from git_ckpt.ipc import control, sides
from git_ckpt.journal.journal import Journal
from git_ckpt.maintenance import exposure
from git_ckpt.platform import limits
from git_ckpt.restore import intent
from git_ckpt.sizes import MIB, format_size
from git_ckpt.store.items import Reason
from git_ckpt.store.store import Store
from git_ckpt.workspace import Workspace

_LITTLE_ROOM = 100 * MIB
_ANSWER_WITHIN = 5  # seconds


def check(repo: Repository) -> Iterator[Finding]:
    if enabling.enabled_since(repo) is None:
        yield Finding("hooks", NOTE, "they are off in this repository", "git ckpt enable")
    else:
        yield Finding("hooks", OK, "they are on in this repository")
    yield from _settings(repo)
    if not os.path.isdir(repo.store_dir):  # looking must not make a store
        return
    yield _daemon(repo.own_dir)
    try:
        with Workspace(repo, lenient=True) as ws:
            yield from _watches(ws.store, ws.journal)
            yield _disk(ws.store, ws.config)
            yield from storage.mode(ws)
            yield from storage.problems(ws)
            yield from _interrupted_restore(ws)
            yield from _reflog_expiry(repo, ws.journal)
            yield from _exposed_content(ws.store, ws.journal)
    except Exception as error:
        if (explained := explain(error)) is None:
            raise
        yield Finding("journal", PROBLEM, explained.message, "; ".join(explained.hints) or "git ckpt fsck")


def check_quickly(ws: Workspace) -> Iterator[Finding]:
    """The checks that neither wait for the daemon nor walk the workspace."""
    yield from _settings(ws.repo)
    yield from storage.problems(ws)
    yield _disk(ws.store, ws.config)
    yield from _interrupted_restore(ws)
    yield from _reflog_expiry(ws.repo, ws.journal)
    yield from _exposed_content(ws.store, ws.journal)


def _settings(repo: Repository) -> Iterator[Finding]:
    try:
        warnings = loader.load(repo, lenient=False).warnings
    except CkptError as error:
        yield Finding("settings", PROBLEM, error.message, "; ".join(error.hints) or "correct that file")
        return
    for warning in warnings:
        fix = "read it, then: git ckpt trust" if "trust" in warning else "correct that file"
        yield Finding("settings", PROBLEM, warning, fix)
    if not warnings:
        yield Finding("settings", OK, "they are valid")


def _daemon(own_dir: str) -> Finding:
    side_dir = sides.directory(own_dir)
    status = control.ask(own_dir, "status", _ANSWER_WITHIN)
    if status is None and control.is_running(own_dir):
        lock = shlex.quote(f"{side_dir}/{control.LOCK}")
        fix = f"wait for its scan, or end it and lose nothing: fuser -k {lock}"
        return Finding("daemon", PROBLEM, f"it gave no answer in {_ANSWER_WITHIN} seconds", fix)
    if os.path.exists(f"{side_dir}/warned"):
        fix = f"raise 'hooks.deadline', or put large directories in 'scope.skip'; errors are in {side_dir}/daemon.log"
        return Finding("daemon", PROBLEM, "the last hook missed its checkpoint", fix)
    if status is None:
        return Finding("daemon", OK, "none is running; the next hook starts one")
    if why := status.get("scans_because"):
        fix = "keep the workspace on a local disk, or make the scan short with 'scope.skip'"
        if "inotify" in why:
            fix = "raise fs.inotify.max_user_watches and max_user_instances with sysctl, then: git ckpt daemon stop"
        elif "not installed" in why:
            fix = "install git ckpt with Python 3.11 or later, then: git ckpt daemon stop"
        return Finding("daemon", NOTE, f"it scans in full at each hook, because {why}", fix)
    return Finding("daemon", OK, f"it answers (pid {status.get('pid')})")


def _watches(store: Store, journal: Journal) -> Iterator[Finding]:
    limit = limits.most_watches()
    tip = journal.checkpoints.tip()
    if not (limit and tip and tip.state):
        return
    needed = 1 + sum(item.is_directory for _, item in store.manifests.walk(store.state(tip).manifest))
    detail = f"{needed:,} needed, of the {limit:,} that all your programs share"
    if needed <= limit // 2:  # an editor watches the same directories
        yield Finding("watches", OK, detail)
    else:
        fix = limits.command_to_raise_watches(max(524_288, 4 * needed))
        yield Finding("watches", PROBLEM if needed > limit else NOTE, detail, fix)


def _disk(store: Store, config: Config) -> Finding:
    room, limit = budget.room(store, config)
    detail = f"the vault holds {format_size(store.vault.size())}, and has room for {format_size(max(room, 0))} more"
    if room >= _LITTLE_ROOM:
        return Finding("disk", OK, detail)
    if limit == Reason.DISK_FULL:
        return Finding(
            "disk", PROBLEM, detail, "free some space, run 'git ckpt gc', or lower 'vault.keep_free_percent'"
        )
    return Finding("disk", NOTE if room > 0 else PROBLEM, detail, "run 'git ckpt gc', or raise 'vault.max_size'")


def _interrupted_restore(ws: Workspace) -> Iterator[Finding]:
    if unfinished := intent.interrupted(ws.worktree, ws.store, ws.journal):
        detail = f"an earlier {unfinished.verb} was interrupted, and the workspace is in between"
        yield Finding("restore", PROBLEM, detail, intent.WAYS_OUT)


def _reflog_expiry(repo: Repository, journal: Journal) -> Iterator[Finding]:
    keys = [key.lower() for key in EXPIRY]
    if journal.checkpoints.last_published() and any(repo.settings.get(key) != "never" for key in keys):
        fix = " && ".join(f"git config '{key}' never" for key in keys)
        yield Finding("git gc", PROBLEM, "it would expire automatic checkpoints", fix)


def _exposed_content(store: Store, journal: Journal) -> Iterator[Finding]:
    if exposed := exposure.exposed_paths(store, journal):
        command = exposure.purge_command(exposed, store.repo.root)
        yield Finding("ignored", PROBLEM, exposure.describe(exposed), f"to remove it from every checkpoint: {command}")
