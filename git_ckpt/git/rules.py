"""git's ignore and attribute rules, as git itself applies them."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache

from git_ckpt.git.process import GitError, nul_joined, nul_split
from git_ckpt.git.repository import Repository
from git_ckpt.paths import ancestors, composed, parent
from git_ckpt.platform import files

IGNORE_FILE = b".gitignore"
RULE_FILES = (IGNORE_FILE, b".gitattributes")


def ignored(repo: Repository, paths: Sequence[bytes]) -> dict[bytes, str]:
    """Those paths that a rule ignores, tracked or not, each with the rule as `file:line:pattern`."""
    respelled = _respelled(repo, paths)
    asked = [*paths, *respelled.values()]
    found = _ask_ignored(repo, asked)
    if paths and repo.is_on("core.sparsecheckout", False):
        found |= _ignored_by_absent_files(repo, [path for path in asked if path not in found])
    return {path: found[each] for path in paths for each in (path, respelled.get(path)) if each in found}


def _respelled(repo: Repository, paths: Sequence[bytes]) -> dict[bytes, bytes]:
    """git's own spelling of those paths that have another. It composes none that it reads from its input."""
    others = {path: other for path in paths if not path.isascii() and (other := composed(path)) != path}
    return others if others and repo.composes_names else {}


def _ask_ignored(repo: Repository, paths: Sequence[bytes], stand_in: str | None = None) -> dict[bytes, str]:
    """`stand_in` is a directory that git takes for the worktree."""
    if not paths:
        return {}
    # With the index, git would pass over tracked paths, refuse those in submodules, and search it for each path.
    command = ("check-ignore", "--no-index", "-v", "-z", "--stdin")
    root = stand_in or repo.root
    # Without "./", a leading colon would be read as pathspec magic.
    request = nul_joined([b"./" + path for path in paths])
    try:
        environment = {"GIT_FLUSH": "0", "GIT_WORK_TREE": root}
        answer = repo.git.run("-C", root, *command, stdin=request, env=environment, accept=(0, 1))
    except GitError as error:
        if "beyond a symbolic link" not in error.stderr:
            raise
        # A directory has become a link since the scan. What was in it is kept private.
        half = len(paths) // 2
        if not half:
            return {paths[0]: ""}
        return _ask_ignored(repo, paths[:half], stand_in) | _ask_ignored(repo, paths[half:], stand_in)
    fields = nul_split(answer)
    return {
        fields[at + 3][2:]: os.fsdecode(b":".join(fields[at : at + 3]))
        for at in range(0, len(fields), 4)
        if not fields[at + 2].startswith(b"!")
    }


def _ignored_by_absent_files(repo: Repository, paths: Sequence[bytes]) -> dict[bytes, str]:
    """A `.gitignore` that a sparse checkout leaves out still counts, but not for `check-ignore --no-index`.

    So the paths below such a file are asked about again, in a stand-in for the worktree that has every rule file.
    """
    root = os.fsencode(repo.root)
    absent = {
        directory: content
        for directory, content in _skipped_ignore_files(repo, files.cache_key(f"{repo.git_dir}/index")).items()
        if not os.path.lexists(os.path.join(root, directory, IGNORE_FILE))
    }
    paths = [path for path in paths if b"" in absent or not absent.keys().isdisjoint(ancestors(path))]
    if not paths:
        return {}
    import tempfile

    with tempfile.TemporaryDirectory() as stand_in:
        directories = {path for path in paths if os.path.isdir(os.path.join(root, path))}
        for directory in directories.union([b""], *map(ancestors, paths)):
            place = os.path.join(os.fsencode(stand_in), directory)
            os.makedirs(place, exist_ok=True)
            real = os.path.join(root, directory, IGNORE_FILE)
            with suppress(OSError), open(os.path.join(place, IGNORE_FILE), "wb") as copy:
                copy.write(absent[directory] if directory in absent else _read_rule_file(real))
        return _ask_ignored(repo, paths, stand_in)


def _read_rule_file(path: bytes) -> bytes:
    """As for git, one that is no regular file has no rules."""
    is_regular = os.path.isfile(path) and not os.path.islink(path)
    return (files.read_if_present(os.fsdecode(path)) if is_regular else None) or b""


@lru_cache(maxsize=1)
def _skipped_ignore_files(repo: Repository, _index_signature: files.Signature) -> dict[bytes, bytes]:
    """The content of each `.gitignore` that is marked skip-worktree, by its directory."""
    found = {}
    for record in nul_split(repo.git.run("ls-files", "-z", "-t", "--stage", "--", ":(glob)**/.gitignore")):
        fields, _, path = record.partition(b"\t")
        tag, _, oid, _ = fields.split()
        if tag == b"S":
            found[parent(path)] = repo.git.run("cat-file", "blob", oid.decode(), accept=(0, 128))
    return found


def ask_filtered(repo: Repository, paths: Sequence[bytes]) -> Callable[[], set[bytes]]:
    """Starts git on finding the paths that have a `filter` attribute. Returns a function that waits for them."""
    if not paths:
        return set
    respelled = _respelled(repo, paths)
    request = nul_joined([*paths, *respelled.values()])
    running = repo.git.start("check-attr", "-z", "--stdin", "filter", stdin=request, env={"GIT_FLUSH": "0"})

    def answer() -> set[bytes]:
        fields = nul_split(running.finish())
        pairs = zip(fields[::3], fields[2::3], strict=True)
        found = {path for path, value in pairs if value not in (b"unspecified", b"unset")}
        return {path for path in paths if path in found or respelled.get(path) in found}

    return answer


def outside_rule_files(repo: Repository) -> list[str]:
    """The ignore and attribute files that are not in the worktree."""
    defaults = os.path.join(files.config_home(), "git")
    return [
        f"{repo.common_dir}/info/exclude",
        f"{repo.common_dir}/info/attributes",
        *(
            os.path.join(repo.root, os.path.expanduser(repo.settings.get(key, f"{defaults}/{name}")))
            for key, name in (("core.excludesfile", "ignore"), ("core.attributesfile", "attributes"))
        ),
    ]
