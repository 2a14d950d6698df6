"""A private git directory for a plain directory, kept under the user's state directory."""

import os

from git_ckpt.errors import CkptError
from git_ckpt.git.process import Git
from git_ckpt.platform import files

# A plain directory seldom has a .gitignore. These belong in the vault, under its budgets, and never travel.
_EXCLUDED = (".env", ".env.*", "node_modules/", ".venv/", "venv/")


def state_directory() -> str:
    return os.path.join(files.home("XDG_STATE_HOME", "~/.local/state"), "git-ckpt")


def shadows_directory() -> str:
    return os.path.join(state_directory(), "shadows")


def git_dir_of(root: str) -> str:
    return os.path.join(shadows_directory(), hash_of_path(root))


def hash_of_path(root: str) -> str:
    """The FNV-1a hash of a real path, as native/client/workspace.c has it."""
    hash = 14695981039346656037
    for byte in os.fsencode(root):
        hash = (hash ^ byte) * 1099511628211 % 2**64
    return f"{hash:016x}"


def find(directory: str) -> tuple[str, str] | None:
    """The root and git directory of the shadow that holds a directory, unless a repository is nearer."""
    if not os.path.isdir(shadows_directory()):
        return None
    root = os.path.realpath(directory)
    while root != "/" and not os.path.lexists(f"{root}/.git"):
        if os.path.exists(f"{(git_dir := git_dir_of(root))}/HEAD"):
            return root, git_dir
        root = os.path.dirname(root)
    return None


def create(root: str) -> str:
    """Makes the git directory, whole or not at all, and returns it. Nothing is written in `root`."""
    import shutil
    import tempfile

    if root == "/":
        raise CkptError("the root directory cannot be a workspace")
    if Git(root, {}).text("rev-parse", "--git-dir", accept=(0, 128)) or os.path.lexists(f"{root}/.git"):
        raise CkptError("this directory is already in a git repository", "'git ckpt enable' needs no --shadow here")
    os.makedirs(shadows_directory(), 0o700, exist_ok=True)
    git_dir, draft = git_dir_of(root), tempfile.mkdtemp(prefix="new-", dir=shadows_directory())
    try:
        git = Git(draft, {"GIT_DIR": draft})
        git.run("init", "--quiet", "--bare", "--template=")
        git.run("config", "core.bare", "false")
        git.run("config", "core.worktree", root)
        os.mkdir(f"{draft}/info")
        with open(f"{draft}/info/exclude", "w", encoding="utf-8") as exclude:
            exclude.writelines(f"{pattern}\n" for pattern in _EXCLUDED)
        os.rename(draft, git_dir)
    except OSError:
        if not os.path.exists(f"{git_dir}/HEAD"):  # or else another process was quicker
            raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return git_dir
