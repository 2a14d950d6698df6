"""What the observer logs and saves."""

import os
import socket
import stat
import sys
from pathlib import Path

import pytest
from observing import plan_for, reasons

from git_ckpt.errors import NewerFormatError
from git_ckpt.outside import observer, observer_log

pytestmark = pytest.mark.linux("the observer")

OBEYS = 'echo ready; while read -r line; do eval "$line"; echo done; done'


def python(code):
    return [sys.executable, "-Sc", f"import os, socket, threading\n{code}"]


def test_changes_in_the_workspace_are_logged_and_reads_are_not(scene):
    for name in ("gone", "mode", "read", "cut", "tree/deep/x", "tree/y"):
        scene.workspace.write(name, "text\n")
    seen = scene.run(
        """echo x >>src/a; echo x >'new
line'; rm gone; chmod 600 mode; cat read; truncate -s1 cut; mv tree src/moved; mkdir made; ln -s read link
        mkdir -p src; rm -f never-there; echo x >/dev/null; printf x >"$(printf '\\377')"
        """
    )
    moved = [f"{top}{rest}" for top in ("src/moved", "tree") for rest in ("", "/deep", "/deep/x", "/y")]
    assert scene.written(seen) == sorted(
        ["cut", "gone", "link", "made", "mode", "new\nline", "src/a", "\udcff", *moved]
    )
    assert (seen.observed, seen.is_open, seen.old_files, seen.connections) == ("full", False, {}, [])


@pytest.mark.parametrize(
    "command",
    [
        ": >../out/file",
        "echo x >>../out/file",
        "rm ../out/file",
        "chmod 600 ../out/file",
        "cd ../out; truncate -s0 ./file",
        "echo x >src/../../out/file",
        "ln -s ../out/file link; ln -s link again; echo x >again",
        'ln -s "$PWD/../out" link; rm link/../out/file',
        "exec 5<../out/file; echo x >/dev/fd/5",
        "cd ../out; echo x >/proc/self/cwd/file",
        "echo x >new; mv new ../out/file",
        "mv ../out/file taken; echo x >taken",
        python("os.truncate('../out/file', 0)"),
        python("os.unlink('file', dir_fd=os.open('../out', os.O_PATH))"),
        python("os.fchmod(os.open('../out/file', os.O_RDONLY), 0)"),
        python("threading.Thread(target=lambda: open('../out/file', 'w')).start()"),
    ],
    ids=lambda command: command if isinstance(command, str) else command[-1].split("\n")[1],
)
def test_an_outside_file_is_saved_first_however_it_is_reached(scene, command):
    before = os.stat(scene.out / "file")
    seen = scene.run(command)
    assert (scene.old(seen), seen.observed) == ({"out/file": "old\n"}, "full")
    (old,) = seen.old_files.values()
    assert (old.metadata.mode, old.metadata.mtime_ns) == (stat.S_IFREG | 0o644, before.st_mtime_ns)


@pytest.mark.parametrize("how", ["open", "openat2", "bad-pointers"])
def test_a_static_program(scene, static, how):
    assert scene.old(scene.run([static, how, "../out/file"])) == {"out/file": "old\n"}
    assert scene.out.read("file") == "new\n"


def test_a_file_that_the_command_inherits(scene):
    scene.workspace.call("sh", "-c", '"$@" >>../out/file 2>errors', "sh", *scene.line("echo x"))
    assert (scene.old(scene.read()), scene.written(scene.read())) == ({"out/file": "old\n"}, ["errors"])


def test_hard_links(scene):
    seen = scene.run("ln ../out/file ../out/second; echo x >../out/second")
    assert scene.old(seen) == {"out/second": None, "out/file": "old\n"}
    seen = scene.run("echo y >../out/file; rm ../out/second")
    assert scene.old(seen) == {"out/second": "x\n", "out/file": "x\n"}
    os.link(scene.out / "file", scene.workspace / "third")
    seen = scene.run("echo z >third")
    assert (scene.old(seen), scene.written(seen)) == ({"workspace/third": "y\n"}, ["third"])
    assert all(old.is_changed_in_place for old in seen.old_files.values())


def test_directories_that_are_made_moved_and_removed(scene, static):
    scene.out.write("a/b/c", "c\n")
    (scene.out / "a/link").symlink_to("b/c")
    was = {"out/a": "directory", "out/a/b": "directory", "out/a/b/c": "c\n", "out/a/link": "b/c"}
    seen = scene.run("cd ../out; mv a z; echo x >z/b/c; mv z a; echo c >a/b/c; mkdir new; : >new/f")
    absent = dict.fromkeys(["out/z", "out/z/b", "out/z/b/c", "out/z/link", "out/new", "out/new/f"])
    assert scene.old(seen) == was | absent
    assert scene.old(scene.run("rm -r ../out/a")) == was
    seen = scene.run([static, "exchange", "src", "../out/new"])
    assert scene.written(seen) == ["src", "src/a", "src/f"]
    assert scene.old(seen) == {"out/new": "directory", "out/new/f": "", "out/new/a": None}


def test_extended_attributes(scene):
    os.setxattr(scene.out / "file", "user.a b", b"1\x002")
    (old,) = scene.run(python("os.removexattr('../out/file', 'user.a b')")).old_files.values()
    assert old.xattrs[b"user.a b"] == b"1\x002"


def test_what_is_left_out_and_what_is_only_named(scene, home):
    private = ["home/.ssh/id", "home/.claude/x", "home/.claude.json", "home/.bash_history", "out/other/.git/HEAD"]
    for path in [*private, "dotfiles/aws/key", "home/.cache/x", "scratch/x", "out/__pycache__/x", "home/.sshd"]:
        scene.out.write(f"../{path}", "secret" if path != "home/.sshd" else "plain")
    (home / ".aws").symlink_to("../dotfiles/aws")
    os.mkfifo(scene.out / "fifo")
    scene.plan = plan_for(scene.workspace.root, {**os.environ, "TMPDIR": str(scene.top / "scratch")})
    script = 'cd ..; rm "$@" ~/.aws/key ~/.cache/x scratch/x out/__pycache__/x out/fifo ~/.sshd; rm "$(mktemp)"'
    named = dict.fromkeys([*private, "dotfiles/aws/key"], "private")
    seen = scene.run(["sh", "-ec", script, "sh", *private])
    assert scene.old(seen) == named | {"out/fifo": "special", "home/.sshd": "plain"}
    assert not any(b"secret" in path.read_bytes() for path in Path(scene.log).iterdir())
    assert {stat.S_IMODE(path.stat().st_mode) for path in Path(scene.log).iterdir()} == {0o600}
    assert stat.S_IMODE(os.stat(scene.log).st_mode) == 0o700


def test_only_the_temporary_directories_that_hold_the_workspace_or_home_are_saved():
    how = plan_for("/tmp/job/project", {"HOME": "/var/tmp/me/home", "TMPDIR": "/"})
    assert how.save == ["/tmp/job", "/var/tmp/me"]
    assert "/tmp" in how.skip and "/" not in how.skip


def test_files_beyond_the_budget_are_named(scene):
    scene.out.write("big", "b" * 10_000)
    scene.out.write("bigger", "b" * 10_001)
    seen = scene.run("cd ../out; rm big bigger file", budget=15_000)
    assert scene.old(seen) == {"out/big": "b" * 10_000, "out/bigger": "over-budget", "out/file": "old\n"}


def test_the_supervisors_memory_does_not_grow_with_a_file(scene):
    scene.out.write("big", b"0123456789abcdef" * (4 << 20))
    process = scene.start(OBEYS)
    scene.converse(process, "rm ../out/big")
    status = Path(f"/proc/{scene.keeper_and_supervisor()[1]}/status").read_text()
    assert int(status.partition("VmHWM:")[2].split()[0]) < 8 << 10
    (old,) = scene.read().old_files.values()
    assert Path(old.content).read_bytes() == b"0123456789abcdef" * (4 << 20)
    os.remove(old.content)


def test_marks_divide_a_log_among_calls(scene):
    process = scene.start(OBEYS, budget=4096)
    scene.converse(process, "echo 1 >src/a; echo 1 >../out/file; echo 2 >../out/file; : >first")
    first = observer_log.mark(scene.log)
    scene.converse(process, "echo 3 >src/a; echo 3 >../out/file")
    second = observer_log.mark(scene.log)
    one, two, three = scene.read(0, first), scene.read(first, second), scene.read(second)
    assert (scene.written(one), scene.old(one)) == (["first", "src/a"], {"out/file": "old\n"})
    assert (scene.written(two), scene.old(two)) == (["src/a"], {"out/file": "2\n"})
    assert max(one.written.values()) < min(two.written.values())
    assert (three.written, three.is_open, three.observed, three.end) == ({}, True, "full", second)
    assert sorted(os.listdir(scene.log)) == ["1", "2", "log"]


def test_connections(scene):
    with (
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.socket(type=socket.SOCK_DGRAM) as udp,
        socket.create_server("out/socket", family=socket.AF_UNIX),
        socket.create_server(f"\0ckpt-{os.getpid()}", family=socket.AF_UNIX),
    ):
        udp.bind(("127.0.0.1", 0))
        stream, datagram = tcp.getsockname(), udp.getsockname()
        for send in (f"sendto(b'x', {datagram})", f"sendmsg([b'x'], [], 0, {datagram})"):
            code = f"""
for _ in range(2): socket.socket().connect({stream})
socket.socket(type=socket.SOCK_DGRAM).{send}
for name in '../out/socket', '\\0ckpt-{os.getpid()}', 'absent': socket.socket(socket.AF_UNIX).connect_ex(name)
socket.socket(socket.AF_UNIX).bind('own')"""
            seen = scene.run(python(code))
            assert [(each.reach.value, each.address, each.is_local) for each in seen.connections] == [
                ("loopback", f"127.0.0.1:{stream[1]}", True),
                ("loopback", f"127.0.0.1:{datagram[1]}", True),
                ("unix", str(scene.out / "socket"), True),
                ("unix", f"@ckpt-{os.getpid()}", True),
            ]
            assert (scene.written(seen), udp.recv(9)) == (["own"], b"x")
            os.remove(scene.workspace / "own")


def test_an_address_on_the_network(scene):
    # The descriptor is -1, so the kernel refuses the call and nothing is sent anywhere.
    code = """import ctypes, struct
for family, rest in (2, socket.inet_aton('192.0.2.1')), (10, bytes(4) + socket.inet_pton(10, '2001:db8::1')):
    assert ctypes.CDLL(None).connect(-1, (struct.pack('<H', family) + b'\\1\\273' + rest).ljust(28, b'\\0'), 28) < 0"""
    assert [(each.address, each.is_local) for each in scene.run(python(code)).connections] == [
        ("192.0.2.1:443", False),
        ("[2001:db8::1]:443", False),
    ]


def test_our_own_processes_are_not_logged(scene, project):
    scene.workspace, scene.plan = project, plan_for(project.root)
    project.configure("[hooks]\ndeadline = 60\n")
    project.ckpt("enable")
    hook = [os.path.join(observer.PACKAGE, "git-ckpt-hook"), sys.executable, "begin", "--session", str(os.getpid())]
    seen = scene.run(["sh", "-ec", 'git ckpt save; echo true | "$@"; : >mine', "sh", *hook])
    assert len(project.json("log")) >= 2
    assert (scene.written(seen), seen.old_files, seen.connections, seen.observed) == (["mine"], {}, [], "full")


def test_a_users_command_that_we_start_is_logged(scene):
    code = """import os
from git_ckpt.platform.observation import children_observed
with children_observed(): os.system(': >theirs')
os.system(': >ours')"""
    assert scene.written(scene.run([sys.executable, "-c", code], ours=[sys.executable])) == ["theirs"]


@pytest.mark.parametrize(
    ("what", "reason", "lasts"),
    [("io_uring", "io_uring", 1), ("chroot", "mounts", 1), ("foreign", "architecture", 0), ("hide", "unreadable", 0)],
)
def test_what_it_cannot_see_is_said(scene, static, needs, what, reason, lasts):
    as_a_user = [needs("setpriv"), "--bounding-set=-sys_ptrace"] if os.geteuid() == 0 else []
    scene.workspace.call(*as_a_user, *scene.line([static, what, "made"]))
    seen = scene.read()
    assert (seen.observed, reasons(seen), seen.blind_spots[0].detail) == ("some", [reason], "observed")
    assert scene.workspace.read("made") == "new\n"
    assert reasons(scene.read(seen.end)) == [reason] * lasts


def test_a_ring_that_only_batches_epoll_hides_nothing(scene, static):
    seen = scene.run([static, "ring-epoll", "made"], status=None)
    if scene.done.returncode != 77:  # many containers refuse io_uring, and then there is nothing to hide either
        assert reasons(scene.run([static, "ring-open", "made"])) == ["io_uring"]
    assert reasons(seen) == []


def test_a_path_that_is_too_long_to_log(scene):
    seen = scene.run(python("for _ in range(20): os.mkdir('d' * 250); os.chdir('d' * 250)"))
    assert reasons(seen) == ["path"]


def test_a_log_that_is_missing_cut_damaged_or_newer(scene):
    scene.run(": >one; : >two")
    log = Path(scene.log, "log")
    whole = log.read_bytes()
    for size in range(len(whole) - 25):
        log.write_bytes(whole[:size])
        assert reasons(scene.read()) in (["no-log"], ["died"])
    log.write_bytes(whole.replace(b"\0write", b"\0old", 1))
    assert (reasons(scene.read()), scene.written(scene.read())) == (["damaged"], ["two"])
    log.write_bytes(whole.replace(b"log 1", b"log 2", 1))
    with pytest.raises(NewerFormatError):
        scene.read()
    log.unlink()
    assert (scene.read().observed, str(scene.read().blind_spots[0])) == ("none", "the observer left no log")
