"""Moves blobs into compressed packs, a few at a time, while hooks go on.

Reading and compressing take no lock. Only appending the result and changing its rows does, in a short transaction.
A pack is deleted once nothing is left in it, so being killed at any point only leaves some waste for the next time.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from itertools import groupby
from typing import NamedTuple

from git_ckpt.errors import DamageError
from git_ckpt.platform import threads
from git_ckpt.store import lists, runs
from git_ckpt.store.database import ROWS_AT_ONCE
from git_ckpt.store.hashes import hash_of
from git_ckpt.store.packs import Place
from git_ckpt.store.store import Store
from git_ckpt.store.vault import Vault

_WORTH_COMPRESSING = 4 << 20  # less than this makes poor runs, and is left for gc
_RUN_SIZE = 1 << 20  # before it is compressed. To read one blob, all of its run has to be decompressed.
_RUNS_AT_ONCE = 8


class _Move(NamedTuple):
    places: Mapping[bytes, Place]  # where its blobs were when they were read
    content: runs.Run | list[runs.Member]


def is_due(vault: Vault) -> bool:
    return (
        sum(size for pack, size in vault.uncompressed_packs().items() if not vault.is_old(pack)) >= _WORTH_COMPRESSING
    )


def compress_new(store: Store, should_stop: Callable[[], bool] = lambda: False) -> None:
    """An earlier release's packs are left until they have been converted."""
    _rewrite(store, [pack for pack in store.vault.uncompressed_packs() if not store.vault.is_old(pack)], should_stop)


def drop_waste(store: Store, tolerated_waste: float) -> None:
    """Rewrites the packs in which removed blobs take more than a fraction."""
    _rewrite(store, [pack for pack in store.vault.wasteful_packs(tolerated_waste) if not store.vault.is_old(pack)])


def compress_everything(store: Store) -> None:
    _rewrite(store, sorted({*store.vault.uncompressed_packs(), *store.vault.wasteful_packs(0)}))


def _rewrite(store: Store, packs: Collection[int], should_stop: Callable[[], bool] = lambda: False) -> None:
    vault = store.vault
    for done, pack in enumerate(packs):
        if not vault.has_room_to_copy(vault.size_of_pack(pack)):
            continue
        batch: list[tuple[Mapping[bytes, Place], runs.Run]] = []
        for moved in threads.in_order(_compressed, _moves(vault, pack)):
            batch.append(moved)
            if len(batch) == _RUNS_AT_ONCE or sum(len(places) for places, _ in batch) >= ROWS_AT_ONCE:
                store.progress("Compressing", done, len(packs))
                _commit(store, batch, packs)
                batch = []
                if should_stop():
                    return
        _commit(store, batch, packs)
        with store.transaction():
            vault.remove_pack_if_empty(pack)


def _moves(vault: Vault, pack: int) -> Iterator[_Move]:
    """What cannot be read stays where it is, for fsck to find."""
    for run, group in groupby(vault.blobs_in(pack).items(), lambda blob: blob[1].run):
        try:
            places = dict(group)
            if run is None:
                yield from _gathered(vault, places)
            else:
                yield _Move(places, vault.run_of(places))
        except (FileNotFoundError, DamageError):
            continue


def _gathered(vault: Vault, places: Mapping[bytes, Place]) -> Iterator[_Move]:
    members: list[runs.Member] = []
    size = 0
    for name, place in places.items():
        member = runs.Member(name, vault.read_at(place), is_list=place.whole_size is not None)
        if _is_whole(member):
            members.append(member)
            size += place.size
        if size >= _RUN_SIZE or len(members) == ROWS_AT_ONCE:
            yield _Move({each.name: places[each.name] for each in members}, members)
            members, size = [], 0
    if members:
        yield _Move({each.name: places[each.name] for each in members}, members)


def _is_whole(member: runs.Member) -> bool:
    try:
        return bool(lists.decode(member.name, member.data)) if member.is_list else hash_of(member.data) == member.name
    except DamageError:
        return False


def _compressed(move: _Move) -> tuple[Mapping[bytes, Place], runs.Run]:
    return move.places, move.content if isinstance(move.content, runs.Run) else runs.compress(move.content)


def _commit(store: Store, batch: list[tuple[Mapping[bytes, Place], runs.Run]], emptied: Collection[int]) -> None:
    """A run is given up if one of its blobs has moved or gone meanwhile. It might bring back what was purged."""
    with store.transaction():
        if current := [run for places, run in batch if store.vault.places(list(places)) == places]:
            store.vault.move_to_runs(current, avoiding=emptied)
    store.locks.let_others_in()
