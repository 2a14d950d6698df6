import os
import random
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import pytest
from inprocess import actions, all_objects, gaps, git_state, sh
from inprocess import in_process as in_process
from support import ODD_BYTE

from git_ckpt import api
from git_ckpt.restore.apply import Applier

LONG_AGO = 1_500_000_000


def test_the_report_puts_each_change_under_its_origin(project):
    project.ckpt("save", "before")
    saved = project.snapshot()
    project.write("src/app.py", "edited\n")
    project.ckpt("run", "--", "touch", "src/gen.py")
    project.ckpt("run", "--", "rm", "src/util.py")
    project.ckpt("run", "--", "cp", "README.md", "node_modules")
    project.write(".env", "KEY=other\n")
    damaged, head = project.snapshot(times=True), project.git("rev-parse", "HEAD")

    plan = project.json("restore", "before", "--dry-run")
    assert project.snapshot(times=True) == damaged
    assert (plan["safety"], len(project.json("log"))) == (None, 5)
    report = project.json("restore", "before")
    assert project.snapshot() == saved
    assert report["changes"] == plan["changes"]
    assert [(each["path"], each["action"], each["sources"], each["entries"]) for each in report["changes"]] == [
        (".env", "modify", ["outside"], [6]),
        ("node_modules/README.md", "delete", ["shell"], [5]),
        ("src/app.py", "modify", ["outside"], [2]),
        ("src/gen.py", "delete", ["shell"], [3]),
        ("src/util.py", "create", ["shell"], [4]),
    ]
    assert (report["verdict"], report["coverage"], report["gaps"], report["effects"]) == ("exact", "some", [], [])
    assert (report["head"]["then"], report["head"]["now"]) == (head, head)

    project.ckpt("restore", report["safety"])
    assert project.snapshot() == {path: facts[:2] for path, facts in damaged.items()}


def test_the_report_for_people(project, monkeypatch):
    monkeypatch.setattr("git_ckpt.cli.report.ago", lambda _: "just now")
    project.ckpt("save", "before")
    project.ckpt("run", "--", "rm", "src/util.py")
    project.ckpt("run", "--", "touch", *(f"build{n}" for n in range(2)))
    for number in range(5):
        project.write(f"node_modules/new/{number}.js", "")
    done = project.ckpt("restore", "before")
    assert done.stdout == (
        "Restored before (just now): 8 paths\n"
        "\n"
        "  shell    #2 rm src/util.py       src/util.py (brought back)\n"
        "  shell    #3 touch build0 build1  build0 (removed), build1 (removed)\n"
        "  outside  no recorded command     node_modules/new/ (5 files, removed)\n"
        "\n"
        "Only some commands were recorded; the effects of others are unknown.\n"
        "Not observed: commands may also have changed files outside the workspace.\n"
        "Exact: the workspace matches the checkpoint.\n"
    )
    assert done.stderr == (
        "hint: 'git ckpt undo' returns to where you were\nhint: --keep-outside would keep your own edits\n"
    )


def test_ignored_files_come_back_without_entering_git(project):
    project.ckpt("save", "a")
    saved = project.snapshot()
    sh(project, "rm -rf node_modules .env")
    report = project.json("restore", "a")
    assert project.snapshot() == saved
    assert report["coverage"] == "none"
    assert "first-secret" not in all_objects(project) and "module.exports" not in all_objects(project)


def test_without_recorded_commands_nobody_is_blamed(project):
    project.ckpt("save", "a")
    project.write("README.md", "mine\n")
    assert "no commands were recorded" in project.ckpt("restore", "a", "--keep-outside", status=1).stderr
    assert project.read("README.md") == "mine\n"
    assert "Commands were not recorded, effects unknown." in project.ckpt("restore", "a").stdout


def test_exact_means_bytes_modes_links_and_empty_directories(project):
    project.git("config", "core.autocrlf", "true")
    project.write(".gitattributes", "* text=auto eol=lf\n")
    for top in ("odd", "build"):
        for name in (b"caf" + ODD_BYTE, b"new\nline", b"-rf", b":(top)x", b"*", b" ", b"back\\slash", b"x" * 255):
            project.write(top.encode() + b"/" + name, b"one\r\ntwo\n\0\xff")
        project.write(f"{top}/private", "", 0o600)
        project.write(f"{top}/setuid", "x", 0o4711)
        sh(project, f"cd {top}; ln -s nowhere dangling; ln -s .. up; mkdir -p empty/too ro; touch ro/f")
        sh(project, f"cd {top}; chmod 555 ro; chmod 1770 empty")
    project.ckpt("save", "a")
    saved = project.snapshot()
    sh(project, "chmod -R u+w odd build; rm -r odd build")
    project.ckpt("restore", "a")
    assert project.snapshot() == saved
    project.git("fsck", "--strict")


def test_nothing_is_written_through_a_symlink_or_a_hard_link(project, tmp_path):
    project.ckpt("save", "a")
    saved = project.snapshot()
    sh(project, "mkdir ../elsewhere; echo theirs > ../elsewhere/app.py; rm -r src README.md; ln -s ../elsewhere src")
    sh(project, "ln ../elsewhere/app.py README.md")
    project.ckpt("restore", "a")
    assert project.snapshot() == saved
    assert {each.name: each.read_text() for each in (tmp_path / "elsewhere").iterdir()} == {"app.py": "theirs\n"}


def _mutate(project, rng):
    names = ["a", "b", "build", ".env", "src", "x.log"]
    for _ in range(rng.randint(1, 6)):
        path = project.root
        for name in rng.choices(names, k=rng.randint(1, 3)):
            if path.is_symlink() or not path.is_dir():
                path.unlink(missing_ok=True)
                path.mkdir()
            path /= name
        action = rng.choice(["write", "write", "link", "mkdir", "remove", "chmod", "ignore"])
        if action == "ignore":
            rules = rng.sample(["a", "b/", "*.log", "!x.log", "build/*", ".env", "*"], 2)
            (path.parent / ".gitignore").write_text("\n".join(rules))
        elif action == "chmod":
            if path.exists() and not path.is_symlink():
                path.chmod(rng.choice([0o700, 0o755, 0o750]))
        else:
            shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink(missing_ok=True)
            if action == "write":
                path.write_text(str(rng.randrange(4)))
            elif action == "link":
                path.symlink_to(rng.choice(["nowhere", ".."]))
            elif action == "mkdir":
                path.mkdir()
    if rng.random() < 0.3:
        project.git("add", "--all")


@pytest.mark.parametrize("seed", range(4))
def test_any_state_comes_back_from_any_other(project, seed):
    rng, states = random.Random(seed), {}

    def state():
        return project.snapshot(), project.git("ls-files", "--stage")

    for name in "abcd":
        _mutate(project, rng)
        project.ckpt("save", name)
        states[name] = state()
        in_tree = project.git("ls-tree", "-r", "--name-only", f"refs/ckpt/saved/{name}").split("\n")
        assert set(in_tree) <= set(project.git("ls-files", "-co", "--exclude-standard").split("\n")) | {""}
    for name in rng.sample(sorted(states), 4):
        _mutate(project, rng)
        left = state()
        project.ckpt("restore", name)
        assert state() == states[name]
        if left != states[name]:
            project.ckpt("undo")
            assert state() == left
    project.git("fsck", "--strict")


def test_mtimes_never_make_a_stale_output_look_fresh(project):
    project.write("build/gen.h", "1")
    for path in ("README.md", "src/app.py", "build/gen.h"):
        os.utime(project / path, (LONG_AGO, LONG_AGO))
    project.ckpt("save", "a")
    untouched, start = (project / "README.md").stat(), time.time() - 2
    sh(project, "echo 2 > src/app.py; echo 2 > build/gen.h; echo 2 > build/main.o")

    project.ckpt("restore", "a", "--", "build/gen.h")
    assert (project / "build/gen.h").stat().st_mtime > start  # main.o stays, and was built from another
    project.ckpt("undo")
    project.ckpt("restore", "a")
    assert (project / "build/gen.h").stat().st_mtime == LONG_AGO
    assert (project / "src/app.py").stat().st_mtime > start
    now = (project / "README.md").stat()
    assert (now.st_ino, now.st_ctime_ns) == (untouched.st_ino, untouched.st_ctime_ns)


@pytest.mark.parametrize(("setting", "status"), [("watch", 3), ("skip", 0)])
def test_outputs_that_stay_behind_give_a_generated_header_the_current_mtime(project, setting, status):
    project.configure(f'scope.{setting} = ["out/"]')
    sh(project, f"mkdir build out; echo 1 > build/gen.h; echo 1 > out/main.o; touch -d @{LONG_AGO} build/gen.h")
    project.ckpt("save", "a")
    sh(project, "echo 2 > build/gen.h; echo 2 > out/main.o")
    project.ckpt("restore", "a", status=status)
    assert (project / "build/gen.h").stat().st_mtime_ns >= (project / "out/main.o").stat().st_mtime_ns


def test_paths_are_relative_to_the_directory_and_judged_alone(project):
    project.ckpt("save", "a")
    sh(project, "echo x > src/app.py; echo x > src/new.py; echo x > src/notes.txt; echo x > .env; echo x > README.md")
    project.git("add", "src/app.py")
    index = project.git("ls-files", "--stage")
    report = project.json("restore", "a", "--", "*.py", "../.env", cwd="src")
    assert actions(report) == {".env": "modify", "src/app.py": "modify", "src/new.py": "delete"}
    assert (report["verdict"], report["mix"]) == ("exact", True)
    assert (project.read("README.md"), project.read("src/notes.txt")) == ("x\n", "x\n")
    assert project.git("ls-files", "--stage") == index
    assert "a mix of then and now" in project.ckpt("restore", "a", "--", ".", ":!README.md").stdout
    assert (project.read("README.md"), (project / "src/notes.txt").exists()) == ("x\n", False)


def test_a_path_comes_back_with_its_directories_and_nothing_else(project):
    project.ckpt("save", "a")
    sh(project, "rm -r src; mkdir -p new/empty; touch new/file")
    project.ckpt("restore", "a", "--", "src/util.py", "new/file")
    assert os.listdir(project / "src") == ["util.py"]
    assert os.listdir(project / "new") == ["empty"]
    assert "matches nothing" in project.ckpt("restore", "a", "--", "src", "typo", status=1).stderr
    assert os.listdir(project / "src") == ["util.py"]


def test_a_path_restore_removes_a_new_directory_with_its_cache(project):
    project.ckpt("save", "a")
    sh(project, "mkdir -p new/__pycache__; touch new/file new/__pycache__/x.pyc")
    project.ckpt("restore", "a", "--", "new")
    assert not (project / "new").exists()


def test_a_restore_can_remove_the_directory_that_it_runs_in(project):
    project.ckpt("save", "a")
    project.write("new/deep/file", "x")
    sh(project, "cd new/deep; git ckpt restore a; git-ckpt undo")
    assert project.read("new/deep/file") == "x"


def test_the_index_comes_back_with_its_flags(project):
    sh(project, "echo staged > README.md; git add README.md; echo later > README.md; touch intent; git add -N intent")
    sh(project, "git update-index --assume-unchanged src/app.py; git update-index --skip-worktree src/util.py")
    project.ckpt("save", "a")
    saved = project.snapshot(), git_state(project)
    sh(project, "rm .git/index; git reset -q --hard")
    assert project.json("restore", "a")["index"]
    assert (project.snapshot(), git_state(project)) == saved


def test_conflict_stages_come_back_and_a_lost_merge_is_a_gap(project):
    sh(project, "git checkout -qb other; echo a > README.md; git commit -qam a; git checkout -q main")
    sh(project, "echo b > README.md; git commit -qam b; ! git merge other")
    project.ckpt("save", "a")
    saved = project.snapshot(), git_state(project)
    sh(project, "echo resolved > README.md; git add README.md")
    project.ckpt("restore", "a")
    assert (project.snapshot(), git_state(project)) == saved
    project.git("merge", "--abort")
    assert gaps(project.json("restore", "a", status=3)) == [("operation", None)]


def test_head_moves_only_when_asked(project):
    project.ckpt("save", "a")
    saved, then = (project.snapshot(), git_state(project)), project.git("rev-parse", "HEAD")
    project.write("new.py", "x")
    now = project.commit()
    left, index = (project.snapshot(), git_state(project)), project.git("ls-files", "--stage")

    assert "HEAD has moved" in project.ckpt("restore", "a", "--strict", status=1).stderr
    assert (project.snapshot(), git_state(project)) == left
    assert f"HEAD has moved from main at {then[:7]} to main at {now[:7]}" in project.ckpt("restore", "a", "-n").stdout
    report = project.json("restore", "a")
    assert (report["verdict"], report["head"]["then"], report["head"]["now"]) == ("exact", then, now)
    assert (project.snapshot(), project.git("ls-files", "--stage")) == (saved[0], index)

    project.ckpt("undo")
    project.ckpt("restore", "a", "--head", "--strict")
    assert (project.snapshot(), git_state(project)) == saved
    sh(project, "git reflog expire --expire=now HEAD refs/heads/main; git gc -q --prune=now")
    project.ckpt("undo")
    assert (project.snapshot(), git_state(project)) == left


def test_head_returns_to_its_branch_and_moves_no_other(project):
    project.ckpt("save", "a")
    sh(project, "git checkout -qb topic; touch new")
    topic = project.commit()
    project.ckpt("restore", "a", "--head")
    assert (project.git("branch", "--show-current"), project.git("rev-parse", "topic")) == ("main", topic)
    moved = project.commit()
    project.git("checkout", "-q", "topic")
    assert gaps(project.json("restore", "a", "--head", status=3)) == [("head", None)]
    assert project.git("rev-parse", "main", "topic").split() == [moved, topic]


def test_a_changed_watched_path_is_a_gap_that_names_its_command(project):
    project.configure('scope.watch = ["data/"]')
    project.write("data/set.csv", "1\n")
    project.ckpt("save", "a")
    project.ckpt("restore", "a", "--strict")
    project.ckpt("run", "--", "cp", "README.md", "data/set.csv")
    sh(project, "touch data/new; echo x > src/app.py")
    project.ckpt("restore", "a", "--strict", status=1)
    project.ckpt("restore", "a", "--dry-run", status=3)
    assert project.read("src/app.py") == "x\n"
    project.ckpt("restore", "a", "--dry-run", "--", "src")

    report = project.json("restore", "a", status=3)
    assert (report["verdict"], gaps(report)) == ("partial", [("watched", "data/new"), ("watched", "data/set.csv")])
    assert report["gaps"][1]["reason"] == (
        "it has changed, and is not stored (matches scope.watch); rerun whatever makes it;"
        " changed by #3 cp README.md data/set.csv"
    )
    assert actions(report) == {"src/app.py": "modify"}
    assert (project.read("data/set.csv"), project.read("data/new")) == ("# project\n", "")
    assert "data/set.csv; changed by #3 cp" in project.ckpt("restore", "a", "-q", status=3).stderr


@pytest.mark.parametrize("setting", ["skip", "watch"])
def test_what_was_not_captured_is_not_deleted(project, setting):
    project.write(".ckpt.toml", f'scope.{setting} = ["logs/"]')
    project.write("logs/old.log", "old")
    project.ckpt("save", "a")
    (project / ".ckpt.toml").unlink()
    project.ckpt("save", "b")
    project.ckpt("restore", "a")
    assert project.read("logs/old.log") == "old"


def test_a_new_path_that_is_watched_now_is_left(project):
    project.ckpt("save", "a")
    project.configure('scope.watch = ["data/"]')
    project.write("data/new", "x")
    assert gaps(project.json("restore", "a", status=3)) == [("watched", "data")]
    assert project.read("data/new") == "x"


def test_what_is_over_the_budget_is_saved_before_it_is_replaced(project):
    project.configure('scope.max_size = "1 KiB"')
    project.ckpt("save", "a")
    project.write(".env", "x" * 5000)
    project.ckpt("restore", "a")
    assert project.read(".env") == "KEY=first-secret\n"
    project.ckpt("undo")
    assert project.read(".env") == "x" * 5000


def test_a_cache_is_deleted_only_with_its_directory(project):
    project.ckpt("save", "a")
    for path in ("src/__pycache__/a.pyc", "new/__pycache__/a.pyc", "new/a.py", "edited/.a.py.swp"):
        project.write(path, "x")
    report = project.json("restore", "a")
    assert (gaps(report), ["edited" in note for note in report["notes"]]) == ([], [True])
    assert [(project / path).exists() for path in ("src/__pycache__", "new", "edited")] == [True, False, True]


def test_a_nested_repository_goes_and_comes_whole_and_is_never_rewound(project):
    project.ckpt("save", "without")
    sh(project, "git init -q lib; cd lib; echo 1 > f; git add f; git commit -qm one")
    project.ckpt("save", "with")
    saved = project.snapshot()
    project.ckpt("restore", "without")
    assert not (project / "lib").exists()
    project.ckpt("restore", "with")
    assert project.snapshot() == saved
    moved = sh(project, "cd lib; echo 2 > f; git commit -qam two; git rev-parse HEAD")
    assert gaps(project.json("restore", "with", status=3)) == [("nested", "lib/.git")]
    assert (project.read("lib/f"), sh(project, "git -C lib rev-parse HEAD")) == ("1\n", moved)


def _insert_and_die(project, value):
    """Leaves the row in the write-ahead log alone."""
    script = (
        "import os, sqlite3; db = sqlite3.connect('app.db', isolation_level=None);"
        f"db.executescript('PRAGMA journal_mode=WAL; CREATE TABLE IF NOT EXISTS t(x); INSERT INTO t VALUES({value})');"
        "os._exit(0)"
    )
    project.call(sys.executable, "-c", script)


def _rows(project):
    with closing(sqlite3.connect(project / "app.db")) as db:
        return [x for (x,) in db.execute("SELECT x FROM t")]


@pytest.mark.parametrize("paths", [[], ["app.db"]])
def test_a_database_and_its_log_are_one_unit(project, paths):
    _insert_and_die(project, 1)
    project.ckpt("save", "a")
    _insert_and_die(project, 2)
    project.ckpt("restore", "a", "--", *paths)
    assert _rows(project) == [1]


def test_an_open_database_is_a_gap_that_names_the_process(project):
    _insert_and_die(project, 1)
    project.ckpt("save", "a")
    script = (
        "import sqlite3; db = sqlite3.connect('app.db'); db.execute('INSERT INTO t VALUES(2)'); db.commit(); input('.')"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], cwd=project.root, **pipes) as holder:
        holder.stdout.read(1)
        report = project.json("restore", "a", status=3)
        holder.communicate(b"\n")
    assert {gap["kind"] for gap in report["gaps"]} == {"database"}
    assert f"(pid {holder.pid})" in report["gaps"][0]["reason"]
    assert _rows(project) == [1, 2]


def test_a_file_that_changes_after_the_safety_checkpoint_is_saved_first(project, monkeypatch):
    project.ckpt("save", "a")
    saved, original = project.snapshot(), Applier.run
    sh(project, "echo early > README.md; rm src/util.py")

    def overtaken(*arguments):
        sh(project, "echo late > README.md; echo late > src/util.py")
        return original(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Applier, "run", overtaken)
        project.ckpt("restore", "a")
    assert project.snapshot() == saved
    project.ckpt("undo")
    assert (project.read("README.md"), project.read("src/util.py")) == ("late\n", "late\n")


def test_keep_outside_keeps_edits_and_merges_shared_files(project):
    project.ckpt("save", "a")
    project.run("sed -i 's/^line 2$/theirs/' src/app.py; touch generated; echo theirs > README.md")
    sh(project, "sed -i 's/^line 19$/mine/' src/app.py; echo mine > notes; echo KEY=mine > .env")
    report = project.json("restore", "a", "--keep-outside")
    assert actions(report) == {"README.md": "modify", "generated": "delete", "src/app.py": "modify"}
    assert report["kept"] == [".env", "notes", "src/app.py"]
    assert project.git("diff", "-U0").split("\n")[5:] == ["-line 19", "+mine"]
    assert (project.read("notes"), project.read(".env")) == ("mine\n", "KEY=mine\n")


def test_keep_outside_leaves_an_overlapping_edit_as_a_gap(project):
    project.ckpt("save", "a")
    project.run("echo theirs > README.md; mkdir new; touch new/theirs")
    sh(project, "echo mine > README.md; touch new/mine")
    assert gaps(project.json("restore", "a", "--keep-outside", status=3)) == [("conflict", "README.md")]
    assert (project.read("README.md"), os.listdir(project / "new")) == ("mine\n", ["mine"])


def test_keep_outside_keeps_an_empty_directory_and_a_deletion(project):
    project.ckpt("save", "a")
    sh(project, "mkdir mine; rm README.md")
    wanted = project.snapshot()
    project.run("touch mine/theirs; mkdir theirs")
    project.ckpt("restore", "a", "--keep-outside")
    assert project.snapshot() == wanted


@pytest.mark.parametrize("setting", ["watch = ['*.db']", "skip = ['*.db']", "watch = ['*-wal']"])
def test_half_a_database_is_never_restored(project, setting):
    project.configure(f"scope.{setting}")
    _insert_and_die(project, 1)
    project.ckpt("save", "a")
    assert _rows(project) == [1]  # which moves the log into the database
    _insert_and_die(project, 2)
    before = project.snapshot()
    assert "database" in dict(gaps(project.json("restore", "a", status=3)))
    assert project.snapshot() == before


def test_keep_outside_does_not_bring_back_a_directory_that_was_removed_outside(project):
    project.ckpt("save", "a")
    sh(project, "rm -r src")
    wanted = project.snapshot()
    project.run("touch theirs")
    project.ckpt("restore", "a", "--keep-outside")
    assert project.snapshot() == wanted


@pytest.mark.parametrize("seed", range(4))
def test_any_commands_are_undone_and_redone_in_turn(project, monkeypatch, seed):
    rng, states = random.Random(seed), [project.snapshot()]

    def command(*_, **__):
        _mutate(project, rng)
        project.write("count", str(len(states)))
        return api.Exit(0)

    monkeypatch.setattr("git_ckpt.cli.child.in_foreground", command)
    for _ in range(4):
        project.ckpt("run", "--", "mutate")
        states.append(project.snapshot())
    for verb, expected in [*(("undo", each) for each in states[-2::-1]), *(("redo", each) for each in states[1:])]:
        project.ckpt(verb)
        assert project.snapshot() == expected


@pytest.mark.parametrize("flag", ["--skip-worktree", "--assume-unchanged"])
def test_an_intent_to_add_comes_back_with_its_flag(project, flag):
    sh(project, f"echo new > new; git add -N new; git update-index {flag} new")
    before = project.git("ls-files", "-v", "--stage"), project.git("write-tree")
    project.ckpt("save", "flagged")
    project.git("update-index", "--force-remove", "new")
    project.ckpt("restore", "flagged")
    assert (project.git("ls-files", "-v", "--stage"), project.git("write-tree")) == before
