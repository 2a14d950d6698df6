"""The observer, built with ASan and UBSan. It has no threads. A report kills the supervisor, which the log shows."""

import os
import random
import subprocess
import sys
from pathlib import Path

import pytest
from fuzzing import SCALE, SEED, mutations

from git_ckpt.outside import observer, shell_prefix

pytestmark = pytest.mark.linux("the observer")

NATIVE = Path(__file__).parents[2] / "native"
# Tries several calls on each path that it is given, all of which stay below the test's own directory.
TRIES = """import os, socket, sys
for path in sys.argv[1:]:
    for call in (
        lambda: os.mkdir(path), lambda: open(path + '/f', 'w').close(), lambda: os.symlink(path, path + 'l'),
        lambda: os.link(path + '/f', path + 'h'), lambda: os.setxattr(path + 'h', 'user.a', b'b' * 99),
        lambda: os.chmod(path + 'l', 0o755), lambda: os.rename(path, path + 'r'), lambda: os.unlink(path + 'h'),
        lambda: socket.socket(socket.AF_UNIX).bind(path), lambda: socket.socket(socket.AF_UNIX).connect(path),
    ):
        try: call()
        except OSError: pass"""


def test_odd_paths_and_options(scene, project, static, tmp_path, monkeypatch):
    sources = [*NATIVE.glob("observer/*.c"), NATIVE / "client/workspace.c", NATIVE / "client/side.c"]
    options = ["-std=gnu11", "-O1", "-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    subprocess.run(["cc", *options, *sources, "-o", tmp_path / "observe"], check=True)
    monkeypatch.setattr(observer, "PROGRAM", str(tmp_path / "observe"))
    for variable in ("ASAN_OPTIONS", "UBSAN_OPTIONS"):
        monkeypatch.setenv(variable, f"log_path={tmp_path}/report")

    (scene.out / "loop").symlink_to("loop")
    (scene.out / "long").symlink_to("./" * 2040)
    rng = random.Random(SEED)
    starts = ["./", "../out/", f"{scene.out.root}/", "/proc/self/cwd/"]
    pieces = ["a", "/", "./", "b/../", "x" * 255, "./" * 2020, "loop/", "long/", "\udcff", " ", "\n", "file"]
    paths = [rng.choice(starts) + "".join(rng.choices(pieces, k=rng.randrange(5))) + "z" for _ in range(150 * SCALE)]
    for first in range(0, len(paths), 150):
        seen = scene.run([sys.executable, "-Sc", TRIES, *paths[first : first + 150]], deadline=60)
        assert seen.written and seen.old_files and seen.observed == "full"
    assert scene.run([static, "bad-pointers", "../out/file"], deadline=60).observed == "full"

    project.ckpt("enable")
    own = project / ".git/ckpt"
    shell_prefix.write_options(str(own), scene.plan)
    header, logs, rest = (own / "observer-options").read_bytes().partition(b"/observer\0")
    for data in [rest, b"\0" * 5000, b"x" * 300_000, *mutations(rest, 20 * SCALE)]:
        (own / "observer-options").write_bytes(header + logs + data)
        line = "eval 'echo ran' && pwd -P >/dev/null"
        assert project.call(observer.PROGRAM, "--shell-line", line).stdout == "ran\n"
    assert os.listdir(own / "observer")
    assert [Path(tmp_path, name).read_text() for name in os.listdir(tmp_path) if name.startswith("report")] == []
