"""Packs our objects in git with deltas, and removes those that no checkpoint needs any more.

An object is *ours* if a checkpoint's commit has it, and that commit's HEAD and index do not. Only two kinds of file
are ever removed: a loose object of ours, and a pack that we wrote. docs/internals/budget.md says why that is safe.
"""

import time
from collections.abc import Collection, Iterable, Mapping

from git_ckpt.capture import retention
from git_ckpt.git.packing import GRACE_SECONDS, ObjectFiles, untouched_time
from git_ckpt.git.process import Git
from git_ckpt.git.repository import Repository
from git_ckpt.spare import reflogs
from git_ckpt.spare.cutting import Withheld
from git_ckpt.spare.objects import EVERYTHING
from git_ckpt.store import git_tier
from git_ckpt.store.commits import HANDOFFS, is_auto_ref, owner_of
from git_ckpt.store.git_tier import PACKED, RAW, WAITING, GitSizes
from git_ckpt.workspace import Workspace

_WALK = ("rev-list", "--objects", "--ignore-missing", "--missing=allow-any", "--stdin")
_INDEX_ENTRY = 8  # bytes that a pack's index takes for an object, beside its id
_REFLOG_LINE = 136  # bytes


def _lines(names: Iterable[str]) -> bytes:
    return "".join(f"{name}\n" for name in names).encode()


def _parents(git: Git, commits: Iterable[str]) -> dict[str, list[str]]:
    """Of those commits that git has, in the order given."""
    listing = git.run(
        "rev-list", "--no-walk=unsorted", "--parents", "--ignore-missing", "--stdin", stdin=_lines(commits)
    )
    return {commit: parents for commit, *parents in map(str.split, listing.decode().splitlines())}


def our_objects(ws: Workspace, git: Git) -> dict[str, bytes]:
    """Each with its path, newest first."""
    refs = retention.local_refs(ws.store.refs)
    commits = [each.commit for each in reversed(ws.journal.checkpoints.live_in_repository()) if each.commit]
    commits += [oid for ref, oid in refs.items() if owner_of(ref) or ref.startswith(HANDOFFS)]
    commits += [each.commit for ref in filter(is_auto_ref, refs) for each in ws.store.refs.logged(ref)]
    checkpoints = {commit: parents for commit, parents in _parents(git, commits).items() if len(parents) == 2}
    borrowed = {parent for parents in checkpoints.values() for parent in parents}
    found = git.start(*_WALK, stdin=_lines([*checkpoints, *(f"^{each}" for each in borrowed)])).lines()
    objects = {oid.decode(): path for oid, _, path in (line.partition(b" ") for line in found)}
    for index, parents in _parents(git, {parents[1] for parents in checkpoints.values()}).items():
        objects.update(dict.fromkeys([index, *parents[1:]], b""))  # we write these commits, but not what they keep
    return objects


def _described(git: Git, oids: Iterable[str]) -> list[tuple[str, str, int]]:
    """The id, the type and the size on disk of each that git has."""
    fields = "%(objectname) %(objecttype) %(objectsize:disk)"
    lines = git.run("cat-file", "--buffer", f"--batch-check={fields}", stdin=_lines(oids)).decode().splitlines()
    return [(oid, kind, int(size[0])) for oid, kind, *size in map(str.split, lines) if size]


def measure(ws: Workspace) -> GitSizes:
    """What our objects take: in git, or in the spare if git has pruned them."""
    spare = ws.spare.current()
    git = ws.repo.git.also_reading(spare.objects) if spare else ws.repo.git
    overhead = ws.repo.oid_size + _INDEX_ENTRY
    found = _described(git, our_objects(ws, git))
    published = sum(bool(each.commit) for each in ws.journal.checkpoints.live_in_repository())
    rest = sum(size + overhead for _, kind, size in found if kind != "blob") + published * _REFLOG_LINE
    return GitSizes({oid: size + overhead for oid, kind, size in found if kind == "blob"}, rest, published)


def may_repack(repo: Repository) -> bool:
    """A running `git gc` is reading the files that we would remove, and packs them itself."""
    return not ObjectFiles(repo).is_git_gc_running() and not repo.is_on("extensions.preciousobjects", False)


class Repacker:
    """One round of packing. The caller holds gc's lock, and no other."""

    def __init__(self, ws: Workspace) -> None:
        self._ws = ws
        self._files = ObjectFiles(ws.repo)
        self._spare = ws.spare.current()
        # Files that may hold purged content stay as they are, so that the spare goes on doing without them.
        withheld = {name.partition(".")[0] for name in Withheld.load(self._spare).names} if self._spare else set()
        recorded = git_tier.own_packs(ws.store.facts)
        self._ours = our_objects(ws, ws.repo.git)
        self._loose = {oid: name for oid, name in self._files.loose_among(self._ours).items() if name not in withheld}

        present = set(self._files.packs())
        self._gone = recorded.keys() - present
        packs = {name: recorded.get(name, RAW) for name in present if name in recorded or self._is_all_ours(name)}
        untouchable = withheld | self._files.claimed_by_git(packs)
        self._packs = {name: kind for name, kind in packs.items() if name not in untouchable}

    def _is_all_ours(self, pack: str) -> bool:
        """That is how a pack is known that an earlier release wrote, or a process that was killed."""
        fan_out = 50  # the index's fixed parts are as large as this many entries
        is_small_enough = self._files.most_objects_in(pack) <= len(self._ours) + fan_out
        return is_small_enough and self._files.objects_in(pack) <= self._ours.keys()

    def _of_kind(self, kind: str) -> list[str]:
        return [name for name, each in self._packs.items() if each == kind]

    def _inside(self, packs: Iterable[str]) -> set[str]:
        return set().union(*map(self._files.objects_in, packs))

    # Packing, which loses no object

    def pack(self, *, into_one: bool) -> None:
        """Packs what was published since the last time. Unless `into_one`, only packs of like size are then merged."""
        raw = self._of_kind(RAW)
        self._replace([*self._loose.values(), *raw], self._inside(raw).union(self._loose), is_afresh=True)
        merged = sorted(self._of_kind(PACKED), key=self._files.size)
        while not into_one and merged and self._files.size(merged[-1]) > 2 * sum(map(self._files.size, merged[:-1])):
            merged.pop()
        if len(merged) > 1:
            self._replace(merged, self._inside(merged), is_afresh=False)

    def _replace(self, old: Collection[str], oids: set[str], *, is_afresh: bool) -> None:
        new = self._write(oids, PACKED, old, is_afresh=is_afresh)
        if not self._files.is_git_gc_running():
            superseded = set(old).difference(new)
            self._files.remove(superseded)
            self._forget(superseded)

    def _write(self, oids: set[str], kind: str | None, old: Iterable[str], *, is_afresh: bool = False) -> list[str]:
        """Writes and installs packs, which take over the grace period of the `old` files.

        With no `kind` they are git's, and we never look at them again.
        """
        if not oids:
            return []
        self._ws.store.progress("Packing git objects", 0, 0)
        ours = {oid: path for oid, path in self._ours.items() if oid in oids}
        new = self._files.write_packs({**ours, **dict.fromkeys(sorted(oids - ours.keys()), b"")}, is_afresh=is_afresh)
        added = dict.fromkeys(new, kind) if kind else {}
        self._record(added, () if kind else new)
        self._files.install(new, max([untouched_time(), *map(self._files.touched_at, old)]))
        self._packs.update(added)
        return new

    def _record(self, added: Mapping[str, str], removed: Collection[str]) -> None:
        store = self._ws.store
        with store.transaction():
            store.start_writing()
            git_tier.record_packs(store.facts, added, removed)

    def _forget(self, removed: Collection[str]) -> None:
        self._gone |= self._packs.keys() & set(removed)
        self._packs = {name: kind for name, kind in self._packs.items() if name not in removed}
        if self._gone:
            self._record({}, self._gone - self._packs.keys())
            self._gone = set()
        if removed:
            self._ws.store.objects.close()  # git would keep the old packs open, and so on the disk
            self._ws.spare.follow_repack([part for name in removed for part in self._files.parts(name)])

    # Pruning

    def prune(self) -> None:
        """Takes out of our packs whatever is not ours. What git reaches is handed over to it, and the rest goes."""
        if not self._files.may_prune():
            return
        touched = {pack: self._files.touched_at(pack) for pack in self._packs}
        is_git_busy = self._files.is_an_index_being_written()
        in_use = {pack for pack in touched if is_git_busy or touched[pack] > time.time() - GRACE_SECONDS}
        contents = {
            pack: inside
            for pack, kind in self._packs.items()
            if not (kind == WAITING and pack in in_use)
            and (not (inside := self._files.objects_in(pack)) <= self._ours.keys() or kind == WAITING)
        }
        if not contents:
            return
        everything = set().union(*contents.values())
        others = everything - self._ours.keys()
        needed_by_git = self._needed_by_git(others)
        doubtful = (others - needed_by_git) & set().union(*(contents[pack] for pack in in_use & contents.keys()))

        new = self._write(everything - others, PACKED, contents)
        new += self._write(needed_by_git, None, contents)
        new += self._write(doubtful, WAITING, contents)
        if not self._files.is_git_gc_running():
            old = contents.keys() - set(new)
            self._forget([pack for pack in old if self._files.remove_unless_touched(pack, touched[pack])])

    def _needed_by_git(self, oids: set[str]) -> set[str]:
        """Those that a ref, a reflog, an index or a checkpoint leads to, or that the commit-graph lists."""
        git = self._ws.repo.git
        tips = [each.commit for each in self._ws.journal.checkpoints.live_in_repository() if each.commit]
        tips += reflogs.commits_named(self._spare) if self._spare else ()
        self._ws.store.progress("Finding what git needs", 0, 0)
        reached = git.start(*_WALK, "--no-object-names", *EVERYTHING, stdin=_lines(tips)).lines()
        needed = oids.intersection(map(bytes.decode, reached))
        commits = [oid for oid, kind, _ in _described(git, oids - needed) if kind == "commit"]
        return needed | self._files.in_commit_graph(commits)
