"""Replaces absolute paths in the text files of a virtual environment, quoting them as each kind of file needs."""

import json
import os
import re
import shlex
from collections.abc import Callable, Mapping
from urllib.parse import quote

from git_ckpt import paths
from git_ckpt.platform import files

Moves = Mapping[str, str]  # from each old directory to its new one
Spelling = Callable[[str], str]  # gives the beginning of a literal that holds a path

_LONGEST_SHEBANG = 127  # on older kernels
# Where `#!` cannot hold the interpreter's path, pip and uv write lines that both sh and Python accept.
_VIA_SHELL = "#!/bin/sh\n'''exec' {} \"$0\" \"$@\"\n' '''\n"
_VIA_SHELL_PATTERN = re.compile(r"#!/bin/sh\n'''exec' (.+) \"\$0\" \"\$@\"\n' '''\n")
_SHEBANG = re.compile(r"#!(.+/(?:python|pypy)[^/\s]*)((?: .*)?)\n")


def _quoted(mark: str, special: str) -> Spelling:
    return lambda path: mark + re.sub(f"[{re.escape(special)}]", r"\\\g<0>", path)


_IN_SHELL = (lambda path: "'" + path.replace("'", "'\"'\"'"), _quoted('"', '"$`'), shlex.quote)
_IN_PYTHON = (_quoted("'", "'"), _quoted('"', '"'), str)
_IN_JSON = (
    lambda path: f"file://{quote(path)}",
    lambda path: "file://" + quote(path, safe="/!$&'()*+,;=:@[]^|"),  # as uv writes it
    lambda path: json.dumps(path)[:-1],
    lambda path: json.dumps(path, ensure_ascii=False)[:-1],
)


def can_be_spelled(path: str) -> bool:
    """No script could name a directory with a newline or a backslash in its path, or with bytes that are not text."""
    return path.isprintable() and "\\" not in path


def moved(path: str, moves: Moves) -> str:
    old = max((each for each in moves if files.is_within(path, each)), key=len, default=None)
    return path if old is None else moves[old] + path.removeprefix(old)


def respelled(name: bytes, data: bytes, moves: Moves) -> bytes:
    """The content of the file `name`, with paths moved. A binary file stays as it is."""
    if b"\0" in data:
        return data
    head, body = _with_moved_interpreter(paths.as_text(data), moves)
    spellings: tuple[Spelling, ...]
    if name.endswith(b".json"):
        spellings = _IN_JSON
    elif head or name.endswith((b".py", b".pth")):
        spellings = _IN_PYTHON
    elif name.startswith(b"activate") or body.startswith("#!"):
        spellings = _IN_SHELL
    else:
        spellings = (str,)
    # The first spelling wins where two give the same text.
    table = {spell(old): spell(new) for spell in reversed(spellings) for old, new in moves.items()}
    if any(old in body for old in table):
        any_old = "|".join(map(re.escape, sorted(table, key=len, reverse=True)))
        whole_name = rf"""(?:(?<![\w./-])|(?=['"]))(?:{any_old})(?=[/'":;,)\r\n]|\Z)"""
        body = re.sub(whole_name, lambda match: table[match[0]], body)
    return paths.as_bytes(head + body)


def _with_moved_interpreter(text: str, moves: Moves) -> tuple[str, str]:
    """A Python script's first lines as they must become, and the rest of it. Any other file is all rest."""
    if found := _VIA_SHELL_PATTERN.match(text):
        try:
            python, *options = shlex.split(found[1])
        except ValueError:
            return "", text
    elif found := _SHEBANG.match(text):
        python, options = found[1], found[2].split()
    else:
        return "", text
    new = moved(python, moves)
    shebang = f"#!{' '.join([new, *options])}\n"
    if new == python:
        head = found[0]
    elif " " in new or len(os.fsencode(shebang)) > _LONGEST_SHEBANG:
        head = _VIA_SHELL.format(shlex.join([new, *options]))
    else:
        head = shebang
    return head, text[found.end() :]
