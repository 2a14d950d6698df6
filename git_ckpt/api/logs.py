"""`log`."""

import re
import time
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from itertools import islice
from typing import TYPE_CHECKING, Any

from git_ckpt import paths
from git_ckpt.api.base import Base, Core, Path, explaining_errors
from git_ckpt.api.diffs import Style, describe_diffs
from git_ckpt.api.entries import Entry, describe_entry
from git_ckpt.errors import CkptError, UsageError
from git_ckpt.git.process import Git, GitError, configured
from git_ckpt.journal import entries as stored
from git_ckpt.journal.journal import Selection
from git_ckpt.records import Record

if TYPE_CHECKING:
    from git_ckpt.git.pathspec import Pathspec
    from git_ckpt.review.comparison import OwnChanges

SOURCES = (stored.AGENT, stored.SHELL, stored.OUTSIDE, stored.CKPT)
_FOLLOW_INTERVAL = 0.1  # seconds
# How many entries are read together: at first, and at most. git is started once or twice for each batch.
_BATCHES, _BATCHES_WITH_CONTENT = (32, 2048), (8, 256)


class LogOptions(Record):
    """The keywords that `log`, `iterate_log` and `follow` take. An entry must meet every condition that is given."""

    before: int | None = None  # its number is lower: the next page
    since: str | float | None = None  # a time as git takes it, or Unix seconds
    until: str | float | None = None
    source: str | None = None
    agent: str | None = None
    grep: str | None = None  # its command, prompt or message matches this basic regular expression
    search: str | None = None  # `-S`: it changed how often this text occurs in a file
    ignore_case: bool = False
    patch: bool = False  # with this or `stat`, each entry gets a `diff`
    stat: bool = False
    fold: bool = False  # crowded ignored directories are left out of `patch`, and counted in `diff.folded`
    colour: bool = False
    width: int = 80  # of a stat


def _sleep(seconds: float) -> bool:
    time.sleep(seconds)
    return True


class LogMethods(Base):
    def log(self, paths: Sequence[Path] = (), *, max_count: int | None = None, **options: Any) -> list[Entry]:
        """The journal, newest first: all of it, or the entries that changed `paths`. See `LogOptions` for the rest."""
        with closing(self.iterate_log(paths, **options)) as entries:
            return list(islice(entries, max_count))

    def iterate_log(self, paths: Sequence[Path] = (), **options: Any) -> Generator[Entry, None, None]:
        """The same, read only as far as it is asked for. Finish or close it before the next call.

        If `search` had to pass over entries whose versions are not stored, a warning names them at the end.
        """
        with self._open(lenient=True, follow_hooks=True) as ws:
            query = _Query(ws, self._pathspec(ws, paths), LogOptions(**options))
            self._update_journal(ws, scan=bool(query.pathspec))
            ws.worktree.save_table()
            try:
                yield from query.entries()
            finally:
                self._mention_unsearched(query)

    def follow(
        self,
        paths: Sequence[Path] = (),
        *,
        max_count: int | None = None,
        wait: Callable[[float], bool] = _sleep,
        **options: Any,
    ) -> Iterator[Entry]:
        """The newest `max_count` entries, oldest first, and then each entry whenever it is added or changes.

        Between looks it calls `wait(seconds)`, and it ends once that returns False. It holds no lock.
        """
        from git_ckpt.review import log

        with self._open(lenient=True, follow_hooks=True) as ws:
            pathspec = self._pathspec(ws, paths)
            self._update_journal(ws, scan=bool(pathspec))
        # SQLite tells a connection only of what others write, and this workspace's own calls must be seen too.
        with explaining_errors(), ExitStack() as opened:
            reader = opened.enter_context(Core(ws.repo, lenient=True))
            follower, query = log.Follower(reader.journal), _Query(reader, pathspec, LogOptions(**options))
            yield from reversed(list(islice(query.entries(), max_count)))
            self._mention_unsearched(query)
            while wait(_FOLLOW_INTERVAL):
                if reader.store.is_outdated and reader.store.is_read_only:
                    opened.close()
                    reader = opened.enter_context(Core(ws.repo, lenient=True))
                    query = _Query(reader, pathspec, LogOptions(**options))
                elif reader.store.is_outdated:
                    raise CkptError("the journal was deleted or replaced", "start following it again")
                if changed := follower.news(reader.journal):
                    yield from reversed(list(query.entries(changed)))
                    self._mention_unsearched(query)

    def _mention_unsearched(self, query: "_Query") -> None:
        if unsearched := query.unsearched:
            first = ", ".join(f"#{id} ({paths.listed(unread)})" for id, unread in unsearched[:3])
            more = f", and {len(unsearched) - 3:,} more" if unsearched[3:] else ""
            self._warn(f"some versions are gone, too large or were never stored, so the search left out {first}{more}")
            query.unsearched = []


class _Query:
    """Reads entries a batch at a time. No read of the journal stays open in between, however long a pager waits."""

    def __init__(self, ws: Core, pathspec: "Pathspec", options: LogOptions) -> None:
        if options.source not in (None, *SOURCES):
            raise UsageError(f"'{options.source}' is not a source", f"the sources are {', '.join(SOURCES)}")
        self._ws = ws
        self.pathspec = pathspec
        self._style = Style(options.patch, options.stat, options.fold, options.colour, options.width)
        since, until = (_seconds(ws.repo.git, each) for each in (options.since, options.until))
        self._selection = Selection(options.before, since, until, options.source, options.agent)
        self._grep = self._pickaxe = None
        if options.grep is not None or options.search is not None:
            from git_ckpt.review.search import Grep, Pickaxe

            if options.grep is not None:
                self._grep = Grep(options.grep, ignore_case=options.ignore_case)
            if options.search is not None:
                self._pickaxe = Pickaxe(ws.store.blobs, paths.as_bytes(options.search), ignore_case=options.ignore_case)
        self.unsearched: list[tuple[int, Sequence[bytes]]] = []  # of the entries passed so far, with the paths

    @property
    def _wants_diffs(self) -> bool:
        return self._style.patch or self._style.stat

    def entries(self, among: Collection[int] | None = None) -> Iterator[Entry]:
        """Newest first."""
        from git_ckpt.review import log

        journal, selection = self._ws.journal, self._selection
        if self.pathspec:
            changers = log.changing(journal, self.pathspec)
            among = changers if among is None else changers.intersection(among)
        size, most = _BATCHES_WITH_CONTENT if self._pickaxe or self._wants_diffs else _BATCHES
        done = 0
        while batch := list(islice(journal.entries_matching(selection, among), size)):
            yield from self._describe([entry for entry in batch if not self._grep or self._grep.matches(entry)])
            selection, size, done = selection._replace(before=batch[-1].id), min(4 * size, most), done + len(batch)
            self._ws.store.progress("Reading the journal", done, 0)

    def _describe(self, batch: Sequence[stored.Entry]) -> Iterator[Entry]:
        """Those of a batch that the search for text, if there is one, finds."""
        from git_ckpt.review import comparison, log

        store, journal = self._ws.store, self._ws.journal
        changes = self._changes_by(batch) if self._pickaxe or self._wants_diffs else {}
        found = {entry.id: entry for entry in batch if not self._pickaxe or changes[entry.id].comparisons}
        gone = log.gone(store.objects, journal, list(found.values()))
        diffs = {}
        if self._wants_diffs:
            readable = comparison.without_lost(store, [changes[id] for id in found])
            diffs = dict(zip(found, describe_diffs(self._ws, readable, self._style), strict=True))
        for entry in batch:
            if self._pickaxe and changes[entry.id].unread:
                self.unsearched.append((entry.id, changes[entry.id].unread))
            if entry.id not in found:
                continue
            described = describe_entry(store, journal, entry, is_gone=entry.id in gone)
            described.diff = diffs.get(entry.id)
            if self._pickaxe:
                described.matching_paths = [paths.as_text(path) for path, _, _ in changes[entry.id].net()]
            elif self.pathspec:
                described.matching_paths = [
                    path for path in described.paths if comparison.selects(self.pathspec, paths.as_bytes(path))
                ]
            yield described

    def _changes_by(self, batch: Sequence[stored.Entry]) -> dict[int, "OwnChanges"]:
        """A turn's changes are listed under its calls. But `grep` finds a prompt without them, so there it has all."""
        from git_ckpt.review.comparison import own_changes, with_calls

        store, journal = self._ws.store, self._ws.journal
        changes = [
            own_changes(store, journal, with_calls(journal, entry) if self._grep else [entry], self.pathspec)
            for entry in batch
        ]
        changes = self._pickaxe.narrow(changes) if self._pickaxe else changes
        return {entry.id: own for entry, own in zip(batch, changes, strict=True)}


def _seconds(git: Git, when: str | float | None) -> float | None:
    """git reads the time. A day begins at midnight, where git would take the present time of day."""
    if not isinstance(when, str):
        return when
    if when == "now":  # which, as an expiry date, is the end of time
        return time.time()
    text = time.strftime("%Y-%m-%d") if when == "today" else when
    if re.fullmatch(r"\d{4}-\d\d-\d\d", text):
        text += " 00:00:00"
    try:
        # Unlike `rev-parse --since`, this does not take a text that it cannot read for now.
        return float(git.text(*configured(f"ckpt.time={text}"), "config", "--type=expiry-date", "ckpt.time"))
    except (GitError, ValueError):
        raise UsageError(f"'{when}' is not a time", "try '2.hours.ago', 'yesterday' or '2026-01-31 09:00'") from None
