"""A set of workspace paths that is given by globs."""

import re
from collections.abc import Iterable
from functools import cached_property

from git_ckpt.paths import as_bytes

ANY_NUMBER = "\0"  # a wildcard for one or more digits
_CONTENTS = "/**"


class Globs:
    """As in a shell, `*` stays within one name. `**` does not."""

    def __init__(self, globs: Iterable[str] = ()) -> None:
        self._globs = set(globs)
        self._is_covered: dict[bytes, bool] = {}  # by directory, since an install asks about thousands of files

    def __contains__(self, path: bytes) -> bool:
        if not self._globs:
            return False
        directory = path.rpartition(b"/")[0]
        if directory not in self._is_covered:
            self._is_covered[directory] = self._directories.match(directory + b"/") is not None
        return self._is_covered[directory] or self._paths.fullmatch(path) is not None

    @cached_property
    def _directories(self) -> re.Pattern[bytes]:
        return _compiled(glob.removesuffix("**") for glob in self._globs if glob.endswith(_CONTENTS))

    @cached_property
    def _paths(self) -> re.Pattern[bytes]:
        return _compiled(glob for glob in self._globs if not glob.endswith(_CONTENTS))


def _compiled(globs: Iterable[str]) -> re.Pattern[bytes]:
    return re.compile(as_bytes("|".join(map(_translate, sorted(globs))) or "(?!)"), re.DOTALL)


def _translate(glob: str) -> str:
    wildcards = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]", ANY_NUMBER: r"\d+"}
    parts = re.split(r"(\*\*/|\*\*|\*|\?|\x00|\[[^]/]+\])", re.sub(r"\*{3,}", "**", glob))
    # `[id].tsx` is as likely to be a name as a choice of letters.
    return "".join(
        wildcards.get(part) or (f"(?:[^/]|{re.escape(part)})" if position % 2 else re.escape(part))
        for position, part in enumerate(parts)
    )
