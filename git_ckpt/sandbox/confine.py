"""Has the kernel keep a command from writing outside the workspace and from using the network.

This is bubblewrap's work and not Landlock's, whose rules only ever grant: it cannot open the workspace
without opening the hooks and the store in `.git`, and it does not stop a `chmod` anywhere.
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress

from git_ckpt.config import loader
from git_ckpt.errors import CkptError
from git_ckpt.git.process import nul_split
from git_ckpt.git.repository import Repository
from git_ckpt.journal.entries import CommandEntry
from git_ckpt.journal.journal import Journal
from git_ckpt.platform import files, processes, seccomp
from git_ckpt.store.store import Store
from git_ckpt.workspace import Workspace

_ISOLATION = ("--unshare-net", "--unshare-pid", "--unshare-ipc", "--cap-drop", "ALL", "--die-with-parent")
_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)

# Runs inside. bubblewrap is started deaf to the keyboard's signals, or Ctrl-C would end it and so kill the
# command outright. This gives the command its hearing back, and a shell's statuses if it cannot be run.
_LAUNCHER = """
import os, signal, sys
heard, *words = sys.argv[1:]
for number in (*heard.split(), signal.SIGPIPE, signal.SIGXFSZ):
    signal.signal(int(number), signal.SIG_DFL)
try:
    words and os.execvp(words[0], words)
except OSError as error:
    print(f"error: cannot run {words[0]!r}: {error.strerror}", file=sys.stderr)
    sys.exit(127 if isinstance(error, FileNotFoundError) else 126)
"""


def _refusal(reason: str, *hints: str) -> CkptError:
    return CkptError(f"cannot confine the command, so it was not run: {reason}", *hints)


def _protected(repo: Repository, store: Store, journal: Journal) -> list[str]:
    """What lies in the workspace, and decides what git or git ckpt will run or believe afterwards."""
    root, tip = repo.root, journal.checkpoints.tip()
    nested = store.state(tip).nested if tip and tip.state else ()
    # All of them, since the last is the one with which we turn hooks off.
    hooks = nul_split(repo.git.run("config", "-z", "--type=path", "--get-all", "core.hooksPath", accept=(0, 1)))
    names = [".git", *(f"{os.fsdecode(each)}/.git" for each in nested), *map(os.fsdecode, hooks)]
    own = repo.git_dir, repo.common_dir, loader.user_directory()
    places = {os.path.realpath(os.path.join(root, name)) for name in (*names, *own)}
    return sorted(place for place in places if place != root and files.is_within(place, root) and os.path.exists(place))


class Sandbox:
    """Serves one command. Entering it tries it out, and refuses unless all of it works."""

    def __init__(self, ws: Workspace) -> None:
        self._ws = ws
        if (machine := seccomp.this_machine()) is None:
            raise _refusal(f"that needs Linux on {' or '.join(seccomp.MACHINES)}")
        self._filter = seccomp.program(machine)
        # An earlier confined command may have left a `bwrap` of its own in .venv/bin.
        places = [each for each in map(os.path.realpath, os.get_exec_path()) if not files.is_within(each, ws.repo.root)]
        if (program := shutil.which("bwrap", path=os.pathsep.join(places))) is None:
            raise _refusal("bubblewrap is not installed", "install the package 'bubblewrap'")
        self._program = program
        if os.path.islink(f"{ws.repo.root}/.git"):
            raise _refusal("'.git' is a symlink, which the command could replace")

    def __enter__(self) -> "Sandbox":
        self._filter_fd = os.memfd_create("seccomp")
        files.write_all(self._filter_fd, self._filter)
        self._temporary = tempfile.TemporaryDirectory(prefix="git-ckpt-confined-", ignore_cleanup_errors=True)
        try:
            words = self._wrap(self._ws, [], self._ws.repo.root)
            tried = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True, pass_fds=[self._filter_fd])
            if tried.returncode:
                said = os.fsdecode(tried.stderr).strip() or f"bwrap exited with {tried.returncode}"
                raise _refusal(said, "bubblewrap needs user namespaces, which a container or a policy may forbid")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._filter_fd)
        self._temporary.cleanup()

    def enclose(
        self, ws: Workspace, entry: CommandEntry, words: Sequence[str], directory: str
    ) -> tuple[CommandEntry, list[str]]:
        """Records what is enforced, and gives the words to run with `before_exec`. `ws` may be a throwaway fork."""
        enforced = {
            "by": ["bubblewrap", "seccomp"],
            "writable": [ws.repo.root, os.path.realpath(self._temporary.name)],
            "read_only": _protected(ws.repo, ws.store, ws.journal),
            "network": "only a loopback of its own",
            "denied": ["unix sockets", "other processes", "capabilities", "keyrings", "typing into the terminal"],
            "not_enforced": ["reading", "standard streams", "named pipes", "existing hard links"],
        }
        with ws.store.transaction():
            entry = ws.journal.update(entry, confined=enforced)
        return entry, self._wrap(ws, words, directory)

    def _wrap(self, ws: Workspace, words: Sequence[str], directory: str) -> list[str]:
        os.lseek(self._filter_fd, 0, os.SEEK_SET)
        temporary = os.path.realpath(self._temporary.name)
        heard = " ".join(str(int(number)) for number in _KEYBOARD if signal.getsignal(number) != signal.SIG_IGN)
        return [
            *(self._program, *_ISOLATION, "--seccomp", str(self._filter_fd)),
            *("--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"),
            *(word for place in (ws.repo.root, temporary) for word in ("--bind", place, place)),
            *(word for place in _protected(ws.repo, ws.store, ws.journal) for word in ("--ro-bind", place, place)),
            *("--setenv", "TMPDIR", temporary, "--chdir", directory),
            *("--", sys.executable, "-I", "-S", "-c", _LAUNCHER, heard, *words),
        ]

    def before_exec(self) -> None:
        """Runs in the child. A descriptor that it inherited would reach outside, whatever is mounted."""
        for number in _KEYBOARD:
            signal.signal(number, signal.SIG_IGN)
        for fd in processes.own_descriptors():
            with suppress(OSError):
                os.set_inheritable(fd, fd < 3 or fd == self._filter_fd)
