"""The gitignore patterns in our own settings."""

import os
from collections.abc import Sequence

from git_ckpt import paths


class Patterns:
    def __init__(self, patterns: Sequence[str]) -> None:
        self._compiled = []
        if patterns:
            from dulwich.ignore import Pattern

            self._compiled = [(text, Pattern(os.fsencode(text))) for text in reversed(patterns) if text.strip("!/ ")]

    def __bool__(self) -> bool:
        return bool(self._compiled)

    def match(self, path: bytes, is_directory: bool) -> str | None:
        """The last pattern that matches the path itself, unless that is a negation."""
        for text, pattern in self._compiled:
            # Asked about "d/", a pattern "d/*" would answer for the directory as well as its contents.
            wants_directory = text.endswith("/")
            if (is_directory or not wants_directory) and pattern.match(path + b"/" * wants_directory):
                return text if pattern.is_exclude else None
        return None

    def covering(self, path: bytes, is_directory: bool) -> str | None:
        """The pattern that matches the path or a directory above it."""
        if not self._compiled:
            return None
        matches = (self.match(ancestor, True) for ancestor in paths.ancestors(path))
        return self.match(path, is_directory) or next(filter(None, matches), None)
