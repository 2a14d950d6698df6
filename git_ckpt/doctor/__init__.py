"""Checks of the set-up. A hook is judged by firing it in a scratch repository, never by reading about it."""

from typing import NamedTuple

OK, NOTE, PROBLEM = "ok", "note", "problem"


class Finding(NamedTuple):
    check: str
    status: str  # a note is something not set up, which may be as the user wants it
    detail: str
    fix: str | None = None
