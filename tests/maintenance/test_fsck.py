"""`fsck` names each damaged checkpoint, and repairs what anything still has."""

import json
import shutil

import pytest
from inprocess import in_process  # noqa: F401
from store_support import assert_sound, corrupt, hash_of, loose_object, sql, vault_files
from support import Project

SECRET = "KEY=first-secret\n"
LARGE = "large" * 1_000_000


def names(verdict, key):
    return [each["checkpoint"] for each in verdict[key]]


def assert_restores(project, name, state):
    project.call("sh", "-c", "rm -rf .env src node_modules build new.txt")
    project.ckpt("restore", name)
    assert project.snapshot() == state


def test_a_sound_store_and_an_unused_one(project):
    assert project.ckpt("fsck").stdout == "Checked 0 checkpoints and 0 blobs: no damage\n"
    project.ckpt("save", "one")
    project.run("echo more >> README.md")
    assert project.ckpt("fsck").stdout.startswith("Checked 2 checkpoints and ")
    assert project.ckpt("fsck", "--quiet").stdout == ""


@pytest.mark.parametrize(
    "harm", ["small", "list of parts", "chunk", "pack deleted", "pack cut", "vault deleted", "row"]
)
def test_content_that_the_workspace_still_has_is_put_back(project, harm):
    project.write("build/large", LARGE)
    project.write("new.txt", "untracked\n")
    project.ckpt("save", "one")
    saved = project.snapshot()
    [pack] = vault_files(project)
    {
        "small": lambda: corrupt(project, hash_of(SECRET)),
        "list of parts": lambda: corrupt(project, hash_of(LARGE)),
        "chunk": lambda: corrupt(project, hash_of(LARGE[:16384])),
        "pack deleted": pack.unlink,
        "pack cut": lambda: pack.write_bytes(pack.read_bytes()[:100]),
        "vault deleted": lambda: shutil.rmtree(project / ".git/ckpt/vault"),
        "row": lambda: sql(project, "DELETE FROM blobs WHERE hash = ?", hash_of(SECRET)),
    }[harm]()

    assert names(project.json("fsck", "--dry-run", status=1), "damaged") == ["one", "1"]
    verdict = project.json("fsck")

    assert (names(verdict, "repaired"), verdict["damaged"]) == (["one", "1"], [])
    assert_sound(project)
    assert_restores(project, "one", saved)


@pytest.mark.parametrize("move", ["mv .env src/renamed", "cp .env kept; git add kept; rm .env"])
def test_content_is_found_under_another_name(project, move):
    project.ckpt("save", "one")
    project.call("sh", "-c", move)
    corrupt(project, hash_of(SECRET))
    project.ckpt("fsck")
    assert project.ckpt("show", "one:.env").stdout == SECRET


def test_vault_content_that_was_committed_comes_back_from_git(project):
    project.ckpt("save", "one")
    project.git("add", "--force", ".env")
    project.commit()
    project.write(".env", "changed")
    corrupt(project, hash_of(SECRET))
    project.ckpt("fsck")
    assert project.ckpt("show", "one:.env").stdout == SECRET


def test_lost_content_names_exactly_the_checkpoints_that_need_it(project):
    project.ckpt("save", "before")
    first = project.run("echo KEY=lost > .env")["id"]
    project.ckpt("save", "hurt")
    second = project.run("echo more >> README.md")["id"]
    project.run("echo KEY=last > .env")
    corrupt(project, hash_of("KEY=lost\n"))

    done = project.ckpt("fsck", status=1)

    assert done.stdout.splitlines()[1] == f"Damaged hurt, {first}, {second}: no content for .env"
    assert project.json("fsck", status=1)["damaged"][0]["paths"] == [".env"]
    assert "nothing was changed" in project.ckpt("restore", "hurt", status=1).stderr
    project.ckpt("restore", "hurt", "--", "README.md")
    project.ckpt("gc")
    assert names(project.json("fsck", "--drop"), "dropped") == ["hurt", str(first), str(second)]
    assert [each["name"] for each in project.json("list")] == ["before"]
    assert_sound(project)


@pytest.mark.parametrize("part", ["state", "manifest"])
def test_saving_works_again_after_the_newest_checkpoint_is_lost(project, part):
    project.ckpt("save", "one")
    [(state,)] = sql(project, "SELECT state FROM checkpoints")
    [pack] = vault_files(project)
    data = pack.read_bytes()
    manifest = bytes.fromhex(json.loads(data[data.index(b'{"format"') :])["manifest"])
    corrupt(project, state if part == "state" else manifest)
    project.write(".env", "moved on")
    assert "git ckpt fsck" in project.ckpt("save", status=1).stderr

    assert "one" in names(project.json("fsck", status=1), "damaged")

    project.ckpt("save", "two")
    assert_restores(project, "two", project.snapshot())
    project.ckpt("fsck", "--drop")
    assert_sound(project)


@pytest.mark.parametrize("harm", ["delete", "garble"])
@pytest.mark.parametrize("name", ["saved/one:new.txt", "saved/one^{tree}", "saved/one^2", "saved/one", "auto"])
def test_our_git_objects_are_written_again(project, name, harm):
    project.write("new.txt", "untracked\n")
    project.ckpt("save", "one", "-m", "a note")
    saved, path = project.snapshot(), loose_object(project, f"refs/ckpt/{name}")
    path.unlink()
    if harm == "garble":
        path.write_bytes(b"garbage")
    assert project.json("fsck")["repaired"]
    assert_sound(project)
    assert_restores(project, "one", saved)


def test_a_lost_git_object_that_nothing_has_is_damage_and_dropping_it_mends_git(project):
    project.configure("[gc]\nauto = false\n[spare]\nenabled = false\n")
    project.write("new.txt", "only here\n")
    project.ckpt("save", "one")
    project.run("rm new.txt")
    project.git("config", "extensions.preciousObjects", "true")  # so that gc leaves it loose
    project.ckpt("gc")
    project.git("config", "--unset", "extensions.preciousObjects")
    loose_object(project, "refs/ckpt/saved/one:new.txt").unlink()
    assert project.json("fsck", status=1)["damaged"][0]["paths"] == ["new.txt"]
    project.ckpt("fsck", "--drop")
    assert_sound(project)


@pytest.mark.parametrize("ref", ["saved/one", "auto"])
def test_an_emptied_ref_is_set_again_from_the_journal(project, ref):
    project.ckpt("save", "one")
    commit = project.git("rev-parse", f"refs/ckpt/{ref}")
    project.write(f".git/refs/ckpt/{ref}", "")
    assert project.json("fsck")["notes"] == [f"the ref 'refs/ckpt/{ref}' was unreadable"]
    assert project.git("rev-parse", f"refs/ckpt/{ref}") == commit
    assert_sound(project)


@pytest.mark.parametrize("harm", ["deleted", "emptied", "overwritten", "page", "table"])
def test_a_lost_journal_is_rebuilt_from_the_refs_and_the_vault(project, tmp_path, harm):
    project.git("worktree", "add", "--quiet", str(tmp_path / "side"))
    side = Project(tmp_path / "side")
    side.write(".env", "side's")
    side.ckpt("save", "theirs")
    project.run("echo KEY=automatic > .env")
    automatic, commit = project.snapshot(), project.git("rev-parse", "refs/ckpt/auto")
    project.run("echo KEY=saved > .env")
    number, saved = project.json("save")["id"], project.snapshot()
    journal = project / ".git/ckpt/journal.db"
    data = journal.read_bytes()
    {
        "deleted": journal.unlink,
        "emptied": lambda: journal.write_bytes(b""),
        "overwritten": lambda: journal.write_bytes(b"not a database" * 1000),
        "page": lambda: journal.write_bytes(data[:8192] + b"\xff" * (len(data) - 8192)),
        "table": lambda: sql(project, "DROP TABLE changes"),
    }[harm]()

    assert "rebuilt" in project.json("fsck")["notes"][-1]

    assert (project / ".git/ckpt/journal.db.damaged").exists() == (harm not in ("deleted", "emptied"))
    assert project.json("gc")["dropped"] == 0
    assert_sound(project)
    assert project.json("save")["id"] > number
    assert_restores(project, number, saved)
    assert_restores(project, commit, automatic)
    assert side.ckpt("show", "theirs:.env").stdout == "side's"


def test_a_secret_stays_out_of_git_when_the_journal_and_its_ignore_rule_are_both_lost(project):
    project.ckpt("save", "one")
    (project / ".git/ckpt/journal.db").unlink()
    project.write(".gitignore", "")
    project.git("update-ref", "-d", "refs/ckpt/auto")
    project.ckpt("save", "two")
    assert ".env" not in project.git("ls-tree", "--name-only", "refs/ckpt/saved/two").split()


def test_a_command_that_outlives_its_journal_leaves_the_new_one_alone(project):
    project.ckpt("save", "one")
    script = "rm .git/ckpt/journal.db*; echo KEY=two > .env; git ckpt save two; echo KEY=three > .env"
    assert "deleted or replaced" in project.ckpt("run", "--", "sh", "-c", script).stderr
    assert project.json("fsck")["repaired"] == []
    assert project.ckpt("show", "two:.env").stdout == "KEY=two\n"


def test_checkpoints_that_the_user_purged_with_git_are_not_damage(project):
    project.run("echo one > new.txt")
    project.run("echo two > new.txt")
    project.git("reflog", "expire", "--expire=now", "--all")
    project.git("gc", "--quiet", "--prune=now")
    assert_sound(project)
    assert project.json("gc")["dropped"] == 0  # the spare still has them
    project.ckpt("recover", "--forget", ".")
    assert project.json("gc")["dropped"] == 2


def test_a_newer_journal_is_left_untouched(project):
    project.ckpt("save")
    sql(project, "PRAGMA user_version = 99")
    before = (project / ".git/ckpt/journal.db").read_bytes()
    assert "newer than this release" in project.ckpt("fsck", status=1).stderr
    assert (project / ".git/ckpt/journal.db").read_bytes() == before


@pytest.mark.parametrize("content", [b"", b"CKT1" + bytes(200), None])
def test_a_damaged_stat_table_is_rebuilt_silently(project, content):
    project.ckpt("save", "one")
    table = project / ".git/ckpt/table"
    table.write_bytes(table.read_bytes()[:-3] + b"xyz" if content is None else content)
    project.write(".env", "KEY=other-secret\n")
    assert project.ckpt("save", "two").stderr == ""
    assert project.ckpt("show", "two:.env").stdout == "KEY=other-secret\n"
