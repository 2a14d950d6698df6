import pytest
from inprocess import actions, gaps, git_state, sh
from inprocess import in_process as in_process


def state(project):
    return project.snapshot(), git_state(project)


@pytest.mark.parametrize(
    "command",
    [
        "git reset -q --hard",
        "git reset -q --hard HEAD~",
        "git commit -qam more",
        "git commit -q --amend -m again",
        "git clean -qfdx",
        "git checkout -q .",
        "git checkout -qb topic",
        "git checkout -qf --detach HEAD~",
        "git add -A",
        "git stash -qu",
        "git mv src lib",
        "rm -rf ./* .env .gitignore",
        "chmod -R go-rwx src node_modules",
        "rm -r src; echo file > src; rm README.md; mkdir -p README.md/deep",
    ],
)
def test_undo_and_redo_of_a_command(project, command):
    sh(project, "touch second; git add second; git commit -qm second")
    sh(project, "echo staged > README.md; git add README.md; echo unstaged >> src/app.py; mkdir empty; touch untracked")
    before = state(project)
    entry = project.run(command)
    after = state(project)
    report = project.json("undo")
    assert (report["verdict"], report["taken_back"]) == ("exact", [entry["id"]])
    assert state(project) == before
    project.ckpt("redo")
    assert state(project) == after


def test_undo_of_the_first_commit(empty):
    empty.write("file", "x")
    before = state(empty)
    empty.run("git add file; git commit -qm first")
    empty.ckpt("undo")
    assert state(empty) == before


def test_undo_walks_back_and_redo_walks_forward(project):
    for number in "123":
        project.run(f"echo {number} >> count")
        project.run("true")
    for verb, expected in [("undo", "12"), ("undo", "1"), ("redo", "12"), ("undo", "1"), ("undo", "")]:
        project.ckpt(verb)
        assert sh(project, "cat count || :").replace("\n", "") == expected
    assert project.ckpt("undo", status=1).stderr.startswith("error: nothing to undo")
    for expected in ("1", "12", "123"):
        project.ckpt("redo")
        assert project.read("count").replace("\n", "") == expected
    assert project.ckpt("redo", status=1).stderr.startswith("error: nothing to redo")


def test_undo_names_what_it_takes_back(project, monkeypatch):
    monkeypatch.setattr("git_ckpt.cli.report.ago", lambda _: "just now")
    project.ckpt("run", "--", "rm", ".env")
    assert project.ckpt("undo", "--dry-run").stdout.startswith("Would undo #1 rm .env (just now): 1 path\n")
    assert not (project / ".env").exists()
    done = project.ckpt("undo")
    assert done.stdout == (
        "Undid #1 rm .env (just now): 1 path\n"
        "\n"
        "  shell    #1 rm .env  .env (brought back)\n"
        "\n"
        "Not observed: commands may also have changed files outside the workspace.\n"
        "Exact: the workspace matches the checkpoint.\n"
    )
    assert done.stderr == "hint: 'git ckpt redo' returns to where you were\n"


def test_undo_keeps_later_outside_edits_and_never_picks_one(project):
    project.run("sed -i 's/^line 2$/theirs/' src/app.py; touch generated")
    sh(project, "sed -i 's/^line 19$/mine/' src/app.py; echo mine > notes")
    assert actions(project.json("undo")) == {"generated": "delete", "src/app.py": "modify"}
    assert project.git("diff", "-U0").split("\n")[5:] == ["-line 19", "+mine"]
    project.ckpt("undo", status=1)
    assert project.read("notes") == "mine\n"
    project.ckpt("redo")
    assert {"theirs", "mine"} <= set(project.read("src/app.py").split("\n"))


def test_an_overlapping_edit_is_kept_as_a_gap(project):
    project.run("echo theirs > README.md; touch generated")
    project.write("README.md", "mine\n")
    project.ckpt("undo", "--strict", status=1)
    assert (project / "generated").exists()
    assert gaps(project.json("undo", status=3)) == [("conflict", "README.md")]
    assert (project.read("README.md"), (project / "generated").exists()) == ("mine\n", False)


def test_undo_keeps_what_was_staged_later(project):
    project.run("touch theirs; git add theirs")
    sh(project, "touch mine; git add mine")
    project.ckpt("undo")
    assert project.git("status", "--short") == "A  mine"


def test_undo_does_not_move_behind_a_pushed_commit(project):
    project.run("touch new; git add new; git commit -qm new")
    sh(project, "git init -q --bare ../remote; git remote add origin ../remote; git push -q origin main")
    head = project.git("rev-parse", "HEAD")
    assert gaps(project.json("undo", status=3)) == [("head", None)]
    assert project.git("rev-parse", "HEAD") == head


def test_undo_leaves_a_head_that_has_moved_on(project):
    project.run("git commit -q --allow-empty -m one")
    head = project.commit("two")
    assert gaps(project.json("undo", status=3)) == [("head", None)]
    assert project.git("rev-parse", "HEAD") == head


def test_undo_of_a_restore_and_then_of_the_command_before_it(project):
    project.ckpt("save", "a")
    start = state(project)
    project.run("rm -r src")
    project.write("notes", "mine")
    damaged = state(project)
    project.ckpt("restore", "a")
    project.ckpt("undo")
    assert state(project) == damaged
    project.ckpt("undo")
    (project / "notes").unlink()
    assert state(project) == start


def test_undo_of_a_change_to_a_watched_path_is_partial(project):
    project.configure('scope.watch = ["data/"]')
    project.write("data/set", "1")
    project.run("rm data/set README.md")
    report = project.json("undo", status=3)
    assert (gaps(report), actions(report)) == ([("watched", "data/set")], {"README.md": "create"})


def test_undo_of_a_command_that_made_a_watched_path_is_partial(project):
    project.configure('scope.max_size = "1 KiB"')
    project.run("mkdir build; head -c 5000 /dev/zero > build/big; touch small")
    report = project.json("undo", status=3)
    assert (gaps(report), actions(report)) == ([("watched", "build")], {"small": "delete"})


def test_undo_of_a_clone_removes_it_and_of_its_removal_brings_it_back(project):
    before = project.snapshot()
    project.run("git clone -q . lib")
    cloned = project.snapshot()
    project.run("rm -rf lib")
    project.ckpt("undo")
    assert project.snapshot() == cloned
    project.ckpt("undo")
    assert project.snapshot() == before


def test_undo_of_a_command_that_broke_the_settings(project):
    project.run("echo '[scope' > .ckpt.toml; rm README.md")
    project.ckpt("undo")
    assert project.git("status", "--short") == ""
