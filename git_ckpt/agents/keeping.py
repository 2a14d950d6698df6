"""Keeps our hooks in a worktree's agent settings, which are files of the workspace like any others.

`git clean -fdx` deletes them, and so would a restore to before `install`. Only `uninstall` is meant to.
"""

import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from git_ckpt import paths
from git_ckpt.errors import CkptError
from git_ckpt.git.repository import Repository
from git_ckpt.platform import files
from git_ckpt.store.items import Item, Kind, same_content
from git_ckpt.store.state import State
from git_ckpt.store.store import Store
from git_ckpt.workspace import Workspace

if TYPE_CHECKING:
    from git_ckpt.agents.adapters.base import Adapter
    from git_ckpt.agents.installing import Installation
    from git_ckpt.restore.goals import Goal

RECEIPTS = "installed"  # the directory in which `install` leaves a file for each agent


def _installed_in(repo: Repository) -> Iterator["Adapter"]:
    """The agents that `install` has set up in this worktree, whatever has become of their settings."""
    for receipt in sorted(files.names_in(f"{repo.own_dir}/{RECEIPTS}")):
        from git_ckpt.agents.adapters import AGENTS, adapter_for

        if (name := receipt.removesuffix(".json")) in AGENTS:
            yield adapter_for(name)


class Keeper:
    """Looks at the settings files before each hook's checkpoint. While they are unchanged, that costs a `stat` each.

    A file is put back before the checkpoint, so that the command which deleted it seems only to have edited it. An
    undo of that command then finds no later edit in its way.
    """

    def __init__(self, repo: Repository) -> None:
        self._repo = repo
        self._receipts: object = None
        self._adapters: list[Adapter] = []
        self._signatures: dict[str, object] = {}
        self._warnings: dict[str, str] = {}

    @property
    def warning(self) -> str:
        """Lines for a person, until `mark_told`."""
        return "".join(f"warning: git ckpt: {each}\n" for each in self._warnings.values())

    def mark_told(self) -> None:
        self._warnings.clear()

    def look(self, store: Store) -> None:
        if (receipts := files.signature(f"{self._repo.own_dir}/{RECEIPTS}")) != self._receipts:
            self._receipts, self._adapters = receipts, list(_installed_in(self._repo))
            self._warnings.clear()
        for adapter in self._adapters:
            path = f"{self._repo.root}/{adapter.project_file}"
            if self._signatures.get(path) != files.signature(path):
                with store.locked():  # a restore may be in the middle of replacing it
                    self._check(adapter)
                    self._signatures[path] = files.signature(path)
                    self._receipts = files.signature(f"{self._repo.own_dir}/{RECEIPTS}")

    def _check(self, adapter: "Adapter") -> None:
        from git_ckpt.agents.installing import Installation
        from git_ckpt.agents.registering import Registration

        installation, name, file = Installation(adapter, self._repo), adapter.name, adapter.project_file
        if not installation.is_lost():
            self._warnings.pop(name, None)
            return
        self._warnings[name] = (
            f"{file} has lost our hooks, so {adapter.title} is not recorded from its next start; "
            f"'git ckpt install {name}' puts them back"
        )
        with suppress(CkptError, OSError):
            if self._can_put_back(file):
                installation.put_back()
                self._warnings[name] = (
                    f"{file} was deleted, so our hooks were put back there; 'git ckpt uninstall {name}' removes them"
                )
                server = Registration(adapter, self._repo)
                if server.is_lost() and (server.name == file or self._can_put_back(server.name)):
                    server.put_back()

    def _can_put_back(self, file: str) -> bool:
        """Only a deleted file that git ignores. Any other could be in the way of a checkout or of `git stash pop`."""
        repo = self._repo
        if os.path.lexists(f"{repo.root}/{file}") or (repo.is_linked and not os.path.lexists(f"{repo.root}/.git")):
            return False
        is_ignored = repo.git.run("check-ignore", "--", file, accept=(0, 1, 128))
        is_stashed = repo.git.run("rev-parse", "--verify", "--quiet", f"refs/stash^3:{file}", accept=(0, 1, 128))
        return bool(is_ignored) and not is_stashed


def sparing_hooks(ws: Workspace, current: State, goal: "Goal", named: Collection[bytes] = ()) -> "Goal":
    """The goal, with each settings file left as it is where the goal would take our hooks or our server out.

    A file that is `named` is not spared.
    """
    for installed, purpose in _places(ws.repo):
        path = paths.as_bytes(installed.name)
        now, wanted = (ws.store.manifests.lookup(state.manifest, path) for state in (current, goal.state))
        if path in named or same_content(now, wanted):
            continue
        if _is_in(ws.store, installed, now) and not _is_in(ws.store, installed, wanted):
            from git_ckpt.restore.goals import carry_over
            from git_ckpt.restore.merge import Merge

            state = carry_over(Merge(ws.worktree, ws.store), goal.state, goal.state, current, path.__eq__)
            note = f"{installed.name} is kept, so that {purpose}."
            goal = goal._replace(state=goal.state._replace(manifest=state.manifest), notes=[*goal.notes, note])
    return goal


def _places(repo: Repository) -> Iterator[tuple["Installation", str]]:
    """What `install` has put into this worktree, and what for."""
    for adapter in _installed_in(repo):
        from git_ckpt.agents.installing import Installation

        yield Installation(adapter, repo), f"{adapter.title} is still recorded"
        if os.path.exists(f"{repo.own_dir}/{RECEIPTS}/{adapter.name}.mcp.json"):
            from git_ckpt.agents.registering import Registration

            yield Registration(adapter, repo), f"{adapter.title} still has our MCP server"


def _is_in(store: Store, installed: "Installation", item: Item | None) -> bool:
    if not (item and item.kind == Kind.FILE and item.is_stored):
        return False
    try:
        return installed.is_in(paths.as_text(store.blobs.read(item)))
    except CkptError:
        return False
