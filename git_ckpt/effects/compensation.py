"""Taking an effect back: by a configured action, or by a person's word that it is done."""

import os
from collections import defaultdict
from collections.abc import Sequence

from git_ckpt.errors import CkptError
from git_ckpt.journal.entries import Effect, Entry
from git_ckpt.workspace import Workspace

_REVERSAL = "compensation"  # the rule of the effect that a compensating action has itself


def standing(ws: Workspace, entry: Entry) -> list[Effect]:
    if entry.ended is None:
        raise CkptError(f"entry {entry.id} is still running")
    if not (settled := ws.journal.effects.of_entry(entry.id)):
        raise CkptError(f"entry {entry.id} has no recorded effect", "'git ckpt effects' lists those that stand")
    if effects := [effect for effect, by in settled.items() if by is None]:
        return effects
    raise CkptError(f"entry {entry.id} was already compensated for, in entry {max(filter(None, settled.values()))}")


def actions(ws: Workspace, effects: Sequence[Effect]) -> dict[str, list[Effect]]:
    """Each configured command, with the effects that it takes back. A rule's own goes before its kind's."""
    configured, found = ws.config["compensate"], defaultdict(list)
    for effect in effects:
        if effect.rule != _REVERSAL and (action := configured.get(effect.rule) or configured.get(effect.kind)):
            found[action].append(effect)
    return found


def environment(ws: Workspace, entry: Entry, effect: Effect) -> dict[str, str]:
    """How an action learns what it takes back. Journal text goes in variables, never into the command."""
    checkpoint = ws.journal.checkpoints.get(entry.before)
    return {
        **os.environ,
        "CKPT_ENTRY": str(entry.id),
        "CKPT_KIND": effect.kind,
        "CKPT_RULE": effect.rule,
        "CKPT_COMMAND": entry.command.replace("\0", ""),
        "CKPT_DIRECTORY": os.path.normpath(os.path.join(ws.repo.root, entry.directory)),
        "CKPT_BEFORE": (checkpoint and checkpoint.commit) or "",
    }


def settle(ws: Workspace, effects: Sequence[Effect], by: Entry, *, has_acted: bool) -> None:
    """An action changes the world as well: a checkpoint between the effect and it no longer matches."""
    with ws.store.transaction(durable=True):
        for effect in effects:
            ws.journal.effects.settle(*effect[:3], by=by.id)
            if has_acted:
                ws.journal.effects.add(Effect(by.id, effect.kind, _REVERSAL, f"took back #{effect.entry}"))
