"""Outside files come back, whether the observer saved them or the line named them."""

import itertools
import os
import sqlite3
import subprocess
import sys

import pytest
from inprocess import actions, gaps, in_process, sh  # noqa: F401
from store_support import corrupt, hash_of, readable
from support import Project

from git_ckpt import gate
from git_ckpt.outside import named as named_files
from git_ckpt.restore import outside_apply

pytestmark = pytest.mark.linux("the observer")

NOT_OBSERVED = "Not observed: commands may also have changed files outside the workspace."


@pytest.fixture
def out(project, tmp_path):
    out = Project(tmp_path / "out")
    for name in ("a.txt", "b.txt", "dir/c.txt", "dir/deep/d.txt"):
        out.write(name, f"{name}\n", 0o640)
    (out / "link").symlink_to("a.txt")
    (out / "dir/empty").mkdir(0o750)
    return out


def observed(project, script, **options):
    """Runs a script from a file, so that the line names nothing."""
    file = project.write("../home/script.sh", script)
    return project.json("run", "--observe", "--", "sh", "-e", file, **options)


def named(project, line, **options):
    return project.run(line, **options)


both = pytest.mark.parametrize("run", [named, observed])

LINES = [
    "rm ../out/a.txt",
    "cd ../out && rm -r dir *.txt link",
    "D=../out; echo new > $D/link; echo more >> $HOME/../out/b.txt",
    "sed -i.bak s/txt/x/ ../out/link ../out/b.txt",
    "mv ../out/a.txt ../out/b.txt; mv ../out/dir ../out/moved",
    "mv ../out/*.txt ../out/dir; mv README.md ../out",
    "cp -r src ../out/dir; mkdir -p ~/new/er; ln -sf b.txt ../out/link",
    "chmod -R a-w ../out/dir; chmod 600 ../out/a.txt",
    "rm -r ../out/dir ../out/a.txt; echo x > ../out/dir; mkdir ../out/a.txt; touch ../out/a.txt/x",
    "find ../out -name '*.txt' -delete",
    "for f in ../out/*.txt; do gzip $f; done; truncate -s0 $NOTES",
]


@both
@pytest.mark.parametrize("line", LINES)
def test_undo_puts_back_and_redo_puts_forward(project, out, home, monkeypatch, run, line):
    monkeypatch.setenv("NOTES", str(out / "dir/c.txt"))

    def everything():
        return out.snapshot(), project.snapshot(), (home / "new").exists()

    before = everything()
    entry = run(project, line)
    after = everything()
    assert after != before and entry["outside_files"] and entry["effects"]
    plan = project.json("undo", "--dry-run")
    assert everything() == after
    report = project.json("undo")
    assert (everything(), report["verdict"], report["changes"]) == (before, "exact", plan["changes"])
    assert report["observed"] == ("full" if run is observed else "none")
    assert project.json("effects") == []
    project.ckpt("redo")
    assert everything() == after
    assert {each["entry"] for each in project.json("effects")} == {entry["id"]}


@both
def test_a_restore_names_them_and_a_revert_puts_them_back(project, out, run):
    project.ckpt("save", "start")
    entry = run(project, "echo new > ../out/a.txt; echo new > mine")
    assert entry["outside_files"] == [{"path": f"{out.root}/a.txt", "action": "modify", "unsaved": None}]
    assert [each["id"] for each in project.json("log", "--", "../out")] == [entry["id"]]
    assert f"{out.root}/a.txt" in project.ckpt("log").stdout
    assert f"Beyond: {out.root}/a.txt\n" in project.ckpt("show", entry["id"]).stdout
    assert project.ckpt("show", f"{entry['id']}^:../out/a.txt").stdout == "a.txt\n"

    (effect,) = project.json("restore", "start", "--dry-run", status=3)["effects"]
    assert effect["reason"] == f"writes outside the workspace: {out.root}/a.txt"
    assert actions(project.json("revert", entry["id"])) == {"mine": "delete", f"{out.root}/a.txt": "modify"}
    assert (out.read("a.txt"), project.json("restore", "start", "--dry-run")["verdict"]) == ("a.txt\n", "exact")
    project.ckpt("undo")
    assert (out.read("a.txt"), len(project.json("effects"))) == ("new\n", 1)


def test_undo_of_some_paths_and_of_one_command_after_another(project, out):
    named(project, "echo one > ../out/a.txt")
    named(project, "sed -i s/one/two/ ../out/a.txt; rm ../out/b.txt")
    assert actions(project.json("undo", "--", "../out/b.txt", status=3)) == {f"{out.root}/b.txt": "create"}
    assert actions(project.json("undo")) == {f"{out.root}/a.txt": "modify"}
    assert out.read("a.txt") == "one\n"
    project.ckpt("undo")
    assert (out.read("a.txt"), out.read("b.txt")) == ("a.txt\n", "b.txt\n")


@both
def test_a_line_that_leaves_them_as_they_were_has_no_effect(project, out, run):
    entry = run(project, "rm -f ../out/absent; : >> ../out/a.txt; mkdir ../out/x; rmdir ../out/x")
    assert (entry["outside_files"], entry["effects"]) == ([], [])


def test_the_report_says_what_was_not_observed(project, out):
    project.ckpt("save", "start")
    project.write("../home/script.sh", ": > ../out/a.txt; touch one")
    project.run("sh ~/script.sh")
    assert NOT_OBSERVED in project.ckpt("undo", "--dry-run").stdout
    observed(project, "touch two")
    assert "bserved" not in project.ckpt("undo", "--dry-run").stdout
    assert project.json("restore", "start", "--dry-run")["observed"] == "some"


@both
def test_a_later_change_is_kept(project, out, run):
    entry = run(project, "rm ../out/a.txt ../out/b.txt; mkdir ../out/new")
    out.write("a.txt", "mine\n")
    out.write("new/mine", "mine\n")
    assert "later changes conflict" in project.ckpt("revert", entry["id"], status=1).stderr
    assert not (out / "b.txt").exists()
    report = project.json("undo", status=3)
    assert sorted(gaps(report)) == [("conflict", f"{out.root}/a.txt"), ("conflict", f"{out.root}/new")]
    assert (out.read("a.txt"), out.read("new/mine"), out.read("b.txt")) == ("mine\n", "mine\n", "b.txt\n")


def test_a_change_during_the_undo_is_kept(project, out, monkeypatch):
    named(project, "echo new > ../out/a.txt; touch ../out/made")
    run = outside_apply.OutsideApplier.run

    def racing(self, steps):
        out.write("a.txt", "mine\n"), out.write("made", "mine\n")
        return run(self, steps)

    monkeypatch.setattr(outside_apply.OutsideApplier, "run", racing)
    report = project.json("undo", status=3)
    assert ([kind for kind, _ in gaps(report)], report["changes"]) == (["changed", "changed"], [])
    assert (out.read("a.txt"), out.read("made")) == ("mine\n", "mine\n")


@pytest.mark.parametrize(
    "swap",
    [
        "mv dir gone; ln -s ../victim dir",
        "rm dir/c.txt; ln -s ../../victim/c.txt dir/c.txt",
        "rm dir/c.txt; ln ../victim/c.txt dir/c.txt",
    ],
)
def test_a_link_that_was_swapped_in_is_not_followed(project, out, tmp_path, swap):
    victim = Project(tmp_path / "victim")
    victim.write("c.txt", "new\n", 0o640)
    (victim / "deep").mkdir()
    untouched = victim.snapshot()
    named(project, "echo new > ../out/dir/c.txt; rm ../out/dir/deep/d.txt")
    sh(out, swap)
    project.ckpt("undo", status=3 if "-s" in swap else 0)
    assert victim.snapshot() == untouched


@pytest.mark.parametrize("through", ["../out/a.txt", "twin", "new"])
def test_a_hard_linked_file_is_put_back_in_place(project, out, through):
    os.link(out / "a.txt", project / "twin")
    os.link(out / "a.txt", out / "other")
    observed(project, f"ln ../out/a.txt new; echo new > {through}")
    for verb, text in [("undo", "a.txt\n"), ("redo", "new\n")]:
        assert project.json(verb)["verdict"] == "exact"
        assert (out.read("a.txt"), out.read("other"), project.read("twin")) == (text, text, text)
        assert (project / "twin").samefile(out / "a.txt")


@both
def test_what_is_never_saved_is_named(project, out, home, run):
    for path in (".ssh/id", ".claude/settings.json", ".bash_history", ".cache/x"):
        project.write(home / path, "top-secret")
    Project.create(out / "repo").commit()
    entry = run(
        project, "rm -r ~/.claude/settings.json ~/.bash_history ~/.cache/x ../out/repo/.git; mv ~/.ssh/id ~/key"
    )
    report = project.json("undo", status=3)
    assert {gap["path"]: gap["reason"].partition(";")[0] for gap in report["gaps"]} == {
        f"{home}/.claude": "an agent's own state is never saved",
        f"{home}/.ssh/id": "credentials are never saved",
        f"{home}/key": "it was moved, with something that was not saved",
        f"{out.root}/repo/.git": "another repository's git directory is never saved",
    }
    assert report["notes"] == [f"'{home}/.bash_history' stays as it is: shell history is never saved."]
    assert (report["changes"], (home / "key").read_text()) == ([], "top-secret")
    assert {each["entry"] for each in report["effects"]} == {entry["id"]}
    assert not holds(project, "top-secret")


def observed_line(project, line):
    return project.json("run", "--observe", "--", *line.split())


@pytest.mark.parametrize(
    ("run", "line", "is_whole"),
    [
        (named, "rm -r ../job", True),
        (observed, "rm -r ../job", True),
        (observed_line, "git worktree remove -f ../job", True),
        (observed, "git worktree remove -f ../job", False),  # nothing foresaw it, so the worktree has no checkpoint
    ],
)
def test_a_linked_worktree_comes_back(project, tmp_path, run, line, is_whole):
    project.git("worktree", "add", "--quiet", "../job")
    job = Project(tmp_path / "job")
    job.write("uncommitted", "work")
    run(project, line)
    report = project.json("undo", status=0 if is_whole else 3)
    assert job.read("uncommitted") == "work"
    if is_whole:
        assert job.git("status", "--short", "--branch") == "## job\n?? uncommitted"
    else:
        assert gaps(report) == [("outside", f"{job.root}/.git")]


def test_a_line_that_deletes_the_repository_too(project, out):
    project.ckpt("run", "--", "rm", "-rf", "../out/a.txt", ".git")
    assert actions(project.json("undo")) == {f"{out.root}/a.txt": "create"}
    assert (out.read("a.txt"), project.git("log", "--format=%s")) == ("a.txt\n", "start")


def test_a_new_worktree_is_no_effect(project):
    entry = observed(project, "git worktree add --quiet ../job")
    assert (entry["outside_files"], entry["effects"]) == ([], [])


def holds(project, text):
    return any(text.encode() in readable(path.read_bytes()) for path in (project / ".git").rglob("*") if path.is_file())


@both
def test_budgets(project, out, run):
    project.configure('[scope]\nmax_size = "100 kB"\n')
    out.write("big", "b" * 200_000)
    out.write("dir/big", "d" * 200_000)
    run(project, "rm ../out/big ../out/a.txt; mv ../out/dir ../out/moved")
    report = project.json("undo", status=3)
    assert actions(report) == {f"{out.root}/a.txt": "create"}
    assert ("outside", f"{out.root}/big") in gaps(report)
    assert out.read("moved/deep/d.txt") and out.read("moved/big") and not (out / "dir").exists()

    project.configure('[vault]\nmax_size = "150 kB"\n')
    out.write("big", "b" * 200_000)
    (file,) = run(project, "rm ../out/big")["outside_files"]
    assert file["unsaved"] == "it was over budget, and was not saved" and not holds(project, "b" * 1000)


def test_a_tree_with_too_many_files_to_save_is_not_removed_from_where_it_went(project, out, monkeypatch):
    monkeypatch.setattr(named_files, "MOST_FILES", 3)
    named(project, "rm ../out/a.txt; mv ../out/dir ../out/moved")
    report = project.json("undo", status=3)
    assert (actions(report), len(report["effects"])) == ({f"{out.root}/a.txt": "create"}, 2)
    assert out.read("moved/deep/d.txt") == "dir/deep/d.txt\n"


def test_what_is_read_once_the_command_may_be_running_is_not_believed(project, out, monkeypatch):
    begin = gate.begin
    answers = itertools.chain([False], itertools.repeat(True))
    monkeypatch.setattr(gate, "begin", lambda *arguments: begin(*arguments, is_late=lambda: next(answers)))
    named(project, "rm ../out/a.txt ../out/b.txt")
    report = project.json("undo", status=3)
    assert (actions(report), len(report["effects"])) == ({f"{out.root}/a.txt": "create"}, 1)


def test_gc_fsck_and_purge_know_them(project, out):
    out.write("a.txt", "only-out-there")
    named(project, "rm ../out/a.txt ../out/b.txt; touch mine")
    project.ckpt("gc")
    project.ckpt("fsck")
    assert len(project.json("undo", "--dry-run")["changes"]) == 3 and "only-out" not in project.git(
        "log", "--all", "-p"
    )

    assert project.json("purge", "../out/a.txt")["paths"] == [f"{out.root}/a.txt"]
    assert not holds(project, "only-out-there")
    (gap,) = project.json("undo", "--dry-run", status=3)["gaps"]
    assert gap["reason"].startswith("it was purged")

    out.write("c.txt", "soon-damaged")
    entry = named(project, "rm ../out/c.txt")
    corrupt(project, hash_of("soon-damaged"))
    assert "damaged" in project.json("undo", entry["id"], "--dry-run", status=3)["gaps"][0]["reason"]
    assert "outside the workspace" in project.ckpt("fsck", status=None).stdout


def test_they_expire_with_their_checkpoints(project, out):
    out.write("a.txt", "only-out-there")
    for line in ("rm ../out/a.txt", "touch one", "touch two"):
        named(project, line)
    assert holds(project, "only-out-there")
    project.configure("[gc]\nmax_count = 1\n")
    project.ckpt("gc")
    assert not holds(project, "only-out-there")


@pytest.mark.parametrize(("way", "is_back"), [("--continue", True), ("--abort", False)])
def test_an_interrupted_undo(project, out, monkeypatch, way, is_back):
    before = out.snapshot()
    named(project, "rm -r ../out/dir; echo new > ../out/a.txt; touch ../out/made")
    after = out.snapshot()
    put = outside_apply.OutsideApplier._put

    def failing(self, step):
        if step.path.endswith(b"deep"):
            raise sqlite3.OperationalError("stopped")
        put(self, step)

    with monkeypatch.context() as patch:
        patch.setattr(outside_apply.OutsideApplier, "_put", failing)
        assert "stopped partway" in project.ckpt("undo", status=1).stderr
    assert out.snapshot() not in (before, after)
    project.ckpt("restore", way)
    assert (out.snapshot(), project.json("effects") == []) == (before if is_back else after, is_back)


def test_a_database_that_is_open_stays(project, out):
    sqlite3.connect(out / "db").executescript("create table t(x)").connection.close()
    opens = f"import sqlite3; db = sqlite3.connect('{out.root}/db'); db.executescript"
    observed(project, f"{sys.executable} -c \"{opens}('drop table t')\"")
    words = [sys.executable, "-uc", f"{opens}('select * from sqlite_master'); print(); input()"]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as user:
        user.stdout.readline()
        assert gaps(project.json("undo", status=3)) == [("database", f"{out.root}/db")]
        user.communicate(b"\n")
    project.ckpt("undo")
    sqlite3.connect(out / "db").execute("select * from t").connection.close()


def test_an_isolated_run(project, out):
    project.ckpt("run", "--isolated", "--observe", "--", "sh", "-c", f"touch mine; $(which rm) {out.root}/a.txt")
    assert actions(project.json("undo")) == {"mine": "delete", f"{out.root}/a.txt": "create"}
