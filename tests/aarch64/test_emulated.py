"""The C core and the hook client on AArch64, where `char` is unsigned and a page may be 64 kB."""

import errno
import os
import random
import shutil
import struct
import subprocess
from pathlib import Path
from stat import S_ISDIR

import oracle
import pytest
from agent_hooks import Claude, answer, before_shell, decision, entries
from fuzzing import SEED
from hook_client import Session

from git_ckpt.platform.installation import client_words
from git_ckpt.platform.native import ffi, lib, output

pytestmark = [pytest.mark.xdist_group("aarch64"), pytest.mark.linux("qemu-user")]

TESTS = Path(__file__).parents[1]
NATIVE = TESTS.parent / "native"
# A byte from 0x80 up sorts before "a" as a signed char, and after it as an unsigned one.
NAMES = [b"a", b"a.b", b"\x7f", b"\x80", b"a\xff", b"\xff", "é".encode(), b"new\nline", b"z" * 255]
LATER = 2**62
REPORT, STAT = struct.Struct("<q6I"), struct.Struct("<QQqqII")  # as in ckpt.h


@pytest.fixture(scope="module")
def core_program(zig_cc, tmp_path_factory):
    program = tmp_path_factory.mktemp("core") / "core"
    zig_cc("aarch64", TESTS / "aarch64/core.c", *NATIVE.glob("*.c"), "-o", program)
    return program


@pytest.fixture
def core(qemu, core_program):
    def run(*words, status=0):
        done = subprocess.run([*qemu, core_program, *words], capture_output=True)
        assert (done.returncode, done.stderr) == (status, b"")
        return done.stdout

    return run


def test_the_emulated_machine_differs_from_this_one(core, qemu):
    page_size, least_char = map(int, core("machine").split())
    assert (page_size, least_char) == (65536 if "-p" in qemu else 4096, 0)


def read_reports(data):
    """A scan's output, in the form that the twin gives."""
    reports = {}
    while data:
        _, _, error, path_size, count, names_size, changed_count = REPORT.unpack_from(data)
        parts = struct.Struct(f"<{path_size}s{count * STAT.size}s{names_size}s{changed_count}I")
        path, stats, names, *changed = parts.unpack_from(data, REPORT.size)
        names = names.split(b"\0")[:-1]
        listing = dict(zip(names, STAT.iter_unpack(stats), strict=True))
        reports[path] = None if error else (listing, {names[at] for at in changed})
        data = data[REPORT.size + parts.size :]
    return reports


def scan_natively(top, table_file):
    table, dump = ffi.gc(lib.ckpt_table_new(), lib.ckpt_table_free), table_file.read_bytes()
    assert lib.ckpt_table_load(table, dump, len(dump)) == 0
    root = os.open(top, os.O_RDONLY)
    reports = output(lib.ckpt_scan, table, root, ffi.NULL, 0, LATER, 1)
    os.close(root)
    table_file.write_bytes(output(lib.ckpt_table_dump, table, False))
    return reports


def test_the_scan_agrees_with_its_twin_and_shares_a_table_with_the_native_build(core, tmp_path):
    top, table = tmp_path / "tree", tmp_path / "table"
    shutil.copytree(TESTS.parent / "git_ckpt", top)  # it has enough directories for threads
    for name in map(os.fsdecode, NAMES):
        (top / name).mkdir()
        (top / name / name).write_text("content")
    (top / "link").symlink_to("a")  # O_NOFOLLOW and O_DIRECTORY have other values on AArch64
    os.mkfifo(top / "fifo")
    (top / "sparse").touch()
    os.truncate(top / "sparse", 5 << 30)
    os.utime(top / "sparse", ns=(-5, -5))
    table.touch()

    twin, wanted = oracle.Table(top), [b"", b"link", b"fifo"]
    while wanted:
        reports = twin.scan(wanted, LATER)
        assert read_reports(core("scan", top, str(LATER), table, *wanted)) == reports
        listings = {directory: report[0] for directory, report in reports.items() if report}
        wanted = [
            os.path.join(directory, name)
            for directory, listing in listings.items()
            for name, stat in listing.items()
            if S_ISDIR(stat[4])
        ]
    assert core("scan", top, str(LATER), table) == scan_natively(top, table) == b""

    for name in map(os.fsdecode, NAMES):
        (top / name / name).write_text("other content")
        (top / name / "\udcfe").touch()
    shutil.rmtree(top / "store")
    expected = twin.scan(None, LATER)
    assert expected[b"\xff"][1] == {b"\xfe", b"\xff"} and expected[b"store"] is None
    assert read_reports(core("scan", top, str(LATER), table)) == expected


def node_of(records):
    header = struct.pack("<4sI", b"CKN1", len(records)).ljust(oracle.HEADER, b"\0")
    return b"".join([header, *records.values(), *(name + b"\0" for name in records)])


def test_the_manifest_diff_agrees_with_its_twin(core, tmp_path):
    rng, old, new = random.Random(SEED), tmp_path / "old", tmp_path / "new"
    many = [*NAMES, *(b"%d" % number for number in range(200))]  # then the count has a byte from 0x80 up too
    for names in [NAMES] * 5 + [many]:
        listed = [sorted(rng.sample(names, len(names) * 3 // 4)) for _ in range(2)]
        for file, chosen in zip((old, new), listed, strict=True):
            file.write_bytes(node_of({name: rng.choice([b"\x7f", b"\xff"]) * oracle.RECORD for name in chosen}))
        expected = [
            tuple(chosen.index(name) if name in chosen else -1 for chosen in listed)
            for name in oracle.differing_names(old.read_bytes(), new.read_bytes())
        ]
        assert list(struct.iter_unpack("<ii", core("diff", old, new))) == expected

    new.write_bytes(node_of(dict.fromkeys([b"\xff", b"a"], bytes(oracle.RECORD))))  # in the order of signed chars
    core("diff", old, new, status=errno.EINVAL)


def test_every_function_of_the_core(zig_cc, qemu, tmp_path):
    zig_cc("aarch64", TESTS / "native/exercise.c", *NATIVE.glob("*.c"), "-o", tmp_path / "exercise")
    (tmp_path / "tree").mkdir()
    done = subprocess.run([*qemu, tmp_path / "exercise", tmp_path / "tree", str(SEED), "2000"], capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"done\n", b"")


def test_the_hook_client_starts_a_daemon_and_serves_a_shell_and_an_agent(zig_cc, qemu, empty, tmp_path, monkeypatch):
    zig_cc("aarch64", *NATIVE.glob("client/*.c"), "-o", tmp_path / "client")
    installed, python = client_words()
    # Under the installed client's name, it counts as part of the same installation.
    for module in ("agent_hooks", "hook_client"):
        monkeypatch.setattr(f"{module}.client_words", lambda: [*qemu, "-0", installed, tmp_path / "client", python])
    project = type(empty).create(tmp_path / "prøject 😀").populate()
    project.configure('[hooks]\ndeadline = 60\n[gate]\nagents = "deny"\n')
    project.ckpt("enable")
    before = project.snapshot()

    # The line is longer than a page, and has bytes from 0x80 up, as its size in the message does.
    Session(project).type(line := "rm -r src .env; echo é > ü # ".ljust(0x18080, "x"))
    (command,) = entries(project, "command")
    assert command["command"].startswith(line[:100])
    daemon = project.json("daemon", "status")["pid"]
    project.ckpt("undo")
    assert project.snapshot() == before

    # The client finds this workspace only by decoding the \u escapes in the payload's "cwd".
    Claude(project, cwd="..").shell("rm README.md # é")
    assert entries(project, "tool")[-1]["command"] == "rm README.md # é"
    assert decision(answer(project, "claude", before_shell("claude", project, "git push"))) == "deny"
    assert project.json("daemon", "status")["pid"] == daemon
    project.ckpt("undo")
    assert project.snapshot() == before
