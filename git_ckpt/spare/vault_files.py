"""Keeps the vault's files in the spare. The journal's index says which they are, and how much of each counts."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress

from git_ckpt.spare import mirror
from git_ckpt.spare.directory import Spare


def held(spare: Spare) -> set[str]:
    top = f"{spare.store}/vault"
    return {os.path.relpath(f"{directory}/{name}", top) for directory, _, names in os.walk(top) for name in names}


def add(store_dir: str, spare: Spare, sizes: Mapping[str, int]) -> None:
    """A file that the store has lost stays as the spare has it."""
    for name, size in sizes.items():
        target = f"{spare.store}/vault/{name}"
        os.makedirs(os.path.dirname(target), 0o700, exist_ok=True)
        with suppress(FileNotFoundError):
            mirror.link_or_extend(f"{store_dir}/vault/{name}", target, size)


def remove_others(spare: Spare, sizes: Mapping[str, int]) -> None:
    for name in held(spare) - sizes.keys():
        os.unlink(f"{spare.store}/vault/{name}")


def lost(store_dir: str, spare: Spare, sizes: Mapping[str, int]) -> list[str]:
    """Those that the store lacks, and the spare has."""
    missing = (name for name in sizes if not os.path.exists(f"{store_dir}/vault/{name}"))
    return [name for name in missing if os.path.exists(f"{spare.store}/vault/{name}")]


def put_back(spare: Spare, store_dir: str, names: Iterable[str]) -> None:
    """They are copied, because two stores must never append to one file."""
    for name in names:
        target = f"{store_dir}/vault/{name}"
        os.makedirs(os.path.dirname(target), 0o700, exist_ok=True)
        mirror.copy(f"{spare.store}/vault/{name}", target)
