"""Rewrites a vault as the releases stored it: one pack of format 1, and a file for each large blob."""

import shutil
import struct
from contextlib import suppress

from store_support import sql

from git_ckpt.errors import DamageError
from git_ckpt.git.repository import discover
from git_ckpt.workspace import Workspace


def make_old(project):
    blobs = {}
    with Workspace(discover(str(project.root))) as ws:
        vault = ws.store.vault
        parts = {part.hash for name in vault.lists() for part in vault.parts(name)}
        for hash in (each for each in vault.sizes() if each not in parts):
            with suppress(DamageError):
                blobs[hash] = vault.read(hash)
    shutil.rmtree(project / ".git/ckpt/vault")
    sql(project, "DELETE FROM blobs")
    sql(project, "DELETE FROM packs")
    sql(project, "DELETE FROM facts WHERE key = 'revision'")  # so the spare is copied afresh
    pack = b"CKP1"
    for hash, data in blobs.items():
        if len(data) > 4 << 20:
            project.write(f".git/ckpt/vault/large/{hash.hex()}", data)
            place = (0, 0)
        else:
            pack += hash + struct.pack("<I", len(data))
            place = (99, len(pack))
            pack += data
        sql(project, "INSERT INTO blobs (hash, pack, offset, size) VALUES (?, ?, ?, ?)", hash, *place, len(data))
    project.write(".git/ckpt/vault/packs/old.pack", pack)
    sql(project, "INSERT INTO packs (id, name, size) VALUES (99, 'old.pack', ?)", len(pack))
