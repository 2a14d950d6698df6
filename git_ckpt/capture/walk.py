"""Finds where the workspace differs from a manifest, and gives each such path its tier.

The walk goes down one level at a time, because a directory's tier decides whether it is entered and
what its contents inherit. Only directories that the scan reports, or that something points at, are
looked at in Python.
"""

import errno
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import closing
from stat import S_IMODE, S_ISDIR, S_ISLNK, S_ISREG
from typing import NamedTuple

from git_ckpt import paths
from git_ckpt.config.loader import Config
from git_ckpt.errors import CkptError
from git_ckpt.git import rules
from git_ckpt.git.rules import RULE_FILES
from git_ckpt.journal.journal import Journal
from git_ckpt.scan.digests import Digests
from git_ckpt.scan.table import Listing, Stat
from git_ckpt.scope import included
from git_ckpt.scope.tiers import Classifier, Question
from git_ckpt.store.hashes import hash_of
from git_ckpt.store.items import DIRECTORY, FILE, PLAIN, SKIPPED, WATCHED, Item, Kind, Reason
from git_ckpt.store.manifest import EMPTY, Manifests, as_root, below
from git_ckpt.store.store import Store
from git_ckpt.store.vault import LARGE
from git_ckpt.worktree import Worktree

# A path as the scan found it, before any content is read.

GONE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)


class Unread(NamedTuple):
    """A file or link whose content is to be stored."""

    path: bytes
    stat: Stat
    reason: int
    previous: Item | None


def kind_of(stat: Stat) -> int:
    if S_ISREG(stat.mode):
        return FILE
    return Kind.SYMLINK if S_ISLNK(stat.mode) else Kind.UNLISTED if S_ISDIR(stat.mode) else Kind.SPECIAL


def watched_item(stat: Stat, reason: int) -> Item:
    """A fingerprint in place of content. A FIFO's or socket's times only say that it was used."""
    kind = kind_of(stat)
    if kind == Kind.SPECIAL:
        return Item(kind, reason, S_IMODE(stat.mode), hash=hash_of(b"%d" % stat.mode))
    fingerprint = hash_of(b"%d %d %d" % (stat.size, stat.mtime, stat.ctime))
    return Item(kind, reason, S_IMODE(stat.mode), 0 if kind == Kind.UNLISTED else stat.size, stat.mtime, fingerprint)


# Recognises files whose content is kept already, which spares them the classifier, the budget and the vault.
#
# That is nearly every file in a first save, or after a `touch`. Each is still read and hashed.
# One that turns out to be something else goes the usual way.

Stats = Mapping[bytes, Stat]  # of some names in one directory


class _Taken(NamedTuple):
    directory: bytes
    names: list[bytes]
    stats: list[Stat]
    likely: Mapping[bytes, Item | str]  # what each was, or else the id of the blob that is staged


class Outcome(NamedTuple):
    """For the files that were taken on in one directory."""

    directory: bytes
    items: dict[bytes, Item]  # of those that are new or have changed, as by a `chmod`
    strangers: list[tuple[bytes, Stat, Item | None]]  # those that were not recognised, each with its previous item


class Familiar:
    """Each `take` returns the names that it takes on, and their hashing begins. `recognise` gives the outcome."""

    def __init__(self, worktree: Worktree, store: Store, config: Config, classifier: Classifier) -> None:
        self._worktree = worktree
        self._store = store
        self._classifier = classifier
        self._most = min(LARGE, config["scope.max_size"])
        self._digests = Digests(worktree.root_fd, worktree.repo.hasher)
        self._taken: list[_Taken] = []
        self._staged: list[bytes] = []
        self.count = 0

    def close(self) -> None:
        self._digests.close()

    def take_new(self, directory: bytes, stats: Stats) -> list[bytes]:
        """New files in a directory of the git tier are likely to be what is staged, which would settle their tier."""
        return self._take(directory, stats, self._classifier.plainly_tracked(directory), are_staged=True)

    def take_touched(self, directory: bytes, stats: Stats, previous: Mapping[bytes, Item]) -> list[bytes]:
        """Files that have kept their tier and their size are likely to have kept their content."""
        likely = {name: item for name, item in previous.items() if item.size == stats[name].size and item.is_stored}
        return self._take(directory, stats, likely) if likely else []

    def _take(
        self, directory: bytes, stats: Stats, likely: Mapping[bytes, Item | str], *, are_staged: bool = False
    ) -> list[bytes]:
        most, prefix = self._most, paths.join(directory, b"")
        names = [name for name, stat in stats.items() if name in likely and S_ISREG(stat.mode) and stat.size <= most]
        if names:
            taken = _Taken(directory, names, list(map(stats.__getitem__, names)), likely)
            their_paths = [prefix + name for name in names]
            self._digests.ask(their_paths, taken.stats, with_oids=are_staged)
            self._taken.append(taken)
            self._staged += their_paths if are_staged else ()
            self.count += len(names)
        return names

    def recognise(self) -> Iterator[Outcome]:
        """Later directories are still being hashed while the caller deals with one."""
        filtered = rules.ask_filtered(self._worktree.repo, self._staged)()
        answers, done = self._digests.answers(), 0
        for directory, names, stats, likely in self._taken:
            self._store.progress("Reading", done := done + len(names), self.count)
            items, strangers = {}, []
            for name, stat, (hash, oid) in zip(names, stats, answers, strict=False):
                _, size, mtime, _, mode, _ = stat
                if isinstance(like := likely[name], str):
                    previous, reason, is_same = None, PLAIN, oid.hex().startswith(like)
                    is_same &= not (filtered and paths.join(directory, name) in filtered)
                else:
                    previous, reason, oid, is_same = like, like.reason, like.oid, hash == like.hash
                item = Item._make((FILE, reason, S_IMODE(mode), size, 0 if reason == PLAIN else mtime, hash, oid))
                if not is_same:
                    strangers.append((name, stat, previous))
                elif item != previous:
                    items[name] = item
            yield Outcome(directory, items, strangers)


class Walk:
    """Say what to look at, then `run`. The results are `edits` and `unread`."""

    def __init__(self, worktree: Worktree, store: Store, config: Config, classifier: Classifier, base: bytes) -> None:
        self._worktree = worktree
        self._store = store
        self._config = config
        self._classifier = classifier
        self._base = base
        self._levels: dict[int, set[bytes]] = defaultdict(set)
        self._listings: dict[bytes, Listing] = {}
        self._reread: dict[bytes, set[bytes]] = defaultdict(set)
        self._retier: dict[bytes, set[bytes]] = defaultdict(set)
        self._retier_all: set[bytes] = set()  # directories
        self._retier_deep: set[bytes] = set()
        self._items: dict[bytes, Item | None] = {b"": as_root(base)}
        self._most_files = config["scope.max_files"]
        self._starts: list[Question] = []
        self._familiar = Familiar(worktree, store, config, classifier)
        self._all_familiar: dict[bytes, int] = {}  # new directories that hold nothing else, and how many
        self.passages: Collection[bytes] = ()  # directories that are never listed
        self.edits: dict[bytes, Item | None] = {}
        self.unread: list[Unread] = []

    def look_in(self, directory: bytes) -> None:
        self._levels[paths.depth(directory)].add(directory)

    def reread(self, path: bytes) -> None:
        """Looks at a path afresh, whatever its stat says."""
        directory, name = paths.split(path)
        self._reread[directory].add(name)
        self.look_in(directory)

    def retier(self, path: bytes) -> None:
        directory, name = paths.split(path)
        self._retier[directory].add(name)
        self.look_in(directory)

    def retier_below(self, directory: bytes) -> None:
        """Lists everything below a directory, and chooses its tiers again."""
        self._retier_deep.add(directory)
        self.look_in(directory)

    def start_at(self, root: bytes, stat: Stat, *, is_fresh: bool) -> None:
        """Looks at an included root, which no listing leads to."""
        directory, name = paths.split(root)
        previous = self._store.manifests.lookup(self._base, root)
        self._starts.append(
            Question(root, stat, Reason.INCLUDED, previous, is_fresh or name in self._reread[directory])
        )
        if b"" in self._retier_deep:
            self._retier_deep.add(root)

    def item(self, directory: bytes) -> Item | None:
        """A directory's item as the walk leaves it, still with its old node."""
        if directory not in self._items:
            parent, name = paths.split(directory)
            edited = directory in self.edits
            node = self._store.manifests.node(below(self.item(parent)))
            self._items[directory] = self.edits[directory] if edited else node.get(name)
        return self._items[directory]

    def reassign(self, directory: bytes, reason: int) -> None:
        """Overrules the tier that the walk gave a directory."""
        if item := self.item(directory):
            self.edits[directory] = self._items[directory] = item._replace(reason=reason)

    def run(self, *, full: bool, before_listing: Callable[[Collection[bytes]], None] | None = None) -> None:
        def listed(directories: Collection[bytes]) -> list[Listing]:
            if before_listing and directories:
                before_listing(directories)
            return self._worktree.table.scan(directories) if directories else []

        # Listing all that is known to need it comes first: what is found there can concern a parent.
        first = self._worktree.table.scan() if full else []
        known = {listing.directory for listing in first}
        wanted = {each for level in self._levels.values() for each in level} - known
        for listing in first + listed([each for each in wanted if self._was_entered(each)]):
            if listing.directory not in self.passages:
                self._note(listing)
        if self._starts:
            self._decide(self._starts)

        with closing(self._familiar):
            while self._levels:
                self._visit(self._levels.pop(min(self._levels)).difference(self.passages), listed)
                self._check_count()
            self._recognise()

    def _visit(self, level: set[bytes], listed: Callable[[Collection[bytes]], list[Listing]]) -> None:
        entered = {each: item for each in level if (item := self.item(each)) and item.is_directory}
        for directory in (level - entered.keys()) & self._listings.keys():
            if not self._listings[directory].error:
                self._worktree.table.forget(directory)
        self._listings.update((each.directory, each) for each in listed(entered.keys() - self._listings.keys()))
        self._classifier.prepare([each for each, item in entered.items() if item.hash == EMPTY and item.is_in_git])
        self._decide([q for each in sorted(entered) for q in self._compare(self._listings.pop(each), entered[each])])

    def _was_entered(self, directory: bytes) -> bool:
        item = self._store.manifests.lookup(self._base, directory)
        return bool(item and item.is_directory)

    def _note(self, listing: Listing) -> None:
        directory = listing.directory
        self._listings[directory] = listing
        self.look_in(directory)
        if directory and not listing.error:
            node = self._store.manifests.node(below(self._store.manifests.lookup(self._base, directory)))
            if (b".git" in listing.names) != bool(node.get(b".git")):
                self.retier(directory)

    def _check_count(self) -> None:
        found = len(self.edits) + len(self.unread) + self._familiar.count
        self._store.progress("Scanning", found, 0)
        if found > self._most_files:
            raise CkptError(
                f"the workspace has more than {self._most_files:,.0f} new or changed paths",
                "leave some out with 'scope.skip', or raise 'scope.max_files'",
            )

    def _compare(self, listing: Listing, own: Item) -> list[Question]:
        """What in one directory needs a tier."""
        directory = listing.directory
        if listing.error:
            self._cannot_list(directory, listing.error)
            return []
        node, prefix = self._store.manifests.node(own.hash), paths.join(directory, b"")
        present, recorded = set(listing.names), set(node.names) - {paths.TOP_NAME}
        removed, new = recorded - present, present - recorded
        for name in removed:
            self.edits[prefix + name] = None

        fresh = new.union(map(listing.names.__getitem__, listing.changed), self._reread.get(directory, ())) & present
        for name in fresh.intersection(RULE_FILES, recorded):
            if self._is_only_touched(directory, name, listing.stats_of({name})[name], node.get(name)):
                fresh.remove(name)  # so it changes no tier
        deep = directory in self._retier_deep or not (fresh.isdisjoint(RULE_FILES) and removed.isdisjoint(RULE_FILES))
        retier = present if deep or directory in self._retier_all else present & self._retier.get(directory, set())
        stats = listing.stats_of(fresh | retier)
        previous = {name: old for name in stats.keys() - new if (old := node.get(name))}
        settled = {name: old for name, old in previous.items() if name not in retier and self._holds(old, stats[name])}
        taken = self._familiar.take_touched(directory, stats, settled) if settled else []
        if new and own.reason == PLAIN:
            taken += self._familiar.take_new(directory, {name: stats[name] for name in new} if previous else stats)
            if directory and len(taken) == len(present) and not recorded:
                self._all_familiar[directory] = len(taken)

        questions = []
        for name in sorted(stats.keys() - taken):
            stat = stats[name]
            question = Question._make((prefix + name, stat, own.reason, previous.get(name), name in fresh))
            if deep and S_ISDIR(stat.mode):
                self._retier_deep.add(question.path)
            if name in settled:
                self._settle(question, settled[name].reason)
            else:
                questions.append(question)
        return questions

    def _is_only_touched(self, directory: bytes, name: bytes, stat: Stat, previous: Item | None) -> bool:
        if not (previous and self._holds(previous, stat)):
            return False
        with closing(Familiar(self._worktree, self._store, self._config, self._classifier)) as one:
            one.take_touched(directory, {name: stat}, {name: previous})
            return list(one.recognise()) == [Outcome(directory, {}, [])]

    def _holds(self, previous: Item, stat: Stat) -> bool:
        """Whether a path keeps its tier, given that no rule has changed."""
        return previous.kind == kind_of(stat) and self._classifier.still_holds(previous, stat)

    def _recognise(self) -> None:
        questions = []
        for directory, items, strangers in self._familiar.recognise():
            own = self.item(directory)
            assert own is not None
            if self._all_familiar.get(directory) == len(items):  # so its node can be made while hashing goes on
                self.edits[directory] = self._items[directory] = own.with_node(self._store.manifests.edit(EMPTY, items))
            else:
                self.edits.update({paths.join(directory, name): item for name, item in items.items()})
            for name, stat, previous in strangers:
                if previous:
                    self.unread.append(Unread(paths.join(directory, name), stat, previous.reason, previous))
                else:
                    questions.append(Question(paths.join(directory, name), stat, own.reason, None, True))
        if questions:
            self._decide(questions)

    def _decide(self, questions: list[Question]) -> None:
        for question, reason in zip(questions, self._classifier.classify(questions), strict=True):
            (self._settle_directory if S_ISDIR(question.stat.mode) else self._settle)(question, reason)

    def _settle(self, question: Question, reason: int) -> None:
        path, stat, _, previous, is_fresh = question
        if reason >= WATCHED:
            self.edits[path] = Item(kind_of(stat), reason) if reason >= SKIPPED else watched_item(stat, reason)
        elif is_fresh or not previous or previous.tier != reason >> 4:
            self.unread.append(Unread._make((path, stat, reason, previous)))
        elif previous.reason != reason:
            self.edits[path] = previous._replace(reason=reason)

    def _settle_directory(self, question: Question, reason: int) -> None:
        path, stat, _, previous, is_fresh = question
        was_entered = previous is not None and previous.is_directory
        if not self._classifier.enters(path, reason):
            self.edits[path] = Item(Kind.UNLISTED, reason) if reason >= SKIPPED else self._unlisted(path, reason)
            if was_entered:
                self._worktree.table.forget(path)
            return
        self.edits[path] = Item(DIRECTORY, reason, S_IMODE(stat.mode), hash=below(previous))
        if previous and previous.reason != reason:
            self._retier_all.add(path)
        if is_fresh or not was_entered or path in self._retier_all or path in self._retier_deep:
            self.look_in(path)

    def _unlisted(self, directory: bytes, reason: int) -> Item | None:
        try:
            return watched_item(Stat.of(os.lstat(directory, dir_fd=self._worktree.root_fd)), reason)
        except OSError:
            return Item(Kind.UNLISTED, reason)

    def _cannot_list(self, directory: bytes, error: int) -> None:
        if not directory:
            raise CkptError(f"cannot list '{self._worktree.repo.root}': {os.strerror(error)}")
        item = None if error in GONE else self._unlisted(directory, Reason.UNREADABLE)
        self.edits[directory] = self._items[directory] = item
        if error in GONE:  # since its parent was listed, so the table is wrong about it
            self._worktree.table.suspects.add(directory)


# Points a walk at the included roots. Below them, it goes on as it does in the workspace.

# Another file system may stamp times more coarsely than the one whose clock we read.
_RACY = 2 * 10**9


def look_beyond(
    worktree: Worktree, manifests: Manifests, journal: Journal, walk: Walk, base: bytes, roots: Collection[bytes]
) -> None:
    """Passages are never listed or watched, so each root's own stat is taken at every checkpoint."""
    if not roots:
        if manifests.lookup(base, paths.TOP):
            walk.edits[paths.TOP] = None
        return
    walk.passages = included.passages(roots)
    for directory in walk.passages:
        node = below(manifests.lookup(base, directory))
        walk.edits.update({paths.join(directory, name): None for name in manifests.node(node).names})
    for directory in walk.passages:
        walk.edits[directory] = included.PASSAGE._replace(hash=below(manifests.lookup(base, directory)))

    known, settled = journal.facts.get("included") or {}, {}
    for path in (*roots, *{paths.join(paths.parent(root), paths.TEMPORARY) for root in roots}):
        try:
            stat = Stat.of(os.lstat(path))
        except OSError as error:
            if error.errno not in GONE and path in roots:
                walk.edits[path] = Item(Kind.UNLISTED, Reason.UNREADABLE)
            continue
        if path not in roots:  # left by a restore that was killed
            walk.edits[path] = Item(kind_of(stat), Reason.OWN)
            continue
        if not S_ISDIR(stat.mode) and stat.ctime < worktree.table.now - _RACY:
            settled[os.fsdecode(path)] = list(stat)
        walk.edits.pop(path, None)
        walk.start_at(path, stat, is_fresh=known.get(os.fsdecode(path)) != list(stat))
    if settled != known:
        journal.facts.set("included", settled)
