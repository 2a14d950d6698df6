"""Builds C for either Linux architecture with Zig, which brings the kernel's headers, and runs it under qemu-user."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

NATIVE = Path(__file__).parents[2] / "native"
LIBRARIES = "/usr/aarch64-linux-gnu"  # where Debian's libc6-arm64-cross puts them


@pytest.fixture(scope="session")
def zig_cc(tmp_path_factory):
    """`zig_cc("aarch64", ...)` runs the compiler for that machine, and returns what it printed."""
    pytest.importorskip("ziglang")
    cache = str(tmp_path_factory.mktemp("zig"))

    def compile(machine, *arguments):
        # Zig would spend most of its time on building its own runtime library, which nothing here needs.
        options = ["-target", f"{machine}-linux-gnu.2.28", "-std=gnu11", "-O2", "-UNDEBUG", "-rtlib=none"]
        done = subprocess.run(
            [sys.executable, "-m", "ziglang", "cc", *options, f"-I{NATIVE}", *arguments],
            env={"ZIG_GLOBAL_CACHE_DIR": cache, "ZIG_LOCAL_CACHE_DIR": cache},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return compile


@pytest.fixture
def qemu(needs):
    """The words that run an AArch64 program, with pages of 64 kB if this qemu can: version 9 dropped that."""
    words = [needs("qemu-aarch64"), "-L", LIBRARIES]
    if not os.path.exists(f"{LIBRARIES}/lib/libc.so.6"):
        pytest.skip("needs libc6-arm64-cross")
    usage = subprocess.run([*words, "-h"], capture_output=True, text=True).stdout
    return [*words, "-p", "65536"] if "set the host page size" in usage else words
