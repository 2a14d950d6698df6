"""Who changed what, when commands nest, overlap or run in the background."""

import subprocess

import pytest
from hook_client import Session
from support import Project


@pytest.fixture
def terminals(project):
    """Two sessions, each a process of its own, in an enabled workspace with a save called `start`."""
    project.ckpt("enable")
    project.ckpt("save", "start")
    with subprocess.Popen("cat", stdin=subprocess.PIPE) as one, subprocess.Popen("cat", stdin=subprocess.PIPE) as two:
        yield Session(project, one.pid), Session(project, two.pid)
        one.kill()
        two.kill()


def origins(project, checkpoint="start"):
    names = {each["id"]: each["command"] or "outside" for each in project.json("log")}
    # A dry run keeps no entry for the outside changes that it finds.
    report = project.json("restore", checkpoint, "--dry-run", status=None)
    return {change["path"]: {names.get(id, "outside") for id in change["entries"]} for change in report["changes"]}


def append(project, path):
    with open(project / path, "a") as file:
        file.write("more\n")


def test_changes_between_commands_are_outside(project, terminals):
    terminals[0].type("touch a")
    project.write("notes", "by hand\n")
    terminals[1].type("touch b")
    assert origins(project) == {"a": {"touch a"}, "notes": {"outside"}, "b": {"touch b"}}


def test_the_inner_of_two_nested_commands_gets_the_change(project):
    project.ckpt("save", "start")
    outer = project.run("touch before; git ckpt run -- touch inner; touch after")["command"]
    assert origins(project) == {"before": {outer}, "inner": {"touch inner"}, "after": {outer}}


def test_a_shell_inside_a_shell_is_not_blamed_between_its_commands(project, terminals):
    with Session(project).running("bash"):  # the terminals are children of this process
        terminals[0].type("touch inner")
        project.write("notes", "by hand\n")
    assert origins(project) == {"inner": {"touch inner"}, "notes": {"outside"}}


def test_overlapping_commands_are_both_candidates(project, terminals):
    one, two = terminals
    with one.running("make a"), two.running("make b"):
        project.write("either", "")
    assert origins(project) == {"either": {"make a", "make b"}}
    assert "unsure" in project.ckpt("restore", "start", "--dry-run").stdout


def test_a_pager_left_open_is_no_candidate(project, terminals):
    one, two = terminals
    one.begin("less README.md")
    two.type("echo one > a")
    project.write("notes", "by hand\n")
    two.type("echo two > a")
    assert origins(project) == {"a": {"echo one > a", "echo two > a"}, "notes": {"outside"}}


def test_undo_picks_the_right_thing_beside_a_server_and_an_editor(project, terminals):
    one, two = terminals
    one.begin("npm run dev")

    def typed(line):
        append(project, "server.log")
        with two.running(line):
            append(project, "server.log")
            project.call("sh", "-c", line)

    typed("ls")
    append(project, "README.md")
    typed("rm -rf src")
    append(project, "README.md")
    typed("ls")
    typed("pwd")
    append(project, "server.log")

    found = origins(project)
    assert (found["src/app.py"], found["README.md"]) == ({"rm -rf src"}, {"outside"})
    assert "npm run dev" in found["server.log"]
    assert len(project.ckpt("restore", "start", "--dry-run").stdout.splitlines()) <= 8

    log = project.read("server.log")
    report = project.json("undo")
    assert ([change["path"] for change in report["changes"]], report["kept"]) == (
        ["src/app.py", "src/util.py"],
        ["server.log"],
    )
    assert (project.read("server.log"), project.read("README.md")) == (log, "# project\nmore\nmore\n")
    assert "nothing to undo" in project.ckpt("undo", status=1).stderr


def test_a_line_that_only_ran_git_ckpt_is_not_a_change(project, terminals):
    session = Session(project)
    session.type("touch a")
    session.type("touch b")
    session.type("git ckpt undo")
    session.type("git ckpt undo")
    assert not (project / "a").exists()
    assert [each["paths"] for each in project.json("log") if each["source"] == "shell"] == [[], [], ["b"], ["a"]]


def test_a_command_whose_terminal_died_shares_the_doubt_with_outside(project, terminals):
    with subprocess.Popen("cat", stdin=subprocess.PIPE) as shell:
        Session(project, shell.pid).begin("make")
        project.write("out", "")
    assert origins(project) == {"out": {"make", "outside"}}


@pytest.fixture
def other(tmp_path):
    other = Project.create(tmp_path / "other place").populate()
    other.ckpt("enable")
    other.ckpt("save", "start")
    return other


@pytest.mark.parametrize("line", ["cd '../other place' && rm README.md", r"rm ../other\ place/README.md"])
def test_a_line_that_names_another_workspace_is_journaled_there(project, terminals, other, line):
    other.write("README.md", "edited just before\n")
    terminals[0].type(line)
    assert origins(project) == {}
    assert other.json("undo")["verdict"] == "exact"
    assert other.read("README.md") == "edited just before\n"


def test_a_line_that_arrives_unannounced_is_only_a_candidate(project, terminals, other):
    terminals[0].begin('cd "$THERE" && make')
    other.write("out", "")
    terminals[0].end('cd "$THERE" && make', cwd=other.root)
    assert origins(other) == {"out": {'cd "$THERE" && make', "outside"}}


def test_merely_arriving_is_not_blamed(project, terminals, other):
    other.write("notes", "by hand\n")
    terminals[0].begin("cd -")
    terminals[0].end("cd -", cwd=other.root)
    assert origins(other) == {"notes": {"outside"}}


def test_log_of_a_path_says_what_changed_an_ignored_file(project, terminals):
    terminals[0].type("echo x >> .env")
    terminals[0].type("touch unrelated")
    assert [each["command"] for each in project.json("log", "--", ".env")] == ["echo x >> .env"]
