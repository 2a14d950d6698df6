"""Asks `git blame` about the lines that no entry wrote."""

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from git_ckpt.git.process import Git, GitError
from git_ckpt.paths import as_text
from git_ckpt.review import lines

_HEADER = re.compile(rb"([0-9a-f]{40,64}) \d+ \d+")


class Commit(NamedTuple):
    oid: str
    author: str
    time: int
    summary: str


class GitBlame:
    """`git blame` of a path at a commit. It runs while the caller does other work, who must `close` it."""

    def __init__(self, git: Git, commit: str, path: bytes, *, ignore_whitespace: bool) -> None:
        options = ["--porcelain", "--no-textconv", "--ignore-revs-file=", *(["-w"] if ignore_whitespace else [])]
        self._running = git.start("blame", *options, commit, "--", os.fsdecode(path))

    def close(self) -> None:
        self._running.cancel()

    def commits_of(self, content: bytes, compared: lines.Compared) -> dict[int, Commit]:
        """By position, the commit of each line of `content` that the committed file has too."""
        try:
            texts, commits = _parse(self._running.finish())
        except GitError:  # the commit has no such file, or git has pruned it
            return {}
        compared = compared or _without_carriage_return  # which git may have taken off, or added
        runs = lines.common(list(map(compared, texts)), list(map(compared, lines.split(content))))
        return {j + offset: commits[i + offset] for i, j, size in runs for offset in range(size)}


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
