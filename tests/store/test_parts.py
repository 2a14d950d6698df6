"""A new version of a large file, or of a wide directory, costs what changed in it."""

import os
import random
import sqlite3
from contextlib import closing

import pytest
from inprocess import in_process, sh  # noqa: F401
from store_support import assert_sound, corrupt, hash_of, in_store, noise, sql, vault_size

from git_ckpt.git.repository import discover
from git_ckpt.scan.reader import Reader
from git_ckpt.store import hashes, splitting, vault
from git_ckpt.store.items import Item, Kind, Reason
from git_ckpt.store.manifest import EMPTY
from git_ckpt.store.splitting import SPAN, Trees
from git_ckpt.workspace import Workspace

LOG = "build/log"
LARGE = 4_500_000


def opened(project):
    return Workspace(discover(str(project.root)))


def append(project, text, path=LOG):
    with (project / path).open("a") as file:
        file.write(text)


def cost_of_saving(project, name):
    before = vault_size(project)
    project.ckpt("save", name)
    return vault_size(project) - before


def assert_each_restores(project, path, versions):
    for name, content in versions.items():
        project.ckpt("restore", name)
        assert (project / path).read_bytes() == content, name
    assert_sound(project)


@pytest.mark.parametrize(("path", "size"), [(LOG, 100_000), (LOG, 2 * SPAN), (LOG, 5 * SPAN - 6), ("log", LARGE)])
def test_an_appended_line_costs_a_chunk(project, path, size):
    project.write(path, noise(0, size))
    project.ckpt("save", "first")
    versions = {"first": (project / path).read_bytes()}
    for name in ("second", "third"):
        append(project, f"{name}", path)
        assert cost_of_saving(project, name) < 25_000
        versions[name] = (project / path).read_bytes()
    project.ckpt("gc")
    assert_each_restores(project, path, versions)


def test_a_log_that_has_grown_is_read_again_only_from_its_last_span(project, monkeypatch):
    project.write(LOG, noise(0, LARGE))
    project.ckpt("save")
    append(project, "a line\n")
    fed, feed = [], splitting.Splitter.feed
    monkeypatch.setattr(splitting.Splitter, "feed", lambda self, data: (fed.append(len(data)), feed(self, data)))
    project.ckpt("save")
    assert sum(fed) == LARGE % SPAN + 7


def test_a_file_that_grew_and_changed_too_is_not_taken_for_an_appended_one(project):
    project.write(LOG, first := noise(0, LARGE))
    project.ckpt("save", "first")
    project.write(LOG, second := f"{first[:2_000_000]}!{first[2_000_001:]}more")
    assert cost_of_saving(project, "second") < 45_000
    assert_each_restores(project, LOG, {"first": first.encode(), "second": second.encode()})


def test_scattered_rows_of_a_database_cost_their_pages(project):
    rng = random.Random(0)
    project.write("build/db", b"")
    with closing(sqlite3.connect(project / "build/db")) as db:
        with db:
            db.execute("CREATE TABLE t (id INTEGER PRIMARY KEY, value)")
            db.executemany("INSERT INTO t VALUES (?, ?)", ((id, rng.randbytes(500)) for id in range(10_000)))
        project.ckpt("save", "first")
        versions = {"first": (project / "build/db").read_bytes()}
        with db:
            db.execute("UPDATE t SET value = randomblob(500) WHERE id % 1000 = 500")
    assert cost_of_saving(project, "second") < 220_000
    versions["second"] = (project / "build/db").read_bytes()
    assert_each_restores(project, "build/db", versions)


@pytest.mark.parametrize("step", ["read", "read_rest"])
@pytest.mark.parametrize("size", [0, 100, 4 * SPAN, LARGE, LARGE + 100])
def test_a_file_that_is_replaced_between_being_hashed_and_being_stored(project, monkeypatch, step, size):
    project.write(LOG, noise(0, LARGE))
    project.ckpt("save")
    append(project, "a line\n")
    if step == "read":
        project.write(LOG, noise(1, LARGE))
    real, final = getattr(Reader, step), noise(0, size - 2 * bool(size)) + "!!" * bool(size)

    def change_first(self, *arguments):
        if callable(arguments[-1]):  # it is given something to feed
            monkeypatch.setattr(Reader, step, real)
            project.write(LOG, final)
        return real(self, *arguments)

    monkeypatch.setattr(Reader, step, change_first)
    project.ckpt("save", "raced")
    sh(project, "rm -r build")
    assert_each_restores(project, LOG, {"raced": final.encode()})


@pytest.mark.parametrize("seed", range(4))
def test_any_content_fed_in_any_pieces_reads_back(project, monkeypatch, seed):
    """Spans are tiny here, so that trees are deep and chunks grow."""
    monkeypatch.setattr(splitting, "SPAN", 64)
    monkeypatch.setattr(splitting, "_SMALLEST_CHUNK", 4)
    monkeypatch.setattr(splitting, "_GROWTH", (640, 1280))
    monkeypatch.setattr(vault, "LARGE", 1000)
    rng = random.Random(seed)
    with opened(project) as ws:
        for size in (0, 1, 4, 5, 64, 65, 128, 64 * 64, 64 * 65, 100_000):
            data = rng.choice([bytes(size), rng.randbytes(size), rng.randbytes(size // 2).hex().encode()])
            hash, cuts = hashes.hash_of(data), sorted(rng.choices(range(size + 1), k=5))
            with ws.store.transaction():
                ws.store.vault.add_chunks(hash, [data[a:b] for a, b in zip([0, *cuts], [*cuts, size], strict=True)])
            assert ws.store.vault.read(hash) == data
            assert ws.store.vault.read_packed([hash]) == ({hash: data} if size <= 1000 else {})


def test_one_name_in_a_wide_directory_costs_a_few_pieces(project):
    def item(number):
        return Item(Kind.FILE, Reason.IGNORED, 0o644, number, 0, hashes.hash_of(b"%d" % number), bytes(32))

    rng, model = random.Random(0), {b"file-%d.txt" % number: item(number) for number in range(5000)}
    with opened(project) as ws:
        store = ws.store
        with store.transaction():
            node = store.manifests.edit(EMPTY, model)
        for number in range(5000, 5030):
            name = rng.choice(list(model))
            edit = [{name: item(number)}, {name: None}, {name + b"x": item(number)}][number % 3]
            model = {name: each for name, each in (model | edit).items() if each}
            before = store.vault.size()
            with store.transaction():
                node = store.manifests.edit(node, edit)
            assert store.vault.size() - before < 20_000
        store.manifests.forget()
        assert dict(store.manifests.node(node).items()) == model


def test_gc_keeps_the_chunks_that_are_shared_and_frees_the_others(project):
    project.configure("[gc]\nmax_days = 0\n")
    kept = noise(0, 2 * SPAN)
    project.write(LOG, kept + "passing" + noise(1, SPAN))
    project.run("true")
    project.write(LOG, kept + "staying")
    project.ckpt("save", "second")
    project.ckpt("gc")
    assert not in_store(project, "passing") and not in_store(project, noise(1, SPAN)[500_000:500_100])
    sh(project, "rm -r build")
    assert_each_restores(project, LOG, {"second": (kept + "staying").encode()})


@pytest.mark.parametrize("is_compressed", [False, True])
def test_purge_removes_every_chunk_of_every_version(project, is_compressed):
    text = noise(0, 1_500_000)
    project.write(LOG, text)
    project.ckpt("save", "first")
    append(project, "the-last-secret")
    project.ckpt("save", "second")
    if is_compressed:
        project.ckpt("gc")
    samples = [text[at : at + 50] for at in (0, 700_000, 1_400_000)] + ["the-last-secret"]
    assert all(in_store(project, each) for each in samples)
    project.ckpt("purge", LOG)
    assert not any(in_store(project, each) for each in samples)
    assert_sound(project)


def test_a_restore_does_not_replace_a_file_whose_only_copy_rests_on_a_damaged_chunk(project):
    project.ckpt("save", "empty")
    project.write(LOG, text := noise(0, LARGE))
    project.ckpt("save")
    corrupt(project, hash_of(text[SPAN : SPAN + 16384]))
    append(project, "a line\n")
    project.ckpt("restore", "empty")
    assert not (project / LOG).exists()
    project.ckpt("undo")
    assert project.read(LOG) == text + "a line\n"


def test_a_rebuilt_index_has_no_list_that_lacks_a_part(project):
    project.write(LOG, text := noise(0, 2 * SPAN + 10))
    project.ckpt("save", "first")
    corrupt(project, hash_of(text[:16384]))
    with opened(project) as ws, ws.store.alone(), ws.store.transaction():
        ws.store.vault.reindex()
        assert not ws.store.vault.has(hash_of(text)) and ws.store.vault.has(hash_of(text[16384:32768]))
        assert all(map(ws.store.vault.is_sound, ws.store.vault.sizes()))
    assert project.json("fsck")["repaired"]
    assert_sound(project)


def test_no_commit_of_a_long_checkpoint_has_a_list_before_its_parts(project, monkeypatch):
    monkeypatch.setattr(vault, "ROWS_AT_ONCE", 7)
    data, commits = os.urandom(2 * SPAN + 20_000), []

    def check():
        indexed = {hash for (hash,) in sql(project, "SELECT hash FROM blobs")}
        commits.append(all(part.hash in indexed for name in indexed for part in ws.store.vault.parts(name)))

    with opened(project) as ws:
        ws.store.before_others_write = check
        with ws.store.transaction():
            ws.store.vault.put(data)
    assert len(commits) > 15 and all(commits)


def test_the_parts_of_a_list_that_came_after_marking_began_are_found(project):
    old = os.urandom(100_000)
    with opened(project) as ws, ws.store.transaction():
        ws.store.vault.put(old)
        trees = Trees(ws.store.vault)
        assert trees.parts_of_new_lists() == set()
        ws.store.vault.put(old + b"more")
        assert hashes.hash_of(old[:16384]) in trees.parts_of_new_lists()
