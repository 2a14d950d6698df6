"""What stands in a restore's way on disk: watched paths, other people's directories, and databases."""

import os
from collections.abc import Iterator

from git_ckpt import paths, processes
from git_ckpt.capture.found import watched_item
from git_ckpt.git.head import head_in, pointed_at
from git_ckpt.scan.table import Stat
from git_ckpt.scope import included
from git_ckpt.store.items import Item, Kind, Reason, Tier, same_content
from git_ckpt.store.state import State
from git_ckpt.workspace import Workspace


def only_watched(ws: Workspace, item: Item, *, replaceable: bool) -> int | None:
    """The reason, if an item must be left alone because nothing of it is stored."""
    if item.is_directory:
        totals = ws.manifests.totals(item)
        if item.reason != Reason.WATCH_PATTERN and (
            not totals.files[Tier.WATCHED] or any(totals.files[: Tier.WATCHED])
        ):
            return None
        return ws.manifests.reason_for(item, Tier.WATCHED)
    # A file that the checkpoint holds comes back even so. What it replaces is saved first.
    can_be_saved = item.kind in (Kind.FILE, Kind.SYMLINK) and item.reason != Reason.UNREADABLE
    return None if item.is_stored or (replaceable and can_be_saved) else item.reason


def is_as_watched(ws: Workspace, path: bytes, now: Item | None, want: Item) -> bool:
    if now and now.is_stored and not now.is_directory:
        try:
            now = watched_item(Stat.of(os.lstat(path, dir_fd=ws.root_fd)), want.reason)
        except OSError:
            return False
    return same_content(now, want)


def may_write_in(ws: Workspace, directory: bytes) -> bool:
    """A read-only directory of our own is opened up for the moment."""
    place, fd = directory or b".", ws.root_fd
    return (
        os.access(place, os.W_OK, dir_fd=fd)
        or not os.access(place, os.F_OK, dir_fd=fd)
        or os.lstat(place, dir_fd=fd).st_uid == os.geteuid()
    )


def may_purge(ws: Workspace, cache: bytes) -> bool:
    """A container that runs as root leaves caches that their user cannot delete."""
    top, errors = os.fsencode(ws.repo.root) + b"/", list[OSError]()
    inside = os.walk(top + cache, onerror=errors.append)
    is_writable = all(may_write_in(ws, directory.removeprefix(top)) for directory, _, _ in inside)
    return is_writable and not any(isinstance(error, PermissionError) for error in errors)


def is_foreign(ws: Workspace, path: bytes) -> bool:
    try:
        return os.geteuid() not in (0, os.lstat(path, dir_fd=ws.root_fd).st_uid)
    except OSError:
        return False


def head_on_return(ws: Workspace, root: bytes, goal: State) -> str:
    """Where a repository's HEAD will be once it is back. A submodule's `.git` only points to what holds it."""
    pointer = ws.manifests.lookup(goal.manifest, root + b"/.git")
    if not (pointer and pointer.kind == Kind.FILE and pointer.is_stored):
        return goal.nested[root]
    target = os.fsencode(pointed_at(ws.blobs.read(pointer)))
    top = os.fsencode(ws.repo.root)
    git_dir = os.path.normpath(os.path.join(top, root, target))
    comes_too = not os.path.exists(git_dir) and ws.manifests.lookup(goal.manifest, os.path.relpath(git_dir, top))
    return goal.nested[root] if comes_too else head_in(os.fsdecode(git_dir))


def split_databases(ws: Workspace, directory: bytes, now: bytes, want: bytes) -> Iterator[bytes]:
    """Where a database or its log cannot be put back, the other must stay too, or the two would not agree."""
    nodes = ws.manifests.node(now), ws.manifests.node(want)
    for log in {name for node in nodes for name in node.names if name.endswith((b"-wal", b"-journal"))}:
        unit = [paths.join(directory, name) for name in paths.sqlite_unit(log)]
        members = {path: [node.get(paths.split(path)[1]) for node in nodes] for path in unit}
        if any(_stays_behind(ws, path, *members[path]) for path in unit if not path.endswith(b"-shm")):
            location = os.path.join(os.fsencode(ws.repo.root), unit[0])
            yield from unit if paths.is_sqlite(location) else ()


def _stays_behind(ws: Workspace, path: bytes, now: Item | None, want: Item | None) -> bool:
    if any(item and item.is_skipped for item in (now, want)):
        return True
    if want and not want.is_stored:
        return not is_as_watched(ws, path, now, want)
    return bool(now and only_watched(ws, now, replaceable=want is not None))


def open_databases(ws: Workspace, current: State) -> dict[bytes, str]:
    """Each file of a SQLite database that another process has open, with that process."""
    busy, root = {}, os.fsencode(ws.repo.root)
    beyond = processes.open_files(paths.TOP) if current.included else ()
    for path, pid in (*processes.open_files(root), *((paths.TOP + path, pid) for path, pid in beyond)):
        is_covered = included.covers(current, path) and not path.startswith(b".git/")
        if path not in busy and is_covered and paths.is_sqlite(os.path.join(root, path)):
            busy.update(dict.fromkeys(paths.sqlite_unit(path), f"{processes.name_of(pid)} (pid {pid})"))
    return busy
