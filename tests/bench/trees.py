"""Generate, change and compare the files of a scratch tree."""

import hashlib
import os
import uuid
from collections.abc import Iterator
from pathlib import Path

STORES = {".git", ".jj"}
MEBIBYTE = 1 << 20


def files(root: Path) -> Iterator[Path]:
    """Every file and symlink under `root`, in a fixed order."""
    for entry in sorted(os.scandir(root), key=lambda entry: entry.name):
        if entry.name in STORES:
            continue
        if entry.is_dir(follow_symlinks=False):
            yield from files(Path(entry.path))
        else:
            yield Path(entry.path)


def generate(root: Path, count: int) -> None:
    """Write `count` different small sources, 20 to a directory."""
    for number in range(count):
        folder = root / f"package{number // 2000}" / f"module{number // 20}"
        if number % 20 == 0:
            folder.mkdir(parents=True)
        (folder / f"file{number}.c").write_text(f"int value{number} = {number};\n" * 8)


def ten_sources(root: Path) -> list[Path]:
    """Ten C files spread over the tree: the same ten in every copy of it."""
    sources = [path for path in files(root) if path.suffix == ".c" and not path.is_symlink()]
    return sources[:: len(sources) // 10][:10]


def edit(paths: list[Path]) -> None:
    """Give each file content that no store has seen."""
    for path in paths:
        with path.open("a") as file:
            file.write(f"/* {uuid.uuid4()} */\n")


def touch_all(root: Path) -> None:
    for path in files(root):
        os.utime(path, follow_symlinks=False)


def write_random(path: Path, mebibytes: int) -> None:
    with path.open("wb") as file:
        for _ in range(mebibytes):
            file.write(os.urandom(MEBIBYTE))


def digest(path: Path) -> str:
    if path.is_symlink():
        return os.readlink(path)
    hasher = hashlib.sha1()
    with path.open("rb") as file:
        while block := file.read(MEBIBYTE):
            hasher.update(block)
    return hasher.hexdigest()


def fingerprint(root: Path) -> dict[Path, str]:
    return {path.relative_to(root): digest(path) for path in files(root)}
