"""Squares the vault's files with its index: gives back wasted space, or makes the index anew."""

import os
from contextlib import suppress

from git_ckpt import files
from git_ckpt.errors import NewerFormatError
from git_ckpt.store.hashes import measure
from git_ckpt.store.packs import MAGIC, RECORD, whole_records
from git_ckpt.store.vault import Vault


def compact(vault: Vault, tolerated_waste: float) -> None:
    """Moves the blobs of wasteful packs into new ones."""
    db, packs = vault.db, vault.packs
    packs.seal()
    used = dict(db.execute(f"SELECT pack, sum(size + {RECORD.size}) FROM blobs GROUP BY pack"))
    wasteful = [
        pack
        for pack, size in db.execute("SELECT id, size FROM packs").fetchall()
        if pack not in used or used[pack] < (size - len(MAGIC)) * (1 - tolerated_waste)
    ]
    if any(pack in used for pack in wasteful):
        packs.begin_another()
    for pack in wasteful:
        query = "SELECT hash, offset, size FROM blobs WHERE pack = ? ORDER BY offset"
        for hash, offset, size in db.execute(query, (pack,)).fetchall() if pack in used else ():
            data = packs.read(pack, offset, size)
            vault.remove([hash])
            vault.add(hash, data)
        vault.obsolete.add(packs.path_of(pack))
        db.execute("DELETE FROM packs WHERE id = ?", (pack,))


def remove_strays(vault: Vault) -> None:
    """Deletes what killed writers left. Call it under the lock, outside a transaction."""
    sizes = dict(vault.db.execute("SELECT name, size FROM packs"))
    large = {hash.hex() for (hash,) in vault.db.execute("SELECT hash FROM blobs WHERE pack = 0")}
    for directory, named in ((vault.packs.directory, sizes.keys()), (vault.large_dir, large)):
        for name in set(files.names_in(directory)).difference(named):
            os.unlink(f"{directory}/{name}")
    for name, size in sizes.items():
        with suppress(FileNotFoundError):
            if os.path.getsize(path := f"{vault.packs.directory}/{name}") > size:
                os.truncate(path, size)


def reindex(vault: Vault) -> None:
    """Rebuilds the index from the files, keeping each blob that is whole."""
    db = vault.db
    vault.packs.seal()
    db.execute("DELETE FROM blobs")
    db.execute("DELETE FROM packs")
    for name in files.names_in(vault.packs.directory):
        data = memoryview(files.read_if_present(f"{vault.packs.directory}/{name}") or b"")
        if data[:3] == MAGIC[:3] and data[3:4].tobytes().isdigit() and data[3] > MAGIC[3]:
            raise NewerFormatError(f"vault pack {name}", chr(data[3]))
        pack = db.execute("INSERT INTO packs (name, size) VALUES (?, ?)", (name, len(data))).lastrowid
        rows = ((hash, pack, offset, size) for hash, offset, size in whole_records(data))
        db.executemany("INSERT OR IGNORE INTO blobs VALUES (?, ?, ?, ?)", rows)
    for name in files.names_in(vault.large_dir):
        with suppress(ValueError):  # it is no hash
            hash, size = measure(files.chunks(vault.large_path(bytes.fromhex(name))))
            if hash.hex() == name:
                db.execute("INSERT OR IGNORE INTO blobs VALUES (?, 0, 0, ?)", (hash, size))
