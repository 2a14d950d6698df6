"""Runs a command with one of its file system calls going wrong. native/faults.c says how."""

import fcntl
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
from support import Project


class Point(NamedTuple):
    number: int
    who: str
    call: str
    path: str


def build(directory):
    if sys.platform != "linux":
        pytest.skip("needs Linux, for LD_PRELOAD")
    library, source = directory / "faults.so", Path(__file__).parent / "native/faults.c"
    warnings = ["-Wall", "-Wextra", "-Werror"]
    subprocess.run(["cc", "-shared", "-fPIC", "-O1", *warnings, source, "-o", library, "-ldl"], check=True)
    return library


def copy_of(project, directory):
    if directory.exists():
        subprocess.run(["chmod", "-R", "u+w", directory], check=True)
        shutil.rmtree(directory)
    subprocess.run(["cp", "-a", project.root, directory], check=True)
    return Project(directory)


def run(library, project, words, fault="none", at=0, on="", script="", cwd=""):
    """Returns how the command ended, and each call that it made. No process of it is left by then."""
    state, log = project.root.with_suffix(".state"), project.root.with_suffix(".log")
    state.write_bytes(bytes(64))
    log.write_bytes(b"")
    settings = {
        "FAULT_ROOT": project.root,
        "FAULT_STATE": state,
        "FAULT_LOG": log,
        "FAULT": fault,
        "FAULT_AT": at,
        "FAULT_ON": on,
        "FAULT_SCRIPT": script,
    }
    env = {"LD_PRELOAD": str(library), **{name: str(value) for name, value in settings.items()}}
    done = project.call("git-ckpt", *words, env=env, cwd=cwd, status=None)
    with state.open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
    rows = (line.split(" ", 3) for line in os.fsdecode(log.read_bytes()).splitlines())
    return done, sorted(Point(int(number), *rest) for number, *rest in rows)
