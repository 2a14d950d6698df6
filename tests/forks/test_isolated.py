"""`run --isolated`. What happens meanwhile is done by the command itself, through `$REAL`."""

import sys

import pytest
from inprocess import gaps, git_state, in_process, sh  # noqa: F401


@pytest.fixture(autouse=True)
def real(tmp_path, monkeypatch):
    monkeypatch.setenv("REAL", str(tmp_path / "project"))


def isolated(project, script, **options):
    return project.json("run", "--isolated", "--", "sh", "-ec", script, **options)


def assert_no_fork_is_left(project, home):
    assert len(project.git("worktree", "list").splitlines()) == 1
    assert not list((home / ".cache/git-ckpt/isolated").iterdir())
    assert "worktrees" not in project.git("for-each-ref")
    assert project.git("branch", "--format=%(refname:short)") in ("main", "")
    project.ckpt("fsck")


def test_success_comes_over_as_one_entry(project, home):
    before = project.snapshot()
    script = "rm -r ../node_modules; echo x >> ../.env; mkdir gen; echo g > gen/out; test -d $REAL/node_modules"
    done = isolated(project, script, cwd="src")
    assert done["paths"] == [".env", "node_modules/pad/index.js", "src/gen/out"]
    assert (project.read("src/gen/out"), (project / "node_modules").exists()) == ("g\n", False)
    (entry,) = project.json("log")
    assert (entry["kind"], entry["source"], entry["exit"], entry["directory"]) == ("command", "shell", 0, "src")
    assert entry["command"].startswith("sh -ec 'rm -r")
    assert project.json("list") == []
    assert_no_fork_is_left(project, home)
    project.ckpt("undo")
    assert project.snapshot() == before


def test_it_merges_with_what_happened_meanwhile(project):
    script = "sed -i 1s/line/inside/ src/app.py; cd $REAL; sed -i 20s/line/meanwhile/ src/app.py; echo n > notes"
    assert isolated(project, script)["paths"] == ["src/app.py"]
    lines = project.read("src/app.py").splitlines()
    assert (lines[0], lines[-1], project.read("notes")) == ("inside 1", "meanwhile 20", "n\n")


def test_a_conflict_changes_nothing(project, home):
    expected = project.snapshot()
    expected["README.md"] = (expected["README.md"][0], b"meanwhile\n")
    done = isolated(project, "echo inside > README.md; touch more; echo meanwhile > $REAL/README.md", status=1)
    assert (done["applied"], done["paths"], "'README.md'" in done["error"]) == (False, [], True)
    assert project.snapshot() == expected
    assert project.ckpt("show", f"{done['checkpoint']}:README.md").stdout == "inside\n"
    assert_no_fork_is_left(project, home)


def test_a_failed_state_stays_as_a_checkpoint(project, home):
    project.write(".venv/pyvenv.cfg", "home = /usr\n")
    project.write(".git/info/exclude", ".venv\n")
    project.ckpt("save", "mine")
    before = project.snapshot(times=True), git_state(project)
    done = project.ckpt("run", "--isolated", "--", "sh", "-c", "echo out; rm -r src; echo K=2 > .env; exit 9", status=9)
    assert (done.stdout, "saved as isolated-3" in done.stderr) == ("out\n", True)
    assert (project.snapshot(times=True), git_state(project)) == before
    assert_no_fork_is_left(project, home)
    project.ckpt("diff", "latest", "--exit-code")
    assert project.json("log")[0]["kept"] == "isolated-3"

    project.configure("[gc]\nmax_days = 0\n")
    project.ckpt("gc")
    project.git("gc", "-q", "--prune=now")
    restored = project.json("restore", "isolated-3")
    assert sorted(change["path"] for change in restored["changes"]) == [".env", "src/app.py", "src/util.py"]
    assert project.read(".env") == "K=2\n"


@pytest.mark.parametrize(("name", "status"), [("TERM", 143), ("INT", 130)])
def test_a_signal_discards_even_what_ends_well(project, home, name, status):
    script = f"trap 'exit 0' TERM; touch half; kill -{name} $PPID; [ {name} = INT ] || while :; do sleep 0.01; done"
    project.call("git-ckpt", "run", "--isolated", "--", "sh", "-c", script, status=status)
    assert not (project / "half").exists()
    project.ckpt("show", project.json("list")[0]["name"] + ":half")
    assert_no_fork_is_left(project, home)


def test_the_next_run_clears_up_after_a_killed_one(project, home):
    project.call("git-ckpt", "run", "--isolated", "--", "sh", "-c", "echo h > half; kill -9 $PPID", status=-9)
    assert not (project / "half").exists()
    assert "an earlier isolated run was killed" in project.ckpt("run", "--isolated", "--", "true").stderr
    assert project.ckpt("show", project.json("list")[0]["name"] + ":half").stdout == "h\n"
    assert_no_fork_is_left(project, home)


def test_commits_and_staging_come_over(project):
    before = git_state(project)
    isolated(project, "echo a > a; git add a; git commit -qm inside; git mv README.md READ")
    assert sh(project, "git log -1 --format=%s%d; git status -s") == "inside (HEAD -> main)\nR  README.md -> READ\n"
    project.ckpt("undo")
    assert git_state(project) == before

    isolated(project, "echo a > a; git add a; cd $REAL; echo b > b; git add b")
    assert project.git("status", "-s") == "A  a\nA  b"
    done = isolated(project, "git commit -qm inside; git -C $REAL commit -qm meanwhile", status=1)
    assert project.git("log", "-1", "--format=%s") == "meanwhile"
    assert project.git("log", "-1", "--format=%s", f"refs/ckpt/saved/{done['checkpoint']}^") == "inside"


def test_in_a_repository_with_no_commit(empty, home):
    isolated(empty, "echo a > a; git add a; git commit -qm first")
    assert sh(empty, "git log --format=%s main; git status -s") == "first\n"
    assert_no_fork_is_left(empty, home)


def test_links_and_search_paths_lead_into_the_copy(project, monkeypatch):
    (project / "link").symlink_to(project / "README.md")
    project.write("node_modules/.bin/tool", '#!/bin/sh\necho used > "$0.log"\n', 0o755)
    monkeypatch.setenv("PATH", f"{project.root}/node_modules/.bin", prepend=":")
    before = project.snapshot()
    isolated(project, "echo through > link; tool; false", status=1)
    assert project.snapshot() == before
    assert isolated(project, "echo through > link")["paths"] == ["README.md"]
    isolated(project, "rm link; ln -s $PWD/src other")
    assert (project.snapshot().get("link"), (project / "other").readlink()) == (None, project / "src")


def test_what_the_copy_lacks_is_set_up_and_stays_there(project):
    project.write(".git/info/exclude", ".venv\ndata\n")
    project.write("data/old", "old\n")
    project.configure('[scope]\nwatch = ["data/"]\n[fork]\nsetup = "mkdir .venv data; touch .venv/pyvenv.cfg"\n')
    before = project.snapshot()
    done = isolated(project, "touch .venv/installed; echo new > data/new", status=3)
    assert (gaps(done), project.read("data/new")) == ([("unportable", ".venv")], "new\n")
    (project / "data/new").unlink()
    assert project.snapshot() == before


def test_a_program_that_is_not_there(project, home):
    project.ckpt("run", "--isolated", "--", "no-such-program", status=127)
    assert_no_fork_is_left(project, home)


def test_the_gate_holds_it_and_its_effects_outlive_the_copy(project):
    project.git("init", "-q", "--bare", "../remote.git")
    project.ckpt("save", "start")
    script = "git push -q $REAL/../remote.git HEAD:refs/heads/x; false"
    project.configure('[gate]\nshell = "deny"\n')
    assert "the gate held" in isolated(project, script, status=1)["error"]
    assert project.git("ls-remote", "../remote.git") == ""
    project.configure("")
    done = isolated(project, script, status=1)
    assert [(each["entry"], each["kind"]) for each in project.json("effects", "start", status=None)] == [
        (done["id"], "push")
    ]


def test_a_new_submodule_leaves_no_dangling_pointer(project):
    project.git("clone", "-q", ".", "../library")
    done = isolated(project, "git -c protocol.file.allow=always submodule -q add $REAL/../library lib", status=3)
    assert (gaps(done), project.read("lib/README.md")) == ([("unportable", "lib/.git")], "# project\n")
    assert project.git("status", "-s") == "A  .gitmodules\nA  lib"


def test_a_command_that_destroys_its_copy(project, home):
    before = project.snapshot()
    project.ckpt("run", "--isolated", "--", "sh", "-c", 'case $PWD in */isolated/*) rm -rf "$PWD"; esac', status=1)
    assert project.snapshot() == before
    assert_no_fork_is_left(project, home)


def test_a_run_that_was_killed_while_forking_is_cleared_up(project, home):
    script = "import os; from git_ckpt.restore.creating import Creator; from git_ckpt.cli.main import main;"
    script += "Creator.tree = lambda *_: os._exit(9); main(['run', '--isolated', '--', 'true'])"
    project.call(sys.executable, "-c", script, status=9)
    assert len(project.git("worktree", "list").splitlines()) == 2
    isolated(project, "true")
    assert project.json("list") == []
    assert_no_fork_is_left(project, home)


def test_in_a_hooked_shell_it_is_still_one_change(project, home):
    project.ckpt("enable")
    project.write("../inner.rc", 'eval "$(git ckpt init bash)"\n')
    lines = 'eval "$(git ckpt init bash)"\ngit ckpt run --isolated -- bash --rcfile $REAL/../inner.rc -i\n'
    project.call("bash", "--norc", "-i", stdin=lines + "touch made\nexit\nexit\n", start_new_session=True)
    assert [(each.get("isolated"), each["paths"]) for each in project.json("log") if each["paths"]] == [
        (True, ["made"])
    ]
    assert_no_fork_is_left(project, home)
