"""Works out the steps from one state to another, and the gaps that they leave. Changes nothing."""

from collections.abc import Collection, Sequence
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

from git_ckpt import paths
from git_ckpt.restore import obstacles
from git_ckpt.restore.report import Gap
from git_ckpt.scope.reasons import WORDS, how_to_rebuild
from git_ckpt.store.items import DIRECTORY, SKIPPED, Item, Reason, Tier, same_content
from git_ckpt.store.manifest import EMPTY, below
from git_ckpt.store.state import State
from git_ckpt.workspace import Workspace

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
    def __init__(self, ws: Workspace, current: State, goal: State, whole_repositories: Collection[bytes] = ()) -> None:
        self._ws = ws
        self._whole_repositories = whole_repositories
        self._current = current
        self._split_databases: set[bytes] = set()
        self.steps: list[Step] = []
        self.gaps: list[Gap] = []
        self._contents(b"", current.manifest, goal.manifest, is_going=False)

        for root, head in goal.nested.items():
            found = current.nested[root] if root in current.nested else obstacles.head_on_return(self._ws, root, goal)
            if root not in whole_repositories and found != head:
                moved = f"its HEAD has moved from {head or 'nowhere'} to {found}, and is never rewound"
                self._gap("nested", root + b"/.git", moved if found else "its git directory is gone or damaged")
        for path in sorted(goal.unsettled):
            self._gap("unsettled", path, "it changed while the checkpoint was being taken")
        if goal.operation != current.operation:
            then, now = (state.operation.partition(" ")[0] for state in (goal, current))
            reason = (
                f"{'an' if now == 'am' else 'a'} {now} is in progress; 'git {now} --quit' forgets it"
                if now
                else f"the {then} that was in progress is not"
            )
            self.gaps.append(Gap("operation", None, reason))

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
        self._split_databases.update(obstacles.split_databases(self._ws, directory, now, want))
        for name, a, b in self._ws.manifests.compare(now, want):
            path = paths.join(directory, name)
            if name == b".git":
                repository = path, a, b
            elif a and not b and (a.reason == Reason.CACHE or name == paths.TEMPORARY) and a.is_skipped:
                if is_going and not obstacles.may_purge(self._ws, path):
                    is_clear = self._gap("denied", path, "this cache is not ours to delete, so its directory stays")
                elif is_going or name == paths.TEMPORARY:
                    caches.append(Step(Op.PURGE, path, a, None))
            elif not self._path(path, a, b):
                is_clear = False
                if is_going and a and a.is_skipped:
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
        is_denied = len(self.steps) > start and is_there and not obstacles.may_write_in(self._ws, directory)
        if is_denied and any(paths.parent(step.path) == directory for step in self.steps[start:]):
            del self.steps[start:]
            return self._gap("denied", directory, "it belongs to another user, and is not writable")
        return is_clear

    def _repository(self, path: bytes, now: Item | None, want: Item | None, *, whole: bool) -> bool:
        if not whole:
            return bool(now and want) or self._gap("nested", path, _NESTED_GIT)
        for item in filter(None, (now, want)):
            totals = self._ws.manifests.totals(item)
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
        if want and not want.is_directory and not want.is_stored:
            return obstacles.is_as_watched(self._ws, path, now, want) or self._watched(path, now, want, want.reason)
        if now and want and now.is_directory and want.is_directory:
            self._contents(path, now.hash, want.hash, is_going=False)
            if now.mode != want.mode and want.reason == Reason.WATCH_PATTERN:
                return self._watched(path, now, want, want.reason)
            if now.mode != want.mode and obstacles.is_foreign(self._ws, path):
                return self._gap("denied", path, "it belongs to another user, so its mode stays")
            if now.mode != want.mode:
                self.steps.append(Step(Op.CHMOD, path, now, want))
            return True
        if now and want and same_content(now, want):
            return True
        for item in filter(None, (now, want)):
            if reason := obstacles.only_watched(self._ws, item, replaceable=bool(want and not want.is_directory)):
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
        if want and want.is_directory and not self._ws.manifests.totals(want).files[Tier.WATCHED]:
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
        for name, item in self._ws.manifests.node(manifest).items():
            if item.kind == DIRECTORY:
                contents += [(prefix + name, item), *self._all_in(item.hash, prefix + name + b"/")]
            elif item.reason < SKIPPED:
                contents.append((prefix + name, item))
        return contents

    @cached_property
    def _open_databases(self) -> dict[bytes, str]:
        return obstacles.open_databases(self._ws, self._current)
