"""Finds content that checkpoints put into git's objects before it became ignored, and words the way to remove it."""

import os
import shlex
from collections import defaultdict
from itertools import pairwise

from git_ckpt import paths
from git_ckpt.git import rules
from git_ckpt.git.objects import GITLINK
from git_ckpt.git.process import nul_split
from git_ckpt.journal.journal import Journal
from git_ckpt.platform import files
from git_ckpt.store.store import Store

_MOST_NAMED = 20


def exposed_paths(store: Store, journal: Journal) -> list[bytes]:
    """The topmost ignored paths that are not tracked, and of which a checkpoint's commit holds more than its HEAD."""
    tip = journal.checkpoints.tip()
    if tip is None or tip.state is None:
        return []
    index_tree = store.state(tip).staged.tree
    written = _written_paths(store, journal)
    untracked = [path for path in written if not store.objects.lookup(index_tree, path)]
    ignored = rules.ignored(store.repo, sorted(set(untracked).union(*map(paths.ancestors, untracked))))

    def topmost(path: bytes) -> bytes:
        above = [each for each in paths.ancestors(path) if each in ignored]
        return next((each for each in reversed(above) if not store.objects.lookup(index_tree, each)), path)

    found: set[bytes] = set()
    for path in untracked:
        is_new = path in ignored and topmost(path) not in found
        if is_new and any(_differs_from_head(store, commit, path) for commit in written[path]):
            found.add(topmost(path))
    return sorted(found)


def _written_paths(store: Store, journal: Journal) -> dict[bytes, list[str]]:
    """Each path that some checkpoints' commits add or change, with those commits."""
    live = sorted(journal.checkpoints.live_in_repository(), key=lambda each: each.workspace)
    commits = [each.commit for each in live if each.commit]
    pruned = store.objects.missing(commits)
    commits = [each for each in commits if each not in pruned]
    first = store.objects.commit(commits[0]) if commits else None
    if not (first and first.parents):
        return {}
    request = "".join(f"{new} {old}\n" for old, new in pairwise([first.parents[0], *commits]))
    options = ("--stdin", "-r", "-z", "--no-renames", "--diff-filter=AMT")
    output = store.repo.git.run("diff-tree", *options, stdin=request.encode(), accept=(0, 128))

    written, commit = defaultdict(list), ""
    fields = iter(nul_split(output))
    for field in fields:
        if field.startswith(b":"):  # the modes and ids of a change, whose path is next
            written[next(fields, b"")].append(commit)
        else:
            commit = field.decode()
    return written


def _differs_from_head(store: Store, oid: str, path: bytes) -> bool:
    """What HEAD has is the user's own history, which a purge leaves."""
    commit = store.objects.commit(oid)
    head = store.objects.commit(commit.parents[0]) if commit and commit.parents else None
    item = store.objects.lookup(commit.tree, path) if commit else None
    return bool(head and item and item[0] != GITLINK and item != store.objects.lookup(head.tree, path))


def describe(exposed: list[bytes]) -> str:
    verb = "is" if len(exposed) == 1 else "are"
    return f"{paths.listed(exposed)} {verb} ignored now, but earlier checkpoints put the content into git's objects"


def purge_command(exposed: list[bytes], root: str) -> str:
    """A command for the first few of the paths, to be run in the current directory."""
    is_in_root = files.current_directory() == root
    names = [os.fsdecode(path) for path in exposed[:_MOST_NAMED]]
    is_plain = is_in_root and not any(set(name) & set("*?[\\") or name.startswith((":", "-")) for name in names)
    return shlex.join(["git", "ckpt", "purge", *(names if is_plain else [f":(top,literal){name}" for name in names])])
