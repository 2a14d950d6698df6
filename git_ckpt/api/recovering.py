"""`recover`, and the spares that it works from."""

import os
from functools import partial
from typing import TYPE_CHECKING

from git_ckpt.api.base import Path, explaining_errors
from git_ckpt.api.restoring import Report, RestoringMethods, describe_report
from git_ckpt.api.results import Result
from git_ckpt.errors import CkptError
from git_ckpt.paths import RECOVERY_DRAFT
from git_ckpt.spare import directory as spares
from git_ckpt.spare.guard import is_run_by_agent
from git_ckpt.store.commits import MAIN

if TYPE_CHECKING:
    from git_ckpt.recovery.finding import Loss

_LIST_HINT = "'git ckpt recover --list' shows the spares on this machine"


class Spare(Result):
    id: str
    path: str  # of the repository
    time: float  # of its last update
    size: int
    own_size: int  # the part that it does not share with the repository
    exists: bool  # the repository is still there
    expires: float | None  # if it is not, when the spare goes
    directory: str
    host: str | None = None  # if it is another's that shares this home, which alone can see the repository


class RecoveringMethods(RestoringMethods):
    """These work where there is no repository. `place` is a directory, or a spare's id."""

    @explaining_errors()
    def recover(self, place: Path | None = None, *, into: Path | None = None, dry_run: bool = False) -> Report:
        """Rebuilds the repository or worktree that was at `place`, or here, as it was at its last checkpoint.

        Whatever is in the way is saved first. With `into`, a copy is made in that empty directory instead.
        """
        from git_ckpt.recovery import finding, marker, recover

        self._forget_repository()
        target = self._absolute(into) if into is not None else None
        named = _with_id(place)
        directory = spares.main_root(named[1]) if named else self._absolute(place)
        found = finding.repository_at(target or directory)
        if found and marker.read(found.own_dir) and not dry_run and (target is None or found.root == target):
            return describe_report(recover.finish(found, self._progress))

        loss = _to_copy(named, directory) if target else self._to_recover(named, directory)
        if loss is None:
            return self._nothing_to_recover(directory, dry_run=dry_run)
        if target:
            _require_empty(target)
        return self._recover(loss, "recover", into=target, dry_run=dry_run)

    def _to_recover(self, named: "tuple[spares.Spare, spares.Record] | None", directory: str) -> "Loss | None":
        from git_ckpt.recovery import finding

        found = finding.repository_at(directory)
        if named and not named[0].has_repository(named[1]):
            return finding.of_spare(*named)
        loss = finding.at(directory, found)
        if loss and loss.spare and found and found.root == loss.root and (named or finding.has_just_recovered(found)):
            return None  # an older spare of the same place is not what is meant
        if loss or (found and found.root == directory):
            return loss
        here = finding.repository_at(self.directory)
        return finding.of_worktree_in(here.common_dir, directory) if here else None

    def _nothing_to_recover(self, directory: str, *, dry_run: bool) -> Report:
        """It is no error if a recovery has just finished, since that may be the one that the caller saw killed."""
        from git_ckpt.recovery import finding
        from git_ckpt.restore import goals, protocol
        from git_ckpt.workspace import Workspace

        found = finding.repository_at(directory) if os.path.isdir(directory) else None
        if found is None:
            raise CkptError(f"there is no spare of a repository at '{directory}'", _LIST_HINT)
        if not finding.has_just_recovered(found):
            raise CkptError(
                f"nothing to recover: the repository at '{found.root}' is not lost",
                "'git ckpt undo' and 'git ckpt restore' bring back files and git state",
                _LIST_HINT,
            )
        with Workspace(found, self._progress, lenient=True) as ws:
            aim = partial(goals.of_state, "recover", "the repository")
            return describe_report(protocol.restore(ws, aim, dry_run=dry_run))

    @explaining_errors()
    def list_spares(self) -> list[Spare]:
        """The spares on this machine, newest first. Those that have expired are removed."""
        spares.expire()
        described = []
        for id in spares.all_ids():
            try:
                if record := spares.Spare(id).read():
                    described.append(_describe(spares.Spare(id), record))
            except CkptError as error:
                self._warn(error.message, *error.hints)
        return sorted(described, key=lambda each: each.time, reverse=True)

    @explaining_errors()
    def forget_spares(self, place: Path, *, dry_run: bool = False) -> list[Spare]:
        """Removes the spares of the repositories that are or were at `place`, for good."""
        named, directory = _with_id(place), self._absolute(place)
        doomed = [named] if named else [each for each in spares.readable() if spares.main_root(each[1]) == directory]
        if not doomed:
            raise CkptError(f"there is no spare of a repository at '{directory}'", _LIST_HINT)
        if is_run_by_agent():
            raise CkptError(
                "'git ckpt recover --forget' is for a person to run, not an agent", "run it in a terminal of your own"
            )
        described = [_describe(*each) for each in doomed]
        for spare, _ in doomed if not dry_run else ():
            spare.remove()
        return described

    def _absolute(self, path: Path | None) -> str:
        return self._asked_directory if path is None else os.path.realpath(os.path.join(self._asked_directory, path))


def _with_id(place: Path | None) -> "tuple[spares.Spare, spares.Record] | None":
    """The spare that has this id."""
    if place is None or os.fspath(place) not in spares.all_ids():
        return None
    spare = spares.Spare(os.fspath(place))
    record = spare.read()
    return (spare, record) if record else None


def _to_copy(named: "tuple[spares.Spare, spares.Record] | None", directory: str) -> "Loss":
    """A copy can be made of a repository that is not lost, too. One that is comes first."""
    from git_ckpt.recovery import finding

    if named:
        return finding.of_spare(*named)
    found = finding.repository_at(directory)
    loss = finding.at(directory, found)
    if loss and loss.spare:
        return loss
    if own := spares.of_store(loss.git_dir) if loss else spares.of_store(found.common_dir) if found else None:
        if not loss or loss.workspace == MAIN:
            return finding.of_spare(*own)
        raise CkptError("--into makes a repository, and this was a linked worktree", "'git ckpt fork' makes a worktree")
    raise CkptError(f"there is no spare of a repository at '{directory}'", _LIST_HINT)


def _require_empty(directory: str) -> None:
    if os.path.lexists(directory) and not (os.path.isdir(directory) and set(os.listdir(directory)) <= {RECOVERY_DRAFT}):
        raise CkptError(f"'{directory}' already exists and is not an empty directory")


def _describe(spare: spares.Spare, record: spares.Record) -> Spare:
    size, path = spare.size(), spares.main_root(record)
    exists = spare.has_repository(record) and os.path.isdir(path)
    since = spare.gone_since()
    return Spare(
        id=spare.id,
        path=path,
        time=spare.updated(),
        size=size.total,
        own_size=size.own,
        exists=exists,
        host=None if record.is_of_this_host else record.host,
        expires=since / 1e9 + spares.DAYS_KEPT * 86_400 if since and not exists else None,
        directory=os.path.realpath(spare.directory),
    )
