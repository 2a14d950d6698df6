"""Reads and writes the parts of git state other than HEAD and the index.

Those are the refs, the stash stack, the repository's settings (config, hooks and `info/`), and the files in
which git keeps a merge, rebase, cherry-pick, revert, `am` or bisect in progress. Files go by their names
in the git directory.
"""

import os
import re
import stat
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from git_ckpt.errors import CkptError
from git_ckpt.git.refs import NAMESPACE
from git_ckpt.git.repository import Repository
from git_ckpt.paths import as_bytes, as_text
from git_ckpt.platform import files

STASH = "refs/stash"
SYMBOLIC = "ref: "  # a symbolic ref's value is this and its target
CONFIG, EXCLUDE = "config", "info/exclude"
EXCLUDE_MARK = "# git ckpt install: hooks for this machine only"  # above each line of ours

_SHARED_SETTINGS = (CONFIG, "hooks", EXCLUDE, "info/attributes")
OWN_SETTINGS = ("config.worktree", "info/sparse-checkout")  # each worktree has its own
SETTINGS = (*_SHARED_SETTINGS, *OWN_SETTINGS)

# An operation is in progress while any of these exists.
_OPERATION_MARKERS = (
    *("MERGE_HEAD", "MERGE_MSG", "MERGE_MODE", "MERGE_AUTOSTASH", "SQUASH_MSG", "CHERRY_PICK_HEAD", "REVERT_HEAD"),
    *("rebase-merge", "rebase-apply", "sequencer", "BISECT_START", "BISECT_LOG", "BISECT_TERMS", "BISECT_NAMES"),
    *("BISECT_HEAD", "BISECT_EXPECTED_REV", "BISECT_ANCESTORS_OK", "BISECT_FIRST_PARENT", "BISECT_RUN"),
    *("NOTES_MERGE_PARTIAL", "NOTES_MERGE_REF"),
)
# An operation uses these as well, but git also leaves them lying around.
ORIG_HEAD = "ORIG_HEAD"
OPERATION_EXTRAS = (ORIG_HEAD, "REBASE_HEAD", "AUTO_MERGE", "MERGE_RR", "NOTES_MERGE_WORKTREE")
# Those of both kinds that the reftable backend keeps in its tables, and not in files.
_PSEUDOREFS = (
    *("CHERRY_PICK_HEAD", "REVERT_HEAD", "REBASE_HEAD", "AUTO_MERGE", "MERGE_AUTOSTASH", ORIG_HEAD),
    *("BISECT_HEAD", "BISECT_EXPECTED_REV", "NOTES_MERGE_PARTIAL"),
)
_OPERATION_NAMES = {
    "rebase-apply/applying": "am",
    "rebase-merge": "rebase",
    "rebase-apply": "rebase",
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "sequencer": "cherry-pick",
    "BISECT_START": "bisect",
}

_NOT_LISTED = tuple(map(as_bytes, (NAMESPACE, "refs/prefetch/", f"{STASH} ")))
_DURABLE = ("-c", "core.fsync=reference,loose-object")
_REFLOG_MESSAGE = "ckpt: restore"

# What we add to the user's files ourselves. A restore never takes it out, and adding it is nobody's change.
_OWN_TEXT = {
    CONFIG: re.compile(rb'^\[gc "%s\*"\]\n(?:\treflogExpire\w* = never\n)*' % NAMESPACE.encode(), re.MULTILINE),
    EXCLUDE: re.compile(rb"^%s\n.*\n" % re.escape(EXCLUDE_MARK.encode()), re.MULTILINE),
}


class StashEntry(NamedTuple):
    commit: str
    message: str
    name: str
    email: str
    date: str  # as git's raw format has it


class RefChange(NamedTuple):
    name: str
    old: str | None  # None if the ref does not exist
    new: str | None


# Refs and the stash


def list_refs(repo: Repository) -> list[bytes]:
    """A sorted line `NAME VALUE` for each ref, less our own, the stash and those that git prefetches."""
    value = f"%(if)%(symref)%(then){SYMBOLIC}%(symref)%(else)%(objectname)%(end)"
    lines = repo.git.run("for-each-ref", f"--format=%(refname) {value}").split(b"\n")[:-1]
    return [line for line in lines if not line.startswith(_NOT_LISTED)]


def ref_places(repo: Repository) -> list[str]:
    """The files and directories of which at least one changes whenever git updates a ref or the stash."""
    places = [f"{repo.common_dir}/packed-refs", f"{repo.common_dir}/logs/{STASH}"]
    for git_dir in dict.fromkeys((repo.common_dir, repo.git_dir)):
        places += [f"{git_dir}/reftable/tables.list", f"{git_dir}/refs"]
        for directory, subdirectories, _ in os.walk(f"{git_dir}/refs"):
            subdirectories[:] = [name for name in subdirectories if f"{directory}/{name}/" != f"{git_dir}/{NAMESPACE}"]
            places += [f"{directory}/{name}" for name in subdirectories]
    return places


def update_refs(repo: Repository, changes: Sequence[RefChange]) -> None:
    """Fails if a ref does not have its `old` value. Deletions come first, to free `a` for a new `a/b`."""

    def expected(old: str | None) -> str:
        return "" if old and old.startswith(SYMBOLIC) else f" {old or '0' * 2 * repo.oid_size}"

    deletions = [f"delete {name}{expected(old)}\n" for name, old, new in changes if new is None]
    updates = [f"update {name} {new}{expected(old)}\n" for name, old, new in changes if new and not is_symbolic(new)]
    for script in filter(None, (deletions, updates)):
        options = ("--no-deref", "-m", _REFLOG_MESSAGE, "--stdin")
        repo.git.run(*_DURABLE, "update-ref", *options, stdin=as_bytes("".join(script)))
    for name, _, new in changes:
        if new and is_symbolic(new):
            repo.git.run(*_DURABLE, "symbolic-ref", name, new.removeprefix(SYMBOLIC))


def is_symbolic(value: str) -> bool:
    return value.startswith(SYMBOLIC)


def write_tag(repo: Repository, content: bytes) -> None:
    """Gives git an annotated tag's object again, after a gc has pruned it."""
    repo.git.run(*_DURABLE, "hash-object", "-w", "-t", "tag", "--literally", "--stdin", stdin=content)


def read_stash(repo: Repository) -> tuple[StashEntry, ...]:
    """Newest first."""
    if not (is_reftable(repo) or os.path.exists(f"{repo.common_dir}/logs/{STASH}")):
        return ()
    options = ("--walk-reflogs", "--no-show-signature", "--date=raw", "--format=%H%x00%gs%x00%gn%x00%ge%x00%gd")
    lines = as_text(repo.git.run("log", *options, STASH, "--", accept=(0, 128))).split("\n")[:-1]
    entries = (StashEntry(*line.split("\0")) for line in lines)
    return tuple(entry._replace(date=entry.date.rpartition("{")[2].removesuffix("}")) for entry in entries)


def write_stash(repo: Repository, current: Sequence[StashEntry], wanted: Sequence[StashEntry]) -> None:
    """git can only add to the top of the stack, so all above the part that stays is taken off and put on again."""
    kept = 0
    while kept < min(len(current), len(wanted)) and current[-1 - kept] == wanted[-1 - kept]:
        kept += 1
    if current and not kept:
        repo.git.run(*_DURABLE, "update-ref", "-d", STASH, current[0].commit)
    elif not current:  # expiring its reflog empties the stack and leaves the ref, which git would not log again
        repo.git.run(*_DURABLE, "update-ref", "-d", STASH)
    elif dropped := [f"{STASH}@{{{position}}}" for position in reversed(range(len(current) - kept))]:
        repo.git.run(*_DURABLE, "reflog", "delete", "--updateref", "--rewrite", *dropped)
    for entry in reversed(wanted[: len(wanted) - kept]):
        author = {
            "GIT_COMMITTER_NAME": entry.name or "unknown",
            "GIT_COMMITTER_EMAIL": entry.email,
            "GIT_COMMITTER_DATE": f"@{entry.date}",
        }
        message = ("-m", entry.message) if entry.message else ()
        repo.git.run(*_DURABLE, "update-ref", "--create-reflog", *message, STASH, entry.commit, env=author)


def pushed_values(repo: Repository, refs: Collection[str]) -> set[str]:
    """The commits that a push, and not a fetch, has put into some remote-tracking refs, going by their reflogs."""
    if not refs:
        return set()
    options = (
        "--walk-reflogs",
        "--no-show-signature",
        "--grep-reflog=^update by push",
        "--format=%H",
        "--ignore-missing",
    )
    names = as_bytes("".join(f"{ref}\n" for ref in refs))
    return set(repo.git.run("log", *options, "--stdin", "--", stdin=names, accept=(0, 128)).decode().split())


def _commits(repo: Repository, tips: Iterable[str], without: Iterable[str], *options: str) -> set[str]:
    """The commits that `tips` reach, and that neither `without` nor the refs which `options` name do."""
    names = "".join([*(f"{tip}\n" for tip in tips), *(f"^{each}\n" for each in without)]).encode()
    return set(
        repo.git.run("rev-list", "--ignore-missing", "--stdin", "--not", *options, "--", stdin=names).decode().split()
    )


def unreachable_commits(repo: Repository, tips: Collection[str], reachable: Iterable[str]) -> set[str]:
    """What only `tips` reach: no ref of the user's does, and no commit in `reachable`."""
    tips = [tip for tip in tips if not is_symbolic(tip)]
    return _commits(repo, tips, reachable, f"--exclude={NAMESPACE}*", "--all") if tips else set()


def has_pushed_commits(repo: Repository, tip: str, without: Sequence[str]) -> bool:
    """Whether a remote has any commit that `tip` reaches and `without` do not."""
    return _commits(repo, [tip], without) != _commits(repo, [tip], without, "--remotes")


# Settings and operations


def is_reftable(repo: Repository) -> bool:
    return repo.settings.get("extensions.refstorage") == "reftable"


def location(repo: Repository, name: str) -> str:
    is_shared = name in _SHARED_SETTINGS or name.startswith("hooks/")
    return f"{repo.common_dir if is_shared else repo.git_dir}/{name}"


def list_files(repo: Repository, names: Iterable[str]) -> Iterator[tuple[str, os.stat_result]]:
    """Those of some files that exist, and all that is inside those that are directories. Parents come first."""
    for name in names:
        try:
            status = os.lstat(location(repo, name))
            inside = sorted(os.listdir(location(repo, name))) if stat.S_ISDIR(status.st_mode) else []
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            continue
        yield name, status
        yield from list_files(repo, (f"{name}/{each}" for each in inside))


def operation_names(repo: Repository) -> list[str]:
    """The topmost files of the operation in progress, not counting reftable's pseudorefs."""
    present = set(os.listdir(repo.git_dir))
    return [name for name in (*_OPERATION_MARKERS, *OPERATION_EXTRAS) if name in present]


def read_pseudorefs(repo: Repository) -> dict[str, bytes]:
    """With reftable, an operation's pseudorefs as the files that the other backend would have."""
    if not is_reftable(repo):
        return {}
    names = "".join(f"{name}\n" for name in _PSEUDOREFS).encode()
    answers = repo.git.run("cat-file", "--batch-check=%(objectname)", stdin=names).splitlines(keepends=True)
    return {name: oid for name, oid in zip(_PSEUDOREFS, answers, strict=True) if b" " not in oid}


def is_in_progress(names: Iterable[str]) -> bool:
    return any(name in _OPERATION_MARKERS for name in names)


def describe_operation(names: Collection[str]) -> str:
    """What git calls the operation that has these files. Empty if there are none."""
    # After `merge --squash` or `cherry-pick -n`, only a prepared message is left.
    return next((what for name, what in _OPERATION_NAMES.items() if name in names), "commit" if names else "")


def read_file(repo: Repository, name: str) -> bytes:
    """A file's content, or a link's target."""
    if os.path.islink(path := location(repo, name)):
        return os.fsencode(os.readlink(path))
    with open(path, "rb") as file:
        return file.read()


def remove_file(repo: Repository, name: str) -> None:
    """A directory must be empty by now, and is left if it is not."""
    path = location(repo, name)
    if name in _PSEUDOREFS and is_reftable(repo):
        repo.git.run(*_DURABLE, "update-ref", "--no-deref", "-d", name)
    elif os.path.isdir(path) and not os.path.islink(path):
        with suppress(OSError):
            os.rmdir(path)
    else:
        files.remove_if_present(path)


def write_file(repo: Repository, name: str, mode: int, content: bytes) -> None:
    """Makes a file, a link or a directory, as `mode` says. git never sees half a file."""
    path = location(repo, name)
    if name in _PSEUDOREFS and is_reftable(repo):
        repo.git.run(*_DURABLE, "update-ref", "--no-deref", name, content.decode().strip())
        return
    os.makedirs(path if stat.S_ISDIR(mode) else os.path.dirname(path), exist_ok=True)
    if stat.S_ISDIR(mode):
        os.chmod(path, stat.S_IMODE(mode))
        return
    draft = f"{repo.own_dir}/git-file"
    files.remove_if_present(draft)
    if stat.S_ISLNK(mode):
        os.symlink(content, draft)
    else:
        files.replace(draft, content)
        os.chmod(draft, stat.S_IMODE(mode))
    os.rename(draft, path)
    files.sync(os.path.dirname(path))


def check_unlocked(repo: Repository, names: Iterable[str]) -> None:
    """Refuses if git holds the lock on one of these files or refs."""
    for name in names:
        for git_dir in (repo.git_dir, repo.common_dir):
            if os.path.lexists(lock := f"{git_dir}/{name}.lock"):
                raise CkptError(
                    f"cannot restore git's state, so nothing was changed: '{lock}' exists",
                    "another git command seems to be running; try again when it has finished",
                    "if none is, one has crashed, and the file can be removed",
                )


def without_own_text(name: str, content: bytes) -> bytes:
    return _OWN_TEXT[name].sub(b"", content) if name in _OWN_TEXT else content


def with_own_text(name: str, content: bytes, current: bytes) -> bytes:
    """`content`, with our own settings or lines as the `current` file has them."""
    if name not in _OWN_TEXT or _OWN_TEXT[name].findall(content) == (ours := _OWN_TEXT[name].findall(current)):
        return content
    content = without_own_text(name, content)
    if name == EXCLUDE:
        return b"".join(ours) + content
    separator = b"\n" if content and ours and not content.endswith(b"\n") else b""
    return content + separator + b"".join(ours)


def has_same_storage(repo: Repository, config: bytes, other: bytes) -> bool:
    """Whether two config files agree on how the repository is stored. git could not open it with the wrong one."""
    question = ("config", "--file", "-", "--get-regexp", r"^extensions\.(refstorage|objectformat)$")
    answers = [sorted(repo.git.run(*question, stdin=each, accept=(0, 1, 128)).splitlines()) for each in (config, other)]
    return answers[0] == answers[1]
