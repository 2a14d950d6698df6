"""`log`, `show`, `diff` and `difftool`."""

import os
import time
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import field
from itertools import islice
from typing import TYPE_CHECKING, Literal

from git_ckpt.api.base import Base, Core, Path, explaining_errors, present_state
from git_ckpt.api.children import Child
from git_ckpt.api.entries import Entry, describe_entry
from git_ckpt.api.results import MERGED_INTO_JSON, NOT_IN_JSON, Result
from git_ckpt.api.saving import TIERS, Contents, describe_contents
from git_ckpt.errors import CkptError
from git_ckpt.journal import entries as stored
from git_ckpt.journal.journal import Selection
from git_ckpt.paths import as_bytes, as_text
from git_ckpt.store.manifest import Difference
from git_ckpt.store.state import State

if TYPE_CHECKING:
    from git_ckpt.git.pathspec import Pathspec
    from git_ckpt.restore.revisions import Target

# What goes into a result's `patch`. A folded stat leaves crowded ignored directories to `folded`. None is the fastest.
Format = Literal["patch", "stat", "folded-stat"] | None
_FIRST_BATCH = 32
_FOLLOW_INTERVAL = 0.1  # seconds


class Change(Result):
    path: str
    action: str  # create, modify or delete
    tier: str
    remark: str | None = field(metadata=NOT_IN_JSON)  # what a patch cannot show, such as an empty directory


class Diff(Result):
    changes: list[Change]
    patch: str
    folded: dict[str, Mapping[str, int]] = field(metadata=NOT_IN_JSON)  # by directory, the files for each action


class Shown(Diff):
    """A checkpoint, and what its entry changed. A save changes nothing, so like a stash it is compared with HEAD."""

    entry: Entry | None = field(metadata=MERGED_INTO_JSON)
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


def _sleep(seconds: float) -> bool:
    time.sleep(seconds)
    return True


class ReviewingMethods(Base):
    def log(
        self, paths: Sequence[Path] = (), *, max_count: int | None = None, before: int | None = None
    ) -> list[Entry]:
        """The journal, newest first: all of it, or the entries that changed `paths`."""
        with closing(self.iterate_log(paths, before=before)) as entries:
            return list(islice(entries, max_count))

    def iterate_log(self, paths: Sequence[Path] = (), *, before: int | None = None) -> Generator[Entry, None, None]:
        """The same, read only as far as it is asked for. Finish or close it before the next call."""
        from git_ckpt.review import log

        with self._open(lenient=True, follow_hooks=True) as ws:
            pathspec = self._pathspec(ws, paths)
            self._update_journal(ws, scan=bool(pathspec))
            ws.worktree.save_table()
            entries, size = log.iterate(ws.journal, pathspec, Selection(before)), _FIRST_BATCH
            while batch := list(islice(entries, size)):  # git is asked once for each batch
                yield from _describe_entries(ws, batch, pathspec)
                size *= 4

    def follow(
        self, paths: Sequence[Path] = (), *, max_count: int | None = None, wait: Callable[[float], bool] = _sleep
    ) -> Iterator[Entry]:
        """The newest `max_count` entries, oldest first, and then each entry whenever it is added or changes.

        Between looks it calls `wait(seconds)`, and it ends once that returns False. It holds no lock.
        """
        from git_ckpt.review import log

        with self._open(lenient=True, follow_hooks=True) as ws:
            pathspec = self._pathspec(ws, paths)
            self._update_journal(ws, scan=bool(pathspec))
        # SQLite tells a connection only of what others write, and this workspace's own calls must be seen too.
        with explaining_errors(), Core(ws.repo, lenient=True) as reader:
            for batch in log.follow(reader.store, reader.journal, pathspec, max_count, lambda: wait(_FOLLOW_INTERVAL)):
                yield from _describe_entries(reader, batch, pathspec)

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
        with self._comparing(old, new, paths) as (ws, states, changes):
            return _describe_diff(ws, states, changes, format, colour, width)

    @contextmanager
    def _comparing(
        self, old: str | int, new: str | int | None, paths: Sequence[Path]
    ) -> Iterator[tuple[Core, Sequence[State], list[Difference]]]:
        """The content of the differences can be read only inside the `with`."""
        from git_ckpt.restore import fetched, revisions
        from git_ckpt.review import patch

        with self._open(lenient=True, follow_hooks=True) as ws, ws.store.locked():
            target, pathspec = revisions.resolve(ws, str(old)), self._pathspec(ws, paths)
            newer = nullcontext(revisions.resolve(ws, str(new)).state) if new else present_state(ws)
            with ws.store.transaction(preview=True), newer as after:
                # A fetched checkpoint knows nothing of ignored files, so they are no difference.
                before = fetched.laid_over(ws, after, target.fetched)[0] if target.fetched else target.state
                yield ws, (before, after), patch.differences(ws.store.manifests, before, after, pathspec)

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
            with self._comparing(old, new, paths) as (ws, _, changes):
                copies = difftool.copy(ws.store.blobs, changes, directory, self._warn)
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
        """An entry and its changes. The options are those of `diff`."""
        from git_ckpt.restore import revisions

        with self._open(lenient=True, follow_hooks=True) as ws, ws.store.locked():
            target = revisions.resolve(ws, str(checkpoint))
            states, changes = _changes_of(ws, target, self._pathspec(ws, paths))
            return Shown(
                **vars(_describe_diff(ws, states, changes, format, colour, width)),
                entry=describe_entry(ws.store, ws.journal, target.entry) if target.entry else None,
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

        with self._open(lenient=True, follow_hooks=True) as ws:
            target = revisions.resolve(ws, str(checkpoint))
            spec = f":(literal){path}" if path.startswith(("./", "../")) else f":(top,literal){path}"
            wanted = self._pathspec(ws, [spec]).included[0].path
            outside = ws.journal.outside_files.of_entry(target.entry.id) if target.entry and target.is_before else []
            for file in outside:
                if file.path == wanted and file.old and file.old.hash and not file.unsaved:
                    for chunk in ws.store.vault.chunks(bytes.fromhex(file.old.hash)):
                        write(chunk)
                    return
            item = ws.store.manifests.lookup(target.state.manifest, wanted)
            if item is None or item.is_directory or not item.is_stored:
                raise CkptError(
                    f"checkpoint {target.label} holds no file '{path}'",
                    f"'git ckpt scope {target.label} -- {path}' says why",
                )
            for chunk in ws.store.blobs.chunks(item):
                write(chunk)


def _describe_entries(ws: Core, entries: Sequence[stored.Entry], pathspec: "Pathspec") -> list[Entry]:
    from git_ckpt.review import log

    gone = log.gone(ws.store.objects, ws.journal, entries)
    described = [describe_entry(ws.store, ws.journal, entry, is_gone=entry.id in gone) for entry in entries]
    if pathspec:
        for entry in described:
            entry.matching_paths = [path for path in entry.paths if pathspec.matches(as_bytes(path))]
    return described


def _changes_of(ws: Core, target: "Target", pathspec: "Pathspec") -> tuple[Sequence[State], list[Difference]]:
    """The states that are compared, and their differences."""
    from git_ckpt.restore import revisions
    from git_ckpt.review import patch

    if target.entry and target.entry.kind != stored.SAVE and not target.is_before:
        before = revisions.of_entry(ws, target.entry, before=True).state
        with ws.store.transaction(preview=True):
            return (before, target.state), patch.differences(ws.store.manifests, before, target.state, pathspec)
    commit = revisions.published(ws.repo, ws.store, ws.journal, target)
    return [target.state], patch.since_head(ws.repo, ws.store, target.state, commit, pathspec)


def describe_changes(changes: Sequence[Difference]) -> list[Change]:
    from git_ckpt.review import patch

    return [
        Change(
            path=as_text(path),
            action=patch.action(old, new),
            tier=TIERS[item.tier],
            remark=patch.remark(path, old, new),
        )
        for path, old, new in changes
        if (item := new or old)
    ]


def _describe_diff(
    ws: Core, states: Sequence[State], changes: Sequence[Difference], format: Format, colour: bool, width: int
) -> Diff:
    from git_ckpt.review import patch

    diff = Diff(changes=describe_changes(changes), patch="", folded={})
    if format == "folded-stat":
        changes, folded = patch.without_ignored_directories(ws.store.manifests, states, changes)
        for directory, members in sorted(folded.items()):
            diff.folded[as_text(directory)] = Counter(patch.action(old, new) for _, old, new in members)
    if format is not None:
        options = ["--patch" if format == "patch" else f"--stat={width}", "--color=always" if colour else "--no-color"]
        diff.patch = as_text(patch.render(ws.worktree, ws.store, changes, options))
    return diff
