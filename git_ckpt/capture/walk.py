"""Finds where the workspace differs from a manifest, and gives each such path its tier.

The walk goes down one level at a time, because a directory's tier decides whether it is entered and
what its contents inherit. Only directories that the scan reports, or that something points at, are
looked at in Python.
"""

import errno
import os
from collections import defaultdict
from collections.abc import Callable, Collection
from stat import S_IMODE, S_ISDIR, S_ISLNK, S_ISREG
from typing import NamedTuple

from git_ckpt import paths
from git_ckpt.capture.known import Checked, KnownContent
from git_ckpt.config.loader import Config
from git_ckpt.errors import CkptError
from git_ckpt.git.rules import RULE_FILES
from git_ckpt.journal.journal import Journal
from git_ckpt.scan.table import Listing, Stat
from git_ckpt.scope import included, placeholders
from git_ckpt.scope.tiers import Classifier, Question
from git_ckpt.store.hashes import hash_of
from git_ckpt.store.items import DIRECTORY, FILE, PLAIN, SKIPPED, WATCHED, Item, Kind, Reason
from git_ckpt.store.manifest import EMPTY, Manifests, as_root, below
from git_ckpt.store.store import Store
from git_ckpt.worktree import Worktree

GONE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)  # errors which mean that a path is not there
# An included root may be on a file system whose timestamps are coarser than those of the one whose clock we read.
_COARSEST_TICK = 2 * 10**9


class Unread(NamedTuple):
    """A file or link whose content is to be stored."""

    path: bytes
    stat: Stat
    reason: int
    previous: Item | None


class Evidence:
    """The signs that a pass has seen something which is newer than the time `since` on the file system's clock."""

    def __init__(self, since: int) -> None:
        self.since = since
        self.files: dict[bytes, int] = {}  # the ctime of each file that is that new
        self.directories: dict[bytes, int] = {}  # likewise: a name may have come or gone before it was listed
        self.changed: set[bytes] = set()  # paths that were no longer as listed when the pass came back to them
        self.listed: set[bytes] = set()  # every directory whose listing was used

    def note(self, listing: Listing) -> None:
        directory = listing.directory
        self.listed.add(directory)
        if listing.is_racy:
            self.directories[directory] = listing.ctime
        for name, ctime in listing.racy_files().items():
            self.files[paths.join(directory, name)] = ctime


def kind_of(stat: Stat) -> int:
    if S_ISREG(stat.mode):
        return FILE
    return Kind.SYMLINK if S_ISLNK(stat.mode) else Kind.UNLISTED if S_ISDIR(stat.mode) else Kind.SPECIAL


def watched_item(stat: Stat, reason: int) -> Item:
    """A fingerprint in place of content. A FIFO's or socket's times are left out: any use moves them."""
    kind = kind_of(stat)
    if kind == Kind.SPECIAL:
        return Item(kind, reason, S_IMODE(stat.mode), hash=hash_of(b"%d" % stat.mode))
    fingerprint = hash_of(b"%d %d %d" % (stat.size, stat.mtime, stat.ctime))
    return Item(kind, reason, S_IMODE(stat.mode), 0 if kind == Kind.UNLISTED else stat.size, stat.mtime, fingerprint)


class Walk:
    """Tell it where to look, then call `run`.

    The results are `edits`, which are changes to the manifest `base`, and `unread`, the files whose content must be
    stored before they can have an item.
    """

    def __init__(
        self, worktree: Worktree, store: Store, config: Config, classifier: Classifier, base: bytes, evidence: Evidence
    ) -> None:
        self._worktree = worktree
        self._store = store
        self._config = config
        self._classifier = classifier
        self._base = base
        self._evidence = evidence
        self._levels: dict[int, set[bytes]] = defaultdict(set)  # the directories still to visit, by depth
        self._listings: dict[bytes, Listing] = {}
        self._reread: dict[bytes, set[bytes]] = defaultdict(set)  # names, by directory
        self._retier: dict[bytes, set[bytes]] = defaultdict(set)  # likewise
        self._retier_all: set[bytes] = set()  # directories in which every name needs its tier chosen again
        self._retier_deep: set[bytes] = set()  # likewise, and all the way down
        self._items: dict[bytes, Item | None] = {b"": as_root(base)}
        self._most_files = config["scope.max_files"]
        self._starts: list[Question] = []
        self._known = KnownContent(worktree, store, config, classifier)
        self._all_staged: dict[bytes, int] = {}  # for new directories that seem to hold only staged files, how many
        self.passages: Collection[bytes] = ()  # directories that are never listed
        self.edits: dict[bytes, Item | None] = {}
        self.unread: list[Unread] = []

    def look_in(self, directory: bytes) -> None:
        self._levels[paths.depth(directory)].add(directory)

    def reread(self, path: bytes) -> None:
        """Reads a path again, whatever its stat says."""
        directory, name = paths.split(path)
        self._reread[directory].add(name)
        self.look_in(directory)

    def retier(self, path: bytes) -> None:
        """Chooses a path's tier again."""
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
        if not S_ISDIR(stat.mode) and stat.ctime >= self._evidence.since:
            self._evidence.files[root] = stat.ctime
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
        """With `full`, it also looks wherever a scan of all known directories finds a difference."""

        def listed(directories: Collection[bytes]) -> list[Listing]:
            if before_listing and directories:
                before_listing(directories)
            return self._worktree.table.scan(directories) if directories else []

        # These are listed before the walk goes down, because a `.git` that came or went changes a tier further up.
        first = self._worktree.table.scan() if full else []
        known = {listing.directory for listing in first}
        wanted = {each for level in self._levels.values() for each in level} - known
        for listing in first + listed([each for each in wanted if self._was_entered(each)]):
            if listing.directory not in self.passages:
                self._add_listing(listing)
        if self._starts:
            self._choose_tiers(self._starts)

        while self._levels:
            self._visit(self._levels.pop(min(self._levels)).difference(self.passages), listed)
            self._check_count()
        self._check_known_content()

    def _visit(self, level: set[bytes], listed: Callable[[Collection[bytes]], list[Listing]]) -> None:
        """Lists and compares the directories of one depth."""
        entered = {each: item for each in level if (item := self.item(each)) and item.is_directory}
        for directory in (level - entered.keys()) & self._listings.keys():
            if not self._listings[directory].error:
                self._worktree.table.forget(directory)
        self._listings.update((each.directory, each) for each in listed(entered.keys() - self._listings.keys()))
        self._classifier.prepare([each for each, item in entered.items() if item.hash == EMPTY and item.is_in_git])
        questions = []
        for directory in sorted(entered):
            questions += self._compare(self._listings.pop(directory), entered[directory])
        self._choose_tiers(questions)

    def _was_entered(self, directory: bytes) -> bool:
        item = self._store.manifests.lookup(self._base, directory)
        return bool(item and item.is_directory)

    def _add_listing(self, listing: Listing) -> None:
        directory = listing.directory
        self._listings[directory] = listing
        self.look_in(directory)
        if directory and not listing.error:
            node = self._store.manifests.node(below(self._store.manifests.lookup(self._base, directory)))
            if (b".git" in listing.names) != bool(node.get(b".git")):
                self.retier(directory)

    def _check_count(self) -> None:
        found = len(self.edits) + len(self.unread) + self._known.count
        self._store.progress("Scanning", found, 0)
        if found > self._most_files:
            raise CkptError(
                f"the workspace has more than {self._most_files:,.0f} new or changed paths",
                "leave some out with 'scope.skip', or raise 'scope.max_files'",
            )

    def _compare(self, listing: Listing, own: Item) -> list[Question]:
        """Compares a directory with its node. Returns the paths whose tier the classifier has to choose."""
        directory = listing.directory
        if listing.error:
            self._cannot_list(directory, listing.error)
            return []
        self._evidence.note(listing)
        node, prefix = self._store.manifests.node(own.hash), paths.join(directory, b"")
        present, recorded = set(listing.names), set(node.names) - {paths.TOP_NAME}
        removed, new = recorded - present, present - recorded
        if new and (hidden := placeholders.among(self._worktree.repo.root, listing, new)):
            present, new = present - hidden, new - hidden
        for name in removed:
            self.edits[prefix + name] = None

        # A name is fresh if its content may have changed.
        fresh = new.union(map(listing.names.__getitem__, listing.changed), self._reread.get(directory, ())) & present
        for name in fresh.intersection(RULE_FILES, recorded):
            if self._is_only_touched(directory, name, listing.stats_of({name})[name], node.get(name)):
                fresh.remove(name)  # so it changes no tier
        rules_changed = any(name in fresh or name in removed for name in RULE_FILES)
        deep = rules_changed or directory in self._retier_deep
        retier = present if deep or directory in self._retier_all else present & self._retier.get(directory, set())
        stats = listing.stats_of(fresh | retier)

        # Files that probably hold what is stored or staged already are queued to be hashed, and need no tier.
        previous = {name: old for name in stats.keys() - new if (old := node.get(name))}
        same_tier = {
            name: old for name, old in previous.items() if name not in retier and self._keeps_tier(old, stats[name])
        }
        queued = self._known.expect_unchanged(directory, stats, same_tier) if same_tier else []
        if new and own.reason == PLAIN:
            queued += self._known.expect_staged(directory, {name: stats[name] for name in new} if previous else stats)
            if directory and len(queued) == len(present) and not recorded:
                self._all_staged[directory] = len(queued)

        questions = []
        for name in sorted(stats.keys() - queued):
            stat = stats[name]
            question = Question(prefix + name, stat, own.reason, previous.get(name), name in fresh)
            if deep and S_ISDIR(stat.mode):
                self._retier_deep.add(question.path)
            if name in same_tier:
                self._record_file(question, same_tier[name].reason)
            else:
                questions.append(question)
        return questions

    def _is_only_touched(self, directory: bytes, name: bytes, stat: Stat, previous: Item | None) -> bool:
        """Whether a file has a new stat, but still the content and mode of its previous item."""
        if not (previous and self._keeps_tier(previous, stat)):
            return False
        known = KnownContent(self._worktree, self._store, self._config, self._classifier)
        known.expect_unchanged(directory, {name: stat}, {name: previous})
        return list(known.check()) == [Checked(directory, {}, [])]

    def _keeps_tier(self, previous: Item, stat: Stat) -> bool:
        """Whether a path keeps its tier, given that no rule has changed."""
        return previous.kind == kind_of(stat) and self._classifier.keeps_tier(previous, stat)

    def _check_known_content(self) -> None:
        """Hashes the queued files. Those that do not hold what was expected are treated as any changed file."""
        questions = []
        for directory, items, unmatched in self._known.check():
            own = self.item(directory)
            assert own is not None
            if self._all_staged.get(directory) == len(items):  # so its node can be made while hashing goes on
                self.edits[directory] = self._items[directory] = own.with_node(self._store.manifests.edit(EMPTY, items))
            else:
                self.edits.update({paths.join(directory, name): item for name, item in items.items()})
            for name, stat, previous in unmatched:
                if previous:
                    self.unread.append(Unread(paths.join(directory, name), stat, previous.reason, previous))
                else:
                    questions.append(Question(paths.join(directory, name), stat, own.reason, None, True))
        if questions:
            self._choose_tiers(questions)

    def _choose_tiers(self, questions: list[Question]) -> None:
        """Has the classifier choose these paths' tiers, and records them."""
        for question, reason in zip(questions, self._classifier.classify(questions), strict=True):
            if S_ISDIR(question.stat.mode):
                self._record_directory(question, reason)
            else:
                self._record_file(question, reason)

    def _record_file(self, question: Question, reason: int) -> None:
        path, stat, _, previous, is_fresh = question
        if reason >= WATCHED:
            self.edits[path] = Item(kind_of(stat), reason) if reason >= SKIPPED else watched_item(stat, reason)
        elif is_fresh or not previous or previous.tier != reason >> 4:
            self.unread.append(Unread(path, stat, reason, previous))
        elif previous.reason != reason:
            self.edits[path] = previous._replace(reason=reason)

    def _record_directory(self, question: Question, reason: int) -> None:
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
        if error in GONE:  # it went after its parent was listed, so the table still has its name
            self._worktree.table.suspects.add(directory)
            self._evidence.changed.add(directory)


def look_beyond(
    worktree: Worktree, manifests: Manifests, journal: Journal, walk: Walk, base: bytes, roots: Collection[bytes]
) -> None:
    """Points a walk at the included roots. Below them, it goes on as it does in the workspace.

    The directories above a root are never listed or watched, so its own stat is taken at every checkpoint.
    """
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

    known, trusted = journal.facts.get("included") or {}, {}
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
        if not S_ISDIR(stat.mode) and stat.ctime < worktree.table.now - _COARSEST_TICK:
            trusted[os.fsdecode(path)] = list(stat)
        walk.edits.pop(path, None)
        walk.start_at(path, stat, is_fresh=known.get(os.fsdecode(path)) != list(stat))
    if trusted != known:
        journal.facts.set("included", trusted)
