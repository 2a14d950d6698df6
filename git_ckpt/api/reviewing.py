"""`diff`, `show` and `difftool`."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import field
from typing import TYPE_CHECKING

from git_ckpt.api.base import Base, Core, Path, explaining_errors, present_state
from git_ckpt.api.children import Child
from git_ckpt.api.diffs import Diff, Format, Style, describe_diffs
from git_ckpt.api.entries import Entry, EntrySummary, describe_entry, summarize_entry
from git_ckpt.api.results import IN_JSON_IF_SET, MERGED_INTO_JSON, NOT_IN_JSON, Result
from git_ckpt.api.saving import Contents, describe_contents
from git_ckpt.errors import CkptError
from git_ckpt.journal import entries as stored
from git_ckpt.journal.journal import Journal
from git_ckpt.paths import as_text
from git_ckpt.store.items import Reason

if TYPE_CHECKING:
    from git_ckpt.git.pathspec import Pathspec
    from git_ckpt.restore.revisions import Target
    from git_ckpt.review.comparison import Comparison, OwnChanges


class Shown(Diff):
    """A checkpoint, and what its entry changed. A save changes nothing, so like a stash it is compared with HEAD."""

    entry: Entry | None = field(metadata=MERGED_INTO_JSON)
    calls: list[EntrySummary] | None = field(metadata=IN_JSON_IF_SET)  # of a prompt, whose changes are theirs
    checkpoint: str
    ref: str | None
    commit: str | None
    time: float
    contents: Contents = field(metadata=NOT_IN_JSON)
    is_before: bool = field(metadata=NOT_IN_JSON)  # it is the checkpoint before `entry`


class ShownFile(Result):
    path: str
    content: str  # `content.encode(errors="surrogateescape")` gives the exact bytes


def is_time(name: str) -> bool:
    """Whether a checkpoint's name is a time, such as `2.hours.ago` or `2026-05-01T12:30`."""
    from git_ckpt.restore import revisions

    return revisions.is_time(name)


class ReviewingMethods(Base):
    def diff(
        self,
        old: str | int = "latest",
        new: str | int | None = None,
        paths: Sequence[Path] = (),
        *,
        format: Format = "patch",
        colour: bool = False,
        width: int = 80,
    ) -> Diff:
        """Compares two checkpoints, or one with the workspace. `width` is that of a `stat`."""
        from git_ckpt.review.comparison import OwnChanges

        with self._comparing(old, new, paths) as (ws, comparison):
            return describe_diffs(ws, [OwnChanges([comparison])], Style.of(format, colour, width))[0]

    @contextmanager
    def _comparing(
        self, old: str | int, new: str | int | None, paths: Sequence[Path]
    ) -> Iterator[tuple[Core, "Comparison"]]:
        """The content of the differences can be read only inside the `with`."""
        from git_ckpt.restore import fetched, revisions
        from git_ckpt.review import patch
        from git_ckpt.review.comparison import Comparison

        with self._open(lenient=True, follow_hooks=True) as ws:
            target, pathspec = revisions.resolve(ws, str(old)), self._pathspec(ws, paths)
            newer = nullcontext(revisions.resolve(ws, str(new)).state) if new else present_state(ws)
            with ws.store.transaction(preview=True), newer as after:
                # A fetched checkpoint knows nothing of ignored files, so they are no difference.
                before = fetched.laid_over(ws, after, target.fetched)[0] if target.fetched else target.state
                yield ws, Comparison(before, after, patch.differences(ws.store.manifests, before, after, pathspec))

    def difftool(
        self,
        old: str | int = "latest",
        new: str | int | None = None,
        paths: Sequence[Path] = (),
        *,
        dir_diff: bool = False,
        tool: str | None = None,
        extcmd: str | None = None,
        prompt: bool | None = None,
    ) -> bool:
        """Opens a comparison in git's diff tool, and says whether that succeeded."""
        from tempfile import TemporaryDirectory

        from git_ckpt.review import difftool

        options = difftool.Options(dir_diff, tool, extcmd, prompt)
        with explaining_errors(), TemporaryDirectory(prefix="git-ckpt-") as directory:
            with self._comparing(old, new, paths) as (ws, comparison):
                copies = difftool.copy(ws.store.blobs, comparison.changes, directory, self._warn)
            # The lock is free by now, however long the tool stays open.
            for words, variables in difftool.commands(copies, directory, options):
                if self._run_child(Child(words, ws.repo.root, {**os.environ, **variables})).status:
                    return False
        return True

    def show(
        self,
        checkpoint: str | int = "latest",
        paths: Sequence[Path] = (),
        *,
        format: Format = "patch",
        colour: bool = False,
        width: int = 80,
    ) -> Shown:
        """An entry and its changes, or a prompt and those of its whole turn. The options are those of `diff`."""
        from git_ckpt.restore import revisions

        with self._open(lenient=True, follow_hooks=True) as ws:
            self._update_journal(ws, scan=False)
            target = revisions.resolve(ws, str(checkpoint))
            changes = _changes_of(ws, target, self._pathspec(ws, paths))
            return Shown(
                **vars(describe_diffs(ws, [changes], Style.of(format, colour, width))[0]),
                entry=describe_entry(ws.store, ws.journal, target.entry) if target.entry else None,
                calls=_calls_of(ws.journal, target),
                checkpoint=target.label,
                ref=target.ref,
                commit=target.commit,
                time=target.time,
                contents=describe_contents(ws, target.state),
                is_before=target.is_before,
            )

    def show_file(self, checkpoint: str | int, path: str) -> ShownFile:
        """One file of a checkpoint. As in git, `path` is from the root unless it begins with `./` or `../`.

        The checkpoint before an entry, such as `12^`, also has the outside files that were saved for that entry.
        """
        chunks: list[bytes] = []
        self.stream_file(checkpoint, path, chunks.append)
        return ShownFile(path=path, content=as_text(b"".join(chunks)))

    def stream_file(self, checkpoint: str | int, path: str, write: Callable[[bytes], object]) -> None:
        """The same for a file of any size: its content is passed to `write`, a piece at a time."""
        from git_ckpt.restore import revisions
        from git_ckpt.scope.survey import WORDS

        with self._open(lenient=True, follow_hooks=True) as ws:
            target = revisions.resolve(ws, str(checkpoint))
            wanted = self._locate(ws, path, from_root=not path.startswith(("./", "../")))
            outside = ws.journal.outside_files.of_entry(target.entry.id) if target.entry and target.is_before else []
            for file in outside:
                if file.path == wanted and file.old and file.old.hash and not file.unsaved:
                    for chunk in ws.store.vault.chunks(bytes.fromhex(file.old.hash)):
                        write(chunk)
                    return
            item = ws.store.manifests.lookup(target.state.manifest, wanted)
            if item and item.reason == Reason.THINNED:
                raise CkptError(f"checkpoint {target.label} no longer holds '{path}': {WORDS[item.reason]}")
            if item is None or item.is_directory or not item.is_stored:
                raise CkptError(
                    f"checkpoint {target.label} holds no file '{path}'",
                    f"'git ckpt scope {target.label} -- {path}' says why",
                )
            for chunk in ws.store.blobs.chunks(item):
                write(chunk)


def _changes_of(ws: Core, target: "Target", pathspec: "Pathspec") -> "OwnChanges":
    from git_ckpt.restore import revisions
    from git_ckpt.review import patch
    from git_ckpt.review.comparison import Comparison, OwnChanges, own_changes, with_calls, without_lost

    entry = None if target.is_before else target.entry
    if entry and entry.kind == stored.PROMPT:
        journal = ws.journal.of_workspace(entry.workspace)
        return without_lost(ws.store, [own_changes(ws.store, journal, with_calls(journal, entry), pathspec)])[0]
    if entry and entry.kind != stored.SAVE:
        before = revisions.of_entry(ws, entry, before=True).state
        with ws.store.transaction(preview=True):
            changes = patch.differences(ws.store.manifests, before, target.state, pathspec)
        return OwnChanges([Comparison(before, target.state, changes)])
    commit = revisions.commit_to_read(ws.repo, ws.store, ws.journal, target)
    changes = patch.since_head(ws.repo, ws.store, target.state, commit, pathspec)
    return OwnChanges([Comparison(None, target.state, changes)])


def _calls_of(journal: Journal, target: "Target") -> list[EntrySummary] | None:
    if target.entry is None or target.entry.kind != stored.PROMPT or target.is_before:
        return None
    return [summarize_entry(each) for each in journal.of_turn(target.entry.id) if each.kind != stored.PROMPT]
