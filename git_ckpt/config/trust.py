"""Which content of the committed `.ckpt.toml` a person has accepted. The record is in the git directory.

Each worktree has one acceptance, so that accepting new content ends the trust in the old. Content that
any worktree has accepted is trusted in all of them, a fresh fork too.
"""

import json
import os

from git_ckpt.errors import NewerFormatError
from git_ckpt.git.repository import Repository
from git_ckpt.paths import as_bytes, as_text
from git_ckpt.platform import files

_FORMAT = 1


def record_path(repo: Repository) -> str:
    return f"{repo.store_dir}/trusted.json"


def _worktree(repo: Repository) -> str:
    return os.path.relpath(repo.git_dir, repo.common_dir)


def _read(repo: Repository) -> dict[str, bytes]:
    """A damaged record trusts nothing."""
    try:
        record = json.loads(files.read_if_present(record_path(repo)) or b"")
        if record["format"] > _FORMAT:
            raise NewerFormatError(record_path(repo), record["format"])
        return {
            worktree: as_bytes(content)
            for worktree, content in record["accepted"].items()
            if os.path.isdir(f"{repo.common_dir}/{worktree}")
        }
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return {}


def _write(repo: Repository, accepted: dict[str, bytes]) -> None:
    texts = {worktree: as_text(content) for worktree, content in accepted.items()}
    files.replace(record_path(repo), json.dumps({"format": _FORMAT, "accepted": texts}).encode())


def is_trusted(repo: Repository, content: bytes) -> bool:
    return content in _read(repo).values()


def last_accepted(repo: Repository) -> bytes:
    """What was last accepted in this worktree, or else in the main one."""
    accepted = _read(repo)
    return accepted.get(_worktree(repo), accepted.get(".", b""))


def accept(repo: Repository, content: bytes) -> None:
    """The caller holds the write lock."""
    _write(repo, _read(repo) | {_worktree(repo): content})


def revoke(repo: Repository) -> bool:
    """Withdraws every acceptance, and says whether there was one. The caller holds the write lock."""
    had_any = bool(_read(repo))
    files.remove_if_present(record_path(repo))
    return had_any
