"""What each of the checks reports."""

from typing import NamedTuple

OK, NOTE, PROBLEM = "ok", "note", "problem"


class Finding(NamedTuple):
    check: str
    status: str  # a note is something not set up, which may be as the user wants it
    detail: str
    fix: str | None = None
