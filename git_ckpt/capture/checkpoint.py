"""The one way that a checkpoint is taken."""

import time
from collections.abc import Callable, Collection

from git_ckpt import files, paths, processes
from git_ckpt.capture import gitstate
from git_ckpt.capture.observe import FULL_SCAN, Hints, observe
from git_ckpt.capture.publish import publish
from git_ckpt.journal import origins
from git_ckpt.journal.entries import OUTSIDE, Entry
from git_ckpt.journal.origins import Witness
from git_ckpt.scope import included
from git_ckpt.store.checkpoints import Checkpoint
from git_ckpt.store.state import State
from git_ckpt.workspace import Workspace

# A fact. While it is set, the next checkpoint relies on nothing that was stored before.
START_OVER = "start_over"


def take(
    ws: Workspace,
    hints: Hints = FULL_SCAN,
    witness: Witness = Witness(),
    changed_meanwhile: Callable[[], Collection[bytes]] | None = None,
) -> Checkpoint:
    """Returns the checkpoint of the workspace as it is, which is the newest one if nothing changed.

    `changed_meanwhile` is called once the content is read, and names the paths that cannot be vouched for.
    """
    with ws.transaction():
        tip = ws.checkpoints.tip()
        previous = ws.remembered("tip", tip.state, lambda: ws.state(tip)) if tip and tip.state else None
        start_over = bool(ws.facts.get(START_OVER)) or not gitstate.is_anchored(ws)
        state = observe(ws, previous, hints, start_over=start_over)
        if changed_meanwhile:
            state = state._replace(unsettled=state.unsettled.union(changed_meanwhile()))

        orphans = [entry for entry in ws.journal.running() if not processes.is_alive(entry.owner)]
        if unseen := [entry.id for entry in orphans if entry.id not in witness.ending]:
            witness = witness._replace(ending=[*witness.ending, *unseen], is_doubtful=True)
        is_same = state == previous and not start_over
        checkpoint = tip if tip and is_same else add(ws, state, witness, even_if_same=start_over)
        for entry in orphans:
            if entry.id in unseen:
                ws.journal.update(entry, ended=time.time(), after=checkpoint.id)
        if start_over:
            ws.facts.set(START_OVER, None)
        _admit_miss(ws, checkpoint)
        # Only a ref keeps git from pruning the objects of an index or a HEAD once the user moves on.
        if start_over or not previous or (previous.head, previous.staged) != (state.head, state.staged):
            ws.after_commit.append(lambda: publish(ws, start_over=start_over))
        return checkpoint


def _admit_miss(ws: Workspace, checkpoint: Checkpoint) -> None:
    """A hook that gets no checkpoint leaves an empty file, which is all that it can be sure to manage."""
    marker = f"{ws.own_dir}/missed"
    if seen := files.signature(marker):
        now = time.time()
        hole = Entry(OUTSIDE, OUTSIDE, began=now, ended=now, before=checkpoint.id, after=checkpoint.id, missed=True)
        if ws.facts.get("missed") != list(seen):
            ws.facts.set("missed", seen)
            ws.journal.add(hole)
        ws.after_commit.append(lambda: files.remove_if_present(marker) if files.signature(marker) == seen else None)


def add(ws: Workspace, state: State, witness: Witness = Witness(), *, even_if_same: bool = False) -> Checkpoint:
    """Puts a state on the timeline, and records where its changes came from."""
    tip, hash = ws.checkpoints.tip(), state.store(ws.vault)
    if tip and tip.state == hash and not even_if_same:
        return tip
    checkpoint = ws.checkpoints.add(hash)
    if tip and tip.state and (changed := changed_paths(ws, ws.state(tip), state)):
        origins.attribute(ws.journal, ws.checkpoints, checkpoint, changed, witness)
    return checkpoint


def changed_paths(ws: Workspace, old: State, new: State) -> list[bytes]:
    if old.included != new.included:  # a path that comes into scope was not created, nor one that leaves it deleted
        old = included.fitted(ws, old, new)
    changed = [path for path, _, _ in ws.manifests.changes(old.manifest, new.manifest)]
    changed += [root + b"/.git" for root, head in new.nested.items() if old.nested.get(root, head) != head]
    if old.staged != new.staged:
        changed.append(paths.INDEX)
    if old.head != new.head:
        changed.append(paths.HEAD)
    return changed
