"""Skims a Python, JavaScript, Ruby, Perl or PHP script for the files that it writes, and for whether it waits.

This only looks for the usual calls. What the script imports or starts is not followed.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

_MOST_CALL = 300  # characters of a call's arguments, or of what it is called on

# The groups say where a call has the path that it writes.
_CALL = re.compile(
    r"(?P<first>\b(?:os\.(?:remove|unlink|chmod)|rmtree|(?:writeFile|appendFile)(?:Sync)?|(?:unlink|rm|chmod)Sync"
    r"|createWriteStream|file_put_contents|File\.(?:write|delete)|FileUtils\.(?:rm\w*|touch)|to_csv|savefig))\("
    r"|(?P<second>\b(?:shutil\.copy\w*|os\.symlink|copyFile(?:Sync)?|cpSync|FileUtils\.cp\w*))\("
    r"|(?P<both>\b(?:os\.(?:rename|replace)|shutil\.move|renameSync|FileUtils\.mv))\("
    r"|(?P<receiver>\.(?:write_text|write_bytes|touch|unlink|rename|chmod|symlink_to))\("
    r"|(?P<open>\bf?open(?:Sync)?)\("
)
_WRITING_MODE = re.compile(r"""(?:mode\s*=\s*)?["'](?:[wax][bt+]*|r[bt]?\+b?|>>?)["']""")
_RECEIVER = re.compile(r"[\w.]*(?:\((?:[^()]|\([^()]*\))*\))?\Z")

_WAIT = re.compile(r"\b(?:sleep|setTimeout|input|signal\.pause|stdin\.read(?:line)?)\b|\.wait\(")
_SERVE = re.compile(
    r"\b(?:serve_forever|run_forever|createServer|app\.run|uvicorn\.run|chokidar|fs\.watch\w*)\b|\.listen\("
)
_MODIFICATION_TIME = re.compile(r"\b(?:st_mtime\w*|getmtime|mtimeMs)\b")
_FOREVER = re.compile(r"\bwhile\s*\(?\s*(?:True|true|1)\b|\bsetInterval\(|\bloop do\b")
_UNTIL_TOLD = re.compile(r"\bwhile\s*\(?\s*(?:not\b|!|time\.|Date\.)")
_LOOP = re.compile(r"\bfor(?:each|Each)?\b|\.each\b|\bwhile\b[^\n]*<")
_FUNCTION = re.compile(r"\b(?:def|function)\b")
_STARTS_PROGRAMS = re.compile(r"\b(?:subprocess|child_process|os\.system)\b")
_GIT = re.compile(r"""["'`]git\b""")

_LITERAL = re.compile(r"""(["'`])([\w./*{}$%:+-]+)\1""")
_PLACEHOLDER = re.compile(r"\$?\{[^}]*\}|%\d*[ds]|\$\w+")
_FILE_NAME = re.compile(r"(?=.*\w.*\.).*\.[a-zA-Z]\w*|\.env|.*\w/[^/]*\*")


class Skimmed(NamedTuple):
    written: list[str]  # globs for the paths that it writes, each relative to some directory
    computes_paths: bool  # it also writes to a path that it does not spell out
    computes_paths_in_loop: bool
    starts_programs: bool
    runs_git: bool
    waits: bool
    ends_waiting: bool  # its last wait comes after its last write
    serves: bool  # it listens on a socket, or watches files
    loops_forever: bool


def skim(source: str) -> Skimmed:
    written: list[str] = []
    last_write = last_computed = -1
    for last_write, expression in _written_paths(source):
        if glob := _glob_for(expression) or _glob_for(_value_of(expression, source)):
            written.append(glob)
        else:
            last_computed = last_write
    last_wait = max((wait.start() for wait in _WAIT.finditer(source)), default=-1)
    starts_programs = bool(_STARTS_PROGRAMS.search(source))
    return Skimmed(
        written=written,
        computes_paths=last_computed >= 0,
        computes_paths_in_loop=last_computed >= 0 and _may_be_in_loop(source, last_computed),
        starts_programs=starts_programs,
        runs_git=starts_programs and bool(_GIT.search(source)),
        waits=last_wait >= 0,
        ends_waiting=last_wait > last_write,
        serves=bool(_SERVE.search(source) or (last_wait >= 0 and _MODIFICATION_TIME.search(source))),
        loops_forever=bool(_FOREVER.search(source) or (last_wait > last_write and _UNTIL_TOLD.search(source))),
    )


def _written_paths(source: str) -> Iterator[tuple[int, str]]:
    """The expression for each path that a call writes, with the call's position."""
    for call in _CALL.finditer(source):
        arguments = _arguments(source[call.end() : call.end() + _MOST_CALL])
        place = call.lastgroup
        if place == "open":
            mode = next((at for at, each in enumerate(arguments) if _WRITING_MODE.fullmatch(each)), None)
            if mode is None:
                continue
            # `path.open("w")`, `open(path, "w")`, or Perl's `open($file, ">", $path)`.
            place = "receiver" if mode == 0 else "last" if ">" in arguments[mode] else "first"
        if place == "receiver" and call[0] == ".rename(" and "=" in arguments[0]:  # a table's columns, not a file
            continue
        if place == "receiver":
            found = _RECEIVER.search(source[max(0, call.start() - _MOST_CALL) : call.start()].removesuffix("."))
            expressions = [found[0] if found else ""]
        else:
            by_place = {"first": arguments[:1], "second": arguments[1:2], "both": arguments[:2], "last": arguments[-1:]}
            expressions = by_place[str(place)]
        yield from ((call.start(), expression) for expression in expressions)


def _arguments(text: str) -> list[str]:
    """Splits what follows a call's opening parenthesis. Brackets and commas inside strings can mislead it."""
    arguments, start, depth = [], 0, 0
    for mark in re.finditer(r"[][(){},]", text):
        if depth == 0 and mark[0] in ",)":
            arguments.append(text[start : mark.start()].strip())
            start = mark.end()
            if mark[0] == ")":
                return arguments
        elif mark[0] != ",":
            depth += 1 if mark[0] in "([{" else -1
    return [*arguments, text[start:]]


def _value_of(expression: str, source: str) -> str:
    """What is assigned to a variable, if the script does that exactly once."""
    if not re.fullmatch(r"\$?\w+", expression):
        return ""
    values = re.findall(rf"(?<![\w.]){re.escape(expression)}\s*=([^=\n;][^\n;]*)", source)
    return values[0] if len(values) == 1 else ""


def _glob_for(expression: str) -> str | None:
    """A path's last part, if the expression spells it out."""
    literals = list(_LITERAL.finditer(expression))
    if not literals:
        return None
    glob = _PLACEHOLDER.sub("*", literals[-1][2]).removeprefix("./")
    is_whole = re.fullmatch(r"""[\w.]*\(?["'][\w./-]*\w["']\)?""", expression.strip())
    return glob if is_whole or _FILE_NAME.fullmatch(glob) else None


def _may_be_in_loop(source: str, position: int) -> bool:
    """Whether a loop begins before the position or on its line, or could call a function that the position is in."""
    line_end = source.find("\n", position)
    before = source if line_end < 0 else source[:line_end]
    return bool(_LOOP.search(before) or (_FUNCTION.search(before) and _LOOP.search(source)))
