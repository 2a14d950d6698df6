"""Joins a fetched version of a task with this repository's, by a three-way merge of their fields."""

from git_ckpt.capture import recording
from git_ckpt.errors import CkptError
from git_ckpt.git.repository import Repository
from git_ckpt.store.store import Store
from git_ckpt.tasks import storage
from git_ckpt.tasks.model import MERGED, Task
from git_ckpt.tasks.storage import Revision

# The fields in each group only make sense together, so they are taken from the same side.
_FIELD_GROUPS = (("goal",), ("next",), ("check",), ("status", "outcome", "manual", "superseded_by"))


def merge(repo: Repository, store: Store, label: str, prefer: str | None = None) -> Revision:
    """`label` names either version. Where both changed a field, `prefer` must be `ours` or `theirs`."""
    with store.locked(), store.locks.tasks.held():
        theirs = storage.find(repo, store, label)
        if not theirs.remote:
            diverged = storage.diverged_versions(repo, store.refs, theirs)
            if not diverged:
                return theirs
            theirs = storage.find(repo, store, diverged[0])
        recording.check_name(theirs.name, "task")
        ours = storage.own(store.objects, theirs.name)
        if ours and storage.contains(repo, ours.commit, theirs.commit):
            return ours
        if ours is None or storage.contains(repo, theirs.commit, ours.commit):  # a fast-forward
            store.refs.update([(storage.ref_of(theirs.name), theirs.commit)])
            return theirs._replace(remote=None)
        common = storage.merge_base(repo, ours.commit, theirs.commit)
        base = storage.read(store.objects, ours.name, None, common).task if common else Task()
        task = _merge_lists(base, _merge_texts(base, ours.task, theirs, prefer), theirs.task)
        only_they_saved = ours.task.checkpoint == base.checkpoint
        if only_they_saved or (prefer == "theirs" and theirs.task.checkpoint != base.checkpoint):
            task = task._replace(checkpoint=theirs.task.checkpoint)
        return storage.write(repo, store.refs, ours.name, task, MERGED, [ours.commit, theirs.commit])


def _merge_texts(base: Task, ours: Task, theirs: Revision, prefer: str | None) -> Task:
    merged, conflicts = ours, []
    for fields in _FIELD_GROUPS:
        in_base = [getattr(base, field) for field in fields]
        in_ours = [getattr(ours, field) for field in fields]
        in_theirs = [getattr(theirs.task, field) for field in fields]
        is_conflict = in_ours != in_base and in_theirs not in (in_base, in_ours)
        if is_conflict and prefer is None:
            conflicts.append(f"{fields[0]} is '{_joined(in_ours)}' here and '{_joined(in_theirs)}' in {theirs.label}")
        elif in_ours == in_base or (is_conflict and prefer == "theirs"):
            merged = merged._replace(**dict(zip(fields, in_theirs, strict=True)))
    if conflicts:
        raise CkptError(
            f"task '{theirs.name}' was changed in different ways here and in '{theirs.remote}'",
            *conflicts,
            "choose with --ours or --theirs; the other text stays in the task's history",
        )
    return merged


def _joined(texts: list[str]) -> str:
    return ": ".join(text for text in texts if text)


def _merge_lists(base: Task, ours: Task, theirs: Task) -> Task:
    """Keeps both sides' decisions, each command's latest check, and the artifacts that neither side removed."""
    merged = ours
    for check in sorted((*ours.checks, *theirs.checks), key=lambda check: check.time):
        merged = merged.with_check(check)
    removed = set(base.artifacts) - (set(ours.artifacts) & set(theirs.artifacts))
    return merged._replace(
        decisions=list(dict.fromkeys([*ours.decisions, *theirs.decisions])),
        artifacts=[each for each in dict.fromkeys([*ours.artifacts, *theirs.artifacts]) if each not in removed],
    )
