"""The journal as it grows, for `log --follow`. No lock is taken."""

import select
from collections.abc import Iterator

from git_ckpt.errors import CkptError
from git_ckpt.git.pathspec import Pathspec
from git_ckpt.journal.entries import Entry
from git_ckpt.review import log
from git_ckpt.workspace import Workspace

_PAUSE = 100  # milliseconds between looks


def batches(ws: Workspace, pathspec: Pathspec, most: int | None) -> Iterator[list[Entry]]:
    """The newest `most` entries, then those that are new or changed, oldest first. Ends when our reader goes."""
    output = select.poll()
    output.register(1, 0)  # errors and hang-ups are always reported
    version, known = ws.journal.revision(), ws.journal.fingerprints()
    yield log.entries(ws.journal, pathspec, most)[::-1]
    while not output.poll(_PAUSE):
        if ws.store.is_outdated:
            raise CkptError("the journal was deleted or replaced", "start following it again")
        if (latest := ws.journal.revision()) != version:
            version, before, known = latest, known, ws.journal.fingerprints()
            ids = {id for id, standing in known.items() if before.get(id) != standing}
            if pathspec and ids:
                ids &= {entry.id for entry in log.entries(ws.journal, pathspec)}
            yield [entry for id in sorted(ids) if (entry := ws.journal.get(id))]
