"""Run and time processes with a scratch HOME and a cleared environment."""

import os
import shlex
import shutil
import subprocess
import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

GIT_CONFIG = """\
[user]
name = Benchmark
email = benchmark@example.com
[init]
defaultBranch = main
[gc]
auto = 0
"""


class Failed(Exception):
    """A command failed, or did not do the work that it was timed for."""


def check(condition: object, complaint: str) -> None:
    if not condition:
        raise Failed(complaint)


def installed(program: str) -> bool:
    return shutil.which(program) is not None


@dataclass(frozen=True)
class Result:
    stdout: str
    seconds: float
    peak_bytes: int = 0


@dataclass(frozen=True)
class Sandbox:
    """A working directory and the whole environment of the processes started in it."""

    cwd: Path
    env: Mapping[str, str]
    metered: bool = False  # Whether results carry `peak_bytes`, at the price of one more process.

    @classmethod
    def create(cls, home: Path) -> "Sandbox":
        (home / ".gitconfig").write_text(GIT_CONFIG)
        (home / "run").mkdir(mode=0o700)
        env = {
            "PATH": os.pathsep.join(os.path.abspath(folder) for folder in os.get_exec_path()),
            "HOME": str(home),
            "XDG_RUNTIME_DIR": str(home / "run"),
            "LANG": "C.UTF-8",
            "GIT_CONFIG_NOSYSTEM": "1",
        }
        return cls(home, env)

    def at(self, cwd: Path) -> "Sandbox":
        return replace(self, cwd=cwd)

    def setting(self, **variables: str) -> "Sandbox":
        return replace(self, env={**self.env, **variables})

    def run(self, *words: str | Path, stdin: str = "") -> Result:
        """Run one process to its end, and raise `Failed` unless it exits with 0."""
        argv = [str(word) for word in words]
        if not self.metered:
            return self._spawn(argv, stdin)
        # GNU time, because a direct child would inherit this interpreter's own peak.
        with tempfile.NamedTemporaryFile("r") as kibibytes:
            result = self._spawn(["time", "--format=%M", f"--output={kibibytes.name}", *argv], stdin)
            return replace(result, peak_bytes=int(kibibytes.read()) * 1024)

    def _spawn(self, argv: list[str], stdin: str) -> Result:
        program = shutil.which(argv[0], path=self.env["PATH"])
        # Files, not pipes: a daemon that inherited a pipe would keep it open.
        with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
            start = time.perf_counter()
            status = subprocess.run(
                argv,
                executable=program,
                cwd=self.cwd,
                env=self.env,
                input=stdin.encode(),
                stdout=out,
                stderr=err,
                check=False,
            ).returncode
            seconds = time.perf_counter() - start
            out.seek(0)
            err.seek(0)
            stdout, stderr = (stream.read().decode(errors="replace") for stream in (out, err))
        check(status == 0, f"{shlex.join(argv)} exited with {status}: {(stderr or stdout).strip()[-1000:]}")
        return Result(stdout, seconds)
