"""Every test of the daemon runs with each watcher."""

from watchers import watcher_kind  # noqa: F401
