"""Verifies the vault, the journal and our refs, and has what is damaged repaired."""

from typing import NamedTuple

from git_ckpt.journal import rebuild
from git_ckpt.store import repack
from git_ckpt.upkeep import damage, repairs, worktrees
from git_ckpt.upkeep.damage import Damaged
from git_ckpt.workspace import Workspace


class Verdict(NamedTuple):
    checkpoints: int
    blobs: int
    repairs: list[str]  # in a dry run, what needs them
    repaired: list[Damaged]
    damaged: list[Damaged]
    dropped: list[Damaged]


def check(ws: Workspace, *, repair: bool = True, drop: bool = False) -> Verdict:
    """With `drop`, checkpoints that cannot be repaired are given up."""
    with ws.locked():
        ws.forget_caches()
        notes = list(repairs.mend_refs(ws, repair))
        with ws.transaction(preview=not repair):
            blobs = ws.vault.sizes()
            if bad := _verify_blobs(ws, blobs):
                notes.append(f"{bad:,} of the vault's blobs could not be read back")
                _reindex(ws)
            subjects = damage.subjects(ws)
            found = damage.find(ws, subjects)
            if found and not bad:  # the files may hold what the index has lost
                _reindex(ws)
            if ws.shared_facts.get(rebuild.REBUILT):
                notes.append("the journal was rebuilt from the refs and the vault, without its record of commands")
                ws.shared_facts.set(rebuild.REBUILT, None)
        left, dropped = found, []
        if repair and found:
            left = repairs.mend(ws, found)
        if repair and left and drop:
            repairs.give_up(ws, left)
            left, dropped = [], left
        if repair:
            worktrees.remove_leftovers(ws)
        names = {each.subject.name for each in left + dropped}
        repaired = [each for each in found if each.subject.name not in names]
        return Verdict(sum(not each.ref for each in subjects), len(blobs), notes, repaired, left, dropped)


def _verify_blobs(ws: Workspace, sizes: dict[bytes, int]) -> int:
    """Reads every blob, in the order of the disk. Returns how many are damaged."""
    bad, done, total = 0, 0, sum(sizes.values())
    for (hash,) in ws.db.execute("SELECT hash FROM blobs ORDER BY pack, offset").fetchall():
        bad += ws.vault.remove_if_damaged(hash)
        done += sizes[hash]
        ws.progress("Reading the vault", done, total)
    return bad


def _reindex(ws: Workspace) -> None:
    repack.reindex(ws.vault)
    ws.manifests.forget()
