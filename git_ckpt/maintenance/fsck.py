"""The steps of `git ckpt fsck`: verifies our refs and the vault, finds damaged checkpoints, and repairs them."""

from typing import NamedTuple

from git_ckpt.journal import rebuild
from git_ckpt.maintenance import damage, leftovers
from git_ckpt.maintenance.damage import Damaged
from git_ckpt.maintenance.repair import give_up, mend, mend_refs
from git_ckpt.store.store import Store
from git_ckpt.workspace import Workspace


class Verdict(NamedTuple):
    checkpoints: int  # how many were checked
    blobs: int
    repairs: list[str]  # what was wrong with the store itself
    repaired: list[Damaged]
    damaged: list[Damaged]
    dropped: list[Damaged]


def check(ws: Workspace, *, repair: bool = True, drop: bool = False) -> Verdict:
    """With `drop`, checkpoints that cannot be repaired are given up."""
    with ws.store.alone(dry_run=not repair), ws.store.objects.without_spare():
        ws.store.forget_caches()
        notes = list(mend_refs(ws.repo, ws.store, ws.journal, repair))
        with ws.store.transaction(preview=not repair):
            blobs = ws.store.vault.sizes()
            bad = _verify_blobs(ws.store, blobs)
            if bad:
                notes.append(f"{bad:,} of the vault's blobs could not be read back")
                _reindex(ws.store)
            subjects = damage.subjects(ws.store, ws.journal)
            found = damage.find(ws.repo, ws.store, ws.journal, subjects)
            if found and not bad:  # the files may hold what the index has lost
                _reindex(ws.store)
            if ws.store.facts.get(rebuild.REBUILT):
                notes.append("the journal was rebuilt from the refs and the vault, without its record of commands")
                ws.store.facts.set(rebuild.REBUILT, None)
        left = mend(ws) if repair and found else found
        dropped = []
        if repair and left and drop:
            give_up(ws, left)
            dropped = left
            left = []
        if repair:
            leftovers.remove_all(ws.repo, ws.store)
        names = {each.subject.name for each in left + dropped}
        repaired = [each for each in found if each.subject.name not in names]
        return Verdict(sum(not each.ref for each in subjects), len(blobs), notes, repaired, left, dropped)


def _verify_blobs(store: Store, sizes: dict[bytes, int]) -> int:
    """Reads every blob, in the order of the disk. Returns how many are damaged."""
    bad = done = 0
    total = sum(sizes.values())
    for hash, size in sizes.items():
        if not store.vault.is_sound(hash):
            store.vault.remove([hash])
            bad += 1
        done += size
        store.progress("Reading the vault", done, total)
    return bad


def _reindex(store: Store) -> None:
    store.vault.reindex()
    store.manifests.forget()
