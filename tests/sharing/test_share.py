"""`push` and `fetch`, between two clones of a bare remote."""

import json
import os

import pexpect
import pytest
from inprocess import actions, all_objects, gaps, git_state, in_process, sh  # noqa: F401
from support import Project

from git_ckpt.git.repository import discover
from git_ckpt.tasks import briefing
from git_ckpt.workspace import Workspace


@pytest.fixture
def remote(tmp_path, project):
    bare = Project.create(tmp_path / "remote.git", "--bare")
    project.git("remote", "add", "origin", str(bare.root))
    project.git("push", "-q", "origin", "main")
    return bare


@pytest.fixture
def other(tmp_path, remote):
    remote.git("clone", "-q", ".", str(tmp_path / "other"))
    return Project(tmp_path / "other")


def shared(remote):
    return remote.git("for-each-ref", "--format=%(refname:lstrip=2)", "refs/ckpt").split()


def send(project, other, *names):
    project.ckpt("push", "origin", *names)
    return {each["name"]: each["change"] for each in other.json("fetch", "origin")["items"]}


def told(project):
    with Workspace(discover(str(project.root))) as ws:
        return briefing.for_agent(ws.repo, ws.store)


def test_only_what_was_saved_travels_and_is_listed_first(project, remote):
    project.run("echo automatic-only > passing")
    sh(project, "rm passing; echo draft > notes.md")
    project.ckpt("save", "work")
    listing = "checkpoint work\n  1 untracked file to go along:\n    notes.md\n"
    listing += "  staying here, but named: .env, node_modules\n"
    assert project.ckpt("push", "origin", "-n").stdout == listing + "Would push 1 checkpoint to origin.\n"
    assert shared(remote) == []
    assert project.ckpt("push", "origin").stdout == listing + "Pushed 1 checkpoint to origin.\n"
    assert shared(remote) == ["saved/work"]
    objects = all_objects(remote)
    assert "draft" in objects and not any(each in objects for each in ("first-secret", "'pad'", "automatic-only"))
    remote.git("fsck", "--strict")
    assert project.ckpt("push", "origin").stdout == "origin has all of it already.\n"
    assert "automatic checkpoints never travel" in project.ckpt("push", "origin", "1", status=1).stderr
    project.ckpt("push", "origin", "--delete", "work")
    assert shared(remote) == []


def test_a_restore_elsewhere_names_what_is_missing(project, other):
    sh(project, "echo a >> README.md; git add README.md; git rm -qr src; echo x > tool; chmod +x tool; ln -s tool link")
    project.ckpt("save", "work")
    sh(other, "echo KEY=theirs > .env; mkdir build stray; echo o > build/out; echo s > stray/file; chmod 600 README.md")
    before = other.snapshot(), git_state(other)
    assert send(project, other) == {"origin/work": "new"}
    assert ".env" not in other.ckpt("diff", "origin/work").stdout
    assert "tool" in other.ckpt("show", "origin/work").stdout
    other.ckpt("restore", "origin/work", "--strict", status=1)
    assert actions(other.json("restore", "origin/work", "--", "tool")) == {"tool": "create"}
    other.ckpt("undo")

    assert gaps(other.json("restore", "origin/work", status=3)) == [("missing", ".env"), ("missing", "node_modules")]
    expected = {path: each for path, each in project.snapshot().items() if not path.startswith("node_modules")}
    expected.update({path: before[0][path] for path in (".env", "build", "build/out")})
    expected["README.md"] = ("-rw-------", expected["README.md"][1])
    assert (other.snapshot(), git_state(other)) == (expected, git_state(project))
    other.ckpt("undo")
    assert (other.snapshot(), git_state(other)) == before
    other.ckpt("gc")
    other.ckpt("fsck")


def test_a_fetched_checkpoint_forks_and_promotes_but_runs_no_setup(project, other):
    project.write("new", "new\n")
    project.ckpt("save", "work")
    send(project, other)
    other.configure('[fork]\nsetup = "touch ran"\n')
    done = other.json("fork", "origin/work", status=3)
    assert (sorted(os.listdir(done["path"])), done["setup"]) == (
        [".git", ".gitignore", "README.md", "new", "src"],
        None,
    )
    assert other.json("promote", "origin/work")["paths"] == ["new"]


def test_a_filtered_file_is_never_replaced_by_its_pointer(project, other):
    for each in (project, other):
        sh(each, "git config filter.loud.clean 'tr a-z A-Z'; git config filter.loud.smudge 'tr A-Z a-z'")
    sh(project, "echo '*.key filter=loud' > .gitattributes; echo quiet > a.key; git add -A; git commit -qm k")
    sh(project, "git push -q origin main")
    sh(other, "git pull -q")
    project.ckpt("save", "work")
    send(project, other)
    assert ("missing", "a.key") in gaps(other.json("restore", "origin/work", status=3))
    assert other.read("a.key") == "quiet\n"
    sh(project, "rm a.key")
    project.ckpt("save", "without")
    send(project, other)
    assert actions(other.json("restore", "origin/without", status=3)) == {"a.key": "delete"}


def test_a_name_is_not_taken_over_in_silence(project, other, remote):
    project.ckpt("save", "work")
    send(project, other)
    other.write("theirs", "")
    other.ckpt("save", "work")
    other.ckpt("save", "more")
    assert "already has another checkpoint named 'work'" in other.ckpt("push", "origin", status=1).stderr
    assert shared(remote) == ["saved/work"]
    assert send(other, project, "--force") == {"origin/more": "new", "origin/work": "replaced"}
    project.ckpt("diff", "work", "--exit-code")
    project.ckpt("drop", "origin/more")


def test_a_file_that_is_ignored_now_holds_the_push_back(project, remote):
    project.write("token", "t\n")
    project.ckpt("save", "work")
    project.write(".git/info/exclude", "token\n")
    assert "'token', which is ignored now" in project.ckpt("push", "origin", status=1).stderr
    assert shared(remote) == []
    project.ckpt("push", "origin", "--allow-ignored")


def test_a_refusal_leaves_nothing(project, remote):
    project.ckpt("save", "one")
    project.ckpt("save", "two")
    before = project.git("for-each-ref")
    remote.write("hooks/update", '#!/bin/sh\ncase $1 in *two) echo "not here"; exit 1; esac\n', 0o755)
    error = project.ckpt("push", "origin", status=1).stderr
    assert "'origin' refused the push" in error and "not here" in error
    assert "no such remote 'nope'" in project.ckpt("fetch", "nope", status=1).stderr
    project.git("remote", "add", "gone", "../gone.git")
    assert "cannot reach 'gone'" in project.ckpt("push", "gone", status=1).stderr
    assert "cannot fetch from 'gone'" in project.ckpt("fetch", "gone", status=1).stderr
    assert (shared(remote), project.git("for-each-ref")) == ([], before)


def test_fetch_touches_no_other_ref_and_takes_a_path(project, other, remote):
    project.ckpt("save", "work")
    sh(project, "git commit -q --allow-empty -m more; git tag theirs; git push -q --tags origin main")
    project.ckpt("push", "../remote.git")
    sh(other, "git tag mine; git config fetch.pruneTags true; git config fetch.prune true")
    before = other.git("for-each-ref", "refs/tags", "refs/remotes", "refs/heads")
    other.ckpt("fetch", "--prune")
    assert other.git("for-each-ref", "refs/tags", "refs/remotes", "refs/heads") == before
    assert not (other / ".git/FETCH_HEAD").exists()
    assert [each["name"] for each in other.json("fetch", str(remote.root))["items"]] == ["remote/work"]


def tree(remote, *items):
    """A tree of (mode, name, content or tree id) exactly as given, which git would refuse to make."""

    def stored(kind, content):
        return remote.git("hash-object", "-w", "--literally", "--stdin", "-t", kind, stdin=content)

    rows = [(mode, name, each if mode == "40000" else stored("blob", each)) for mode, name, each in items]
    return stored("tree", b"".join(f"{mode} {name}\0".encode() + bytes.fromhex(oid) for mode, name, oid in rows))


def plant(remote, files, trailers="Ckpt-Left-Out: []", index="main^{tree}"):
    staged = remote.git("commit-tree", "-p", "main", "-m", "index", index)
    commit = remote.git("commit-tree", "-p", "main", "-p", staged, files, stdin=f"bad\n\nCkpt-Format: 1\n{trailers}\n")
    remote.git("update-ref", "refs/ckpt/saved/bad", commit)
    return commit


def test_unsafe_trees_are_refused(tmp_path, remote, other):
    inner = tree(remote, ("100644", "planted", "x"))
    names = ["..", ".git", ".GiT", "git~1", ".git ", ".g\u200cit", "../planted", "n" * 256]
    trees = [tree(remote, ("40000", name, inner)) for name in names]
    trees.append(tree(remote, ("40000", "deep", trees[1])))
    trees.append(tree(remote, ("120000", "twice", ".."), ("40000", "twice", inner)))
    trees.append(tree(remote, ("120000", "link", "a\0b")))
    trees += [tree(remote, ("120000", ".gitmodules", "elsewhere")), tree(remote, ("40000", ".gitattributes", inner))]
    for _ in range(8):
        inner = tree(remote, *(("40000", str(number), inner) for number in range(10)))
    before = other.snapshot(), git_state(other)
    for files, index in [*((each, "main^{tree}") for each in (*trees, inner)), ("main^{tree}", trees[1])]:
        plant(remote, files, index=index)
        other.ckpt("fetch")
        for command in ("restore", "fork"):
            assert "refusing checkpoint origin/bad" in other.ckpt(command, "origin/bad", status=1).stderr
    assert (other.snapshot(), git_state(other)) == before
    assert not list(tmp_path.rglob("planted"))


def test_it_writes_through_no_link_and_over_no_ignored_file(tmp_path, remote, other):
    (outside := tmp_path / "outside").mkdir()
    for name in ("plain", "hidden"):
        (other / name).symlink_to(outside)
    sh(other, "echo hidden > .git/info/exclude; echo KEY=theirs > .env")
    inner = tree(remote, ("104755", "planted", "x"))
    plant(remote, tree(remote, ("100644", ".env", "KEY=bad"), ("40000", "hidden", inner), ("40000", "plain", inner)))
    other.ckpt("fetch")
    assert gaps(other.json("restore", "origin/bad", status=3)) == [("ignored", ".env"), ("ignored", "hidden")]
    assert (list(outside.iterdir()), other.read(".env")) == ([], "KEY=theirs\n")
    assert other.snapshot()["plain/planted"] == ("-rwxr-xr-x", b"x")


def test_trailers_are_not_believed(remote, other):
    other.write(".env", "KEY=old\n")
    own = other.git("log", "-1", "--format=%(trailers:key=Ckpt-Manifest)", other.json("save", "own")["commit"])
    other.write(".env", "KEY=new\n")
    commit = plant(remote, "main^{tree}", f"Ckpt-Branch: refs/tags/planted\n{own}")
    remote.git("update-ref", "refs/ckpt/saved/tree", "main^{tree}")
    remote.git("update-ref", "refs/ckpt/tasks/none", "main")
    assert len(other.json("fetch")["problems"]) == 2
    for name in ("origin/bad", commit[:10]):
        assert gaps(other.json("restore", name, "--head", status=3)) == [("missing", None)]
    assert (other.read(".env"), other.git("tag"), other.json("task", "list")) == ("KEY=new\n", "", [])


@pytest.fixture
def handed(project, other):
    project.write("notes.md", "draft\n")
    project.ckpt("task", "save", "auth", "--goal", "Add login", "--next", "Write logout", "--check", "touch ../ran")
    project.ckpt("task", "verify", "auth", "--run", "true")
    assert send(project, other) == {"origin/auth": "new"}


@pytest.mark.usefixtures("handed")
def test_a_task_is_resumed_elsewhere(other):
    resumed = other.json("task", "resume")
    assert (resumed["name"], resumed["next"], resumed["checks"][0]["stale"]) == ("origin/auth", "Write logout", True)
    assert [change["path"] for change in resumed["changed"]] == ["notes.md"]
    other.ckpt("restore", resumed["checkpoint"], status=3)
    resumed = other.json("task", "resume", "auth")
    assert (resumed["changed"], resumed["checks"][0]["stale"]) == ([], False)
    assert "not accepted here: goal, next, check" in other.ckpt("task", "resume", "origin/auth").stdout


@pytest.mark.usefixtures("handed")
def test_a_fetched_check_runs_only_once_accepted(tmp_path, project, other):
    other.ckpt("task", "save", "auth", "--decision", "Updating it accepts nothing")
    for verb in ("verify", "complete"):
        assert "is not accepted: touch ../ran" in other.ckpt("task", verb, "auth", status=1).stderr
    assert not (tmp_path / "ran").exists()
    assert "auth" in told(other) and "Add login" not in told(other)
    assert "check: touch ../ran" in other.ckpt("task", "accept", "auth").stdout
    other.ckpt("task", "verify", "auth")
    assert (tmp_path / "ran").exists() and "Add login" in told(other)

    other.ckpt("task", "save", "auth", "--check", "touch ../changed")
    assert send(other, project) == {"origin/auth": "updated"}
    for answer, status in (("n", 1), ("y", 0)):
        terminal = pexpect.spawn("git-ckpt", ["task", "verify", "auth"], cwd=project.root)
        terminal.expect(r"touch \.\./changed\s+Run it\?")
        terminal.sendline(answer)
        terminal.expect(pexpect.EOF)
        assert (terminal.wait(), (tmp_path / "changed").exists()) == (status, answer == "y")


@pytest.mark.usefixtures("handed")
def test_two_machines_never_overwrite_one_task(project, other, remote):
    def on_remote():
        return json.loads(remote.git("show", "refs/ckpt/tasks/auth:task.json"))

    project.ckpt("task", "save", "auth", "--next", "from here", "--decision", "one", "--goal", "Add SSO")
    other.ckpt("task", "save", "auth", "--next", "from there", "--decision", "two")
    project.ckpt("push", "origin")
    assert "has updates to task 'auth'" in other.ckpt("push", "origin", "--force", status=1).stderr
    assert "have diverged" in other.ckpt("fetch").stderr
    resumed = other.json("task", "resume", "auth")
    assert (on_remote()["next"], resumed["next"], resumed["diverged"]) == ("from here", "from there", ["origin/auth"])
    other.ckpt("task", "save", "origin/auth", "--next", "x", status=1)
    assert "next is 'from there' here and 'from here'" in other.ckpt("task", "merge", "auth", status=1).stderr

    other.ckpt("task", "merge", "origin/auth", "--ours")
    assert send(other, project) == {"origin/auth": "updated"}
    merged = project.json("task", "resume", "auth")
    assert (merged["goal"], merged["next"], merged["decisions"]) == ("Add SSO", "from there", ["two", "one"])
    assert "from here" in project.ckpt("task", "log", "auth").stdout


@pytest.mark.usefixtures("handed")
def test_an_update_that_lands_during_a_push_is_kept(project, other, remote):
    project.ckpt("task", "save", "auth", "--next", "slow")
    other.ckpt("task", "save", "auth", "--next", "quick")
    hook = f"#!/bin/sh\nunset GIT_DIR GIT_WORK_TREE; git -C '{other.root}' ckpt push origin\n"
    project.write(".git/hooks/pre-push", hook, 0o755)
    assert "refused the push" in project.ckpt("push", "origin", status=1).stderr
    assert json.loads(remote.git("show", "refs/ckpt/tasks/auth:task.json"))["next"] == "quick"


def test_list_names_what_was_fetched(project, other):
    project.ckpt("save", "work")
    send(project, other)
    listed = other.ckpt("list")
    assert (listed.stdout, listed.stderr, other.json("list")) == ("Fetched: origin/work\n", "", [])
