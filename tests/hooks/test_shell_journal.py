"""What is typed into a hooked shell is journaled truly, and can be undone."""

import os
import signal

import pytest
from shells import CTRL_C, SHELLS, commands, enable, typed
from support import Project

pytest_plugins = "shells"
pytestmark = pytest.mark.usefixtures("each_version")


def state(project):
    return project.snapshot(), project.git("ls-files", "--stage"), project.git("rev-parse", "HEAD")


@pytest.mark.parametrize("shell", SHELLS)
def test_mishaps_are_one_undo_away(shell, terminal, enabled):
    enabled.write("second", "committed\n")
    enabled.commit()
    enabled.write("src/app.py", "staged line\n")
    enabled.git("add", "src/app.py")
    enabled.write("src/app.py", "unstaged line\n")
    enabled.write("notes/new.md", "untracked\n")
    before, term = state(enabled), terminal(shell)
    for line in ("rm -rf src", "git reset --hard HEAD~", "git clean -fdx", "sed -i s/e/X/g src/app.py .env"):
        term.run(line, "ls")
        assert state(enabled) != before
        assert line in term.run("git ckpt undo")
        assert (term.status, state(enabled)) == (0, before), term.screen


@pytest.mark.parametrize("shell", SHELLS)
def test_a_line_that_goes_into_another_workspace(shell, terminal, enabled, tmp_path, needs):
    needs("make")
    other = Project.create(tmp_path / "other")
    other.write("Makefile", "built:\n\ttouch built\n")
    enable(other).write("edited", "outside\n")
    term = terminal(shell, directory=enabled / "src")
    term.run("touch here; cd ../../other && make", "cd -", "cd / && true", "true")

    assert [(each["directory"], each["exit"], each["paths"], each["missed"]) for each in commands(enabled)] == [
        ("src", 0, ["src/here"], False),
        ("src", 0, [], False),
    ]
    made = commands(other)[0]
    assert (made["command"], made["paths"], made["missed"]) == ("touch here; cd ../../other && make", ["built"], False)
    other.ckpt("undo")
    assert sorted(other.snapshot()) == ["Makefile", "edited"]


@pytest.mark.parametrize("shell", SHELLS)
def test_nothing_happens_until_the_repository_is_enabled(shell, terminal, project):
    term = terminal(shell)
    term.run("touch early")
    assert not (project / ".git/ckpt").exists()
    term.run("git ckpt enable", "touch during", "git ckpt disable", "touch late")
    assert [(each["command"], each["paths"]) for each in commands(project) if "ckpt" not in each["command"]] == [
        ("touch during", ["during"])
    ]
    assert all(each["ended"] for each in commands(project))


SERVER = "while echo request >> server.log; do sleep 0.01; done"


def test_undo_picks_the_right_thing_beside_a_server_and_an_editor(terminal, enabled):
    server, editor, work = terminal("zsh"), terminal("fish"), terminal("bash")
    server.start(SERVER)
    editor.start("while read text; do echo $text > .draft; mv .draft README.md; echo saved $text; done")
    # Each line lasts until the server has written again, so that every one of them overlaps it.
    work.run("wrote() { local was=$(wc -c < server.log); until (($(wc -c < server.log) > was)); do :; done; }")

    def save(text):
        commands(enabled)  # the end hook does not wait, but this does
        editor.send(f"{text}\r")
        editor.expect(f"saved {text}")

    work.run("wrote", "wrote; ls")
    save("first")
    work.run("wrote; rm -r src")
    save("second")
    work.run("wrote; ls", "wrote; git status")
    logged = enabled.read("server.log")
    report = work.run("git ckpt undo")

    assert "rm -r src" in report
    assert len(report.splitlines()) < 12, report
    assert work.status == 0, report
    assert (enabled.read("src/util.py"), enabled.read("README.md")) == ("def util(): ...\n", "second\n")
    assert enabled.read("server.log").startswith(logged)
    server.send(CTRL_C)
    server.prompt()
    assert not any("README.md" in each["paths"] for each in commands(enabled) if "wrote" in each["command"])


def test_a_command_in_bash_ends_with_its_terminal(terminal, enabled):
    term = terminal("bash")
    term.start("touch made; echo rea''dy; exec cat")
    term.expect("ready")
    term.close()
    enabled.ckpt("daemon", "status")
    (entry,) = commands(enabled)
    assert (entry["paths"], entry["exit"], entry["ended"] is None) == (["made"], None, False)
    enabled.write("later", "an editor's\n")
    enabled.ckpt("undo")
    assert [(enabled / name).exists() for name in ("made", "later")] == [False, True]


@pytest.mark.parametrize(("outer", "inner"), [("bash", "zsh"), ("zsh", "fish"), ("fish", "bash")])
def test_a_nested_shell_gets_its_own_changes(outer, inner, terminal, enabled):
    model = terminal(inner, after="set prompts 100" if inner == "fish" else "prompts=100")
    model.close()
    term = terminal(outer)
    term.run(" ".join(["env", f"ZDOTDIR={model.rc.parent}", *(f"'{word}'" for word in model.words)]), "rm README.md")
    commands(enabled)  # the end hook does not wait, but this does
    enabled.write("edited", "outside\n")
    term.send("exit\r")
    term.expect("<prompt 2 0>")

    host, removal, *_ = entries = commands(enabled)
    assert (host["paths"], removal["paths"], removal["parent"]) == ([], ["README.md"], host["id"])
    assert all(each["ended"] and not each["missed"] for each in entries), entries
    enabled.ckpt("undo")
    assert (enabled.read("README.md"), enabled.read("edited")) == ("# project\n", "outside\n")


@pytest.mark.parametrize("shell", SHELLS)
def test_secrets_reach_neither_journal_nor_git(shell, terminal, enabled):
    terminal(shell, "HISTCONTROL=ignorespace" * (shell == "bash")).run(
        " touch private; true hunter2",
        "env API_TOKEN=hunter2 touch assigned",
        "true https://user:hunter2@example.com --password hunter2 'Authorization: Bearer hunter2'",
    )
    assert [(each["command"], each["paths"]) for each in commands(enabled)][:2] == [
        ("(not recorded)", ["private"]),
        ("env API_TOKEN=*** touch assigned", ["assigned"]),
    ]
    enabled.ckpt("daemon", "stop")
    stored = [path.read_bytes() for path in (enabled / ".git").rglob("*") if path.is_file()]
    assert any(b"touch assigned" in content for content in stored)
    assert not any(b"hunter2" in content for content in stored)
    assert "hunter2" not in enabled.git("cat-file", "--batch-all-objects", "--batch")


@pytest.mark.parametrize("shell", SHELLS)
def test_a_dead_daemon_is_replaced_and_a_stalled_one_is_admitted(shell, terminal, enabled):
    term = terminal(shell)
    term.run("touch first")
    os.kill(enabled.json("daemon", "status")["pid"], signal.SIGKILL)
    term.run("rm README.md")
    assert typed(enabled) == [("touch first", 0), ("rm README.md", 0)]
    assert "warning" not in term.screen

    enabled.configure("[hooks]\ndeadline = 0.1\n")
    term.run("true")
    pid = enabled.json("daemon", "status")["pid"]
    os.kill(pid, signal.SIGSTOP)
    term.run("touch during", "rm first")
    os.kill(pid, signal.SIGCONT)
    assert (enabled / "during").exists()
    assert term.screen.count("\nwarning: git ckpt took no checkpoint") == 1
    assert [(each["command"], each["missed"]) for each in commands(enabled)[-2:]] == [
        ("touch during", True),
        ("rm first", True),
    ]
    report = enabled.json("restore", "--dry-run", commands(enabled)[0]["id"], status=None)
    assert report["coverage"] == "some"
