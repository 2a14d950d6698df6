import pytest
from inprocess import in_process as in_process


@pytest.fixture
def journaled(project):
    project.ckpt("save", "a", "-m", "a note")
    project.ckpt("run", "--", "rm", ".env", "src/util.py", "missing", status=1)
    project.ckpt("run", "--", "true")
    project.ckpt("run", "--", "true")
    project.write(".env", "mine")
    project.ckpt("run", "--", "git", "commit", "-qam", "work")
    return project


def ids(project, *words, **options):
    return [entry["id"] for entry in project.json("log", *words, **options)]


def test_entries_as_json(journaled):
    keys = ("id", "kind", "source", "command", "exit", "paths")
    assert [tuple(entry[key] for key in keys) for entry in journaled.json("log")] == [
        (6, "command", "shell", "git commit -qam work", 0, []),
        (5, "outside", "outside", None, None, [".env"]),
        (4, "command", "shell", "true", 0, []),
        (3, "command", "shell", "true", 0, []),
        (2, "command", "shell", "rm .env src/util.py missing", 1, [".env", "src/util.py"]),
        (1, "save", "ckpt", "git ckpt save a", None, []),
    ]
    assert (ids(journaled, "-n", 2), ids(journaled, "-n0")) == ([6, 5], [])


def test_entries_for_people(journaled, monkeypatch):
    monkeypatch.setattr("git_ckpt.cli.commands.log.clock", lambda _: "12:00")
    assert journaled.ckpt("log").stdout == (
        "#6 12:00  shell    git commit -qam work\n"
        "                     the index, HEAD\n"
        "#5 12:00  outside  no recorded command\n"
        "                     .env\n"
        "   (2 commands changed nothing)\n"
        "#2 12:00  shell    rm .env src/util.py missing (exit 1)\n"
        "                     .env, src/util.py\n"
        "#1 12:00  ckpt     git ckpt save a: a note\n"
    )
    assert journaled.ckpt("log", "--all").stdout.count(" true\n") == 2


def test_what_changed_this_file(journaled):
    assert ids(journaled, "--", "../.env", cwd="src") == [5, 2]
    assert ids(journaled, "-n", 1, "--", ".env") == [5]
    assert ids(journaled, ".", cwd="src") == ids(journaled, "--", "*.py") == ids(journaled, "--", ":!.env") == [2]
    assert ids(journaled, "--", "sr") == []


def test_an_outside_edit_is_listed_at_once_and_only_once(journaled):
    journaled.write("README.md", "edited")
    assert ids(journaled, "--", "README.md") == [7]
    journaled.ckpt("save")
    assert ids(journaled, "--", "README.md") == [7]


def test_purged_checkpoints_are_marked_gone(journaled):
    journaled.git("reflog", "expire", "--expire=now", "--all")
    journaled.git("gc", "-q", "--prune=now")
    assert [entry["id"] for entry in journaled.json("log") if not entry["gone"]] == [6, 1]
    assert "gone" in journaled.ckpt("restore", 2, status=1).stderr
    journaled.ckpt("restore", "a")


def test_control_characters_are_shown_escaped(project):
    name = "a\x1b[2J\nb\u202e\udcff"
    project.ckpt("save", "-m", name)
    project.ckpt("run", "--", "touch", name)
    assert project.json("log")[0]["paths"] == [name]
    for words in (["log"], ["diff", "--name-only"], ["scope", "--", name], ["show", 2, "--stat"], ["undo"]):
        output = project.ckpt(*words).stdout
        assert "a\\e[2J\\nb\\u202e\\xff" in output and "\x1b" not in output and "\u202e" not in output


def test_a_bare_number_limits_it_as_in_git_and_a_path_without_history_is_said(journaled):
    assert ids(journaled, "-2") == ids(journaled)[:2]
    assert journaled.ckpt("log", "nonesuch").stderr == "hint: no entry changed such a path\n"
