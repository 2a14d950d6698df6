"""`run`, always as a process of its own: its streams and signals are the point."""

import json

import pytest

pytestmark = pytest.mark.in_processes


def test_the_command_gets_the_streams_directory_and_arguments(project):
    script = 'cat; echo "$1" "$2" >&2; touch made; exit 7'
    done = project.ckpt("run", "--", "sh", "-c", script, "sh", "--json", "a *", stdin="input", cwd="src", status=7)
    assert (done.stdout, done.stderr) == ("input", "--json a *\n")
    (entry,) = project.json("log")
    assert (entry["exit"], entry["paths"], entry["directory"]) == (7, ["src/made"], "src")


def test_with_json_stdout_holds_only_the_entry(project):
    done = project.ckpt("run", "--json", "echo", "hello", "--", "-q")
    assert (json.loads(done.stdout)["command"], done.stderr) == ("echo hello -- -q", "hello -- -q\n")


@pytest.mark.parametrize(("program", "status"), [("no-such-program", 127), ("./README.md", 126)])
def test_a_program_that_cannot_run(project, program, status):
    assert f"cannot run '{program}'" in project.ckpt("run", "--", program, status=status).stderr


def test_a_script_without_an_interpreter_line_runs_as_in_a_shell(project):
    project.write("script", "echo ran $1\n", 0o755)
    assert project.ckpt("run", "--", "./script", "it").stdout == "ran it\n"


@pytest.mark.parametrize(("kill", "status"), [("kill -KILL $$", 137), ("kill -TERM $PPID; exec sleep 60", 143)])
def test_a_killed_command_can_be_undone(project, kill, status):
    entry = project.run(f"rm .env; {kill}", status=status)
    assert (entry["exit"], entry["paths"]) == (status, [".env"])
    project.ckpt("undo")
    assert project.read(".env") == "KEY=first-secret\n"


def test_the_inner_of_two_nested_commands_gets_the_change(project):
    project.run("git ckpt run -- touch inner; touch outer")
    assert [entry["paths"] for entry in project.json("log")] == [["inner"], ["outer"]]


def test_a_command_that_removes_its_own_directory(project):
    assert project.run("rm -r ../src", cwd="src")["paths"] == ["src/app.py", "src/util.py"]


def test_a_command_that_removes_the_repository_keeps_its_status(project):
    assert "no checkpoint was taken" in project.ckpt("run", "--", "sh", "-c", "rm -rf .git; exit 5", status=5).stderr
