"""Which process is the agent. It outlives the shell that it starts for each hook, and so it owns the entries."""

import os
from collections.abc import Collection

from git_ckpt import processes

_GO_BETWEENS = {"sh", "dash", "ash", "bash", "zsh", "ksh", "fish", "env", "timeout", "git", "git-ckpt"}


def owner(hook_parent: int, earlier: Collection[str] = ()) -> str:
    """The hook's nearest ancestor that is not just there to run it.

    A wrapper in any language gives itself away by not being among those that were above an `earlier` hook.
    """
    found, lineage = processes.owner_of(hook_parent), processes.lineage(hook_parent)
    for found in (each for each in lineage if each in earlier or not earlier):
        if not _is_go_between(found):
            break
    return found


def arguments(owner: str) -> list[str]:
    """A process's command line, or nothing where that cannot be read."""
    try:
        with open(f"/proc/{owner.partition(':')[0]}/cmdline", "rb") as file:
            return os.fsdecode(file.read()).split("\0")[:-1]
    except OSError:
        return []


def _is_go_between(owner: str) -> bool:
    if processes.name_of(int(owner.partition(":")[0])) not in _GO_BETWEENS:
        return False
    # A shell that was given nothing to run is a person's, or a harness that reads its script from a pipe.
    words = arguments(owner)
    return not words or not all(word.startswith("-") for word in words[1:])
