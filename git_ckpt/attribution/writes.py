"""What the file system tells about each change: when it came, and what kind of file and of program it concerns."""

import os
import re
from collections.abc import Collection
from functools import cached_property

from git_ckpt import paths
from git_ckpt.store.items import Item, same_content
from git_ckpt.store.manifest import Manifests

# Files that only programs write, wherever they are.
_OUTPUT_NAME = re.compile(
    rb"\.(?:log|pid|sock|pyc|o|so|class|tsbuildinfo|db|sqlite3?|coverage|eslintcache)(?:-wal|-shm|-journal)?\Z"
    rb"|\.log\.\d+\Z|(?:\A|/)nohup\.out\Z"
)
# Among ignored files, those in these directories or with these endings are outputs too. `.env` and notes are not.
_IGNORED_OUTPUT = re.compile(
    rb"(?:\A|/)(?:_?build|dist|out|output|target|bin|obj|gen|generated|public|_?site|coverage|htmlcov|reports?"
    rb"|test-results|te?mp|var|logs?|cache|\.(?!vscode|idea|claude)[^/]+)/|\.(?:out|tmp|cache|map|bin|a|d)\Z"
)
_DEPENDENCY = re.compile(rb"(?:\A|/)(?:node_modules|\.?venv|site-packages)/")

# The names that editors give to a copy of a file while they save it, or to their lock on it.
_TEMPORARY_NAMES = (b"%s~", b".%s.swp", b".#%s", b"%s___jb_tmp___", b"%s.bck", b"%s.vsctmp", b".%s.kate-swp")
_SWAP_SECONDS = 0.2  # vim updates its swap file as it saves
_CLOCK_LAG = 0.05


class Interval:
    """The time between two checkpoints, as its manifests and the files show it."""

    def __init__(
        self,
        root: str,
        manifests: Manifests,
        before: bytes,
        began: float,
        ended: float,
        touched: Collection[bytes] = (),
    ) -> None:
        self.root = root
        self._prefix = os.fsencode(f"{root}/")
        self._manifests = manifests
        self._before = before  # the manifest
        self._began = began
        self._ended = ended
        self._touched = touched  # every name that the daemon saw change, however briefly it existed
        self._ctimes: dict[bytes, float | None] = {}
        self._existed: dict[bytes, bool] = {}

    def _ctime(self, path: bytes) -> float | None:
        if path not in self._ctimes:
            try:
                self._ctimes[path] = os.lstat(path if paths.is_beyond(path) else self._prefix + path).st_ctime
            except OSError:
                self._ctimes[path] = None
        return self._ctimes[path]

    def time_of(self, path: bytes) -> float:
        """When a path last changed. For one that is gone, or came with its directory, a directory above it tells."""
        for each in (path, *paths.ancestors(path), b""):
            ctime = self._ctime(each)
            if ctime is not None and ctime >= self._began - _CLOCK_LAG:
                return min(ctime, self._ended)
        return self._began

    def directory_time_of(self, path: bytes) -> float | None:
        """When a name last came or went beside a path, if that was in this interval."""
        ctime = self._ctime(paths.parent(path))
        return ctime if ctime and ctime >= self._began else None

    def existed(self, path: bytes) -> bool:
        if path not in self._existed:
            self._existed[path] = self._manifests.lookup(self._before, path) is not None
        return self._existed[path]

    def was_saved_by_editor(self, path: bytes) -> bool:
        directory, name = paths.split(path)
        for pattern in _TEMPORARY_NAMES if self._touched else ():
            temporary = paths.join(directory, pattern % name)
            if temporary in self._touched and self._ctime(temporary) is None and not self.existed(temporary):
                return True
        swapped_at = self._ctime(paths.join(directory, b".%s.swp" % name))
        return swapped_at is not None and 0 <= swapped_at - self.time_of(path) <= _SWAP_SECONDS


class Write:
    """One path's change in an interval. What needs a look at the disk is worked out only when it is asked for."""

    def __init__(self, interval: Interval, path: bytes, old: Item | None, new: Item | None) -> None:
        self._interval = interval
        self.path = path
        self._old = old
        self._new = new

    @property
    def is_creation(self) -> bool:
        return self._old is None

    @property
    def is_deletion(self) -> bool:
        return self._new is None

    @property
    def is_modification(self) -> bool:
        return not (self.is_creation or self.is_deletion)

    @property
    def is_in_new_directory(self) -> bool:
        return self._old is None and not self._interval.existed(self.path.rpartition(b"/")[0])

    def is_renamed_to(self, other: "Write") -> bool:
        return self.is_deletion and other.is_creation and same_content(self._old, other._new)

    @cached_property
    def time(self) -> float:
        return self._interval.time_of(self.path)

    @property
    def directory_time(self) -> float | None:
        return self._interval.directory_time_of(self.path)

    @cached_property
    def is_output(self) -> bool:
        """Whether it is a file that people do not edit. A dependency that existed before may have been patched."""
        item = self._new or self._old
        if _OUTPUT_NAME.search(self.path):
            return True
        if item is None or item.is_in_git:
            return False
        if _DEPENDENCY.search(self.path):
            return not self.is_modification or paths.is_in_tool_cache(self.path)
        return _IGNORED_OUTPUT.search(self.path) is not None

    @cached_property
    def was_saved_by_editor(self) -> bool:
        return self.is_modification and self._interval.was_saved_by_editor(self.path)

    @cached_property
    def family(self) -> bytes:
        """What the files of one series share: a new directory, or else a name but for its numbers."""
        for directory in reversed([*paths.ancestors(self.path)]):
            if not self._interval.existed(directory):
                return directory
        return re.sub(rb"\d+", b"0", self.path)
