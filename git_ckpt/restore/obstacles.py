"""What can stand in a restore's way: watched paths, other users' files, mounts, folded names and databases."""

import os
from collections.abc import Iterator
from functools import cached_property

from git_ckpt import paths
from git_ckpt.capture.walk import watched_item
from git_ckpt.platform import files, mounts, ownership, processes
from git_ckpt.scan.table import Stat
from git_ckpt.scope import included
from git_ckpt.store.items import Item, Kind, Reason, Tier, same_content
from git_ckpt.store.manifest import Manifests
from git_ckpt.store.state import State
from git_ckpt.worktree import Worktree

_DATABASE_ENDINGS = (b".db", b".sqlite", b".sqlite3", *paths.SQLITE_SUFFIXES)


class Obstacles:
    """Answers a plan's questions about the workspace on disk, which is in the state `current`."""

    def __init__(self, worktree: Worktree, manifests: Manifests, current: State) -> None:
        self._root = os.fsencode(worktree.repo.root)
        self._root_fd = worktree.root_fd
        self._manifests = manifests
        self._current = current
        self._names_by_folded: dict[bytes, dict[str, bytes]] = {}  # by node

    def _status(self, path: bytes) -> os.stat_result | None:
        try:
            return os.lstat(path or b".", dir_fd=self._root_fd)
        except OSError:
            return None

    # Watched paths

    def why_not_stored(self, item: Item, *, is_replaced_by_file: bool) -> int | None:
        """The `Reason` for leaving an item alone, if nothing of it is stored."""
        if item.is_directory:
            counts = self._manifests.totals(item).files
            is_all_watched = counts[Tier.WATCHED] and not any(counts[: Tier.WATCHED])
            if is_all_watched or item.reason == Reason.WATCH_PATTERN:
                return self._manifests.reason_for(item, Tier.WATCHED)
            return None
        # A file that the checkpoint holds comes back even so. What it replaces is saved first.
        can_be_saved = item.kind in (Kind.FILE, Kind.SYMLINK) and item.reason != Reason.UNREADABLE
        return None if item.is_stored or (is_replaced_by_file and can_be_saved) else item.reason

    def matches_fingerprint(self, path: bytes, now: Item | None, want: Item) -> bool:
        """Whether a path is still as it was in a checkpoint that only watched it."""
        if now and now.is_stored and not now.is_directory and want.reason != Reason.THINNED:
            status = self._status(path)
            return status is not None and same_content(watched_item(Stat.of(status), want.reason), want)
        return same_content(now, want)

    # Owners and permissions

    def is_foreign(self, path: bytes) -> bool:
        """Whether it belongs to another user, so that we cannot change its mode."""
        status = self._status(path)
        return status is not None and os.geteuid() not in (0, status.st_uid)

    def why_not_writable(self, directory: bytes) -> str | None:
        """A directory of our own counts as writable whatever its mode, because a restore lifts that for a moment."""
        if os.access(directory or b".", os.W_OK, dir_fd=self._root_fd) or not self._status(directory):
            return None
        if self.is_read_only(directory):
            return "it is on a read-only file system"
        return "it belongs to another user, and is not writable" if self.is_foreign(directory) else None

    def may_purge(self, cache: bytes) -> bool:
        """A container leaves caches that belong to root, and may have a volume mounted on one."""
        if any(paths.is_within(point, cache) for point in self._mount_points):
            return False
        top = self._root + b"/"
        errors: list[OSError] = []
        for directory, _, _ in os.walk(top + cache, onerror=errors.append):
            if self.why_not_writable(directory.removeprefix(top)):
                return False
        return not any(isinstance(error, PermissionError) for error in errors)

    def replacing_changes_owner(self, path: bytes) -> bool:
        status = self._status(path) if os.geteuid() != 0 else None
        return status is not None and not ownership.may_give(status)

    def may_overwrite(self, path: bytes, now: Item, want: Item) -> bool:
        """Whether writing into the file that is there can make it what is wanted."""
        if now.kind != Kind.FILE or want.kind != Kind.FILE or not os.access(path, os.W_OK, dir_fd=self._root_fd):
            return False
        return now.mode == want.mode or not self.is_foreign(path)

    # Mounts

    @cached_property
    def _mount_points(self) -> set[bytes]:
        """Those in the workspace by their paths in it, and the others by their absolute paths."""
        return {point.removeprefix(self._root + b"/") for point in mounts.points()}

    def is_mount_point(self, path: bytes) -> bool:
        return path in self._mount_points

    def mount_of(self, path: bytes) -> bytes:
        """The mount point at or above a path. The workspace's root stands for its own file system."""
        return next(filter(self.is_mount_point, (path, *paths.ancestors(path))), b"")

    def is_read_only(self, path: bytes) -> bool:
        try:
            return bool(os.statvfs(os.path.join(self._root, path)).f_flag & os.ST_RDONLY)
        except OSError:
            return False

    # File systems that fold case or Unicode normalisation

    def other_spelling(self, directory: bytes, node: bytes, name: bytes) -> bytes | None:
        """For a name that a directory's node lacks: the name in it that the file system takes for the same."""
        if not self._status(paths.join(directory, name)):
            return None
        if node not in self._names_by_folded:
            self._names_by_folded[node] = {paths.folded(each): each for each in self._manifests.node(node).names}
        return self._names_by_folded[node].get(paths.folded(name))

    # SQLite databases

    def split_databases(self, directory: bytes, now: bytes, want: bytes) -> Iterator[bytes]:
        """The files of each database that cannot be put back whole. A database and its log must agree, so all stay."""
        current, wanted = self._manifests.node(now), self._manifests.node(want)
        logs = {name for name in (*current.names, *wanted.names) if name.endswith((b"-wal", b"-journal"))}
        for log in logs:
            unit = {name: paths.join(directory, name) for name in paths.sqlite_unit(log)}
            is_split = any(
                self._cannot_be_restored(path, current.get(name), wanted.get(name))
                for name, path in unit.items()
                if not name.endswith(b"-shm")
            )
            if is_split and paths.is_sqlite(os.path.join(self._root, directory, paths.sqlite_unit(log)[0])):
                yield from unit.values()

    def _cannot_be_restored(self, path: bytes, now: Item | None, want: Item | None) -> bool:
        if any(item and item.is_skipped for item in (now, want)):
            return True
        if want and not want.is_stored:
            return not self.matches_fingerprint(path, now, want)
        return bool(now and self.why_not_stored(now, is_replaced_by_file=want is not None))

    def user_of_database(self, path: bytes) -> str | None:
        """A process that has open the SQLite database of which this is a file.

        One in another container cannot be seen, but in WAL mode it keeps a lock on the database.
        """
        if path in self._open_databases or not path.endswith(_DATABASE_ENDINGS):
            return self._open_databases.get(path)
        database = os.path.join(self._root, paths.sqlite_unit(path)[0])
        return "another process" if paths.is_sqlite(database) and files.is_locked(database) else None

    @cached_property
    def _open_databases(self) -> dict[bytes, str]:
        """Each file of a SQLite database that another process has open, with a description of that process."""
        open_files = list(processes.open_files(self._root))
        if self._current.included:
            open_files += [(paths.TOP + path, pid) for path, pid in processes.open_files(paths.TOP)]
        users: dict[bytes, str] = {}
        for path, pid in open_files:
            is_covered = included.covers(self._current, path) and not paths.is_git_state(path)
            if path not in users and is_covered and paths.is_sqlite(os.path.join(self._root, path)):
                users.update(dict.fromkeys(paths.sqlite_unit(path), f"{processes.name_of(pid)} (pid {pid})"))
        return users
