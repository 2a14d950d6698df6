"""The C core and the hook client, built with ASan and UBSan, and with TSan. Any report fails the program."""

import os
import random
import subprocess
import sys
from pathlib import Path

import pytest
from fuzzing import SCALE, SEED, mutations

from git_ckpt.ipc import messages

TESTS = Path(__file__).parents[1]
NATIVE = TESTS.parent / "native"

pytestmark = [pytest.mark.parametrize("sanitizers", ["address,undefined", "thread"]), pytest.mark.linux("inotify")]


def build(program, sanitizers, *sources):
    options = ["-std=gnu11", "-O1", "-g", "-pthread", f"-fsanitize={sanitizers}", "-fno-sanitize-recover=all"]
    subprocess.run(["cc", *options, f"-I{NATIVE}", *sources, "-o", program], check=True)
    # Older releases of TSan cannot cope with the address randomization of newer kernels.
    can_fix_addresses = subprocess.run("setarch -R true", shell=True, capture_output=True).returncode == 0
    return [*["setarch", "-R"] * can_fix_addresses, str(program)]


def test_the_core(tmp_path, sanitizers):
    program = build(tmp_path / "exercise", sanitizers, TESTS / "native/exercise.c", *NATIVE.glob("*.c"))
    (tmp_path / "tree").mkdir()
    rounds = 2000 if sanitizers == "thread" else 50_000 * SCALE
    done = subprocess.run([*program, tmp_path / "tree", str(SEED), str(rounds)], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "done\n", "")


def test_the_hook_client(project, tmp_path, sanitizers):
    client = build(tmp_path / "client", sanitizers, *NATIVE.glob("client/*.c"))
    project.configure("[hooks]\ndeadline = 60\n")
    project.ckpt("enable")
    rng, count = random.Random(SEED), 3 if sanitizers == "thread" else 40

    def call(python, *words, **options):
        done = project.call(*client, python, *words, "--session", str(os.getpid()), **options)
        assert "Sanitizer" not in done.stderr and "runtime error" not in done.stderr, done.stderr
        return done.stderr

    pieces = ["../", "a/" * 2100, "x" * 5000, "'", '"', "\\", " ", "~", "~/", "/", ";", "\udcff", "src", "./", "\n"]
    lines = ["".join(rng.choices(pieces, k=rng.randrange(12))) for _ in range(count * SCALE)]
    for line in ["", "y" * 300_000, *lines]:
        assert call(sys.executable, "begin", stdin=f": {line}") == ""
        assert call(sys.executable, "end", "--status", "0", "--dir", str(project.root), stdin=f": {line}") == ""
    assert len(project.json("log")) == len(lines) + 2
    project.ckpt("daemon", "stop")

    # In place of Python, something that answers with a file's content and hangs up.
    impostor, reply = tmp_path / "impostor", tmp_path / "reply"
    impostor.write_text(f"#!/bin/sh\nhead -c 8 <&3 >/dev/null; cat '{reply}' >&3; exec timeout 0.05 cat <&3\n")
    impostor.chmod(0o755)
    reply.write_bytes(valid := messages.encode({"stderr": "a note\n", "other": "x"}))
    assert call(str(impostor), "begin", stdin="true", env={"GIT_CKPT_DAEMON": "0"}) == "a note\n"
    for data in mutations(valid, count):
        reply.write_bytes(data)
        call(str(impostor), "begin", stdin="true", env={"GIT_CKPT_DAEMON": "0"})

    # The files that it parses on the way.
    project.write("inner/.git", pointer := "gitdir: ../.git\n")
    settings = (project / ".git/ckpt/hook-settings").read_bytes()
    for one, other in zip(mutations(pointer.encode(), count // 2), mutations(settings, count // 2), strict=True):
        project.write("inner/.git", one)
        project.write(".git/ckpt/hook-settings", other)
        call("/bin/true", "begin", stdin="true", cwd="inner", env={"GIT_CKPT_DAEMON": "0"})
