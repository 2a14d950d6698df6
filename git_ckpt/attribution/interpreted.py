"""Skims a Python, JavaScript, Ruby, Perl or PHP script for the files that it writes, and for whether it waits.

This only looks for the usual calls, statement by statement. What the script imports or starts is not followed.
"""

import re
from typing import NamedTuple

_WRITE = re.compile(
    r"""\bf?open(?:Sync)?\((?:.*,)?\s*(?:mode=)?["'](?:[wax][bt+]*|r[bt]?\+b?|>>?)["']"""
    r"|\b(?:write_text|write_bytes|touch|unlink|rmtree|rename|chmod|symlink|symlink_to|to_csv|savefig|copyfile|copytree"
    r"|(?:writeFile|appendFile|copyFile|unlink|rename)(?:Sync)?|rmSync|cpSync|createWriteStream|file_put_contents"
    r"|os\.remove|os\.replace|shutil\.(?:copy2?|move)|File\.(?:write|delete)|FileUtils\.\w+)\("
)
_WAIT = re.compile(r"\b(?:sleep|setTimeout|input|signal\.pause|stdin\.read(?:line)?)\b|\.wait\(")
_SERVE = re.compile(
    r"\b(?:serve_forever|run_forever|createServer|app\.run|uvicorn\.run|chokidar|fs\.watch)\b|\.listen\("
)
_FOREVER = re.compile(r"\bwhile\s*\(?\s*(?:True|true|1)\b|\bsetInterval\(|\bloop do\b")
_LOOP = re.compile(r"\bfor(?:each|Each)?\b|\.each\b|\bwhile\b[^\n]*<")
_STARTS_PROGRAMS = re.compile(r"\b(?:subprocess|child_process|os\.system)\b")
_LITERAL = re.compile(r"""(["'`])([\w./*{}$%:+-]+)\1""")
_PLACEHOLDER = re.compile(r"\$?\{[^}]*\}|%\d*[ds]|\$\w+")
_FILE_NAME = re.compile(r"(?=.*\w.*\.).*\.[a-zA-Z]\w*|\.env|.*\w/[^/]*\*")


class Skimmed(NamedTuple):
    written: list[str]  # globs for the files that it writes, each relative to some directory
    mentioned: list[str]  # the same for every file that it names
    computes_paths: bool  # it also writes to a path that the call does not spell out
    computes_paths_in_loop: bool
    starts_programs: bool
    runs_git: bool
    waits: bool
    ends_waiting: bool  # its last wait comes after its last write
    serves: bool  # it listens on a socket, or watches files
    loops_forever: bool


def skim(source: str) -> Skimmed:
    written: list[str] = []
    computed_at: list[int] = []
    last_write = -1
    for statement in re.finditer(r"[^\n;]{1,400}", source):
        if call := _WRITE.search(statement[0]):
            last_write = statement.start() + call.start()
            names = _file_names(statement[0])
            written += names
            if not names:
                computed_at.append(last_write)
    waits_at = [wait.start() for wait in _WAIT.finditer(source)]
    return Skimmed(
        written=written,
        mentioned=_file_names(source),
        computes_paths=bool(computed_at),
        computes_paths_in_loop=bool(computed_at and _LOOP.search(source)) and _is_in_loop(source, computed_at[-1]),
        starts_programs=bool(_STARTS_PROGRAMS.search(source)),
        runs_git=bool(_STARTS_PROGRAMS.search(source) and re.search(r"""["'`]git\b""", source)),
        waits=bool(waits_at),
        ends_waiting=bool(waits_at) and waits_at[-1] > last_write,
        serves=bool(_SERVE.search(source)),
        loops_forever=bool(_FOREVER.search(source)),
    )


def _is_in_loop(source: str, position: int) -> bool:
    """Whether a loop begins before the position or on its line, or the position is in a function that one may call."""
    line_end = source.find("\n", position)
    before = source if line_end < 0 else source[:line_end]
    return bool(_LOOP.search(before) or re.search(r"\b(?:def|function)\b", before))


def _file_names(text: str) -> list[str]:
    globs = (_PLACEHOLDER.sub("*", literal[2]).removeprefix("./") for literal in _LITERAL.finditer(text))
    return [glob for glob in globs if _FILE_NAME.fullmatch(glob)]
