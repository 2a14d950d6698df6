"""Commands that only read, as in an agent's sandbox: `.git` is read-only, and the daemon is out of reach."""

import fcntl
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from hook_client import Session
from support import Project, snapshot

from git_ckpt.platform import seccomp

READING = [
    "status",
    "log",
    "log -- src/app.py",
    "log -p -S second",
    "log -p -S recorded",
    "log --stat",
    "list",
    "show",
    "show 3",
    "show 3^",
    "show start:.env",
    "diff",
    "diff start 3",
    "blame src/app.py",
    "blame src/new.py",
    "revert 3 --list-hunks",
    "scope",
    "effects",
    "task list",
    "task resume handoff",
    "approve --list",
    "trust --show",
]
DRY_RUNS = ["undo --dry-run 3", "restore --dry-run start", "revert --dry-run 3", "fsck --dry-run", "gc --dry-run"]
WRITING = ["save", "undo 3", "restore start", "drop start", "gc", "run -- touch new", "task close handoff", "disable"]

# Runs each command in a fork of one process, which is quicker than starting the sandbox and Python for each.
_DRIVER = """
import json, sys
from forked import ForkedProject
done = {line: ForkedProject(".").ckpt(*line.split(), status=None) for line in sys.argv[1:]}
print(json.dumps({line: [each.returncode, each.stdout, each.stderr] for line, each in done.items()}))
"""


@pytest.fixture
def sandbox(needs, tmp_path):
    """Like Codex's: it also denies Unix sockets, and hides other processes."""
    rules = tmp_path / "seccomp"
    rules.write_bytes(seccomp.program(seccomp.this_machine()))

    def words(project):
        git_dir = str(project / ".git")
        return [
            *("sh", "-c", 'exec "$@" 9<"$0"', str(rules), needs("bwrap"), "--seccomp", "9"),
            *("--dev-bind", "/", "/", "--ro-bind", git_dir, git_dir, "--unshare-pid", "--proc", "/proc"),
        ]

    return words


def run_all(project, lines, prefix=()):
    tests = str(Path(__file__).parents[1])
    done = project.call(*prefix, sys.executable, "-c", _DRIVER, *lines, env={"PYTHONPATH": tests})
    return json.loads(done.stdout)


def history(project):
    project.ckpt("save", "start")
    project.ckpt("task", "save", "handoff", "--goal", "carry on")
    project.run("echo edited >> src/app.py; echo KEY=second > .env")


def with_unrecorded_work(project):
    project.write("src/new.py", "not recorded yet\n")
    project.write("node_modules/large.bin", os.urandom(5 << 20))
    project.git("add", "src/new.py")


def test_every_reader_and_dry_run_works_and_sees_the_workspace_as_it_is(project, sandbox, tmp_path):
    history(project)
    with_unrecorded_work(project)
    (scratch := tmp_path / "tmp").mkdir()
    results = run_all(project, READING + DRY_RUNS, [*sandbox(project), "env", f"TMPDIR={scratch}"])
    assert {line: stderr for line, (status, _, stderr) in results.items() if status} == {}, results
    assert "+not recorded yet" in results["diff"][1] and "+edited" in results["show 3"][1]
    assert "src/new.py" in results["status"][1] and "src/new.py" in results["restore --dry-run start"][1]
    assert "not recorded yet" in results["blame src/new.py"][1] and "+edited" in results["revert 3 --list-hunks"][1]
    assert "+KEY=second" in results["log -p -S second"][1]
    assert list(scratch.iterdir()) == []


def test_a_writer_says_what_blocks_it_and_changes_nothing(project, sandbox):
    history(project)
    before = project.snapshot()
    for line, (status, _, stderr) in run_all(project, WRITING, sandbox(project)).items():
        assert status == 1 and "Read-only file system" in stderr and "outside the sandbox" in stderr, (line, stderr)
    assert project.snapshot() == before


def test_what_only_the_daemons_log_and_the_vault_hold_is_read(project, sandbox):
    project.ckpt("enable")
    Session(project).type("echo typed >> src/app.py")
    results = run_all(project, ["log", "show 1", "show 1^", "show latest"], sandbox(project))
    assert {line: stderr for line, (status, _, stderr) in results.items() if status} == {}, results
    assert "echo typed" in results["log"][1] and "+typed" in results["show 1"][1]


def test_a_repository_with_no_store_and_a_new_worktree_have_an_empty_log(project, sandbox, tmp_path):
    project.git("worktree", "add", "--quiet", str(tmp_path / "linked"))
    for where in (project, Project(tmp_path / "linked")):
        results = run_all(where, ["log --json", "status", "scope"], sandbox(project))
        assert [status for status, _, _ in results.values()] == [0, 0, 0], results
        assert json.loads(results["log --json"][1]) == []


def test_following_sees_what_is_written_outside_the_sandbox(project, sandbox):
    project.ckpt("save", "first")
    words = [*sandbox(project), "--die-with-parent", "git-ckpt", "log", "--follow"]
    with subprocess.Popen(words, cwd=project.root, stdout=subprocess.PIPE, text=True) as follower:
        try:
            assert any("first" in line for line in follower.stdout)
            project.ckpt("save", "second")
            assert any("second" in line for line in follower.stdout)
        finally:
            follower.kill()


def test_readers_do_not_wait_for_any_lock(project):
    history(project)
    with_unrecorded_work(project)
    names = ("lock", "repository-lock", "write-lock")
    locks = [os.open(project / ".git/ckpt" / name, os.O_RDWR) for name in names]
    try:
        for lock in locks:
            fcntl.flock(lock, fcntl.LOCK_EX)
        stored = snapshot(project / ".git/ckpt/vault")
        printed = {line: project.ckpt(*line.split()).stdout for line in READING}
    finally:
        for lock in locks:
            os.close(lock)
    assert "+not recorded yet" in printed["diff"] and "src/new.py" in printed["status"]
    assert snapshot(project / ".git/ckpt/vault") == stored
