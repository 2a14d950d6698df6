"""The observer's tests share a workspace, its neighbours, and a small static program."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from observing import Scene


@pytest.fixture
def scene(tmp_path):
    scene = Scene(tmp_path)
    yield scene
    scene.stop()


@pytest.fixture(scope="session")
def static(tmp_path_factory):
    program = tmp_path_factory.mktemp("observed") / "observed"
    source = Path(__file__).with_name("observed.c")
    subprocess.run(["cc", "-static", "-Wall", "-Wextra", "-Werror", source, "-o", program], check=True)
    return str(program)


@pytest.fixture
def privileged(scene, needs, monkeypatch):
    """A harmless program called `privileged`, which is setuid to another user."""
    program = scene.top / "bin/privileged"
    program.parent.mkdir()
    if os.geteuid() == 0:
        shutil.copy(needs("true"), program)
        os.chown(program, 65534, 65534)
        program.chmod(0o4755)
    else:
        program.symlink_to(needs("mount"))
    monkeypatch.setenv("PATH", f"{program.parent}:{os.environ['PATH']}")
    return program.resolve()
