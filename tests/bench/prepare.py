"""Build the benchmark's real inputs: DIR/linux, DIR/node and DIR/npm. An input that exists is kept."""

import argparse
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from sandbox import Failed, Sandbox, check

LINUX_TARBALL = Path("/usr/src/linux-source-6.1.tar.xz")
DEBIAN_BLOCK = "#\n# Debian packaging"
PACKAGE = {"name": "sample", "version": "1.0.0", "private": True, "dependencies": {"react-scripts": "5.0.1"}}
NETWORK_VARIABLES = {"http_proxy", "https_proxy", "no_proxy", "node_extra_ca_certs", "npm_config_registry"}


def commit_everything(box: Sandbox, *add_options: str) -> None:
    box.run("git", "init", "--quiet")
    # Loose objects are about to be packed, so compressing them would be wasted.
    box.run("git", "-c", "core.looseCompression=0", "add", "--all", *add_options)
    box.run("git", "commit", "--quiet", "--message", "Import")
    box.run("git", "repack", "-adq", "--window=0")


def build_linux(box: Sandbox) -> None:
    check(LINUX_TARBALL.exists(), f"{LINUX_TARBALL} is missing: install Debian's linux-source-6.1")
    box.run("tar", "--extract", "--no-same-owner", "--strip-components=1", "--file", LINUX_TARBALL)
    ignore = box.cwd / ".gitignore"
    upstream, debian, _ = ignore.read_text().partition(DEBIAN_BLOCK)
    check(debian, "the Debian block, which ignores the whole tree, was not found in .gitignore")
    ignore.write_text(upstream)
    commit_everything(box, "--force")  # Upstream, too, tracks some files that its own rules ignore.


def build_node(box: Sandbox) -> None:
    (box.cwd / "package.json").write_text(json.dumps(PACKAGE, indent=2) + "\n")
    (box.cwd / ".gitignore").write_text("node_modules/\n")
    (box.cwd / "src").mkdir()
    (box.cwd / "src/index.js").write_text('console.log("hello");\n')
    _npm(box, "install")
    commit_everything(box)


def build_npm_cache(box: Sandbox) -> None:
    """All that an offline install of DIR/node needs."""
    for name in ("package.json", "package-lock.json"):
        shutil.copy(box.cwd.parent / "node" / name, box.cwd)
    _npm(box, "ci", "--cache", "cache")
    shutil.rmtree(box.cwd / "node_modules")


def _npm(box: Sandbox, *words: str) -> None:
    """npm alone gets the caller's way to the registry."""
    network = {name: value for name, value in os.environ.items() if name.lower() in NETWORK_VARIABLES}
    registry = Sandbox(box.cwd, os.environ).run("npm", "config", "get", "registry").stdout.strip()
    box.setting(**network).run("npm", *words, "--ignore-scripts", "--no-audit", "--no-fund", "--registry", registry)


def build(box: Sandbox, target: Path, builder: Callable[[Sandbox], None]) -> None:
    """Build beside `target` and rename, so that an interrupted build is never taken for an input."""
    if target.exists():
        print(f"{target}: kept")
        return
    partial = target.with_suffix(".partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    builder(box.at(partial))
    partial.rename(target)
    print(f"{target}: built")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", metavar="DIR", type=Path)
    data = parser.parse_args().data.resolve()
    with tempfile.TemporaryDirectory() as home:
        box = Sandbox.create(Path(home))
        try:
            build(box, data / "linux", build_linux)
            build(box, data / "node", build_node)
            build(box, data / "npm", build_npm_cache)
        except (Failed, OSError) as error:
            sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
