"""Puts the plugin that announces saves where Vim and Neovim load it from, and takes it away again."""

import os
from contextlib import suppress

from git_ckpt.errors import CkptError
from git_ckpt.platform import files, installation

TITLES = {"vim": "Vim", "nvim": "Neovim"}  # by the name that `install` takes, which is also the program's
_FILE = "plugin/git-ckpt.vim"
_MARK = b"\" Written by 'git ckpt install'"


class Plugin:
    """One editor's copy of hooks/ckpt.vim, for this user."""

    def __init__(self, editor: str) -> None:
        self.editor = editor
        self.title = TITLES[editor]
        self.path = f"{_neovim_directory() if editor == 'nvim' else _vim_directory()}/{_FILE}"

    def _content(self) -> bytes:
        return (os.path.isfile(self.path) and files.read_if_present(self.path)) or b""

    def is_present(self) -> bool:
        try:
            return self._content().startswith(_MARK)
        except OSError:
            return False

    def is_current(self) -> bool:
        """Whether it is this installation's plugin, and so calls a client that exists."""
        return self._content() == _text()

    def install(self) -> bool:
        """Says whether anything changed."""
        if self.is_current():
            return False
        if os.path.lexists(self.path) and not self.is_present():
            raise CkptError(f"'{self.path}' exists, and git ckpt did not write it", "move it away, and install again")
        os.makedirs(os.path.dirname(self.path), exist_ok=True)
        files.replace(os.path.realpath(self.path), _text())
        return True

    def uninstall(self) -> bool:
        """Says whether anything changed."""
        if not self.is_present():
            return False
        os.unlink(self.path)
        with suppress(OSError):  # it holds other plugins
            os.rmdir(os.path.dirname(self.path))
        return True


def _vim_directory() -> str:
    """Vim 9.1 uses the XDG directory instead of ~/.vim if that is where the only vimrc is."""
    usual, newer = os.path.expanduser("~/.vim"), f"{files.config_home()}/vim"
    has_usual_vimrc = os.path.exists(f"{usual}rc") or os.path.exists(f"{usual}/vimrc")
    return newer if os.path.exists(f"{newer}/vimrc") and not has_usual_vimrc else usual


def _neovim_directory() -> str:
    """Its data directory. People share their configuration between machines, and the plugin names this one's paths."""
    return f"{files.home('XDG_DATA_HOME', '~/.local/share')}/{os.environ.get('NVIM_APPNAME') or 'nvim'}/site"


def _text() -> bytes:
    client = ", ".join(map(_vim_string, installation.client_words()))
    return os.fsencode(installation.glue("ckpt.vim").replace("@CLIENT@", f"[{client}]"))


def _vim_string(word: str) -> str:
    escaped = word.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return f'"{escaped}"'
