"""`install` and `uninstall` leave everything else in an agent's settings as it was."""

import json
import re

import pytest
from agent_hooks import before_shell, entries
from hypothesis import given, settings
from hypothesis import strategies as st
from inprocess import in_process  # noqa: F401
from support import snapshot

from git_ckpt.agents.adapters import AGENTS
from git_ckpt.agents.jsonc import Document
from git_ckpt.platform import installation

CLAUDE, GEMINI = ".claude/settings.local.json", ".gemini/settings.json"
THEIRS = """\
// mine
{
    "url": "http://example.com/*x*/", /* é */
    "hooks": {
        "BeforeTool": [
            {"matcher": "x", "hooks": [{"type": "command", "command": "lint"}]} // keep
        ],
        "AfterTool": [ ],
        "Notification": []
    },
    "last": 1.50 // the end
}"""


@pytest.mark.parametrize("agent", AGENTS)
def test_install_is_private_repeatable_and_reversed(project, home, tmp_path, monkeypatch, agent):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))  # for the spare, which outlasts the hooks
    before = project.snapshot(), project.read(".git/info/exclude"), snapshot(home)
    first = project.json("install", agent, cwd="src")
    assert (first["changed"], first["shared"], first["enabled"]) == (True, False, True)
    assert project.git("status", "--short") == ""
    installed = project.snapshot(times=True)
    assert project.json("install", agent)["changed"] is False
    assert project.snapshot(times=True) == installed
    assert [project.json("uninstall", agent)["changed"] for _ in range(2)] == [True, False]

    assert project.json("install", agent, "--user", cwd="..")["path"].startswith(f"{home}/.")
    project.ckpt("uninstall", agent)
    left = {path: each for path, each in snapshot(home).items() if path != ".config/git-ckpt/installed"}
    assert (project.snapshot(), project.read(".git/info/exclude"), left) == before


def test_every_byte_of_the_users_is_kept(project):
    forms = [THEIRS, THEIRS.replace("\n", "\r\n"), "\ufeff" + THEIRS.replace("    ", "\t"), '{"a":1}', "{}", "{\n}\n"]
    for text in [*forms, "", '{"hooks": {}}', "{ // nothing\n}", '{"hooks": {"a": 1}, "hooks": {"BeforeTool": [1]}}']:
        file = project.write(GEMINI, text, 0o640)
        project.ckpt("install", "gemini")
        installed = project.read(GEMINI)
        remaining = iter(installed)
        assert all(character in remaining for character in text)
        assert "agent gemini BeforeTool" in str(Document(installed.lstrip("\ufeff")).value["hooks"]["BeforeTool"][-1])
        assert "\r" not in text or not re.search("[^\r]\n", installed)
        project.ckpt("uninstall", "gemini")
        assert (project.read(GEMINI), file.stat().st_mode & 0o777) == (text, 0o640)


def test_uninstall_keeps_what_was_added_since(project):
    project.ckpt("install", "claude")
    mine, now = {"type": "command", "command": "notify"}, json.loads(project.read(CLAUDE))
    now["hooks"]["Stop"][0]["hooks"].append(mine)
    project.write(CLAUDE, json.dumps({**now, "model": "large"}))
    project.ckpt("uninstall", "claude")
    assert json.loads(project.read(CLAUDE)) == {"hooks": {"Stop": [{"hooks": [mine]}]}, "model": "large"}


def test_a_file_that_cannot_be_parsed_is_refused(project):
    bad = ['{"a": ', '{"a": 1,}', "[]", '{"hooks": []}', '{"hooks": {"Stop": {}}}', "{} /*", '{"a": NaN}']
    for content in [*map(str.encode, bad), "{}".encode("utf-16"), b"[" * 100_000]:
        file = project.write(CLAUDE, content)
        assert f"cannot parse '{file}'" in project.ckpt("install", "claude", status=1).stderr
        assert file.read_bytes() == content
    project.write(".opencode/plugins/git-ckpt.js", "// mine\n")
    assert "not our plugin" in project.ckpt("install", "opencode", status=1).stderr
    assert not (project / ".git/ckpt/enabled").exists()


def test_a_shared_file_is_named_as_such(project):
    assert "no project file that is not shared with teammates" in project.ckpt("install", "codex").stdout
    project.write(GEMINI, "{}\n")
    project.commit()
    assert f"warning: {GEMINI} is shared with teammates" in project.ckpt("install", "gemini").stderr
    assert "would run twice" in project.ckpt("install", "codex", "--user").stderr


def test_a_link_from_a_dotfiles_directory_stays_one(project, home, monkeypatch):
    real = project.write(home / "dotfiles/claude.json", '{"model": "large"}\n')
    (home / "elsewhere").mkdir()
    (home / "elsewhere/settings.json").symlink_to(real)
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(home / "elsewhere"))
    assert project.json("install", "claude", "--user")["enabled"]
    assert "PreToolUse" in json.loads(real.read_text())["hooks"]
    project.ckpt("uninstall", "claude", "--user")
    assert (home / "elsewhere/settings.json").is_symlink() and real.read_text() == '{"model": "large"}\n'


def test_the_registered_command_survives_a_move_and_a_removal(project, tmp_path, monkeypatch):
    def run_hook():
        (group,) = json.loads(project.read(CLAUDE))["hooks"]["PreToolUse"]
        payload = json.dumps(before_shell("claude", project, "ls"))
        return project.call("sh", "-c", group["hooks"][0]["command"], stdin=payload).stdout

    project.ckpt("install", "claude")
    moved = tmp_path / "it's $HOME now"
    moved.symlink_to(installation.PACKAGE)
    monkeypatch.setattr(installation, "PACKAGE", str(moved))
    assert project.json("install", "claude")["changed"]
    assert run_hook() == "" and len(entries(project, "tool")) == 1
    project.ckpt("install", "opencode")
    assert project.json("status")["problems"] == []
    moved.unlink()
    assert run_hook() == ""
    assert [each.partition(";")[0] for each in project.json("status")["problems"]] == [
        f"{name}'s hooks call an installation of git ckpt that is gone" for name in ("claude", "opencode")
    ]


_values = st.recursive(
    st.none() | st.integers() | st.text('a"\\/*,: \n', max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text('ab"/,', max_size=2), inner, max_size=3),
    max_leaves=6,
)


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(st.lists(_values, min_size=1, max_size=3), _values, st.randoms(use_true_random=False))
def test_edits_change_only_what_they_should(values, added, chance):
    tokens = re.findall(r'"(?:\\.|[^"\\])*"|-?\w+|\S', json.dumps(values))
    text = "".join(token + chance.choice(["", " ", "\n  ", " // c, ]\n", '/* ", */']) for token in tokens)
    longer = Document(text).append((), added)
    assert longer.value == [*values, added]
    assert longer.remove((len(values),)).text == text
    assert Document(text).remove((0,)).value == values[1:]
