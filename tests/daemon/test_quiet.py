"""While nothing changes, a hook is answered before it is journaled. Any change at all ends that."""

import json
import os
from itertools import count

import pytest
from support import Project

from git_ckpt.hook_service import HookService
from git_ckpt.journal.journal import Journal
from git_ckpt.platform import files


class Daemon:
    """The daemon's service in this process, and a shell that calls it."""

    def __init__(self, project):
        self.project = project
        (project / ".git/ckpt").mkdir(0o700, exist_ok=True)  # as the client does
        self.service = HookService(str(project.root), watch=True, log=pytest.fail)
        self._calls = count()

    def ask(self, on_answer=lambda: None, **fields):
        """Returns whether the answer came early, in which case `on_answer` is called at that moment."""
        early = []

        def send(reply):
            early.append(reply)
            on_answer()

        self.reply = self.service.answer(fields, send)
        self.service.follow_owners()
        assert early in ([], [self.reply])
        return bool(early)

    def begin(self, line="true", **options):
        return self.ask(verb="begin", line=line, session=str(os.getpid()), call=str(next(self._calls)), **options)

    def end(self):
        self.ask(verb="end", session=str(os.getpid()), status="0")

    def types(self, line="true"):
        was_early = self.begin(line)
        self.end()
        return was_early

    def calm_down(self):
        """What was written within the file system's current tick is not trusted."""
        fd = os.open(self.project / "..", os.O_RDONLY)
        for _ in range(5):
            now = files.clock(fd)
            while files.clock(fd) == now:
                pass
            if self.types():
                os.close(fd)
                return
        pytest.fail("the workspace never became quiet")

    def agent(self, event, command="make", **options):
        call = {"tool_name": "Bash", "tool_input": {"command": command}, "tool_use_id": command}
        payload = json.dumps({"session_id": "one", "cwd": str(self.project.root), **call})
        return self.ask(verb="agent", agent="claude", event=event, payload=payload, parent=str(os.getpid()), **options)


@pytest.fixture
def daemon(project):
    started = Daemon(project)
    started.calm_down()
    yield started
    started.service.close()


def test_the_command_may_start_before_its_entry_exists(daemon, project):
    assert daemon.begin("./edit", on_answer=lambda: project.write("README.md", "edited at once\n"))
    daemon.end()
    entry = project.json("log")[0]
    assert (entry["command"], entry["paths"], entry["missed"]) == ("./edit", ["README.md"], False)
    assert project.json("undo")["verdict"] == "exact"
    assert project.read("README.md") == "# project\n"


def test_every_kind_of_change_is_saved_before_the_answer(daemon, project, home):
    Project.create(project / "nested").populate()
    project.write(".git/hooks/pre-commit", "true\n")
    project.write("notes.txt", "untracked\n")
    for script in (
        "echo more >> README.md",
        "chmod +x README.md",
        "git add README.md",
        "git commit -qm more",
        "git branch deep/er/name",
        "git branch deep/er/other",
        "git symbolic-ref HEAD refs/heads/deep/er/name",
        "git tag one",
        "git config some.thing else",
        "echo false > .git/hooks/pre-commit",
        "echo '*.tmp' >> .git/info/exclude",
        "git rev-parse HEAD~ > .git/MERGE_HEAD",
        "git rev-parse HEAD > .git/MERGE_HEAD",
        "rm .git/MERGE_HEAD",
        "git -C nested commit -q --allow-empty -m empty",
        f"mkdir -p {home}/.config/git; echo notes.txt > {home}/.config/git/ignore",
        "git config --global core.excludesFile /dev/null",
        "printf '[scope]\\nskip = [\"notes.txt\"]\\n' > .git/ckpt/config.toml",
        "git update-ref -d refs/ckpt/auto",
        "touch .git/ckpt/missed",
    ):
        daemon.calm_down()
        project.call("sh", "-c", script)
        assert not daemon.types(), script


def test_publishing_does_not_end_the_quiet(daemon, project):
    project.write("README.md", "edited\n")
    daemon.calm_down()
    daemon.service.tidy()
    assert project.git("show", "refs/ckpt/auto:README.md").strip() == "edited"
    assert daemon.types()


def test_a_line_with_more_to_save_or_decide_waits(daemon, project, tmp_path):
    (tmp_path / "notes").write_text("outside\n")
    for line in ("rm ../notes", "git push", "exit"):
        daemon.calm_down()
        assert not daemon.types(line), line


def test_a_death_after_the_answer_is_admitted(daemon, project, monkeypatch):
    def die(*_):
        raise SystemExit

    last = project.json("log")[0]["id"]
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        daemon.begin("./edit; exit", on_answer=lambda: patch.setattr(Journal, "add", die))
    project.write("README.md", "edited\n")
    project.ckpt("save")
    assert [entry["missed"] for entry in project.json("log") if entry["id"] > last].count(True) == 1
    assert project.json("restore", "--dry-run", last, status=None)["coverage"] == "some"
    project.ckpt("save")
    assert sum(entry["missed"] for entry in project.json("log")) == 1


def test_an_agent_is_answered_early_unless_there_is_something_to_save_or_say(daemon, project):
    daemon.agent("SessionStart")
    assert daemon.agent("PreToolUse", on_answer=lambda: project.write("built", "at once\n"))
    assert daemon.agent("PostToolUse")
    entry = project.json("log")[0]
    assert (entry["kind"], entry["paths"], entry["missed"]) == ("tool", ["built"], False)

    project.ckpt("undo")
    daemon.calm_down()
    assert not daemon.agent("PreToolUse", "ls")
    assert "was restored" in daemon.reply["output"]
    daemon.agent("PostToolUse", "ls")
    assert not daemon.agent("PreToolUse", "git push")
    daemon.agent("PostToolUse", "git push")
    project.write("README.md", "edited\n")
    assert not daemon.agent("PreToolUse", "pwd")
