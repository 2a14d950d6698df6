"""`promote`, `push` and `fetch`: getting work out as a commit, and to and from a git remote."""

import shlex
from collections.abc import Callable, Sequence
from dataclasses import field

from git_ckpt.api.base import Base
from git_ckpt.api.entries import Gap, describe_gaps
from git_ckpt.api.results import NOT_IN_JSON, Result
from git_ckpt.errors import UsageError
from git_ckpt.paths import as_text


class LeftOut(Result):
    path: str
    reason: str


class Promoted(Result):
    commit: str
    branch: str
    parents: list[str]
    paths: list[str]  # that the commit changes
    left_out: list[LeftOut]  # what `git add --all` might have taken
    gaps: list[Gap]  # tracked paths that the commit may not have as the workspace had them


class PushedItem(Result):
    kind: str  # checkpoint or task
    name: str
    sent: bool  # if not, the remote has it already
    untracked: list[str]  # files that go along though no commit or index has them
    left_out: list[str]  # paths that stay here, and are only named
    replaces: bool = field(metadata=NOT_IN_JSON)


class Pushed(Result):
    remote: str
    dry_run: bool
    items: list[PushedItem]


class DeletedFromRemote(Result):
    remote: str
    dry_run: bool
    deleted: list[str]


class FetchedItem(Result):
    kind: str  # checkpoint or task
    name: str  # as REMOTE/NAME
    commit: str
    change: str  # new, unchanged, replaced, updated, diverged or pruned


class Fetched(Result):
    remote: str
    items: list[FetchedItem]
    problems: list[str]


class SharingMethods(Base):
    def promote(
        self,
        checkpoint: str | int,
        *,
        branch: str | None = None,
        message: str | None = None,
        sign: bool | None = None,
        allow_empty: bool = False,
    ) -> Promoted:
        """Makes an ordinary commit of a checkpoint, on a branch. The workspace and HEAD stay as they are."""
        from git_ckpt.git.branches import HEADS
        from git_ckpt.sharing.promote import promote

        with self._open() as ws:
            done = promote(ws, str(checkpoint), branch, message, sign=sign, allow_empty=allow_empty)
        return Promoted(
            commit=done.commit,
            branch=done.branch.removeprefix(HEADS),
            parents=list(done.parents),
            paths=[as_text(path) for path in done.changed],
            left_out=[LeftOut(path=as_text(path), reason=reason) for path, reason in done.left_out],
            gaps=describe_gaps(done.gaps),
        )

    def push(
        self,
        remote: str,
        names: Sequence[str] = (),
        *,
        dry_run: bool = False,
        force: bool = False,
        allow_ignored: bool = False,
        before_sending: Callable[[Pushed], None] | None = None,
    ) -> Pushed:
        """Sends saved checkpoints and tasks, by default all, to a git remote, URL or path.

        `before_sending` is given the result first, in a dry run too. If it raises, nothing is sent.
        """
        from git_ckpt.sharing import push
        from git_ckpt.sharing.remote import Remote

        with self._open() as ws:
            destination = Remote(ws.repo, ws.store, remote, self.directory)
            outgoing = push.plan(ws, destination, _as_list(names), force=force, allow_ignored=allow_ignored)
            items = [
                PushedItem(
                    kind=each.kind,
                    name=each.name,
                    sent=bool(each.refs),
                    untracked=[as_text(path) for path in each.untracked],
                    left_out=[as_text(path) for path in each.left_out],
                    replaces=each.replaces,
                )
                for each in outgoing
            ]
            pushed = Pushed(remote=destination.name, dry_run=dry_run, items=items)
            if before_sending:
                before_sending(pushed)
            refs = {ref: commit for each in outgoing for ref, commit in each.refs.items()}
            if refs and not dry_run:
                destination.push(refs)
        return pushed

    def push_delete(self, remote: str, names: Sequence[str], *, dry_run: bool = False) -> DeletedFromRemote:
        """Deletes checkpoints and tasks from a remote."""
        from git_ckpt.sharing import push
        from git_ckpt.sharing.remote import Remote

        with self._open() as ws:
            destination = Remote(ws.repo, ws.store, remote, self.directory)
            if not names:
                raise UsageError("--delete needs the names of what to delete")
            refs = push.deletions(destination, _as_list(names))
            if not dry_run:
                destination.push(dict.fromkeys(refs))
        return DeletedFromRemote(remote=destination.name, dry_run=dry_run, deleted=_as_list(names))

    def fetch(self, remote: str = "origin", *, prune: bool = False) -> Fetched:
        """Gets a remote's checkpoints and tasks. With `prune`, it forgets those that the remote no longer has."""
        from git_ckpt.sharing import fetch
        from git_ckpt.sharing.remote import Remote

        with self._open() as ws:
            source = Remote(ws.repo, ws.store, remote, self.directory)
            incoming, problems = fetch.fetch(ws.repo, ws.store, source, prune=prune)
        for problem in problems:
            self._warn(problem)
        for each in incoming:
            if each.change == fetch.DIVERGED:
                self._warn(
                    f"task '{each.name}' and yours have diverged; both are kept as they are",
                    f"'git ckpt task merge {shlex.quote(each.name)}' joins them",
                )
        items = [FetchedItem(**each._asdict()) for each in incoming]
        return Fetched(remote=source.name, items=items, problems=problems)


def _as_list(names: Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)
