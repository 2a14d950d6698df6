"""Chooses each path's tier, from its name, its place, git's rules and our own settings.

The choice is given as a `Reason`, which implies the tier. Budgets come later, and can still demote a file.
"""

import os
import re
from bisect import bisect_left
from collections.abc import Collection, Sequence
from functools import cached_property
from stat import S_ISDIR, S_ISLNK, S_ISREG
from typing import NamedTuple, TypeVar

from git_ckpt import paths
from git_ckpt.config.loader import Config
from git_ckpt.git import pathspec, rules, shadow
from git_ckpt.git.head import NestedRepository, git_dir_in
from git_ckpt.git.objects import GITLINK, TREE
from git_ckpt.platform import files
from git_ckpt.scan.table import Stat
from git_ckpt.scope import included
from git_ckpt.store.items import PLAIN, Item, Reason, Tier
from git_ckpt.store.state import StoredIndex
from git_ckpt.store.store import Store
from git_ckpt.worktree import Worktree

T = TypeVar("T")

_CACHES = frozenset({b"__pycache__", b".mypy_cache", b".pytest_cache", b".ruff_cache"})
# Inside node_modules, these and editors' state are ordinary content, because packages ship files with such names.
_PROJECT_CACHES = frozenset({b".next", b".turbo", b".parcel-cache"})
_CARGO_MARKS = (b"CACHEDIR.TAG", b".rustc_info.json", b"debug", b"release")
_EDITOR_STATE = rb"(?s)\..+\.sw[m-px]|\.#.+|#.+#|\.DS_Store"

# Spellings of ".git" on NTFS and HFS+, which `git fsck` rejects in a tree.
_LIKE_GIT = rb"(?is)(?:.*\\)?(?:\.git|git~1)[. ]*(?:[:\\].*)?"
_HFS_IGNORED = rb"\xe2\x80[\x8c-\x8f\xaa-\xae]|\xe2\x81[\xaa-\xaf]|\xef\xbb\xbf"
_TILDE, _BACKSLASH = b"~\\"
_NEVER_DIRECTORIES = (b".gitmodules", b".gitattributes")
_NEVER_LINKS = (*_NEVER_DIRECTORIES, b".gitignore", b".mailmap")


MOST_DEPTH = 256
MOST_PATH = files.PATH_MAX - 296  # leaves room for one more name

_IGNORED = int(Reason.IGNORED)
# An untracked path that had one of these reasons stays in the vault.
_STAYS_PRIVATE = frozenset({Reason.IGNORED, Reason.WAS_PRIVATE, Reason.LARGE, Reason.NESTED})
# Editing a file does not change these reasons, as long as it does not grow too large.
_SURVIVES_EDITS = _STAYS_PRIVATE | {
    Reason.PLAIN,
    Reason.FILTERED,
    Reason.NESTED_GIT,
    Reason.INCLUDED,
    Reason.WATCH_PATTERN,
}


def _compile(text: str) -> tuple[str, re.Pattern[bytes], bool]:
    """A pattern's text, its expression, and whether it is for directories only."""
    line = re.sub(rb"(?<![\\ ]) +\Z", b"", os.fsencode(text)).removeprefix(b"!")
    body = line.removesuffix(b"/")
    anywhere = b"" if b"/" in body else b"(?:.*/)?"
    expression = anywhere + pathspec.translate(body.removeprefix(b"/"), crosses_slashes=False)
    return text, re.compile(expression, re.DOTALL), body != line


class Patterns:
    """A list of gitignore patterns from our settings."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self._compiled = [_compile(text) for text in reversed(patterns) if not text.startswith("#")]

    def __bool__(self) -> bool:
        return bool(self._compiled)

    def match(self, path: bytes, is_directory: bool) -> str | None:
        """The last pattern that matches the path itself, unless that is a negation."""
        for text, expression, wants_directory in self._compiled:
            if (is_directory or not wants_directory) and expression.fullmatch(path):
                return None if text.startswith("!") else text
        return None

    def covering(self, path: bytes, is_directory: bool) -> str | None:
        """The pattern that matches the path or a directory above it."""
        if not self._compiled:
            return None
        matches = (self.match(ancestor, True) for ancestor in paths.ancestors(path))
        return self.match(path, is_directory) or next(filter(None, matches), None)


def may_be_special(name: bytes) -> bool:
    """A quick first test: False means that neither a tier nor a restore treats a file specially for this name."""
    return name[0] in b".#" or _TILDE in name or _BACKSLASH in name or not name.isascii() or name == b"workspace.xml"


def only_ordinary(files: dict[bytes, T]) -> dict[bytes, T]:
    """The files whose names cannot be special. For speed, it first tests all the names at once."""
    names = b"/".join([b"", *files])
    if names.isascii() and not any(map(names.__contains__, (b"/.", b"/#", b"~", b"\\", b"/workspace.xml"))):
        return files
    return {name: each for name, each in files.items() if not may_be_special(name)}


def exists(root_fd: int, path: bytes) -> bool:
    return os.access(path, os.F_OK, dir_fd=root_fd)


def skip_reason(root_fd: int, directory: bytes, name: bytes, is_directory: bool) -> Reason | None:
    """Whether a name is a built-in cache or an editor's state."""
    if not is_directory:
        is_ide_state = name == b"workspace.xml" and directory.endswith(b".idea")
        is_state = is_ide_state or (name[0] in b".#" and re.fullmatch(_EDITOR_STATE, name))
        return Reason.EDITOR if is_state and b"node_modules" not in directory.split(b"/") else None
    above = directory.split(b"/")
    is_cache = (
        name in _CACHES
        or (name in _PROJECT_CACHES and b"node_modules" not in above)
        or (name == b".cache" and above[-1] == b"node_modules")
        or (name == b".cc-writes" and above[-1] == b".claude")  # Claude Code makes it for its sandbox
        or (
            name == b"target"
            and exists(root_fd, paths.join(directory, b"Cargo.toml"))
            and any(exists(root_fd, paths.join(directory, b"target/" + mark)) for mark in _CARGO_MARKS)
        )
    )
    return Reason.CACHE if is_cache else None


def is_reserved(name: bytes, mode: int) -> bool:
    """Whether git would refuse this name in a tree, for a path of this type."""
    if not name.isascii():
        name = re.sub(_HFS_IGNORED, b"", name)
    name = name.lower()
    if name in (_NEVER_LINKS if S_ISLNK(mode) else _NEVER_DIRECTORIES if S_ISDIR(mode) else ()):
        return True
    return b"git" in name and bool(re.fullmatch(_LIKE_GIT, name))


class Question(NamedTuple):
    """A path that needs a tier."""

    path: bytes
    stat: Stat
    inherited: int  # its directory's reason
    previous: Item | None
    is_fresh: bool  # its content may have changed


class Classifier:
    """Serves one pass. `restaged` holds the paths whose index entry has changed since the last checkpoint."""

    def __init__(
        self, worktree: Worktree, store: Store, config: Config, staged: StoredIndex, restaged: set[bytes]
    ) -> None:
        self._worktree = worktree
        self._store = store
        self._staged = staged
        self._restaged = restaged
        self._large = config["scope.large_file"]
        self._watch = Patterns(config["scope.watch"])
        self._trusted_watch = Patterns(config.trusted_watch)
        self._skip = Patterns(config["scope.skip"])
        self.capture = Patterns(config["scope.capture"])
        # In a directory with one of these reasons, a file with an ordinary name needs no test against any pattern.
        self._simple_reasons = () if self._watch or self._skip else (PLAIN, _IGNORED)
        spares = (shadow.state_directory(), os.path.expanduser(config["spare.directory"]))
        self._spare_directories = list(filter(None, spares))  # which a home directory that is a workspace holds
        self._nested_tracked: dict[bytes, list[bytes]] = {}

    @cached_property
    def _own(self) -> set[bytes]:
        """The git directories and the spares. An included directory can reach these, and the workspace itself too."""
        repo = self._worktree.repo
        ours = (repo.git_dir, repo.common_dir, f"{repo.root}/{paths.RECOVERY_DRAFT}", *self._spare_directories)
        inside = {os.fsencode(os.path.relpath(directory, repo.root)) for directory in ours}
        spares = {os.fsencode(os.path.realpath(directory)) for directory in self._spare_directories}
        return inside | spares | included.own(repo)

    def keeps_tier(self, previous: Item, stat: Stat) -> bool:
        """Whether an edited file keeps its tier, given that no rule has changed."""
        return previous.reason in _SURVIVES_EDITS and (previous.reason != PLAIN or stat.size <= self._large)

    def prepare(self, directories: Collection[bytes]) -> None:
        """Reads what is staged in many directories at once."""
        self._store.objects.read_ahead([self._store.objects.subtree(self._staged.tree, each) for each in directories])

    def plainly_tracked(self, directory: bytes) -> dict[bytes, str]:
        """The blob ids of a directory's staged files, by name, for those that are in the git tier unless filtered."""
        staged = self._store.objects.directory(self._staged.tree, directory) if self._simple_reasons else {}
        return only_ordinary({name: oid for name, (mode, oid) in staged.items() if S_ISREG(mode)})

    def is_uniform(self, directory: bytes) -> bool:
        """Whether an ignored directory's contents all inherit its tier: no pattern is set, and nothing is tracked."""
        return bool(self._simple_reasons) and not (self._index_mode(directory) or self._intended)

    def classify(self, questions: Sequence[Question]) -> list[int]:
        """A reason for each path. git is run twice at most: once for filters, and once for ignore rules."""
        reasons = list(map(self._from_place, questions))
        candidates = [
            each for each, reason in zip(questions, reasons, strict=True) if not (reason or S_ISDIR(each.stat.mode))
        ]
        filtering = rules.ask_filtered(self._worktree.repo, [file.path for file in candidates])
        try:
            untracked = [
                at for at, reason in enumerate(reasons) if reason is None and not self._is_tracked_file(questions[at])
            ]
            ignored = rules.ignored(self._worktree.repo, [questions[at].path for at in untracked])
            for at in untracked:
                reasons[at] = self._untracked(questions[at], questions[at].path in ignored)
        finally:
            filtered = filtering()
        # Losing .gitattributes must not send a git-crypt file's plain text into git's objects.
        filtered.update(
            path
            for path, _, _, previous, _ in candidates
            if previous and previous.reason == Reason.FILTERED and path not in self._restaged
        )
        return [
            reason or (Reason.FILTERED if each.path in filtered else PLAIN)
            for each, reason in zip(questions, reasons, strict=True)
        ]

    def enters(self, path: bytes, reason: int) -> bool:
        """Whether a directory is listed. A skipped one is, for the sake of tracked files."""
        if reason >= Reason.CACHE:
            return reason not in (Reason.OWN, Reason.WORKTREE) and self._holds_tracked(path)
        return reason != Reason.TOO_DEEP

    def _from_place(self, question: Question) -> int | None:
        """The reason that a path's name, kind or directory gives it. None if it is for git's rules to say."""
        path, stat, inherited, _, _ = question
        directory, _, name = path.rpartition(b"/")
        if S_ISREG(stat.mode) and inherited in self._simple_reasons and not may_be_special(name):  # as most are
            if inherited == PLAIN:
                return None
            return PLAIN if self._is_tracked_file(question) else inherited
        is_directory = S_ISDIR(stat.mode)
        if name == paths.TEMPORARY or path in self._own:
            return Reason.OWN
        if is_directory and (len(path) > MOST_PATH or path.count(b"/") >= MOST_DEPTH):
            return Reason.TOO_DEEP
        is_repository = is_directory and exists(self._worktree.root_fd, path + b"/.git")
        if is_repository and self._is_other_worktree(path):
            return Reason.WORKTREE

        skipped = None if inherited == Reason.NESTED_GIT else self._skip_reason(question, directory, name)
        if skipped and (is_directory or not self._holds_tracked(path)):
            return skipped
        if not (is_directory or S_ISREG(stat.mode) or S_ISLNK(stat.mode)):
            return Reason.SPECIAL
        if self._is_watched(question):
            return Reason.WATCH_PATTERN
        if inherited == Reason.NESTED_GIT or name == b".git":
            return Reason.NESTED_GIT
        if inherited >> 4 == Tier.VAULT:
            return Reason.PLAIN if self._is_tracked_file(question) else inherited
        if skipped and not self._is_tracked_file(question):  # it is a nested repository that tracks it
            return Reason.NESTED
        if is_reserved(name, stat.mode):
            return Reason.RESERVED_NAME
        return Reason.NESTED if is_repository else None

    def _is_watched(self, question: Question) -> bool:
        path, is_directory = question.path, S_ISDIR(question.stat.mode)
        if question.inherited != Reason.WATCH_PATTERN and not self._watch.match(path, is_directory):
            return False
        # An untrusted file must not be able to take tracked files out of checkpoints.
        return bool(self._trusted_watch.covering(path, is_directory)) or not self._is_tracked_file(question)

    def _skip_reason(self, question: Question, directory: bytes, name: bytes) -> int | None:
        is_directory = S_ISDIR(question.stat.mode)
        if question.inherited >= Reason.CACHE:
            reason: int | None = question.inherited
        elif self._skip and self._skip.match(question.path, is_directory):
            reason = Reason.SKIP_PATTERN
        else:
            reason = skip_reason(self._worktree.root_fd, directory, name, is_directory)
        return None if reason and self.capture.covering(question.path, is_directory) else reason

    def _untracked(self, question: Question, is_ignored: bool) -> int:
        """The reason for a path that is not a tracked file. An ignored one is remembered as private."""
        path, stat, _, previous, _ = question
        if is_ignored:
            self._store.private.add(path)
            return Reason.IGNORED
        if S_ISDIR(stat.mode) and self._index_mode(path):
            return Reason.PLAIN
        if previous and previous.reason == Reason.PRIVATE_COPY:
            return Reason.PRIVATE_COPY
        if previous and previous.reason == Reason.IGNORED:
            self._store.private.add(path)  # so far, only a directory above it may be listed
        if path in self._store.private:
            return Reason.WAS_PRIVATE
        if stat.size > self._large:
            return Reason.LARGE
        if previous and previous.reason in _STAYS_PRIVATE:
            return Reason.WAS_PRIVATE
        return Reason.PLAIN

    @cached_property
    def _intended(self) -> set[bytes]:
        """Paths added with `git add -N`, which are tracked but in no tree."""
        unusual = self._staged.load(self._store.vault).unusual()
        return {path for path, records in unusual.items() if records[-1].tag == b"N"}

    def _index_mode(self, path: bytes) -> int:
        item = self._store.objects.lookup(self._staged.tree, path)
        return item[0] if item else 0

    def _is_tracked_file(self, question: Question) -> bool:
        if S_ISDIR(question.stat.mode):
            return False
        return self._index_mode(question.path) not in (0, TREE, GITLINK) or question.path in self._intended

    def _holds_tracked(self, path: bytes) -> bool:
        """Whether the path, or anything below it, is tracked here or in the nested repository that it is in."""
        if self._index_mode(path) or any(paths.is_within(each, path) for each in self._intended):
            return True
        root = next((each for each in paths.ancestors(path) if exists(self._worktree.root_fd, each + b"/.git")), None)
        if root is None:
            return False
        if root not in self._nested_tracked:
            nested = NestedRepository(os.path.join(self._worktree.repo.root, os.fsdecode(root)))
            self._nested_tracked[root] = sorted(each + b"/" for each in nested.tracked())
        tracked, prefix = self._nested_tracked[root], path[len(root) + 1 :] + b"/"
        at = bisect_left(tracked, prefix)
        return at < len(tracked) and tracked[at].startswith(prefix)

    def _is_other_worktree(self, path: bytes) -> bool:
        target = os.path.realpath(git_dir_in(os.path.join(self._worktree.repo.root, os.fsdecode(path))))
        common = self._worktree.repo.common_dir
        return target == common or os.path.dirname(target) == f"{common}/worktrees"
