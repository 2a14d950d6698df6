"""What an interactive program needs besides the commands: the timeline, previews, plans and completions."""

import copy
import os
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Literal, TypeVar

from git_ckpt.api.base import Base, Core, OnWarning, explaining_errors
from git_ckpt.api.entries import Gap, describe_gaps, title_of
from git_ckpt.api.restoring import Conversation, describe_conversation
from git_ckpt.api.results import Result
from git_ckpt.api.saving import Contents, describe_contents
from git_ckpt.store.commits import TASKS
from git_ckpt.store.store import Progress

if TYPE_CHECKING:
    from git_ckpt.api.previews import Preview
    from git_ckpt.api.timeline import Timeline

W = TypeVar("W", bound="BrowsingMethods")
NameKind = Literal["remotes", "branches", "saved", "checkpoints", "entries", "tasks"]

_RECENT_ENTRIES = 20


class ForkPlan(Result):
    path: str
    branch: str
    contents: Contents
    gaps: list[Gap]  # what cannot be copied
    setup: str | None  # the `fork.setup` that would run
    conversation: Conversation | None


class BrowsingMethods(Base):
    def timeline(self) -> "Timeline":
        """The journal as rows to scroll and search. It can be used until this workspace is closed."""
        from git_ckpt.api.timeline import Timeline

        with self._open(lenient=True, follow_hooks=True) as ws:
            return Timeline(ws)

    def reader_for_thread(self: W, progress: Progress, on_warning: OnWarning | None = None) -> W:
        """A second handle on this workspace, for the calling thread, which must close it. It takes no lock."""
        other = copy.copy(self)
        other._cores, other._in_use, other._progress = {}, [], progress
        other._on_warning, other._on_hint = on_warning, None
        return other

    @contextmanager
    def for_thread(self: W, progress: Progress) -> Iterator[W]:
        """A second handle on this workspace, for the calling thread, that holds the store's lock.

        `progress` is also called while it waits for the lock, and may raise to cancel the work.
        """
        other = self.reader_for_thread(progress)
        try:
            with other._open(lenient=True, follow_hooks=True, mention_settings=False, mention_interrupted=False) as ws:
                while not (ws.store.is_read_only or ws.store.try_lock()):
                    progress("Waiting for another git ckpt", 0, 0)
                    time.sleep(0.02)
                with ws.store.locked(dry_run=True):
                    yield other
        finally:
            other.close()

    def preview(self, entry: int, *, since: bool = False, first: Collection[str] = ()) -> "Preview":
        """A patch of limited size: what an entry changed or, with `since`, all that has changed after it.

        If not all of it fits, the paths in `first` are the last to be left out.
        """
        from git_ckpt.api import previews

        with self._open(lenient=True, follow_hooks=True) as ws:
            return previews.preview(ws, entry, since=since, first=first)

    def restorable_files(self, entry: int) -> list[tuple[str, bool]]:
        """The files that an entry changed, each with True, and then those changed since, each with False."""
        from git_ckpt.api import previews

        with self._open(lenient=True, follow_hooks=True) as ws:
            return previews.restorable_files(ws, entry)

    def default_fork_directory(self, checkpoint: str) -> str:
        """Where `fork` would put a worktree if it were given no directory."""
        from git_ckpt.forks import fork

        with self._open(lenient=True, follow_hooks=True) as ws:
            return fork.default_directory(ws.repo, checkpoint)

    def plan_fork(self, checkpoint: str, directory: str | None = None, *, conversation: bool = False) -> ForkPlan:
        """What `fork` would make. It raises if the directory is taken."""
        from git_ckpt.agents import rewind
        from git_ckpt.forks import fork, linked, portable
        from git_ckpt.git import branches
        from git_ckpt.restore import revisions
        from git_ckpt.scope import included

        with self._open(lenient=True, follow_hooks=True) as ws:
            target = revisions.resolve(ws, checkpoint)
            place = os.path.join(self.directory, directory or fork.default_directory(ws.repo, target.label))
            linked.check_free(ws.repo, place := os.path.realpath(place))
            branch = branches.new(ws.repo, None, branches.slug(os.path.basename(place)))
            with ws.store.transaction(preview=True):
                state = included.without(ws.store.manifests, target.state)
                surveyor = portable.Surveyor(ws.store.manifests, place, is_fetched=bool(target.fetched))
                contents, gaps = describe_contents(ws, state), surveyor.survey(state.manifest).gaps
            point = rewind.locate(ws, target) if conversation else None
            lacks_something = gaps or contents.not_stored or contents.unsettled
            return ForkPlan(
                path=place,
                branch=branch.removeprefix(branches.HEADS),
                contents=contents,
                gaps=describe_gaps(gaps),
                setup=(ws.config["fork.setup"] or None) if lacks_something else None,
                conversation=point and describe_conversation(point, rewind.fork(ws, point, dry_run=True)),
            )

    @explaining_errors()
    def names(self, kind: NameKind) -> list[tuple[str, str]]:
        """Names to complete a word with, each with a description. It creates no store, and waits for nothing."""
        if kind == "remotes":
            return [(name, "") for name in self._repo.git.text("remote").split()]
        if kind == "branches":
            listing = self._repo.git.text("for-each-ref", "--format=%(refname:short)", "refs/heads")
            return [(name, "") for name in listing.split()]
        if not os.path.isdir(self._repo.store_dir):
            return []
        with Core(self._repo, lenient=True) as ws:
            return list(_stored_names(ws, kind))


def _stored_names(ws: Core, kind: NameKind) -> Iterator[tuple[str, str]]:
    from git_ckpt.restore import fetched
    from git_ckpt.review import log

    if kind in ("saved", "checkpoints"):
        prefix = ws.journal.saved_prefix
        yield from ((ref.removeprefix(prefix), "saved") for ref in ws.store.refs.list(prefix))
    if kind == "checkpoints":
        yield from ((name, "fetched") for name in fetched.names(ws.store.refs))
        yield "latest", "the last save"
    if kind in ("checkpoints", "entries"):
        yield from ((str(entry.id), title_of(entry)) for entry in log.entries(ws.journal, most=_RECENT_ENTRIES))
    if kind == "tasks":
        yield from ((ref.rpartition("/")[2], "task") for ref in ws.store.refs.list(TASKS))
