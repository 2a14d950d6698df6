import os
import shlex
import sys

import pexpect
import pytest
from inprocess import all_objects, git_state, sh
from inprocess import in_process as in_process

REF = "refs/ckpt/saved/a"


@pytest.fixture
def dirty(project):
    sh(project, "echo staged > README.md; git add README.md; echo unstaged > README.md; echo new > new; rm src/util.py")
    return project


def test_save_list_and_drop(project, monkeypatch):
    monkeypatch.setattr("git_ckpt.cli.commands.saving.ago", lambda _: "just now")
    assert project.json("list") == []
    done = project.ckpt("save", "first", "-m", "a note\n\nCkpt-Entry: 99", cwd="src")
    assert (done.stdout, done.stderr) == ("Saved first (entry 1): 4 files in git, 2 in the vault (41 B)\n", "")
    saved = project.json("save")
    assert (saved["id"], saved["name"], saved["ref"]) == (2, None, "refs/ckpt/saved/2")
    assert saved["commit"] == project.git("rev-parse", saved["ref"])
    listed = project.json("list")
    assert [(each["id"], each["name"]) for each in listed] == [(2, None), (1, "first")]
    assert listed[0]["commit"] == saved["commit"]
    assert project.ckpt("list").stdout == "#2         just now\n#1  first  just now  a note\n"
    assert project.ckpt("list", "-z").stdout == "2\0first\0"

    assert project.json("drop", "first")["ref"] == "refs/ckpt/saved/first"
    assert project.git("for-each-ref", "--format=%(refname)", "refs/ckpt/saved") == "refs/ckpt/saved/2"
    assert "dropped" in project.ckpt("restore", 1, status=1).stderr
    assert project.ckpt("save", "first", "-q").stdout == ""


def test_an_automatic_checkpoint_can_be_dropped_unless_it_is_the_newest(project):
    project.run("touch one")
    project.run("touch two")
    assert "newest" in project.ckpt("drop", 2, status=1).stderr
    project.ckpt("drop", 1)
    assert "gone" in project.ckpt("restore", 1, status=1).stderr
    assert len(project.git("reflog", "refs/ckpt/auto").split("\n")) == 2
    project.ckpt("restore", "1^")


def test_a_name_is_replaced_only_by_force(project):
    first = project.json("save", "a")
    project.write("README.md", "second")
    assert "already exists" in project.ckpt("save", "a", status=1).stderr
    assert project.git("rev-parse", REF) == first["commit"]
    project.ckpt("save", "a", "--force")
    assert project.git("show", f"{REF}:README.md") == "second"
    assert project.ckpt("show", "1:README.md").stdout == "# project\n"


def test_a_checkpoint_is_shaped_like_a_stash(dirty):
    dirty.ckpt("save", "a", "-m", "note")
    assert dirty.git("rev-parse", f"{REF}^1", f"{REF}^2^1").split() == [dirty.git("rev-parse", "HEAD")] * 2
    assert dirty.git("rev-parse", f"{REF}^2^{{tree}}") == dirty.git("write-tree")
    assert dirty.git("diff", "--name-status", "HEAD", REF) == "M\tREADME.md\nA\tnew\nD\tsrc/util.py"
    assert "unstaged" in dirty.git("show", REF)
    trailers = dict(line.split(": ") for line in dirty.git("log", "-1", "--format=%(trailers)", REF).split("\n"))
    assert len(trailers.pop("Ckpt-Manifest")) == 64
    assert trailers == {"Ckpt-Format": "1", "Ckpt-Branch": "refs/heads/main", "Ckpt-Entry": "1"}
    assert dirty.call("git", "fsck", "--strict", "--no-dangling").stderr == ""
    assert dirty.git("rev-parse", f"{REF}^{{tree}}") == sh(dirty, "git add -A; git write-tree").strip()


@pytest.mark.parametrize("command", [f"git restore --source={REF} -- .", f"git stash apply -q --index {REF}"])
def test_plain_git_takes_files_from_a_checkpoint(dirty, command):
    dirty.ckpt("save", "a")
    saved = dirty.snapshot()
    sh(dirty, f"git reset -q --hard; git clean -qf; {command}")
    assert dirty.snapshot() == saved


def test_saving_disturbs_nothing_of_the_users(dirty):
    sh(dirty, "git stash store $(git stash create); echo '*.py filter=spy' > .gitattributes")
    for hook in ("reference-transaction", "post-index-change", "pre-commit", "post-commit"):
        dirty.write(f".git/hooks/{hook}", "#!/bin/sh\ntouch ../started\n", 0o755)
    sh(dirty, "for key in filter.spy.clean gpg.program core.fsmonitor; do git config $key .git/hooks/pre-commit; done")
    sh(dirty, "git config commit.gpgsign true; touch .git/index.lock")

    def theirs():
        names = ("index", "index.lock", "HEAD", "refs/heads/main", "refs/stash")
        reflog = (dirty / ".git/logs/HEAD").stat()  # the spare links it, which changes only its ctime
        changed = [(dirty / ".git" / name).stat().st_ctime_ns for name in names]
        return dirty.snapshot(times=True), changed, (reflog.st_ino, reflog.st_size, reflog.st_mtime_ns)

    before = theirs()
    dirty.ckpt("save", "a")
    assert theirs() == before
    assert not (dirty / "../started").exists()


def test_before_the_first_commit(empty):
    empty.ckpt("save", "nothing")
    empty.write("file", "x")
    empty.ckpt("save", "a")
    assert empty.git("ls-tree", f"{REF}^1") == ""
    empty.ckpt("restore", "nothing")
    assert (empty.snapshot(), git_state(empty)) == ({}, "ref: refs/heads/main\n")
    empty.git("fsck", "--strict")


def test_automatic_checkpoints_hang_on_one_reflog_that_git_gc_keeps(project):
    for number in range(3):
        project.run(f"echo {number} > README.md")
    assert project.git("for-each-ref", "--format=%(refname)", "refs/ckpt") == "refs/ckpt/auto"
    sh(project, "git -c gc.reflogExpire=now -c gc.reflogExpireUnreachable=now gc -q --prune=now")
    assert project.git("show", "refs/ckpt/auto@{2}:README.md") == "0"
    project.ckpt("restore", 1)
    assert project.read("README.md") == "0\n"


def test_content_that_git_has_pruned_is_written_again(project):
    project.write("new", "only here")
    project.ckpt("save", "a")
    project.ckpt("drop", "a")
    (project / "new").unlink()
    project.ckpt("save", "b")
    sh(project, "git reflog expire --expire=now --all; git gc -q --prune=now")
    assert "only here" not in all_objects(project)
    project.write("new", "only here")
    project.ckpt("save", "a")
    assert project.git("show", f"{REF}:new") == "only here"
    project.git("fsck", "--strict")


def test_an_edit_that_the_index_hides_is_saved(project):
    sh(project, "git update-index --assume-unchanged README.md; cp -p README.md ../old")
    sh(project, "echo '# PROJECT' > README.md; touch -r ../old README.md")
    project.ckpt("save", "a")
    sh(project, "echo '# Project' > README.md; touch -r ../old README.md")
    project.ckpt("save", "b")
    assert project.git("show", f"{REF}:README.md", "refs/ckpt/saved/b:README.md") == "# PROJECT\n# Project"


def test_many_files_go_into_one_pack_and_large_ones_are_streamed(project):
    for number in range(300):
        project.write(f"many/{number}", str(number))
    project.write("big", os.urandom(5 << 20))
    project.write("build/big", os.urandom(5 << 20))
    project.ckpt("save", "a")
    saved = project.snapshot()
    assert len(list((project / ".git/objects/pack").glob("*.pack"))) == 1
    project.git("fsck", "--strict")
    assert (project / ".git/ckpt").stat().st_mode & 0o777 == 0o700
    assert (project / "build/big").stat().st_nlink == 1
    sh(project, "rm -r many big build")
    project.ckpt("restore", "a")
    assert project.snapshot() == saved


@pytest.mark.parametrize("damage", ["rm table", "echo junk > table", "cp ../../../old-table table"])
def test_the_stat_table_is_disposable(project, damage):
    project.ckpt("save")
    sh(project, "cp .git/ckpt/table ../old-table; touch new")
    project.ckpt("save")
    sh(project, f"rm new; echo x > README.md; cd .git/ckpt; {damage}")
    project.ckpt("save", "a")
    assert project.git("diff", "--name-status", "HEAD", REF) == "M\tREADME.md"


@pytest.mark.parametrize(("step", "options", "is_drawn"), [(1, [], True), (0, [], False), (1, ["-q"], False)])
def test_a_terminal_gets_a_progress_bar_after_a_second(project, step, options, is_drawn):
    script = (
        "import itertools, sys, types; from git_ckpt.cli import console, main;"
        f"console.time = types.SimpleNamespace(monotonic=itertools.count(5, {step}).__next__); main.run()"
    )
    command = shlex.join([sys.executable, "-c", script, "save", *options])
    output, status = pexpect.run(command, cwd=project.root, withexitstatus=True)
    assert status == 0
    assert (b"\rSaving [" + b"#" * 30 + b"] 100%" in output) == is_drawn
    assert (b"\r\x1b[KSaved entry 1" in output) == is_drawn


def test_a_scan_that_nobody_asked_about_hides_no_change(project):
    project.ckpt("save", "before")
    sh(project, "echo edited > README.md")
    project.ckpt("save", "before", status=1)
    project.ckpt("restore", "unknown", status=1)
    assert project.ckpt("diff", "before", "--name-only").stdout == "README.md\n"
