"""One simple command, as far as it can be known without running anything."""

import os
import re
from typing import NamedTuple

UNKNOWN = "\0"  # stands in a word for what only running the line would tell

_VERSIONED = re.compile(r"(python|pypy|pip|ruby|php|gem)[\d.]+")


class Stream(NamedTuple):
    """What a command reads or prints."""

    text: str = UNKNOWN
    program: str = ""  # that prints it
    file: str = ""  # that holds it


class Command(NamedTuple):
    words: list[str]
    directory: str  # absolute, or UNKNOWN
    stdin: Stream | None = None  # None for the terminal
    search_path: str | None = None  # PATH, if that is known

    @property
    def program(self) -> str:
        """Its name without directory or version: `/usr/bin/python3.12` is `python`, `prisma@5` is `prisma`."""
        name = self.words[0].rpartition("/")[2].partition("@")[0].removesuffix(".exe")
        return match[1] if name[-1:].isdigit() and (match := _VERSIONED.fullmatch(name)) else name

    def path(self, word: str) -> str:
        return resolve(self.directory, word)


def resolve(directory: str, word: str) -> str:
    """The absolute path that a word names, or UNKNOWN. Its later parts may be unknown even so."""
    path = os.path.join(directory, word)
    return os.path.normpath(path) if word and word[0] != UNKNOWN and path[0] == "/" else UNKNOWN


def find_starts(words: list[str]) -> list[str]:
    """What a `find` command may find: something in each of its starting points."""
    starts = []
    for word in words[1:]:
        if word[:1] not in "-(!":
            starts.append(f"{word}/{UNKNOWN}")
        elif word not in ("-H", "-L", "-P"):
            break
    return starts or [f"./{UNKNOWN}"]


def read_small(path: str, most: int) -> str | None:
    """A regular file's text. None if it cannot be had, or is larger."""
    try:
        if not os.path.isfile(path):
            return None
        with open(path, "rb") as file:
            content = file.read(most + 1)
    except OSError:
        return None
    return content.decode("utf-8-sig", "replace") if len(content) <= most else None
