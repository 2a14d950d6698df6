"""Puts the man pages where `git help ckpt` finds them, after an installation by `uv tool`.

git runs `man git-ckpt`, and man searches `../share/man` beside each directory on PATH. pip and pipx put the pages
there. `uv tool install` links only the program into such a directory, and runs none of our code, so the first
command has to link the pages.
"""

import os
import sys
from contextlib import suppress


def link_pages(program: str) -> None:
    """Links each missing page beside `program`, the path that git ckpt was started by. Never replaces a file."""
    if not (os.path.exists(f"{sys.prefix}/uv-receipt.toml") and os.path.islink(program)):
        return
    installed = f"{sys.prefix}/share/man"
    searched = f"{os.path.dirname(os.path.dirname(os.path.abspath(program)))}/share/man"
    with suppress(OSError):  # no command should fail over the manual; `doctor` reports it and gives another fix
        for section in os.listdir(installed):
            for page in os.listdir(f"{installed}/{section}"):
                link = f"{searched}/{section}/{page}"
                if page.startswith("git-ckpt") and not os.path.lexists(link):
                    os.makedirs(os.path.dirname(link), exist_ok=True)
                    os.symlink(f"{installed}/{section}/{page}", link)
