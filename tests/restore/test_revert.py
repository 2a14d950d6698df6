import pytest
from inprocess import actions, sh
from inprocess import in_process as in_process


def test_revert_keeps_later_work_and_can_be_undone(project):
    entry = project.run("sed -i 's/^line 2$/first/' src/app.py; touch first; rm .env")
    project.run("sed -i 's/^line 19$/second/' src/app.py; chmod +x src/app.py; touch second")
    later = project.snapshot()
    plan = project.json("revert", entry["id"], "--dry-run")
    assert project.snapshot() == later
    report = project.json("revert", entry["id"])
    assert actions(report) == actions(plan) == {".env": "create", "first": "delete", "src/app.py": "modify"}
    assert (report["verdict"], report["mix"]) == ("exact", True)
    assert project.git("diff", "-U0").split("\n")[7:] == ["-line 19", "+second"]
    assert project.snapshot()["src/app.py"][0] == later["src/app.py"][0]
    project.ckpt("undo")
    assert project.snapshot() == later


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("echo 1 > file", "echo 2 > file"),
        ("echo 1 > file", "rm file"),
        ("rm file", "echo 2 > file"),
        ("rm file", "mkdir file; touch file/inside"),
        ("printf '\\0a' >> file", "printf '\\0b' >> file"),
    ],
)
def test_a_conflict_changes_nothing(project, first, second):
    project.write("file", "0\n")
    entry = project.run(f"{first}; touch other")
    project.run(second)
    before = project.snapshot(times=True)
    message = project.ckpt("revert", entry["id"], status=1).stderr
    assert message.startswith("error: cannot revert entry 1: later changes conflict with it in 'file'\n")
    assert project.snapshot(times=True) == before


def test_an_ignored_file_is_merged_too(project):
    sh(project, "seq 10 > .env")
    project.run("sed -i 1d .env")
    project.run("echo 11 >> .env")
    project.ckpt("revert", 1)
    assert project.read(".env") == sh(project, "seq 11")


def test_an_outside_change_can_be_reverted(project):
    project.ckpt("save")
    project.write("README.md", "mine\n")
    project.run("touch later")
    project.ckpt("revert", "#2")
    assert project.git("status", "--short") == "?? later"


def test_undo_does_not_pick_what_was_reverted(project):
    project.run("touch one")
    project.run("touch two")
    project.ckpt("revert", 1)
    assert actions(project.json("undo")) == {"one": "create"}
    assert actions(project.json("undo")) == {"two": "delete"}


def test_entries_that_cannot_be_reverted(project):
    project.run("true")
    assert "entry 1 changed nothing" in project.ckpt("revert", 1, status=1).stderr
    for name in ("99", "latest", "9" * 30):
        assert f"no entry '{name}'" in project.ckpt("revert", name, status=1).stderr
