"""Finds the repository and reads its settings, by asking git."""

import os
import time
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

from git_ckpt.errors import CkptError
from git_ckpt.git import shadow
from git_ckpt.git.process import Git, GitError, nul_split
from git_ckpt.platform import files

if TYPE_CHECKING:
    from hashlib import _Hash

_WHERE = ("--show-toplevel", "--absolute-git-dir", "--git-common-dir")
_LIST_SETTINGS = ("config", "-z", "--list", "--show-origin")
_COPY = "ckpt-copy-"
_CLOCK_LAG = 20_000_000  # nanoseconds by which a file's timestamp can lag behind the system's clock


class NoWorkspaceError(CkptError):
    """There is no worktree here."""


class Repository:
    """One worktree of a git repository. `own_dir` has its caches, and in the main worktree it is `store_dir`."""

    def __init__(self, root: str, git_dir: str, common_dir: str, object_format: str) -> None:
        self.root = root
        self.git_dir = git_dir
        self.common_dir = common_dir
        self.store_dir = ours_in(common_dir)
        self.own_dir = ours_in(git_dir) if git_dir == common_dir else _own_dir_of_linked(root, git_dir)
        self.object_format = object_format
        self.oid_size = 32 if object_format == "sha256" else 20
        self.git = Git(root, {"GIT_DIR": git_dir, "GIT_WORK_TREE": root})
        self._settings: dict[str, str] | None = None
        self._settings_files: dict[str, files.Signature | None] = {}  # None if it may have changed as it was read

    @property
    def is_linked(self) -> bool:
        return self.git_dir != self.common_dir

    @cached_property
    def hasher(self) -> "Callable[[bytes], _Hash]":
        """The hash function of this repository's object ids."""
        import hashlib

        return hashlib.sha256 if self.object_format == "sha256" else hashlib.sha1

    @property
    def settings(self) -> dict[str, str]:
        """git's configuration, by lowercase key. A key with no value reads as `true`."""
        if self._settings is None:
            asked = time.time_ns()
            return self.use_settings(self.git.run(*_LIST_SETTINGS), asked)
        return self._settings

    def use_settings(self, listing: bytes, asked: int) -> dict[str, str]:
        """Takes the settings from the output of `git config --list`, which was started at the time `asked`."""
        settings, sources = {}, self._usual_settings_files()
        fields = [os.fsdecode(field) for field in nul_split(listing)]
        for origin, item in zip(fields[::2], fields[1::2], strict=True):
            key, has_value, value = item.partition("\n")
            settings[key] = value if has_value else "true"
            source = os.path.join(self.root, origin.removeprefix("file:"))
            if origin.startswith("file:"):
                sources.add(source)
            if key.startswith(("include.", "includeif.")):  # the file is no origin while it is empty or missing
                sources.add(os.path.join(os.path.dirname(source), os.path.expanduser(value)))
            if key.startswith("includeif.onbranch:"):
                sources.update((f"{self.git_dir}/HEAD", f"{self.git_dir}/reftable/tables.list"))
        self._settings, self._settings_files = settings, {}
        for source in sources:
            signature = files.cache_key(source)
            is_too_new = signature and asked - _CLOCK_LAG <= signature[-1] <= time.time_ns()
            self._settings_files[source] = None if is_too_new else signature
        return settings

    def _usual_settings_files(self) -> set[str]:
        return {
            os.environ.get("GIT_CONFIG_SYSTEM", "/etc/gitconfig"),
            os.environ.get("GIT_CONFIG_GLOBAL", os.path.expanduser("~/.gitconfig")),
            f"{files.config_home()}/git/config",
            f"{self.common_dir}/config",
            f"{self.git_dir}/config.worktree",
        }

    @property
    def settings_files(self) -> list[str]:
        """The files that the settings depend on, once they have been read."""
        return list(self._settings_files)

    @property
    def composes_names(self) -> bool:
        """Whether git's name for a path is `paths.composed`. `git init` and `git clone` set this on macOS."""
        return self.is_on("core.precomposeunicode", False)

    def refresh_settings(self) -> None:
        """Forgets the settings if a file that they depend on has changed. A long-lived process needs this."""
        if any(files.signature(source) != seen for source, seen in self._settings_files.items()):
            self._settings, self._settings_files = None, {}

    def is_on(self, key: str, default: bool) -> bool:
        value = self.settings.get(key)
        return default if value is None else value.lower() not in ("false", "no", "off", "0", "")


def ours_in(git_dir: str) -> str:
    """Our own directory inside a git directory."""
    return f"{git_dir}/ckpt"


def _own_dir_of_linked(root: str, git_dir: str) -> str:
    """A copy of a linked worktree has its original's git directory, but it is another workspace.

    native/client/workspace.c decides this in the same way.
    """
    of_copy = f"{git_dir}/{_COPY}{shadow.hash_of_path(root)}"
    registered = _pointer_in(f"{git_dir}/gitdir", git_dir)  # the `.git` file of the worktree that git knows
    is_copy = False
    if registered and registered != f"{root}/.git":  # if that one is gone, it has been moved here
        is_copy = _pointer_in(registered, os.path.dirname(registered)) == git_dir
    return of_copy if is_copy or os.path.isdir(of_copy) else ours_in(git_dir)


def _pointer_in(file: str, base: str) -> str | None:
    """The real path that one of git's pointer files holds."""
    try:
        text = os.fsdecode(files.read_if_present(file) or b"").rstrip("\r\n").removeprefix("gitdir: ")
        return os.path.realpath(os.path.join(base, text)) if text else None
    except (OSError, ValueError):
        return None


def own_directories(common_dir: str) -> list[str]:
    """The own directory of each workspace of a repository, the main one first."""
    found = []
    for git_dir in git_directories(common_dir):
        copies = [f"{git_dir}/{name}" for name in files.names_in(git_dir) if name.startswith(_COPY)]
        found += [ours_in(git_dir), *copies]
    return found


def git_directories(common_dir: str) -> list[str]:
    """The git directory of each worktree that git knows of, the main one first."""
    linked = f"{common_dir}/worktrees"
    return [common_dir, *(f"{linked}/{name}" for name in files.names_in(linked))]


def workspace_ids(common_dir: str) -> dict[str, str]:
    """The git directory of each linked worktree that has been opened as a workspace, by the workspace's id."""
    ids = {own_dir: files.read_if_present(f"{own_dir}/id") for own_dir in own_directories(common_dir)[1:]}
    return {id.decode(errors="replace").strip(): os.path.dirname(own_dir) for own_dir, id in ids.items() if id}


def discover(directory: str, *, obey_environment: bool = True) -> Repository:
    """The repository whose worktree holds `directory`."""
    return Discovery(directory, obey_environment=obey_environment).finish()


class Discovery:
    """Starts git on finding a repository, and perhaps its settings. `finish` waits for the result.

    `GIT_DIR` counts only together with `GIT_WORK_TREE`. Alone, it would make git take whatever
    directory we are in for that repository's worktree, and a restore would then fill it.
    """

    def __init__(self, directory: str, *, obey_environment: bool = True, with_settings: bool = False) -> None:
        names = ["GIT_CEILING_DIRECTORIES", "GIT_DISCOVERY_ACROSS_FILESYSTEM"]
        if obey_environment and "GIT_WORK_TREE" in os.environ:
            names += ["GIT_DIR", "GIT_WORK_TREE"]
        variables = {name: os.environ[name] for name in names if name in os.environ}
        if "GIT_WORK_TREE" not in variables and (found := shadow.find(directory)):
            variables["GIT_WORK_TREE"], variables["GIT_DIR"] = found
        self._directory, self._git = directory, Git(directory, variables)
        self._began = time.time_ns()
        self._places = self._git.start("rev-parse", "--show-object-format", *_WHERE)
        # Through `PWD`, an `includeIf` could match a symlinked path here that it would not match in the daemon.
        self._settings = self._git.start(*_LIST_SETTINGS, env={"PWD": ""}) if with_settings else None
        self._found: Repository | None = None

    def finish(self) -> Repository:
        """It may be called again, unless it has failed."""
        if self._found is None:
            self._found = self._wait()
        return self._found

    def _wait(self) -> Repository:
        try:
            try:
                object_format, *places = os.fsdecode(self._places.finish()).removesuffix("\n").split("\n")
            finally:
                listing = self._settings.finish(accept=(0, 128)) if self._settings else b""
            if len(places) != len(_WHERE):  # a newline in a directory's name
                places = [self._git.text("rev-parse", option) for option in _WHERE]
        except GitError as error:
            raise _explain(error, self._git) from None
        root, git_dir, common_dir = (os.path.realpath(os.path.join(self._directory, place)) for place in places)
        repo = Repository(root, git_dir, common_dir, object_format)
        if listing:
            repo.use_settings(listing, self._began)
        return repo


def _explain(error: GitError, git: Git) -> CkptError:
    if "not a git repository" in error.stderr:
        return NoWorkspaceError(
            "not a git repository (or any of the parent directories)",
            "'git init' makes one here; 'git ckpt enable --shadow' does without",
        )
    if "must be run in a work tree" in error.stderr:
        if git.text("rev-parse", "--is-bare-repository") == "true":
            return NoWorkspaceError("this is a bare repository, which has no workspace", "run this in a worktree")
        return NoWorkspaceError("this is inside the git directory", "run this in the worktree")
    first, *rest = error.stderr.removeprefix("fatal: ").splitlines() or [error.message]
    return CkptError(first, *filter(None, (line.strip() for line in rest)))
