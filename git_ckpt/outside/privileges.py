"""Finds the setuid programs in a line. The kernel denies them their privileges under the observer."""

import os
import re
import shlex
import shutil
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress

from git_ckpt.platform import ownership

# Any later word of these may be a command, or a whole line.
_RUNS_OTHERS = re.compile(r"(ba|da|z)?sh|fish|command|env|eval|exec|find|nice|nohup|setsid|stdbuf|time|timeout|xargs")
_BEFORE_PROGRAM = re.compile(r"\w+=.*|[!{]|if|then|elif|else|while|until|do", re.DOTALL)
_OPERATORS = ";&|()`\n"
_DEEPEST = 4


def setuid_program(command: str | Sequence[str], directory: str, search_path: str | None) -> str | None:
    """The name of a program in a line, or in a command's words, that would lose its privileges if observed."""
    programs = _programs(split(command) if isinstance(command, str) else command, _DEEPEST)
    for word in dict.fromkeys(programs):
        if "\0" not in word:
            path = os.path.join(directory, word) if "/" in word else shutil.which(word, path=search_path)
            if path and _gains_privileges(path):
                return os.path.basename(word)
    return None


def split(line: str) -> list[str]:
    """Words and operators, as far as the quoting can be followed."""
    lexer = shlex.shlex(line, posix=True, punctuation_chars=_OPERATORS)
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    words: list[str] = []
    with suppress(ValueError):
        words.extend(lexer)
    return words


def _programs(words: Sequence[str], depth: int) -> Iterator[str]:
    is_first, is_wrapped = True, False
    for word in filter(None, words):
        if not word.strip(_OPERATORS):
            is_first, is_wrapped = True, False
        elif is_first and not _BEFORE_PROGRAM.fullmatch(word):
            is_first, is_wrapped = False, bool(_RUNS_OTHERS.fullmatch(os.path.basename(word)))
            yield word
        elif depth and (is_wrapped or "$(" in word):
            yield from _programs(split(word if is_wrapped else word.partition("$(")[2]), depth - 1)


def _gains_privileges(path: str) -> bool:
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            return False
        if status.st_mode & stat.S_ISUID and status.st_uid != os.geteuid():
            return True
        real = os.path.realpath(os.fsencode(path))
        changes_group = bool(status.st_mode & stat.S_ISGID) and status.st_gid != os.getegid()
        return os.geteuid() != 0 and (changes_group or "security.capability" in ownership.xattrs_of(real))
    except OSError:
        return False
