"""Calls the native hook client as a shell's hooks do."""

import os
from contextlib import contextmanager

from git_ckpt.platform.installation import client_words


class Session:
    """A shell session. By default it is the test's own process."""

    def __init__(self, project, pid=None, env=None):
        self.project = project
        self.pid = str(pid or os.getpid())
        self.env = env

    def begin(self, line, cwd="", **options):
        words = [*client_words(), "begin", "--session", self.pid]
        return self.project.call(*words, stdin=line, cwd=cwd, env=self.env, **options)

    def end(self, line, status=0, cwd="", began_in=""):
        directory = os.path.normpath(self.project / began_in)
        words = [*client_words(), "end", "--session", self.pid, "--status", str(status), "--dir", directory]
        return self.project.call(*words, stdin=line, cwd=cwd, env=self.env)

    @contextmanager
    def running(self, line):
        self.begin(line)
        yield
        self.end(line)
        self.settle()

    def type(self, line):
        """Runs a line between its hooks."""
        self.begin(line)
        self.end(line, self.project.call("sh", "-c", line, status=None).returncode)
        self.settle()

    def settle(self):
        """Waits for the end hook's checkpoint, as a person's pause would."""
        from git_ckpt.ipc import control

        git_dir = self.project / ".git"
        if git_dir.is_file():
            git_dir = self.project / git_dir.read_text().removeprefix("gitdir: ").strip()
        control.ask(f"{git_dir}/ckpt", "status", timeout=60)
