"""Keeps the content of ignored files out of what the MCP server tells an agent.

The vault holds what a sandbox or a permission rule may forbid the agent to read, such as `.env`. Names are not secret.
"""

import os
import re
from collections.abc import Collection, Iterable
from dataclasses import replace

from git_ckpt import paths
from git_ckpt.git import rules
from git_ckpt.journal.entries import SHELL, Entry
from git_ckpt.journal.journal import E
from git_ckpt.store.items import Item, Reason
from git_ckpt.store.manifest import Difference
from git_ckpt.store.state import State
from git_ckpt.workspace import Workspace

_NOT_PRIVATE = (None, Reason.PLAIN, Reason.LARGE)
_BETWEEN_NAMES = re.compile(r"""[\s/<>|&;()'"=,]+""")


class Secrecy:
    """A path is private if it is ignored now, or is outside the git tier in `current` or in a version in question."""

    def __init__(self, ws: Workspace, current: State) -> None:
        self._ws = ws
        self._current = current

    def private_among(self, changes: Collection[Difference]) -> set[bytes]:
        manifests, manifest = self._ws.store.manifests, self._current.manifest
        private = {
            path
            for path, old, new in changes
            if paths.is_beyond(path)
            or self._has_private([old, new])
            or self._has_private([manifests.lookup(manifest, path)])
        }
        return private.union(rules.ignored(self._ws.repo, [path for path, _, _ in changes if path not in private]))

    def _has_private(self, items: Iterable[Item | None]) -> bool:
        """Staging a copy of an ignored file moves it to the git tier, but its content is still known for private."""
        reasons = self._ws.store.content_reasons
        return any(not item.is_in_git or reasons.get(item.hash) not in _NOT_PRIVATE for item in items if item)

    def masked(self, entry: E) -> E:
        """The entry with only its command's first word, if the line may spell out what it wrote to a private file."""
        if entry.source != SHELL or not self._wrote_private_file(entry):
            return entry
        program = re.split(r"[\s=]", entry.command.strip(), maxsplit=1)[0]
        return replace(entry, command=f"{program} [the rest is withheld: it wrote an ignored file]")

    def _wrote_private_file(self, entry: Entry) -> bool:
        ws, words = self._ws, set(map(os.fsencode, _BETWEEN_NAMES.split(entry.command)))
        named = [
            path
            for path in ws.journal.changes.paths_of(entry.id)
            if paths.split(path)[1] in words and not paths.is_git_state(path)
        ]
        after = ws.journal.checkpoints.get(entry.after) if named else None
        if not (after and after.state):
            return bool(self.private_among([(path, None, None) for path in named]))
        manifest = ws.store.state(after).manifest
        written = [(path, None, item) for path in named if (item := ws.store.manifests.lookup(manifest, path))]
        return bool(self.private_among([each for each in written if not each[2].is_directory]))
