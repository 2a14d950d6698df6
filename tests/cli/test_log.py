import pytest
from inprocess import in_process as in_process

from git_ckpt.capture.recording import is_only_ckpt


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
        "                     the index, HEAD, branch main\n"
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
    journaled.configure("[spare]\nenabled = false\n")
    journaled.ckpt("recover", "--forget", ".")
    journaled.git("reflog", "expire", "--expire=now", "--all")
    journaled.git("gc", "-q", "--prune=now")
    assert [entry["id"] for entry in journaled.json("log") if not entry["gone"]] == [6, 1]
    assert "gone" in journaled.ckpt("restore", 2, status=1).stderr
    journaled.ckpt("restore", "a")


@pytest.mark.linux("file names that are not UTF-8")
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


def rows(text):
    return [int(line[1:].split()[0]) for line in text.splitlines() if line.startswith("#")]


def test_the_count_is_of_the_rows_shown(journaled):
    for _ in range(3):
        journaled.ckpt("run", "--", "true")
    assert rows(journaled.ckpt("log", "-n", 3).stdout) == [6, 5, 2]
    assert rows(journaled.ckpt("log", "-n", 3, "--all").stdout) == ids(journaled, "-n", 3) == [9, 8, 7]


def test_an_undo_names_what_it_took_back(journaled):
    journaled.ckpt("undo")
    assert journaled.ckpt("log", "-n", 1).stdout.splitlines()[0].endswith(" git ckpt undo: #6")


def test_a_destructive_command_is_marked_only_until_it_is_undone(project):
    project.git("worktree", "add", "--quiet", "../job")
    project.ckpt("save", cwd="../job")
    project.ckpt("run", "--", "git", "worktree", "remove", "--force", "../job")
    assert "effect: destructive" in project.ckpt("log").stdout
    project.ckpt("undo")
    assert "effect:" not in project.ckpt("log").stdout


def test_quiet_shows_only_what_went_wrong(journaled):
    assert rows(text := journaled.ckpt("log", "-q").stdout) == [2] and "changed nothing" not in text
    assert journaled.ckpt("scope", "-q").stdout == journaled.ckpt("list", "-q").stdout == ""
    journaled.configure('scope.watch = ["node_modules"]')
    assert [line.split()[0] for line in journaled.ckpt("scope", "-q").stdout.splitlines()] == [
        "watched",
        "node_modules/",
    ]


@pytest.mark.parametrize(
    ("line", "is_ours"),
    [
        ("git ckpt log", True),
        ("git --no-pager ckpt diff --stat | head -n 5", True),
        ("NO_COLOR=1 git ckpt status 2>&1 | grep Undo | wc -l", True),
        ("git ckpt log > log.txt", False),
        ("git ckpt list | xargs rm", False),
        ("git ckpt log | head; rm a", False),
        ("git ckpt log | cat $(touch a)", False),
    ],
)
def test_which_lines_only_run_our_own_commands(line, is_ours):
    assert is_only_ckpt(line) == is_ours


@pytest.mark.parametrize("columns", [60, 160])
def test_commands_use_the_terminals_width(project, monkeypatch, columns):
    monkeypatch.setenv("COLUMNS", str(columns))
    project.run(f"touch a # {'word ' * 60}")
    assert len(project.ckpt("log").stdout.splitlines()[0]) == columns


def test_log_and_show_name_the_refs(project):
    project.git("branch", "side")
    entry = project.run("git branch -qD side; git tag v1; echo x >> README.md; git stash -q; git config a.b c")
    assert [(ref["name"], ref["action"]) for ref in entry["refs"]] == [
        ("refs/heads/side", "delete"),
        ("refs/stash", "create"),
        ("refs/tags/v1", "create"),
    ]
    named = "branch side (deleted), the stash (new), tag v1 (new), git's config"
    assert named in project.ckpt("log").stdout and named in project.ckpt("show", entry["id"]).stdout


def test_the_stat_folds_ignored_directories_in_text_only(project):
    project.ckpt("save")
    project.run("mkdir -p web/node_modules; for i in 1 2 3 4 5; do echo > web/node_modules/$i; echo > src/$i; done")
    lines = project.ckpt("diff", "--stat").stdout.splitlines()
    assert [line.split()[0] for line in lines[:5]] == [f"src/{number}" for number in range(1, 6)]
    assert lines[5:] == [" 5 files changed, 5 insertions(+)", " web/node_modules/ (ignored): 5 files added"]
    assert "web/node_modules/5" in project.json("diff", "--stat")["patch"]
    assert "web/node_modules/5" in project.ckpt("diff", "--stat", "--", "web").stdout
