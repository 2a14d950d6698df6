"""Captures the refs, the stash, git's settings and any operation in progress, and says who may have changed them.

git is asked again only when a few stats show that something may have changed, so a hook takes no longer
in a repository with many refs.
"""

import os
import re
import stat
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress

from git_ckpt import paths
from git_ckpt.errors import DamageError
from git_ckpt.git import head
from git_ckpt.git import state as git_files
from git_ckpt.git.process import GitError
from git_ckpt.git.repository import Repository
from git_ckpt.git.state import RefChange
from git_ckpt.journal.checkpoints import Checkpoint
from git_ckpt.journal.entries import HOST, OUTSIDE, RESTORE, Entry
from git_ckpt.journal.journal import Journal
from git_ckpt.platform import files
from git_ckpt.store.git_state import (
    Bucket,
    GitFile,
    GitState,
    Targets,
    bucket_of,
    changed_settings,
    ref_changes,
    store_refs,
    tagged_object,
)
from git_ckpt.store.hashes import hash_of
from git_ckpt.store.state import State
from git_ckpt.store.store import Store
from git_ckpt.store.vault import Vault
from git_ckpt.worktree import Worktree

_SEEN = "git_state"  # a fact: the stats of git's files when they were last read, and the state that they held
_PASSES = 4
_OBJECT_IDS = re.compile(rb"(?:[0-9a-f]{40,64}\n?)+")
_RUNS_GIT = re.compile(r"\bgit\b")
_COARSEST_TIMESTAMP = 2 * 10**9


def capture(
    worktree: Worktree, store: Store, journal: Journal, previous: bytes | None, *, thorough: bool
) -> bytes | None:
    """Returns the hash of the git state as it is now, or None if git cannot list its refs.

    `previous` is the last checkpoint's. `thorough` also finds a ref whose file was overwritten in place.
    """
    repo, seen = worktree.repo, journal.facts.get(_SEEN)
    if not (previous and seen and seen["state"] == previous.hex()):
        seen = {"places": [], "refs": None, "files": None}
    are_refs_same = not thorough and _digest(map(files.signature, seen["places"])) == seen["refs"]
    if are_refs_same and _digest(_file_signatures(repo)) == seen["files"]:
        return previous

    state = GitState()
    with suppress(DamageError):
        state = GitState.load(store.vault, previous) if previous else state
    read_at = {"refs": seen["refs"] if are_refs_same else None, "files": seen["files"]} if state.settings else {}
    now = worktree.clock()
    try:
        # Each pass reads what has changed since the last, until one finds that no git command got in between.
        for _ in range(_PASSES):
            places = git_files.ref_places(repo)
            signatures = {"refs": list(map(files.signature, places)), "files": _file_signatures(repo)}
            digests: dict[str, str | None] = {part: _digest(each) for part, each in signatures.items()}
            if digests == read_at:
                break
            if digests["refs"] != read_at.get("refs"):
                state = state._replace(buckets=_store_buckets(repo, store, state), stash=git_files.read_stash(repo))
            if digests["files"] != read_at.get("files"):
                state = _with_files(repo, store.vault, state)
            read_at = digests
    except GitError:  # a damaged ref must not cost the user the checkpoint of their files
        return None
    hash = state.store(store.vault)
    trusted = {part: None if _is_racy(each, now) else digests[part] for part, each in signatures.items()}
    if (fact := {"state": hash.hex(), "places": places, **trusted}) != seen:
        journal.facts.set(_SEEN, fact)
    return hash


def places_of_refs(journal: Journal) -> list[str]:
    """`ref_places`, as the last checkpoint found them."""
    return list(journal.facts.get(_SEEN)["places"])


def _file_signatures(repo: Repository) -> list[files.Signature]:
    names = (*git_files.SETTINGS, *git_files.operation_names(repo))
    found = [
        (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        for _, status in git_files.list_files(repo, names)
    ]
    return [*found, files.signature(f"{repo.git_dir}/reftable/tables.list")]


def _digest(signatures: Iterable[files.Signature]) -> str:
    return hash_of(repr(list(signatures)).encode()).hex()[:32]


def _is_racy(signatures: Sequence[files.Signature], now: int) -> bool:
    """Whether a file is so new that another write could leave its timestamps as they are."""
    changed = max((signature[-1] for signature in signatures if signature), default=0)
    has_whole_seconds = changed % 10**9 == 0
    return changed >= now - (_COARSEST_TIMESTAMP if has_whole_seconds else 0)


def _store_buckets(repo: Repository, store: Store, known: GitState) -> dict[str, Bucket]:
    lines = defaultdict(list)
    for line in git_files.list_refs(repo):
        lines[bucket_of(line.partition(b" ")[0])].append(line)
    hashes = {key: store_refs(store.vault, each) for key, each in lines.items()}
    buckets = {key: bucket for key, bucket in known.buckets.items() if bucket.refs == hashes.get(key)}

    values = {key: [paths.as_text(line.partition(b" ")[2]) for line in lines[key]] for key in hashes.keys() - buckets}
    found = _find_targets(repo, store, {value for each in values.values() for value in each})
    for key, oids in values.items():
        tags = {tag: found.tags[tag] for oid in oids for tag in found.tags_from(oid)}
        types = {oid: found.types[oid] for oid in map(found.peeled, oids) if oid in found.types}
        buckets[key] = Bucket(hashes[key], Targets(types, tags).store(store.vault))
    return buckets


def _find_targets(repo: Repository, store: Store, values: Collection[str]) -> Targets:
    """The objects that some refs' values name, and those that annotated tags among them lead to."""
    types: dict[str, str] = {}
    tags: dict[str, str] = {}
    wanted = {value for value in values if not git_files.is_symbolic(value)}
    while wanted:
        found = _types_of(repo, wanted)
        new_tags = [oid for oid, kind in found.items() if kind == "tag"]
        contents = store.objects.read_many(new_tags)
        tags.update((oid, paths.as_text(contents.get(oid) or b"".join(store.objects.chunks(oid)))) for oid in new_tags)
        types.update((oid, kind) for oid, kind in found.items() if kind != "tag")
        wanted = {tagged_object(tags[oid]) for oid in new_tags} - types.keys() - tags.keys()
    return Targets(types, tags)


def _types_of(repo: Repository, oids: Collection[str]) -> dict[str, str]:
    """Objects that git lacks are left out."""
    if not oids:
        return {}
    request = "".join(f"{oid}\n" for oid in oids).encode()
    lines = repo.git.run("cat-file", "--batch-check=%(objectname) %(objecttype)", stdin=request).decode().splitlines()
    return {oid: kind for oid, kind in map(str.split, lines) if kind != "missing"}


def _with_files(repo: Repository, vault: Vault, state: GitState) -> GitState:
    pseudorefs, names = git_files.read_pseudorefs(repo), git_files.operation_names(repo)
    operation = {}
    if git_files.is_in_progress([*names, *pseudorefs]):
        operation = _store_files(repo, vault, names)
        operation.update(
            (name, GitFile(stat.S_IFREG | 0o644, vault.put(oid).hex())) for name, oid in pseudorefs.items()
        )
    contents = (file.read(vault) for file in operation.values())
    oids = {oid for content in contents if _OBJECT_IDS.fullmatch(content) for oid in content.decode().split()}
    return state._replace(
        settings=_store_files(repo, vault, git_files.SETTINGS),
        operation=operation,
        operation_objects={oid: kind for oid, kind in _types_of(repo, oids).items() if kind != "tag"},
    )


def _store_files(repo: Repository, vault: Vault, names: Iterable[str]) -> dict[str, GitFile]:
    stored = {}
    for name, status in git_files.list_files(repo, names):
        with suppress(FileNotFoundError, PermissionError):
            if stat.S_ISDIR(status.st_mode):
                stored[name] = GitFile(status.st_mode, "")
            elif stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
                stored[name] = GitFile(files.mode_of(status), vault.put(git_files.read_file(repo, name)).hex())
    return stored


# What changed, and whose change it is


def changed_paths(store: Store, journal: Journal, last: Checkpoint, old: State, new: State) -> list[bytes]:
    """The journal's names for the git state that this workspace changed since its `last` checkpoint."""
    if old.git is None or new.git is None or old.git == new.git:
        return []
    was, now = GitState.load(store.vault, old.git), GitState.load(store.vault, new.git)
    refs = ref_changes(store.vault, was, now)
    names = [change.name for change in refs] + list(changed_settings(store.vault, was, now))
    if was.stash != now.stash:
        names.append(git_files.STASH)
    changed = [paths.of_git_state(name) for name in names]
    if changed and os.path.isdir(f"{store.repo.common_dir}/worktrees"):
        own = {paths.of_git_state(branch) for branch in (old.head.branch, new.head.branch) if branch}
        others = _changed_by_other_worktrees(store.repo, journal, last, refs, changed) - own
        changed = [path for path in changed if path not in others]
    if was.operation != now.operation:
        changed.append(paths.OPERATION)
    return changed


def _changed_by_other_worktrees(
    repo: Repository, journal: Journal, last: Checkpoint, refs: Sequence[RefChange], changed: Sequence[bytes]
) -> set[bytes]:
    """Refs and settings are shared, so every worktree sees each change. Only one of them made it."""
    checked_out = head.checked_out_branches(repo.git)
    others = {paths.of_git_state(name) for name, old, new in refs if old and new and name in checked_out}
    running = [entry for entry in journal.running_anywhere() if entry.role != HOST]
    if any(entry.workspace == journal.workspace and _runs_git(entry) for entry in running):
        return others
    if any(entry.workspace != journal.workspace and _runs_git(entry) for entry in running):
        return set(changed)
    for workspace in journal.workspaces() - {journal.workspace}:
        for _, id, claimed in journal.of_workspace(workspace).changes.since(last.id):
            shared = [path for path in claimed if paths.is_git_state(path)]
            if shared and (entry := journal.get(id)) and entry.kind != OUTSIDE:
                others.update(shared)
    return others


def _runs_git(entry: Entry) -> bool:
    return _RUNS_GIT.search(entry.command) is not None or entry.kind == RESTORE
