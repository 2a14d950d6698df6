"""A preview inside a transaction is rolled back, and leaves the transaction around it whole."""

import random
from contextlib import nullcontext, suppress

import pytest
from inprocess import in_process  # noqa: F401
from store_support import assert_sound, in_store, vault_files

from git_ckpt.capture import checkpoint
from git_ckpt.git.repository import discover
from git_ckpt.store import packs
from git_ckpt.store.hashes import hash_of
from git_ckpt.workspace import Workspace


class Failure(Exception):
    pass


def opened(project):
    return Workspace(discover(str(project.root)))


def put(store, content):
    store.vault.add(hash_of(content), content)


def contents(store):
    return {store.vault.read(hash) for hash in store.vault.sizes()}


@pytest.mark.parametrize("fails", [False, True])
def test_a_previews_rows_blobs_and_follow_ups_are_discarded(project, fails):
    ran = []
    with opened(project) as ws, ws.store.transaction():
        store = ws.store
        store.facts.set("fact", "outer")
        store.vault.put(b"before")
        store.after_commit.append(lambda: ran.append("outer"))
        with suppress(Failure), store.transaction(preview=True):
            assert store.is_preview and store.vault.read(hash_of(b"before")) == b"before"
            store.facts.set("fact", "previewed")
            store.vault.put(b"previewed")
            put(store, b"previewed" * (1 << 20))
            store.after_commit.append(lambda: ran.append("previewed"))
            if fails:
                raise Failure
        assert store.in_transaction and not store.is_preview
        assert store.vault.fresh == {hash_of(b"before")}
        store.vault.put(b"after")

    with opened(project) as ws:
        assert (ws.store.facts.get("fact"), contents(ws.store), ran) == ("outer", {b"before", b"after"}, ["outer"])
    assert not in_store(project, "previewed")


def test_a_preview_does_not_commit_the_transaction_around_it(project):
    with opened(project) as ws:
        with pytest.raises(Failure), ws.store.transaction():
            ws.store.facts.set("fact", "outer")
            ws.store.vault.put(b"outer")
            with ws.store.transaction(preview=True):
                ws.store.vault.put(b"previewed")
            raise Failure
        assert (ws.store.facts.get("fact"), contents(ws.store), vault_files(project)) == (None, set(), [])


def test_a_checkpoint_after_a_previewed_one_stores_its_content_again(project):
    project.ckpt("save")
    project.write(".env", "KEY=second-secret\n")
    project.write("new/file", "new\n")
    wanted = project.snapshot()
    with opened(project) as ws, ws.store.transaction():
        first = ws.journal.checkpoints.newest()
        with ws.store.transaction(preview=True):
            previewed = checkpoint.take(ws)
        assert ws.journal.checkpoints.newest() == first
        assert checkpoint.take(ws).state == previewed.state != first.state
    assert_sound(project)
    project.ckpt("save", "second")
    project.run("rm -r .env new")
    project.ckpt("restore", "second")
    assert project.snapshot() == wanted


@pytest.mark.parametrize("seed", range(5))
def test_the_vault_follows_a_model_through_nested_previews(project, monkeypatch, seed):
    """Packs are tiny here, so that previews fill, create and compact them."""
    monkeypatch.setattr(packs, "_PACK_SIZE", 200)
    rng = random.Random(seed)
    blobs = [rng.randbytes(size) for size in range(5, 100, 6)]

    def work(store, model, depth):
        """Returns what the vault should then hold."""
        for _ in range(6):
            action, blob = rng.choice(["put", "put", "remove", "compact", "preview"]), rng.choice(blobs)
            if action == "put":
                put(store, blob)
                model = model | {blob}
            elif action == "remove":
                store.vault.remove([hash_of(blob)])
                model = model - {blob}
            elif action == "compact":
                store.vault.compact(0)
            elif depth < 2:
                with store.transaction(preview=True):
                    work(store, model, depth + 1)
            assert contents(store) == model
        return model

    committed = set()
    with opened(project) as ws:
        for _ in range(15):
            fails = rng.random() < 0.25
            with pytest.raises(Failure) if fails else nullcontext(), ws.store.transaction():
                model = work(ws.store, committed, 0)
                if fails:
                    raise Failure
                committed = model
            with opened(project) as other:
                assert contents(other.store) == committed
