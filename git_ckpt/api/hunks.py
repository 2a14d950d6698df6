"""The hunks of an entry, from which `revert` can be given some."""

import os
from collections.abc import Sequence

from git_ckpt.api.base import Base, Path, explaining_errors, present_state
from git_ckpt.api.children import Child
from git_ckpt.api.results import Result
from git_ckpt.errors import CkptError
from git_ckpt.paths import as_bytes, as_text

_EDITING_HELP = """\
# What is left in this hunk is taken back: '+' lines go, and '-' lines come back.
# To keep a '+' line, make it a ' ' line. To leave a '-' line out, delete it.
# To give up, delete everything. Lines that begin with '#' are ignored.
"""


class Hunk(Result):
    """The old side is the file before the entry, and the new side after it. With no lines, the numbers are 0."""

    id: str
    path: str
    old_start: int
    old_lines: int
    new_start: int
    new_lines: int
    text: str  # as in a unified diff, from the `@@` line on; or else the summary
    kind: str  # lines, mode, or whole for a change that cannot be cut
    summary: str  # of a mode or a whole change, such as "file created"
    status: str  # present, reverted, or conflict if later changes overlap it
    unsure: bool  # it may be a person's own edit
    parts: list["Hunk"]  # the smaller hunks that it can be split into


class HunkMethods(Base):
    def list_hunks(self, entry: int | str, paths: Sequence[Path] = ()) -> list[Hunk]:
        """The hunks of one entry, or of a prompt's whole turn. With `paths`, only in those."""
        from git_ckpt.restore import hunk_status, hunks, revisions, undo

        with self._open(lenient=True, follow_hooks=True) as ws, present_state(ws) as current:
            named = revisions.entry_named(ws.journal, str(entry))
            action = undo.action_to_revert(ws, named, self._pathspec(ws, paths))
            found, unsure = hunks.Hunks(ws, action), action.unsure_paths
            statuses = hunk_status.Statuses(ws, found, current)

            def describe(hunk: hunks.Hunk) -> Hunk:
                old_start, old_lines, new_start, new_lines = hunk.lines.ranges if hunk.lines else (0, 0, 0, 0)
                return Hunk(
                    id=hunk.id,
                    path=as_text(hunk.path),
                    old_start=old_start,
                    old_lines=old_lines,
                    new_start=new_start,
                    new_lines=new_lines,
                    text=as_text(hunk.lines.text()) if hunk.lines else f"{hunk.summary}\n",
                    kind=hunk.kind,
                    summary=hunk.summary,
                    status=statuses.of(hunk),
                    unsure=not unsure.isdisjoint(hunk.paths),
                    parts=list(map(describe, hunk.parts)),
                )

            return list(map(describe, found.all()))

    @explaining_errors()
    def edit_hunk(self, hunk: Hunk) -> str | None:
        """Opens a hunk in git's editor, and returns a text for `revert`'s `edited`. None if no change is left in it."""
        from tempfile import TemporaryDirectory

        from git_ckpt.review import text_hunks

        with TemporaryDirectory(prefix="git-ckpt-") as directory:
            name = f"{directory}/hunk.diff"
            with open(name, "wb") as file:
                file.write(as_bytes(hunk.text + _EDITING_HELP))
            choices = (os.environ.get("GIT_EDITOR"), self._repo.settings.get("core.editor"))
            editor = next(filter(None, (*choices, os.environ.get("VISUAL"), os.environ.get("EDITOR"))), "vi")
            if self._run_child(Child(["/bin/sh", "-c", f'{editor} "$@"', editor, name], self.root)).status:
                raise CkptError(f"the editor '{editor}' failed, so the hunk is as it was")
            with open(name, "rb") as file:
                text = file.read()
        old, new = text_hunks.sides(text)
        if old == new:
            return None
        text_hunks.require_same_new_side(new, text_hunks.sides(as_bytes(hunk.text))[1])
        return as_text(text)
