"""Reads git's objects through one long-lived `git cat-file`.

git streams a blob of any size, sees what a concurrent gc has moved or pruned, and costs no import.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from importlib import import_module
from typing import IO, NamedTuple

from git_ckpt import files
from git_ckpt.errors import DamageError
from git_ckpt.git.process import Dialogue, GitError, nul_split
from git_ckpt.git.repository import Repository
from git_ckpt.paths import as_bytes, as_text

TREE, GITLINK, SYMLINK, REGULAR, EXECUTABLE = 0o040000, 0o160000, 0o120000, 0o100644, 0o100755
_WORTH_A_RUN = 32  # objects, whose round trips take as long as starting git

TreeItem = tuple[int, str]  # mode and hex object id


class Commit(NamedTuple):
    oid: str
    tree: str
    parents: list[str]
    time: int
    message: str

    def trailer(self, key: str) -> str | None:
        """One of ours. It is taken from the message's last paragraph, where no text of a user's can be."""
        key = f"Ckpt-{key}"
        for line in self.message.rstrip("\n").rpartition("\n\n")[2].split("\n"):
            if line.startswith(f"{key}: "):
                return line[len(key) + 2 :]
        return None


@cache
def _tree_parser() -> Callable[[bytes, int], Iterable[tuple[bytes, int, bytes]]]:
    """dulwich's compiled one alone, if it has it: the module around that takes 14 ms to import."""
    try:
        return import_module("dulwich._objects").parse_tree  # type: ignore[no-any-return]
    except (ImportError, AttributeError):
        from dulwich.objects import parse_tree

        return parse_tree


class ObjectReader:
    def __init__(self, repo: Repository) -> None:
        self._repo = repo
        self._process: Dialogue | None = None
        self.tree = lru_cache(maxsize=8192)(self._read_tree)
        self.subtree = lru_cache(maxsize=8192)(self._find_subtree)
        self._ahead: dict[str, bytes] = {}

    def forget_trees(self) -> None:
        self.tree.cache_clear()
        self._ahead.clear()

    def close(self) -> None:
        if process := self._process:
            self._process = None
            process.close()

    def _request(self, name: str) -> tuple[IO[bytes], list[bytes]]:
        """Returns the pipe, and the object's id, type and size. No fields if it is missing."""
        self._process = self._process or self._repo.git.converse("cat-file", "--batch")
        pipe = self._process.answers
        with suppress(BrokenPipeError):
            files.write_all(self._process.requests.fileno(), as_bytes(name) + b"\n")
        fields = pipe.readline().split()
        if not fields:  # git gives up on a corrupt object, and on one that it may not fetch
            self.close()
        return pipe, fields if len(fields) == 3 and fields[2].isdigit() else []

    def _body(self, pipe: IO[bytes], fields: list[bytes]) -> Iterator[bytes]:
        left = int(fields[2])
        try:
            while left:
                chunk = pipe.read(min(left, files.CHUNK))
                if not chunk:
                    raise DamageError(f"git object {fields[0].decode()} is corrupt")
                left -= len(chunk)
                yield chunk
            pipe.read(1)
        finally:
            if left:  # the rest of it would be taken for the next answer
                self.close()

    def chunks(self, oid: str) -> Iterator[bytes]:
        pipe, fields = self._request(oid)
        if not fields:
            raise DamageError(f"git object {oid} is missing")
        yield from self._body(pipe, fields)

    def read_many(self, oids: Collection[str]) -> dict[str, bytes]:
        """Those of some small objects that git can give at one go. For only a few, `chunks` is quicker: none."""
        if len(oids) < _WORTH_A_RUN:
            return {}
        request = "\n".join(oids).encode() + b"\n"
        output, found, at = self._repo.git.run("cat-file", "--batch", "--buffer", stdin=request, accept=(0, 128)), {}, 0
        while at := output.find(b"\n", start := at) + 1:
            oid, _, *size = output[start:at].split()
            if size and (end := at + int(size[0])) < len(output):
                found[oid.decode()], at = output[at:end], end + 1
            elif size:
                break
        return found

    def read_ahead(self, trees: Iterable[str | None]) -> None:
        """Spares each of these trees a round trip to git."""
        self._ahead.update(self.read_many({oid for oid in trees if oid and oid not in self._ahead}))

    def commit(self, name: str) -> Commit | None:
        """The commit that a ref or id names, if there is one."""
        if "\n" in name:
            return None
        pipe, fields = self._request(name)
        data = b"".join(self._body(pipe, fields)) if fields else b""
        if not fields or fields[1] != b"commit":
            return None
        header, _, message = as_text(data).partition("\n\n")
        lines = [line.split(" ") for line in header.split("\n")]
        parents = [words[1] for words in lines if words[0] == "parent"]
        time = next((words[-2] for words in lines if words[0] == "committer" and len(words) > 2), "")
        return Commit(fields[0].decode(), lines[0][-1], parents, int(time) if time.isdigit() else 0, message)

    def _read_tree(self, oid: str | None) -> dict[bytes, TreeItem]:
        """A tree's items by name. No tree has none."""
        if oid is None:
            return {}
        items = _tree_parser()(self._ahead.get(oid) or b"".join(self.chunks(oid)), self._repo.oid_size)
        return {name: (mode, item.decode()) for name, mode, item in items}

    def _find_subtree(self, oid: str | None, directory: bytes) -> str | None:
        item = self.lookup(oid, directory) if directory else (TREE, oid)
        return item[1] if item and item[0] == TREE else None

    def directory(self, oid: str | None, path: bytes) -> dict[bytes, TreeItem]:
        return self.tree(self.subtree(oid, path))

    def lookup(self, oid: str | None, path: bytes) -> TreeItem | None:
        directory, _, name = path.rpartition(b"/")
        return self.tree(self.subtree(oid, directory)).get(name)

    def differing(self, old: str, new: str, *options: str) -> list[bytes]:
        """The files and gitlinks that differ between two trees."""
        listing = ("-r", "-z", "--name-only", "--no-renames", "--ignore-submodules=none")
        return nul_split(self._repo.git.run("diff-tree", *listing, *options, old, new))

    def missing(self, oids: Sequence[str]) -> set[str]:
        """Which of these objects the repository lacks."""
        if not oids:
            return set()
        try:
            answers = self._repo.git.run("cat-file", "--batch-check", stdin="\n".join(oids).encode() + b"\n")
        except GitError:  # one of them stopped git: see `_request`
            half = len(oids) // 2
            return self.missing(oids[:half]) | self.missing(oids[half:]) if half else set(oids)
        return {line.split()[0] for line in answers.decode().splitlines() if line.endswith(" missing")}
