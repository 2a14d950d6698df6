"""`fork`: a new worktree in a checkpoint's state."""

import os
from collections.abc import Sequence
from dataclasses import field
from typing import TYPE_CHECKING

from git_ckpt.api.base import Base, Path
from git_ckpt.api.children import Child
from git_ckpt.api.entries import Gap, describe_gaps
from git_ckpt.api.restoring import Conversation, describe_conversation
from git_ckpt.api.results import IN_JSON_IF_SET, NOT_IN_JSON, Result
from git_ckpt.api.saving import Contents, describe_contents
from git_ckpt.errors import CkptError, UsageError
from git_ckpt.git.head import Head
from git_ckpt.journal.entries import CommandEntry
from git_ckpt.paths import as_text
from git_ckpt.workspace import Workspace as Core

if TYPE_CHECKING:
    from git_ckpt.restore import report


class Fork(Result):
    path: str
    branch: str
    head: str | None
    checkpoint: str
    verdict: str  # exact or partial
    gaps: list[Gap]  # what it lacks
    rebuilt: list[Gap]  # what it lacked until `fork.setup` made it
    setup: int | None  # the exit status of `fork.setup`, if that ran
    commits_left_behind: int | None = field(metadata=IN_JSON_IF_SET)  # with `onto`: those under the work that it lacks
    conversation: Conversation | None = field(metadata=IN_JSON_IF_SET)
    environments: list[str]  # the virtual environments that it has, with their paths pointing at it
    contents: Contents = field(metadata=NOT_IN_JSON)
    has_setup: bool = field(metadata=NOT_IN_JSON)  # a `fork.setup` is configured
    needs_setup: bool = field(metadata=NOT_IN_JSON)  # it lacks something that a setup command could make


class ForkMethods(Base):
    def fork(
        self,
        checkpoint: str | int,
        directory: Path | None = None,
        *,
        branch: str | None = None,
        onto: str | None = None,
        base: str | None = None,
        conversation: bool = False,
        setup: bool | None = None,
    ) -> Fork:
        """Makes a new worktree in a checkpoint's state, ignored files included. If that fails, nothing is left.

        With `onto`, it begins at that branch, and the uncommitted work (or all work since `base`) is replayed there.
        By default, `fork.setup` runs if something is missing and the checkpoint is not a fetched one.
        """
        from git_ckpt.agents import rewind
        from git_ckpt.forks import fork, linked
        from git_ckpt.forks.onto import commit_named, commits_left_behind, replay
        from git_ckpt.forks.setup import needs_setup
        from git_ckpt.git import branches
        from git_ckpt.restore import revisions

        if base is not None and onto is None:
            raise UsageError("--base goes with --onto")
        with self._open() as ws:
            has_setup = bool(ws.config["fork.setup"])
            if setup and not has_setup:
                raise CkptError("there is no setup command", "set 'fork.setup'; a committed one needs 'git ckpt trust'")
            target = revisions.resolve(ws, str(checkpoint))
            if directory is None:
                path = fork.default_directory(ws.repo, target.label)
            else:
                path = os.path.realpath(os.path.join(self.directory, directory))
            linked.check_free(ws.repo, path)
            ref = branches.new(ws.repo, branch, branches.slug(os.path.basename(path)))
            start = target.state.head.commit if onto is None else commit_named(ws.repo, onto)
            base_commit = target.state.head.commit if base is None else commit_named(ws.repo, base)
            if conversation and target.fetched:
                raise CkptError(f"checkpoint {target.label} was fetched, and conversations never travel")
            point = rewind.locate(ws, target) if conversation else None

            with fork.made(ws, target, path, Head(start, ref)) as made:
                gaps = list(made.gaps)
                left_behind = None
                if onto is not None and start:
                    gaps += replay(made.ws, base_commit, start, onto)
                    left_behind = commits_left_behind(ws.repo, base_commit, start)
                contents = describe_contents(made.ws, made.ws.store.state(made.ws.journal.checkpoints.newest()))
                if setup is None:  # the command is trusted, but a fetched checkpoint holds someone else's scripts
                    setup = has_setup and needs_setup(gaps) and not target.fetched
                status, remaining = self._set_up_fork(ws, made.ws, gaps) if setup else (None, gaps)
                forked = describe_conversation(point, rewind.fork(ws, point, path)) if point else None

        return Fork(
            path=path,
            branch=ref.removeprefix(branches.HEADS),
            head=start,
            checkpoint=target.label,
            verdict="partial" if remaining else "exact",
            gaps=describe_gaps(remaining),
            rebuilt=describe_gaps(gap for gap in gaps if gap not in remaining),
            setup=status,
            commits_left_behind=left_behind,
            conversation=forked,
            environments=[as_text(each) for each in made.environments],
            contents=contents,
            has_setup=has_setup,
            needs_setup=needs_setup(remaining),
        )

    def _set_up_fork(self, ws: Core, fork: Core, gaps: Sequence["report.Gap"]) -> tuple[int, list["report.Gap"]]:
        """`_run_setup`, as an entry in the fork's journal."""
        from git_ckpt.capture import recording

        entry = recording.begin(fork, CommandEntry(command=_shown_setup(ws), directory="."), os.getpid())
        status, remaining = self._run_setup(ws, fork, gaps)
        recording.end(fork, entry, status)
        return status, remaining

    def _run_setup(self, ws: Core, fork: Core, gaps: Sequence["report.Gap"]) -> tuple[int, list["report.Gap"]]:
        """Runs the workspace's `fork.setup` in a fork. Returns its status, and the gaps that remain."""
        from git_ckpt.forks import setup
        from git_ckpt.restore import report

        words, root = ["sh", "-c", ws.config["fork.setup"]], fork.repo.root
        variables = setup.environment(ws, fork, root)
        announcement = f"Setting up the fork: {_shown_setup(ws)}"
        ended = self._run_child(Child(words, root, variables, output=2, announcement=announcement))
        if ended.interrupted_by:
            raise KeyboardInterrupt
        if ended.status:
            return ended.status, [*gaps, report.Gap("setup", None, f"fork.setup failed with exit {ended.status}")]
        return 0, setup.remaining_gaps(fork.repo, gaps)


def _shown_setup(ws: Core) -> str:
    from git_ckpt.journal.redact import redact

    return redact(ws.config["fork.setup"], ws.config["journal.redact"])
