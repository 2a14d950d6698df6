"""Each reason for a tier, in words."""

from git_ckpt import paths
from git_ckpt.scope.classifier import MOST_DEPTH, MOST_PATH
from git_ckpt.store.items import Reason

WORDS: dict[int, str] = {
    Reason.PLAIN: "tracked, or not ignored",
    Reason.PASSAGE: "leads to an included path, and is not covered itself",
    Reason.IGNORED: "ignored",
    Reason.WAS_PRIVATE: "was in the vault, and is not tracked",
    Reason.LARGE: "untracked, and larger than scope.large_file",
    Reason.FILTERED: "has a filter attribute",
    Reason.NESTED: "in a nested repository",
    Reason.NESTED_GIT: "a nested repository's .git",
    Reason.RESERVED_NAME: "has a name that git refuses",
    Reason.PINNED: "saved before a restore replaced it",
    Reason.INCLUDED: "in scope.include",
    Reason.WATCH_PATTERN: "matches scope.watch",
    Reason.SPECIAL: "a FIFO, socket or device",
    Reason.TOO_DEEP: f"over {MOST_DEPTH} directories or {MOST_PATH:,} bytes deep",
    Reason.UNREADABLE: "not readable",
    Reason.OVER_BUDGET: "larger than scope.max_size",
    Reason.VAULT_FULL: "the vault has reached vault.max_size",
    Reason.DISK_FULL: "the disk is down to vault.keep_free_percent",
    Reason.OUT_OF_TIME: "not reached within scope.max_seconds",
    Reason.PURGED: "taken out by 'git ckpt purge'",
    Reason.CACHE: "a built-in cache",
    Reason.EDITOR: "an editor's state",
    Reason.SKIP_PATTERN: "matches scope.skip",
    Reason.WORKTREE: "another worktree",
    Reason.OWN: "git's or git ckpt's own",
}

OUTPUT_DIRECTORIES = (b"build", b"dist", b"out", b"target")
_REBUILD = {
    b"node_modules": "reinstall it, as with 'npm ci'",
    b".venv": "reinstall it, as with 'uv sync'",
    b"venv": "reinstall it, as with 'pip install'",
    b"vendor": "fetch the dependencies again",
    **dict.fromkeys(OUTPUT_DIRECTORIES, "do a clean build"),
}


def how_to_rebuild(path: bytes, reason: int) -> str:
    if reason == Reason.UNREADABLE:
        return "make it readable to have it covered"
    if reason == Reason.PURGED:
        return "what it held then is not known"
    advice = (_REBUILD.get(paths.split(each)[1]) for each in (*reversed([*paths.ancestors(path)]), path))
    return next(filter(None, advice), "rerun whatever makes it")
