"""Where features meet, driven as a user would: through the command line, a hooked shell and an agent's hooks."""

import json
import sys

import pytest

pytestmark = pytest.mark.in_processes


@pytest.fixture
def hooked(project):
    project.ckpt("enable")
    return project


def type_into_bash(project, *lines):
    script = "".join(f"{line}\n" for line in ('eval "$(git ckpt init bash)"', *lines, "true"))
    return project.call("bash", "--norc", "-i", stdin=script, start_new_session=True).stdout


def claude(project, event, through=(), **fields):
    payload = {"session_id": "one", "cwd": str(project.root), "hook_event_name": event, **fields}
    return project.call(*through, "git", "ckpt", "hook", "claude", stdin=json.dumps(payload)).stdout


def call(tool, id="call", **input):
    return {"tool_name": tool, "tool_use_id": id, "tool_input": input}


def test_undo_takes_back_an_interrupted_call_and_not_the_turn_before(hooked):
    claude(hooked, "UserPromptSubmit", prompt="good work")
    claude(hooked, "PreToolUse", **call("Bash", command="touch good"))
    hooked.write("good", "")
    claude(hooked, "PostToolUse", **call("Bash", command="touch good"))
    claude(hooked, "Stop")
    before = hooked.snapshot()
    claude(hooked, "UserPromptSubmit", prompt="bad work")
    claude(hooked, "PreToolUse", **call("Bash", "never ends", command="rm -r src; sleep 100"))
    hooked.call("rm", "-r", "src")

    hooked.ckpt("undo")
    assert hooked.snapshot() == before
    claude(hooked, "UserPromptSubmit", prompt="something else")
    assert [change["path"] for change in hooked.json("undo")["changes"]] == ["good"]


def test_undo_on_the_line_of_a_mistake_takes_back_that_line(hooked):
    type_into_bash(hooked, "touch good", "rm README.md; git ckpt undo; rm .env")
    assert [(hooked / name).exists() for name in ("good", "README.md", ".env")] == [True, True, False]
    hooked.ckpt("undo")
    assert [(hooked / name).exists() for name in ("good", "README.md", ".env")] == [True, True, True]


@pytest.mark.parametrize(
    ("path", "end", "kinds"),
    [
        (".bashrc", "PostToolUse", ["outside"]),
        (".bashrc", "PostToolUseFailure", []),
        (".claude/plans/next.md", "PostToolUse", []),
    ],
)
def test_an_edit_tool_that_writes_beyond_the_workspace_has_an_effect(hooked, home, path, end, kinds):
    hooked.ckpt("save", "start")
    claude(hooked, "PreToolUse", **call("Write", file_path=str(home / path)))
    claude(hooked, end, **call("Write", file_path=str(home / path)))
    report = hooked.json("restore", "start", status=3 if kinds else 0)
    assert [effect["kind"] for effect in report["effects"]] == kinds


def test_the_gate_holds_an_edit_beyond_the_workspace_and_no_other(hooked, home):
    hooked.configure('[gate]\nagents = "deny"\n')
    assert "outside the workspace: ~/x" in claude(hooked, "PreToolUse", **call("Write", file_path=str(home / "x")))
    assert claude(hooked, "PreToolUse", **call("Write", "other", file_path=str(hooked / "x"))) == ""


def test_a_call_outlives_a_wrapper_around_its_hook(hooked):
    wrapper = (sys.executable, "-c", "import subprocess, sys; subprocess.run(sys.argv[1:])")
    claude(hooked, "UserPromptSubmit", wrapper, prompt="generate")
    claude(hooked, "PreToolUse", wrapper, **call("Bash", command="make"))
    hooked.write("made", "")
    hooked.ckpt("save")
    assert [entry["command"] for entry in hooked.json("log", "--", "made")] == ["make"]


def test_a_restore_is_not_partial_for_what_its_own_line_does_next(hooked, tmp_path):
    hooked.git("init", "--bare", str(tmp_path / "remote"))
    hooked.ckpt("save", "start")
    said = type_into_bash(
        hooked,
        "git ckpt restore start --json > ../report.json && git push -q ../remote main; echo first=$?",
        "git ckpt save -q second",
        "git push -q ../remote main; git ckpt restore -q second; echo second=$?",
    )
    assert said.split() == ["first=0", "second=3"]
    assert [effect["kind"] for effect in hooked.json("effects")].count("push") == 2


@pytest.mark.parametrize(
    ("line", "kinds"),
    [
        ('print -l ${(f)"$(ls)"}', []),
        ('print -l ${(f)"$(git push)"}', ["push"]),
        ("ls <1-5>.txt", []),
        ("for f (*.txt) wc $f", []),
        ("for r in a b; git push $r", ["push"]),
        (r"git commit -m 'it\'s done'; and git push", ["push"]),
        ("echo 'unfinished", ["unknown"]),
    ],
)
def test_everyday_zsh_and_fish_is_not_unknown(project, line, kinds):
    assert [effect["kind"] for effect in project.json("effects", "--explain", line)["effects"]] == kinds


def test_undo_in_a_nested_repository_goes_by_the_journal_that_the_hooks_wrote(hooked):
    hooked.git("init", "--quiet", "lib")
    hooked.write("lib/work", "uncommitted")
    type_into_bash(hooked, "cd lib", "rm work", "git ckpt log", "git ckpt undo")
    assert hooked.read("lib/work") == "uncommitted"

    hooked.ckpt("save", "own", cwd="lib")
    assert [entry["command"] for entry in hooked.json("log", cwd="lib")] == ["git ckpt save own"]
