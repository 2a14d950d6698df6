"""Compares a task with the workspace: what has changed since it was saved, and which of its checks are stale."""

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from git_ckpt import paths
from git_ckpt.journal.entries import Entry
from git_ckpt.restore import fetched
from git_ckpt.restore.report import Changed
from git_ckpt.restore.revisions import Target
from git_ckpt.restore.verdict import attributed
from git_ckpt.scope import included
from git_ckpt.store.items import Tier
from git_ckpt.store.manifest import Manifests
from git_ckpt.store.state import State
from git_ckpt.tasks import acceptance, storage
from git_ckpt.tasks.model import Check
from git_ckpt.tasks.storage import Revision
from git_ckpt.workspace import Workspace

UNCHANGED, CHANGED, MISSING, UNKNOWN = "unchanged", "changed", "missing", "not covered"


class CheckStanding(NamedTuple):
    check: Check
    target: Target | None  # None if the state that it ran on is not here
    outdated_by: Sequence[bytes]

    @property
    def is_stale(self) -> bool:
        return self.target is None or self.check.disturbed or bool(self.outdated_by)


class Standing(NamedTuple):
    revision: Revision
    target: Target | None  # the checkpoint of its last save
    changed: Sequence[Changed]
    entries: Mapping[int, Entry]  # those that `changed` refers to
    artifacts: Mapping[str, str]  # UNCHANGED, CHANGED, MISSING or UNKNOWN, by name
    checks: Sequence[CheckStanding]
    unaccepted: Sequence[str]  # fields
    diverged: Sequence[str]  # the other versions that have updates which this one lacks


def compare(ws: Workspace, revision: Revision, current: State) -> Standing:
    """`current` is the newest checkpoint's state."""
    task = revision.task
    refs = storage.refs_of(ws.store.refs, revision.name)
    targets = {key: storage.resolve_checkpoint(ws, refs.get(key)) for key in task.keys}
    changes_since = {key: _changes(ws, target, current) for key, target in targets.items() if target}
    all_changes = [change for changes in changes_since.values() for change in changes]
    entries = ws.journal.get_many(id for change in all_changes for id in change.origin.entries)

    def outdates_a_check(change: Changed) -> bool:
        """Any change does, except to an ignored file that only checks have written, such as a coverage report."""
        item = ws.store.manifests.nearest(current.manifest, change.path)[1]
        writers = [entries[id] for id in change.origin.entries]
        only_checks_wrote_it = bool(writers) and all(entry.task for entry in writers)
        return item.tier == Tier.GIT or not only_checks_wrote_it

    checks = []
    for check in task.checks:
        outdated_by = [change.path for change in changes_since.get(check.checkpoint, ()) if outdates_a_check(change)]
        checks.append(CheckStanding(check, targets.get(check.checkpoint), outdated_by))
    target = targets.get(task.checkpoint)
    changed = changes_since.get(task.checkpoint, [])
    return Standing(
        revision=revision,
        target=target,
        changed=changed,
        entries=entries,
        artifacts={
            name: _artifact_state(ws.store.manifests, name, current, target, changed) for name in task.artifacts
        },
        checks=checks,
        unaccepted=acceptance.unaccepted(ws.store, revision.name, task),
        diverged=storage.diverged_versions(ws.repo, ws.store.refs, revision),
    )


def _changes(ws: Workspace, target: Target, current: State) -> list[Changed]:
    then = fetched.laid_over(ws, current, target.fetched)[0] if target.fetched else target.state
    with ws.store.transaction():
        changes = included.changes(ws.store.manifests, then, current)
    # The journal can only say who made the changes since a checkpoint of this same workspace.
    checkpoint = target.checkpoint
    since = checkpoint.id if checkpoint and checkpoint.workspace == ws.journal.workspace else None
    return attributed(ws.journal, changes, since)


def is_in_artifact(path: bytes, artifact: str) -> bool:
    return artifact == "." or paths.is_within(path, os.fsencode(artifact))


def _artifact_state(
    manifests: Manifests, name: str, current: State, target: Target | None, changed: Sequence[Changed]
) -> str:
    if "://" in name or os.path.isabs(name):
        return UNKNOWN
    path = b"" if name == "." else os.fsencode(name)
    nearest_path, item = manifests.nearest(current.manifest, path)
    if item.is_skipped or (nearest_path != path and not item.is_directory):
        return UNKNOWN
    if nearest_path != path:
        return MISSING
    if any(is_in_artifact(change.path, name) for change in changed):
        return CHANGED
    # A fetched checkpoint has only the git tier to compare with.
    return UNCHANGED if target and (not target.fetched or item.tier == Tier.GIT) else UNKNOWN
