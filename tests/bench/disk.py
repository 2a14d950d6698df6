"""Measure what a tool has put on disk."""

from pathlib import Path

import trees
from sandbox import Sandbox


def size_of(directory: Path) -> int:
    return sum(path.lstat().st_size for path in trees.files(directory))


def disk_use(box: Sandbox) -> dict[str, int]:
    """Bytes in the git directory and the spare, by part. Hard links count once."""
    git_dir = box.cwd / ".git"
    spare = git_dir / "ckpt/spare"
    spares = [Path(box.env["HOME"], ".local/state/git-ckpt/spares", spare.read_text())] if spare.exists() else []
    places = {
        "git's objects": [git_dir / "objects"],
        "reflogs": [git_dir / "logs"],
        "vault": [git_dir / "ckpt/vault"],
        "journal and the rest": [git_dir],
        "spare": spares,
    }
    counted: set[int] = set()
    sizes = dict.fromkeys(places, 0)
    for part, tops in places.items():
        for status in (path.lstat() for top in tops for path in top.rglob("*") if path.is_file()):
            sizes[part] += 0 if status.st_ino in counted else status.st_size
            counted.add(status.st_ino)
    return sizes
