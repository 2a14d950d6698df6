"""Recording never ends in silence: the hooks stay in place, or a person is told."""

import json
import os

import pytest
from agent_hooks import Claude, answer, before_shell, entries, hook
from hook_client import Session
from inprocess import actions, in_process  # noqa: F401

from git_ckpt.agents.adapters import adapter_for

CLAUDE, GEMINI = ".claude/settings.local.json", ".gemini/settings.json"


def problems(project):
    return project.json("status")["problems"]


@pytest.mark.linux("the observer")
def test_hooks_outlast_git_clean_and_its_undo_is_exact(project):
    project.write(CLAUDE, '{"model": "large"}\n')
    project.ckpt("install", "claude", "--observe")
    installed, start = json.loads(project.read(CLAUDE)), project.snapshot()
    claude = Claude(project)
    claude.prompt("tidy")
    call = claude.begin("Bash", {"command": "git clean -fdx"})
    project.git("clean", "-fdxq")
    assert claude.send("ConfigChange", source="local_settings") == {}
    assert {**json.loads(project.read(CLAUDE)), "model": "large"} == installed
    done = hook(project, "claude", {"session_id": claude.id, **call}, "PostToolUse")
    assert f"{CLAUDE} was deleted, so our hooks were put back" in json.loads(done.stdout)["systemMessage"]
    claude.stop()
    assert problems(project) == []
    project.ckpt("undo")
    assert project.snapshot() == start
    project.ckpt("uninstall", "claude")
    claude.prompt("again")
    assert project.read(CLAUDE) == '{"model": "large"}\n'


def test_hooks_that_cannot_be_put_back_are_said_to_be_gone(project):
    project.ckpt("install", "copilot")
    project.ckpt("install", "claude")
    claude = Claude(project)
    claude.prompt("go")
    project.write(CLAUDE, "{}\n")
    assert (
        answer(project, "claude", {"session_id": "s", "source": "local_settings"}, "ConfigChange")["decision"]
        == "block"
    )
    told = hook(project, "copilot", {"sessionId": "s", "prompt": "go"})
    assert f"Tell the user: warning: git ckpt: {CLAUDE} has lost our hooks" in told.stdout
    assert project.read(CLAUDE) == "{}\n" and "'git ckpt install claude' puts them back" in problems(project)[0]
    project.ckpt("uninstall", "claude")
    assert problems(project) == []

    shell = Session(project)
    with shell.running("git stash --all"):
        project.git("stash", "--all")
    assert "git-ckpt.json has lost our hooks" in shell.begin("git stash pop").stderr
    project.git("stash", "pop")


def test_a_restore_to_before_install_keeps_the_hooks(project):
    project.write(GEMINI, "{}\n")
    project.ckpt("save", "start")
    project.ckpt("install", "claude")
    project.ckpt("install", "gemini")
    installed = project.snapshot()
    project.write("later", "")
    project.write(".claude/later", "")
    report = project.json("restore", "start")
    assert (actions(report), report["mix"]) == ({"later": "delete", ".claude/later": "delete"}, True)
    assert f"{CLAUDE} is kept, so that Claude Code is still recorded." in report["notes"]
    assert project.snapshot() == installed
    assert actions(project.json("restore", "start", "--", GEMINI)) == {GEMINI: "modify"}


OBSTACLES = [
    ("claude", "~/.claude/settings.json", '{"disableAllHooks": true}', "'disableAllHooks' in "),
    ("claude", ".claude/settings.json", '\ufeff{"disableAllHooks": true} // why', "'disableAllHooks' in "),
    ("gemini", "~/.gemini/settings.json", '{"hooksConfig": {"enabled": false}}', "'hooksConfig.enabled' in "),
    ("gemini", "~/.gemini/settings.json", '{"hooksConfig": {"disabled": ["git-ckpt"]}}', "'hooksConfig.disabled' in "),
    ("gemini", "~/.gemini/trustedFolders.json", '{"/": "TRUST_FOLDER", "ROOT": "DO_NOT_TRUST"}', "does not trust"),
    ("codex", ".codex/config.toml", "[features]\nhooks = false", "'features.hooks' in "),
    ("codex", "~/.codex/config.toml", 'projects."ROOT".trust_level = "untrusted"', "does not trust"),
    (
        "codex",
        "~/.codex/config.toml",
        'projects."ROOT".trust_level = "trusted"',
        "not trusted or have turned off: Sess",
    ),
    ("copilot", "~/.copilot/settings.json", '{"disableAllHooks": true}', "'disableAllHooks' in "),
    ("qwen", "~/.qwen/settings.json", '{"disableAllHooks": true}', "'disableAllHooks' in "),
    ("droid", "~/.factory/settings.json", '{"hooksDisabled": true}', "'hooksDisabled' in "),
]


def test_settings_that_turn_hooks_off_are_problems(project):
    for agent in {each[0] for each in OBSTACLES}:
        project.ckpt("install", agent)
    os.makedirs(os.path.expanduser("~/.gemini/tmp"))
    for agent, path, content, said in OBSTACLES:
        file = project.write(os.path.expanduser(path), content.replace("ROOT", str(project.root)))
        assert said in problems(project)[0], (agent, content)
        file.unlink()
    assert problems(project) == []

    project.write(os.path.expanduser("~/.claude/settings.json"), '{"disableAllHooks": true}')
    assert [each["check"] for each in project.json("doctor", status=1)["findings"] if each["status"] == "problem"] == [
        "claude"
    ]
    project.write(".claude/settings.json", '{"disableAllHooks": false}')
    project.write(os.path.expanduser("~/.claude.json"), '{"projects": {}}')
    assert problems(project) == []
    assert "Claude Code has not been told to trust this folder" in project.ckpt("status").stdout
    Claude(project).prompt("headless")
    assert "Claude Code has not been told" not in project.ckpt("status").stdout


def test_a_version_with_another_protocol_is_noticed(project, tmp_path, monkeypatch):
    def install_program(name, version):
        package = tmp_path / "node_modules" / name
        project.write(package / "package.json", json.dumps({"version": version, "bin": {name: f"bin/{name}"}}))
        project.write(package / "bin" / name, "#!/bin/sh\nexit 1\n", 0o755)
        monkeypatch.setenv("PATH", str(package / "bin"), prepend=os.pathsep)
        project.ckpt("install", name)

    install_program("gemini", "0.9.0")
    install_program("claude", "3.0.0-beta.1")
    install_program("opencode", "2.2.5")
    project.write(
        adapter_for("opencode").project_file, "// Written by 'git ckpt install opencode'\nexport const GitCkpt"
    )
    status = project.json("status")
    assert [each.partition(" does not run ")[0] for each in status["problems"]] == ["Gemini CLI 0.9.0", "OpenCode 2"]
    assert status["recording"]["agents"][0]["notes"][0].startswith("Claude Code 3.0.0 may speak another protocol")
    project.ckpt("install", "opencode")
    assert len(problems(project)) == 1


def test_status_says_when_each_agent_was_last_heard_from(project):
    project.ckpt("install", "claude")
    project.ckpt("install", "qwen")
    Claude(project).write("made", "")
    heard = {each["name"]: each["last_heard"] for each in project.json("status")["recording"]["agents"]}
    assert heard == {"claude": entries(project, "tool")[0]["began"], "qwen": None}
    printed = project.ckpt("status").stdout
    assert "last heard from" in printed and "not heard from yet" in printed


def test_an_agent_that_ran_unheard_is_a_problem(project):
    assert "'git ckpt install gemini --user' also covers subdirectories" in project.ckpt("install", "gemini").stderr
    assert "not recorded when it is started in a subdirectory" in project.ckpt("status", cwd="src").stdout
    with Session(project).running("cd src && gemini -y"):
        project.write("src/made", "")
    (problem,) = problems(project)
    assert "none of its hooks fired; in a subdirectory it needs 'git ckpt install gemini --user'" in problem
    project.ckpt("install", "gemini", "--user")
    assert problems(project) == []


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"tool_name": None, "tool": "Bash"}, "its PreToolUse event names no tool"),
        ({"tool_input": {"script": "s3cret"}}, "a call of its shell tool has no command (its fields: script)"),
        ({"session_id": None}, "its PreToolUse event names no conversation"),
        ({"hook_event_name": "Novel"}, "its event 'Novel' is unknown"),
    ],
)
def test_a_payload_in_an_unknown_shape_is_a_problem(project, change, reason):
    project.ckpt("enable")
    assert answer(project, "claude", before_shell("claude", project, "echo s3cret") | change) == {}
    (problem,) = problems(project)
    assert problem.startswith("claude sent a hook input in an unknown shape") and reason in problem
    assert "s3cret" not in problem
    project.ckpt("install", "claude")
    assert problems(project) == []


def test_a_call_that_is_denied_unread_is_told_why(project):
    project.configure("[hooks]\nrequired = true\n")
    project.ckpt("enable")
    assert "its PreToolUse event names no tool" in hook(project, "claude", {"tool": "x"}, "PreToolUse", status=2).stderr
    assert entries(project) == []


def test_droids_other_hooks_are_not_masked(project):
    project.write(".factory/settings.json", '{"hooks": {"Stop": [{"hooks": []}]}}')
    assert "would ignore the hooks in" in project.ckpt("install", "droid", status=1).stderr
    theirs = '{\n  "Stop": [{"hooks": []}]\n}\n'
    project.write(".factory/hooks.json", theirs)
    project.ckpt("install", "droid")
    assert len(json.loads(project.read(".factory/hooks.json"))["Stop"]) == 2
    project.ckpt("uninstall", "droid")
    assert project.read(".factory/hooks.json") == theirs
