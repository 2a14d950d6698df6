"""Finds the commands in a shell line, with tree-sitter-bash. Every branch counts as taken.

A line that the grammar rejects, such as one in fish's or zsh's own syntax, is respelled as bash and tried again.
"""

import os
import re
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from git_ckpt.effects.command import UNKNOWN, Command, Environment, Stream, paths_found_by, read_small, resolve
from git_ckpt.effects.respelling import respellings

# The value of `$(curl ...)`, by which the classifier recognises `sh -c "$(curl ...)"`.
DOWNLOADS = frozenset({UNKNOWN + "curl", UNKNOWN + "wget"})

_MOST_CHARACTERS = 256 << 10
_MOST_VALUE = 1 << 16  # of a variable, which `a=$a$a` would double each time
_LONGEST_CACHED = 4096  # characters
_MOST_VISITS = 20_000  # to nodes, which nested loops multiply
_MOST_ROUNDS = 4  # of a `for` loop
_EXPANSIONS = ("simple_expansion", "expansion")
_SUBSTITUTIONS = ("command_substitution", "process_substitution", "subshell")  # the last is fish's `(...)`
_WRITING = (">", ">>", ">|", "&>", "&>>", ">&")
_ESCAPES = {"n": "\n", "t": "\t"}


@cache
def _parser() -> Parser:
    return Parser(Language(tree_sitter_bash.language()))


def _parse(line: str) -> Node:
    return _parser().parse(line.encode(errors="replace")).root_node


def _text(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


class Action(NamedTuple):
    command: Command
    is_redirection: bool = False  # if so, the command's one word is the file that is written


class Followed(NamedTuple):
    actions: Sequence[Action]  # in order
    is_parsed: bool  # if not, the actions are those of the parts that could be parsed
    is_cut: bool  # it was too long or too deep to follow to the end


def follow(
    line: str,
    directory: str,
    variables: Mapping[str, str] = {},
    stdin: Stream | None = None,
    environment: Environment | None = None,
) -> Followed:
    """What a line would do. Given the `environment` that it starts in, each command gets its own.

    Without one, nothing here looks at the disk, so the result can be cached.
    """
    if environment is None and len(line) + len(stdin.text if stdin else "") <= _LONGEST_CACHED:
        return _cached_follow(line, directory, tuple(variables.items()), stdin)
    return _follow(line, directory, tuple(variables.items()), stdin, environment)


def _follow(
    line: str,
    directory: str,
    variables: tuple[tuple[str, str], ...],
    stdin: Stream | None,
    environment: Environment | None = None,
) -> Followed:
    line = line.replace("\\\n", "").replace(UNKNOWN, "${_}")
    beginning = line[:_MOST_CHARACTERS]
    root = _parse(beginning)
    if root.has_error:
        root = next((each for each in map(_parse, respellings(beginning)) if not each.has_error), root)
    shell = _Shell(directory, dict(variables), environment)
    try:
        shell.visit(root, stdin)
    except RecursionError:
        shell.is_cut = True
    return Followed(shell.actions, not root.has_error, shell.is_cut or len(line) > _MOST_CHARACTERS)


_cached_follow = lru_cache(512)(_follow)


class _Shell:
    """Follows a line as a shell would, keeping track of the directory and of variables."""

    def __init__(self, directory: str, variables: dict[str, str], environment: Environment | None) -> None:
        self.actions: list[Action] = []
        self.is_cut = False
        self._directory = directory
        self._variables = variables | dict(environment or {})
        self._variables.pop("_", None)  # `${_}` is how an unknown part is spelled in a line
        self._follows_environment = environment is not None
        self._exported = frozenset(environment or ())
        self._exports_all = False  # after `set -a`
        self._functions: dict[str, Node] = {}
        self._visits = 0

    def _write(self, targets: Sequence[str]) -> None:
        self.actions += (Action(Command([target], self._directory), is_redirection=True) for target in targets)

    def visit(self, node: Node, stdin: Stream | None, more: Sequence[str] = ()) -> Stream:
        """Returns what the node prints. `more` are arguments of its last command that came after a redirection."""
        self._visits += 1
        if self._visits > _MOST_VISITS:
            raise RecursionError
        kind = node.type
        if kind == "command":
            return self._command(node, stdin, more)
        if kind == "redirected_statement":
            return self._redirected(node, stdin)
        if kind in _SUBSTITUTIONS or kind == "pipeline":
            return self._in_subshell(node, stdin, more)
        if kind == "variable_assignment":
            name, value = node.child_by_field_name("name"), node.child_by_field_name("value")
            if name:
                text = self._word(value) if value else ""
                self.is_cut |= len(text) > _MOST_VALUE
                self._variables[_text(name)] = text[:_MOST_VALUE]
                if self._exports_all:
                    self._exported |= {_text(name)}
        elif kind in ("declaration_command", "unset_command") and self._follows_environment:
            self._declare(node)
        elif kind == "function_definition":
            name, body = node.child_by_field_name("name"), node.child_by_field_name("body")
            if name and body:
                self._functions[_text(name)] = body
        elif kind == "for_statement":
            self._loop(node, stdin)
        else:
            return self._visit_children(node, stdin, more)
        return Stream("")

    def _visit_children(self, node: Node, stdin: Stream | None, more: Sequence[str]) -> Stream:
        children, output = node.named_children, Stream()
        for position, child in enumerate(children, 1):
            output = self.visit(child, stdin, more if position == len(children) else ())
            if node.type == "pipeline":
                stdin = output
        return output if len(children) == 1 or node.type in ("pipeline", "list") else Stream()

    def _in_subshell(self, node: Node, stdin: Stream | None, more: Sequence[str]) -> Stream:
        """A `cd` or an assignment in it does not last."""
        saved = self._directory, self._variables, self._exported, self._exports_all
        self._variables = dict(self._variables)
        output = self._visit_children(node, stdin, more)
        self._directory, self._variables, self._exported, self._exports_all = saved
        return output

    def _declare(self, node: Node) -> None:
        """Follows `export`, `declare -x`, `unset` and the like."""
        keyword = node.children[0].type
        options, names = "", set()
        for child in node.named_children:
            if child.type == "variable_assignment":
                self.visit(child, None)
                names.add(_text(child).partition("=")[0])
            elif (word := self._word(child)).startswith("-"):
                options += word
            else:
                name, equals, value = word.partition("=")  # `export "NAME=value"`
                names.add(name)
                if equals:
                    self._variables[name] = value
        if keyword == "unset" or (keyword == "export" and "n" in options):
            self._exported -= names
        elif keyword == "export" or "x" in options:
            self._exported |= names

    def _set(self, arguments: Sequence[str]) -> None:
        """Follows bash's `set -a`, and fish's `set -x NAME VALUE` and `set -e NAME`."""
        options = [word for word in arguments if word.startswith(("-", "+"))]
        operands = [word for word in arguments if word not in options]
        letters = "".join(option for option in options if option[0] == "-" and option[:2] != "--")
        if not operands or "o" in letters or "+o" in options:
            if "+a" in options or arguments == ["+o", "allexport"]:
                self._exports_all = False
            elif "a" in letters or "allexport" in operands:
                self._exports_all = True
        elif "e" in letters or "--erase" in options:
            self._exported -= set(operands)
        else:
            self._variables[operands[0]] = " ".join(operands[1:])
            if "x" in letters or "--export" in options:
                self._exported |= {operands[0]}

    def _source(self, path: str) -> None:
        """Follows a sourced file for the sake of its assignments."""
        count = len(self.actions)
        if UNKNOWN not in path and (text := read_small(path, _MOST_VALUE)):
            self.visit(_parse(text), None)
        del self.actions[count:]

    def _environment(self, assigned: Mapping[str, str]) -> Environment | None:
        if not self._follows_environment:
            return None
        return {**{name: self._variables.get(name, UNKNOWN) for name in self._exported - {"_"}}, **assigned}

    def _loop(self, node: Node, stdin: Stream | None) -> None:
        name, body = node.child_by_field_name("variable"), node.child_by_field_name("body")
        values = [self._word(value) for value in node.children_by_field_name("value")]
        if not values or len(values) > _MOST_ROUNDS:
            values = [*values[:_MOST_ROUNDS], UNKNOWN]
        for value in values:
            if name and body:
                self._variables[_text(name)] = value
                self.visit(body, stdin)

    def _redirected(self, node: Node, stdin: Stream | None) -> Stream:
        body = node.child_by_field_name("body")
        targets: list[str] = []
        more: list[str] = []
        later: list[Node] = []  # the grammar puts what follows `<<EOF` on its line inside that redirection
        given = None
        for child in node.named_children:
            if child != body:
                given = self._redirection(child, targets, more, later) or given
        # The grammar also hangs the last command's redirections on a whole list or pipeline.
        while body and body.type in ("list", "pipeline") and given and body.named_children:
            *earlier, body = body.named_children
            for each in earlier:
                stdin = self.visit(each, stdin)
        output = self.visit(body, given or stdin, more) if body else Stream("")
        self._write(targets)
        for each in later:
            output = self.visit(each, output if each.type == "pipeline" else None)
        return output

    def _redirection(self, node: Node, targets: list[str], more: list[str], later: list[Node]) -> Stream | None:
        """Returns the input that a redirection gives, if any.

        It adds the files that are written to `targets`. The grammar also puts what follows a redirection inside it:
        further arguments go to `more`, and further commands to `later`.
        """
        if node.type == "herestring_redirect":
            return Stream(self._word(node.children[-1]))
        if node.type == "file_redirect":
            target, *rest = [self._word(each) for each in node.children_by_field_name("destination")] or [""]
            operator = next((child.type for child in node.children if not child.is_named), "")
            more += rest
            if operator in _WRITING and not (operator == ">&" and (target.isdigit() or target == "-")):
                targets.append(target)
            return Stream(file=resolve(self._directory, target)) if operator == "<" else None
        given = Stream("")
        for child in node.named_children:
            if child.type == "heredoc_body":
                self._visit_children(child, None, ())
                given = Stream(_text(child))
            elif child.type.endswith("_redirect"):
                self._redirection(child, targets, more, later)
            elif child in node.children_by_field_name("argument"):
                more.append(self._word(child))
            elif not child.type.startswith("heredoc_"):
                later.append(child)
        return given

    def _command(self, node: Node, stdin: Stream | None, more: Sequence[str]) -> Stream:
        words: list[str] = []
        targets: list[str] = []
        assigned: dict[str, str] = {}
        for child in node.named_children:
            if child.type == "command_name" and child.children:
                child = child.children[0]
            if child.type == "variable_assignment":
                value = child.child_by_field_name("value")
                assigned[_text(child).partition("=")[0]] = self._word(value) if value else ""
            elif child.type.endswith("_redirect"):
                stdin = self._redirection(child, targets, words, []) or stdin
            elif child.type in _EXPANSIONS or child.text == b'"$@"':
                words += self._word(child).split()
            elif child.type == "concatenation" and b"," in (child.text or b""):
                words += self._braces(child)
            else:
                words.append(self._word(child))
        self._write(targets)
        while words[:1] in (["and"], ["or"], ["not"], ["builtin"]):  # fish has the first three
            del words[0]
        if not words:
            return Stream("")
        search_path = assigned.get("PATH", self._variables.get("PATH"))
        return self._execute(Command([*words, *more], self._directory, stdin, search_path, self._environment(assigned)))

    def _execute(self, command: Command) -> Stream:
        """Records a command, applies what it does to the shell, and returns what it prints."""
        name, *arguments = command.words
        operands = [word for word in arguments if word[:1] != "-" or word == "-"]
        if body := self._functions.pop(name, None):  # taken out meanwhile, since it may call itself
            self._variables.update((str(number), word) for number, word in enumerate(arguments, 1))
            self._variables["@"] = " ".join(arguments)
            output = self.visit(body, command.stdin)
            self._functions[name] = body
            return output
        if name in ("cd", "pushd", "popd"):
            target = operands[0] if operands else self._variable("HOME")
            if name == "popd" or target == "-":
                target = self._variable("OLDPWD")
            self._variables["OLDPWD"] = self._directory
            self._directory = resolve(self._directory, target)
        elif name in ("source", ".") and operands and os.path.basename(operands[0]).startswith("activate"):
            self._variables["PATH"] = os.path.dirname(command.path(operands[0]))
        elif name in ("source", ".") and operands and self._follows_environment:
            self._source(command.path(operands[0]))
        elif name == "set" and self._follows_environment:
            self._set(arguments)
        self.actions.append(Action(command))
        if name in ("echo", "printf"):
            return Stream(" ".join(operands).replace("\\n", "\n"), name)
        if name == "cat" and len(operands) <= 1:
            return Stream(file=command.path(operands[0])) if operands else command.stdin or Stream()
        if name == "find":
            return Stream(" ".join(paths_found_by(command.words)), name)
        return Stream(self._directory if name == "pwd" else UNKNOWN, command.program)

    def _variable(self, name: str) -> str:
        return self._directory if name == "PWD" else self._variables.get(name, UNKNOWN)

    def _braces(self, node: Node) -> list[str]:
        """The words that one `{a,b}` makes."""
        word = self._word(node)
        is_bare = any(child.text == b"{" and child.type == "word" for child in node.children)
        if is_bare and (match := re.search(r"\{([^{}]*,[^{}]*)\}", word)):
            return [word[: match.start()] + each + word[match.end() :] for each in match[1].split(",")]
        return [word]

    def _word(self, node: Node, *, is_first: bool = True) -> str:
        """A word's value. The commands that it substitutes are followed on the way."""
        kind, text = node.type, _text(node)
        if kind == "word":
            if "~" in text and is_first:
                text = re.sub(r"^([\w-]+=)?~(?=/|$)", lambda match: (match[1] or "") + self._variable("HOME"), text)
            return re.sub(r"\\(.)", r"\1", text) if "\\" in text else text
        if kind == "raw_string":
            return text[1:-1]
        if kind == "ansi_c_string":
            return re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[1]), text[2:-1])
        if kind == "string":
            return self._quoted(node)
        if kind == "concatenation":
            return "".join(self._word(child, is_first=at == 0) for at, child in enumerate(node.children))
        if kind in _EXPANSIONS and re.fullmatch(r"[\w@]+", name := text.strip("${} \t\n")):
            return self._variable(name)
        if not node.named_child_count:
            return text
        output = self.visit(node, None)
        if kind == "process_substitution" or output.program in ("curl", "wget"):
            return UNKNOWN + output.program  # see DOWNLOADS
        return output.text if kind in _SUBSTITUTIONS else UNKNOWN

    def _quoted(self, node: Node) -> str:
        """The value of a string in double quotes."""
        source = node.text or b""
        parts: list[str] = []
        at = 1  # past the opening quote

        def literal(end: int) -> str:
            text = source[at:end].decode(errors="replace")
            return re.sub(r'\\([$`"\\])', r"\1", text) if "\\" in text else text

        for child in node.named_children:
            if child.type != "string_content":
                # The grammar counts the space before an expansion as part of it.
                start = child.end_byte - node.start_byte - len((child.text or b"").lstrip())
                parts += [literal(start), self._word(child)]
                at = child.end_byte - node.start_byte
        return "".join(parts) + literal(-1)
