"""Builds and installs the release, from this repository's history, and today's code."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

RELEASE = "1f06ae5bd289fd0ec0622c8e55e45ab691214015"
CHECKOUT = Path(__file__).resolve().parents[2]
# Installers need the machine's own settings to reach their index. What they install does not get them.
_MACHINE = dict(os.environ)


def _run(*words):
    done = subprocess.run(words, env=_MACHINE, cwd="/", capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def history_has_release():
    words = ["git", "-C", CHECKOUT, "cat-file", "-e", f"{RELEASE}^{{commit}}"]
    return subprocess.run(words, env=_MACHINE, capture_output=True).returncode == 0


def _wheel(source):
    _run(sys.executable, "-m", "uv", "build", "--wheel", "--python", sys.executable, source)
    return next(source.glob("dist/*.whl"))


def wheel_of_release(directory):
    archive, source = directory / "release.tar", directory / "release"
    source.mkdir()
    _run("git", "-C", CHECKOUT, "archive", "--output", archive, RELEASE)
    _run("tar", "-xf", archive, "-C", source)
    return _wheel(source)


def wheel_of_checkout(directory):
    junk = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "*.so", "build", "dist", "git-ckpt-hook")
    return _wheel(shutil.copytree(CHECKOUT, directory / "checkout", symlinks=True, ignore=junk))


def install(wheel, venv):
    """Makes the virtual environment if need be, and replaces any git ckpt that is in it."""
    if not venv.exists():
        _run(sys.executable, "-m", "venv", "--without-pip", venv)
    _run(sys.executable, "-m", "uv", "pip", "install", "--python", venv, "--reinstall-package", "git-ckpt", wheel)
