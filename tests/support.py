"""Scratch repositories, and a view of them that owes nothing to the code under test."""

import json
import os
import select
import signal
import stat
import subprocess
import sys
import sysconfig
import threading
from contextlib import suppress
from pathlib import Path

# Where this Python's `git-ckpt` is comes first.
PATH = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
IS_LONG_RUN = bool(os.environ.get("GIT_CKPT_TEST_LONG"))  # every combination, and not a sample
# For a file's name. It is not UTF-8, except on macOS, which refuses such names.
ODD_BYTE = "ß".encode() if sys.platform == "darwin" else b"\xff"
MACHINE_SETTINGS = "vault.keep_free_percent = 0\nhooks.deadline = 30\n"  # however full or busy this machine is
_SETS_UP_PROCESS = {"PATH", "PYTHONPATH", "LD_PRELOAD", "LANG", "LC_ALL", "TZ", "TMPDIR"}  # read when Python starts


def isolated_environment(home):
    settings = home / ".config/git-ckpt/config.toml"
    settings.parent.mkdir(parents=True, exist_ok=True)
    settings.write_text(MACHINE_SETTINGS)
    (home / ".gitconfig").write_text("[user]\nname = test\nemail = test@example.com\n[init]\ndefaultBranch = main\n")
    return {"HOME": str(home), "PATH": PATH, "GIT_CONFIG_NOSYSTEM": "1", "LANG": "C.UTF-8", "TZ": "UTC"}


def _ps(*options):
    return subprocess.run(["/bin/ps", *options], capture_output=True).stdout


def _command_lines():
    """Each process's id, and its words with spaces between them."""
    if sys.platform != "linux":
        yield from (line.strip().partition(b" ")[::2] for line in _ps("-Aww", "-o", "pid=", "-o", "args=").splitlines())
        return
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            yield pid, Path(f"/proc/{pid}/cmdline").read_bytes().replace(b"\0", b" ")


def stop_daemons(directory):
    """Ends each daemon that was started for a workspace below a test's own directory."""
    for pid, line in _command_lines():
        if b" git_ckpt.daemon " in line and b" %s/" % os.fsencode(directory) in line:
            with suppress(OSError):
                os.kill(int(pid), signal.SIGKILL)


def is_asleep(pid):
    if sys.platform != "linux":
        return _ps("-o", "stat=", "-p", str(pid)).strip().startswith((b"S", b"I"))
    return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("S")


def watch_for_exit(pid):
    """Something that `select` finds readable once the process has ended."""
    if sys.platform == "linux":
        return os.pidfd_open(pid)
    queue = select.kqueue()
    queue.control([select.kevent(pid, select.KQ_FILTER_PROC, select.KQ_EV_ADD, select.KQ_NOTE_EXIT)], 0)
    return queue


def snapshot(root, *, times=False):
    """Every path below `root` but its `.git`, with its type and mode, and its content or target."""
    found = {}
    root = os.fsencode(root)
    for directory, subdirectories, names in os.walk(root):
        if directory == root:
            subdirectories[:] = [name for name in subdirectories if name != b".git"]
            names = [name for name in names if name != b".git"]
        for name in subdirectories + names:
            path = os.path.join(directory, name)
            status, content = os.lstat(path), None
            if stat.S_ISLNK(status.st_mode):
                content = os.readlink(path)
            elif stat.S_ISREG(status.st_mode):
                content = Path(os.fsdecode(path)).read_bytes()
            when = (status.st_mtime_ns,) if times and not stat.S_ISDIR(status.st_mode) else ()
            found[os.fsdecode(os.path.relpath(path, root))] = (stat.filemode(status.st_mode), content, *when)
    return found


class Project:
    may_fork = False  # conftest.py sets these two for each test
    threads = 1  # how many this process has while the test has none of its own

    def __init__(self, root):
        self.root = Path(root)

    @classmethod
    def create(cls, root, *options):
        Path(root).mkdir(parents=True)
        project = cls(root)
        project.git("init", "--quiet", *options)
        return project

    def populate(self):
        self.write(".gitignore", ".env\nnode_modules/\nbuild/\n")
        self.write("README.md", "# project\n")
        self.write("src/app.py", "".join(f"line {number}\n" for number in range(1, 21)))
        self.write("src/util.py", "def util(): ...\n")
        self.commit("start")
        self.write(".env", "KEY=first-secret\n")
        self.write("node_modules/pad/index.js", "module.exports = 'pad';\n")
        return self

    def __truediv__(self, path):
        return self.root / path

    def write(self, path, content, mode=None):
        file = self.root / os.fsdecode(path)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(os.fsencode(content))
        if mode is not None:
            file.chmod(mode)
        return file

    def read(self, path):
        return os.fsdecode((self.root / path).read_bytes())

    def configure(self, toml):
        """Writes this repository's private settings."""
        (self.root / ".git/ckpt").mkdir(mode=0o700, exist_ok=True)
        self.write(".git/ckpt/config.toml", toml)

    def snapshot(self, **options):
        return snapshot(self.root, **options)

    def call(self, *words, status=0, cwd="", env=None, stdin=b"", **options):
        """Runs a program and asserts its exit status, unless that is None. Output comes back as text."""
        done = subprocess.run(
            words,
            cwd=self.root / cwd,
            env={**os.environ, **(env or {})},
            input=os.fsencode(stdin),
            capture_output=True,
            timeout=120,
            **options,
        )
        done.stdout, done.stderr = os.fsdecode(done.stdout), os.fsdecode(done.stderr)
        assert "Traceback" not in done.stderr, done.stderr
        assert status in (None, done.returncode), f"{words} exited {done.returncode}\n{done.stdout}{done.stderr}"
        return done

    def git(self, *words, **options):
        return self.call("git", *words, **options).stdout.rstrip("\n")

    def commit(self, message="work"):
        self.git("add", "--all")
        self.git("commit", "--quiet", "--allow-empty", "-m", message)
        return self.git("rev-parse", "HEAD")

    def sh(self, script, **options):
        return self.call("sh", "-ec", script, **options).stdout

    def ckpt(self, *words, status=0, cwd="", env=None, prepare=(), **options):
        """Runs in a fork of this process if it can, which spares Python's start. See forked.py for `prepare`."""
        needs_process = options or _SETS_UP_PROCESS.intersection(env or ()) or threading.active_count() > self.threads
        if not prepare and (needs_process or not self.may_fork):
            return self.call("git", "ckpt", *map(str, words), status=status, cwd=cwd, env=env, **options)
        from forked import run_command

        done = run_command(words, self.root / cwd, env, prepare)
        assert "Traceback" not in done.stderr, done.stderr
        assert status in (None, done.returncode), f"{words} exited {done.returncode}\n{done.stdout}{done.stderr}"
        return done

    def json(self, command, *words, **options):
        return json.loads(self.ckpt(command, "--json", *words, **options).stdout)

    def run(self, script, **options):
        """Runs a shell script as a journaled command, and returns its entry."""
        return self.json("run", "--", "sh", "-c", script, **options)

    def index(self):
        """Every entry with its stage and flags. Of the debugging lines, only intent-to-add is kept."""
        fields = self.git("ls-files", "-z", "-v", "--stage", "--debug").split("\0")
        entries = [fields[0], *(field.split("\n", 5)[-1] for field in fields[1:-1])] if fields[0] else []
        flags = [int(field.split("flags: ")[1].split("\n")[0], 16) for field in fields[1:]]
        return [(entry, bool(flag & 1 << 29)) for entry, flag in zip(entries, flags, strict=True)]

    def head(self):
        """The commit and the branch. Either may be empty."""
        return self.git("rev-parse", "-q", "--verify", "HEAD", status=None), self.git(
            "symbolic-ref", "-q", "HEAD", status=None
        )

    def state(self):
        return self.snapshot(), self.index(), self.head()

    def objects(self):
        """The content of every git object, reachable or not."""
        return self.git("cat-file", "--batch-all-objects", "--batch")

    def assert_sound(self):
        done = self.call("git", "fsck", "--strict", "--no-dangling", "--no-progress", env={"GIT_ADVICE": "0"})
        said = done.stdout + done.stderr
        assert all(line.startswith("notice:") for line in said.splitlines()), said
