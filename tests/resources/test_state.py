"""`[[state]]`: named things beyond the files, captured, compared and put back."""

import json
import os
import shlex
import signal
import sqlite3
import time
from contextlib import closing

import postgres
import pytest
from agent_hooks import answer, before_shell
from hook_client import Session
from inprocess import actions, in_process  # noqa: F401
from store_support import age, assert_sound, corrupt, in_git, in_store, sql

from git_ckpt.restore.apply import Applier

NEWER_CLIENTS = os.environ.get("GIT_CKPT_TEST_POSTGRESQL")  # read now: each test's environment is cleared


def declare(project, *tables, more=""):
    lines = [["[[state]]", *(f"{key} = {json.dumps(str(value))}" for key, value in each.items())] for each in tables]
    project.configure("\n".join(line for each in lines for line in each) + f"\n{more}")


def outcomes(report):
    return {each["name"]: each["outcome"] for each in report["states"]}


def reasons(report):
    return [gap["reason"] for gap in report["gaps"]]


def standing(project):
    return [(effect["entry"], effect["kind"]) for effect in project.json("scope")["effects"]]


# A state with commands of its own: one file beside the workspace, which the script `bump` changes.

COUNTER = {"name": "counter", "capture": "cat ~/../counter", "restore": "cat >~/../counter", "rule": "bump"}
BUMP = '[[rule]]\nid = "bump"\nkind = "other"\nmatch = "bump"\nreason = "it counts"\n'


@pytest.fixture
def counter(project, tmp_path, monkeypatch):
    project.write("../bin/bump", '#!/bin/sh\necho "$1" >../counter\n', 0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    declare(project, COUNTER, more=BUMP)
    return project.write("../counter", "0\n")


def test_drift_is_a_gap_until_the_state_is_put_back(project, counter):
    assert project.ckpt("save", "start").stdout.endswith(", state 'counter'\n")
    assert outcomes(project.json("restore", "start")) == {"counter": "same"}
    counter.write_text("1\n")
    report = project.json("restore", "start", status=3)
    advice = "'git ckpt restore start --state' puts it back"
    assert reasons(report) == [f"state 'counter' has changed since it was captured at #1; {advice}"]
    assert "state 'counter' has changed" in project.ckpt("restore", "--strict", "start", status=1).stderr
    assert outcomes(project.json("restore", "--dry-run", "--state", "start")) == {"counter": "restored"}
    assert counter.read_text() == "1\n"

    heading, *rest = project.ckpt("restore", "--state", "start").stdout.splitlines()
    assert heading.endswith(": state 'counter'")
    assert "State 'counter' is put back as it was captured at #1." in rest
    assert counter.read_text() == "0\n"
    for verb, wanted in (("undo", "1\n"), ("redo", "0\n"), ("undo", "1\n")):  # though no file changed
        assert outcomes(project.json(verb)) == {"counter": "restored"}
        assert counter.read_text() == wanted
    assert_sound(project)


def test_only_matching_commands_capture(project, counter):
    assert "states" not in project.run("echo x >README.md")
    entry = project.run("echo y >README.md; bump 1")
    assert outcomes(project.json("undo", status=3)) == {"counter": "drifted"}
    assert project.json("undo", status=3)["states"] == []
    assert project.json("restore", "--state", f"{entry['id']}^")["effects"] == []
    assert (counter.read_text(), project.read("README.md")) == ("0\n", "x\n")


def test_a_hooked_command_is_captured_before_it_runs(project, counter):
    project.ckpt("enable")
    Session(project).type("bump 1")
    project.ckpt("restore", "--state", f"{project.json('log')[0]['id']}^")
    assert counter.read_text() == "0\n"


def test_an_agents_command_is_captured_and_gc_keeps_that(project, counter):
    declare(project, COUNTER, more=f'{BUMP}[gate]\nagents = "off"')
    project.ckpt("enable")
    call = before_shell("claude", project, "bump 1")
    answer(project, "claude", call)
    counter.write_text("1\n")
    answer(project, "claude", {**call, "hook_event_name": "PostToolUse"})
    project.ckpt("gc")
    project.ckpt("restore", "--state", f"{project.json('log')[0]['id']}^")
    assert counter.read_text() == "0\n"


def test_a_capture_that_misses_the_hooks_deadline_is_not_vouched_for(project, counter):
    os.mkfifo(project / "../gate")
    slow = {**COUNTER, "capture": "if [ -p ../gate ]; then cat ../gate; rm ../gate; fi; cat ../counter"}
    declare(project, slow, more=f"{BUMP}[hooks]\ndeadline = 1")
    project.ckpt("enable")
    session = Session(project)
    session.type("true")
    session.begin("bump 1")
    counter.write_text("1\n")
    project.call("timeout", "30", "sh", "-c", ": >../gate")
    session.end("bump 1")
    [entry] = [each for each in project.json("log") if each["command"] == "bump 1"]
    report = project.json("restore", "--state", f"{entry['id']}^", status=3)
    assert any("captured late" in reason for reason in reasons(report))
    assert [effect["entry"] for effect in report["effects"]] == [entry["id"]]


def test_effects_follow_the_state_back_and_forth(project, counter):
    project.ckpt("save", "zero")
    one = project.run("bump 1")["id"]
    two = project.run("bump 2")["id"]
    project.ckpt("save", "two")
    for words, value, stand in (
        (("restore", "--state", "zero"), "0\n", []),
        (("restore", "--state", one), "1\n", [one]),  # from the capture before the next command
        (("restore", "--state", "two"), "2\n", [one, two]),
        (("undo",), "1\n", [one]),
        (("undo",), "0\n", []),
        (("redo",), "1\n", [one]),
    ):
        project.ckpt(*words)
        assert (counter.read_text(), [entry for entry, _ in standing(project)]) == (value, stand), words


def test_captures_are_ordered_by_entry_whatever_the_clock_says(project, counter, monkeypatch):
    project.ckpt("save", "zero")
    one = project.run("bump 1")["id"]
    clock = time.time
    monkeypatch.setattr(time, "time", lambda: clock() - 3600)
    between = project.run("echo x >README.md")["id"]
    two = project.run("bump 2")["id"]
    began = dict(sql(project, "SELECT id, began FROM entries"))
    assert began[two] < began[one]
    for target, value in ((between, "1\n"), (f"{one}^", "0\n"), (one, "1\n")):
        project.ckpt("restore", "--state", target)
        assert counter.read_text() == value, target


def test_an_isolated_run_is_captured_too(project, counter):
    entry = project.json("run", "--isolated", "--", "sh", "-c", f"cd {project.root}; bump 1")
    project.ckpt("restore", "--state", f"{entry['id']}^")
    assert (counter.read_text(), standing(project)) == ("0\n", [])


def test_only_the_effects_on_that_state_are_taken_back(project, counter):
    project.ckpt("save", "start")
    elsewhere = project.run("cd src; bump 1")["id"]  # it matches, but writes to another counter
    both = project.run("bump 1; git push nowhere", status=None)["id"]
    report = project.json("restore", "--state", "start", status=3)
    assert [(each["entry"], each["kind"]) for each in report["effects"]] == [(elsewhere, "other"), (both, "push")]
    assert counter.read_text() == "0\n"


def test_a_checkpoint_without_a_capture_says_so(project, counter):
    early = project.run("echo x >README.md")["id"]
    assert outcomes(project.json("restore", early)) == {"counter": "unknown"}
    assert "was not captured" in reasons(project.json("restore", "--state", early, status=3))[0]
    project.ckpt("save", "start")
    between = project.run("echo y >README.md")["id"]
    assert outcomes(project.json("restore", between)) == {"counter": "same"}
    counter.write_text("1\n")  # before that checkpoint or after it: nothing says
    assert "may have been otherwise" in reasons(project.json("restore", "--state", between, status=3))[0]
    assert counter.read_text() == "0\n"


def test_a_path_restore_is_judged_on_its_paths(project, counter):
    project.ckpt("save", "start")
    project.run("echo x >README.md")
    counter.write_text("1\n")
    assert project.json("restore", "start", "--", "README.md")["states"] == []


def test_nothing_changes_without_a_safety_capture(project, counter):
    project.ckpt("save", "start")
    project.write("README.md", "x\n")
    counter.unlink()
    done = project.ckpt("restore", "--state", "start", status=1)
    assert done.stderr.startswith("error: cannot put back state 'counter', so nothing was changed: it cannot be saved")
    assert (project.read("README.md"), counter.exists()) == ("x\n", False)
    assert "cannot be compared" in reasons(project.json("restore", "start", status=3))[0]

    assert "warning: state 'counter' was not captured" in project.ckpt("save", "broken").stderr
    assert [each["stored"] for each in project.json("scope", "broken")["states"]] == [False]
    assert "warning: state 'counter' was not captured" in project.ckpt("run", "--", "bump", "1").stderr
    assert "could not be captured" in reasons(project.json("restore", "--state", "broken", status=3))[0]


def test_a_state_that_changes_during_the_restore_is_saved_again(project, counter, monkeypatch):
    project.ckpt("save", "start")
    counter.write_text("1\n")
    with monkeypatch.context() as patched:
        patched.setattr(Applier, "run", lambda *_, **__: counter.write_text("at the last moment\n") and [])
        project.ckpt("restore", "--state", "start")
    assert counter.read_text() == "0\n"
    project.ckpt("undo")
    assert counter.read_text() == "at the last moment\n"


def test_a_rule_that_can_never_match_is_named(project, counter):
    declare(project, {**COUNTER, "rule": "bump, migration migraton"}, more=BUMP)
    warning = "the rule of state 'counter' has 'migraton', which is neither a kind of effect nor a rule's id"
    assert project.ckpt("save").stderr == f"warning: {warning}\n"


def test_a_damaged_capture_is_never_put_back(project, counter):
    project.ckpt("save", "start")
    corrupt(project, bytes.fromhex(project.json("log")[0]["states"]["counter"]["blob"]))
    counter.write_text("1\n")
    assert "nothing was changed" in project.ckpt("restore", "--state", "start", status=1).stderr
    assert counter.read_text() == "1\n"


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ("echo half >../counter; echo no >&2; exit 5", "its restore command exited with 5: no"),
        ("echo half >../counter", "it does not read back as it was captured"),
        ("echo half >../counter; sleep 600", "its restore command did not finish within scope.max_seconds"),
    ],
)
def test_a_failed_restore_command_is_a_gap_that_undo_repairs(project, counter, command, reason):
    project.ckpt("save", "start")
    entry = project.run("bump 1")["id"]
    declare(project, {**COUNTER, "restore": command}, more=f"{BUMP}[scope]\nmax_seconds = 2")
    report = project.json("restore", "--state", "start", status=3)
    assert reasons(report) == [f"state 'counter' could not be put back: {reason}"]
    assert standing(project) == [(entry, "other")]
    declare(project, COUNTER, more=BUMP)
    project.ckpt("undo")
    assert counter.read_text() == "1\n"


@pytest.mark.parametrize(("way", "wanted"), [("--continue", "0\n"), ("--abort", "1\n")])
def test_a_restore_killed_halfway_through_a_state_is_finished_or_taken_back(project, counter, way, wanted):
    project.write("code", "0\n")
    project.ckpt("save", "start")
    project.run("echo 1 >code; bump 1")
    declare(project, {**COUNTER, "restore": "echo half >../counter; kill -9 $PPID"}, more=BUMP)
    project.call("git-ckpt", "restore", "--state", "start", status=-signal.SIGKILL)
    declare(project, COUNTER, more=BUMP)
    project.ckpt("gc")
    project.ckpt("restore", way)
    assert (project.read("code"), counter.read_text(), len(standing(project))) == (wanted, wanted, int(wanted))
    if way == "--continue":
        project.ckpt("undo")
        assert (project.read("code"), counter.read_text(), len(standing(project))) == ("1\n", "1\n", 1)


def test_a_large_capture_outlives_gc_and_stays_out_of_git(project, counter):
    content = b"in-the-capture" + os.urandom(5 << 20)
    counter.write_bytes(content)
    project.ckpt("save", "start")
    counter.write_text("1\n")
    project.run("echo x >README.md")
    age(project, 90)
    project.ckpt("gc")
    assert not in_git(project, "in-the-capture")
    project.ckpt("restore", "--state", "start")
    assert counter.read_bytes() == content


def test_the_budget_limits_captures_but_not_the_safety_capture(project, counter):
    declare(project, COUNTER, more='[scope]\nmax_size = "1 KiB"')
    project.ckpt("save", "small")
    counter.write_text("x" * 5000)
    assert "larger than scope.max_size" in project.ckpt("save", "large").stderr
    project.ckpt("restore", "--state", "small")
    assert "it was not stored" in reasons(project.json("restore", "--state", "large", status=3))[0]
    project.ckpt("undo")
    assert counter.read_text() == "x" * 5000


def test_a_fingerprint_alone_is_only_compared(project, counter):
    declare(project, {"name": "counter", "fingerprint": 'cat "$CKPT_STATE_PATH"', "path": "../counter"})
    assert project.ckpt("save", "start").stderr == ""
    counter.write_text("1\n")
    assert reasons(project.json("restore", "--state", "start", status=3))[0].endswith("it has no capture command")


def test_a_committed_state_runs_nothing_unless_it_is_trusted(project, counter):
    project.configure("")
    project.write(".ckpt.toml", '[[state]]\nname = "x"\ncapture = "echo ran | tee -a ../counter"\nrestore = "true"\n')
    project.ckpt("save", "untrusted")
    assert "no state to put back" in project.ckpt("restore", "--state", "untrusted", status=1).stderr
    assert counter.read_text() == "0\n"
    project.ckpt("trust")
    project.ckpt("save", "trusted")
    project.write(".ckpt.toml", project.read(".ckpt.toml") + "# edited\n")
    assert "not in the trusted settings" in reasons(project.json("restore", "--state", "trusted", status=3))[0]
    assert counter.read_text() == "0\nran\n"


@pytest.mark.parametrize(
    ("table", "problem"),
    [
        ({"preset": "mysql"}, "there is no preset 'mysql'"),
        ({"preset": "sqlite"}, "it needs a 'path'"),
        ({"capture": "true"}, "it needs a preset, a 'fingerprint', or both"),
        ({"preset": "postgresql", "url": "${NOT_SET}"}, "the variable NOT_SET is not set"),
        ({"preset": "postgresql", "url": "host=x password=hunter2"}, "its 'url' must be like"),
        ({"preset": "postgresql", "url": "postgresql://me:hunter2?@x/y"}, "its 'url' must be like"),
    ],
)
def test_a_bad_table_is_named_and_stops_no_save(project, table, problem):
    declare(project, {"name": "db", **table})
    said = project.ckpt("save").stderr
    assert f"state 'db' was not captured: {problem}" in said
    assert "hunter2" not in said


# SQLite.


def rows(path, script=""):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script)
        return [line for line in db.iterdump() if line.startswith(("CREATE", "INSERT"))]


@pytest.mark.parametrize("place", ["../app #1.db", "build/app.db"])
@pytest.mark.parametrize("mode", ["wal", "delete"])
def test_sqlite_goes_back_and_returns(project, place, mode):
    (project / "build").mkdir()
    declare(project, {"name": "db", "preset": "sqlite", "path": place})
    project.ckpt("save", "absent")
    path = project / place
    before = rows(path, f"PRAGMA journal_mode = {mode}; CREATE TABLE t (x); INSERT INTO t VALUES (1), (x'ff')")
    project.ckpt("save", "start")
    rows(path, "VACUUM")
    assert outcomes(project.json("restore", "--dry-run", "start")) == {"db": "same"}
    after = rows(path, "ALTER TABLE t ADD y; CREATE TABLE u (z)")
    # A database in the workspace comes back with the files.
    project.ckpt("restore", "--dry-run", "start", status=3 if place.startswith("..") else 0)
    project.ckpt("restore", "--state", "start")
    assert rows(path) == before
    project.ckpt("undo")
    assert rows(path) == after
    project.ckpt("restore", "--state", "absent")
    assert not path.exists()
    project.ckpt("undo")
    assert rows(path) == after


def test_sqlite_is_put_back_under_an_open_connection(project):
    declare(project, {"name": "db", "preset": "sqlite", "path": "../app.db"})
    with closing(sqlite3.connect(project / "../app.db", isolation_level=None)) as db:
        db.executescript("PRAGMA journal_mode = wal; CREATE TABLE t (x); INSERT INTO t VALUES (1)")
        project.call("git", "ckpt", "save", "start")
        db.execute("UPDATE t SET x = '1'")
        project.call("git", "ckpt", "restore", "--state", "start")
        assert db.execute("SELECT x FROM t").fetchall() == [(1,)]


def test_a_capture_is_never_put_into_another_database(project):
    declare(project, {"name": "db", "preset": "sqlite", "path": "${DB}"})
    rows(project / "../a.db", "CREATE TABLE a (x)")
    other = rows(project / "../b.db", "CREATE TABLE b (x)")
    project.call("git", "ckpt", "save", "start", env={"DB": "../a.db"})
    done = project.call("git", "ckpt", "restore", "--state", "start", env={"DB": "../b.db"}, status=1)
    assert "its url or path was another" in done.stderr
    assert rows(project / "../b.db") == other


# PostgreSQL.

SCHEMA = """
    CREATE TYPE mood AS ENUM ('up');
    CREATE TABLE users (id serial PRIMARY KEY, name varchar CHECK (name IN ('ann', 'bob')), mood mood);
    CREATE TABLE events (at date PRIMARY KEY) PARTITION BY RANGE (at);
    CREATE TABLE events_all PARTITION OF events DEFAULT;
    CREATE EXTENSION citext;
    INSERT INTO users (name) VALUES ('ann'), ('bob');
    SELECT lo_from_bytea(0, 'large');
"""
MIGRATION = """
    ALTER TABLE users RENAME name TO login;
    CREATE SCHEMA billing;
    CREATE TABLE billing.orders (buyer int REFERENCES users);
    DELETE FROM users WHERE id = 2;
"""


@pytest.fixture(scope="module")
def port():
    with postgres.server() as port:
        yield port


@pytest.fixture
def db(project, port, needs):
    needs("pg_dump")
    db = postgres.Database(port, f"db_{os.urandom(4).hex()}")
    postgres.Database(port, "postgres").sql(f"CREATE DATABASE {db.name}")
    db.sql(SCHEMA)
    declare(project, {"name": "db", "preset": "postgresql", "url": db.url})
    return db


def test_postgresql_and_the_code_go_back_and_return_together(project, db):
    project.write("query.sql", "SELECT name FROM users ORDER BY id")
    project.ckpt("save", "start")
    before = db.columns()
    rewrite = "echo 'SELECT login FROM users' >query.sql"
    entry = project.run(f"{rewrite} && psql -q {db.url} -c {shlex.quote(MIGRATION)}")
    after = db.columns()
    assert "orders.buyer" in after

    report = project.json("restore", "--dry-run", "start", status=3)
    assert (outcomes(report), [each["entry"] for each in report["effects"]]) == ({"db": "drifted"}, [entry["id"]])
    report = project.json("restore", "--state", "start")
    assert (actions(report), outcomes(report)) == ({"query.sql": "modify"}, {"db": "restored"})
    assert (db.columns(), db.sql(project.read("query.sql")), standing(project)) == (before, ["ann", "bob"], [])
    assert outcomes(project.json("restore", "--dry-run", "start")) == {"db": "same"}

    project.ckpt("undo")
    assert (db.columns(), db.sql(project.read("query.sql"))) == (after, ["ann"])
    assert standing(project) == [(entry["id"], "database")]
    project.ckpt("redo")
    assert (db.columns(), db.sql(project.read("query.sql")), standing(project)) == (before, ["ann", "bob"], [])
    assert not any("hunter" in str(row) for row in sql(project, "SELECT * FROM entries"))


def test_a_postgresql_client_may_be_newer_than_the_server(project, db, monkeypatch):
    clients = NEWER_CLIENTS or pytest.skip("needs PostgreSQL's current client programs in GIT_CKPT_TEST_POSTGRESQL")
    monkeypatch.setenv("PATH", f"{clients}:{os.environ['PATH']}")
    assert "\nSET transaction_timeout = 0;\n" in project.call("pg_dump", db.url).stdout
    if db.sql("SELECT name FROM pg_settings WHERE name = 'transaction_timeout'"):
        pytest.skip("needs a PostgreSQL server older than 17")
    db.sql("CREATE TABLE notes (line text)", "INSERT INTO notes VALUES ('SET transaction_timeout = 0;')")
    project.ckpt("save", "start")
    before = db.columns()
    db.sql(MIGRATION)
    after = db.columns()
    assert outcomes(project.json("restore", "--state", "start")) == {"db": "restored"}
    assert db.columns() == before
    assert db.sql("SELECT line FROM notes") == ["SET", "transaction_timeout", "=", "0;"]
    assert db.sql("SELECT encode(data, 'escape') FROM (SELECT lo_get(oid) data FROM pg_largeobject_metadata) each") == [
        "large"
    ]
    project.ckpt("undo")
    assert db.columns() == after


def test_a_hook_captures_the_postgresql_database_that_its_shell_names(project, db):
    declare(project, {"name": "db", "preset": "postgresql", "url": "${DATABASE_URL}"})
    project.ckpt("enable")
    Session(project).type("true")  # the daemon starts without the variable
    before, variables = db.columns(), {"DATABASE_URL": db.url}
    with Session(project, env=variables).running("alembic upgrade head"):
        db.sql(MIGRATION)
    project.call("git", "ckpt", "restore", "--state", f"{project.json('log')[0]['id']}^", env=variables)
    assert db.columns() == before
    assert not in_store(project, "hunter")


def test_postgresql_drifts_with_its_rows_but_not_their_order(project, db):
    project.ckpt("save", "start")
    db.sql("UPDATE users SET name = name WHERE id = 1")
    project.ckpt("save", "again")
    assert len({entry["states"]["db"]["blob"] for entry in project.json("log")}) == 1
    db.sql("UPDATE users SET name = 'bob'")
    assert outcomes(project.json("restore", "start", status=3)) == {"db": "drifted"}


def test_a_dropped_postgresql_database_comes_back(project, db, port):
    project.ckpt("save", "start")
    cluster = postgres.Database(port, "postgres")
    cluster.sql(f"DROP DATABASE {db.name}")
    project.ckpt("restore", "--state", "start")
    assert db.sql("INSERT INTO users DEFAULT VALUES RETURNING id") == ["3"]
    project.ckpt("undo")
    assert db.name not in cluster.sql("SELECT datname FROM pg_database")


def test_postgresql_is_left_whole_if_it_cannot_be_put_back(project, db, port):
    admin = postgres.Database(port, db.name, "admin")
    admin.sql(f"CREATE ROLE {db.name}", f"GRANT SELECT ON users TO {db.name}")
    project.ckpt("save", "start")
    admin.sql(f"DROP OWNED BY {db.name}", f"DROP ROLE {db.name}")
    db.sql(MIGRATION)
    after = db.columns()
    report = project.json("restore", "--state", "start", status=3)
    assert f'role "{db.name}" does not exist' in reasons(report)[0]
    assert db.columns() == after


def test_a_wrong_password_is_in_no_message(project, db, monkeypatch):
    monkeypatch.setenv("DATABASE_URL", db.url.replace("hunter", "gatherer").replace("ql:", "ql+psycopg:"))
    declare(project, {"name": "db", "preset": "postgresql", "url": "$DATABASE_URL"})
    said = project.ckpt("save").stderr
    assert "password authentication failed" in said
    assert "gatherer" not in said
    assert not in_store(project, "gatherer")
