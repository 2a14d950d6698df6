"""`fork`: a worktree in a checkpoint's state, or nothing at all."""

import pytest
from agent_hooks import Claude
from inprocess import gaps, in_process, sh  # noqa: F401
from support import Project

from git_ckpt.restore.creating import Creator
from git_ckpt.scan.reader import Reader

STATUS = "git ls-files -v --stage; git status --short --ignored"


def fork(project, *words, **options):
    done = project.json("fork", *words, **options)
    return Project(done["path"]), done


def traces(project):
    """All that a failed fork could leave."""
    beside = sorted(path.name for path in project.root.parent.iterdir())
    return beside, project.git("for-each-ref"), project.git("worktree", "list"), (project / ".git/worktrees").exists()


def test_it_has_the_exact_state(project):
    sh(project, "echo a >> README.md; git add README.md; echo b >> README.md; rm src/util.py; mkdir empty")
    sh(project, "echo n > new; git add -N new; git update-index --assume-unchanged .gitignore; chmod 600 .env")
    sh(project, "ln -s pad/index.js node_modules/link; chmod 555 node_modules/pad")
    project.ckpt("save", "work")
    expected, head = (project.snapshot(), sh(project, STATUS)), project.git("rev-parse", "HEAD")
    sh(project, "chmod 755 node_modules/pad; rm -r node_modules .env; git commit -qam later")
    before = project.snapshot(times=True), sh(project, STATUS)

    copy, done = fork(project, "work", "../../copy", "-b", "try", cwd="src")
    assert (copy.root, done["verdict"]) == (project.root.parent / "copy", "exact")
    assert (copy.snapshot(), sh(copy, STATUS)) == expected
    assert copy.git("rev-parse", "HEAD", "--abbrev-ref", "HEAD").split() == [head, "try"]
    assert (project.snapshot(times=True), sh(project, STATUS)) == before
    project.ckpt("fsck")


def test_it_is_a_workspace_that_need_not_be_read_again(project, monkeypatch):
    for number in range(50):
        project.write(f"node_modules/many/{number}.js", str(number))
    project.ckpt("save", "work")
    with monkeypatch.context() as patch:  # files as new as the scan would be read again, rightly
        patch.setattr("git_ckpt.worktree.Worktree.clock", lambda _: 2**62)
        copy, done = fork(project, "work")
    assert (copy.root.name, done["branch"]) == ("project-work", "project-work")
    assert "nothing to undo" in copy.ckpt("undo", status=1).stderr

    read, read_all = [], Reader.read_all
    monkeypatch.setattr(Reader, "read_all", lambda self, asked: read.extend(asked) or read_all(self, asked))
    assert copy.run("echo x > node_modules/many/7.js")["paths"] == ["node_modules/many/7.js"]
    assert [request.path for request in read] == [b"node_modules/many/7.js"]
    copy.ckpt("undo")
    assert copy.snapshot() == project.snapshot()


def test_a_checkpoint_with_no_commit(empty):
    sh(empty, "echo a > a; git add a; echo b > b")
    empty.ckpt("save", "start")
    copy, _ = fork(empty, "start", "../copy")
    assert (copy.snapshot(), sh(copy, STATUS)) == (empty.snapshot(), sh(empty, STATUS))
    assert copy.git("symbolic-ref", "HEAD") == "refs/heads/copy"
    copy.git("rev-parse", "-q", "--verify", "HEAD", status=1)


@pytest.fixture
def tied(project):
    """A project with a conda environment, a watched directory and a cache."""
    project.write(".gitignore", project.read(".gitignore") + ".venv/\ndata/\n")
    project.write(".venv/conda-meta/history", "")
    project.write("data/rows", "rows\n")
    project.write("src/__pycache__/app.pyc", "")
    project.configure('[scope]\nwatch = ["data/"]\n')
    project.ckpt("save", "work")
    return project


def test_it_says_what_is_missing(tied):
    copy, done = fork(tied, "work", status=3)
    assert gaps(done) == [("unportable", ".venv"), ("watched", "data")]
    absent = (".venv", "data", "src/__pycache__")
    assert copy.snapshot() == {path: each for path, each in tied.snapshot().items() if not path.startswith(absent)}
    assert ".venv: it is a conda environment" in tied.ckpt("fork", "work", "-q", status=3).stderr
    assert "hint: 'fork.setup' can make" in tied.ckpt("fork", "work", status=3).stderr


def test_only_a_trusted_setup_fills_the_gaps(tied):
    tied.write(".ckpt.toml", '[fork]\nsetup = "mkdir .venv data && pwd > .venv/place"\n')
    copy, done = fork(tied, "work", status=3)
    assert (done["setup"], (copy / ".venv").exists()) == (None, False)

    tied.configure(tied.read(".ckpt.toml"))
    assert fork(tied, "work", "--no-setup", status=3)[1]["setup"] is None
    copy, done = fork(tied, "work")
    assert (copy.read(".venv/place"), [each["path"] for each in done["rebuilt"]]) == (
        f"{copy.root}\n",
        [".venv", "data"],
    )

    tied.configure('[fork]\nsetup = "exit 4"\n')
    assert gaps(fork(tied, "work", status=3)[1])[-1] == ("setup", None)


def test_a_submodule_gets_a_git_directory_of_its_own(project, tmp_path):
    library = Project.create(tmp_path / "library")
    library.write("lib.py", "one\n")
    first = library.commit()
    project.git("-c", "protocol.file.allow=always", "submodule", "--quiet", "add", str(library.root), "deps/lib")
    project.commit()
    project.write("deps/lib/lib.py", "edited\n")
    project.ckpt("save", "work")
    status = sh(project, STATUS)
    project.git("commit", "-qam", "moved on", cwd="deps/lib")

    copy, _ = fork(project, "work")
    assert (sh(copy, STATUS), copy.git("status", "-s", cwd="deps/lib")) == (status, " M lib.py")
    assert copy.git("rev-parse", "HEAD", cwd="deps/lib") == first
    copy.git("commit", "-qam", "in the fork", cwd="deps/lib")
    assert project.git("log", "-1", "--format=%s", cwd="deps/lib") == "moved on"


def test_paths_beyond_the_workspace_are_left_alone(project, tmp_path):
    (outside := tmp_path / "outside").write_text("then\n")
    project.configure(f'[scope]\ninclude = ["{outside}"]\n')
    project.ckpt("save", "work")
    outside.unlink()
    assert fork(project, "work")[0].snapshot() == project.snapshot()
    assert not outside.exists()


@pytest.fixture
def branched(project):
    """`other` has moved on from `main`, where there is uncommitted work."""
    project.git("config", "filter.loud.clean", "tr a-z A-Z")
    project.git("config", "filter.loud.smudge", "tr A-Z a-z")
    sh(project, r"printf '*.key filter=loud\n*.bat text eol=crlf\n' > .gitattributes; printf 'a\r\n' > run.bat")
    project.commit()
    sh(
        project,
        r"git switch -qc other; sed -i 1s/line/theirs/ src/app.py; git rm -q src/util.py; printf 'b\r\n' > run.bat",
    )
    sh(project, "mkdir lib; echo quiet > lib/new.key; git add -A; git commit -qm other; git switch -q main")
    sh(project, "sed -i 20s/line/mine/ src/app.py; echo notes > notes; chmod 664 src/util.py")
    return project


def test_onto_replays_the_work(branched):
    branched.ckpt("save", "work")
    copy, _ = fork(branched, "work", "--onto", "other")
    assert copy.git("rev-parse", "HEAD") == branched.git("rev-parse", "other")
    assert copy.git("status", "--short") == " M src/app.py\n?? notes"
    lines = copy.read("src/app.py").splitlines()
    assert (lines[0], lines[-1], copy.read(".env")) == ("theirs 1", "mine 20", "KEY=first-secret\n")
    assert (copy.read("lib/new.key"), copy.read("run.bat")) == ("quiet\n", "b\r\n")
    assert "nothing to undo" in copy.ckpt("undo", status=1).stderr


def test_onto_leaves_commits_behind_unless_given_a_base(branched):
    sh(branched, "git commit -qam mine")
    branched.ckpt("save", "work")
    copy, done = fork(branched, "work", "--onto", "other")
    assert (copy.git("status", "--short"), done["commits_left_behind"]) == ("?? notes", 1)
    copy, done = fork(branched, "work", "--onto", "other", "--base", "main^")
    assert (copy.git("status", "--short"), done["commits_left_behind"]) == (" M src/app.py\n?? notes", 0)


def test_a_conflict_makes_nothing(branched):
    sh(branched, "sed -i 1s/line/mine/ src/app.py")
    branched.ckpt("save", "work")
    before = traces(branched)
    error = branched.ckpt("fork", "work", "../deep/er/copy", "--onto", "other", status=1).stderr
    assert "both have changed 'src/app.py'" in error
    assert traces(branched) == before
    branched.ckpt("fsck")


@pytest.mark.parametrize(
    ("words", "problem"),
    [
        (["work", "src"], "is not an empty directory"),
        (["work", "README.md"], "is not an empty directory"),
        (["work", "README.md/below"], "is not a directory"),
        (["work", ".git/copy"], "inside the git directory"),
        (["work", "-b", "main"], "already exists"),
        (["work", "../new/copy", "-b", "main/below"], "'refs/heads/main' exists"),
        (["work", "--onto", "nope"], "not a branch or a commit"),
        (["nope"], "unknown checkpoint"),
    ],
)
def test_a_refusal_makes_nothing(project, words, problem):
    project.ckpt("save", "work")
    before = traces(project), project.snapshot()
    assert problem in project.ckpt("fork", *words, status=1).stderr
    assert (traces(project), project.snapshot()) == before


@pytest.mark.parametrize(
    ("failure", "status"), [(OSError(28, "No space left on device"), 1), (KeyboardInterrupt(), 130)]
)
def test_a_failure_halfway_leaves_the_empty_directory(project, monkeypatch, failure, status):
    def fail(*_):
        raise failure

    project.ckpt("save", "work")
    (project.root.parent / "copy").mkdir()
    before = traces(project)
    monkeypatch.setattr(Creator, "tree", fail)
    project.ckpt("fork", "work", "../copy", status=status)
    assert (traces(project), list((project.root.parent / "copy").iterdir())) == (before, [])


def test_the_conversation_goes_on_in_the_fork(project):
    project.ckpt("save", "silent")
    before = traces(project)
    assert "no conversation was recorded" in project.ckpt("fork", "silent", "--conversation", status=1).stderr
    assert traces(project) == before

    project.ckpt("install", "claude")
    claude = Claude(project)
    for name in ("first", "second"):
        claude.prompt(f"write {name}")
        claude.write(name, "")
        claude.stop()
        project.ckpt("save", name)
    copy, done = fork(project, "first", "--conversation")
    rewound = done["conversation"]
    assert rewound["resume"] == f"cd {copy.root} && claude --resume {rewound['id']}"
    transcript = project.read(rewound["transcript"])
    assert [(f"write {name}" in transcript, (copy / name).exists()) for name in ("first", "second")] == [
        (True, True),
        (False, False),
    ]
