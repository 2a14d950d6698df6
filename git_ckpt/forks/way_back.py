"""Turns the paths in what an isolated command changed from the throwaway fork back to the workspace."""

import os
from collections.abc import Set

from git_ckpt import paths
from git_ckpt.forks import portable, venvs
from git_ckpt.scope import included
from git_ckpt.store.hashes import hash_of
from git_ckpt.store.items import Item, Kind
from git_ckpt.store.manifest import EMPTY, Difference
from git_ckpt.store.state import State
from git_ckpt.workspace import Workspace


class WayBack:
    """Is given the fork's states before and after the command. Make it in a transaction.

    The results are those states as the workspace would have them, `unportable` and `rewritten`. `origin` is the
    workspace's state that the fork was made from, if gc has kept it, and `root` is the workspace's directory.
    """

    def __init__(self, fork: Workspace, root: str, origin: State | None, before: State, after: State) -> None:
        self._fork = fork
        self._store = store = fork.store
        self._root = root
        self._adapter = portable.Adapter(fork.repo, store, root)
        self._origin = included.without(store.manifests, origin).manifest if origin else None
        self._as_forked = self._adapter.rewritten(self._origin or EMPTY)
        self.unportable: set[bytes] = set()  # the topmost paths that would only work in the fork
        self.rewritten = set(self._as_forked)  # the files of virtual environments that hold the fork's path there

        changes = store.manifests.changes(before.manifest, after.manifest)
        self._old = portable.redirected_links(store, ((path, old) for path, old, _ in changes), fork.repo.root, root)
        self._new = portable.redirected_links(store, ((path, new) for path, _, new in changes), fork.repo.root, root)
        environments = self._survey(before, after)
        for change in changes:
            path, _, new = change
            if path.endswith(b"/.git") and new and new.kind == Kind.FILE:
                self.unportable.add(path)  # a new submodule's, which points into the fork's git directory
            for environment in environments & set(paths.ancestors(path)) if environments else ():
                self._turn_back(environment, change)
        self.before, self.after = self._with(before, self._old), self._with(after, self._new)

    def _survey(self, before: State, after: State) -> Set[bytes]:
        """Notes the directories that cannot come over, and returns the virtual environments."""
        old, new = self._adapter.survey(before.manifest), self._adapter.survey(after.manifest)
        self.unportable.update(gap.path for gap in old.gaps + new.gaps if gap.path and gap.kind == portable.UNPORTABLE)
        environments = old.environments.keys() | new.environments.keys()
        for path in environments - self._adapter.survey(self._origin or EMPTY).environments.keys():
            # A part of one that `fork.setup` made is of no use, and a new one must not be mixed with the workspace's.
            if path in old.environments or not self._origin or self._store.manifests.lookup(self._origin, path):
                self.unportable.add(path)
        return environments

    def _turn_back(self, environment: bytes, change: Difference) -> None:
        (path, old, new), moves = change, {self._fork.repo.root: self._root}
        original, as_forked = self._as_forked.get(path, (None, b""))
        if old and original and old.hash == hash_of(as_forked):
            self._old[path] = old, self._store.blobs.read(original)  # quoting need not come back as it was
        elif old and (content := venvs.moved_content(self._store, path, old, moves)):
            self._old[path] = old, content
        if new and (content := venvs.moved_content(self._store, path, new, moves)):
            self._new[path] = new, content
            self.rewritten.add(path)
        if new and new.is_stored and not new.is_directory and self._still_names_fork(path, new):
            self.unportable.add(environment)

    def _still_names_fork(self, path: bytes, item: Item) -> bool:
        """As a compiled extension may. It looks for the fork's temporary parent, whose name no quoting changes."""
        name, tail = os.fsencode(os.path.basename(os.path.dirname(self._fork.repo.root))), b""
        for chunk in [self._new[path][1]] if path in self._new else self._store.blobs.chunks(item):
            if name in tail + chunk:
                return True
            tail = chunk[-len(name) :]
        return False

    def _with(self, state: State, contents: portable.Contents) -> State:
        items = portable.with_contents(self._fork.repo, self._store, contents)
        return state._replace(manifest=self._store.manifests.patch(state.manifest, items))
