"""Kills, interrupts and fails each command at the file system calls that it is seen to make.

A seeded sample runs by default, and `CKPT_FAULTS=all` runs every one: see docs/internals/testing.md.
"""

import os
import random
import signal

import faults
import pytest
from inprocess import gaps, git_state, in_process, sh  # noqa: F401
from old_vault import make_old
from store_support import assert_sound, disk_use, in_store, vault_files

SAMPLE = os.environ.get("CKPT_FAULTS", "1")
SEED = os.environ.get("CKPT_SEED", "0")
STATUSES = {
    "kill": {-signal.SIGKILL},
    "kill-all": {-signal.SIGKILL},
    "interrupt": {130},
    "enospc": {0, 1},
    "eio": {0, 1},
    "eacces": {1},
}

# Every kind of step that a restore has, in both tiers, and the index.
WORK = """
    echo more >> src/app.py; git add src/app.py; echo unstaged >> src/app.py
    echo KEY=second-secret > .env; chmod 600 .env
    rm -r node_modules; ln -s src node_modules
    rm README.md; mkdir -p new/empty; echo untracked > new/file; chmod 555 new
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return faults.build(tmp_path_factory.mktemp("faults"))


def whole(project):
    return project.snapshot(), git_state(project)


def assert_restores(project, name, state):
    project.ckpt("restore", name)
    assert whole(project) == state


class FirstSave:
    """It makes the store, and has a large file to stream."""

    words = ("save", "new")

    def prepare(self, project):
        project.write("build/large", bytes(4_200_000))
        project.write("untracked", "text\n")
        self.state = whole(project)

    def check(self, project, status):
        assert whole(project) == self.state
        is_saved = "new" in [each["name"] for each in project.json("list")]
        assert is_saved or status != 0
        if not is_saved:
            assert "unknown checkpoint" in project.ckpt("restore", "new", status=1).stderr
            project.ckpt(*self.words)
        assert project.git("rev-parse", "refs/ckpt/auto") == project.git(
            "log", "-g", "-1", "--format=%H", "refs/ckpt/auto"
        )
        sh(project, "rm -rf .env build src untracked")
        assert_restores(project, "new", self.state)
        assert project.json("gc")["size"] == sum(path.stat().st_size for path in vault_files(project))
        assert not [*(project / ".git").glob("ckpt-index*"), *(project / ".git").rglob("*.lock")]


class Save(FirstSave):
    def prepare(self, project):
        project.ckpt("save", "old")
        self.old = whole(project)
        sh(project, WORK)
        self.state = whole(project)

    def check(self, project, status):
        super().check(project, status)
        assert_restores(project, "old", self.old)


class Restore:
    words = ("restore", "old")

    def prepare(self, project):
        project.ckpt("save", "old")
        self.goal = whole(project)
        sh(project, WORK)
        self.origin = whole(project)

    def check(self, project, status):
        if "was interrupted" in project.ckpt("list").stderr:
            assert status != 0
            aborted = faults.copy_of(project, project.root.with_name("aborted"))
            aborted.ckpt("restore", "--abort")
            assert whole(aborted) == self.origin
            project.ckpt("restore", "--continue")
        elif status != 0 and whole(project) == self.origin:
            project.ckpt(*self.words)
        assert whole(project) == self.goal
        project.ckpt("undo")
        assert whole(project) == self.origin


class Gc:
    words = ("gc",)

    def prepare(self, project):
        project.call("rm", "-r", ".git/hooks")  # git's samples would count in the vault's size
        project.ckpt("save", "old")
        self.old = whole(project)
        project.write("build/large", bytes(4_200_000))
        for number in range(3):
            project.run(f"rm -f build/large; printf 'passing-%s' {number} | tee .env > README.md")
        self.before_last = whole(project)
        project.run("echo last | tee .env > README.md")
        project.configure("[gc]\nmax_count = 2\n")

    def check(self, project, status):
        assert project.json("gc")["size"] == sum(path.stat().st_size for path in vault_files(project)) < 10_000
        assert not in_store(project, "passing-1")
        assert len(project.git("reflog", "refs/ckpt/auto").splitlines()) == 2
        project.git("gc", "--quiet", "--prune=now")
        project.ckpt("undo")
        assert whole(project) == self.before_last
        assert_restores(project, "old", self.old)


class Thin:
    """A gc that thins a file in each tier, replaces commits in the reflog, and packs and prunes git's objects."""

    words = ("gc",)

    def prepare(self, project):
        project.call("rm", "-r", ".git/hooks")
        project.ckpt("save", "old")
        self.old = whole(project)
        self.entries = []
        for number in range(4):
            for path in ("data", "build/data"):
                project.write(path, random.Random(f"{path} {number}").randbytes(50_000))
            self.entries.append(project.run(f"echo step {number} > README.md")["id"])
            if number == 1:
                project.ckpt("gc")  # so that there is a pack to replace
        project.configure("[vault]\nmax_size = 280_000\n")

    def check(self, project, status):
        done = project.json("gc")
        assert done["dropped"] == 0 and done["size"] + done["git_size"] < 280_000
        assert disk_use(project / ".git/ckpt/vault", project / ".git/objects") < 300_000
        project.git("gc", "--quiet", "--prune=now")
        assert len(project.git("reflog", "refs/ckpt/auto").splitlines()) == done["kept"]
        project.ckpt("restore", self.entries[2])
        assert gaps(project.json("restore", self.entries[0], status=3)) == [
            ("watched", "build/data"),
            ("watched", "data"),
        ]
        assert project.read("README.md") == "step 0\n"
        assert_restores(project, "old", self.old)


class Convert:
    """A gc of what a release stored: a large file, a middling one and a wide directory, in two versions."""

    words = ("gc",)

    def prepare(self, project):
        self.states = {}
        for number in range(170):
            project.write(f"build/wide/{number:020}", "")
        for name in ("one", "two"):
            project.write("build/large", bytes(4_200_000) + name.encode())
            project.write("build/wide/middling", bytes(100_000) + name.encode())
            project.write("README.md", name)
            project.ckpt("save", name)
            self.states[name] = whole(project)
        for word in ("passing", "last"):
            project.run(f"echo {word} > README.md")
        project.configure("[gc]\nmax_count = 1\n")
        make_old(project)

    def check(self, project, status):
        assert_restores(project, "one", self.states["one"])
        assert project.json("gc")["size"] == sum(path.stat().st_size for path in vault_files(project)) < 50_000
        sh(project, "rm -r build")
        assert_restores(project, "two", self.states["two"])


class Purge:
    words = ("purge", ".env", "token")

    def prepare(self, project):
        project.write("token", "first-secret")
        project.write("README.md", "worth keeping")
        project.ckpt("save", "old")
        project.run("rm .env token README.md")

    def check(self, project, status):
        project.ckpt("gc")
        project.git("gc", "--quiet", "--prune=now")
        if status != 0:
            project.ckpt(*self.words)
        project.git("gc", "--quiet", "--prune=now")
        assert not in_store(project, "first-secret")
        assert "first-secret" not in project.git("cat-file", "--batch-all-objects", "--batch")
        project.ckpt("restore", "old", status=3)
        assert project.read("README.md") == "worth keeping"
        project.ckpt("restore", "2^", status=3)


@pytest.mark.parametrize(
    ("scenario", "fault"),
    [
        (scenario, fault)
        for scenario in (FirstSave, Save, Restore, Gc, Thin, Convert, Purge)
        for fault in STATUSES
        if fault != "eacces" or scenario is Restore  # the workspace turns read-only
    ],
)
def test_every_fault_leaves_a_sound_store_and_a_way_on(project, tmp_path, library, scenario, fault):
    scenario = scenario()
    scenario.prepare(project)
    done, points = faults.run(library, faults.copy_of(project, tmp_path / "case"), scenario.words)
    assert done.returncode == 0, done.stderr
    assert {("ours", "write"), ("ours", "sync"), ("git", "rename")} <= {(each.who, each.call) for each in points}
    points = [each for each in points if each.who == "git" or fault != "kill-all"]
    points = [each for each in points if not each.path.startswith("./.git/") or fault != "eacces"]
    if SAMPLE != "all":
        points = random.Random(f"{SEED} {type(scenario).__name__} {fault}").sample(
            points, min(int(SAMPLE), len(points))
        )

    failures, reached = [], 0
    for point in points:
        case = faults.copy_of(project, tmp_path / "case")
        try:
            done, made = faults.run(library, case, scenario.words, fault, point.number)
            # The count varies by a few, as object ids decide which directories are new, and threads interleave.
            later = made[point.number - 1 :]
            if any(fault != "eacces" or not each.path.startswith("./.git/") for each in later):
                reached, point = reached + 1, made[point.number - 1]
                assert done.returncode in STATUSES[fault], done.stderr
            if point.who == "git" and (fault == "kill-all" or point.call == "unlink"):
                # git was kept from removing its own locks on files that are not ours, as any git can be.
                for name in ("config.lock", "packed-refs.lock"):
                    (case / ".git" / name).unlink(missing_ok=True)
            assert_sound(case)
            scenario.check(case, done.returncode)
            assert not (case / ".git/index.lock").exists()
        except AssertionError as error:
            failures.append(f"{point}: {error}"[:1500])
            print(failures[-1])
    print(f"{type(scenario).__name__} {fault}: {reached} points")
    assert not failures, "\n".join(failures)
