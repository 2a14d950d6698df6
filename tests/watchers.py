"""Runs a module's tests once with inotify, and once with watchdog, as macOS does. Import `watcher_kind` to use it."""

import sys

import pytest

KINDS = ["inotify", "watchdog"] if sys.platform == "linux" else ["watchdog"]


def use(kind, monkeypatch):
    monkeypatch.setenv("GIT_CKPT_WATCHER", kind)
    # However busy this machine is, a test in this process gets events and not a full scan.
    monkeypatch.setattr("git_ckpt.platform.tree_watch.events._PATIENCE", 60)


@pytest.fixture(autouse=True, params=KINDS)
def watcher_kind(request, home, monkeypatch):
    use(request.param, monkeypatch)
    return request.param
