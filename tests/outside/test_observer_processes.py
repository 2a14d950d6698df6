"""Under the observer a command behaves as if it were run directly, whatever becomes of the observer."""

import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pexpect
import pytest
from observing import eventually, reasons, state

from git_ckpt.outside import observer, observer_log, privileges

pytestmark = pytest.mark.linux("the observer")

OBEYS = 'echo $$; while read -r line; do eval "$line"; echo done; done'
# Prints each signal that it gets. Real-time signals queue, so one that came twice would be printed twice.
COUNTS = """import os, signal
wanted = {signal.SIGRTMIN, signal.SIGRTMIN + 1}
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
print('ready', flush=True)
while True: print(signal.sigwait(wanted) - signal.SIGRTMIN, flush=True)"""


@pytest.mark.parametrize(("command", "status"), [("exit 7", 7), ("kill -TERM $$", -15), ("kill -KILL $$", -9)])
def test_the_exit_status(scene, command, status):
    assert scene.run(command, status).observed == "full"
    assert scene.done.stderr == ""


def test_a_program_that_cannot_be_run(scene):
    scene.run(["./src/a"], 126)
    scene.run(["no-such-program"], 127)
    assert scene.done.stderr == "error: cannot run 'no-such-program': No such file or directory\n"


@pytest.mark.parametrize("words", [[], ["--log", "x"], ["--log", "x", "--budget", "much", "--", "true"], ["--skip"]])
def test_bad_options(scene, words):
    assert scene.workspace.call(observer.PROGRAM, *words, status=125).stderr.startswith("usage: ")


@pytest.mark.parametrize(
    "probe",
    [["ls", "/proc/self/fd"], ["env"], ["grep", "-E", "^(SigBlk|SigIgn|Umask|NSsid|NSpgid)", "/proc/self/status"]],
)
def test_what_the_command_inherits(scene, probe):
    caller = ["bash", "-c", 'trap "" HUP CHLD; umask 027; exec "$@" 7<src/a <&- 2>&-', "bash"]
    direct = scene.workspace.call(*caller, *probe).stdout
    assert scene.workspace.call(*caller, *scene.line(probe)).stdout == direct != ""
    assert scene.read().observed == "full"


def test_a_signal_arrives_once_whether_it_is_for_the_process_or_its_group(scene):
    process = scene.start([sys.executable, "-Sc", COUNTS])
    for send in (os.kill, os.killpg) * 3:
        send(process.pid, signal.SIGRTMIN)
        assert process.stdout.readline() == "0\n"
        os.kill(process.pid, signal.SIGRTMIN + 1)
        assert process.stdout.readline() == "1\n"
    process.terminate()
    assert process.wait() == -signal.SIGTERM


def test_killing_the_observer_kills_the_command_and_leaves_nothing(scene):
    scene.start(OBEYS).kill()
    for pid in (scene.greeting, *scene.keeper_and_supervisor()):
        eventually(lambda pid=pid: state(pid) == "Z")
    assert scene.read().observed == "full"


def test_the_terminal_with_ctrl_z_and_ctrl_c(scene, needs):
    script = 'trap "echo x >caught; exit 9" INT; while echo "on a tty: $(tty)"; read -r line; do :; done'
    scene.workspace.write("run", f"exec {shlex.join(scene.line(script))}")
    shell = pexpect.spawn(needs("bash"), ["--norc"], cwd=scene.workspace.root, timeout=60)
    with shell:
        shell.sendline("sh run")
        shell.expect("on a tty: /dev/pts")
        shell.sendcontrol("z")
        shell.expect("Stopped")
        shell.sendline("fg; echo status=$?")
        shell.expect("sh run\r\n.*sh run|status=\\$\\?.*sh run")
        shell.sendline("again")
        shell.expect("on a tty: /dev/pts")
        shell.sendcontrol("c")
        shell.expect("status=9")
    assert scene.written(scene.read()) == ["caught"]


def test_a_job_left_running_is_still_observed_and_holds_up_nobody(scene):
    os.mkfifo(scene.workspace / "go")
    seen = scene.run("(read -r line <go; echo late >../out/file) >/dev/null 2>&1 &")
    assert (seen.is_open, seen.observed, seen.old_files) == (True, "full", {})
    scene.workspace.write("go", "\n")
    for pid in scene.keeper_and_supervisor():
        eventually(lambda pid=pid: state(pid) == "Z")
    seen = scene.read()
    assert (seen.is_open, seen.observed, scene.old(seen)) == (False, "full", {"out/file": "old\n"})
    assert scene.out.read("file") == "late\n"


@pytest.mark.parametrize(("how", "reason"), [(signal.SIGKILL, "died"), (signal.SIGSTOP, "deadline")])
def test_calls_go_on_without_the_supervisor(scene, how, reason):
    process = scene.start(OBEYS, deadline=1)
    scene.converse(process, ": >before")
    os.kill(scene.keeper_and_supervisor()[1], how)
    assert scene.converse(process, "touch after") == "done"
    assert (scene.workspace / "after").exists()
    later = observer_log.mark(scene.log)
    scene.converse(process, "exit 5")
    assert process.wait() == 5
    assert (scene.written(scene.read()), scene.read().observed) == (["before"], "some")
    assert reasons(scene.read()) == reasons(scene.read(later)) == [reason]


def test_the_call_that_a_dying_supervisor_held_goes_on(scene):
    # Logging this rename takes more room than the limit leaves, and the supervisor gives up in the middle of it.
    process = scene.start(OBEYS)
    supervisor = scene.keeper_and_supervisor()[1]
    limit = os.path.getsize(f"{scene.log}/log") + 10
    subprocess.run(["prlimit", f"--pid={supervisor}", f"--fsize={limit}"], check=True)
    assert scene.converse(process, "mv src moved; touch after") == "done"
    assert scene.read().observed == "some"

    # Here it is killed while it copies a large file for a held call.
    process = scene.start(OBEYS, budget=1 << 40)
    os.truncate(scene.out / "file", 1 << 32)
    print("rm ../out/file", file=process.stdin, flush=True)
    eventually(Path(scene.log, "1").exists)
    os.kill(scene.keeper_and_supervisor()[1], signal.SIGKILL)
    assert process.stdout.readline() == "done\n"
    assert (reasons(scene.read()), (scene.out / "file").exists()) == (["died"], False)
    os.remove(Path(scene.log, "1"))


def test_the_supervisor_goes_on_without_the_keeper(scene):
    process = scene.start(OBEYS)
    os.kill(scene.keeper_and_supervisor()[0], signal.SIGKILL)
    scene.converse(process, ": >after; exit 5")
    assert (process.wait(), scene.written(scene.read()), scene.read().observed) == (5, ["after"], "full")


def test_the_log_is_incomplete_if_both_are_killed(scene):
    process = scene.start(OBEYS)
    for pid in scene.keeper_and_supervisor():
        os.kill(pid, signal.SIGKILL)
        eventually(lambda pid=pid: state(pid) == "Z")
    scene.converse(process, "exit 5")
    assert (process.wait(), reasons(scene.read())) == (125, ["died"])


def test_nesting(scene):
    inner, inner_log = scene.line("echo x >made; exit 3"), scene.log
    outer = scene.run(inner, 3)
    assert (scene.written(outer), outer.observed) == (["made"], "full")
    seen = observer_log.read(inner_log)
    assert (seen.observed, reasons(seen), seen.is_open) == ("none", ["nested"], False)


def test_where_it_cannot_work_the_command_runs_all_the_same(scene, static, needs):
    for around, reason in ([static, "contain"], "refused"), ([needs("setarch"), "--uname-2.6"], "kernel"):
        assert scene.workspace.call(*around, *scene.line("echo ran; exit 3"), status=3).stdout == "ran\n"
        assert (scene.read().observed, reasons(scene.read())) == ("none", [reason])
    done = scene.workspace.call(*observer.command_line(scene.plan, "absent/log", ["echo", "ran"]))
    assert done.stdout == "ran\n" and done.stderr.startswith("warning: git ckpt cannot observe this command")


def test_a_setuid_program_is_explained(scene, privileged):
    assert scene.run("privileged --version; privileged --version").setuid_programs == [bytes(privileged)]
    assert scene.done.stderr == (
        f"warning: '{privileged.name}' cannot gain privileges while git ckpt observes this command, so it may fail\n"
        f"hint: run it without '--observe', or name '{privileged.name}' in the command line itself\n"
    )


def test_which_lines_name_a_setuid_program(scene, privileged):
    def named(command):
        return privileges.setuid_program(command, str(scene.top), os.environ["PATH"])

    for command in [
        "privileged -x",
        "make&&A=1 bin/privileged",
        "ls\nif privileged; then :; fi",
        "ls | xargs -n1 privileged",
        "sh -c 'cd /; privileged'",
        'echo "a $(privileged x)"',
        "privileged 'unclosed",
        ["env", "A=1", "privileged"],
        ["bash", "-c", "true || privileged"],
    ]:
        assert named(command) == "privileged", command
    for command in ["", "echo privileged", "git commit -m 'fix; privileged'", "ls \0", ["cat", "bin/privileged"]]:
        assert named(command) is None, command
