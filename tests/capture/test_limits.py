"""Each stated limit: up to it all works, and beyond it there is a refusal or a stated gap."""

import os
import struct

import pytest
from inprocess import gaps, in_process, tiers  # noqa: F401
from store_support import assert_sound, vault_files

from git_ckpt.ipc import messages


def nest(project, name, depth, content):
    """Writes a file that many directories down, which no single path could reach."""
    fd = os.open(project.root, os.O_RDONLY)
    for _ in range(depth):
        if not os.access(name, os.F_OK, dir_fd=fd):
            os.mkdir(name, dir_fd=fd)
        fd, parent = os.open(name, os.O_RDONLY, dir_fd=fd), fd
        os.close(parent)
    with open(os.open("f" * 255, os.O_RDWR | os.O_CREAT, 0o644, dir_fd=fd), "r+") as file:
        os.close(fd)
        held = file.read()
        file.seek(0)
        file.write(content or held)
    return held


@pytest.fixture
def deep(project):
    yield project
    project.call("sh", "-c", "rm -rf d*")  # too deep for pytest's own clean-up


@pytest.mark.parametrize(("name", "depth"), [("d", 256), ("d" * 199, 19)], ids=["depth", "length"])
def test_the_deepest_covered_path_goes_through_every_command(deep, name, depth):
    deep.ckpt("save", "without")
    nest(deep, name, depth, "one")
    deep.ckpt("save", "with")
    nest(deep, name, depth, "two")
    assert "+two" in deep.ckpt("diff", "with").stdout
    deep.ckpt("restore", "without")
    assert not (deep / name).exists()
    deep.ckpt("gc")
    deep.ckpt("restore", "with")
    assert nest(deep, name, depth, None) == "one"
    assert_sound(deep)
    assert len(deep.json("purge", name)["paths"]) == 1


@pytest.mark.parametrize(("name", "depth", "covered"), [("d", 3000, 256), ("d" * 199, 40, 19)], ids=["depth", "length"])
def test_what_lies_deeper_is_named_and_left_alone(deep, name, depth, covered):
    deep.ckpt("save", "without")
    nest(deep, name, depth, "precious")
    [left_out] = deep.json("save", "with")["not_stored"]
    assert "/".join([name] * (covered + 1)).startswith(left_out["path"]) and "deep" in left_out["reason"]
    assert [kind for kind, _ in gaps(deep.json("restore", "without", status=3))] == ["watched"]
    assert nest(deep, name, depth, None) == "precious"


def test_too_many_files_are_refused_before_any_is_read(project):
    project.configure("[scope]\nmax_files = 50\n")
    for number in range(60):
        project.write(f"build/{number}", str(number))
    assert "more than 50 new or changed paths" in project.ckpt("save", status=1).stderr
    assert vault_files(project) == [] and project.json("list") == []


@pytest.mark.parametrize(("option", "most"), [((), 200), (("-m",), 65_536)], ids=["name", "message"])
def test_the_longest_name_and_message(project, option, most):
    assert f"at most {most:,}" in project.ckpt("save", *option, "x" * (most + 1), status=1).stderr
    project.ckpt("save", *option, "x" * most)
    assert len(project.json("list")) == 1


def test_an_oversized_daemon_message_is_refused_on_its_header():
    parts = [b"CKH1" + struct.pack("=I", (16 << 20) + 1)]
    with pytest.raises(messages.ProtocolError, match="over the limit"):
        messages.read(lambda _: parts.pop())
    largest = messages.encode({"k": "v" * ((16 << 20) - 3)})
    assert len(messages.read(lambda size: largest[:8] if size == 8 else largest[8:])["k"]) == (16 << 20) - 3


def test_an_oversized_settings_file_is_refused(project):
    project.write(".ckpt.toml", "#" * ((1 << 20) + 1))
    assert "over the limit of 1 MiB" in project.ckpt("save", status=1).stderr
