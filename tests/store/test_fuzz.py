"""Each parser of ours gets seeded garbage. It may refuse, but it may not crash, or write where it should not."""

import io
import itertools
import json
import os
import random
import sqlite3
import struct
from contextlib import closing, nullcontext

import pytest
from blake3 import blake3
from fuzzing import SCALE, SEED, mutations
from inprocess import in_process  # noqa: F401
from store_support import vault_files
from support import snapshot

from git_ckpt.errors import CkptError, DamageError, NewerFormatError
from git_ckpt.git.repository import discover
from git_ckpt.hook_service import HookService
from git_ckpt.ipc import messages
from git_ckpt.scan.table import StatTable
from git_ckpt.store import database
from git_ckpt.store.manifest import Node
from git_ckpt.store.state import State
from git_ckpt.store.vault import Vault
from git_ckpt.workspace import Workspace

HEADER, RECORD = struct.Struct("<4sI9q"), struct.Struct("<BBHqq32s32s")
FILE, SYMLINK, DIRECTORY, PLAIN, IGNORED = 1, 2, 3, 0x00, 0x10


class Forge:
    """Makes checkpoints with the right hashes around any bytes at all."""

    def __init__(self, project):
        self.project = project
        self.commit = project.json("save", "real")["commit"]
        with self.open() as ws:
            self.document = json.loads(ws.store.vault.read(ws.journal.checkpoints.newest().state))
            self.root = ws.store.vault.read(bytes.fromhex(self.document["manifest"]))

    def open(self):
        return Workspace(discover(str(self.project.root)))

    def put(self, data):
        with self.open() as ws, ws.store.transaction():
            return ws.store.vault.put(data)

    def node(self, name, kind, reason, hash):
        record = RECORD.pack(kind, reason, 0o755, 4, 0, hash, b"")
        return self.put(HEADER.pack(b"CKN1", 1, 0, 1, *[0] * 7) + record + name + b"\0")

    def checkpoint(self, **fields):
        state = self.put(json.dumps({**self.document, **fields}).encode())
        message = f"forged\n\nCkpt-Format: 1\nCkpt-Manifest: {state.hex()}\n"
        parents = ("-p", f"{self.commit}^1", "-p", f"{self.commit}^2")
        commit = self.project.git("commit-tree", f"{self.commit}^{{tree}}", *parents, "-m", message)
        self.project.git("update-ref", "refs/ckpt/saved/forged", commit)


@pytest.fixture
def forge(project):
    return Forge(project)


def surroundings(project):
    """All that no restore may write: what is beside the workspace and its spare, and git's own hooks and settings."""
    ours = ("project", "home/.local/state/git-ckpt/spares/")
    beside = {path: found for path, found in snapshot(project.root.parent).items() if not path.startswith(ours)}
    return beside, snapshot(project / ".git/hooks"), project.read(".git/config")


@pytest.mark.parametrize("reason", [PLAIN, IGNORED])
@pytest.mark.parametrize("name", [b"..", b".", b"", b"../evil", b"a/b", b"ABSOLUTE", b".git", b".git/hooks"])
def test_a_manifest_that_reaches_out_is_refused(project, tmp_path, forge, name, reason):
    name = os.fsencode(tmp_path / "evil") if name == b"ABSOLUTE" else name
    inside = forge.node(b"evil", FILE, IGNORED, forge.put(b"evil"))
    forge.checkpoint(manifest=forge.node(name, DIRECTORY, reason, inside).hex())
    before = project.snapshot(), surroundings(project)
    assert "a manifest" in project.ckpt("restore", "forged", status=1).stderr
    assert (project.snapshot(), surroundings(project)) == before
    assert [each["checkpoint"] for each in project.json("fsck", "-n", status=1)["damaged"]] == ["forged"]


def test_a_deeper_git_directory_is_refused_in_gits_tier(project, forge):
    git = forge.node(b".git", DIRECTORY, PLAIN, forge.node(b"config", FILE, IGNORED, forge.put(b"evil")))
    forge.checkpoint(manifest=forge.node(b"sub", DIRECTORY, PLAIN, git).hex())
    assert "'.git'" in project.ckpt("restore", "forged", status=1).stderr
    assert not (project / "sub").exists()


def test_a_file_is_never_filled_up_to_a_wrong_size(project, forge):
    inside = forge.node(b"short", FILE, IGNORED, forge.put(b"ab"))  # its record says four bytes
    forge.checkpoint(manifest=forge.node(b"new", DIRECTORY, IGNORED, inside).hex())
    before = project.snapshot()
    assert "so nothing was changed" in project.ckpt("restore", "forged", status=1).stderr
    assert project.snapshot() == before


def test_manifest_nodes(forge):
    accepted = 0
    for data in mutations(forge.root, 20_000):
        try:
            node = Node(data)
        except DamageError:
            continue
        accepted += 1
        names = [name for name, _ in node.items()]
        assert names == sorted(set(names)) and not {b"", b".", b".."} & set(names) and b"/" not in b"".join(names)
    assert 0 < accepted < 20_000 * SCALE


def commands_cope(project):
    before = surroundings(project)
    for words in (("diff", "forged"), ("scope", "forged"), ("restore", "forged"), ("restore", "--abort")):
        assert project.ckpt(*words, status=None).returncode in (0, 1, 3)
    assert surroundings(project) == before
    project.ckpt("restore", "real")


def test_commands_on_a_manifest_with_one_field_wrong(project, forge):
    rng, whole = random.Random(SEED), project.snapshot()
    count = HEADER.unpack_from(forge.root)[1]
    records = [RECORD.unpack_from(forge.root, HEADER.size + at * RECORD.size) for at in range(count)]
    wrong = [
        *((0, kind) for kind in (0, FILE, SYMLINK, DIRECTORY, 4, 5, 200)),
        *((1, reason) for reason in (PLAIN, IGNORED, 0x20, 0x2E, 0x30, 0x3F, 0xFF)),
        (2, 0xFFFF),
        *((field, value) for field in (3, 4) for value in (-1, -(2**63), 2**63 - 1)),
        *((5, record[5]) for record in records),
    ]
    cases = list(itertools.product(range(count), wrong))
    for at, (field, value) in rng.sample(cases, min(10 * SCALE, len(cases))):
        data, record = bytearray(forge.root), [*records[at][:field], value, *records[at][field + 1 :]]
        RECORD.pack_into(data, HEADER.size + at * RECORD.size, *record)
        project.call("sh", "-c", "rm -r .env README.md src node_modules")
        forge.checkpoint(manifest=forge.put(bytes(data)).hex())
        print("record", at, "field", field, "value", value)
        commands_cope(project)
        assert project.snapshot() == whole


def test_commands_on_a_state_with_one_field_wrong(project, forge):
    tree, garbage = forge.document["index"][0], forge.put(b"garbage\0").hex()
    wrong = [(key, value) for key in (*forge.document, "included") for value in (None, 7, "", "x", [], [7], {"a": 7})]
    wrong += [("head", each) for each in ([7, 7], ["--help", "--help"], ["0" * 40, None], [None, None])]
    wrong += [("index", each) for each in ([7, 7], ["--output=../evil", ""], [tree, "zz"], [tree, garbage])]
    wrong += [("included", ["/"]), ("unsettled", ["../evil"]), ("nested", {"../evil": "x"}), ("manifest", garbage)]
    for key, value in random.Random(SEED).sample(wrong, min(12 * SCALE, len(wrong))):
        forge.checkpoint(**{key: value})
        print(key, value)
        commands_cope(project)
        assert project.ckpt("fsck", "-n", status=None).returncode in (0, 1)


def test_state_documents(forge):
    class OneBlob:
        def read(self, _):
            return data

    refused = 0
    for data in [b"[" * 100_000, *mutations(json.dumps(forge.document).encode(), 10_000)]:  # noqa: B007
        try:
            assert len(State.load(OneBlob(), bytes(32)).manifest) == 32
        except (DamageError, NewerFormatError):
            refused += 1
    assert 0 < refused < 10_000 * SCALE


def test_stat_tables(project, tmp_path):
    project.ckpt("save")
    valid, path = (project / ".git/ckpt/table").read_bytes(), tmp_path / "table"
    loaded, root = 0, os.open(project.root, os.O_RDONLY)
    for data in mutations(valid, 1500):
        path.write_bytes(data)
        assert (StatTable.load(root, str(path)).manifest is None) == (not data.startswith(valid))
        # With its checksum made right, it reaches the parser in C.
        path.write_bytes(valid[:4] + blake3(data[36:]).digest() + data[36:])
        table = StatTable.load(root, str(path))
        loaded += table.manifest is not None
        assert {listing.directory for listing in table.scan([b"", b"src"])} == {b"", b"src"}
    os.close(root)
    assert 0 < loaded < 1500 * SCALE


def test_vault_packs(project):
    project.ckpt("save")
    [pack] = vault_files(project)
    with Workspace(discover(str(project.root))) as ws:
        blobs, valid = {hash: ws.store.vault.read(hash) for hash in ws.store.vault.sizes()}, pack.read_bytes()
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as db:
        database.begin_creating(db)
        vault = Vault(str(pack.parent.parent), db, nullcontext)
        for data in mutations(valid, 1000):
            pack.write_bytes(data)
            try:
                vault.reindex()
            except NewerFormatError:
                continue
            survivors = {hash for hash, blob in blobs.items() if hash + struct.pack("<I", len(blob)) + blob in data[4:]}
            assert {hash: vault.read(hash) for hash in vault.sizes()} == {hash: blobs[hash] for hash in survivors}
            vault.finish(None)


def test_daemon_messages(project):
    project.ckpt("enable")
    fields = {"session": os.getpid(), "status": 0, "directory": project.root, "line": "make x", "deadline": 10**15}
    service, answered = HookService(str(project.root), watch=False, log=print), 0
    requests = (mutations(messages.encode({"verb": verb, **fields}), 600) for verb in ("begin", "end"))
    for data in itertools.chain.from_iterable(zip(*requests, strict=True)):
        try:
            reply = service.answer(messages.read(io.BytesIO(data).read))
        except CkptError:
            continue
        assert "internal error" not in reply.get("error", ""), data
        answered += "error" not in reply
    service.close()
    assert answered > 100
    project.ckpt("log", "--all")
    project.ckpt("fsck")
