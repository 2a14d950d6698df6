"""A patch as `diff`, `show` and `log` print it, with what it cannot show."""

import os
import re

from git_ckpt import api
from git_ckpt.cli.console import escape
from git_ckpt.cli.words import count, fold
from git_ckpt.paths import as_bytes

_ACTIONS = {"create": "added", "modify": "changed", "delete": "removed"}
# Whatever could steer a terminal, less git's own colours.
_CONTROLS = rb"[\x00-\x08\x0b\x0c\x0e-\x1a\x1c-\x1f\x7f]|\x1b(?!\[[0-9;]*m)|\r(?!\n|\x1b)|\xc2[\x80-\x9f]"


def patch_text(diff: api.Diff, *, for_terminal: bool) -> bytes:
    output = as_bytes(diff.patch)
    if for_terminal:
        output = re.sub(_CONTROLS, lambda match: escape(match[0]).encode(), output)
    lines = []
    for directory, actions in diff.folded.items():
        amounts = [f"{count(actions[each], 'file')} {word}" for each, word in _ACTIONS.items() if actions.get(each)]
        lines.append(f" {escape(directory)}/ (ignored): {', '.join(amounts)}")
    folded = tuple(f"{directory}/" for directory in diff.folded)
    remarked = (change for change in diff.changes if change.remark and not change.path.startswith(folded))
    lines += [f"# {escape(change.path)}: {change.remark}" for change in remarked]
    lines += [f"# {phrase}: changed, but the versions are no longer stored" for phrase in fold(diff.unread or ())]
    return output + os.fsencode("".join(f"{line}\n" for line in lines))
