"""A plain line starts no process: the shell's relay passes it on. Without the relay, nothing is lost."""

import os
import select
import signal
from pathlib import Path

import pytest
from shells import CTRL_C, SHELLS, commands, typed

from git_ckpt.platform.installation import client_words

pytest_plugins = "shells"
pytestmark = pytest.mark.usefixtures("each_version")

RELAY = {"bash": "${__ckpt_state[relay]}", "zsh": "$__ckpt_relay[pid]", "fish": "$__ckpt_relay"}


def relay_of(term):
    return int(term.value(f'"{RELAY[term.shell]}"'))


def has_ended(pidfd):
    return bool(select.select([pidfd], [], [], 30)[0])


@pytest.mark.linux("the relay")
@pytest.mark.parametrize("shell", SHELLS)
def test_the_relay_serves_lines_and_ends_with_its_shell(shell, terminal, enabled):
    bare, term = terminal(shell, hooked=False), terminal(shell)
    bare.run("ls /proc/self/fd > ../bare")
    term.run("ls /proc/self/fd > ../hooked")
    assert enabled.read("../hooked") == enabled.read("../bare")
    relay = relay_of(term)
    assert os.readlink(f"/proc/{relay}/exe") == client_words()[0]
    assert "git-ckpt" not in term.run("jobs; wait")

    # An end waits for no daemon, so the relay manages it however busy this machine is. The client no longer could.
    term.run("set -a __ckpt_client unusable" if shell == "fish" else "__ckpt_client+=(unusable)")
    assert typed(enabled)[-1][1] == 0
    assert "this program is run by" not in term.screen

    pidfd = os.pidfd_open(relay)
    os.kill(term.child.pid, signal.SIGKILL)
    assert has_ended(pidfd)


@pytest.mark.linux("the relay")
@pytest.mark.parametrize("shell", SHELLS)
def test_a_lost_relay_costs_no_line(shell, terminal, enabled):
    term = terminal(shell)
    # fish cannot limit its wait, so a relay that someone has stopped holds it up, as a stopped client would.
    for number in (signal.SIGKILL,) if shell == "fish" else (signal.SIGKILL, signal.SIGSTOP):
        relay = relay_of(term)
        pidfd = os.pidfd_open(relay)
        os.kill(relay, number)
        assert number == signal.SIGSTOP or has_ended(pidfd)
        term.run(f"touch after-{number}")
        entry = commands(enabled)[-1]
        assert (entry["paths"], entry["exit"], entry["missed"]) == ([f"after-{number}"], 0, False)
        assert has_ended(pidfd)
    assert relay_of(term) != relay
    assert f"{shell}: " not in term.screen


@pytest.mark.linux("the relay")
@pytest.mark.parametrize("shell", SHELLS)
def test_ctrl_c_drops_a_line_that_waits_for_a_stuck_daemon(shell, terminal, enabled):
    term = terminal(shell)
    term.run("true")
    daemon = enabled.json("daemon", "status")["pid"]
    os.kill(daemon, signal.SIGSTOP)
    term.send("touch dropped\r")
    while not any(map(is_client, descendants(term.child.pid))):  # the relay has given up
        os.sched_yield()
    term.send(CTRL_C)
    while any(map(is_client, descendants(term.child.pid))):
        os.sched_yield()
    os.kill(daemon, signal.SIGCONT)
    term.send("\x15") if shell == "fish" else term.prompt()  # fish keeps the line for editing, until Ctrl-U
    term.run("touch next")
    assert [(enabled / name).exists() for name in ("dropped", "next")] == [False, True]
    assert [each["command"] for each in commands(enabled)].count("touch dropped") == 1


def proc(pid, name):
    try:
        return Path(f"/proc/{pid}/{name}").read_text()
    except OSError:
        return ""


def descendants(pid):
    for child in proc(pid, f"task/{pid}/children").split():
        yield child
        yield from descendants(child)


def is_client(pid):
    return proc(pid, "comm") == "git-ckpt-hook\n"


@pytest.mark.parametrize("shell", SHELLS)
def test_the_shells_variables_count_as_they_are_now(shell, terminal, project, home):
    project.write(".git/ckpt/hook-settings", "deadline=30000\n")
    (home / "other/git-ckpt").mkdir(parents=True)
    (home / "other/git-ckpt/enabled").touch()
    terminal(shell).run("touch early", "export XDG_CONFIG_HOME=$HOME/other", "touch late")
    assert [each["command"] for each in commands(project) if "touch" in each["command"]] == ["touch late"]


def test_bash_survives_a_limit_on_file_size(terminal, enabled):
    terminal("bash", "HISTCONTROL=ignoreboth").run("true", "ulimit -f 0", "false", "false")
    assert typed(enabled) == [("true", 0), ("ulimit -f 0", 0), ("false", 1), ("false", 1)]
