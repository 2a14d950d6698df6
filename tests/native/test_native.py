"""The C core against its twin in oracle.py."""

import hashlib
import os
import random
import shutil
import time
from pathlib import Path
from stat import S_ISDIR

import oracle
import pytest
from bench.tables import first_walk
from blake3 import blake3
from support import ODD_BYTE

from git_ckpt._native import lib
from git_ckpt.git.repository import discover
from git_ckpt.scan.reader import Reader, Request
from git_ckpt.scan.table import Stat, StatTable
from git_ckpt.store.items import Item, Kind, Reason
from git_ckpt.store.manifest import EMPTY
from git_ckpt.workspace import Workspace

NAMES = [os.fsdecode(name) for name in (b"a", b"a.b", b"ab", b".git", ODD_BYTE, b"new\nline", b"z" * 200)]
LATER = 2**62
CLOCK_REALTIME_COARSE = 5


@pytest.fixture
def root(tmp_path):
    (tmp_path / "tree").mkdir()
    fd = os.open(tmp_path / "tree", os.O_RDONLY)
    yield tmp_path / "tree", fd
    os.close(fd)


@pytest.fixture
def ws(empty):
    with Workspace(discover(str(empty.root))) as ws, ws.store.transaction():
        yield ws


def mutate(top, rng):
    path = rng.choice([Path(directory) for directory, _, _ in sorted(os.walk(top))]) / rng.choice(NAMES)
    if not os.path.lexists(path):
        rng.choice([path.mkdir, path.mkdir, path.touch, lambda: path.symlink_to("."), lambda: os.mkfifo(path)])()
    elif path.is_file() and rng.random() < 0.8:
        rng.choice([lambda: path.write_text("x"), lambda: path.chmod(0o600), lambda: os.utime(path, (-5, -5))])()
    elif rng.random() < 0.3:
        shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()


def as_reports(listings):
    return {
        each.directory: None
        if each.error
        else ({name: each.stat(at) for at, name in enumerate(each.names)}, {each.names[at] for at in each.changed})
        for each in listings
    }


@pytest.mark.parametrize("seed", range(5))
def test_the_scan_agrees_with_its_twin(root, tmp_path, monkeypatch, seed):
    monkeypatch.setattr("git_ckpt.platform.threads.COUNT", 4)
    (top, fd), rng = root, random.Random(seed)
    for number in range(70 * seed):  # enough for threads, and for the table to grow
        (top / f"wide{number}").mkdir()
    table, twin = StatTable(fd), oracle.Table(top)
    for _ in range(10):
        for _ in range(rng.randrange(15)):
            mutate(top, rng)
        table.now = rng.choice([LATER, LATER, top.stat().st_ctime_ns])
        wanted = None if twin.known else [b""]
        while wanted != []:
            reports = twin.scan(wanted, table.now)
            assert as_reports(table.scan(wanted)) == reports
            wanted = [
                path
                for directory, report in reports.items()
                for name, stat in (report[0].items() if report else ())
                if S_ISDIR(stat[4]) and (path := os.path.join(directory, name)) not in twin.known
            ]
        if rng.random() < 0.3:
            forgotten = rng.choice(sorted(twin.known))
            table.forget(forgotten)
            twin.forget(forgotten)
        if rng.random() < 0.5:
            table.manifest = EMPTY
            table.save(str(tmp_path / "table"))
            table = StatTable.load(fd, str(tmp_path / "table"))


def test_a_file_as_new_as_the_scan_is_not_trusted_next_time(root):
    top, fd = root
    (top / "file").touch()
    table = StatTable(fd)
    table.now = (top / "file").stat().st_ctime_ns
    table.scan([b""])
    table.now = LATER
    assert [listing.changed for listing in table.scan()] == [(0,)]
    assert table.scan() == []


def test_a_damaged_table_is_an_empty_one(root, tmp_path):
    table, file = StatTable(root[1]), tmp_path / "table"
    (root[0] / "file").touch()
    table.scan([b""])
    table.manifest = EMPTY
    table.save(str(file))
    data = file.read_bytes()
    assert StatTable.load(root[1], str(file)).manifest == EMPTY
    for at in range(len(data)):
        for damaged in (data[:at], data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]):
            file.write_bytes(damaged)
            assert StatTable.load(root[1], str(file)).manifest is None


def test_a_saved_table_grows_by_what_changed_and_outlives_a_torn_end(root, tmp_path):
    (top, fd), file = root, tmp_path / "table"
    for number in range(50):
        (top / str(number)).mkdir()
    table = first_walk(os.fsencode(top))
    table.manifest = EMPTY
    table.save(str(file))
    first = file.read_bytes()

    table = StatTable.load(fd, str(file))
    (top / "7/new").touch()
    table.now, table.manifest = LATER, bytes(32)
    assert [listing.directory for listing in table.scan([b"7"])] == [b"7"]
    table.save(str(file))
    both = file.read_bytes()
    assert both.startswith(first) and len(both) < len(first) * 1.2

    for content, manifest, changed in ((both, bytes(32), []), (both[:-1], EMPTY, [b"7"])):
        file.write_bytes(content)
        table = StatTable.load(fd, str(file))
        table.now = LATER
        assert (table.manifest, [listing.directory for listing in table.scan()]) == (manifest, changed)

    table.forget(b"7")
    table.save(str(file))
    assert b"7" not in StatTable.load(fd, str(file)).directories()


@pytest.mark.linux("its coarse clock")
def test_a_new_name_is_found_in_a_directory_that_had_settled(root):
    top, _ = root
    (top / "old").touch()
    while time.clock_gettime_ns(CLOCK_REALTIME_COARSE) <= top.stat().st_ctime_ns:  # until its stamp counts
        pass
    table = first_walk(os.fsencode(top))
    assert table.scan() == []
    times = top.stat()
    (top / "old").rename(top / "new")
    os.utime(top, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert [listing.names for listing in table.scan()] == [[b"new"]]


def test_batched_reads_give_the_content_or_nothing(root, empty):
    (top, fd), rng = root, random.Random(0)
    contents = {b"%d" % number: rng.randbytes(rng.choice([0, 1, 20_000])) for number in range(800)}
    for name, data in contents.items():
        (top / name.decode()).write_bytes(data)
    requests = [Request(name, Stat.of(os.lstat(name, dir_fd=fd)), True) for name in contents]
    (top / "1").write_text("changed")
    for name in "23":
        (top / name).unlink()
    os.mkfifo(top / "3")
    read = dict(zip(contents, Reader(fd, hashlib.sha1, 4 << 20).read_all(requests), strict=True))
    assert [read.pop(name) for name in (b"1", b"2", b"3")] == [None] * 3
    assert all(
        (each.data, each.hash) == (contents[name], blake3(contents[name]).digest()) for name, each in read.items()
    )
    assert read[b"799"].oid.hex() == empty.git("hash-object", top / "799")


def random_node(ws, rng):
    def item():
        return Item(Kind.FILE, Reason.IGNORED, rng.choice([0o644, 0o755]), hash=bytes([rng.randrange(2)]) * 32)

    names = rng.sample([*map(os.fsencode, NAMES), b"-", b"b"], rng.randrange(8))
    return ws.store.manifests.edit(EMPTY, {name: item() for name in names})


def test_the_manifest_diff_agrees_with_its_twin(ws):
    rng = random.Random(0)
    for _ in range(500):
        hashes = random_node(ws, rng), random_node(ws, rng)
        old, new = map(ws.store.manifests.node, hashes)
        expected = [(name, old.get(name), new.get(name)) for name in oracle.differing_names(old.data, new.data)]
        assert ws.store.manifests.compare(*hashes) == expected


def test_both_refuse_the_same_malformed_nodes(ws):
    rng, verdicts = random.Random(0), set()
    for _ in range(3000):
        data = bytearray(ws.store.manifests.node(random_node(ws, rng)).data)
        data[rng.choice([rng.randrange(8), -rng.randint(1, 20)])] = rng.choice(b"\0\1./az\xff")
        data = bytes(data[: rng.choice([None, None, rng.randrange(len(data))])])
        verdicts.add(is_refused := bool(lib.ckpt_manifest_check(data, len(data))))
        assert is_refused == (oracle.read_node(data) is None)
    assert verdicts == {True, False}
