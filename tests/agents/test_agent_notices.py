"""What an agent hears through its hooks: the effects that outlast a restore, and the work that a call destroyed."""

import pytest
from agent_hooks import Claude, entries

STANDING = "These effects were not taken back and still stand, so check before you repeat them: "
DRAFT = "".join(f"thought {number}\n" for number in range(10))


@pytest.fixture
def claude(project):
    project.configure("[hooks]\ndeadline = 60\n")
    project.ckpt("enable")
    return Claude(project)


def heard(claude):
    return claude.said.get("additionalContext", "")


def test_the_notice_of_a_restore_names_the_effects_that_stand(project, claude, tmp_path):
    project.git("init", "--quiet", "--bare", tmp_path / "remote")
    project.git("remote", "add", "origin", tmp_path / "remote")
    claude.prompt("hello")
    claude.shell("git push -q origin main:earlier")
    claude.stop()
    claude.prompt("ship it")
    claude.write("feature.py", "new\n")
    claude.shell("git push -q origin main")
    claude.stop()
    turn, push = entries(project, "prompt")[-1]["id"], entries(project, "tool")[-1]["id"]
    standing = f"{STANDING}'git push -q origin main' (push)."

    project.ckpt("undo", status=3)
    assert claude.prompt("again")["additionalContext"].endswith(f"build on them. {standing}")
    project.ckpt("redo")
    assert STANDING not in claude.prompt("and again")["additionalContext"]

    fork = project.json("restore", turn, "--conversation", status=3)["conversation"]["id"]
    told = Claude(project, fork).prompt("ship it")["additionalContext"]
    assert told == f"git ckpt: this conversation was rewound. {standing}"

    project.ckpt("compensate", push, "--done")
    assert claude.prompt("once more")["additionalContext"].endswith("before you build on them.")


def test_a_call_that_destroys_the_work_of_others_is_told_how_to_get_it_back(project, claude):
    project.write("notes/draft.md", DRAFT)
    project.write("src/app.py", project.read("src/app.py") + "by hand\n")
    claude.prompt("tidy up")
    claude.shell("echo by the agent >> src/app.py; echo own > own.txt")
    assert heard(claude) == ""
    before = project.snapshot()

    claude.shell("git checkout -q . && git clean -qfdx")
    id = entries(project, "tool")[-1]["id"]
    assert heard(claude) == (
        "git ckpt: this call deleted '.env', 'notes/draft.md' and overwrote 'src/app.py': uncommitted work that was "
        f"not yours. If that was not meant, run `git ckpt undo {id}`, or call ckpt's undo tool with entry {id}."
    )
    claude.shell(f"git ckpt undo {id}")
    assert project.snapshot() == before and "not yours" not in heard(claude)

    claude.write("notes/draft.md", "something else\n")
    assert "overwrote 'notes/draft.md'" in heard(claude)
    claude.shell("echo A=b > .env", agent_id="helper")
    assert "overwrote '.env'" in heard(claude)

    other = Claude(project, "session-2")
    other.write("two\nlines", "another conversation's\n")
    claude.shell("rm two*")
    assert "deleted 'two\\nlines'" in heard(claude)


def test_ordinary_work_gets_no_notice(project, claude):
    project.write("draft.md", DRAFT)
    project.write("README.md", "# by hand\n")
    claude.prompt("work")
    for line in (
        "echo mine > own.txt",
        "rm own.txt; rm -r node_modules; echo changed > src/app.py",
        "rm src/util.py src/app.py",
        "sed -i 's/thought 3/idea/; s/^/  /' draft.md; echo MORE=1 >> .env",
        "mv draft.md moved.md",
        "git stash -q",
        "git stash pop -q",
        "git commit -qam work && git checkout -q HEAD~",
    ):
        claude.shell(line)
        assert heard(claude) == "", line
