"""Every test runs real git and the real command line, in a HOME of its own."""

import os
import shutil
import signal
import sys
import threading

import pytest
from sampling import pytest_collection_modifyitems  # noqa: F401
from support import Project, isolated_environment, stop_daemons

# A shell starts a background job deaf to these, and each program that we run would be so too.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGQUIT, signal.SIG_DFL)


@pytest.fixture(autouse=True)
def forking(request, monkeypatch):
    monkeypatch.setattr(Project, "may_fork", not request.node.get_closest_marker("in_processes"))
    monkeypatch.setattr(Project, "threads", threading.active_count())


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """An empty HOME, and an environment that holds nothing else of the machine's but PATH."""
    directory = tmp_path / "home"
    environment = isolated_environment(directory)
    for name in [name for name in os.environ if not name.startswith("PYTEST_")]:
        monkeypatch.delenv(name)
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
    yield directory
    stop_daemons(tmp_path)


@pytest.fixture
def empty(tmp_path):
    """A repository with no commit."""
    return Project.create(tmp_path / "project")


@pytest.fixture
def project(empty):
    """A repository with one commit, an ignored `.env` and an ignored `node_modules`."""
    return empty.populate()


@pytest.fixture
def needs():
    """`needs("zsh")` gives that program's path, or skips the test and names it."""

    def find(program):
        return shutil.which(program) or pytest.skip(f"needs {program}")

    return find


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """One more than there are cores, since a test spends a third of its time waiting for the disk or a terminal."""
    return (os.cpu_count() or 1) + 1


def pytest_runtest_setup(item):
    if (marker := item.get_closest_marker("linux")) and sys.platform != "linux":
        pytest.skip(f"needs Linux, for {marker.args[0]}")


_IN_CI = os.environ.get("CI", "").lower() in ("1", "true")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """CI installs every program, so a test that skips there has found a hole in the set-up."""
    report = yield
    if _IN_CI and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"skipped in CI: {report.longrepr[2]}"
    return report
