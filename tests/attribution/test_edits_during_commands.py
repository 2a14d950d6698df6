"""What `undo` does about a person's edits that came while a command ran, announced or not."""

import pytest
from inprocess import actions, in_process  # noqa: F401

from git_ckpt import api
from git_ckpt.capture import checkpoint

pytest_plugins = "scenes"

TYPED = "typed by a person\n"


@pytest.fixture
def doubted(scene):
    """Entry 2 made a file at once, and may have made the edit to README.md. Before it comes `start`."""
    with scene.running("./unknown"):
        scene.does("touch made")
        scene.edits("README.md")
    return scene.project


@pytest.mark.parametrize("watch", [True, False])
def test_what_is_in_doubt_is_kept_and_listed(doubted):
    shown = doubted.ckpt("undo", "--dry-run").stdout
    assert "may be your own edits  README.md" in shown
    assert "Exact, apart from 1 path that would be kept as unsure" in shown
    assert "1 path that would be kept as unsure" in doubted.ckpt("undo", "--dry-run", "-q").stderr
    assert doubted.json("restore", "start", "--keep-outside", "--dry-run")["unsure"] == ["README.md"]

    report = doubted.json("undo")
    assert (actions(report), report["kept"], report["unsure"]) == ({"made": "delete"}, ["README.md"], ["README.md"])
    assert doubted.read("README.md") == TYPED


@pytest.mark.parametrize("words", [["2"], [], ["2", "--", "README.md"]])
def test_what_an_undo_kept_can_be_taken_afterwards_and_brought_back(doubted, words):
    after = doubted.snapshot()
    assert "'git ckpt undo --unsure 2'" in doubted.ckpt("undo").stderr
    assert "'git ckpt undo --unsure 2'" in doubted.ckpt("undo", "2", status=1).stderr
    assert actions(doubted.json("undo", "--unsure", *words)) == {"README.md": "modify"}
    assert doubted.read("README.md") == "# project\n"
    assert "undone already" in doubted.ckpt("undo", "--unsure", "2", status=1).stderr
    assert actions(doubted.json("redo")) == {"README.md": "modify"}
    doubted.ckpt("redo")
    assert doubted.snapshot() == after


def test_unsure_takes_all_at_once_and_then_goes_on_to_older_work(scene, project):
    scene.types("touch older")
    with scene.running("./unknown"):
        scene.does("touch made")
        scene.edits("README.md")
    assert actions(project.json("undo", "--unsure")) == {"made": "delete", "README.md": "modify"}
    assert actions(project.json("undo", "--unsure")) == {"older": "delete"}


def test_a_line_that_only_reads_owns_nothing_and_undo_goes_past_it(scene, project):
    scene.types("rm README.md")
    with scene.running("less src/app.py"):
        scene.edits("src/app.py")
        project.git("branch", "made-in-the-ide")
    assert scene.origins() == {"README.md": {"rm README.md"}, "src/app.py": {"outside"}}
    report = project.json("undo")
    assert (actions(report), report["refs"]) == ({"README.md": "create"}, [])


def test_a_commit_in_the_ide_is_not_a_servers(scene, project):
    with scene.running("npm run dev", status=130):
        scene.does("mkdir build; touch build/app.js")
        scene.edits("README.md")
        commit = project.commit()
    report = project.json("undo")
    assert (actions(report), report["unsure"]) == ({"build/app.js": "delete"}, ["README.md"])
    assert project.git("rev-parse", "HEAD") == commit


def test_a_commit_during_an_unknown_program_that_ran_for_long_is_unsure(scene, project):
    start = project.git("rev-parse", "HEAD")
    with scene.running("./unknown"):
        scene.does("touch made")
        scene.passes(600)
        commit = project.git("commit-tree", "-p", "HEAD", "-m", "in the IDE", "HEAD:")
        project.git("reset", "--soft", commit)
    report = project.json("undo")
    assert (actions(report), project.git("rev-parse", "HEAD")) == ({"made": "delete"}, commit)
    assert ".git/refs/heads/main" in report["unsure"]
    project.ckpt("undo", "--unsure")
    assert project.git("rev-parse", "HEAD") == start


def test_what_a_server_in_another_terminal_rebuilds_is_its_own_and_no_accident(scene, project):
    with scene.running("npm run dev", status=130, terminal="right"):
        project.write("build/app.js", "1")
        scene.types("rm README.md")
        scene.edits("src/app.py")
        project.write("build/app.js", "2")
        scene.types("ls")
    assert scene.origins() == {
        "build/app.js": {"npm run dev"},
        "README.md": {"rm README.md"},
        "src/app.py": {"outside"},
    }
    assert actions(project.json("undo")) == {"README.md": "create"}
    assert "nothing to undo" in project.ckpt("undo", status=1).stderr
    report = project.json("restore", "start", "--keep-outside")
    assert (actions(report), report["kept"]) == ({"build/app.js": "delete"}, ["src/app.py"])


@pytest.mark.parametrize(
    "line, does, is_sure",
    [
        ("python manage.py flush --noinput", "echo flushed > db.sqlite3", True),
        ("git clean -fdx", "rm db.sqlite3 server.log", True),
        ("./reset", "rm db.sqlite3", True),
        ("./reset", "echo flushed > db.sqlite3", False),
    ],
)
def test_an_accident_to_a_database_is_not_left_to_the_server_that_writes_it(scene, project, line, does, is_sure):
    with scene.running("python manage.py runserver", status=130, terminal="right"):
        for rows in "123":
            project.write("db.sqlite3", rows)
            project.write("server.log", rows)
            scene.types(f"touch wanted{rows}")
        before = project.snapshot()
        with scene.running(line):
            scene.does(does)
        if not is_sure:
            assert "--unsure" in project.ckpt("undo", status=1).stderr
        project.ckpt("undo", *([] if is_sure else ["--unsure"]), status=None)
        assert project.snapshot() == before


def test_a_database_that_vanishes_beside_a_server_is_no_routine(scene, project):
    project.write("db.sqlite3", "rows")
    with scene.running("python manage.py runserver", status=130, terminal="right"):
        scene.types("touch wanted")
        (project / "db.sqlite3").unlink()
        scene.types("ls")
    assert scene.origins()["db.sqlite3"] == {"outside"}


def test_a_deletion_on_a_servers_line_is_still_an_accident(scene, project):
    with scene.running("rm -r node_modules; npm run dev", status=130, terminal="right"):
        scene.does("rm -r node_modules")
        scene.types("ls")
        scene.types("ls")
    assert actions(project.json("undo")) == {"node_modules/pad/index.js": "create"}


@pytest.mark.parametrize("status", [0, 130])
def test_an_install_is_undone_whole_whatever_another_terminal_does_meanwhile(scene, project, status):
    before = project.snapshot()
    with scene.running("npm install", status):
        for number in range(3):
            scene.passes(200)
            with scene.running("git status", terminal="right"):
                project.write(f"node_modules/p{number}/index.js", "")
        scene.edits("README.md")
        project.write("package-lock.json", "")
    assert {each for candidates in scene.origins().values() for each in candidates} == {"npm install", "outside"}
    project.ckpt("undo")
    assert project.read("README.md") == TYPED
    project.write("README.md", "# project\n")
    assert project.snapshot() == before


@pytest.mark.parametrize("status", [0, 130])
def test_a_slow_generator_that_other_hooks_cut_into_pieces_is_undone_whole(scene, project, status):
    with scene.running("./unknown", status):
        for number in range(4):
            scene.passes(2)
            project.write(f"page{number}.html", "")
            scene.types("ls", terminal="right")
        scene.edits("README.md")
    pages = {f"page{number}.html": {"./unknown"} for number in range(4)}
    assert scene.origins() == {**pages, "README.md": {"./unknown", "outside"}}
    assert all(entry["paths"] for entry in project.json("log") if entry["kind"] == "outside")
    assert actions(project.json("undo")) == dict.fromkeys(pages, "delete")


def test_an_edit_that_came_before_the_commands_first_write_still_makes_a_mix(scene, project):
    with scene.running("npm install"):
        scene.saves("README.md")
        project.write("package-lock.json", "")
    report = project.json("undo")
    assert (report["kept"], report["unsure"], report["mix"]) == (["README.md"], [], True)


@pytest.mark.parametrize("raced", ["in the middle", "at the start"])
def test_a_checkpoint_that_the_command_raced_is_a_gap_only_at_its_start(scene, project, monkeypatch, raced):
    settled_state, doubts = checkpoint.settled_state, {b"node_modules/."} if raced == "at the start" else set()

    def racing(*arguments, **options):
        return settled_state(*arguments, **options)._replace(unsettled=frozenset(doubts))

    monkeypatch.setattr(checkpoint, "settled_state", racing)
    with scene.running("npm install"):
        doubts.add(b"node_modules/.")
        project.write("node_modules/one/index.js", "")
        scene.saves("README.md")
        scene.saves("notes")
        project.write("node_modules/two/index.js", "")
        doubts.clear()
    monkeypatch.setattr(checkpoint, "settled_state", settled_state)
    report = project.json("undo", status=None)
    is_exact = raced == "in the middle"
    assert (report["verdict"] == "exact", (project / "node_modules/two").exists()) == (is_exact, not is_exact)


def test_edits_are_found_among_the_thousand_files_of_an_archive(scene, project):
    with scene.running("tar xf big.tar"):
        for part in range(3):
            scene.does(f"mkdir -p tree/{part}; cd tree/{part}; seq 400 | xargs touch")
            scene.edits("README.md") if part == 0 else scene.passes(2)
    assert {path for path, found in scene.origins().items() if found != {"tar xf big.tar"}} == {"README.md"}


SAVES = {
    "vim": "mv README.md README.md~; echo mine > README.md; rm README.md~",
    "jetbrains": "echo mine > README.md___jb_tmp___; mv README.md___jb_tmp___ README.md",
    "swap file": "echo mine > README.md; echo > .README.md.swp",
}


@pytest.mark.parametrize("save", SAVES)
def test_an_editors_temporary_files_mark_a_save_even_amid_a_formatters_writes(scene, project, save):
    with scene.running("black ."):
        scene.passes(2)
        scene.does(f"echo formatted > src/app.py; {SAVES[save]}")
        scene.types("ls", terminal="right")
    report = project.json("undo")
    assert (actions(report), project.read("README.md")) == ({"src/app.py": "modify"}, "mine\n")


def test_a_file_that_is_merely_open_in_vim_is_still_the_formatters(scene, project):
    scene.edits("src/.app.py.swp")
    with scene.running("black ."):
        scene.passes(2)
        scene.does("echo formatted > src/app.py; sed -i~ s/util/u/ src/util.py")
    assert project.json("undo")["unsure"] == []
    assert project.git("status", "--short", "--untracked-files=no") == ""


def test_an_edit_during_an_agents_test_run_outlives_its_turn(scene, project):
    with api.open(project.root) as workspace, workspace.turn("fix it") as turn:
        with turn.tool("edit", files=["src/util.py"]):
            project.write("src/util.py", "by the agent\n")
        with turn.tool("shell", command="pytest"):
            scene.edits("README.md")
    report = project.json("undo")
    assert (actions(report), report["unsure"]) == ({"src/util.py": "modify"}, ["README.md"])
    assert actions(project.json("undo", "--unsure", report["taken_back"][0])) == {"README.md": "modify"}


@pytest.mark.parametrize("is_edited_again", [False, True])
def test_an_agents_line_may_start_long_after_its_hook(scene, project, is_edited_again):
    edit = "sed -i s/util/u/ src/util.py"
    with api.open(project.root) as workspace, workspace.turn("fix it") as turn:
        scene.types("true")
        with turn.tool("shell", command=f"{edit} && pytest"):
            scene.passes(0.1 if is_edited_again else 20)  # while the agent asks for permission
            scene.does(edit)
            scene.edits("src/util.py" if is_edited_again else "README.md")
    found = scene.origins()["src/util.py"]
    assert found == ({f"{edit} && pytest", "outside"} if is_edited_again else {f"{edit} && pytest"})


def test_a_label_is_not_read_as_a_shell_line(scene, project):
    with api.open(project.root) as workspace, workspace.record("test"):
        project.write("made", "")
    assert scene.origins() == {"made": {"test"}}


# Announcements


def test_announced_saves_amid_a_burst_are_kept_and_all_the_rest_is_taken(scene, project):
    with scene.running("./unknown"):
        for number in range(6):
            scene.passes(2)
            project.write(f"src/{'abcdef'[number]}.py", "by the command\n")
            scene.saves(f"src/mine{number}.py")
        scene.passes(2)
    report = project.json("undo", "--unsure")
    assert sorted(actions(report)) == [f"src/{name}.py" for name in "abcdef"]
    assert (report["kept"], report["unsure"]) == ([f"src/mine{number}.py" for number in range(6)], [])
    project.ckpt("redo")
    assert actions(project.json("restore", "start", "--keep-outside")) == actions(report)
    assert list((project / ".git/ckpt/announced").iterdir()) == []


def test_a_late_announcement_corrects_an_entry_that_has_ended(scene, project):
    with scene.running("./unknown"):
        scene.does("touch made; echo mine > README.md")
    scene.types("echo more >> README.md")
    scene.announces("README.md", text="mine\n")
    assert scene.origins() == {"made": {"./unknown"}, "README.md": {"nvim", "echo more >> README.md"}}
    saved = next(entry for entry in project.json("log") if entry.get("editor"))
    assert (saved["source"], saved["kind"], saved["paths"]) == ("outside", "outside", ["README.md"])
    assert "edited in nvim" in project.ckpt("log").stdout


@pytest.mark.parametrize("halfway", ["rm README.md", ": > README.md", "printf %8192s > README.md"])
def test_a_save_that_a_checkpoint_caught_halfway_is_all_the_editors(scene, project, halfway):
    with scene.running("black ."):
        project.write("src/app.py", "formatted\n")
        scene.does(halfway)
        scene.hook("editor")
        scene.saves("README.md", " " * 10_000)
    assert scene.origins()["README.md"] == {"nvim"}
    assert actions(project.json("undo")) == {"src/app.py": "modify"}


def test_a_deletion_by_a_finished_command_is_not_half_of_the_save_that_follows(scene, project):
    with scene.running("./unknown"):
        scene.does("rm README.md")
    scene.saves("README.md")
    assert scene.origins()["README.md"] == {"./unknown", "nvim"}


def test_a_commands_later_write_to_a_saved_file_is_still_the_commands(scene, project):
    with scene.running("black ."):
        scene.saves("README.md")
        project.write("README.md", "formatted\n")
        project.write("src/app.py", "formatted\n")
        scene.announces("src/app.py", text="what the formatter has replaced since\n")
    assert project.json("undo")["verdict"] == "exact"
    assert (project.read("README.md"), project.git("status", "--short")) == (TYPED, " M README.md")


def test_saving_again_what_a_command_wrote_does_not_make_it_the_persons(scene, project):
    scene.types("echo formatted > README.md")
    scene.passes(2)
    scene.saves("README.md", "formatted\n")
    assert scene.origins() == {"README.md": {"echo formatted > README.md"}}


def test_a_save_over_what_the_running_line_wrote_is_unsure(scene, project):
    with scene.running("sed -i s/project/x/ README.md; touch made; sleep 9"):
        scene.does("sed -i s/project/x/ README.md; touch made")
        scene.passes(2)
        scene.saves("README.md")
    assert project.json("undo")["unsure"] == ["README.md"]


def test_deletions_renames_links_and_saves_without_a_hash(scene, project):
    project.write("docs/a.md", "a\n")
    (project / "link").symlink_to("src/util.py")
    scene.types("true")
    with scene.running("black ."):
        scene.does("rm README.md; mv docs manual; echo mine > link; echo mine > notes; touch made")
        scene.announces("README.md", "deleted")
        scene.announces("manual", "renamed", **{"from": str(project / "docs")})
        scene.announces("link")
        scene.announces("notes", sha256=None)
        scene.announces("made", "deleted")  # which is not so
    assert actions(project.json("undo")) == {"made": "delete"}


def test_a_dry_run_leaves_an_announcement_waiting_and_a_damaged_one_is_dropped(scene, project):
    waiting = project / ".git/ckpt/announced"
    for number, text in enumerate(["", "[]", '{"event": 1}', '{"editor": 1, "event": "saved", "path": "/\\u0000"}']):
        project.write(waiting / str(number), text)
    project.ckpt("restore", "start", "--dry-run")
    assert len(list(waiting.iterdir())) == 4
    scene.hook("editor")
    assert list(waiting.iterdir()) == []
