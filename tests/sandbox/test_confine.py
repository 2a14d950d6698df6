"""`run --confine`, against files and listeners of the test's own."""

import os
import pty
import select
import signal
import socket
import subprocess
import sys

import pytest
from support import Project, snapshot

pytestmark = pytest.mark.linux("the sandbox")


@pytest.fixture(autouse=True)
def bubblewrap(needs):
    return needs("bwrap")


def confined(project, script, **options):
    return project.ckpt("run", "--confine", "--", "sh", "-c", script, **options)


def attempts(project, *statements):
    """Which of some Python statements succeed: (unconfined, confined)."""
    program = "import os, socket, sys\nfor each in sys.argv[1:]:\n try: exec(each); print(1)\n except OSError: print(0)"
    words = (sys.executable, "-c", program, *statements)
    runs = project.call(*words), project.ckpt("run", "--confine", "--", *words)
    return [tuple(map(int, pair)) for pair in zip(*(run.stdout.split() for run in runs), strict=True)]


def test_it_works_in_the_workspace_and_is_journaled_and_undone(project):
    before = project.snapshot()
    script = 'echo t >"$TMPDIR/t"; cp "$TMPDIR/t" made; rm ../.env; git status -s >/dev/null && exit 7'
    entry = project.json("run", "--confine", "--", "sh", "-c", script, cwd="src", status=7)
    assert (entry["exit"], entry["paths"]) == (7, [".env", "src/made"])
    root, temporary = entry["confined"]["writable"]
    assert (root, entry["confined"]["read_only"]) == (str(project.root), [f"{project.root}/.git"])
    assert not os.path.exists(temporary)
    assert project.json("log")[0]["confined"] == entry["confined"]
    project.ckpt("undo")
    assert project.snapshot() == before


def test_nothing_outside_changes(project, tmp_path):
    out = Project(tmp_path / "out")
    out.write("file", "kept\n")
    (project / "link").symlink_to(out.root)
    before = snapshot(out.root, times=True)
    tries = ["echo x >../out/new", "echo x >>link/file", "rm ../out/file", "chmod 777 ../out/file", "touch link/file"]
    tries += ["mv ../out/file .", "ln ../out/file hard", f"echo x >/proc/{os.getpid()}/cwd/out/new"]
    tries += ["echo x >/proc/self/fd/$FD/new"]
    fd = os.open(out.root, os.O_RDONLY)
    script = "\n".join(f"({each}) 2>/dev/null && echo '{each}'" for each in tries) + "\ncat link/file"
    done = confined(project, script, env={"FD": str(fd)}, pass_fds=[fd])
    os.close(fd)
    assert done.stdout == "kept\n"
    assert snapshot(out.root, times=True) == before


def test_what_git_runs_and_the_store_are_read_only(project):
    Project.create(project / "inner").commit()
    project.write(".husky/pre-commit", "")
    project.git("config", "core.hooksPath", ".husky")
    places = [
        ".git/hooks/post-commit",
        ".git/config",
        ".git/ckpt/config.toml",
        ".husky/pre-commit",
        "inner/.git/config",
    ]
    tries = [*(f"echo '#' >>{place}" for place in places), "mv .git gone", "rm -r .git/ckpt", "echo x >inner/file"]
    done = confined(project, "\n".join(f'({each}) 2>/dev/null && echo "{each}"' for each in tries))
    assert done.stdout == "echo x >inner/file\n"


def test_a_linked_worktree_keeps_its_pointer(project, tmp_path):
    project.git("worktree", "add", "--quiet", tmp_path / "linked")
    linked = Project(tmp_path / "linked")
    pointer = linked.read(".git")
    confined(linked, "! echo x >.git && ! rm .git && ! touch ../project/.git/new && touch made")
    assert linked.read(".git") == pointer


def test_it_combines_with_isolation(project):
    script = f"echo x >made; ! echo x >{project.root}/direct && ! git push nowhere"
    entry = project.json("run", "--confine", "--isolated", "--", "sh", "-c", script)
    assert (entry["applied"], entry["paths"], entry["effects"]) == (True, ["made"], [])
    assert str(project.root) not in entry["confined"]["writable"]
    assert not (project / "direct").exists()


def test_no_listener_is_reached(project, tmp_path):
    kinds = [
        (socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0)),
        (socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0)),
        (socket.AF_UNIX, socket.SOCK_STREAM, "stream"),
        (socket.AF_UNIX, socket.SOCK_STREAM, f"\0{os.urandom(8).hex()}"),
        (socket.AF_UNIX, socket.SOCK_DGRAM, "datagram"),
    ]
    listeners, statements = [], []
    for family, kind, address in kinds:
        listeners.append(listener := socket.socket(family, kind))
        listener.bind(address)
        if kind == socket.SOCK_STREAM:
            listener.listen()
        place = f"../{address}" if address in ("stream", "datagram") else listener.getsockname()
        statements.append(f"s = socket.socket({family:d}, {kind:d}); s.connect({place!r}); s.send(b'x')")
    statements[-1:] += ["socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b'x', '../datagram')"]
    attempts(project, *statements)

    def arrivals(listener):
        count = 0
        while select.select([listener], [], [], 0)[0]:
            listener.accept()[0].close() if listener.type == socket.SOCK_STREAM else listener.recv(1)
            count += 1
        listener.close()
        return count

    assert [arrivals(each) for each in listeners] == [1, 1, 1, 1, 2]  # those of the unconfined run


def test_it_can_talk_to_itself_but_not_signal_others(project):
    own = "s = socket.create_server(('127.0.0.1', 0)); socket.create_connection(s.getsockname())"
    assert attempts(project, own, "socket.socketpair()", f"os.kill({os.getpid()}, 0)") == [(1, 1), (1, 1), (1, 0)]


def test_ctrl_c_reaches_the_command_and_it_cannot_type(project):
    program = """if 1:
        import fcntl, signal, sys, termios
        signal.signal(signal.SIGINT, lambda *_: sys.exit(42))
        try:
            fcntl.ioctl(0, termios.TIOCSTI, b"x")
        except OSError as error:
            print(error.strerror)
        print("ready", flush=True)
        sys.stdin.read()
    """
    terminal, inner = pty.openpty()
    words = ["git-ckpt", "run", "--confine", "--", sys.executable, "-c", program]
    with subprocess.Popen(words, cwd=project.root, stdin=inner, stdout=subprocess.PIPE, start_new_session=True) as run:
        try:
            assert [run.stdout.readline(), run.stdout.readline()] == [b"Operation not permitted\n", b"ready\n"]
            os.killpg(run.pid, signal.SIGINT)
            assert run.wait(60) == 42
        finally:
            os.close(terminal)
            os.close(inner)


def test_a_missing_program_is_reported_as_without_it(project):
    done = project.ckpt("run", "--confine", "--", "no-such-program", status=127)
    assert done.stderr == "error: cannot run 'no-such-program': No such file or directory\n"


def test_it_refuses_rather_than_run_unconfined(project, tmp_path, needs):
    tools = Project(tmp_path / "tools")
    tools.root.mkdir()
    for name in ("git", "git-ckpt", "sh"):
        (tools / name).symlink_to(needs(name))
    project.write("bin/bwrap", "#!/bin/sh\necho x >ran\n", 0o755)  # not to be used: it is in the workspace
    path = {"PATH": f"{project / 'bin'}:{tools.root}"}
    assert "bubblewrap is not installed" in confined(project, "echo x >ran", env=path, status=1).stderr

    tools.write("bwrap", "#!/bin/sh\necho 'bwrap: no namespaces' >&2; exit 1\n", 0o755)
    done = confined(project, "echo x >ran", env=path, status=1)
    assert done.stderr.startswith("error: cannot confine the command, so it was not run: bwrap: no namespaces\n")
    assert not (project / "ran").exists()
    assert project.json("log") == []
