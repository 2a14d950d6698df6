"""`purge`: a path leaves every checkpoint, or the tool leaves the repository."""

import shutil

import pytest
from inprocess import in_process  # noqa: F401
from store_support import assert_sound, in_git, in_store
from support import Project

from git_ckpt.platform.installation import client_words

NOTHING = {"in_workspace": [], "in_index": [], "in_history": [], "copies": []}


@pytest.mark.parametrize("path", [".env", "src/keys/token"], ids=["vault", "git"])
@pytest.mark.parametrize("staged", [False, True])
def test_a_secret_leaves_the_vault_and_git_and_the_rest_stays(project, path, staged):
    project.git("config", "core.logAllRefUpdates", "always")
    project.ckpt("save", "before")
    project.write(path, "leaked-one")
    if staged:
        project.git("add", "--force", path)
    saved = project.json("save", "with", "-m", "a note")
    then = project.snapshot()
    later = project.run(f"echo more >> README.md; printf 'leak%s' ed-two > {path}")["id"]
    project.git("reset", "--quiet")
    project.run(f"rm {path}")
    assert in_store(project, "leaked-two")
    logged = project.git("reflog", "refs/ckpt/auto").count("\n")

    done = project.json("purge", path)

    assert (done["paths"], done["remains"]) == ([path], NOTHING)
    assert "refs/ckpt/saved/with" in done["refs"]
    assert not in_store(project, "leaked-") and not in_git(project, "leaked-")
    assert_sound(project)
    assert project.git("reflog", "refs/ckpt/auto").count("\n") in (logged, logged - staged)  # two may now be one
    listed = project.json("list")[0]
    assert (listed["id"], listed["name"], listed["message"]) == (saved["id"], "with", "a note")
    assert project.ckpt("show", f"{later}:README.md").stdout == "# project\nmore\n"
    project.write(path, "rotated")
    report = project.json("restore", saved["id"], status=3)
    assert [(gap["kind"], gap["path"]) for gap in report["gaps"]] == [("watched", path)]
    assert project.snapshot() == {**then, path: (then[path][0], b"rotated")}
    assert project.git("diff", "--cached", "--name-only") == ""


def test_other_worktrees_directories_globs_and_large_files(project, tmp_path):
    project.git("worktree", "add", "--quiet", str(tmp_path / "side"))
    side = Project(tmp_path / "side")
    for each in (project, side):
        each.write("build/dump", "leaked-" * 1_000_000)
        each.write("src/a.pem", f"leaked-{each.root.name}")
        each.ckpt("save", "one")
        each.run("rm -r build src/a.pem")
    done = project.json("purge", "../build", ":/*.pem", cwd="src")
    assert (done["paths"], done["checkpoints"]) == (["build/dump", "src/a.pem"], 2)
    assert not in_store(project, "leaked-") and not in_git(project, "leaked-")
    side.run("echo more >> README.md")
    side.ckpt("undo")
    assert_sound(project)


def test_an_included_path_beyond_the_workspace(project, tmp_path):
    (token := tmp_path / "token").write_text("leaked-beyond")
    project.configure(f'[scope]\ninclude = ["{token}"]\n')
    project.ckpt("save", "one")
    assert in_store(project, "leaked-beyond")
    assert project.json("purge", token)["paths"] == [str(token)]
    assert not in_store(project, "leaked-beyond")
    assert_sound(project)


def test_a_conflicts_stages_go_too(project):
    oid = project.git("hash-object", "-w", "--stdin", stdin="leaked-stage")
    project.git("update-index", "--index-info", stdin=f"100644 {oid} 3\ttoken\n")
    project.ckpt("save", "one")
    project.git("reset", "--quiet")
    project.git("update-index", "--clear-resolve-undo")
    assert in_git(project, "leaked-stage")
    project.ckpt("purge", "token")
    assert not in_git(project, "leaked-stage")
    assert_sound(project)


def test_what_remains_is_said(project):
    project.write("token", "leaked")
    project.write("build/copy", "leaked")
    head = project.commit()
    project.ckpt("save", "one")

    done = project.ckpt("purge", "token", status=3)

    assert done.stdout.splitlines()[:2] == ["Purged token from 1 checkpoint, which moves 1 ref", "Still there:"]
    assert [line.split(",")[0].split(";")[0] for line in done.stdout.splitlines()[2:6]] == [
        "  token: in the workspace",
        "  token: in git's index",
        "  token: in your own commits",
        "  build/copy: the same content under another name",
    ]
    assert "git gc --prune=now" in done.stdout
    assert (project.git("rev-parse", "HEAD"), project.git("status", "--short")) == (head, "")
    project.git("reset", "--quiet", "--hard", "HEAD^")
    assert project.json("purge", "token", status=3)["remains"]["in_history"] == ["token"]


def test_a_path_that_stays_in_the_workspace_is_saved_again(project):
    project.ckpt("save", "one")
    assert project.json("purge", ".env")["remains"] == {**NOTHING, "in_workspace": [".env"]}
    assert not in_store(project, "first-secret")
    project.ckpt("save", "two")
    assert project.ckpt("show", "two:.env").stdout == "KEY=first-secret\n"


def test_dry_runs_misses_and_refusals_change_nothing(project):
    project.write("token", "leaked")
    project.ckpt("save", "one")

    def traces():
        return project.git("for-each-ref"), project.git("count-objects"), in_store(project, "first-secret")

    before = traces()
    assert project.json("purge", "--dry-run", "token", ".env")["paths"] == [".env", "token"]
    assert project.ckpt("purge", "nothing").stdout == "No checkpoint holds such a path.\n"
    assert "every file" in project.ckpt("purge", ".", status=1).stderr
    assert "(1 saved)" in project.ckpt("purge", "--all", status=1).stderr
    assert project.ckpt("purge", "--all", "--force", "--dry-run").stdout.startswith("Would remove")
    project.ckpt("purge", status=2)
    project.ckpt("purge", "--all", "token", status=2)
    assert traces() == before


@pytest.mark.parametrize("is_damaged", [False, True])
def test_purge_all_leaves_the_git_directory_as_it_was(project, tmp_path, is_damaged):
    project.git("worktree", "add", "--quiet", str(tmp_path / "side"))
    project.write("new.txt", "only checkpoints have this")
    project.git("gc", "--quiet")
    shutil.copytree(project / ".git", tmp_path / "original")
    files = project.snapshot()
    project.ckpt("enable")
    for each in (project, Project(tmp_path / "side")):
        each.ckpt("install", "claude")
        each.ckpt("save", "one")
        each.call(*client_words(), "begin", "--session", "1", stdin="true")
        assert each.json("daemon", "status")["running"]
    project.git("pack-refs", "--all")
    if is_damaged:
        project.write(".git/ckpt/journal.db", "garbage" * 1000)

    project.ckpt("purge", "--all", "--force")

    assert not project.json("daemon", "status")["running"]
    assert not in_git(project, "only checkpoints have this")
    difference = project.call("diff", "-r", "--exclude=objects", ".git", str(tmp_path / "original"), status=None)
    assert (difference.stdout, project.snapshot()) == ("", files)
    assert not (tmp_path / "side/.claude").exists()


def test_a_plain_directory_is_told_how_to_prune_and_loses_its_private_repository(tmp_path, home):
    plain = Project(tmp_path / "plain")
    plain.write("token", "leaked")
    plain.ckpt("enable", "--shadow")
    [shadow] = (home / ".local/state/git-ckpt/shadows").iterdir()
    plain.call("sh", "-c", plain.json("purge", "token")["prune"])
    assert "leaked" not in plain.git(f"--git-dir={shadow}", "cat-file", "--batch-all-objects", "--batch")
    assert plain.json("purge", "--all", "--force")["prune"] is None
    assert not shadow.exists() and plain.read("token") == "leaked"
