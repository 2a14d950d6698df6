"""What an agent can and cannot do through the API that the MCP server is built on."""

import json
from contextlib import closing

import pytest
from agent_hooks import Claude, entries
from support import snapshot

from git_ckpt import api

PATIENT = "[hooks]\ndeadline = 60\n"


@pytest.fixture
def claude(project):
    project.configure(PATIENT)
    project.ckpt("enable")
    claude = Claude(project)
    claude.prompt("work")
    return claude


def ask(project, tool, **arguments):
    with closing(api.AgentWorkspace(project.root)) as workspace:
        return getattr(workspace, tool)(**arguments)


def use(claude, tool, subagent=None, **arguments):
    """A call, with the hooks that the agent sends around it."""
    call = claude.begin(f"mcp__ckpt__{tool}", arguments, **({"agent_id": subagent} if subagent else {}))
    try:
        return ask(claude.project, tool, **arguments)
    finally:
        claude.end(call)


def refusal(claude, tool="undo", **arguments):
    before = claude.project.snapshot()
    with pytest.raises(api.CkptError) as raised:
        use(claude, tool, **arguments)
    assert claude.project.snapshot() == before
    return "\n".join([raised.value.message, *raised.value.hints])


def changed(report):
    return [change.path for change in report.changes]


def last_id(project):
    return entries(project)[-1]["id"]


def test_it_takes_back_only_its_own(project, claude):
    other = Claude(project, "session-2")
    claude.write("one", "1\n")
    claude.shell("echo agent >> src/app.py; echo 2 > two")
    project.write("src/app.py", "by hand\n" + project.read("src/app.py"))
    project.ckpt("status")
    by_hand = last_id(project)
    typed = project.run("echo typed > typed")["id"]
    other.prompt("other work")
    other_turn = last_id(project)
    other.write("theirs", "3\n")
    for entry in (by_hand, typed, other_turn, last_id(project)):
        assert f"entry {entry} is not yours" in refusal(claude, entry=entry)

    assert changed(use(claude, "undo", paths=["two"])) == ["two"]
    assert changed(use(claude, "undo", turn=True)) == ["one", "src/app.py"]
    assert project.git("status", "--short").split() == ["M", "src/app.py", "??", "theirs", "??", "typed"]
    assert project.read("src/app.py").startswith("by hand\n") and "agent" not in project.read("src/app.py")
    assert "nothing to undo" in refusal(claude)
    assert "git ckpt undo" in other.prompt("go on")["additionalContext"]

    claude.write("three", "3\n")
    assert changed(use(claude, "undo")) == ["three"], "the turn goes on after it was taken back"
    project.configure(PATIENT + "[mcp]\nundo_others = true\n")
    assert changed(use(claude, "undo", entry=typed)) == ["typed"]


def test_a_change_that_may_be_anothers_is_kept(project, claude):
    other = Claude(project, "session-2")
    with other.calling("Bash", {"command": "./theirs"}), claude.calling("Bash", {"command": "./mine"}):
        project.write("disputed", "whose?\n")
    assert "someone else may have made the changes to 'disputed'" in refusal(claude)


def test_the_caller_is_known_only_from_that_calls_hook(project, claude):
    claude.write("mine", "1\n")
    claude.shell("echo 2 > helper", agent_id="helper")
    for tool, given in (("Bash", {"command": "git ckpt mcp"}), ("mcp__ckpt__undo", {"dry_run": True})):
        with claude.calling(tool, given), pytest.raises(api.CkptError, match="no hook says"):
            ask(project, "undo")
    with Claude(project, "session-2").calling("mcp__ckpt__undo", {}):
        assert "no hook says" in refusal(claude)

    assert "is a subagent's" in refusal(claude)
    assert changed(use(claude, "undo", subagent="helper", turn=True)) == ["helper"]
    assert "nothing to undo" in refusal(claude, subagent="helper")
    assert changed(use(claude, "undo")) == ["mine"]


def test_it_does_not_pass_over_a_call_that_it_cannot_take_back(project, claude):
    claude.write("wanted", "work\n")
    wanted = last_id(project)
    with claude.calling("Bash", {"command": "npm publish"}):
        pass
    assert "its effect still stands" in refusal(claude)
    report = use(claude, "undo", entry=wanted, turn=True)
    assert (report.verdict, [effect.command for effect in report.effects]) == ("partial", ["npm publish"])


def test_it_writes_no_hook_no_config_and_nothing_outside(project, claude, home):
    note, included = project.write(home / "note", "old\n"), project.write(home / "included/file", "old\n")
    project.configure(PATIENT + '[scope]\ninclude = ["~/included"]\n')
    project.git("config", "core.hooksPath", ".husky")
    project.git("config", "include.path", "../shared.gitconfig")
    project.git("init", "--quiet", "vendor/library")
    doomed = [".git/hooks/pre-push", ".husky/pre-commit", "shared.gitconfig", ".mcp.json", "vendor/library/file"]
    for path in (*doomed, "vendor/plain"):
        project.write(path, "# kept\n")
    project.git("branch", "side")
    before = project.snapshot()
    claude.shell(
        f"rm -rf {' '.join(doomed)} vendor; git config user.name agent; git branch -qD side; "
        f"echo new > {note}; echo new > {included}"
    )
    call, hooks, config = last_id(project), snapshot(project / ".git/hooks"), project.read(".git/config")

    report = use(claude, "undo")
    assert (changed(report), [ref.name for ref in report.refs]) == (["vendor/plain"], ["refs/heads/side"])
    withheld = {".git/config", ".git/hooks/pre-push", ".husky", "shared.gitconfig", ".mcp.json", "vendor/library"}
    assert {gap.path for gap in report.gaps} == {*withheld, str(note), str(included)}
    assert (snapshot(project / ".git/hooks"), project.read(".git/config")) == (hooks, config)
    assert (note.read_text(), included.read_text()) == ("new\n", "new\n")
    assert f"a person can run 'git ckpt undo {call}'" in refusal(claude)

    project.ckpt("undo", call)
    assert project.snapshot() == before and (note.read_text(), included.read_text()) == ("old\n", "old\n")


def test_nothing_is_written_through_a_link_in_the_store(project, claude, home):
    """Claude Code's sandbox lets an agent write in there."""
    note = project.write(home / "note", "kept\n")
    project.write("list", "a\nb\nc\n")
    claude.write("list", "a\nb\nc\nagent\n")
    project.write("list", "person\na\nb\nc\nagent\n")
    project.ckpt("daemon", "stop")
    for name in ("merge-0", "last-good-2.toml.new", "daemon.log", "daemon.lock"):
        (project / ".git/ckpt" / name).unlink(missing_ok=True)
        (project / ".git/ckpt" / name).symlink_to(note)
    project.configure(PATIENT + "# changed\n")
    assert "merge-0" in refusal(claude)
    assert note.read_text() == "kept\n"


def test_the_first_save_leaves_gits_config_alone(project):
    config = project.read(".git/config")
    with pytest.raises(api.CkptError, match="no checkpoint yet"):
        ask(project, "status")
    assert ask(project, "save", name="first").saved.name == "first"
    assert project.read(".git/config") == config and not ask(project, "status").enabled


def test_no_tool_runs_a_configured_command(project, claude, tmp_path):
    mark = tmp_path / "mark"
    project.configure(f'{PATIENT}[[state]]\nname = "db"\nfingerprint = "touch {mark}"\nrule = "publish"\n')
    with claude.calling("Bash", {"command": "npm publish; echo more >> README.md"}):
        project.write("README.md", "# project\nmore\n")
        project.write("src/app.py", "staged\n")
        project.git("add", "src/app.py")
    mark.unlink()  # the daemon's, before the command
    project.write(".gitattributes", "* diff=ours merge=ours\nsrc/* filter=ours\n")
    drivers = (
        "diff.ours.textconv",
        "diff.ours.command",
        "merge.ours.driver",
        "filter.ours.clean",
        "filter.ours.smudge",
    )
    for key in (*drivers, "diff.external", "core.fsmonitor", "core.pager", "gpg.program"):
        project.git("config", key, f"touch {mark}; cat")
    for hook in ("reference-transaction", "post-index-change"):
        project.write(f".git/hooks/{hook}", f"#!/bin/sh\ntouch {mark}\n", 0o755)

    for tool in ("status", "log", "diff", "scope"):
        use(claude, tool)
    use(claude, "blame", path="README.md")
    assert use(claude, "save").uncaptured == ["db"]
    assert [gap.reason for gap in use(claude, "undo").gaps] == [
        "state 'db' is left as it is, and was not compared with its capture"
    ]
    assert not mark.exists()


def test_no_answer_holds_the_content_of_an_ignored_file(project, claude, home, tmp_path):
    project.write("later.txt", "canary: ignored only afterwards\n")
    project.write(home / "elsewhere/file", "canary: outside\n")
    project.configure(PATIENT + '[scope]\ninclude = ["~/elsewhere"]\n')
    project.ckpt("save", "start")
    project.run("echo canary-in-a-line > .env")
    project.write("node_modules/pad/index.js", "canary: in a directory\n")
    project.write(home / "elsewhere/file", "canary: outside, changed\n")
    claude.shell(
        "echo later.txt >> .gitignore; echo more >> later.txt; cp .env copy; cp .env staged; ln -s ~/elsewhere link"
    )
    claude.shell("git add staged; git add --force node_modules; mv .env moved; echo public >> README.md")
    claude.shell("rm later.txt; : > .gitignore; echo later.txt > .git/info/exclude")

    answers = [use(claude, "status"), use(claude, "log"), use(claude, "diff", since="start")]
    answers += [ask(project, "diff", entry=step.id) for step in answers[1]]
    answers += [ask(project, "diff", since=f"{step.id}^") for step in answers[1]]
    answers.append(use(claude, "undo", turn=True, dry_run=True))
    assert "+public" in answers[2].patch and "canary" not in json.dumps(api.to_json(answers))
    for path in ("copy", "staged", "moved", "later.txt", "node_modules/pad/index.js", str(home / "elsewhere/file")):
        assert "so its lines are not shown" in refusal(claude, "blame", path=path)
    for path in ("link/file", ".git/config"):
        with pytest.raises(api.CkptError):
            ask(project, "blame", path=path)

    project.git("worktree", "add", "--quiet", tmp_path / "linked")
    project.ckpt("save", "there", cwd=tmp_path / "linked")
    assert "not a checkpoint of this workspace" in refusal(claude, "diff", since="linked/there")
