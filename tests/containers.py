"""A container that shares a project with the test: real namespaces, and one shell that stays between commands."""

import os
import shlex
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

from support import isolated_environment

from git_ckpt.platform.installation import client_words

_DONE = "--done--"


class Container:
    """It has its own pids, network, host name and HOME. The project is at `root`, and not where the host has it."""

    def __init__(self, bwrap, project, name, *options, env=None):
        self.directory = project.root.parent / name
        self.root, self.home = self.directory / "workspace", self.directory / "home"
        self.root.mkdir(parents=True, exist_ok=True)
        namespaces = ["--unshare-pid", "--unshare-net", "--unshare-uts", "--hostname", name, "--die-with-parent"]
        mounts = ["--dev-bind", "/", "/", "--proc", "/proc", "--bind", project.root, self.root, "--tmpfs", project.root]
        self._bwrap = subprocess.Popen(
            [bwrap, *namespaces, *mounts, *options, "--chdir", self.root, "sh"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            env=isolated_environment(self.home) | (env or {}),
        )
        self.pid = int(self.sh("echo $$"))

    def sh(self, script, status=0):
        """Runs a script in the container's shell, and returns all that it prints."""
        self._bwrap.stdin.write(f"{{ {script}\n}} </dev/null; printf '\\n{_DONE} %d\\n' $?\n")
        self._bwrap.stdin.flush()
        output = ""
        while not (line := self._bwrap.stdout.readline()).startswith(_DONE):
            assert line, f"the container has ended: {output}"
            output += line
        assert "Traceback" not in output, output
        assert int(line.split()[1]) == status, f"{script}: {line}{output}"
        return output.strip()

    def _hook(self, line, words):
        assert self.sh(f"printf %s {shlex.quote(line)} | {shlex.join(client_words())} {words} --session $$") == ""

    def begin(self, line):
        self._hook(line, "begin")

    def end(self, line):
        self._hook(line, 'end --status 0 --dir "$PWD"')
        self.sh("git ckpt daemon status")  # it waits for the end hook's checkpoint

    def type(self, line, status=0):
        self.begin(line)
        output = self.sh(line, status)
        self.end(line)
        return output

    def kill(self):
        """As `docker kill` does. When the first process of a pid namespace has ended, so have all the others."""
        if self._bwrap.poll() is None:
            first = int(Path(f"/proc/{self._bwrap.pid}/task/{self._bwrap.pid}/children").read_text())
            with suppress(ProcessLookupError):
                os.kill(first, signal.SIGKILL)
            self._bwrap.communicate()
