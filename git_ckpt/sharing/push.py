"""Works out what a push sends. A checkpoint travels as a commit that names what stays, in place of its manifest."""

import json
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from git_ckpt import paths
from git_ckpt.capture import recording
from git_ckpt.capture.keeper import parents_without_keeper
from git_ckpt.errors import CkptError
from git_ckpt.git import rules
from git_ckpt.git.objects import ObjectWriter
from git_ckpt.paths import as_text
from git_ckpt.restore import revisions
from git_ckpt.restore.fetched import LEFT_OUT
from git_ckpt.sharing.remote import HANDOFFS, SAVED, TASKS, Remote
from git_ckpt.store.commits import commit_message, subject_of
from git_ckpt.store.items import Reason, Tier
from git_ckpt.store.manifest import Manifests
from git_ckpt.tasks import storage
from git_ckpt.workspace import Workspace


class Outgoing(NamedTuple):
    kind: str  # checkpoint or task
    name: str
    refs: dict[str, str]  # to set on the remote; none if it is up to date
    untracked: Sequence[bytes]  # files that go along though no commit or index has them
    left_out: Sequence[bytes]
    replaces: bool = False


class _Parcel(NamedTuple):
    commit: str
    untracked: Sequence[bytes]
    left_out: Sequence[bytes]


def plan(ws: Workspace, remote: Remote, names: Sequence[str], *, force: bool, allow_ignored: bool) -> list[Outgoing]:
    """With no names, every task and every checkpoint that was saved with `save`."""
    saved = {each.ref.rpartition("/")[2]: each for each in recording.list_saved(ws.store, ws.journal)}
    tasks = [name for name, where in storage.tips(ws.store.refs) if where is None]
    if "latest" in names and saved:
        names = [next(iter(saved)) if name == "latest" else name for name in names]
    if unknown := [name for name in names if name not in saved and name not in tasks]:
        raise CkptError(
            f"'{unknown[0]}' is neither a saved checkpoint nor a task",
            "automatic checkpoints never travel; 'git ckpt list' and 'git ckpt task list' show what can",
        )
    wanted = [name for name, each in saved.items() if name in names or not (names or each.id is None)]
    tasks = [name for name in tasks if name in names or not names]
    if not (wanted or tasks):
        raise CkptError("there is nothing to push", "'git ckpt save NAME' or 'git ckpt task save NAME' comes first")

    theirs = remote.refs
    with ws.store.locked():
        outgoing = [_checkpoint(ws, name, saved[name].ref, theirs) for name in wanted]
        outgoing += [_task(ws, remote, name) for name in tasks]
    if taken := [each.name for each in outgoing if each.replaces and not force]:
        raise CkptError(
            f"'{remote.name}' already has another checkpoint named '{taken[0]}', so nothing was shared",
            "name what to push, save it under another name, or replace the remote's with --force",
        )
    for each in () if allow_ignored else outgoing:
        if ignored := sorted(rules.ignored(ws.repo, each.untracked)):
            raise CkptError(
                f"{each.kind} '{each.name}' holds {paths.quoted(ignored[0])}, which is ignored now",
                "nothing was shared; --allow-ignored sends it even so",
            )
    return outgoing


def _checkpoint(ws: Workspace, name: str, ref: str, theirs: dict[str, str]) -> Outgoing:
    parcel, there = _parcel(ws, ref), theirs.get(f"{SAVED}/{name}")
    if there == parcel.commit:
        return Outgoing("checkpoint", name, {}, (), ())
    refs = {f"{SAVED}/{name}": parcel.commit}
    return Outgoing("checkpoint", name, refs, parcel.untracked, parcel.left_out, there is not None)


def _task(ws: Workspace, remote: Remote, name: str) -> Outgoing:
    """A task only ever moves forward, even with --force. Of its checkpoints, those of the newest revision go."""
    revision, there = storage.find(ws.repo, ws.store, name), remote.refs.get(f"{TASKS}/{name}")
    if there and storage.contains(ws.repo, there, revision.commit):
        return Outgoing("task", name, {}, (), ())
    if there and not storage.contains(ws.repo, revision.commit, there):
        raise CkptError(
            f"'{remote.name}' has updates to task '{name}' that this repository lacks, so nothing was shared",
            f"run 'git ckpt fetch {remote.name}' and 'git ckpt task merge {remote.name}/{name}', then push again",
        )
    kept = storage.refs_of(ws.store.refs, name)
    refs = {f"{HANDOFFS}/{name}/{key}": kept[key] for key in sorted(revision.task.keys) if key in kept}
    parcels = {ref: _parcel(ws, own) for ref, own in refs.items() if ref not in remote.refs}
    return Outgoing(
        "task",
        name,
        {**{ref: parcel.commit for ref, parcel in parcels.items()}, f"{TASKS}/{name}": revision.commit},
        sorted({path for parcel in parcels.values() for path in parcel.untracked}),
        sorted({path for parcel in parcels.values() for path in parcel.left_out}),
    )


def _parcel(ws: Workspace, ref: str) -> _Parcel:
    """The same checkpoint always gives the same commit, which is how a second push knows it."""
    target, commit = revisions.resolve(ws, ref), ws.store.objects.commit(ref)
    assert commit is not None
    untracked = ws.store.objects.differing(target.state.staged.tree, commit.tree, "--diff-filter=A")
    if target.fetched:
        return _Parcel(commit.oid, untracked, sorted(target.fetched.left_out or ()))
    left_out = sorted(_staying(ws.store.manifests, target.state.manifest))
    message = commit_message(subject_of(commit), target.state.head, {LEFT_OUT: json.dumps([*map(as_text, left_out)])})
    with ObjectWriter(ws.repo) as writer:
        parents = parents_without_keeper(ws.store.objects, writer, commit)
        return _Parcel(writer.add_commit(commit.tree, parents, message, commit.time), untracked, left_out)


def _staying(manifests: Manifests, manifest: bytes, directory: bytes = b"") -> Iterator[bytes]:
    """The topmost paths with nothing in the git tier. Built-in caches are not worth naming."""
    for name, item in manifests.node(manifest).items():
        path, files = paths.join(directory, name), manifests.totals(item).files
        if paths.is_beyond(path):  # not even their names are the remote's business
            continue
        if item.is_directory and (files[Tier.GIT] or item.tier == Tier.GIT):
            if any(files[Tier.VAULT :]):
                yield from _staying(manifests, item.hash, path)
        elif files[Tier.VAULT] or files[Tier.WATCHED] or item.reason == Reason.SKIP_PATTERN:
            yield path


def deletions(remote: Remote, names: Sequence[str]) -> list[str]:
    """The remote's refs of some checkpoints and tasks."""
    refs = []
    for name in names:
        own = (f"{SAVED}/{name}", f"{TASKS}/{name}")
        if not (found := [ref for ref in remote.refs if ref in own or ref.startswith(f"{HANDOFFS}/{name}/")]):
            raise CkptError(f"'{remote.name}' has no checkpoint or task named '{name}'")
        refs += found
    return refs
