"""What a checkpoint stores of git's own state, and how gc, fsck, push and purge treat that."""

import json

import pytest
from inprocess import all_objects, in_process, sh  # noqa: F401
from store_support import age, assert_sound, corrupt, hash_of, in_git, in_store
from support import Project

from git_ckpt.capture.checkpoint import changed_heads_and_index
from git_ckpt.git.head import NO_HEAD, Head
from git_ckpt.git.repository import discover
from git_ckpt.store.git_state import BUCKETS, GitState, load_refs
from git_ckpt.store.state import State
from git_ckpt.workspace import Workspace

HOOK = "#!/bin/sh\n# private-hook\n"


def opened(project):
    return Workspace(discover(str(project.root)))


def newest_state(ws):
    return ws.store.state(ws.journal.checkpoints.newest())


@pytest.fixture
def busy(project):
    """A side branch, a stash, a hook and a setting, each with a word that is nowhere else."""
    sh(project, "git switch -qc side; echo private-branch >token; git add token; git commit -qm side; git switch -q -")
    sh(project, "echo private-stash >README.md; git stash -q; git config some.setting private-config")
    project.write(".git/hooks/post-merge", HOOK, 0o755)
    return project


def remove_all_four(project):
    sh(project, "git branch -qD side; git stash drop -q; git config --unset some.setting; rm .git/hooks/post-merge")
    project.git("reflog", "expire", "--expire=all", "HEAD")


@pytest.mark.parametrize(
    ("script", "branch", "sentence"),
    [
        ("git commit -q --allow-empty -m one", "refs/heads/main", "main at {}"),
        ("git commit -q --allow-empty -m one; git switch -qc a/b", "refs/heads/a/b", "a/b at {}"),
        ("git commit -q --allow-empty -m one; git switch -q --detach", None, "detached at {}"),
        (":", "refs/heads/main", "main, with no commit"),
    ],
)
def test_a_nested_head_is_data_and_equals_the_sentence_of_format_1(project, script, branch, sentence):
    commit = sh(project, f"git init -q lib; cd lib; {script}; git rev-parse -q --verify HEAD || :").strip() or None
    project.ckpt("save")
    with opened(project) as ws, ws.store.transaction(preview=True):
        vault, state = ws.store.vault, newest_state(ws)
        document = json.loads(vault.read(ws.journal.checkpoints.newest().state))
        assert document["nested"] == {"lib": [commit, branch]}

        del document["git"]
        document.update(format=1, nested={"lib": sentence.format((commit or "")[:7])})
        released = State.load(vault, vault.put(json.dumps(document).encode()))
        assert released.git is None
        assert changed_heads_and_index(released, state) == []
        for moved in (Head("f" * 40, branch), Head(commit, "refs/heads/other"), NO_HEAD):
            assert changed_heads_and_index(released, state._replace(nested={b"lib": moved})) == [b"lib/.git"]


def test_gc_keeps_a_saves_git_state_until_the_save_is_dropped(busy):
    busy.configure("[gc]\nauto = false\n")
    side = busy.git("rev-parse", "side")
    busy.ckpt("save", "kept")
    with opened(busy) as ws:
        hash = newest_state(ws).git
    remove_all_four(busy)
    busy.run("true")
    age(busy, 31)
    busy.ckpt("gc")

    with opened(busy) as ws:
        vault = ws.store.vault
        state = GitState.load(vault, hash)
        assert all(map(vault.read, state.blobs() - {hash_of("")}))
        assert load_refs(vault, state.bucket_with("refs/heads/side"))["refs/heads/side"] == side
        assert state.settings["hooks/post-merge"].read(vault) == HOOK.encode()
    assert in_store(busy, "private-config") and in_git(busy, "private-branch") and in_git(busy, "private-stash")
    assert_sound(busy)

    busy.ckpt("drop", "kept")
    busy.ckpt("gc")
    assert not any(in_store(busy, word) or in_git(busy, word) for word in ("private-hook", "private-config"))
    assert not in_git(busy, "private-branch") and not in_git(busy, "private-stash")


@pytest.mark.parametrize("part", ["document", "hook", "refs", "targets"])
def test_fsck_finds_a_damaged_part_of_a_git_state(busy, part):
    busy.ckpt("save", "kept")
    with opened(busy) as ws:
        document = newest_state(ws).git
        bucket = GitState.load(ws.store.vault, document).bucket_with("refs/heads/side")
    remove_all_four(busy)
    busy.ckpt("save")
    hashes = {"document": document, "hook": hash_of(HOOK)}
    corrupt(busy, hashes.get(part) or bytes.fromhex(getattr(bucket, part)))

    done = busy.ckpt("fsck", status=None)
    assert done.returncode != 0
    assert "kept" in done.stdout and "its record of git's refs and settings is lost" in done.stdout


def test_fsck_repairs_a_git_state_from_the_repository(busy):
    busy.ckpt("save", "kept")
    corrupt(busy, hash_of(HOOK))
    busy.ckpt("fsck")
    assert_sound(busy)


@pytest.mark.parametrize("more_refs", [0, 10 * BUCKETS])
def test_push_sends_no_other_branch_stash_setting_or_hook(busy, tmp_path, more_refs):
    remote = Project.create(tmp_path / "remote.git", "--bare")
    busy.git("update-ref", "--stdin", stdin="".join(f"create refs/tags/t{n} side\n" for n in range(more_refs)))
    busy.write("work", "shared-work\n")
    busy.ckpt("save", "kept")
    assert busy.git("rev-parse", "side") in busy.git("rev-list", "refs/ckpt/saved/kept")

    busy.ckpt("push", str(remote.root), "kept")

    assert remote.git("for-each-ref", "--format=%(refname)") == "refs/ckpt/saved/kept"
    assert "shared-work" in all_objects(remote) and "private-" not in all_objects(remote)
    assert remote.git("fsck", "--full", "--no-dangling") == ""


def test_purge_reports_a_deleted_branch_that_a_checkpoint_keeps(busy):
    busy.ckpt("save", "kept")
    remove_all_four(busy)
    busy.write("token", "untracked\n")
    busy.ckpt("save")
    (busy / "token").unlink()

    assert busy.json("purge", "token", status=3)["remains"]["in_history"] == ["token"]
    assert in_git(busy, "private-branch")
