"""What `status` and `scope` say about the spare."""

import os
from collections.abc import Iterator

from git_ckpt.api.base import Core
from git_ckpt.api.results import Result
from git_ckpt.spare import objects
from git_ckpt.spare.directory import Record
from git_ckpt.spare.updater import problem_in

_HOLDS = "git's objects, refs and settings, the journal, and every checkpoint, with ignored files"


class SpareStatus(Result):
    enabled: bool
    directory: str | None  # None until it has been made
    size: int
    own_size: int  # the part that it does not share with the repository
    holds: str | None
    not_covered: list[str]
    problem: str | None  # why it could not be updated


def describe_spare(ws: Core) -> SpareStatus:
    spare = ws.spare.current()
    record = spare.read() if spare else None
    size = spare.size() if spare else None
    is_on = ws.config["spare.enabled"]
    return SpareStatus(
        enabled=is_on,
        directory=os.path.realpath(spare.directory) if spare else None,
        size=size.total if size else 0,
        own_size=size.own if size else 0,
        holds=_HOLDS if spare and is_on else None,
        not_covered=list(_not_covered(ws, record, os.path.realpath(spare.directory)))
        if spare and record and is_on
        else [],
        problem=_problem(ws) if is_on else None,
    )


def _problem(ws: Core) -> str | None:
    if os.stat(ws.repo.common_dir).st_uid != os.geteuid():
        return None if os.geteuid() == 0 else "the repository belongs to another user"
    return problem_in(ws.store.directory)


def _not_covered(ws: Core, record: Record, directory: str) -> Iterator[str]:
    yield "watched and skipped paths, and what has changed since the last checkpoint"
    if os.stat(directory).st_dev == os.stat(ws.repo.common_dir).st_dev:
        yield "damage that is done to a file in place, which its hard link shares"
    if record.uncopied:
        yield "objects that a remote has: it is on another file system, and has not copied them"
    for alternate in objects.alternates_of(f"{ws.repo.common_dir}/objects"):
        yield f"objects that are borrowed from {alternate}"
    is_partial = any(key.endswith(".promisor") or key == "extensions.partialclone" for key in ws.repo.settings)
    if is_partial or os.path.exists(f"{ws.repo.common_dir}/shallow"):
        yield "objects that this clone never fetched"
    if directory.startswith(f"{ws.repo.root}/"):
        yield "the deletion of the whole workspace, in which it lies"
