"""Makes a manifest of a git tree that came from elsewhere, once it is known to be safe to write."""

import os
import stat

from git_ckpt import paths
from git_ckpt.config.loader import Config
from git_ckpt.errors import CkptError
from git_ckpt.git.objects import GITLINK, SYMLINK, TREE
from git_ckpt.git.repository import Repository
from git_ckpt.scope.tiers import MOST_DEPTH, MOST_PATH, is_reserved
from git_ckpt.store.hashes import measure
from git_ckpt.store.items import Item, Kind, Reason, Tier
from git_ckpt.store.manifest import EMPTY, below
from git_ckpt.store.store import Store

_MOST_NAME, _MOST_LINK = 255, 4095


def checkout_mode(is_executable: bool) -> int:
    """The permission bits that git would give a new file here."""
    mask = os.umask(0o077)
    os.umask(mask)
    return (0o777 if is_executable else 0o666) & ~mask


class ForeignTrees:
    """Serves one checkpoint. `left_out` are the paths at which its tree has only a stand-in, such as an LFS pointer."""

    def __init__(self, repo: Repository, store: Store, config: Config, label: str, left_out: frozenset[bytes]) -> None:
        self._repo = repo
        self._store = store
        self._label = label
        self._left_out = left_out
        self._most_paths = config["scope.max_files"]
        self._plain_mode, self._executable_mode = checkout_mode(False), checkout_mode(True)
        self._counts: dict[tuple[str, int, int], int] = {}

    def _refusal(self, problem: str) -> CkptError:
        return CkptError(f"refusing checkpoint {self._label}: {problem}", "nothing was changed")

    def check(self, tree: str, directory: bytes = b"") -> int:
        """Refuses a tree that could write where it must not. Returns how many paths it holds."""
        from dulwich.errors import ObjectFormatException
        from dulwich.objects import parse_tree

        # A few trees that name each other over and over can stand for billions of paths.
        key = tree, len(directory), paths.depth(directory)
        if key in self._counts:
            return self._counts[key]
        if len(directory) > MOST_PATH or paths.depth(directory) > MOST_DEPTH:
            raise self._refusal("its directories nest too deeply")
        try:
            items = list(parse_tree(b"".join(self._store.objects.chunks(tree)), self._repo.oid_size))
        except (ObjectFormatException, ValueError):
            raise self._refusal(f"tree {tree[:12]} is malformed") from None
        total, seen = 0, set()
        for name, mode, oid in items:
            path = paths.join(directory, name)
            is_odd = name in (b"", b".", b"..", paths.TEMPORARY) or b"/" in name or len(name) > _MOST_NAME
            if is_odd or is_reserved(name, mode) or stat.S_IFMT(mode) not in (TREE, GITLINK, SYMLINK, stat.S_IFREG):
                raise self._refusal(f"it holds the unsafe path {paths.quoted(path)}")
            if name in seen:
                raise self._refusal(f"it holds {paths.quoted(path)} twice")
            seen.add(name)
            total += 1 + (self.check(oid.decode(), path) if stat.S_IFMT(mode) == TREE else 0)
            if total > self._most_paths:
                raise self._refusal("it holds more paths than 'scope.max_files'")
        self._counts[key] = total
        return total

    def manifest(self, tree: str, known: bytes, directory: bytes = b"") -> bytes:
        """The manifest of a checked tree. A blob that `known` has at the same path is not read again."""
        node, items = self._store.manifests.node(known), {}
        for name, (mode, oid) in self._store.objects.tree(tree).items():
            path, kind = paths.join(directory, name), stat.S_IFMT(mode)
            if path in self._left_out:
                continue
            if kind in (TREE, GITLINK):
                inside = self.manifest(oid, below(node.get(name)), path) if kind == TREE else EMPTY
                items[name] = Item(Kind.DIRECTORY, Reason.PLAIN, self._executable_mode, hash=inside)
            else:
                items[name] = self._blob(path, mode, oid, node.get(name))
        return self._store.manifests.edit(EMPTY, items)

    def _blob(self, path: bytes, mode: int, oid: str, known: Item | None) -> Item:
        if mode == SYMLINK:
            kind, bits = Kind.SYMLINK, 0o777
        else:
            kind, bits = Kind.FILE, self._executable_mode if mode & stat.S_IXUSR else self._plain_mode
        if known and known.kind == kind and known.tier == Tier.GIT and self._store.blobs.oid(known) == oid:
            return known._replace(mode=bits)
        hash, size = measure(self._store.objects.chunks(oid))
        if kind == Kind.SYMLINK and not self._is_valid_target(oid, size):
            raise self._refusal(f"the link {paths.quoted(path)} has no valid target")
        return Item(kind, Reason.PLAIN, bits, size, 0, hash, bytes.fromhex(oid).ljust(32, b"\0"))

    def _is_valid_target(self, oid: str, size: int) -> bool:
        return 0 < size <= _MOST_LINK and b"\0" not in b"".join(self._store.objects.chunks(oid))
