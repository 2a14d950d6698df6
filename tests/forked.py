"""The real command line in a fork of the test's process: no start-up time, and room to inject or to change user."""

import gc
import os
import pkgutil
import signal
import subprocess
import sys
import tempfile
import traceback
from functools import cache
from importlib import import_module

from support import Project, snapshot

import git_ckpt

# What the commands import only when they need it. Another user may be unable to read this Python's files.
_LAZY = (
    "concurrent.futures.thread",
    "difflib",
    "dulwich.objects",
    "dulwich.pack",
    "encodings.latin_1",
    "encodings.utf_8_sig",
    "tomli",
)


@cache
def import_all():
    ours = [each.name for each in pkgutil.walk_packages(git_ckpt.__path__, "git_ckpt.")]
    left_out = ("__main__", ".cli.browse.", ".mcp.", ".tree_watch.")  # the last has modules for one system only
    for name in (*_LAZY, *(name for name in ours if not any(part in name for part in left_out))):
        import_module(name)
    import_module("git_ckpt.effects.rulebook").built_in()
    gc.freeze()


def in_fork(function, directory, env=None):
    """Calls a function in a child process. What it returns is the exit status."""
    import_all()
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        if (pid := os.fork()) == 0:
            gc.disable()  # a collection would copy every page of the parent's
            status = 70
            try:
                for target, fd in enumerate((os.open(os.devnull, os.O_RDONLY), stdout.fileno(), stderr.fileno())):
                    os.dup2(fd, target)
                sys.stdout, sys.stderr = (os.fdopen(fd, "w", 1, closefd=False) for fd in (1, 2))
                signal.alarm(120)
                os.chdir(directory)
                os.environ.update({"PWD": str(directory), **(env or {})})
                status = function() or 0
            except BaseException:
                os.write(2, os.fsencode(traceback.format_exc()))
            finally:
                os._exit(status)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        stdout.seek(0)
        stderr.seek(0)
        return subprocess.CompletedProcess(function, status, os.fsdecode(stdout.read()), os.fsdecode(stderr.read()))


def around(owner, name, *, before=None, after=None):
    """For `prepare`: does something at a fixed point, namely whenever `owner.name` is called."""

    def prepare():
        original = getattr(owner, name)

        def wrapper(*arguments, **options):
            if before:
                before()
            result = original(*arguments, **options)
            if after:
                after()
            return result

        setattr(owner, name, wrapper)

    return prepare


def run_command(words, directory, env, prepare):
    """Each of `prepare` is called in the child first."""

    def command():
        for step in prepare:
            step()
        try:
            return import_module("git_ckpt.cli.main").main(list(map(str, words)))
        except SystemExit as exit:  # after -h
            return exit.code

    return in_fork(command, directory, env)


class ForkedProject(Project):
    may_fork = True
    ckpt = Project.ckpt  # also where inprocess.py has replaced that


def gaps_of(report):
    return [(gap["kind"], gap["path"]) for gap in report["gaps"]]


def changes_of(report):
    return {change["path"]: change["action"] for change in report["changes"]}


def round_trip(project, change, name="before", **options):
    """Saves, changes, and goes back and forth. Returns the first restore's report."""
    before = project.state()
    project.ckpt("save", name, **options)
    project.sh(change)
    after = project.state()
    assert after != before
    report = project.json("restore", name, **options)
    assert project.state() == before
    project.ckpt("undo", **options)
    assert project.state() == after
    return report


def gits_own(project):
    """The git directory, less what is ours: objects, our refs and our store, and two lines of config."""
    found = snapshot(project / ".git", times=True)
    return {
        path: item for path, item in found.items() if not ("ckpt" in path or path.startswith(("objects", "config")))
    }
