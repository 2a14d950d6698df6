"""Describes a checkpoint's scope for people: what is in each tier, why, and what it takes on disk."""

import os
from collections.abc import Iterator
from typing import NamedTuple

from git_ckpt import paths
from git_ckpt.config.loader import Config
from git_ckpt.git import rules
from git_ckpt.git.packing import ObjectFiles
from git_ckpt.git.pathspec import Pathspec
from git_ckpt.git.refs import NAMESPACE
from git_ckpt.git.repository import Repository
from git_ckpt.journal.journal import Journal
from git_ckpt.scope import included
from git_ckpt.scope.tiers import MOST_DEPTH, MOST_PATH, Patterns
from git_ckpt.store import git_tier
from git_ckpt.store.items import Item, Kind, Reason, Tier
from git_ckpt.store.manifest import Manifests
from git_ckpt.store.state import State
from git_ckpt.store.store import Store
from git_ckpt.worktree import Worktree

# Each reason for a tier, in words.
WORDS: dict[int, str] = {
    Reason.PLAIN: "tracked, or not ignored",
    Reason.PASSAGE: "leads to an included path, and is not covered itself",
    Reason.IGNORED: "ignored",
    Reason.WAS_PRIVATE: "was in the vault, and is not tracked",
    Reason.LARGE: "untracked, and larger than scope.large_file",
    Reason.FILTERED: "has a filter attribute",
    Reason.NESTED: "in a nested repository",
    Reason.NESTED_GIT: "a nested repository's .git",
    Reason.RESERVED_NAME: "has a name that git refuses",
    Reason.PINNED: "saved before a restore replaced it",
    Reason.INCLUDED: "in scope.include",
    Reason.PRIVATE_COPY: "has the content of a private file, and is not staged",
    Reason.WATCH_PATTERN: "matches scope.watch",
    Reason.SPECIAL: "a FIFO, socket or device",
    Reason.TOO_DEEP: f"over {MOST_DEPTH} directories or {MOST_PATH:,} bytes deep",
    Reason.UNREADABLE: "not readable",
    Reason.OVER_BUDGET: "larger than scope.max_size",
    Reason.VAULT_FULL: "the vault has reached vault.max_size",
    Reason.DISK_FULL: "the disk is down to vault.keep_free_percent",
    Reason.OUT_OF_TIME: "not reached within scope.max_seconds",
    Reason.THINNED: "this old version was thinned to make room",
    Reason.PURGED: "taken out by 'git ckpt purge'",
    Reason.CACHE: "a built-in cache",
    Reason.EDITOR: "an editor's state",
    Reason.SKIP_PATTERN: "matches scope.skip",
    Reason.WORKTREE: "another worktree",
    Reason.OWN: "git's or git ckpt's own",
}

OUTPUT_DIRECTORIES = (b"build", b"dist", b"out", b"target")
_REBUILD = {
    b"node_modules": "reinstall it, as with 'npm ci'",
    b".venv": "reinstall it, as with 'uv sync'",
    b"venv": "reinstall it, as with 'pip install'",
    b"vendor": "fetch the dependencies again",
    **dict.fromkeys(OUTPUT_DIRECTORIES, "do a clean build"),
}


def can_be_rebuilt(path: bytes) -> bool:
    """Whether a path is in a directory that is known for holding dependencies or a build's output."""
    return not _REBUILD.keys().isdisjoint(paths.names(path))


def how_to_rebuild(path: bytes, reason: int) -> str:
    """Advice on a path that a restore cannot bring back."""
    if reason == Reason.UNREADABLE:
        return "make it readable to have it covered"
    if reason == Reason.THINNED:
        return "a larger vault.max_size keeps more, and a save keeps all"
    if reason == Reason.PURGED:
        return "what it held then is not known"
    return next((_REBUILD[name] for name in paths.names(path) if name in _REBUILD), "rerun whatever makes it")


NEVER_COVERED = (
    "the loss of the disk: a checkpoint is not a backup",
    "whatever else lies beyond the workspace: databases, remotes, services, global installs",
    "files outside it that a command changed, unless its line named them or it was observed",
    "reflogs other than the stash's, unless a recorded command expired them",
    "running processes and the environment",
    "changes to owners, extended attributes and ACLs, and which files are hard links to each other",
    "a submodule's index and HEAD; another nested repository's, unless its whole directory comes back",
    "writes through mmap or through a hard link from outside, until a scan sees their timestamp",
)


class Covered(NamedTuple):
    """A path, with the number and size of the files of its tier at or below it."""

    path: bytes
    is_directory: bool
    tier: int
    reason: int
    files: int
    size: int


def roots(manifests: Manifests, state: State, tier: Tier) -> list[Covered]:
    """The topmost paths that are wholly in a tier, largest first."""
    found = []

    def visit(directory: bytes, manifest: bytes) -> None:
        for name, item in manifests.node(manifest).items():
            if item.kind != Kind.DIRECTORY and item.tier != tier:
                continue
            path, totals = paths.join(directory, name), manifests.totals(item)
            if not (count := totals.files[tier]):
                continue
            # Something skipped inside a directory does not split it up, nor does a tracked file in an ignored one.
            others = sum(totals.files[: Tier.SKIPPED]) - (count if tier != Tier.SKIPPED else 0)
            if item.is_directory and item.tier != tier and (others or item.tier == Tier.GIT):
                visit(path, item.hash)
            else:
                reason = manifests.reason_for(item, tier)
                is_directory = item.kind in (Kind.DIRECTORY, Kind.UNLISTED)
                found.append(Covered(path, is_directory, tier, reason, count, totals.sizes[tier]))

    if manifests.node(state.manifest).sums[tier]:
        visit(b"", state.manifest)
    return sorted(found, key=lambda each: (-each.size, each.path))


class Explained(NamedTuple):
    path: bytes
    tier: int | None  # None if the checkpoint knows that it was absent
    reason: str


def explain(repo: Repository, store: Store, config: Config, state: State, pathspec: Pathspec) -> list[Explained]:
    """The tier of each path that a pathspec names, and the rule that chose it."""
    return [
        _explain(repo, store, config, state, path) for path in dict.fromkeys(_named(store.manifests, state, pathspec))
    ]


def _named(manifests: Manifests, state: State, pathspec: Pathspec) -> Iterator[bytes]:
    """Each literal path of a pathspec, present or not, and the topmost paths that its wildcards match."""

    def enter(path: bytes, _: Item) -> bool:
        return pathspec.may_match_below(path) and not (path and spec.matches(path))

    for spec in pathspec.included:
        has_no_wildcard = spec.prefix == spec.path
        if spec.path and (has_no_wildcard or manifests.lookup(state.manifest, spec.path)):
            yield spec.path
            continue
        for path, _ in manifests.walk(state.manifest, enter):
            if spec.matches(path) and pathspec.matches(path):
                yield path


def _explain(repo: Repository, store: Store, config: Config, state: State, path: bytes) -> Explained:
    if paths.is_within(path, b".git"):
        return Explained(path, Tier.SKIPPED, "the git directory is never covered")
    if not included.covers(state, path):
        return Explained(path, Tier.SKIPPED, "beyond the workspace, and not in scope.include")
    at, item = store.manifests.nearest(state.manifest, path)
    if at != path and item.kind != Kind.UNLISTED:
        return Explained(path, None, "not there")
    reason, totals = item.reason, store.manifests.totals(item)
    if item.is_directory and totals.files[Tier.WATCHED] and not sum(totals.files[: Tier.WATCHED]):
        reason = store.manifests.reason_for(item, Tier.WATCHED)
    words = WORDS[reason]
    if reason == Reason.PLAIN:
        words = "tracked" if store.objects.lookup(state.staged.tree, path) else "untracked, and not ignored"
    elif reason == Reason.IGNORED:
        matched = rules.ignored(repo, [*reversed([*paths.ancestors(path)]), path])
        if topmost_rule := next(iter(matched.values()), ""):
            words += f" by {topmost_rule}"
    elif reason in (Reason.WATCH_PATTERN, Reason.SKIP_PATTERN):
        patterns = Patterns(config["scope.watch" if reason == Reason.WATCH_PATTERN else "scope.skip"])
        if pattern := patterns.covering(at, item.kind in (Kind.DIRECTORY, Kind.UNLISTED)):
            words += f" '{pattern}'"
    own_tier = item._replace(reason=reason).tier
    others = [tier.name.lower() for tier in Tier if totals.files[tier] and tier != own_tier]
    if item.is_directory and others:
        words += f"; it also holds {' and '.join(others)} paths"
    return Explained(path, own_tier, words)


def disk_use(worktree: Worktree, store: Store, journal: Journal) -> dict[str, int]:
    """Bytes in the store, and in the objects that only checkpoints keep in git (where git can say)."""
    names = (f"{store.directory}/journal.db", worktree.table_path)
    use = {
        "vault": store.vault.size(),
        "journal": sum(os.path.getsize(name) for name in names if os.path.exists(name)),
    }
    if refs := list(store.refs.list(NAMESPACE).values()):
        live = [each.commit for each in journal.checkpoints.live_in_repository() if each.commit]
        ours = "\n".join([*refs, *live]).encode() + b"\n"
        measure = ("rev-list", "--objects", "--disk-usage", "--ignore-missing", "--missing=allow-any", "--stdin")
        less_the_users = ("--not", f"--exclude={NAMESPACE}*", "--all")
        if size := worktree.repo.git.run(*measure, *less_the_users, stdin=ours, accept=(0, 128, 129)).strip():
            waiting = [name for name, kind in git_tier.own_packs(store.facts).items() if kind == git_tier.WAITING]
            use["git"] = int(size) + sum(map(ObjectFiles(worktree.repo).size, waiting))
    return use
