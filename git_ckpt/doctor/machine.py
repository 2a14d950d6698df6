"""Checks what is the same for every repository: git, the hook client and its daemon, and the manual."""

import os
import re
import shlex
import shutil
import subprocess
import sysconfig
from pathlib import Path

from git_ckpt.doctor.findings import NOTE, OK, PROBLEM, Finding
from git_ckpt.doctor.probe import TIMEOUT, Probe
from git_ckpt.errors import CkptError
from git_ckpt.git.process import Git
from git_ckpt.ipc import control
from git_ckpt.platform import installation

_OLDEST_GIT = (2, 30)


def git() -> Finding:
    version = Git("/", {}).text("version")
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST_GIT:
        return Finding("git", PROBLEM, f"{version} is too old", "install git {}.{} or later".format(*_OLDEST_GIT))
    if not shutil.which("git-ckpt"):
        fix = f'export PATH={shlex.quote(sysconfig.get_path("scripts"))}:"$PATH"'
        return Finding("git", PROBLEM, "'git-ckpt' is not on PATH, so git has no 'ckpt' command", fix)
    return Finding("git", OK, version)


def client(probe: Probe) -> Finding:
    try:
        words = installation.client_words()
    except CkptError as error:
        return Finding("client", PROBLEM, error.message, error.hints[0])
    file = probe.new_file()
    session = ["--session", str(os.getpid())]
    complaint = probe.fire([*words, "begin", *session], "touch probe\n")
    Path(file).touch()
    probe.fire([*words, "end", *session, "--status", "0", "--dir", probe.root], "touch probe\n")
    if not probe.was_journaled(file):
        return Finding(
            "client", PROBLEM, f"it took no checkpoint: {complaint or 'no reason given'}", "install git ckpt again"
        )
    if control.ask(probe.own_dir, "status"):
        return Finding("client", OK, "it started a daemon, which took a checkpoint")
    return Finding("client", NOTE, "it works, but with no daemon each hook scans in full", "unset GIT_CKPT_DAEMON")


def manual() -> Finding:
    man = shutil.which("man")
    if not man:
        return Finding("manual", NOTE, "there is no 'man' to show it", "install man, or use 'git ckpt <command> -h'")
    if subprocess.run([man, "-w", "git-ckpt"], capture_output=True, timeout=TIMEOUT).returncode == 0:
        return Finding("manual", OK, "'git help ckpt' finds it")
    # Every installer unpacks the pages, but `uv tool` leaves them where man does not look.
    roots = [sysconfig.get_path("data"), sysconfig.get_path("data", sysconfig.get_preferred_scheme("user"))]
    place = next((f"{root}/share/man" for root in roots if os.path.exists(f"{root}/share/man/man1/git-ckpt.1")), None)
    fix = f'add to your rc file: export MANPATH={shlex.quote(place)}:"$MANPATH"' if place else "install git ckpt again"
    return Finding("manual", NOTE, "man does not find it, so 'git help ckpt' and 'git ckpt --help' fail", fix)
