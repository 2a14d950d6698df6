"""Runs installers, and reads what pyproject.toml asks of them."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import tomli
from packaging.requirements import Requirement

CHECKOUT = Path(__file__).parents[2]
PYPROJECT = tomli.loads((CHECKOUT / "pyproject.toml").read_text())
OLDEST_PYTHON = PYPROJECT["project"]["requires-python"].removeprefix(">=")
# Installers need the machine's own settings to reach their index. What they install does not get them.
MACHINE = dict(os.environ)


def install(*words, **variables):
    done = subprocess.run(words, env={**MACHINE, **variables}, cwd="/", capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def uv(*words, **variables):
    return install(sys.executable, "-m", "uv", *words, **variables)


def python(version):
    pythons = MACHINE.get("GIT_CKPT_TEST_PYTHONS", "").split(os.pathsep)
    found = [each for each in pythons if each.endswith(f"python{version}")]
    return found[0] if found else pytest.skip(f"needs Python {version} in GIT_CKPT_TEST_PYTHONS")


def path_with(installation, git):
    return {"PATH": os.pathsep.join([str(installation / "bin"), os.path.dirname(git), os.defpath])}


def lower_bounds(requirements):
    """The lowest allowed version of each requirement that applies to the oldest Python on this system."""
    bounds = {}
    for requirement in map(Requirement, requirements):
        if not requirement.marker or requirement.marker.evaluate({"python_version": OLDEST_PYTHON}):
            (bounds[requirement.name],) = [each.version for each in requirement.specifier if each.operator == ">="]
    return bounds
