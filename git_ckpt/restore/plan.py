"""Works out the steps from one state to another, and the gaps that they leave. Changes nothing."""

import os
from collections.abc import Collection, Iterator, Sequence
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

from git_ckpt import paths
from git_ckpt.capture.walk import watched_item
from git_ckpt.errors import CkptError, DamageError
from git_ckpt.git.head import NO_HEAD, Head, head_in, pointed_at
from git_ckpt.git.repository import Repository
from git_ckpt.platform import processes
from git_ckpt.restore.report import Gap
from git_ckpt.scan import batches
from git_ckpt.scan.table import Stat
from git_ckpt.scope import included
from git_ckpt.scope.survey import WORDS, how_to_rebuild
from git_ckpt.sizes import format_size
from git_ckpt.store import unsettled
from git_ckpt.store.items import DIRECTORY, SKIPPED, Item, Kind, Reason, Tier, same_content
from git_ckpt.store.manifest import EMPTY, Manifests, below
from git_ckpt.store.state import State
from git_ckpt.store.store import Store
from git_ckpt.store.vault import LARGE
from git_ckpt.worktree import Worktree

# What stands in a restore's way on disk: watched paths, other people's directories, and databases.


def only_watched(manifests: Manifests, item: Item, *, replaceable: bool) -> int | None:
    """The reason, if an item must be left alone because nothing of it is stored."""
    if item.is_directory:
        totals = manifests.totals(item)
        if item.reason != Reason.WATCH_PATTERN and (
            not totals.files[Tier.WATCHED] or any(totals.files[: Tier.WATCHED])
        ):
            return None
        return manifests.reason_for(item, Tier.WATCHED)
    # A file that the checkpoint holds comes back even so. What it replaces is saved first.
    can_be_saved = item.kind in (Kind.FILE, Kind.SYMLINK) and item.reason != Reason.UNREADABLE
    return None if item.is_stored or (replaceable and can_be_saved) else item.reason


def is_as_watched(worktree: Worktree, path: bytes, now: Item | None, want: Item) -> bool:
    if now and now.is_stored and not now.is_directory:
        try:
            now = watched_item(Stat.of(os.lstat(path, dir_fd=worktree.root_fd)), want.reason)
        except OSError:
            return False
    return same_content(now, want)


def may_write_in(worktree: Worktree, directory: bytes) -> bool:
    """A read-only directory of our own is opened up for the moment."""
    place, fd = directory or b".", worktree.root_fd
    return (
        os.access(place, os.W_OK, dir_fd=fd)
        or not os.access(place, os.F_OK, dir_fd=fd)
        or os.lstat(place, dir_fd=fd).st_uid == os.geteuid()
    )


def may_purge(worktree: Worktree, cache: bytes) -> bool:
    """A container that runs as root leaves caches that their user cannot delete."""
    top, errors = os.fsencode(worktree.repo.root) + b"/", list[OSError]()
    inside = os.walk(top + cache, onerror=errors.append)
    is_writable = all(may_write_in(worktree, directory.removeprefix(top)) for directory, _, _ in inside)
    return is_writable and not any(isinstance(error, PermissionError) for error in errors)


def is_foreign(worktree: Worktree, path: bytes) -> bool:
    try:
        return os.geteuid() not in (0, os.lstat(path, dir_fd=worktree.root_fd).st_uid)
    except OSError:
        return False


def head_on_return(repo: Repository, store: Store, root: bytes, goal: State) -> Head:
    """Where a repository's HEAD will be once it is back. A submodule's `.git` only points to what holds it."""
    pointer = store.manifests.lookup(goal.manifest, root + b"/.git")
    if not (pointer and pointer.kind == Kind.FILE and pointer.is_stored):
        return goal.nested[root]
    target = os.fsencode(pointed_at(store.blobs.read(pointer)))
    top = os.fsencode(repo.root)
    git_dir = os.path.normpath(os.path.join(top, root, target))
    comes_too = not os.path.exists(git_dir) and store.manifests.lookup(goal.manifest, os.path.relpath(git_dir, top))
    return goal.nested[root] if comes_too else head_in(os.fsdecode(git_dir))


def split_databases(
    worktree: Worktree, manifests: Manifests, directory: bytes, now: bytes, want: bytes
) -> Iterator[bytes]:
    """Where a database or its log cannot be put back, the other must stay too, or the two would not agree."""
    nodes = manifests.node(now), manifests.node(want)
    for log in {name for node in nodes for name in node.names if name.endswith((b"-wal", b"-journal"))}:
        unit = [paths.join(directory, name) for name in paths.sqlite_unit(log)]
        members = {path: [node.get(paths.split(path)[1]) for node in nodes] for path in unit}
        if any(_stays_behind(worktree, manifests, path, *members[path]) for path in unit if not path.endswith(b"-shm")):
            location = os.path.join(os.fsencode(worktree.repo.root), unit[0])
            yield from unit if paths.is_sqlite(location) else ()


def _stays_behind(worktree: Worktree, manifests: Manifests, path: bytes, now: Item | None, want: Item | None) -> bool:
    if any(item and item.is_skipped for item in (now, want)):
        return True
    if want and not want.is_stored:
        return not is_as_watched(worktree, path, now, want)
    return bool(now and only_watched(manifests, now, replaceable=want is not None))


def open_databases(repo: Repository, current: State) -> dict[bytes, str]:
    """Each file of a SQLite database that another process has open, with that process."""
    busy, root = {}, os.fsencode(repo.root)
    beyond = processes.open_files(paths.TOP) if current.included else ()
    for path, pid in (*processes.open_files(root), *((paths.TOP + path, pid) for path, pid in beyond)):
        is_covered = included.covers(current, path) and not path.startswith(b".git/")
        if path not in busy and is_covered and paths.is_sqlite(os.path.join(root, path)):
            busy.update(dict.fromkeys(paths.sqlite_unit(path), f"{processes.name_of(pid)} (pid {pid})"))
    return busy


_NESTED_GIT = "a nested .git comes back, or goes, only with its whole directory"


class Op(Enum):
    REMOVE = auto()
    PURGE = auto()  # a cache, whose directory goes
    RMDIR = auto()
    CREATE = auto()  # a directory, with all that is in it
    MKDIR = auto()
    WRITE = auto()
    CHMOD = auto()  # of a directory, after its contents


class Step(NamedTuple):
    op: Op
    path: bytes
    now: Item | None
    want: Item | None
    contents: Sequence[tuple[bytes, Item]] = ()  # of a directory that is created, by their paths in it


class Plan:
    def __init__(
        self, worktree: Worktree, store: Store, current: State, goal: State, whole_repositories: Collection[bytes] = ()
    ) -> None:
        self._worktree = worktree
        self._store = store
        self._whole_repositories = whole_repositories
        self._current = current
        self._goal = goal
        self._split_databases: set[bytes] = set()
        self.steps: list[Step] = []
        self.gaps: list[Gap] = []
        self.notes: list[str] = []
        self._contents(b"", current.manifest, goal.manifest, is_going=False)

        for root, head in goal.nested.items():
            found = (
                current.nested[root]
                if root in current.nested
                else head_on_return(self._worktree.repo, self._store, root, goal)
            )
            if root not in whole_repositories and not found.matches(head):
                moved = f"its HEAD has moved from {head.describe()} to {found.describe()}, and is never rewound"
                self._gap(
                    "nested", root + b"/.git", moved if found != NO_HEAD else "its git directory is gone or damaged"
                )
        for path in unsettled.restorable(goal, current):
            self._gap("unsettled", path, unsettled.describe(path))

    @cached_property
    def touched(self) -> dict[bytes, Item | None]:
        """Each path that the steps change, with what it will be."""
        touched = {}
        for step in self.steps:
            if step.op is not Op.PURGE:
                touched[step.path] = step.want
                touched.update({step.path + b"/" + path: item for path, item in step.contents})
        return touched

    def endangered(self) -> list[bytes]:
        """The files and links that would be replaced or deleted."""
        return [step.path for step in self.steps if step.now and step.op in (Op.REMOVE, Op.WRITE)]

    def _gap(self, kind: str, path: bytes, reason: str) -> bool:
        self.gaps.append(Gap(kind, path, reason))
        return False

    def _watched(self, path: bytes, now: Item | None, want: Item | None, reason: int) -> bool:
        advice = f"; {how_to_rebuild(path, reason)}" if want else ""
        what = "is new" if want is None else "is gone" if now is None else "has changed"
        return self._gap("watched", path, f"it {what}, and is not stored ({WORDS[reason]}){advice}")

    def _contents(self, directory: bytes, now: bytes, want: bytes, *, is_going: bool) -> bool:
        """Plans what is in a directory. For one that is going, says whether it will be empty."""
        start, is_clear, caches, repository = len(self.steps), True, [], None
        self._split_databases.update(split_databases(self._worktree, self._store.manifests, directory, now, want))
        for name, a, b in self._store.manifests.compare(now, want):
            path = paths.join(directory, name)
            if name == b".git":
                repository = path, a, b
            elif a and not b and (a.reason == Reason.CACHE or name == paths.TEMPORARY) and a.is_skipped:
                if is_going and not may_purge(self._worktree, path):
                    is_clear = self._gap("denied", path, "this cache is not ours to delete, so its directory stays")
                elif is_going or name == paths.TEMPORARY:
                    caches.append(Step(Op.PURGE, path, a, None))
            elif not self._path(path, a, b):
                is_clear = False
                if is_going and a and a.is_skipped and a.reason in (Reason.EDITOR, Reason.WORKTREE):
                    self.notes.append(
                        f"{paths.quoted(directory)} stays, to hold {paths.quoted(name)} ({WORDS[a.reason]})."
                    )
                elif is_going and a and a.is_skipped:
                    self._gap(
                        "skipped", path, f"it keeps its directory from going, and is never deleted ({WORDS[a.reason]})"
                    )
        if repository:
            comes, goes = now == EMPTY, want == EMPTY and is_clear
            if not self._repository(*repository, whole=comes or goes or directory in self._whole_repositories):
                is_clear = False
                if is_going:  # half a repository is worse than all of it
                    del self.steps[start:]
                    self._gap("nested", directory, "a nested repository goes only whole, and some of it cannot go")
        if is_clear or not is_going:
            self.steps += caches
        is_there = now != EMPTY or paths.is_beyond(directory)
        is_denied = len(self.steps) > start and is_there and not may_write_in(self._worktree, directory)
        if is_denied and any(paths.parent(step.path) == directory for step in self.steps[start:]):
            del self.steps[start:]
            return self._gap("denied", directory, "it belongs to another user, and is not writable")
        return is_clear

    def _repository(self, path: bytes, now: Item | None, want: Item | None, *, whole: bool) -> bool:
        if not whole:
            return bool(now and want) or self._gap("nested", path, _NESTED_GIT)
        for item in filter(None, (now, want)):
            totals = self._store.manifests.totals(item)
            if totals.sizes[Tier.WATCHED] or totals.passing:
                return self._gap("nested", path, "not all of this .git is stored")
        start = len(self.steps)
        if self._path(path, now, want) or want:
            return True
        del self.steps[start:]
        return False

    def _path(self, path: bytes, now: Item | None, want: Item | None) -> bool:
        """Plans one path. Says whether it will be as it is wanted."""
        if want and want.is_skipped:
            return True
        if now and now.is_skipped:
            return bool(want) and self._gap("skipped", path, f"it is skipped now ({WORDS[now.reason]})")
        if want is None and unsettled.covering(self._store.manifests, self._goal, path):
            return False  # the checkpoint does not know that it was absent. The gap names the unsettled path.
        if want and not want.is_directory and not want.is_stored:
            return is_as_watched(self._worktree, path, now, want) or self._watched(path, now, want, want.reason)
        if now and want and now.is_directory and want.is_directory:
            self._contents(path, now.hash, want.hash, is_going=False)
            if now.mode != want.mode and want.reason == Reason.WATCH_PATTERN:
                return self._watched(path, now, want, want.reason)
            if now.mode != want.mode and is_foreign(self._worktree, path):
                return self._gap("denied", path, "it belongs to another user, so its mode stays")
            if now.mode != want.mode:
                self.steps.append(Step(Op.CHMOD, path, now, want))
            return True
        if now and want and same_content(now, want):
            return True
        for item in filter(None, (now, want)):
            if reason := only_watched(self._store.manifests, item, replaceable=bool(want and not want.is_directory)):
                return self._watched(path, now, want, reason)
        if path in self._split_databases:
            return self._gap("database", path, "it is one unit with another file of its SQLite database, which stays")
        if path in self._open_databases:
            return self._gap("database", path, f"{self._open_databases[path]} has this SQLite database open")

        if now and now.is_directory:
            if not self._contents(path, now.hash, EMPTY, is_going=True):
                return bool(want) and self._gap("blocked", path, "a directory that cannot be removed is in its place")
            self.steps.append(Step(Op.RMDIR, path, now, None))
            now = None
        elif now and (want is None or want.is_directory):
            self.steps.append(Step(Op.REMOVE, path, now, None))
        if want and want.is_directory and not self._store.manifests.totals(want).files[Tier.WATCHED]:
            self.steps.append(Step(Op.CREATE, path, None, want, self._all_in(want.hash)))
        elif want and want.is_directory:
            self.steps.append(Step(Op.MKDIR, path, None, want))
            self._contents(path, EMPTY, below(want), is_going=False)
            self.steps.append(Step(Op.CHMOD, path, None, want))
        elif want:
            self.steps.append(Step(Op.WRITE, path, now, want))
        return True

    def _all_in(self, manifest: bytes, prefix: bytes = b"") -> list[tuple[bytes, Item]]:
        """What a new directory is to hold, parents first."""
        contents = []
        for name, item in self._store.manifests.node(manifest).items():
            if item.kind == DIRECTORY:
                contents += [(prefix + name, item), *self._all_in(item.hash, prefix + name + b"/")]
            elif item.reason < SKIPPED:
                contents.append((prefix + name, item))
        return contents

    @cached_property
    def _open_databases(self) -> dict[bytes, str]:
        return open_databases(self._worktree.repo, self._current)


# Refuses a restore beforehand if it could not be carried out to the end.

_SMALL = 8 << 10
_MOST_KEPT = 48 << 20


def check_plan(worktree: Worktree, store: Store, plan: Plan) -> dict[bytes, bytes]:
    """All content must be whole, and the disk must have room.

    Returns, by hash, as much small content as it is reasonable to keep for writing.
    """
    wanted = [item for item in plan.touched.values() if item and item.kind != DIRECTORY]
    # Small ones first, and otherwise in order, since neighbours in a directory are neighbours in a pack.
    unique = sorted({item.hash: item for item in wanted}.values(), key=lambda item: item.size > _SMALL)
    kept, room = {}, _MOST_KEPT
    for part in batches.split([item.size for item in unique]):
        store.progress("Checking", part.start, len(unique))
        whole = _check_content(store, plan, unique[part])
        if (room := room - sum(map(len, whole.values()))) >= 0 and unique[part.start].size <= _SMALL:
            kept.update(whole)
    _check_room(worktree, plan, sum([item.size for item in wanted]))
    return kept


def _check_room(worktree: Worktree, plan: Plan, written: int) -> None:
    # Each file is written beside the one that it replaces.
    freed = [min(now.size, want.size) for op, _, now, want, _ in plan.steps if op is Op.WRITE and now and want]
    needed = written - sum(freed) + max(freed, default=0)
    disk = os.statvfs(worktree.root_fd)
    free = (disk.f_bfree if os.geteuid() == 0 else disk.f_bavail) * disk.f_frsize
    if disk.f_blocks and needed > free:
        raise CkptError(f"the restore needs {format_size(needed)} and the disk has {format_size(free)} free")


def _check_content(store: Store, plan: Plan, items: Sequence[Item]) -> dict[bytes, bytes]:
    whole = store.blobs.read_many([item for item in items if item.size <= LARGE])
    for item in items:
        try:
            if (len(whole[item.hash]) if item.hash in whole else sum(map(len, store.blobs.chunks(item)))) != item.size:
                raise DamageError("a manifest has the wrong size for it")
        except DamageError as error:
            path = next(path for path, each in plan.touched.items() if each is item)
            reason = f"cannot restore {paths.quoted(path)}, so nothing was changed: {error.message}"
            raise DamageError(reason) from None
    return whole
