"""Runs the real command line inside the test's process: a third of the cost, and open to injected races."""

import os
import subprocess
import tempfile

import pytest
from support import Project

from git_ckpt.cli.main import main


def _ckpt(project, *words, status=0, cwd=""):
    words, start, kept = [*map(str, words)], os.getcwd(), {fd: os.dup(fd) for fd in (1, 2)}
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        try:
            os.chdir(project.root / cwd)
            os.dup2(out.fileno(), 1)
            os.dup2(err.fileno(), 2)
            code = main(words)
        finally:
            os.chdir(start)
            for fd, original in kept.items():
                os.dup2(original, fd)
                os.close(original)
        out.seek(0)
        err.seek(0)
        done = subprocess.CompletedProcess(words, code, os.fsdecode(out.read()), os.fsdecode(err.read()))
    assert status in (None, code), f"{words} exited {code}\n{done.stdout}{done.stderr}"
    return done


@pytest.fixture(autouse=True)
def in_process(monkeypatch):
    """Import this into a test file to have `Project.ckpt` run so. `call("git", "ckpt", ...)` is still a process."""
    monkeypatch.setattr(Project, "ckpt", _ckpt)


def sh(project, script):
    """A change that nothing records."""
    return project.call("sh", "-ec", script).stdout


def tiers(project, *paths, checkpoint=()):
    return {each["path"]: each["tier"] for each in project.json("scope", *checkpoint, "--", *paths)["paths"]}


def actions(report):
    return {change["path"]: change["action"] for change in report["changes"]}


def gaps(report):
    return [(gap["kind"], gap["path"]) for gap in report["gaps"]]


def all_objects(project):
    return project.git("cat-file", "--batch-all-objects", "--batch")


def git_state(project):
    """HEAD, its branch, and every entry of the index with its flags."""
    return sh(project, "git rev-parse -q --verify HEAD || :; cat .git/HEAD; git ls-files -v --stage; git status -s")
