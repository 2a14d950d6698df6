"""What a checkpoint must know of HEAD, the index, nested repositories and ignore rules.

Starting git costs more than the rest of a hook, so each answer is kept until the stats of its files change.
"""

import json
import os
from collections.abc import Iterable

from git_ckpt.errors import CkptError
from git_ckpt.git import head, rules
from git_ckpt.git.process import GitError
from git_ckpt.git.repository import Repository
from git_ckpt.journal.journal import Journal
from git_ckpt.platform import files
from git_ckpt.store.hashes import hash_of
from git_ckpt.store.state import State, StoredIndex
from git_ckpt.store.store import Store
from git_ckpt.store.vault import Vault
from git_ckpt.workspace import Workspace
from git_ckpt.worktree import Worktree

_NESTED = "nested_heads"  # a fact: each nested repository's HEAD, with the stats of the files that it was read from


def read_head(repo: Repository, store: Store) -> head.Head:
    head_file = os.fsdecode(files.read_if_present(f"{repo.git_dir}/HEAD") or b"")
    branch = head_file.partition("ref: ")[2].strip()
    signature = head.ref_signature(repo.git_dir, repo.common_dir, branch)
    try:
        return store.remembered("head", signature, lambda: head.read_head(repo.git))
    except GitError:
        file = f"{repo.common_dir}/{branch}"
        # A power cut can leave the file empty, or full of zeros.
        is_empty = os.path.isfile(file) and not (files.read_if_present(file) or b"").strip(b"\0")
        if not is_empty:
            raise
        way_out = f"remove '{file}': 'git ckpt restore --head' then brings back a checkpoint's"
        raise CkptError(f"the current branch's ref, '{branch}', is empty", way_out) from None


def is_anchored(repo: Repository, store: Store, journal: Journal) -> bool:
    """Whether git still keeps the objects of the last published checkpoint, so that we may build on them."""
    published = journal.checkpoints.last_published()
    if published is None:
        return True
    signature = head.ref_signature(repo.git_dir, repo.common_dir, journal.auto_ref)
    commit = store.remembered("anchor", signature, lambda: store.objects.commit(journal.auto_ref))
    return commit is not None and commit.oid == published.commit


def read_index(worktree: Worktree, vault: Vault, journal: Journal, previous: State | None) -> StoredIndex:
    signature = list(worktree.index.cache_key())
    if previous and journal.facts.get("index") == [signature, list(previous.staged)]:
        return previous.staged
    staged = StoredIndex.store(vault, worktree.index.read())
    journal.facts.set("index", [signature, staged])
    return staged


def nested_heads(repo: Repository, journal: Journal, roots: Iterable[bytes]) -> dict[bytes, head.Head]:
    """The HEAD of the nested repository at each root."""
    known = journal.facts.get(_NESTED) or {}
    heads, current = {}, {}
    for root in roots:
        name = os.fsdecode(root)
        nested = head.NestedRepository(os.path.join(repo.root, name))
        signature = [list(each) for each in nested.signature()]
        is_unchanged = name in known and known[name][0] == signature
        heads[root] = head.Head(*known[name][1]) if is_unchanged else nested.head()
        current[name] = [signature, list(heads[root])]
    if current != known:
        journal.facts.set(_NESTED, current)
    return heads


def rules_changed(ws: Workspace) -> bool:
    """Whether any rule that is not in a .gitignore or .gitattributes has changed since the last call."""
    ws.repo.refresh_settings()
    config, settings = ws.config, ws.repo.settings
    sources = ws.store.remembered("rule files", settings, lambda: rules.outside_rule_files(ws.repo))

    def digest() -> str:
        scope = [config[f"scope.{key}"] for key in ("watch", "skip", "capture", "max_size", "large_file")]
        ignores_case = ws.repo.is_on("core.ignorecase", False)
        everything = [list(map(_digest_of_file, sources)), scope, config.trusted_watch, ignores_case]
        return hash_of(json.dumps(everything).encode()).hex()

    fingerprint = ws.store.remembered("rules", (config, settings, list(map(files.cache_key, sources))), digest)
    if ws.journal.facts.get("rules") == fingerprint:
        return False
    ws.journal.facts.set("rules", fingerprint)
    return True


def _digest_of_file(path: str) -> str:
    """A file that cannot be read counts as empty, as it does for git."""
    is_readable = os.path.isfile(path) and os.access(path, os.R_OK)
    content = files.read_if_present(path) if is_readable else None
    return hash_of(content or b"").hex()
