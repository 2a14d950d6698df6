"""Where this installation's own files are."""

import os
import sys

from git_ckpt.errors import CkptError

PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_CLIENT_NAME = "git-ckpt-hook"

# For each shell, the line that loads our hook, and the file that it usually goes in.
RC_LINES = {
    "bash": ('eval "$(git ckpt init bash)"', "~/.bashrc"),
    "zsh": ('eval "$(git ckpt init zsh)"', "~/.zshrc"),
    "fish": ("git ckpt init fish | source", "~/.config/fish/config.fish"),
}


def identity() -> str:
    """Changes whenever the package is installed again. Empty once it has been removed.

    It is the hook client's inode and modification time, as native/client/request.c writes them into a daemon's lock.
    """
    try:
        client = os.stat(os.path.join(PACKAGE, _CLIENT_NAME))
    except OSError:
        return ""
    return f"{client.st_ino} {client.st_mtime_ns // 10**9}"


def client_words() -> list[str]:
    """How a hook calls the native client."""
    client = os.path.join(PACKAGE, _CLIENT_NAME)
    if not os.access(client, os.X_OK):
        raise CkptError(f"the hook client '{client}' is missing", "install git ckpt again")
    return [client, sys.executable]


def glue(name: str) -> str:
    """The text of a file in `hooks/`."""
    with open(os.path.join(PACKAGE, "hooks", name), encoding="utf-8") as file:
        return file.read()
