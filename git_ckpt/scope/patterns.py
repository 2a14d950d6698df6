"""The gitignore patterns in our own settings."""

import os
import re
from collections.abc import Sequence

from git_ckpt import paths, wildcards


def _compile(text: str) -> tuple[str, re.Pattern[bytes], bool]:
    """A pattern's text, its expression, and whether it is for directories only."""
    line = re.sub(rb"(?<![\\ ]) +\Z", b"", os.fsencode(text)).removeprefix(b"!")
    body = line.removesuffix(b"/")
    anywhere = b"" if b"/" in body else b"(?:.*/)?"
    expression = anywhere + wildcards.translate(body.removeprefix(b"/"), crosses_slashes=False)
    return text, re.compile(expression, re.DOTALL), body != line


class Patterns:
    def __init__(self, patterns: Sequence[str]) -> None:
        self._compiled = [_compile(text) for text in reversed(patterns) if not text.startswith("#")]

    def __bool__(self) -> bool:
        return bool(self._compiled)

    def match(self, path: bytes, is_directory: bool) -> str | None:
        """The last pattern that matches the path itself, unless that is a negation."""
        for text, expression, wants_directory in self._compiled:
            if (is_directory or not wants_directory) and expression.fullmatch(path):
                return None if text.startswith("!") else text
        return None

    def covering(self, path: bytes, is_directory: bool) -> str | None:
        """The pattern that matches the path or a directory above it."""
        if not self._compiled:
            return None
        matches = (self.match(ancestor, True) for ancestor in paths.ancestors(path))
        return self.match(path, is_directory) or next(filter(None, matches), None)
