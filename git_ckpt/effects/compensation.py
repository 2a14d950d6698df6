"""Taking an effect back: by a configured action, or by a person's word that it is done."""

import os
from collections import defaultdict
from collections.abc import Sequence

from git_ckpt.config.loader import Config
from git_ckpt.errors import CkptError
from git_ckpt.git.repository import Repository
from git_ckpt.journal.entries import Effect, Entry
from git_ckpt.journal.journal import Journal
from git_ckpt.store.store import Store

_REVERSAL = "compensation"  # the rule of the effect that a compensating action has itself


def standing(journal: Journal, entry: Entry) -> list[Effect]:
    """The entry's effects that have not been taken back. It is an error if there are none."""
    if entry.ended is None:
        raise CkptError(f"entry {entry.id} is still running")
    settled_by = journal.effects.of_entry(entry.id)
    if not settled_by:
        raise CkptError(f"entry {entry.id} has no recorded effect", "'git ckpt effects' lists those that stand")
    if effects := [effect for effect, by in settled_by.items() if by is None]:
        return effects
    last = max(by for by in settled_by.values() if by)
    raise CkptError(f"entry {entry.id} was already compensated for, in entry {last}")


def actions(config: Config, effects: Sequence[Effect]) -> dict[str, list[Effect]]:
    """Each configured command, with the effects that it takes back. A rule's command overrides its kind's."""
    configured = config["compensate"]
    found = defaultdict(list)
    for effect in effects:
        if effect.rule != _REVERSAL and (action := configured.get(effect.rule) or configured.get(effect.kind)):
            found[action].append(effect)
    return found


def environment(repo: Repository, journal: Journal, entry: Entry, effect: Effect) -> dict[str, str]:
    """How an action learns what it takes back. Journal text goes in variables, never into the command."""
    checkpoint = journal.checkpoints.get(entry.before)
    return {
        **os.environ,
        "CKPT_ENTRY": str(entry.id),
        "CKPT_KIND": effect.kind,
        "CKPT_RULE": effect.rule,
        "CKPT_COMMAND": entry.command.replace("\0", ""),
        "CKPT_DIRECTORY": os.path.normpath(os.path.join(repo.root, entry.directory)),
        "CKPT_BEFORE": (checkpoint and checkpoint.commit) or "",
    }


def settle(store: Store, journal: Journal, effects: Sequence[Effect], by: Entry, *, has_acted: bool) -> None:
    """Records that the entry `by` took these effects back.

    An action that it ran is an effect too: a restore to a checkpoint between the two entries cannot reverse it.
    """
    with store.transaction(durable=True):
        for effect in effects:
            journal.effects.settle(effect.entry, effect.kind, effect.rule, by=by.id)
            if has_acted:
                journal.effects.add(Effect(by.id, effect.kind, _REVERSAL, f"took back #{effect.entry}"))
