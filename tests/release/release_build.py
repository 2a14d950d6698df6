"""Installs the release from this repository's history into a virtual environment."""

import os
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


def install(source, venv):
    """Installs a source directory, in place of any git ckpt that is there."""
    _run(sys.executable, "-m", "uv", "pip", "install", "--python", venv, "--reinstall-package", "git-ckpt", source)


def install_release(directory):
    """Returns the environment, which it makes in `directory`."""
    archive, source, venv = directory / "release.tar", directory / "release", directory / "venv"
    source.mkdir()
    _run("git", "-C", CHECKOUT, "archive", "--output", archive, RELEASE)
    _run("tar", "-xf", archive, "-C", source)
    _run(sys.executable, "-m", "venv", "--without-pip", venv)
    install(source, venv)
    return venv
