"""Asks `git blame` about the lines that no entry wrote."""

import os
import re
from collections.abc import Iterable, Sequence, Set
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from git_ckpt import paths
from git_ckpt.git.process import Git, GitError, Running
from git_ckpt.git.repository import Repository
from git_ckpt.paths import as_text
from git_ckpt.review import lines
from git_ckpt.store.state import State

_HEADER = re.compile(rb"([0-9a-f]{40,64}) \d+ \d+")


class Commit(NamedTuple):
    oid: str
    author: str
    time: int
    summary: str


class Place(NamedTuple):
    """A file in a commit."""

    repository: bytes  # the root of a nested repository, or empty for the workspace's own
    commit: str
    path: bytes  # from that root


def place_in(state: State | None, path: bytes, commit: str | None = None) -> Place | None:
    """Where git has a file: in a state's HEAD, or in that of the nested repository around it. `commit` overrides it."""
    nested = state.nested if state else {}
    root = next((directory for directory in paths.ancestors(path) if directory in nested), b"")
    commit = commit or (state and (nested[root] if root else state.head).commit)
    return Place(root, commit, path.removeprefix(root + b"/")) if commit and not paths.is_beyond(path) else None


class GitBlame:
    """Runs `git blame`, if possible while the caller does other work. It must be closed."""

    def __init__(self, repo: Repository, *, ignore_whitespace: bool) -> None:
        self._repo = repo
        self._options = ["--porcelain", "--no-textconv", "--ignore-revs-file=", *(["-w"] if ignore_whitespace else [])]
        self._started: dict[Place, Running] = {}
        self._answer = cache(self._ask)

    def close(self) -> None:
        for running in self._started.values():
            running.cancel()

    def start(self, place: Place | None) -> None:
        if place is None or place in self._started:
            return
        root = os.path.join(self._repo.root, os.fsdecode(place.repository))
        if os.path.isdir(root):
            git = Git(root, {"GIT_DIR": f"{root}/.git", "GIT_WORK_TREE": root}) if place.repository else self._repo.git
            self._started[place] = git.start("blame", *self._options, place.commit, "--", os.fsdecode(place.path))

    def commits_of(
        self, content: bytes, wanted: Set[int], places: Iterable[Place | None], compared: lines.Compared
    ) -> dict[int, Commit]:
        """For the lines of `content` at some positions, the commit according to the first place that has the line."""
        compared = compared or _without_carriage_return  # which git may have taken off, or added
        ours = list(map(compared, lines.split(content)))
        found: dict[int, Commit] = {}
        for place in filter(None, dict.fromkeys(places)):
            if len(found) < len(wanted):
                texts, commits = self._answer(place)
                for i, j, size in lines.common(list(map(compared, texts)), ours):
                    for position in wanted & set(range(j, j + size)):
                        found.setdefault(position, commits[i + position - j])
        return found

    def _ask(self, place: Place) -> tuple[Sequence[bytes], Sequence[Commit]]:
        self.start(place)
        with suppress(GitError):  # the commit has no such file, or git has pruned it
            if running := self._started.pop(place, None):
                return _parse(running.finish())
        return (), ()


def _without_carriage_return(line: bytes) -> bytes:
    return line.removesuffix(b"\r")


def _parse(output: bytes) -> tuple[Sequence[bytes], Sequence[Commit]]:
    """Each line has a header that names its commit. The first for each commit is followed by the commit's details."""
    texts, commits = [], []
    known: dict[bytes, Commit] = {}
    details: dict[bytes, bytes] = {}
    oid = b""
    for line in lines.split(output):
        if line.startswith(b"\t"):
            if oid not in known:
                author, summary = as_text(details[b"author"]), as_text(details[b"summary"])
                known[oid] = Commit(oid.decode(), author, int(details[b"author-time"]), summary)
            texts.append(line[1:])
            commits.append(known[oid])
        elif header := _HEADER.match(line):
            oid = header[1]
        else:
            key, _, value = line.partition(b" ")
            details[key] = value
    return texts, commits
