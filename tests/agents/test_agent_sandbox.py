"""`git ckpt` as an agent's own shell command, in a sandbox like Claude Code's.

The git directory can be written there, but the daemon is out of reach and no outer process can be seen.
"""

import json

import pytest
from agent_hooks import Claude, claude_at_work, entries
from hook_client import Session

PATIENT = "[hooks]\ndeadline = 60\n"
OWN_PROC = ("--proc", "/proc")
NESTED = (*OWN_PROC, "bwrap", "--dev-bind", "/", "/", "--unshare-pid")  # as Claude Code's is, by default


@pytest.fixture
def claude(project):
    project.configure(PATIENT)
    return claude_at_work(project)


@pytest.fixture
def boxed(project, needs):
    def run(line, options=OWN_PROC, status=0):
        sandbox = (needs("bwrap"), "--dev-bind", "/", "/", "--unshare-net", "--unshare-pid", *options)
        return project.call(*sandbox, "git-ckpt", *line.split(), status=status)

    return run


def test_it_ends_no_entry_and_so_cannot_pass_a_setting_off_as_a_persons(project, claude, boxed):
    with Session(project).running("npm run dev"), claude.calling("Bash", {"command": "sh script"}):
        boxed("status")
        assert [each["ended"] for each in entries(project)[-2:]] == [None, None]
        project.configure(PATIENT + '[fork]\nsetup = "false"\n')
    assert [each["setting"] for each in project.json("trust", "--show")["by_agents"]] == ['fork.setup = "false"']


@pytest.mark.parametrize("proc", [OWN_PROC, (), NESTED], ids=["own /proc", "outer /proc", "nested"])
def test_it_is_known_for_the_agents(project, claude, boxed, proc):
    other = Claude(project, "session-2")
    claude.write("mine", "1\n")
    other.prompt("other work")
    other.write("theirs", "2\n")
    with claude.calling("Bash", {"command": "sh script"}):
        assert "for a person to run" in boxed("trust", proc, status=1).stderr
        report = json.loads(boxed("undo --json", proc).stdout)
    assert [change["path"] for change in report["changes"]] == ["mine"]


def test_the_directories_that_a_sandbox_makes_are_no_change(project, boxed):
    project.write(".claude/settings.json", "{}\n")
    project.ckpt("save")
    (project / ".claude/.cc-writes").mkdir()
    mounts = [("--tmpfs", str(project / name), "--remount-ro", str(project / name)) for name in (".aws", "other")]
    assert json.loads(boxed("status --json", [*mounts[0], *mounts[1]]).stdout)["changed"] == ["other"]
