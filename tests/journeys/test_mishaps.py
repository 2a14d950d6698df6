"""The ways in which checkpoint tools have lost people's work, restored it wrongly or disturbed their repository."""

import errno
import os
import shutil
import signal
import sqlite3
import subprocess
from contextlib import closing

import pytest
from blake3 import blake3
from forked import ForkedProject, around, changes_of, gaps_of, gits_own, in_fork, round_trip
from hook_client import Session
from support import snapshot

from git_ckpt.capture import recording
from git_ckpt.capture.contents import Contents
from git_ckpt.capture.publish import publish
from git_ckpt.git.objects import ObjectWriter
from git_ckpt.git.refs import Refs
from git_ckpt.git.repository import discover
from git_ckpt.journal.entries import CommandEntry
from git_ckpt.restore.apply import Applier
from git_ckpt.store.vault import Vault
from git_ckpt.workspace import Workspace


@pytest.fixture
def empty(tmp_path):
    return ForkedProject.create(tmp_path / "project")


def die():
    os.kill(os.getpid(), signal.SIGKILL)


# Lost work


@pytest.mark.parametrize("place", ["out", "build", "node_modules/out", "src/deep/er"])
def test_new_output_goes_is_listed_and_comes_back(project, place):
    report = round_trip(project, f"mkdir -p {place}; for n in $(seq 30); do echo result $n > {place}/$n.csv; done")
    assert changes_of(report) == {f"{place}/{number}.csv": "delete" for number in range(1, 31)}


def test_large_new_output_comes_back(project):
    round_trip(project, "head -c 9000000 /dev/urandom > model.bin")


@pytest.mark.parametrize("rules", [".gitignore", "data/.gitignore", ".git/info/exclude", "$HOME/.config/git/ignore"])
def test_data_under_an_uncommitted_ignore_rule_survives(project, rules):
    round_trip(
        project,
        f"mkdir -p data/raw $HOME/.config/git; printf 'data/\\n*.csv\\n' >> {rules}; echo rows > data/raw/a.csv",
    )
    assert "rows\n" not in project.objects()


def test_losing_an_ignore_rule_neither_deletes_nor_publishes_what_it_hid(project):
    report = round_trip(project, "rm .gitignore")
    assert changes_of(report) == {".gitignore": "create"}
    project.ckpt("save")
    assert "first-secret" not in project.objects()


@pytest.mark.parametrize("setting", ["skip", "watch"])
def test_what_a_checkpoint_left_out_is_not_taken_for_absent(project, setting):
    project.write("data/a.csv", "rows\n")
    project.write(".ckpt.toml", f'[scope]\n{setting} = ["data/"]\n')
    project.ckpt("save", "before")
    project.sh("rm .ckpt.toml; echo more >> data/a.csv")
    report = project.json("restore", "before", status=0 if setting == "skip" else 3)
    assert project.read("data/a.csv") == "rows\nmore\n"
    assert gaps_of(report) == ([] if setting == "skip" else [("watched", "data/a.csv")])


def test_ignored_files_keep_content_and_mtime(project):
    project.write("build/app.o", "object")
    project.sh("touch -d '2020-01-02 03:04:05.678' .env build/app.o")
    before = project.snapshot(times=True)
    project.ckpt("save", "before")
    project.write("src/app.py", "edited\n")
    assert changes_of(project.json("restore", "before")) == {"src/app.py": "modify"}
    after = project.snapshot(times=True)
    assert [path for path in before if before[path] != after[path]] == ["src/app.py"]

    project.sh("rm -r .env build")
    project.ckpt("restore", "before")
    assert project.snapshot(times=True) == after


def test_later_commits_stay_and_the_moved_head_is_reported(project):
    start, files = project.git("rev-parse", "HEAD"), project.snapshot()
    project.ckpt("save", "before")
    for number in range(3):
        project.write("README.md", f"version {number}\n")
        tip = project.commit()
    index = project.index()
    assert "HEAD" in project.ckpt("restore", "before", "--dry-run").stdout
    assert "HEAD has moved" in project.ckpt("restore", "before", "--strict", status=1).stderr
    report = project.json("restore", "before")
    assert (report["head"]["then"], report["head"]["now"], report["verdict"]) == (start, tip, "exact")
    assert project.state() == (files, index, (tip, "refs/heads/main"))


def test_commits_that_head_leaves_outlive_a_gc(project):
    project.ckpt("save", "before")
    project.write("README.md", "committed\n")
    project.commit()
    after = project.state()
    project.ckpt("restore", "before", "--head")
    project.sh("git reflog expire --expire=now HEAD refs/heads/main; git gc -q --prune=now")
    project.ckpt("undo")
    assert project.state() == after


def test_both_halves_of_a_half_staged_file_come_back(project):
    project.sh("sed -i 's/^line 1$/staged/' src/app.py; git add src/app.py; sed -i 's/^line 20$/not/' src/app.py")
    halves = project.git("diff", "--cached"), project.git("diff")
    round_trip(project, "echo more >> src/app.py; echo new > new.py; git add -A; git rm -q README.md")
    project.git("gc", "--quiet", "--prune=now")
    project.ckpt("restore", "before")
    assert (project.git("diff", "--cached"), project.git("diff")) == halves


def test_an_idle_agent_sees_and_can_keep_or_recover_the_others_edits(project):
    project.ckpt("save", "before")
    mine, theirs = project.run("echo mine > src/app.py"), project.run("echo theirs > src/util.py")
    project.write("notes.md", "by hand\n")
    busy = project.snapshot()

    plan = project.json("restore", "before", "--dry-run")
    origins = {change["path"]: (change["sources"], change["entries"]) for change in plan["changes"]}
    assert origins["src/app.py"] == (["shell"], [mine["id"]])
    assert origins["src/util.py"] == (["shell"], [theirs["id"]])
    assert origins["notes.md"][0] == ["outside"]
    assert "echo theirs" in project.ckpt("restore", "before", "--dry-run").stdout
    assert project.snapshot() == busy

    safety = project.json("restore", "before")["safety"]
    project.ckpt("restore", safety, "--", "src/util.py")
    assert project.read("src/util.py") == "theirs\n"
    project.ckpt("restore", safety)
    assert changes_of(project.json("revert", mine["id"])) == {"src/app.py": "modify"}
    assert (project.read("src/util.py"), project.read("notes.md")) == ("theirs\n", "by hand\n")


def test_an_edit_made_during_a_restore_is_saved_before_it_is_replaced(project):
    project.ckpt("save", "before")
    project.write("README.md", "first\n")
    meanwhile = around(Applier, "run", before=lambda: project.write("README.md", "at the last moment\n"))
    project.ckpt("restore", "before", prepare=[meanwhile])
    assert project.read("README.md") == "# project\n"
    project.ckpt("undo")
    assert project.read("README.md") == "at the last moment\n"


def loose(project, name):
    oid = project.git("rev-parse", name)
    return project / f".git/objects/{oid[:2]}/{oid[2:]}"


def forget_blob(project, content):
    with closing(sqlite3.connect(project / ".git/ckpt/journal.db")) as db, db:
        assert db.execute("DELETE FROM blobs WHERE hash = ?", (blake3(content).digest(),)).rowcount == 1


def flip(project, content):
    (pack,) = (project / ".git/ckpt/vault/packs").iterdir()
    assert content in pack.read_bytes()
    pack.write_bytes(pack.read_bytes().replace(content, content.swapcase()))


def swap_blob(project):
    """A well-formed object under the wrong name, which git itself does not notice."""
    target = loose(project, "HEAD:src/app.py")
    target.unlink()
    shutil.copy(loose(project, "HEAD:README.md"), target)


def empty_blob(project):
    target = loose(project, "HEAD:src/app.py")
    target.unlink()
    target.touch()


DAMAGE = {
    "git blob missing": lambda project: loose(project, "HEAD:src/app.py").unlink(),
    "git blob empty": empty_blob,
    "git blob swapped": swap_blob,
    "staged blob missing": lambda project: loose(project, "refs/ckpt/saved/before^2:staged").unlink(),
    "index tree missing": lambda project: loose(project, "refs/ckpt/saved/before^2^{tree}").unlink(),
    "index subtree missing": lambda project: loose(project, "refs/ckpt/saved/before^2:src").unlink(),
    "commit missing": lambda project: loose(project, "refs/ckpt/saved/before").unlink(),
    "vault blob missing": lambda project: forget_blob(project, b"KEY=first-secret\n"),
    "vault blob corrupt": lambda project: flip(project, b"first-secret"),
    "manifest corrupt": lambda project: flip(project, b"index.js\0"),
    "chunk missing": lambda project: forget_blob(project, b"x" * 16384),
    "chunk corrupt": lambda project: flip(project, b"x" * 16384),
    "vault missing": lambda project: shutil.rmtree(project / ".git/ckpt/vault"),
}


def save_and_damage(project, damage):
    """Returns the state that was saved as `before`."""
    project.write("build/large", "x" * 5_000_000)
    project.sh("echo half > staged; git add staged; echo whole > staged")
    project.ckpt("save", "before")
    saved = project.state()
    project.sh("echo edited | tee README.md src/app.py .env new; git rm -qf staged; git add src; rm -r build node_m*")
    project.ckpt("save", "after")
    DAMAGE[damage](project)
    return saved


@pytest.mark.parametrize(
    "damage", ["git blob missing", "staged blob missing", "index tree missing", "index subtree missing"]
)
def test_the_spare_supplies_an_object_that_git_has_lost(project, damage):
    saved = save_and_damage(project, damage)
    project.ckpt("restore", "before")
    assert project.state() == saved
    assert project.git("show", ":staged") == "half"


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_checkpoint_is_refused_before_any_file_is_touched(project, damage):
    project.configure("[spare]\nenabled = false\n")
    save_and_damage(project, damage)
    before = project.snapshot(times=True), project.index()
    for options in (["--dry-run"], []):
        assert project.ckpt("restore", "before", *options, status=1).stderr.startswith("error: ")
        assert (project.snapshot(times=True), project.index()) == before
    assert "interrupted" not in project.ckpt("list", status=None).stderr


CUTS = {
    "reading": around(Contents, "store", after=die),
    "before the journal commits": around(Vault, "flush", after=die),
    "writing git objects": around(ObjectWriter, "finish", before=die),
    "before the ref": around(Refs, "update", before=die),
}


@pytest.mark.parametrize("cut", CUTS)
def test_a_first_save_that_is_cut_short_is_no_checkpoint(project, cut):
    for number in range(300):
        project.write(f"many/{number}", str(number))
    project.ckpt("save", "first", prepare=[CUTS[cut]], status=-signal.SIGKILL)
    project.write("README.md", "edited\n")
    before = project.state()
    assert "unknown checkpoint" in project.ckpt("restore", "first", status=1).stderr
    assert (project.json("list"), project.state()) == ([], before)
    round_trip(project, "rm -r many", "first")
    project.assert_sound()


@pytest.mark.parametrize("way_out", ["--continue", "--abort"])
@pytest.mark.parametrize("code", [errno.EROFS, errno.EACCES], ids=errno.errorcode.get)
def test_a_restore_that_stops_halfway_ends_in_one_whole_state(project, way_out, code):
    before = project.state()
    project.ckpt("save", "before")
    project.sh("echo edited | tee .env README.md src/app.py src/new.py; git add -A; rm -r node_modules")
    after, steps = project.state(), iter(range(99))

    def refuse():
        if next(steps) == 3:
            raise OSError(code, os.strerror(code))

    stopped = project.ckpt("restore", "before", prepare=[around(Applier, "_step", before=refuse)], status=1)
    assert "--continue" in stopped.stderr and "--abort" in stopped.stderr
    assert project.state() not in (before, after)
    project.ckpt("restore", way_out)
    assert project.state() == (before if way_out == "--continue" else after)


@pytest.mark.parametrize("path", ["data.bin", "data/part.bin", "build/data.bin"])
def test_gigabytes_over_the_budget_are_named_never_read_and_survive(project, path):
    project.ckpt("save", "without")
    os.truncate(project.write(path, "header"), 300 << 30)  # sparse: reading it would outlast the test
    (left_out,) = project.json("save", "with")["not_stored"]
    assert path.startswith(left_out["path"])
    assert (left_out["bytes"], left_out["reason"]) == (300 << 30, "larger than scope.max_size")
    assert "300 GiB" in project.ckpt("save").stdout

    project.write("README.md", "edited\n")
    project.ckpt("restore", "with")
    assert gaps_of(project.json("restore", "without", status=3)) == [("watched", path.partition("/")[0])]
    assert ((project / path).stat().st_size, project.read("README.md")) == (300 << 30, "# project\n")


def test_many_small_untracked_files_over_the_budget_are_left_out_too(project):
    project.configure('[scope]\nmax_size = "1 MiB"\n')
    project.ckpt("save", "without")
    for number in range(30):
        project.write(f"data/{number}.csv", f"{number:100000}")
    project.write("src/new.py", "source\n")
    saved = project.json("save", "with")
    assert [(each["path"], each["files"]) for each in saved["not_stored"]] == [("data", 30)]
    assert len(project.objects()) < 100_000
    assert project.git("show", f"{saved['ref']}:src/new.py") == "source"
    assert gaps_of(project.json("restore", "without", status=3)) == [("watched", "data")]
    assert len(os.listdir(project / "data")) == 30

    project.git("add", "data")
    assert project.json("save")["not_stored"] == []


def test_a_heap_of_untracked_files_in_a_tracked_directory_stays_out_of_git(project):
    project.configure('[scope]\nmax_size = "1 MiB"\n')
    round_trip(
        project, "for n in $(seq 30); do mkdir src/$n; printf %100000d $n > src/$n/a; done; echo x >> src/app.py"
    )
    assert len(project.objects()) < 100_000


@pytest.mark.parametrize("place", ["../throwaway", "inside/throwaway"])
def test_undo_considers_only_this_worktrees_entries(project, place):
    project.git("worktree", "add", "--quiet", place)
    other = ForkedProject(project / place)
    theirs = other.run("echo theirs > README.md")
    other.ckpt("save", "theirs")
    for refused in (["restore", "latest"], ["undo"], ["restore", "theirs"], ["restore", theirs["id"]]):
        project.ckpt(*refused, status=1)

    mine = project.run("echo mine > src/app.py")
    other.run("echo again > README.md")
    report = project.json("undo")
    assert (report["taken_back"], changes_of(report)) == ([mine["id"]], {"src/app.py": "modify"})
    assert (project.read("README.md"), other.read("README.md")) == ("# project\n", "again\n")
    assert theirs["id"] not in [entry["id"] for entry in project.json("log")]


# Wrong restores


def stats(project):
    paths = [project.root, project / ".git/index", *(project / path for path in project.snapshot())]
    return {path: (each.st_ino, each.st_mtime_ns, each.st_ctime_ns) for path in paths for each in [path.lstat()]}


@pytest.mark.parametrize(
    "meanwhile",
    [":", "touch .env README.md", "cp -r src copy; rm -r src; mv copy src", "rm .git/ckpt/table", "git add -u"],
)
def test_restoring_what_is_there_writes_nothing(project, meanwhile):
    project.sh("ln -s README.md link; mkdir empty")
    project.ckpt("save", "before")
    project.sh(meanwhile)
    before = stats(project)
    assert project.json("restore", "before")["changes"] == []
    assert stats(project) == before


NAMES = [
    *("漢字.txt", "caf\u00e9", "cafe\u0301", "new\nline", "tab\t", "\udcff\udcfe", "\x1b[31m", " lead", "trail "),
    *('"quoted"', "back\\slash", "-rf", ":(top)x", "*", "[a]", "#x", "!x", "README.MD", "n" * 255, "git~1", ".GIT"),
]


@pytest.mark.linux("file names that are not UTF-8")
@pytest.mark.parametrize("setting", ["core.quotePath=true", "core.quotePath=false", "LC_ALL=C"])
def test_odd_names_come_back_byte_for_byte(project, setting, monkeypatch):
    key, _, value = setting.partition("=")
    monkeypatch.setenv(key, value) if key == "LC_ALL" else project.git("config", key, value)
    paths = [f"{directory}/{name}" for directory in ("tracked", "untracked", "build", "é\n\udc80") for name in NAMES]
    for path in paths:
        project.write(path, f"first {path}")
    project.git("add", "--ignore-errors", "tracked", status=None)
    before = project.state()
    project.call("git", "ckpt", "save", "before")
    for path in paths:
        project.write(path, "second")
    project.git("add", "--ignore-errors", "--all", status=None)
    assert changes_of(project.json("restore", "before", "--dry-run")) == dict.fromkeys(paths, "modify")
    assert project.ckpt("diff", "before").stdout.count("\n+second") == len(paths)
    assert "\x1b" not in project.call("git", "ckpt", "restore", "before").stdout
    assert project.state() == before
    project.assert_sound()


@pytest.mark.parametrize("name", [".gitmodules", ".gitattributes", ".gitignore", ".mailmap"])
def test_paths_that_fsck_rejects_stay_out_of_git(project, name):
    round_trip(project, f"mkdir -p one/{name} two; touch one/{name}/file; ln -s nowhere two/{name}")
    project.assert_sound()


SHAPES = {
    "file": "echo file > {}",
    "directory": "mkdir -p {0}/sub; echo inside > {0}/sub/file",
    "empty": "mkdir {}",
    "link": "ln -s $HOME/outside {}",
    "dangling": "ln -s nowhere {}",
}


@pytest.mark.parametrize(("path", "staging"), [("thing", ":"), ("thing", "git add -A"), ("node_modules/thing", ":")])
def test_every_swap_of_type_diffs_and_restores_both_ways(project, home, path, staging):
    (home / "outside/sub").mkdir(parents=True)
    states, outside = {}, snapshot(home / "outside")
    for shape, script in SHAPES.items():
        project.sh(f"rm -rf {path}; {script.format(path)}; {staging}")
        project.ckpt("save", shape)
        states[shape] = project.state()
    lines = {"file": "file", "directory": "inside", "link": f"{home}/outside", "dangling": "nowhere"}
    now, shapes = "dangling", list(SHAPES)
    for stride in range(1, 5):  # with five shapes, these walks take each ordered pair once
        for _ in shapes:
            then, now = now, shapes[(shapes.index(now) + stride) % 5]
            patch = project.ckpt("diff", then, now).stdout.splitlines()
            assert all(sign + lines[shape] in patch for sign, shape in (("-", then), ("+", now)) if shape in lines)
            project.ckpt("restore", now)
            assert project.state() == states[now]
    assert snapshot(home / "outside") == outside


def test_an_edit_inside_a_submodule_is_reverted(project, tmp_path):
    ForkedProject.create(tmp_path / "library").populate()
    project.git("-c", "protocol.file.allow=always", "submodule", "--quiet", "add", "../library", "library")
    project.commit()
    report = round_trip(project, "cd library; echo edited > src/app.py; echo new > new.py; rm README.md")
    assert changes_of(report) == {
        "library/src/app.py": "modify",
        "library/new.py": "delete",
        "library/README.md": "create",
    }


def test_without_file_mode_a_checkpoint_shows_no_false_mode_changes(project):
    project.write("tool.sh", "exit\n", 0o755)
    project.commit()
    project.sh("git config core.fileMode false; chmod 777 README.md src/*; chmod 644 tool.sh")
    assert project.git("diff", "--raw", "HEAD", project.json("save")["ref"]) == ""
    round_trip(project, "echo edited | tee README.md tool.sh; chmod 600 src/app.py")
    assert "mode" not in project.git("diff", "HEAD", project.json("save")["ref"])


def test_without_symlinks_a_checkpoint_shows_no_false_type_changes(project):
    project.sh("ln -s README.md link; git add link; git commit -qm link")
    project.sh("git config core.symlinks false; rm link; git checkout -q link")
    assert project.git("diff", "--raw", "HEAD", project.json("save")["ref"]) == ""
    round_trip(project, "rm link")


# A disturbed repository


@pytest.mark.parametrize("cut", CUTS)
def test_a_killed_save_leaves_a_nested_repository_working(project, cut):
    nested = ForkedProject.create(project / "vendor/nested").populate()
    before = snapshot(nested / ".git", times=True), gits_own(project)
    project.ckpt("save", prepare=[CUTS[cut]], status=-signal.SIGKILL)
    assert (snapshot(nested / ".git", times=True), gits_own(project)) == before
    for each in (nested, project):
        each.git("commit", "--quiet", "--allow-empty", "-m", "still works")
        each.assert_sound()


def hooked(project, **options):
    """A shell session whose hooks wait however busy the machine is."""
    project.configure("[hooks]\ndeadline = 60\n")
    project.ckpt("enable")
    return Session(project, **options)


@pytest.mark.parametrize("daemon", ["1", "0"])
def test_a_hook_under_an_exported_git_dir_moves_nothing_in_either_repository(project, tmp_path, daemon):
    other = ForkedProject.create(tmp_path / "other").populate()
    other.commit("unlike the project")
    env = {"GIT_DIR": str(other / ".git"), "GIT_INDEX_FILE": str(other / ".git/index"), "GIT_CKPT_DAEMON": daemon}
    before = snapshot(other / ".git", times=True), gits_own(project)
    hooked(project, env=env).type("echo edited > README.md")
    project.ckpt("save", env=env)
    assert changes_of(project.json("undo", env=env)) == {"README.md": "modify"}
    assert (snapshot(other / ".git", times=True), gits_own(project)) == before


def test_no_signer_and_no_global_hook_runs(project, home):
    reject = f'#!/bin/sh\necho "$0" >> {home}/ran\nexit 1\n'
    for name in ("gpg", "pre-commit", "commit-msg", "post-commit", "reference-transaction", "post-index-change"):
        project.write(home / "hooks" / name, reject, 0o755)
    project.sh("echo staged > new; git add new")
    for key, value in (("commit.gpgSign", "true"), ("gpg.program", home / "hooks/gpg"), ("core.hooksPath", "~/hooks")):
        project.git("config", "--global", key, value)
    hooked(project).type("rm README.md")
    round_trip(project, "rm new")
    assert not (home / "ran").exists()


@pytest.mark.parametrize("commit", [":", "git commit -q --allow-empty -m start; git checkout -q --detach"])
def test_no_identity_no_commit_and_a_detached_head(empty, home, commit):
    empty.sh(f"{commit}; echo one > staged; git add staged; echo two > loose")
    (home / ".gitconfig").write_text("[user]\nuseConfigOnly = true\n")
    round_trip(empty, "git rm -qf staged; echo three > loose; git add loose")
    empty.assert_sound()


def test_a_first_commit_can_be_taken_back_and_made_again(empty):
    empty.write("file", "one\n")
    before = empty.state()
    empty.run("git add file; git commit -qm first")
    after = empty.state()
    empty.ckpt("undo")
    assert empty.state() == before
    empty.ckpt("redo")
    assert empty.state() == after


def test_saving_neither_takes_nor_waits_for_gits_locks(project):
    project.sh("echo staged > README.md; git stash -q; echo staged > new; git add new; touch src/*")
    for lock in ("index", "HEAD", "refs/heads/main", "refs/stash", "packed-refs"):
        project.write(f".git/{lock}.lock", "another command's")
    before = gits_own(project)
    project.ckpt("save", "before")
    hooked(project).type("echo edited > README.md")
    for command in (["diff", "before"], ["scope"], ["log"], ["undo"]):
        project.ckpt(*command)
    assert gits_own(project) == before


def test_a_first_save_works_while_gits_config_is_locked(project):
    project.write(".git/config.lock", "another command's")
    round_trip(project, "echo edited > README.md")
    (project / ".git/config.lock").unlink()
    project.run("echo again > README.md")
    assert project.git("config", "gc.refs/ckpt/*.reflogExpire") == "never"


def test_a_rebase_never_meets_a_lock_of_ours(project):
    project.sh("git checkout -qb side; for n in $(seq 25); do echo $n > f$n; git add f$n; git commit -qm $n; done")
    session = hooked(project)
    session.type("true")
    with subprocess.Popen(["git", "rebase", "-q", "--force-rebase", "--exec=true", "main"], cwd=project.root) as rebase:
        while rebase.poll() is None:
            session.type("true")
    assert (rebase.returncode, project.git("rev-list", "--count", "main..side")) == (0, "25")
    assert not any(entry["missed"] for entry in project.json("log"))
    project.assert_sound()


def test_after_a_purge_saved_checkpoints_restore_and_automatic_ones_are_gone(project):
    project.configure("[spare]\nenabled = false\n")
    project.sh("echo staged > README.md; git add -A; echo unstaged > README.md")
    before = project.state()
    project.ckpt("save", "before")
    purged = project.run("echo automatic > README.md; git add -A")
    project.run("git reset -q --hard")
    project.sh("git reflog expire --expire=now --all; git gc -q --prune=now")
    assert "is gone" in project.ckpt("restore", purged["id"], status=1).stderr
    assert [entry["id"] for entry in project.json("log") if entry["gone"]] == [purged["id"]]
    project.ckpt("restore", "before")
    assert project.state() == before
    round_trip(project, "echo automatic > README.md", "again")
    project.assert_sound()


def test_plain_gc_keeps_automatic_checkpoints_whatever_its_settings(project):
    entry = project.run("echo automatic > README.md")
    project.run("echo later > README.md")
    project.git("-c", "gc.reflogExpire=now", "-c", "gc.reflogExpireUnreachable=now", "gc", "--quiet", "--prune=now")
    project.ckpt("restore", entry["id"])
    assert project.read("README.md") == "automatic\n"


def test_saving_goes_on_after_all_our_refs_are_deleted_and_pruned(project):
    project.write("untracked", "only in checkpoints\n")
    project.ckpt("save", "old")
    project.sh(
        "git for-each-ref --format='delete %(refname)' refs/ckpt | git update-ref --stdin; git gc -q --prune=now"
    )
    round_trip(project, "rm untracked")
    project.assert_sound()


@pytest.mark.long
def test_a_thousand_automatic_checkpoints_flood_no_log_and_send_nothing_private(project, tmp_path):
    def work():
        with Workspace(discover(".")) as ws:
            with ws.store.transaction():
                for number in range(1000):
                    project.write("notes.txt", f"private draft {number}\n")
                    recording.moment(ws, CommandEntry(command="edit"), os.getpid())
            publish(ws.repo, ws.store, ws.journal)

    assert in_fork(work, project.root).stderr == ""
    assert len(project.git("rev-list", "--walk-reflogs", "refs/ckpt/auto").split()) == 1000
    assert project.git("rev-list", "--all", "--count") == "3"  # the commit, one checkpoint and its index
    assert project.git("for-each-ref", "--format=%(refname)").split() == ["refs/ckpt/auto", "refs/heads/main"]

    remote = ForkedProject.create(tmp_path / "remote", "--bare")
    for options in (["main"], ["--all"], ["--tags"], ["--follow-tags", "main"]):
        project.git("push", "--quiet", remote.root, *options)
    assert "private draft" not in remote.objects()
    project.git("push", "--quiet", "--mirror", remote.root)
    assert "first-secret" not in remote.objects()


@pytest.mark.parametrize("git_dir", [".git", ".dotfiles"])
def test_in_the_home_directory_the_store_never_captures_itself(home, git_dir):
    project, env = ForkedProject(home), {"GIT_DIR": str(home / git_dir), "GIT_WORK_TREE": str(home)}
    project.git("init", "--quiet", env=env)
    project.write(".profile", "first\n")
    assert "home directory" in project.ckpt("enable", status=1, env=env).stderr
    project.ckpt("save", "before", env=env)
    assert project.run("true", env=env)["paths"] == []
    assert [each["tier"] for each in project.json("scope", "--", f"{git_dir}/ckpt", env=env)["paths"]] == ["skipped"]
    project.write(".profile", "second\n")
    assert changes_of(project.json("restore", "before", env=env)) == {".profile": "modify"}
