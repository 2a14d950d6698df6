"""Handoffs on one machine. sharing/test_share.py has those that travel."""

import json
import shlex

import pytest
from agent_hooks import Claude
from inprocess import all_objects, git_state, in_process, sh  # noqa: F401

from git_ckpt.cli import child
from git_ckpt.git.repository import discover
from git_ckpt.tasks import briefing
from git_ckpt.workspace import Workspace


def task(project, *words, **options):
    return project.json("task", *words, **options)


@pytest.fixture
def handed(project):
    project.ckpt(
        *("task", "save", "auth", "--goal", "Add login", "--decision", "Use cookies", "--next", "Write logout"),
        *("--artifact", "src/app.py", "--artifact", "README.md", "--check", "test -f done"),
    )
    return project


def test_a_task_reads_back_as_markdown(handed):
    handed.run("echo more >> src/app.py")
    handed.write("notes.md", "mine\n")
    commit = task(handed, "resume")["checkpoint"][:12]
    lines = handed.ckpt("task", "resume").stdout.splitlines()
    assert lines.pop(3).endswith(", by test")
    assert "\n".join(filter(None, lines)) == (
        "# Task auth\nStatus: open\n## Goal\nAdd login\n## Decisions\n- Use cookies\n## Next\nWrite logout\n"
        "## Artifacts\n"
        "- `src/app.py`: changed (shell #2 `sh -c 'echo more >> src/app.py'`)\n"
        "- `README.md`: unchanged\n"
        "## Checks\n- `test -f done` has not been run.\n"
        "## Changed since it was saved\n"
        "- shell #2 `sh -c 'echo more >> src/app.py'`: src/app.py\n"
        "- outside any recorded command: notes.md (new)\n"
        f"`git ckpt diff {commit}` shows the changes; `git ckpt restore {commit}` gives the saved files."
    )
    changed = [(each["path"], each["sources"], each["artifact"]) for each in task(handed, "resume")["changed"]]
    assert changed == [("notes.md", ["outside"], False), ("src/app.py", ["shell"], True)]


def test_an_update_keeps_the_rest_and_the_history(handed):
    before = git_state(handed)
    words = ("--decision", "No JWT", "--next", "Test it", "--artifact", "util.py", "--no-artifact", "../README.md")
    saved = task(handed, "save", "auth", *words, "--artifact", "https://example.com/spec", cwd="src")
    assert (saved["goal"], saved["next"], saved["decisions"]) == ("Add login", "Test it", ["Use cookies", "No JWT"])
    assert saved["artifact_states"] == {
        "src/app.py": "unchanged",
        "src/util.py": "unchanged",
        "https://example.com/spec": "not covered",
    }
    assert [each["next"] for each in task(handed, "log", "auth")] == ["Test it", "Write logout"]
    assert json.loads(handed.git("show", "refs/ckpt/tasks/auth^:task.json"))["next"] == "Write logout"
    assert (git_state(handed), handed.json("list")) == (before, [])
    handed.git("fsck", "--strict")


def test_its_checkpoint_outlives_every_gc(handed):
    before = handed.snapshot()
    handed.configure("[gc]\nmax_days = 0\nmax_count = 1\n")
    handed.run("rm -r node_modules .env src")
    handed.run("echo x > other")
    handed.ckpt("gc")
    sh(handed, "git reflog expire --expire=now --all; git gc -q --prune=now")
    resumed = task(handed, "resume", "auth")
    assert resumed["artifact_states"]["src/app.py"] == "missing"
    handed.ckpt("restore", resumed["checkpoint"])
    assert handed.snapshot() == before
    handed.ckpt("fsck")


def test_verify_records_the_check_and_leaves_the_task_open(handed):
    done = handed.ckpt("task", "verify", "auth", "--run", "seq 100; echo broken >&2; exit 7", status=1)
    assert done.stdout.endswith("100\nbroken\nThe check failed with exit 7. Task auth stays open.\n")
    verified = task(handed, "verify", "auth", "--run", "test -f README.md", "--finding", "it is there", cwd="src")
    failed, passed = verified["checks"]
    assert (failed["exit"], failed["finding"]) == (7, "failed with exit 7: broken")
    assert failed["output"].split() == [*map(str, range(62, 101)), "broken"]
    assert (passed["exit"], passed["finding"], verified["status"]) == (0, "it is there", "open")


def test_only_a_passing_check_completes(handed):
    assert task(handed, "complete", "auth", "--outcome", "shipped", status=1)["status"] == "open"
    handed.write("done", "")
    completed = task(handed, "complete", "auth", "--outcome", "shipped")
    assert (completed["status"], completed["manual"], completed["changed"]) == ("completed", None, [])
    log = [(each["event"], each["outcome"], each["checks"][-1]["exit"]) for each in task(handed, "log")]
    assert log == [("completed", "shipped", 0), ("checked", None, 1)]
    assert "task 'auth' is completed" in handed.ckpt("task", "save", "auth", "--next", "x", status=1).stderr


def test_a_check_that_outlives_a_signal_does_not_complete(handed):
    script = "trap 'exit 0' TERM; kill -TERM $PPID; while :; do sleep 0.01; done"
    handed.call("git-ckpt", "task", "complete", "auth", "--run", script, status=1)
    assert [check["exit"] for check in task(handed, "resume", "auth")["checks"]] == [143]


def test_a_manual_completion_is_shown_ever_after(project):
    project.ckpt("task", "save", "docs")
    assert "has no check" in project.ckpt("task", "complete", "docs", status=1).stderr
    project.ckpt("task", "complete", "docs", "--manual", " ", status=2)
    project.ckpt("task", "complete", "docs", "--manual", "x", "--run", "true", status=2)
    project.ckpt("task", "complete", "docs", "--manual", "read it aloud")
    project.ckpt("task", "verify", "docs", "--run", "true")
    assert "completed manually, with no check: read it aloud" in project.ckpt("task", "resume", "docs").stdout
    assert "completed (manual)" in project.ckpt("task", "list").stdout
    assert task(project, "save", "docs", "--reopen")["status"] == "open"
    assert "completed manually, with no check: read it aloud" in project.ckpt("task", "log").stdout


def test_a_check_is_stale_just_while_the_files_differ(handed):
    def stale():
        return [(check["stale"], check["outdated_by"]) for check in task(handed, "resume")["checks"]]

    handed.ckpt("task", "verify", "auth", "--run", "mkdir build; echo 1 > build/report")
    handed.ckpt("task", "verify", "auth", "--run", "echo 2 > build/report")
    handed.commit("changes no file")
    assert stale() == [(False, [])] * 2
    handed.write(".env", "KEY=other\n")
    handed.ckpt("task", "save", "auth")
    assert stale() == [(True, [".env"])] * 2
    assert "**Stale**: since then .env changed." in handed.ckpt("task", "resume").stdout
    handed.write(".env", "KEY=first-secret\n")
    assert stale() == [(False, [])] * 2


def test_an_update_made_while_a_check_runs_is_kept(handed):
    completed = task(handed, "complete", "auth", "--run", "git ckpt task save auth --decision Meanwhile")
    assert (completed["status"], completed["decisions"]) == ("completed", ["Use cookies", "Meanwhile"])


def test_a_check_does_not_wait_for_what_it_left_running(handed):
    script = "mkfifo ../fifo; cat ../fifo & echo started"
    try:
        assert task(handed, "verify", "auth", "--run", script)["checks"][0]["output"] == "started"
    finally:
        (handed / "../fifo").write_text("")


def test_secrets_in_a_checks_output_stay_out_of_git(handed):
    checked = task(handed, "verify", "auth", "--run", "cat .env; cut -d= -f2 .env")
    assert checked["checks"][0]["output"] == "KEY=***\n***"
    assert "first-secret" not in all_objects(handed)


def test_close_supersede_and_drop(handed):
    for name in ("sso", "idea"):
        handed.ckpt("task", "save", name)
    assert "unknown task 'nope'" in handed.ckpt("task", "supersede", "auth", "nope", status=1).stderr
    handed.ckpt("task", "supersede", "auth", "auth", status=1)
    handed.ckpt("task", "supersede", "auth", "sso")
    handed.ckpt("task", "close", "idea", "--outcome", "not worth it")
    listed = {each["name"]: (each["status"], each["superseded_by"]) for each in task(handed, "list")}
    assert listed == {"auth": ("superseded", "sso"), "sso": ("open", None), "idea": ("closed", None)}
    assert [each["outcome"] for each in task(handed, "log")] == ["not worth it", None]
    assert task(handed, "resume")["name"] == "sso"
    handed.ckpt("task", "drop", "idea")
    assert "idea" not in handed.git("for-each-ref")


@pytest.mark.parametrize(
    "words",
    ["resume aut", "verify aut --run 'touch ran'", "close aut", "log aut", "drop aut", "save 'a b'", "save x/y"],
)
def test_an_unknown_or_bad_name_makes_nothing(handed, words):
    before = handed.git("for-each-ref"), handed.snapshot()
    error = handed.ckpt("task", *shlex.split(words), status=1).stderr
    assert "did you mean 'auth'?" in error if "aut" in words else "task" in error
    assert (handed.git("for-each-ref"), handed.snapshot()) == before


def test_text_cannot_steer_the_terminal(project):
    project.ckpt("task", "save", "odd", "--goal", "\x1b[2Jcaf\udce9\nmore", "--check", "echo `id`")
    shown = "".join(project.ckpt("task", *words).stdout for words in (["resume"], ["list"], ["log", "odd"]))
    assert "\x1b" not in shown and shown.count("\\e[2Jcaf\\xe9") == 3
    assert "`` echo `id` ``" in shown


def test_a_newer_task_is_refused_untouched(handed):
    sh(
        handed,
        """blob=$(echo '{"format": 2}' | git hash-object -w --stdin)
        tree=$(printf '100644 blob %s\ttask.json' $blob | git mktree)
        git update-ref refs/ckpt/tasks/later $(git commit-tree -m later $tree)""",
    )
    before = handed.git("for-each-ref")
    assert "has format 2" in handed.ckpt("task", "save", "later", status=1).stderr
    assert handed.git("for-each-ref") == before
    assert [each["name"] for each in task(handed, "list")] == ["auth"]


def test_an_agent_is_told_of_open_tasks_only(handed):
    with Workspace(discover(str(handed.root))) as ws:
        assert briefing.for_agent(ws.repo, ws.store).splitlines()[1:] == ["- auth: Add login (next: Write logout)"]
        handed.ckpt("task", "close", "auth")
        assert briefing.for_agent(ws.repo, ws.store) == ""


def test_an_installed_agent_hears_of_it_and_its_edit_is_named(handed):
    handed.ckpt("install", "claude")
    claude = Claude(handed)
    assert "auth: Add login" in claude.send("SessionStart", source="startup")["additionalContext"]
    claude.prompt("go on")
    with claude.calling("Bash", {"command": "./hidden.sh"}):
        assert "for a person to run" in handed.ckpt("task", "accept", "auth", status=1).stderr
    claude.write("README.md", "new\n")
    assert "- `README.md`: changed (agent #" in handed.ckpt("task", "resume").stdout


def test_an_edit_during_a_check_makes_it_stale(handed, monkeypatch):
    handed.ckpt("install", "claude")
    claude, run = Claude(handed), child.in_foreground
    claude.prompt("go on")
    call = claude.begin("Write", {"file_path": str(handed / "README.md"), "content": ""})

    def run_after_the_edit(*given, **more):
        handed.write("README.md", "")
        claude.end(call)
        return run(*given, **more)

    monkeypatch.setattr(child, "in_foreground", run_after_the_edit)
    (check,) = task(handed, "verify", "auth", "--run", "true")["checks"]
    assert (check["exit"], check["stale"], check["outdated_by"]) == (0, True, [])
