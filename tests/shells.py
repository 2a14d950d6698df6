"""Types into real interactive shells, on a pty.

A test file gets the fixtures by `pytest_plugins = "shells"`. It is imported by then: PYTEST_DONT_REWRITE.
"""

import io
import os
import re
import subprocess
import zlib
from itertools import count
from pathlib import Path

import pexpect
import pytest
from support import IS_LONG_RUN, is_asleep

SHELLS = ("bash", "zsh", "fish")
OLD_VERSIONS = ("bash-4.4", "bash-5.0", "fish-3.3")
LOAD = {
    "bash": 'eval "$(git ckpt init bash)"',
    "zsh": 'eval "$(git ckpt init zsh)"',
    "fish": "git ckpt init fish | source",
}
# Each prompt shows its number, so that a redrawn one is never taken for the next, and the last exit status.
PROMPTS = {
    "bash": "prompts=0; PS1='<prompt $((++prompts)) $?>'",
    "zsh": "setopt prompt_subst; prompts=0; PS1='<prompt $((++prompts)) %?>'; HISTSIZE=100",
    "fish": """
        set -g fish_greeting; set -g fish_autosuggestion_enabled 0; set -g prompts 0
        function count_prompts --on-event fish_prompt; set prompts (math $prompts + 1); end
        function fish_prompt; echo -n "<prompt $prompts $status>"; end
    """,
}
PRIVATE = "(not recorded)"
CTRL_C, CTRL_D, CTRL_Z, UP = "\x03", "\x04", "\x1a", "\x1b[A"

_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|[\]P].*?(?:\x07|\x1b\\)|\(B|[=>])|\r")
_WHAT_TERMINAL = r"\x1b\[0?c"  # fish 4 waits for an answer
_numbers = count()


class Terminal:
    """One shell, with `startup` as its rc file. Every wait is for something that the shell prints."""

    def __init__(self, program, directory, startup):
        self.shell = Path(program).name
        home = Path(os.environ["HOME"])
        self.rc = home / f"terminal-{next(_numbers)}/.zshrc"  # the one name that zsh allows
        self.rc.parent.mkdir()
        self.rc.write_text(f"{PROMPTS[self.shell]}\n{startup}\n")
        # Without these, fish parses every man page in the background.
        for cache in (".local/share", ".cache"):
            (home / cache / "fish/generated_completions").mkdir(parents=True, exist_ok=True)
        options = {
            "bash": ["--rcfile", str(self.rc)],
            "zsh": ["--no-globalrcs"],
            "fish": ["--init-command", f"source {self.rc}"],
        }
        self.words = [str(program), *options[self.shell], "-i"]
        self.child = pexpect.spawn(
            self.words[0],
            self.words[1:],
            cwd=directory,
            env={**os.environ, "TERM": "xterm", "ZDOTDIR": str(self.rc.parent)},
            dimensions=(50, 500),
            encoding="utf-8",
            codec_errors="replace",
            timeout=30,
        )
        self.child.delaybeforesend = self.child.delayafterread = None
        self.child.ptyproc.delayafterclose = 0.01
        self.child.logfile_read = self.raw = io.StringIO()
        self.screen = ""
        self.prompts = 0
        self.status = None
        self.prompt()

    def paste(self, text):
        self.send(f"\x1b[200~{text}\x1b[201~\r")

    def send(self, keys):
        self.child.send(keys)

    def expect(self, pattern):
        """Waits for a regular expression, and returns the text up to it."""
        seen = ""
        while True:
            which = self.child.expect([pattern, _WHAT_TERMINAL, pexpect.TIMEOUT])
            seen += self.child.before
            assert which < 2, f"no {pattern!r} after:\n{self.screen}{_ESCAPES.sub('', seen)}"
            if which == 0:
                break
            self.send("\x1b[?62c")
        seen = _ESCAPES.sub("", seen)
        self.screen += seen + (self.child.after if isinstance(self.child.after, str) else "")
        return seen

    def prompt(self):
        """Waits for the next prompt, and returns what came before it."""
        seen, last = "", self.prompts
        while self.prompts <= last:
            seen += self.expect(r"<prompt (\d+) (\d+)>")
            self.prompts, self.status = map(int, self.child.match.groups())
        return seen

    def run(self, *lines):
        """Types each line and waits for its prompt. Returns what the screen showed for the last."""
        for line in lines:
            self.send(line.replace("\n", "\r") + "\r")
            seen = self.prompt()
        return seen

    def value(self, words):
        """What `echo` makes of these words."""
        return re.findall(r"\[\[(.*)\]\]", self.run(f"echo '[''['{words}']]'"))[-1]

    def start(self, script):
        """Types a line that goes on running, and waits until it has started."""
        line = f"sh -c 'echo started $$; {script}'"
        self.send(line + "\r")
        self.expect(r"started \d+\r")
        return line

    def wait_until_idle(self):
        """A line editor that is still drawing may not act on Ctrl-C before the next key."""
        while not is_asleep(self.child.pid):
            os.sched_yield()

    def close(self):
        self.child.close(force=True)


def bash_is_old():
    """Whether the `bash` on PATH is older than 5.1, which brought an array PROMPT_COMMAND and bracketed paste."""
    return subprocess.run(["bash", "-c", "((BASH_VERSINFO[0] * 100 + BASH_VERSINFO[1] < 501))"]).returncode == 0


def commands(project):
    """The journal's commands, oldest first."""
    return [entry for entry in reversed(project.json("log")) if entry["kind"] == "command"]


def typed(project):
    return [(entry["command"], entry["exit"]) for entry in commands(project)]


def enable(project):
    project.configure("[hooks]\ndeadline = 30\n")  # however busy this machine is
    project.ckpt("enable")
    return project


@pytest.fixture
def enabled(project):
    return enable(project)


@pytest.fixture
def use_version(needs, home, monkeypatch):
    """After `use_version("bash-4.4")`, that program is the `bash` on PATH."""

    def use(program):
        (home / "versions").mkdir()
        (home / "versions" / program.partition("-")[0]).symlink_to(needs(program))
        monkeypatch.setenv("PATH", str(home / "versions"), prepend=os.pathsep)

    return use


@pytest.fixture(params=["system", *OLD_VERSIONS])
def each_version(request, use_version):
    """Repeats a test on the old versions of a shell, if that shell is in its name or among its parameters."""
    if request.param in OLD_VERSIONS:
        use_version(request.param)


def pytest_collection_modifyitems(items):
    def is_wanted(item):
        version = item.callspec.params["each_version"] if "each_version" in item.fixturenames else None
        if version not in OLD_VERSIONS:
            return True
        is_in_sample = zlib.crc32(item.name.encode()) % 6 == 0
        return version.partition("-")[0] in item.name.replace(version, "") and (IS_LONG_RUN or is_in_sample)

    items[:] = filter(is_wanted, items)


@pytest.fixture
def terminal(needs, project):
    """`terminal("zsh", before, after)` opens a shell in the project, with those rc lines around our own."""
    opened = []

    def start(shell, before="", after="", *, hooked=True, directory=project.root):
        opened.append(Terminal(needs(shell), directory, f"{before}\n{LOAD[shell] * hooked}\n{after}"))
        return opened[-1]

    yield start
    for each in opened:
        each.close()
