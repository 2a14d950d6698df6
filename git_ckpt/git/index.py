"""Reads and rewrites git's index, always by way of a private copy.

An index is kept as a tree and its extras. The extras are what a tree cannot hold, as records of
`git ls-files -z -v --stage`: conflict stages (`M`), skip-worktree (`S`), assume-unchanged (lowercase)
and, under a tag of our own, intent-to-add (`N`).
"""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

from git_ckpt.errors import CkptError
from git_ckpt.git.objects import ObjectReader
from git_ckpt.git.process import GitError, configured, failure, nul_joined, nul_split
from git_ckpt.git.repository import Repository
from git_ckpt.paths import ancestors
from git_ckpt.platform import files

_UNUSUAL = rb"\0([^H\0][^\0]*)"  # a record that belongs in the extras
_MERGED = rb"\0. \d+ \w+ 0\t([^\0]*)"  # the path of a record at stage 0
_STAGING_CONFIG = ("core.fsmonitor=", "core.splitIndex=false", "core.sparseCheckout=false", "core.untrackedCache=false")


class Record(NamedTuple):
    tag: bytes
    mode: bytes
    oid: bytes
    stage: bytes


Edits = Mapping[bytes, list[Record]]  # a path's new records; none removes it


class Index(NamedTuple):
    tree: str  # a path in conflict is here too, as our side of it
    extras: bytes

    def unusual(self) -> dict[bytes, list[Record]]:
        """The records in the extras, by path."""
        records: dict[bytes, list[Record]] = {}
        for line in nul_split(self.extras):
            fields, _, path = line.partition(b"\t")
            records.setdefault(path, []).append(Record(*fields.split(b" ")))
        return records


def _index_info(rows: Iterable[tuple[bytes, Record]]) -> bytes:
    return nul_joined([b"%s %s %s\t%s" % (row.mode, row.oid, row.stage, path) for path, row in rows])


class IndexFile:
    """The workspace's index. Whoever changes it holds the worktree's lock.

    `scratch` gives a directory for our private files if we lack that lock, and otherwise None.
    """

    def __init__(
        self,
        repo: Repository,
        objects: ObjectReader,
        scratch: Callable[[], str | None] = lambda: None,
        private_dir: str | None = None,
    ) -> None:
        self._scratch = scratch
        self._private_dir = private_dir or repo.git_dir  # beside the index, so that the copy can be linked into place
        self._repo = repo
        self._objects = objects
        self._path = f"{repo.git_dir}/index"
        self._lock = f"{repo.git_dir}/index.lock"
        self._copy = f"{self._private_dir}/ckpt-index"

    def signature(self) -> files.Signature:
        return files.signature(self._path)

    def cache_key(self) -> files.Signature:
        return files.cache_key(self._path)

    def read(self, edits: Edits | None = None) -> Index:
        """The index as it is, or as it would be after some edits."""
        if scratch := self._scratch():
            return IndexFile(self._repo, self._objects, private_dir=scratch).read(edits)
        self._make_copy()
        try:
            if edits:
                self._edit(edits)
            return self._describe()
        finally:
            files.remove_if_present(self._copy)

    def records(self, index: Index, paths: Iterable[bytes]) -> dict[bytes, list[Record]]:
        unusual, result = index.unusual(), {}
        for path in paths:
            item = None if path in unusual else self._objects.lookup(index.tree, path)
            plain = [Record(b"H", b"%o" % item[0], item[1].encode(), b"0")] if item and item[0] & 0o100000 else []
            result[path] = unusual.get(path, plain)
        return result

    def changed_paths(self, old: Index, new: Index) -> set[bytes]:
        lines = set(nul_split(old.extras)) ^ set(nul_split(new.extras))
        changed = {line.partition(b"\t")[2] for line in lines}
        if old.tree != new.tree:
            changed.update(self._objects.differing(old.tree, new.tree))
        return changed

    def merge(self, base: Index, ours: Index, theirs: Index) -> tuple[Edits, list[bytes]]:
        """The edits that give `ours` the change from `base` to `theirs`, and the paths where that clashes."""
        changed = self.changed_paths(base, theirs)
        old, own, new = (self.records(index, changed) for index in (base, ours, theirs))
        clashes = [path for path in changed if own[path] not in (old[path], new[path])]
        return {path: new[path] for path in changed if own[path] == old[path]}, clashes

    def check_unlocked(self) -> None:
        self.remove_own_lock()
        if os.path.lexists(self._lock):
            raise CkptError(
                f"cannot restore the index: '{self._lock}' exists",
                "another git command seems to be running; try again when it has finished",
                "if none is, one has crashed, and the file can be removed",
            )

    def remove_own_lock(self) -> None:
        """Removes an `index.lock` that we left by dying. Ours is a second name of our copy."""
        with suppress(FileNotFoundError):
            if os.path.samefile(self._lock, self._copy):
                os.unlink(self._lock)

    def create(self, index: Index) -> None:
        """Makes the real index where there is none, in one step."""
        self._make_copy()
        self._git("read-tree", index.tree)
        if unusual := index.unusual():
            self._edit(unusual)
        files.sync(self._copy)
        os.rename(self._copy, self._path)

    def write(self, edits: Edits) -> None:
        """Edits the real index, holding git's lock only for the swap."""
        seen = self.signature()
        self._make_copy()
        try:
            self._edit(edits)
            files.sync(self._copy)
            self.check_unlocked()
            try:
                os.link(self._copy, self._lock)
            except PermissionError:  # a file system without hard links
                os.rename(self._copy, self._lock)
            if self.signature() != seen:
                os.unlink(self._lock)
                raise CkptError("the index changed while it was being restored")
            os.rename(self._lock, self._path)
        finally:
            self.remove_own_lock()
            files.remove_if_present(self._copy)

    def _make_copy(self) -> None:
        import shutil

        self.remove_own_lock()
        files.remove_if_present(self._copy)
        files.remove_if_present(f"{self._copy}.lock")
        with suppress(FileNotFoundError), open(self._path, "rb") as source, open(self._copy, "xb") as copy:
            shutil.copyfileobj(source, copy, files.CHUNK)
            copy.flush()
            # git tells which entries are racily clean by the index's own mtime.
            stat = os.fstat(source.fileno())
            os.utime(copy.fileno(), ns=(stat.st_atime_ns, stat.st_mtime_ns))

    def _git(self, *arguments: str, stdin: bytes = b"", **variables: str) -> bytes:
        # Whenever git writes an index it compares racily clean entries with their files, through the
        # user's filters. In an empty worktree it finds no file to compare.
        empty = f"{self._private_dir}/ckpt-empty"
        os.makedirs(empty, exist_ok=True)
        environment = {"GIT_INDEX_FILE": self._copy, "GIT_WORK_TREE": empty, **variables}
        config = (
            "core.sparseCheckout=false",
            "core.ignoreStat=false",
            "core.untrackedCache=keep",
            "core.fsync=loose-object",
        )
        return self._repo.git.run(
            "-C", environment["GIT_WORK_TREE"], *configured(*config), *arguments, stdin=stdin, env=environment
        )

    def _describe(self) -> Index:
        try:
            listing = b"\0" + self._git("ls-files", "-z", "-v", "--stage")
        except GitError as error:
            if not re.search("index file (corrupt|smaller)|unknown index entry|sharedindex", error.stderr):
                raise
            way_out = f"remove '{self._path}': 'git ckpt restore' then brings back a checkpoint's, 'git reset' HEAD's"
            raise CkptError("git's index is damaged", way_out) from None
        extras = re.findall(_UNUSUAL, listing)
        conflicts = {
            path: [min(records, key=lambda record: record.stage != b"2")._replace(tag=b"H", stage=b"0")]
            for path, records in Index("", nul_joined(extras)).unusual().items()
            if records[0].stage != b"0"
        }
        if conflicts:
            # One side's file may be where the other has a directory. It must not push a merged path out of the tree.
            merged = set(re.findall(_MERGED, listing))
            directories = set().union(*map(ancestors, merged))
            clashing = [path for path in conflicts if path in directories or not merged.isdisjoint(ancestors(path))]
            self._edit({**conflicts, **{path: [] for path in clashing}})
        tree = self._git("write-tree", "--missing-ok").decode().strip()

        # An intent-to-add entry is listed as an empty file, and is left out of the tree.
        empty = self._repo.hasher(b"blob 0\0").hexdigest().encode()
        if empty in listing:
            added = self._git("diff-index", "--cached", "-z", "--no-renames", "--diff-filter=A", tree)
            fields = nul_split(added)
            for change, path in zip(fields[::2], fields[1::2], strict=True):
                extras.append(b"N %s %s 0\t%s" % (change.split()[1], empty, path))
        return Index(tree, nul_joined(extras))

    def _edit(self, edits: Edits) -> None:
        absent = Record(b"", b"0", b"0" * 2 * self._repo.oid_size, b"0")
        rows = [(path, record) for path, records in edits.items() for record in records]
        script = _index_info((path, absent) for path in edits)
        intents = {path: record for path, record in rows if record.tag == b"N"}  # one may have a flag's record too
        script += _index_info((path, record) for path, record in rows if path not in intents)
        self._git("update-index", "-z", "--index-info", stdin=script)
        self._add_intents(list(intents.items()))
        for option, tags in (("--skip-worktree", b"Ss"), ("--assume-unchanged", b"hs")):
            if marked := [path for path, record in rows if record.tag in tags]:
                self._git("update-index", option, "-z", "--stdin", stdin=nul_joined(marked))

    def _add_intents(self, rows: list[tuple[bytes, Record]]) -> None:
        """Only `git add -N` makes such entries, and it wants files. It is given stand-ins."""
        if not rows:
            return
        import tempfile

        with tempfile.TemporaryDirectory() as scratch:
            for path, record in rows:
                stand_in = os.path.join(os.fsencode(scratch), path)
                os.makedirs(os.path.dirname(stand_in), exist_ok=True)
                if record.mode == b"120000":
                    os.symlink(b"nowhere", stand_in)
                else:
                    os.close(os.open(stand_in, os.O_CREAT, int(record.mode, 8) & 0o777))
            pathspecs = nul_joined([path for path, _ in rows])
            options = ("-N", "--force", "--pathspec-from-file=-", "--pathspec-file-nul")
            self._git("--literal-pathspecs", "add", *options, stdin=pathspecs, GIT_WORK_TREE=scratch)


class Staging:
    """A private index and worktree, in which the user's own git converts files: filters, line endings, encodings.

    Use it in a `with`, under the lock. It begins with `tree` in its index, and no files.
    """

    def __init__(self, repo: Repository, tree: str) -> None:
        self._repo = repo
        self._tree = tree
        self._directory = f"{repo.own_dir}/staging"  # beside the vault, since a git-crypt file is in the clear here
        self.root = os.fsencode(f"{self._directory}/files")

    def __enter__(self) -> "Staging":
        self.__exit__()  # a killed process may have left one
        try:
            os.makedirs(self.root)
            self.git("read-tree", self._tree)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        import shutil

        shutil.rmtree(self._directory, ignore_errors=True)

    def git(self, *arguments: str, names: Iterable[bytes] | None = None) -> str:
        root = os.fsdecode(self.root)
        words = ["-C", root, *configured(*_STAGING_CONFIG), *arguments]
        if names is not None:
            words += ["-z", "--stdin"]
        done = self._repo.git.as_user(
            *words,
            stdin=nul_joined(list(names or ())),
            env={"GIT_INDEX_FILE": f"{self._directory}/index", "GIT_WORK_TREE": root},
        )
        if done.returncode:
            raise failure(f"git {arguments[0]} failed, so nothing was changed", done.stderr)
        return os.fsdecode(done.stdout).strip()
