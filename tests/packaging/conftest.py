"""The package is built once for all the tests that install it."""

import shutil

import pytest
from installing import CHECKOUT, OLDEST_PYTHON, PYPROJECT, install, lower_bounds, python, uv


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    """A repository of the checkout as it is now, and the sdist and wheel that the oldest allowed tools make of it."""
    directory = tmp_path_factory.mktemp("built")
    source = directory / "source"
    junk = shutil.ignore_patterns(
        ".*", "__pycache__", "*.egg-info", "*.so", "build", "dist", "node_modules", "git-ckpt-observe", "git-ckpt-hook"
    )
    shutil.copytree(CHECKOUT, source, symlinks=True, ignore=junk)
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgSign=false")
    for command in (("init", "--quiet"), ("add", "."), (*identity, "commit", "--quiet", "--no-verify", "-m", "all")):
        install("git", "-C", source, *command)

    tools, pins = lower_bounds(PYPROJECT["build-system"]["requires"]), directory / "pins.txt"
    pins.write_text("".join(f"{name}=={version}\n" for name, version in tools.items()))
    # The wheel is made from the sdist.
    uv("build", "--python", python(OLDEST_PYTHON), "--build-constraints", pins, "--out-dir", directory, source)
    return {
        "source": source,
        "url": f"git+file://{source}",
        "sdist": next(directory.glob("*.tar.gz")),
        "wheel": next(directory.glob("*.whl")),
    }
