"""What a plain `undo` takes: the caller's change, or nothing, and never older work in place of the accident."""

import os
import re
import signal
import sqlite3
import subprocess
import time
from contextlib import closing

import pytest
from agent_hooks import Claude, before_shell, hook
from forked import ForkedProject, gaps_of

pytest_plugins = "shells"

WORK = "echo wanted > work.txt"


@pytest.fixture
def recorded(tmp_path):
    """With no hooks, so that the caller is a script."""
    project = ForkedProject.create(tmp_path / "recorded").populate()
    project.run(WORK)
    return project


def readings(screen):
    return re.findall(r"'(git ckpt undo \d+)' takes back (.*)", screen.replace("\r", ""))


def exists(project, *paths):
    return [(project / path).exists() for path in paths]


def test_a_new_terminal_gets_the_newest_finished_change(terminal, enabled):
    terminal("bash").run(WORK, "rm README.md")
    terminal("bash").run("git ckpt undo")
    assert exists(enabled, "work.txt", "README.md") == [True, True]


def test_a_new_terminal_asks_about_a_turn_that_may_have_been_interrupted_unheard(terminal, enabled):
    terminal("bash").run(WORK)
    call = before_shell("gemini", enabled, "rm README.md")
    hook(enabled, "gemini", {**call, "hook_event_name": "BeforeAgent", "prompt": "tidy up"})
    hook(enabled, "gemini", call)
    (enabled / "README.md").unlink()
    hook(enabled, "gemini", {**call, "hook_event_name": "AfterTool"})
    offered = [what for _, what in readings(terminal("bash").run("git ckpt undo"))]
    assert offered == ['gemini\'s turn "tidy up", which has not finished', f"`{WORK}`"]


def test_a_finished_turn_after_the_callers_change_is_taken(terminal, enabled):
    mine, claude = terminal("bash"), Claude(enabled)
    mine.run(WORK)
    claude.prompt("tidy up")
    claude.shell("rm README.md")
    claude.stop()
    mine.run("git ckpt undo")
    assert (mine.status, exists(enabled, "work.txt", "README.md")) == (0, [True, True])


def test_the_callers_change_within_a_running_turn_is_taken_and_the_turn_stays(terminal, enabled):
    mine, claude = terminal("bash"), Claude(enabled)
    claude.prompt("write two files")
    claude.write("one", "1")
    mine.run("rm README.md")
    claude.write("two", "2")
    mine.run("git ckpt undo")
    assert (mine.status, exists(enabled, "README.md", "one", "two")) == (0, [True, True, True])


def another_terminal(enabled, mine, terminal):
    mine.run(WORK)
    terminal("bash").run("rm README.md")


def an_overlapping_turn(enabled, mine, terminal):
    claude = Claude(enabled)
    claude.prompt("tidy up")
    mine.run(WORK)
    claude.shell("rm README.md")
    claude.stop()


def an_interrupted_turn(enabled, mine, terminal):
    mine.run(WORK)
    claude = Claude(enabled)
    claude.prompt("tidy up")
    claude.shell("rm README.md")


def an_outside_deletion(enabled, mine, terminal):
    mine.run(WORK)
    enabled.ckpt("log")
    (enabled / "README.md").unlink()


@pytest.mark.parametrize("rival", [another_terminal, an_overlapping_turn, an_interrupted_turn, an_outside_deletion])
def test_two_readings_change_nothing_and_each_is_offered(terminal, enabled, rival):
    mine = terminal("bash")
    rival(enabled, mine, terminal)
    (accident, _), (_, work) = readings(mine.run("git ckpt undo"))
    assert (mine.status, work, exists(enabled, "work.txt", "README.md")) == (1, f"`{WORK}`", [True, False])
    mine.run(accident)
    assert (mine.status, exists(enabled, "work.txt", "README.md")) == (0, [True, True])


def test_a_watchers_deletion_or_an_outside_edit_is_no_second_reading(terminal, enabled):
    mine = terminal("bash")
    mine.run("rm README.md")
    enabled.ckpt("log")
    (enabled / "node_modules/pad/index.js").unlink()
    enabled.write("src/util.py", "edited\n")
    mine.run("git ckpt undo")
    assert (mine.status, exists(enabled, "README.md"), enabled.read("src/util.py")) == (0, [True], "edited\n")


def test_an_editors_changes_are_taken_only_when_asked_for(terminal, enabled, tmp_path):
    (tmp_path / "vim").write_text('#!/bin/sh\necho edited > "$1"\n')
    (tmp_path / "vim").chmod(0o755)
    mine = terminal("bash")
    screen = mine.run(WORK, "../vim README.md", "git ckpt undo")
    assert (mine.status, "--unsure" in screen, enabled.read("README.md")) == (1, True, "edited\n")
    mine.run("git ckpt undo --unsure")
    assert (mine.status, enabled.read("README.md"), exists(enabled, "work.txt")) == (0, "# project\n", [True])


@pytest.mark.parametrize(
    "line, gaps, effects",
    [("rm -r target", [("skipped", "target")], []), ("true || psql -c 'drop table t'", [], ["database"])],
)
def test_it_stops_at_what_cannot_be_taken_back_and_then_goes_past(recorded, line, gaps, effects):
    recorded.write("Cargo.toml", "")
    recorded.write("target/debug/app", "built")
    entry = recorded.run(line)
    report = recorded.json("undo", status=3)
    assert (report["taken_back"], gaps_of(report)) == ([entry["id"]], gaps)
    assert ([each["kind"] for each in report["effects"]], exists(recorded, "work.txt")) == (effects, [True])
    assert not any(each["undone"] for each in recorded.json("log"))
    recorded.ckpt("undo", status=None)
    assert exists(recorded, "work.txt") == [False]


def test_a_blocked_undo_is_tried_again(recorded):
    entry = recorded.run("echo command > README.md")
    recorded.write("README.md", "person\n")
    for _ in range(2):
        report = recorded.json("undo", status=3)
        assert (report["taken_back"], gaps_of(report)) == ([entry["id"]], [("conflict", "README.md")])
    recorded.write("README.md", "command\n")
    recorded.ckpt("undo")
    assert (recorded.read("README.md"), exists(recorded, "work.txt")) == ("# project\n", [True])


def test_an_undo_that_an_open_database_held_up_is_finished_by_the_next(recorded):
    with closing(sqlite3.connect(recorded / "app.db")) as db:
        db.execute("CREATE TABLE first (x)")
    before = recorded.snapshot()
    entry = recorded.run(
        "touch 0002.py; python -c \"import sqlite3; sqlite3.connect('app.db').execute('DROP TABLE first')\""
    )
    server = [
        "python",
        "-c",
        "import sqlite3; db = sqlite3.connect('app.db'); db.execute('PRAGMA schema_version'); input('.')",
    ]
    with subprocess.Popen(server, cwd=recorded.root, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.read(1)
        assert "the same undo then takes back the rest" in recorded.ckpt("undo", status=3).stderr
        holder.communicate(b"\n")
    assert exists(recorded, "0002.py") == [False]
    assert (recorded.json("undo")["taken_back"], recorded.snapshot()) == ([entry["id"]], before)
    recorded.ckpt("undo")
    assert exists(recorded, "work.txt") == [False]


def test_an_empty_file_that_a_server_put_in_place_of_a_deleted_one_is_no_edit(recorded):
    recorded.write("db.sqlite3", "rows")
    recorded.run("rm db.sqlite3")
    recorded.write("db.sqlite3", "")
    recorded.ckpt("undo")
    assert recorded.read("db.sqlite3") == "rows"


@pytest.mark.parametrize("later", ["git add work.txt", "git commit -q --allow-empty -m later"])
def test_later_work_in_git_alone_makes_a_mix(recorded, later):
    entry = recorded.run("rm .env")
    recorded.run(later)
    assert recorded.json("undo", str(entry["id"]))["mix"] is True


VITE_CACHE = "node_modules/.vite/deps/_metadata.json"


@pytest.mark.parametrize("prefix, passed_over", [("", True), ("rm -r node_modules/.vite; ", False)])
def test_a_dev_server_that_was_tried_after_the_accident_is_passed_over(recorded, prefix, passed_over):
    recorded.write(VITE_CACHE, "old")
    recorded.write("bin/vite", f"#!/bin/sh\nmkdir -p node_modules/.vite/deps; echo new > {VITE_CACHE}\n", mode=0o755)
    accident = recorded.run("rm README.md")
    server = recorded.run(f"{prefix}vite", env={"PATH": f"{recorded.root}/bin:{os.environ['PATH']}"})
    assert recorded.json("undo")["taken_back"] == [(accident if passed_over else server)["id"]]


def test_a_cache_that_a_dev_server_has_rewritten_is_no_conflict(recorded):
    recorded.write(VITE_CACHE, "old")
    before = recorded.snapshot()
    recorded.run("rm -r node_modules")
    recorded.write(VITE_CACHE, "new")
    recorded.ckpt("undo")
    assert recorded.snapshot() == before


def test_undo_of_one_entry_and_its_redo(recorded):
    entry = recorded.run("rm README.md")
    recorded.run("touch later")
    recorded.ckpt("undo", entry["id"])
    assert exists(recorded, "README.md", "later") == [True, True]
    assert "undone already" in recorded.ckpt("undo", entry["id"], status=1).stderr
    recorded.ckpt("redo")
    assert exists(recorded, "README.md", "later") == [False, True]


def test_undo_of_a_path_goes_back_one_change_at_a_time(recorded):
    recorded.run("echo one > README.md")
    recorded.run("echo two > README.md; rm src/app.py")
    recorded.run("touch later")
    for expected in ("one\n", "# project\n"):
        recorded.ckpt("undo", "--", "README.md")
        assert (recorded.read("README.md"), exists(recorded, "src/app.py", "later")) == (expected, [False, True])
    for expected in ("one\n", "two\n"):
        recorded.ckpt("redo")
        assert recorded.read("README.md") == expected
    assert "nothing to undo" in recorded.ckpt("undo", "--", "src/util.py", status=1).stderr


def test_a_migration_of_a_sqlite_file_is_taken_back_with_it(recorded):
    migrate = "import sqlite3; sqlite3.connect('app.db').execute('CREATE TABLE added (x)')"
    recorded.write("manage.py", migrate)
    with closing(sqlite3.connect(recorded / "app.db")) as db:
        db.execute("CREATE TABLE first (x)")
    before = recorded.snapshot()
    assert [each["kind"] for each in recorded.run("python manage.py migrate")["effects"]] == ["migration"]
    assert (recorded.json("undo")["verdict"], recorded.snapshot()) == ("exact", before)


@pytest.mark.parametrize(
    "line, note",
    [("mkdir new && touch new/file new/.DS_Store", "'new' stays"), ("git worktree add ../job", "branch 'job' stays")],
)
def test_what_harmlessly_stays_is_a_note(recorded, line, note):
    recorded.run(line)
    report = recorded.json("undo")
    assert (report["verdict"], note in report["notes"][0], exists(recorded, "work.txt")) == ("exact", True, [True])


def test_the_report_names_a_process_that_was_left_running(terminal, enabled):
    mine = terminal("bash")
    mine.run("touch started; sleep 600 &")
    pid = int(mine.value("$!"))
    try:
        assert [(each["pid"], each["command"]) for each in enabled.json("undo")["running"]] == [(pid, "sleep 600")]
    finally:
        os.kill(pid, signal.SIGKILL)


def test_a_push_is_reported_although_the_clock_stepped_back(recorded):
    def step_back():
        real = time.time
        time.time = lambda: real() - 3600

    recorded.ckpt("save", "start")
    recorded.ckpt("run", "--", "sh", "-c", "true || git push", prepare=[step_back])
    assert [each["kind"] for each in recorded.json("restore", "start", status=3)["effects"]] == ["push"]
    recorded.ckpt("save", "later", prepare=[step_back])
    recorded.ckpt("restore", "later")
