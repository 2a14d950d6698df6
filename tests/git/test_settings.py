"""A process that lives long keeps up with git's configuration, and never mistakes a failure for success."""

import signal

import pytest

from git_ckpt.errors import CkptError
from git_ckpt.git.repository import discover


@pytest.fixture
def repo(project, monkeypatch):
    monkeypatch.setattr("git_ckpt.git.repository._CLOCK_LAG", 0)
    return discover(str(project.root))


def current(repo):
    repo.refresh_settings()
    return repo.settings.get("test.value")


def test_an_included_file_that_appears_changes_and_includes_another(project, repo):
    project.git("config", "include.path", "../../first")
    assert current(repo) is None
    project.write("../first", "[test]\nvalue = one\n[include]\npath = second\n")
    assert current(repo) == "one"
    project.write("../second", "[test]\nvalue = two\n")
    assert current(repo) == "two"
    settings = repo.settings
    assert current(repo) == "two" and repo.settings is settings, "git is not asked while nothing changes"


def test_an_include_that_depends_on_the_branch(project, repo):
    project.write("../side", "[test]\nvalue = side\n")
    project.git("config", "includeIf.onbranch:side.path", "../../side")
    assert current(repo) is None
    project.git("switch", "--quiet", "--create", "side")
    assert current(repo) == "side"


def test_the_library_refuses_to_run_git_blind_and_leaves_signals_alone(repo):
    earlier = signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    try:
        with pytest.raises(CkptError, match="ignores SIGCHLD"):
            repo.git.run("rev-parse", "--verify", "nothing")
        assert signal.getsignal(signal.SIGCHLD) == signal.SIG_IGN
    finally:
        signal.signal(signal.SIGCHLD, earlier)
