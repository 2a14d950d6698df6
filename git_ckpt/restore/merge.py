"""Three-way merges: carries the change from one manifest to another over to a third.

Every partial restore is such a merge. It yields a whole manifest, which is then restored like any other.
"""

import os
from collections.abc import Callable, Iterable

from git_ckpt import paths
from git_ckpt.git.process import GitError
from git_ckpt.git.repository import Repository
from git_ckpt.platform import files
from git_ckpt.store.items import Item, Kind, Reason, same_content
from git_ckpt.store.manifest import EMPTY, Node, as_root, below
from git_ckpt.store.store import Store
from git_ckpt.worktree import Worktree

_MOST_MERGED = 64 << 20


def _directory(item: Item | None) -> Item | None:
    return item if item and item.is_directory else None


def _leaf(item: Item | None) -> Item | None:
    return None if item is None or item.is_directory else item


def _is_known(item: Item | None) -> bool:
    """Whether a checkpoint knows what a path held. It does of a thinned file, although the content has gone."""
    return item is None or item.is_stored or item.reason == Reason.THINNED


def merge_text(repo: Repository, *sides: Iterable[bytes]) -> bytes | None:
    """git's merge of our version, the base and their version, each given in chunks. None for a conflict."""
    names = [f"{repo.own_dir}/merge-{position}" for position in range(len(sides))]
    try:
        for name, chunks in zip(names, sides, strict=True):
            with open(name, "wb", opener=files.open_private) as file:
                file.writelines(chunks)
        return repo.git.run("merge-file", "--stdout", "--quiet", *names)
    except GitError:  # which a binary file gives too
        return None
    finally:
        for name in filter(os.path.exists, names):
            os.unlink(name)


class Merge:
    """Where the two sides conflict, ours is kept and the path joins `conflicts`."""

    def __init__(self, worktree: Worktree, store: Store) -> None:
        self._worktree = worktree
        self._store = store
        self.manifests = store.manifests
        self._selected: Callable[[bytes], bool] = lambda _: True
        self.conflicts: set[bytes] = set()

    def run(self, base: bytes, ours: bytes, theirs: bytes, selected: Callable[[bytes], bool] = lambda _: True) -> bytes:
        """Applies the selected paths' change from `base` to `theirs` onto `ours`."""
        self._selected = selected
        return below(self._directories(b"", as_root(base), as_root(ours), as_root(theirs)))

    def _path(self, path: bytes, base: Item | None, ours: Item | None, theirs: Item | None) -> Item | None:
        if (base and base.is_skipped) or (theirs and theirs.is_skipped):
            # Nothing is known of it on one side. If it is theirs that holds it, the plan names the gap.
            return theirs if theirs and not theirs.is_skipped and ours == base and self._selected(path) else ours
        directory = self._directories(path, _directory(base), _directory(ours), _directory(theirs))
        leaf = self._leaves(path, _leaf(base), _leaf(ours), _leaf(theirs))
        if directory and leaf:
            if ours == base and not self._selected(path):  # what was asked for lies below a file of ours
                return directory
            self.conflicts.add(path)
            return ours
        return directory or leaf

    def _directories(self, path: bytes, base: Item | None, ours: Item | None, theirs: Item | None) -> Item | None:
        if base == theirs:
            return ours
        manifests = self.manifests
        nodes = [manifests.node(below(item)) for item in (base, ours, theirs)]
        differences = manifests.compare(below(base), below(theirs))
        databases = {
            paths.sqlite_unit(name)[0] for node in nodes for name in node.names if name.endswith((b"-wal", b"-journal"))
        }
        edits: dict[bytes, Item | None] = {}
        for name, old, new in differences:
            if (
                databases
                and (unit := paths.sqlite_unit(name))[0] in databases
                and not (_directory(old) or _directory(new))
            ):
                edits.update(self._database(path, unit, nodes))
                continue
            own = nodes[1].get(name)
            if name == b".git":  # one path, which only comes or goes
                merged = (
                    new
                    if not (old and new) and bool(own) == bool(old) and self._selected(paths.join(path, name))
                    else own
                )
            else:
                merged = self._path(paths.join(path, name), old, own, new)
            if merged != own:
                edits[name] = merged

        is_selected = bool(path) and self._selected(path)
        if not (edits or is_selected):
            return ours
        manifest = manifests.edit(below(ours), edits)
        if base and not theirs and all(item.is_skipped for _, item in manifests.node(manifest).items()):
            return None
        if ours is None:
            source = theirs or base
            # A directory comes for its contents' sake, or else because it is new and has none.
            is_wanted = manifest != EMPTY or (not base and all(item.is_skipped for _, item in nodes[2].items()))
            return source.with_node(manifest) if source and is_wanted else None
        follows = is_selected and base and ours.mode == base.mode
        return ours._replace(hash=manifest, mode=theirs.mode if theirs and follows else ours.mode)

    def _database(self, directory: bytes, unit: list[bytes], nodes: list[Node]) -> dict[bytes, Item | None]:
        """A SQLite database and its side files change all together, or not at all."""
        base, ours, theirs = ({name: _leaf(node.get(name)) for name in unit} for node in nodes)
        content = [name for name in unit if not name.endswith(b"-shm")]
        if not any(self._selected(paths.join(directory, name)) for name in unit):
            return {}
        if all(same_content(ours[name], base[name]) for name in content):
            return {name: theirs[name] for name in unit if theirs[name] != ours[name]}
        if not any(all(same_content(side[name], theirs[name]) for name in content) for side in (base, ours)):
            self.conflicts.add(paths.join(directory, unit[0]))
        return {}

    def _leaves(self, path: bytes, base: Item | None, ours: Item | None, theirs: Item | None) -> Item | None:
        if same_content(base, theirs) or same_content(ours, theirs) or not self._selected(path):
            return ours
        if same_content(ours, base) or not all(map(_is_known, (base, theirs))):
            return theirs  # which, if watched, the plan will report as a gap
        if theirs and theirs.reason == Reason.THINNED:
            return theirs  # the plan leaves it alone, and gives the true reason
        if base is None and ours and ours.kind == Kind.FILE and ours.size == 0:
            return theirs  # a program that misses its database or its log makes an empty one, which is no edit
        if paths.is_in_tool_cache(path):
            return theirs  # a dev server has rewritten it
        if base and ours and theirs and (merged := self.file(base, ours, theirs)):
            return merged
        self.conflicts.add(path)
        return ours

    def file(self, base: Item, ours: Item, theirs: Item) -> Item | None:
        """Merges one file's content and mode. None for a conflict."""
        merged = self._contents(base, ours, theirs)
        return merged and merged._replace(mode=theirs.mode if ours.mode == base.mode else ours.mode)

    def _contents(self, base: Item, ours: Item, theirs: Item) -> Item | None:
        sides = (ours, base, theirs)
        if not all(item.kind == Kind.FILE and item.is_stored for item in sides):
            return None
        if ours.hash == base.hash or theirs.hash in (base.hash, ours.hash):
            return theirs if ours.hash == base.hash else ours
        if any(item.size > _MOST_MERGED for item in sides):
            return None
        data = merge_text(self._worktree.repo, *map(self._store.blobs.chunks, sides))
        # The vault is the only place that has this content, whatever tier the path is in.
        return None if data is None else Item(Kind.FILE, Reason.PINNED, 0, len(data), 0, self._store.vault.put(data))
