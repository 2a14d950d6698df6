"""Works out a command line's conduct from its programs, without running them.

It follows the line as the effects classifier does, through wrappers, package scripts and make targets, and also
into the scripts that it runs.
"""

import os
import re
import shutil
from collections.abc import Iterable, Sequence

from git_ckpt.attribution import interpreted, programs
from git_ckpt.attribution.conduct import Conduct, Reach
from git_ckpt.attribution.globs import ANY_NUMBER, Globs
from git_ckpt.effects import scripts, syntax, wrappers
from git_ckpt.effects.command import UNKNOWN, Command, is_glob, paths_found_by, read_small
from git_ckpt.effects.rulebook import Table, Usage, Wrapping, usage_of

_MOST_COMMANDS = 300
_MOST_DEPTH = 8
_MOST_SCRIPT = 32 << 10  # bytes

_PLAIN_KINDS = ("reader", "waiter", "file tool")  # nothing that these are given is a command to follow
_PACKAGE_MANAGERS = ("npm", "pnpm", "yarn", "bun")
_SHELLS = ("sh", "bash", "zsh", "dash", "ksh", "fish", "source", ".")
_INTERPRETERS = ("python", "pypy", "node", "tsx", "ts-node", "ruby", "perl", "php")
_SHELL_SCRIPT = re.compile(r"#!.*\b(?:ba|z|da|k|fi)?sh\b")
_LOOP = re.compile(r"\b(?:for|while|until)\s")
_LOOP_THAT_WAITS = re.compile(r"\bdo\b(?:(?!\bdone\b).)*\b(?:sleep|read|wait|inotifywait)\b", re.DOTALL)
# A last loop that neither reads a list nor counts.
_ENDLESS_LOOP = re.compile(
    r"\b(?:while|until)\s+(?!read\b|IFS=|\(\(|[^;\n]* -(?:lt|le|gt|ge) ).*\bdone\W*\Z", re.DOTALL
)


def conduct_of_line(line: str, directory: str, root: str) -> Conduct:
    """The conduct of a shell line that began in an absolute directory."""
    follower = _Follower(root)
    try:
        follower.line(line, Command([], directory), "unknown", 0)
    except (_TooMuchError, RecursionError, OSError, ValueError):  # the last two: a word that is no path
        follower.works(Reach.UNKNOWN)
    return follower.finish()


class _TooMuchError(Exception):
    """The line is past one of the limits that keep a hook quick."""


class _Follower:
    """Gathers the conduct of one line.

    `presumed` is the kind that an unknown program is taken for: in a script called `dev`, it is a server.
    """

    def __init__(self, root: str) -> None:
        self._root = root
        self._conduct = Conduct(Reach.NOTHING)
        self._early: list[str] = []  # targets
        self._late: list[str] = []
        self._edited: list[str] = []
        self._has_worked = False
        self._has_worked_slowly = False
        self._has_loop = False
        self._waits_in_loop = False  # so its work may go on for as long as it waits
        self._computes_paths = False
        self._commands_left = _MOST_COMMANDS

    def finish(self) -> Conduct:
        conduct = self._conduct
        if self._computes_paths:
            is_series = self._has_loop or not conduct.idles
            conduct.reach = max(conduct.reach, Reach.SERIES if is_series and not conduct.is_endless else Reach.UNKNOWN)
        idles_at_an_end = (conduct.begins_idle or conduct.ends_idle) and not self._waits_in_loop
        if conduct.is_endless or idles_at_an_end:  # its writer runs for only a part of the time
            conduct.reach = min(conduct.reach, Reach.BURST)
        targets = [*self._early, *self._late]
        if self._has_loop:  # a counter has been followed only through the first round
            targets = [re.sub(r"\d+", ANY_NUMBER, glob) for glob in targets]
        conduct.targets = Globs(targets)
        if conduct.idles and not self._waits_in_loop:
            conduct.early_targets = Globs(set(self._early).difference(self._late))
        conduct.edited = Globs(self._edited)
        return conduct

    # What one step of the line amounts to

    def works(self, reach: Reach, *, is_instant: bool = False) -> None:
        conduct = self._conduct
        conduct.reach = max(conduct.reach, reach)
        conduct.ends_idle = conduct.is_endless = False
        self._has_worked = True
        self._has_worked_slowly |= not is_instant

    def _idles(self, reach: Reach = Reach.NOTHING, *, is_endless: bool = False) -> None:
        conduct = self._conduct
        if not conduct.idles and self._has_worked_slowly and not is_endless:  # nothing says when that work was done
            self._late += self._early
        conduct.reach = max(conduct.reach, reach)
        conduct.begins_idle |= not self._has_worked
        conduct.idles = conduct.ends_idle = True
        conduct.is_endless |= is_endless

    def _may_write(self) -> None:
        """Also for any script, since the one that ran may have been changed before it is read here."""
        self._conduct.reach = max(self._conduct.reach, Reach.TARGETS)

    def _add_targets(self, globs: Iterable[str]) -> None:
        (self._late if self._conduct.idles else self._early).extend(globs)

    def _add_anywhere(self, names: Iterable[str]) -> None:
        self._add_targets(f"**/{name}{below}" for name in names for below in ("", "/**"))

    def _writes(self, command: Command, words: Iterable[str], *, with_contents: bool = True) -> None:
        for word in words:
            path = command.path(word)
            if path.startswith("/dev/") and not path.startswith((f"{self._root}/", "/dev/shm/")):
                continue
            self._may_write()
            self._conduct.changes_git |= "/.git/" in f"{path}/"  # which a linked worktree has outside itself
            globs = self._globs_for(path)
            if path == UNKNOWN or not globs.isdisjoint(("", "**")):
                self._computes_paths = True
                if re.fullmatch(r"[\w.-]*\w", name := os.path.basename(word)):  # as in `$OUT/report.txt`
                    self._add_anywhere([name])
                continue
            # `sed -i.bak` and `gzip` add a suffix.
            suffixes = ("", "/**", ".*", "~") if with_contents else ("",)
            self._add_targets(glob + suffix for glob in globs for suffix in suffixes)

    def _globs_for(self, path: str) -> set[str]:
        """For an absolute path, and for where it leads if it is a link. One beyond the workspace stays absolute."""
        spellings = {path} if UNKNOWN in path else {path, os.path.realpath(path)}
        return {
            f"{each}/".removeprefix(f"{self._root}/").removesuffix("/").replace(UNKNOWN, "**") for each in spellings
        }

    def _acts_as(self, kind: str) -> None:
        if kind == "server":
            self._idles(Reach.OUTPUTS, is_endless=True)
        elif kind == "check":
            self._idles(Reach.OUTPUTS)
        else:
            reaches = {"checkout": Reach.BURST, "formatter": Reach.ANYTHING, "generator": Reach.ANYTHING}
            self.works(reaches.get(kind, Reach.UNKNOWN))

    # Following the line

    def line(self, text: str, outer: Command, presumed: str, depth: int, arguments: Sequence[str] = ()) -> None:
        """Follows a shell line that `outer` runs. `arguments` are its `$0`, `$1` and so on."""
        variables = {"HOME": os.path.expanduser("~"), "EDITOR": "editor", "VISUAL": "editor", "PAGER": "less"}
        if arguments:
            variables |= {str(number): word for number, word in enumerate(arguments)}
            variables["@"] = " ".join(arguments[1:])
        followed = syntax.follow(text, outer.directory, variables, outer.stdin)
        self._has_loop |= bool(_LOOP.search(text))
        self._waits_in_loop |= bool(_LOOP_THAT_WAITS.search(text))
        for action in followed.actions:
            if action.is_redirection:
                self._writes(action.command, action.command.words, with_contents=False)
            else:
                self._command(action.command, presumed, depth)
        if followed.is_cut or not followed.is_parsed:
            self._acts_as(presumed)
        if self._conduct.idles and _ENDLESS_LOOP.search(text):
            self._idles(is_endless=True)

    def _command(self, command: Command, presumed: str, depth: int) -> None:
        self._commands_left -= 1
        if self._commands_left < 0 or depth > _MOST_DEPTH:
            raise _TooMuchError
        usage = usage_of(command)
        if usage.program == "git" and usage.arguments.operands:  # git's own options would hide which command it is
            usage = usage_of(command._replace(words=["git", *command.words[usage.arguments.operands[0].position :]]))
        table = programs.table_for(usage)
        kind, program = table.get("kind"), usage.program
        is_local = "/" in command.words[0] and not command.words[0].startswith(("/bin/", "/usr/"))
        self._conduct.changes_git |= (program == "git" and kind != "reader") or table.get("runs_git", False)

        if kind in _PLAIN_KINDS and is_local:  # `./test` is not the shell's `test`
            self._script(command, programs.kind_named(program, presumed), depth)
        elif kind in _PLAIN_KINDS:
            self._plain(command, usage, kind)
        elif program == "find":
            self._find(command, presumed, depth)
        elif program == "fg":  # most often an editor, but it could be any job
            self._conduct.runs_editor = True
            self._idles(Reach.UNKNOWN)
        elif program in ("make", "gmake"):
            self._make(command, usage, presumed, depth)
        elif program in _PACKAGE_MANAGERS and kind != "installer" and not _runs_a_package(usage):
            self._package_script(command, usage, kind or presumed, depth)
        elif usage.wrapping and not (program in _PACKAGE_MANAGERS and kind == "installer"):
            self._wrapper(command, usage.wrapping, presumed, depth)
        elif kind in ("editor", "git state", "installer", "formatter") or table.get("is_scripted_editor"):
            self._known(command, usage, table)
        else:
            self._writes(command, (word for word in (*usage.writes, *usage.deletes) if word != "."))
            self._script(command, kind or programs.kind_named(program, presumed), depth, is_known=bool(kind))
            self._add_anywhere(table.get("writes", "").split())

    def _plain(self, command: Command, usage: Usage, kind: str) -> None:
        program = usage.program
        if kind == "waiter" or (program == "read" and command.stdin is None):
            self._idles()
        elif kind == "file tool":
            if program != "tee":  # it lasts as long as what it reads from
                self.works(Reach.TARGETS, is_instant=True)
            written = _copies(command, usage) if program in ("cp", "mv", "ln", "install") else usage.writes
            self._writes(command, (*written, *usage.deletes), with_contents=program not in ("mkdir", "touch"))

    def _known(self, command: Command, usage: Usage, table: Table) -> None:
        operands = [operand.text for operand in usage.arguments.operands]
        kind = table["kind"]
        if kind == "editor":
            self._conduct.runs_editor = True
            self._edited += (glob for word in operands for glob in self._globs_for(command.path(word)))
            self._idles()
        elif kind == "git state":
            self.works(Reach.TARGETS)
        elif kind == "installer":
            self.works(Reach.UNKNOWN)
            self._add_anywhere(table["writes"].split())
            self._writes(command, (word for word in usage.writes if word != "."))
        else:
            self._conduct.scripts_editor |= table.get("is_scripted_editor", False)
            files = [word for word in operands if _is_file(command.path(word))]
            names_all = files and not any(
                word == UNKNOWN or "*" in word or _is_directory(command.path(word)) for word in operands
            )
            self.works(Reach.UNKNOWN if names_all else Reach.ANYTHING)
            self._writes(command, files)

    def _find(self, command: Command, presumed: str, depth: int) -> None:
        words, found = command.words, paths_found_by(command.words)
        # It deletes only some of what is below its starting points, so those are no targets.
        self.works(Reach.UNKNOWN if "-delete" in words else Reach.TARGETS, is_instant=True)
        for start, action in enumerate(words[:-1], 1):
            if action in ("-exec", "-execdir", "-ok", "-okdir"):
                self._has_loop = True
                end = next((at for at in range(start + 1, len(words)) if words[at] in (";", "+")), len(words))
                for path in found:
                    inner = [word.replace("{}", path) for word in words[start:end]]
                    self._command(command._replace(words=inner), presumed, depth + 1)

    def _make(self, command: Command, usage: Usage, presumed: str, depth: int) -> None:
        presumed = programs.kind_named(" ".join(usage.arguments.lowered), presumed)
        if presumed not in ("server", "check"):
            self.works(Reach.UNKNOWN)  # it has rules that no Makefile shows
        self._lines(scripts.of_make(command, usage.arguments), presumed, depth)

    def _package_script(self, command: Command, usage: Usage, presumed: str, depth: int) -> None:
        name = next((word for word in usage.arguments.lowered if word not in ("run", "run-script")), "")
        script = scripts.of_package(command, usage.arguments)
        if script is None and usage.wrapping and not programs.kind_named(name, ""):  # `yarn jest`
            self._wrapper(command, usage.wrapping, presumed, depth)
        else:
            self._lines(script or scripts.Script(command), programs.kind_named(name, presumed), depth)

    def _lines(self, script: scripts.Script, presumed: str, depth: int) -> None:
        self._may_write()
        for text in script.lines:
            self.line(text, script.runner, presumed, depth + 1)
        if not script.lines or presumed == "server":
            self._acts_as(presumed)

    def _wrapper(self, command: Command, wrapping: Wrapping, presumed: str, depth: int) -> None:
        wrapper, own, program = wrapping.wrapper, wrapping.own, command.program
        inner, lines = wrappers.unwrap(command, wrapping, self._root)
        repeats = program == "watch" or programs.table_for(Usage(program, own, None)).get("kind") == "server"
        self._has_loop |= program in ("xargs", "parallel")
        if repeats:
            presumed = "server"
        if "id" in wrapper:  # another machine, which may share the files all the same
            self._idles(Reach.OUTPUTS)
        elif "place" in wrapper:  # a container, whose paths are not ours
            self._acts_as(programs.kind_named(" ".join(inner.words), presumed))
        elif lines:
            for text in lines:
                self.line(text, inner, presumed, depth + 1, inner.words[1:] if wrapper.get("line") == "first" else ())
        elif program in _INTERPRETERS and (source := _inline_source(command)):
            self._source(source, presumed)
        elif not inner.words:
            self._acts_as(presumed)
        elif program in (*_SHELLS, *_INTERPRETERS) and _is_file(inner.path(inner.words[0])):
            script = inner._replace(words=[inner.path(inner.words[0]), *inner.words[1:]])
            kind = programs.table_for(usage_of(inner)).get("kind")
            if kind not in ("server", "check", "generator", "formatter"):
                kind = programs.kind_named(inner.program, presumed)
            self._script(script, kind, depth, is_shell=program in _SHELLS)
        else:
            self._command(inner, presumed, depth + 1)
        if repeats:
            self._idles(is_endless=True)

    def _script(
        self, command: Command, presumed: str, depth: int, *, is_shell: bool = False, is_known: bool = False
    ) -> None:
        """Follows a program that may be a script. One that the table knows is read only if it is the project's own."""
        word = command.words[0]
        if UNKNOWN in word or (is_known and "/" not in word):
            path = None
        else:
            path = command.path(word) if "/" in word else shutil.which(word, path=command.search_path)
        text = read_small(path, _MOST_SCRIPT) if path and UNKNOWN not in path else None
        if text is None or "\0" in text:
            self._acts_as(presumed)
        elif is_shell or _SHELL_SCRIPT.match(text):
            self._may_write()
            self.line(text, command, presumed, depth + 1, command.words)
            if presumed == "server" and self._conduct.idles:
                self._acts_as(presumed)
        else:
            self._source(text, presumed)

    def _source(self, source: str, presumed: str) -> None:
        script = interpreted.skim(source)
        self._conduct.changes_git |= script.runs_git
        is_named_so = presumed in ("server", "check")
        is_endless = script.serves or script.loops_forever or presumed == "server"
        writes_blindly = script.computes_paths or script.starts_programs
        if script.serves or is_named_so:
            self._acts_as("server" if is_endless else "check")
        elif script.waits and not writes_blindly:
            self._idles(Reach.OUTPUTS if presumed == "unknown" else Reach.UNKNOWN, is_endless=is_endless)
        else:
            self._acts_as(presumed if not writes_blindly else "unknown")
            self._computes_paths |= script.computes_paths
            self._has_loop |= script.computes_paths_in_loop
            self._waits_in_loop |= script.computes_paths_in_loop and script.waits
            if script.ends_waiting or is_endless:
                self._idles(is_endless=is_endless)
            self._conduct.idles |= script.waits
        self._late += (f"**/{name}{below}" for name in script.written for below in ("", "/**"))


def _copies(command: Command, usage: Usage) -> Sequence[str]:
    """What `cp` or `mv` writes. Of a directory that it puts files into, that is only those files."""
    *sources, destination = [operand.text for operand in usage.arguments.operands] or [""]
    copies = [f"{destination}/{os.path.basename(source.rstrip('/'))}" for source in sources]
    is_there = (UNKNOWN in copy or is_glob(copy) or os.path.lexists(command.path(copy)) for copy in copies)
    if copies and _is_directory(command.path(destination)) and all(is_there):
        return [*(word for word in usage.writes if word != destination), *copies]
    return usage.writes


def _runs_a_package(usage: Usage) -> bool:
    return usage.arguments.lowered[:1] in (["exec"], ["x"], ["dlx"])


def _inline_source(command: Command) -> str | None:
    """The script of `python -c`, `node -e` or `python - <<EOF`."""
    words = command.words
    for position, word in enumerate(words[1:], 1):
        if word in ("-c", "-e", "-r", "--eval") and words[position + 1 :]:
            return words[position + 1]
        if not word.startswith("-"):
            return None
    return command.stdin.text if command.stdin and command.stdin.text != UNKNOWN else None


def _is_file(path: str) -> bool:
    return UNKNOWN not in path and os.path.isfile(path)


def _is_directory(path: str) -> bool:
    return UNKNOWN in path or os.path.isdir(path)
