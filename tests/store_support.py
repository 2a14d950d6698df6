"""Looks into a store, and harms or ages it, without the code under test."""

import json
import random
import sqlite3
import sys
from contextlib import closing, suppress

from blake3 import blake3

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
DAY = 86_400


def sql(project, query, *values):
    with closing(sqlite3.connect(project / ".git/ckpt/journal.db")) as db, db:
        return db.execute(query, values).fetchall()


def age(project, days):
    """Moves all that the journal knows into the past."""
    seconds = days * DAY
    sql(project, "UPDATE checkpoints SET time = time - ?", seconds)
    sql(project, "UPDATE entries SET began = began - ?1, ended = ended - ?1", seconds)
    sql(project, "UPDATE facts SET value = value - ? WHERE key IN ('removed_since', 'enabled_since')", seconds)
    sql(
        project,
        "UPDATE facts SET value = json_set(value, '$[0]', json_extract(value, '$[0]') - ?) WHERE key = 'last_gc'",
        seconds,
    )
    for (readings,) in sql(project, "SELECT value FROM facts WHERE key = 'clock_readings'"):
        earlier = json.dumps([each - seconds for each in json.loads(readings)])
        sql(project, "UPDATE facts SET value = ? WHERE key = 'clock_readings'", earlier)


def vault_files(project):
    return sorted(path for path in (project / ".git/ckpt/vault").rglob("*") if path.is_file())


def vault_size(project):
    return sum(path.stat().st_size for path in vault_files(project))


def readable(data):
    """The bytes, followed by the content of each zstd frame among them."""
    found, at = [data], -1
    while (at := data.find(ZSTD_MAGIC, at + 1)) >= 0:
        with suppress(zstd.ZstdError):
            found.append(zstd.ZstdDecompressor().decompress(data[at:]))
    return b"".join(found)


def in_store(project, text):
    """Whether any file of the store holds these bytes, compressed or not."""
    stored = (path for path in (project / ".git/ckpt").rglob("*") if path.is_file())
    return any(text.encode() in readable(path.read_bytes()) for path in stored)


def is_kept(project, content):
    """Whether the vault lists this content. An automatic gc may leave the bytes of a small dropped blob in its pack."""
    return bool(sql(project, "SELECT 1 FROM blobs WHERE hash = ?", hash_of(content)))


def in_git(project, text):
    """Whether any of git's objects does, once the unreachable ones are pruned."""
    project.git("gc", "--quiet", "--prune=now")
    return text in project.git("cat-file", "--batch-all-objects", "--batch")


def corrupt(project, hash):
    """Flips a bit of one blob in the vault, or of the compressed run that it is in."""
    query = "SELECT name, coalesce(run + 36, offset) FROM blobs LEFT JOIN packs ON pack = id WHERE hash = ?"
    [(pack, offset)] = sql(project, query, hash)
    with (project / ".git/ckpt/vault" / (f"packs/{pack}" if pack else f"large/{hash.hex()}")).open("r+b") as file:
        file.seek(offset)
        byte = file.read(1)[0]
        file.seek(offset)
        file.write(bytes([byte ^ 1]))


def hash_of(content):
    return blake3(content.encode() if isinstance(content, str) else content).digest()


def noise(seed, size):
    """Text in which no chunk repeats, so that it takes its full size in the vault until it is compressed."""
    return random.Random(seed).randbytes(size // 2).hex()


def loose_object(project, name):
    oid = project.git("rev-parse", name)
    return project / f".git/objects/{oid[:2]}/{oid[2:]}"


def assert_sound(project):
    """Both fscks find nothing at all to complain of or repair."""
    assert project.call("git", "fsck", "--full", "--strict", "--no-dangling", "--no-progress").stdout == ""
    verdict = project.json("fsck", "--dry-run")
    assert (verdict["ok"], verdict["notes"], verdict["damaged"]) == (True, [], [])


def disk_use(*directories):
    """The bytes in their files. Hard links count once."""
    found = (path.lstat() for directory in directories for path in directory.rglob("*") if path.is_file())
    return sum({status.st_ino: status.st_size for status in found}.values())
