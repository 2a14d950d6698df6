"""`bisect`. The command sees the real workspace and a directory of notes through `$REAL` and `$NOTES`."""

import os
import sys

import pytest
from inprocess import gaps, git_state, in_process, sh  # noqa: F401
from support import IS_LONG_RUN, Project, snapshot

from git_ckpt import api
from git_ckpt.forks.bisect import BAD, GOOD, SKIP, Search
from git_ckpt.git.repository import discover
from git_ckpt.workspace import Workspace

IS_FINE = "test ! -e broken"


@pytest.fixture(autouse=True)
def notes(tmp_path, monkeypatch):
    monkeypatch.setenv("REAL", str(tmp_path / "project"))
    monkeypatch.setenv("NOTES", str(tmp_path))
    return Project(tmp_path)


def history(project, *scripts):
    with api.open(project.root) as workspace:
        for script in scripts:
            with workspace.record(script):
                sh(project, script)


def counting(project, length, breaks_at):
    history(project, *(f"echo {n} > n" + "; touch broken" * (n == breaks_at) for n in range(1, length + 1)))


def bisect(project, script, *options, **more):
    return project.json("bisect", *options, "--", "sh", "-ec", script, **more)


def traces(project, home):
    forks = list(home.glob(".cache/git-ckpt/isolated/*"))
    log = project.json("log")
    return forks, log, project.git("worktree", "list"), project.git("for-each-ref"), project.snapshot(times=True)


def test_it_finds_a_change_to_ignored_files_and_leaves_no_trace(project, home):
    history(project, "echo 1 > n", "git add n; git commit -qm n", "echo bug > node_modules/pad/index.js", "echo 4 > n")
    before = traces(project, home), git_state(project)
    done = project.ckpt("bisect", "--", "grep", "-q", "pad", "../node_modules/pad/index.js", cwd="src")
    assert done.stdout.splitlines()[1] == "#3 is the first bad entry, found in 4 steps:"
    assert "git ckpt revert 3" in done.stdout
    assert done.stderr.startswith("Testing 4\n4: bad (exit 1)\nTesting 1^\n1^: good (exit 0)\n")
    assert (traces(project, home), git_state(project)) == before
    assert project.run("touch next")["id"] == 5
    project.ckpt("fsck")


def test_it_names_the_prompt_or_a_persons_own_edit(project):
    with api.open(project.root) as workspace:
        with workspace.turn("tidy up", agent="bot") as turn:
            for name in ("fine", "broken", "also-fine"):
                with turn.tool("shell", command=f"touch {name}"):
                    project.write(name, "")
        found = workspace.bisect(["test", "!", "-e", "broken"])
        assert (found.entry, found.prompt, found.paths, found.verdict) == (3, 1, ["broken"], "exact")
        project.write("mine", "")
        assert workspace.bisect(["test", "!", "-e", "mine"], good=4).entry == workspace.log()[0].id == 5


def test_each_step_is_that_checkpoint_whatever_the_last_one_wrote(empty, notes):
    empty.write(".gitignore", "ignored/\n")
    scripts = [
        "mkdir -p a/b ignored; echo 1 > a/b/f; echo 1 > ignored/x; echo 1 > same; ln -s a link",
        "git add -A; git commit -qm one; git init -q nested; git -C nested commit -q --allow-empty -m 1",
        "rm -r a; echo 3 > a; echo 3 > ignored/x; git -C nested commit -q --allow-empty -m 2",
        "rm a link; mkdir a link; echo 4 > link/f; chmod 500 link; git add link",
        "rm -rf ignored nested; touch broken",
    ]
    look = "git status -s; git log --format=%s || :; ! test -d nested || git -C nested log --format=%s"
    expected = {}
    for number, script in enumerate(scripts, 1):
        history(empty, f"{script}; echo {number} > n")
        expected[number] = empty.snapshot(), sh(empty, look)
    mess = """
        echo leak >> same; chmod 700 a; rm -rf ignored/x a/b; mkdir -p __pycache__ new/dir ignored
        ln -s $NOTES ignored/x; touch __pycache__/x new/dir/f; git add same; git commit -qm leak
        touch "$(git rev-parse --git-dir)/index.lock"
    """.strip()
    copy = f"n=$(cat n); cp -a . $NOTES/at-$n; ({look}) > $NOTES/git-$n; {mess}"
    found = bisect(empty, f"{copy}; case $n in 1) exit 0;; 5) exit 1;; *) exit 125;; esac", "--good", 1, status=3)
    assert (found["entry"], found["candidates"], gaps(found)) == (None, [2, 3, 4, 5], [("skipped", None)])
    for number, (files, git) in expected.items():
        seen = snapshot(notes / f"at-{number}")
        assert [path for path in {*files, *seen} if files.get(path) != seen.get(path)] in ([], ["nested/.git/index"])
        assert notes.read(f"git-{number}") == git
    assert empty.git("branch", "--format=%(refname:short)") == "main"


def test_a_step_writes_only_what_differs(project, notes):
    counting(project, 6, breaks_at=3)
    found = bisect(project, f"stat -c '%i %z' README.md src/app.py node_modules/pad/index.js >> $NOTES/seen; {IS_FINE}")
    seen = notes.read("seen").splitlines()
    assert (found["entry"], len(seen), len(set(seen))) == (3, 3 * found["steps"], 3)


def test_each_step_has_that_moments_environment_and_no_stale_bytecode(project, notes, monkeypatch):
    project.write(".git/info/exclude", ".venv\n")
    project.call(sys.executable, "-m", "venv", "--without-pip", ".venv")
    packages = next(project.root.glob(".venv/lib/*/site-packages"))
    (packages / "own.pth").write_text(f"{project.root}/src\n")
    # The same size and the same time, by which Python would take each version for the others.
    dependency = f"echo v={{}} > {packages}/dep.py; touch -d @1000 {packages}/dep.py"
    history(project, f"echo v=1 > src/own.py; {dependency.format(1)}", dependency.format(2), "echo v=3 > src/own.py")
    history(project, dependency.format(4), "touch later")
    monkeypatch.setenv("VIRTUAL_ENV", f"{project.root}/.venv")
    monkeypatch.setenv("PATH", f"{project.root}/.venv/bin:{os.environ['PATH']}")
    for broken, entry in (("dep.v > 1", 2), ("own.v > 1", 3)):
        found = project.json("bisect", "--good", 1, "--", "python", "-c", f"import dep, own; exit({broken})")
        assert found["entry"] == entry


@pytest.mark.parametrize(
    ("script", "options", "error"),
    [
        ("true", (), "the command passes at the bad end, 4"),
        (IS_FINE, ("--bad", 1), "the command passes at the bad end, 1"),
        (IS_FINE, ("--good", 3), "the command already fails at the good end, 3"),
        ("exit 125", (), "cannot test at the bad end, 4: the command exited with 125"),
        ("false", (), "the command passes at none of the 5 checkpoints that were tried, of 5 back to 1^"),
        (f"! grep -qs 2 n || exit 128; {IS_FINE}", (), "the command exited with 128 at 2, which stops a bisect"),
        ("kill -SEGV $$", (), "the command exited with 139 at 4, which stops a bisect"),
        ("true", ("--good", 3, "--bad", 2), "--good must come before the bad end, and 3 does not come before 2"),
        ("rm -r $PWD; false", (), "the command removed the throwaway fork, or its '.git'"),
    ],
)
def test_it_stops_rather_than_guess(project, home, script, options, error):
    counting(project, 4, breaks_at=2)
    before = traces(project, home)
    assert bisect(project, script, *options, status=1)["error"] == error
    assert traces(project, home) == before


def test_checkpoints_that_are_gone_give_a_range(project):
    counting(project, 6, breaks_at=3)
    for entry in (2, 3):
        project.ckpt("drop", entry)
    found = bisect(project, IS_FINE, status=3)
    assert (found["entry"], found["candidates"], found["good"], found["bad"]) == (None, [2, 3, 4], "1", "4")
    assert found["gaps"][0]["reason"] == "2 of the checkpoints in between expired, or were dropped or purged"


def test_a_checkpoint_that_was_raced_is_not_tested(project):
    counting(project, 4, breaks_at=2)
    with Workspace(discover(str(project.root))) as ws, ws.store.transaction():
        raced = ws.journal.checkpoints.get(ws.journal.get(2).after)
        state = ws.store.state(raced)._replace(unsettled=frozenset([b"n"]))
        ws.journal.checkpoints.set_state(raced.id, state.store(ws.store.vault))
    found = bisect(project, IS_FINE, status=3)
    assert (found["candidates"], gaps(found)) == ([2, 3], [("skipped", None)])
    assert gaps(bisect(project, IS_FINE, "--bad", 2, status=3)) == [("unsettled", "n")]


def test_what_the_fork_lacks_is_said_or_set_up(project):
    project.write(".git/info/exclude", "data\n")
    project.write("data/rows", "rows\n")
    project.configure('[scope]\nwatch = ["data/"]\n')
    counting(project, 3, breaks_at=2)
    found = bisect(project, IS_FINE, status=3)
    assert (found["entry"], gaps(found)) == (2, [("watched", "data")])
    project.configure('[scope]\nwatch = ["data/"]\n[fork]\nsetup = "mkdir data"\n')
    assert bisect(project, f"test -d data; {IS_FINE}")["entry"] == 2


def test_a_flaky_command_blames_no_entry_that_changed_nothing_in_the_fork(project):
    history(project, "touch one", "git tag v1")
    found = bisect(project, "test -e $NOTES/ran || { touch $NOTES/ran; false; }", "--good", 1, status=3)
    assert (found["entry"], gaps(found)) == (None, [("flaky", None)])


@pytest.mark.parametrize(("name", "status"), [("INT", 130), ("TERM", 130), ("KILL", -9)])
def test_a_signal_leaves_nothing(project, home, name, status):
    counting(project, 3, breaks_at=2)
    before = traces(project, home)
    project.call("git-ckpt", "bisect", "--", "sh", "-c", f"touch junk; kill -{name} $PPID; false", status=status)
    if name == "KILL":
        project.ckpt("gc")
    assert traces(project, home) == before
    assert project.json("undo", "--dry-run")["taken_back"] == [3]


def test_the_gate_is_asked_and_an_effect_is_journaled(project):
    project.git("init", "-q", "--bare", "../remote.git")
    counting(project, 2, breaks_at=2)
    script = f"git push -q $NOTES/remote.git HEAD:refs/heads/x; {IS_FINE}"
    project.configure('[gate]\nshell = "deny"\n')
    assert "the gate held" in bisect(project, script, status=1)["error"]
    assert project.git("ls-remote", "../remote.git") == ""
    explained = project.json("effects", "--explain", "git ckpt bisect --good 1 -- git push", status=None)
    assert [each["kind"] for each in explained["effects"]] == ["push"]
    project.configure("")
    assert bisect(project, script)["entry"] == 2
    assert [each["kind"] for each in project.json("effects", "1", status=None)] == ["push"]


def search(outcomes):
    searching = Search(len(outcomes) - 1, lambda position, _: outcomes[position])
    good = searching.find_good()
    return None if good is None else searching.narrow(good), len(searching.outcomes)


def test_the_search():
    for length in (2, 3, 17, 10_000):
        for first_bad in range(1, length, 1 if IS_LONG_RUN or length < 20 else 97):
            found, steps = search([GOOD] * first_bad + [BAD] * (length - first_bad))
            assert found == (first_bad - 1, first_bad)
            assert steps <= 1.5 * (length - first_bad).bit_length() + 3
    assert search([GOOD] * 5 + [BAD] * 900 + [GOOD] * 90 + [BAD] * 5)[0] == (994, 995)  # the last break
    assert search([BAD] * 30 + [GOOD] * 20 + [BAD] * 100)[0] == (49, 50)  # the test is newer than the history
    assert search([GOOD] * 20 + [SKIP] * 500 + [GOOD] * 3 + [BAD] * 70 + [SKIP] * 9 + [BAD])[0] == (522, 523)
