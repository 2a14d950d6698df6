"""Finds the commands in a shell line, with tree-sitter-bash. Every branch counts as taken."""

import os
import re
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from importlib import import_module
from importlib.machinery import ExtensionFileLoader, PathFinder
from types import ModuleType
from typing import NamedTuple

from tree_sitter import Language, Node, Parser

from git_ckpt.effects.command import UNKNOWN, Command, Stream, find_starts, resolve
from git_ckpt.effects.respelling import respellings

_MOST_BYTES = 256 << 10
_MOST_VALUE = 1 << 16  # of a variable, which `a=$a$a` would double each time
_MOST_REMEMBERED = 4096  # characters
_MOST_VISITS = 20_000  # to nodes, which nested loops multiply
_MOST_ROUNDS = 4  # of a `for` loop
_EXPANSIONS = ("simple_expansion", "expansion")
_SUBSTITUTIONS = ("command_substitution", "process_substitution", "subshell")  # the last is fish's `(...)`
_WRITING = (">", ">>", ">|", "&>", "&>>", ">&")
_ESCAPES = {"n": "\n", "t": "\t"}


def _grammar() -> ModuleType:
    """The package's compiled module alone, if it is where we expect: the package takes 20 ms to import."""
    package = PathFinder.find_spec("tree_sitter_bash")
    spec = package and PathFinder.find_spec("tree_sitter_bash._binding", package.submodule_search_locations or [])
    if spec and isinstance(spec.loader, ExtensionFileLoader):
        module = spec.loader.create_module(spec)
        spec.loader.exec_module(module)
        return module
    return import_module("tree_sitter_bash")


@cache
def _parser() -> Parser:
    return Parser(Language(_grammar().language()))


def _parse(line: str) -> Node:
    return _parser().parse(line.encode(errors="replace")).root_node


def _text(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


class Followed(NamedTuple):
    # In order: each command, or with True the target of a redirection, as a command of that one word.
    actions: Sequence[tuple[Command, bool]]
    is_parsed: bool  # if not, what could be was followed even so
    is_cut: bool  # it was too long or too deep to follow to the end


def follow(line: str, directory: str, variables: Mapping[str, str] = {}, stdin: Stream | None = None) -> Followed:
    """What a line would do. Nothing here looks at the disk, so it can be remembered."""
    is_short = len(line) + len(stdin.text if stdin else "") <= _MOST_REMEMBERED
    return (_remembered if is_short else _follow)(line, directory, tuple(variables.items()), stdin)


def _follow(line: str, directory: str, variables: tuple[tuple[str, str], ...], stdin: Stream | None) -> Followed:
    line = line.replace("\\\n", "").replace(UNKNOWN, "${_}")
    root = _parse(line[:_MOST_BYTES])
    if root.has_error:
        root = next((each for each in map(_parse, respellings(line[:_MOST_BYTES])) if not each.has_error), root)
    shell, is_cut = _Shell(directory, dict(variables)), False
    try:
        shell.visit(root, stdin)
    except RecursionError:
        is_cut = True
    return Followed(shell.actions, not root.has_error and len(line) <= _MOST_BYTES, is_cut)


_remembered = lru_cache(512)(_follow)


class _Shell:
    """Follows a line as a shell would, keeping track of the directory and of variables."""

    def __init__(self, directory: str, variables: dict[str, str]) -> None:
        self.actions: list[tuple[Command, bool]] = []
        self._directory = directory
        self._variables = variables
        self._functions: dict[str, Node] = {}
        self._visits = 0

    def _write(self, targets: Sequence[str]) -> None:
        self.actions += ((Command([target], self._directory), True) for target in targets)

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
            return self._apart(node, stdin, more)
        if kind == "variable_assignment":
            name, value = node.child_by_field_name("name"), node.child_by_field_name("value")
            if name:
                self._variables[_text(name)] = (self._word(value) if value else "")[:_MOST_VALUE]
        elif kind == "function_definition":
            name, body = node.child_by_field_name("name"), node.child_by_field_name("body")
            if name and body:
                self._functions[_text(name)] = body
        elif kind == "for_statement":
            self._loop(node, stdin)
        else:
            return self._each(node, stdin, more)
        return Stream("")

    def _each(self, node: Node, stdin: Stream | None, more: Sequence[str]) -> Stream:
        children, output = node.named_children, Stream()
        for position, child in enumerate(children, 1):
            output = self.visit(child, stdin, more if position == len(children) else ())
            if node.type == "pipeline":
                stdin = output
        return output if len(children) == 1 or node.type in ("pipeline", "list") else Stream()

    def _apart(self, node: Node, stdin: Stream | None, more: Sequence[str]) -> Stream:
        """In a subshell, whose `cd` and assignments do not last."""
        kept = self._directory, self._variables
        self._variables = dict(self._variables)
        output = self._each(node, stdin, more)
        self._directory, self._variables = kept
        return output

    def _loop(self, node: Node, stdin: Stream | None) -> None:
        name, body = node.child_by_field_name("variable"), node.child_by_field_name("body")
        values = [self._word(value) for value in node.children_by_field_name("value")]
        for value in values[:_MOST_ROUNDS] + [UNKNOWN] * (not 0 < len(values) <= _MOST_ROUNDS):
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
        """Adds to the three lists, and returns the input that it gives."""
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
                self._each(child, None, ())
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
        search_path = self._variables.get("PATH")
        for child in node.named_children:
            child = child.children[0] if child.type == "command_name" and child.children else child
            if child.type == "variable_assignment":
                value = self._word(given) if (given := child.child_by_field_name("value")) else ""
                search_path = value if _text(child).startswith("PATH=") else search_path
            elif child.type.endswith("_redirect"):
                stdin = self._redirection(child, targets, words, []) or stdin
            elif child.type in _EXPANSIONS or child.text == b'"$@"':
                words += self._word(child).split()
            elif child.type == "concatenation" and b"," in (child.text or b""):
                words += self._braces(child)
            else:
                words.append(self._word(child))
        self._write(targets)
        while words[:1] in (["and"], ["or"], ["not"], ["builtin"]):
            del words[0]
        return self._execute(Command([*words, *more], self._directory, stdin, search_path)) if words else Stream("")

    def _execute(self, command: Command) -> Stream:
        name, *arguments = command.words
        operands = [word for word in arguments if word[:1] != "-" or word == "-"]
        if body := self._functions.pop(name, None):  # taken out meanwhile, since it may call itself
            self._variables.update((str(number), word) for number, word in enumerate(arguments, 1))
            self._variables["@"] = " ".join(arguments)
            output = self.visit(body, command.stdin)
            self._functions[name] = body
            return output
        if name in ("cd", "pushd", "popd"):
            target = "-" if name == "popd" else operands[0] if operands else self._variable("HOME")
            target = self._variable("OLDPWD") if target == "-" else target
            self._variables["OLDPWD"], self._directory = self._directory, resolve(self._directory, target)
        elif name in ("source", ".") and operands and os.path.basename(operands[0]).startswith("activate"):
            self._variables["PATH"] = os.path.dirname(command.path(operands[0]))
        self.actions.append((command, False))
        if name in ("echo", "printf"):
            return Stream(" ".join(operands).replace("\\n", "\n"), name)
        if name == "cat" and len(operands) <= 1:
            return Stream(file=command.path(operands[0])) if operands else command.stdin or Stream()
        if name == "find":
            return Stream(" ".join(find_starts(command.words)), name)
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
            return "".join(self._word(child, is_first=not at) for at, child in enumerate(node.children))
        if kind in _EXPANSIONS and (name := text.strip("${} \t\n")).replace("_", "a").replace("@", "a").isalnum():
            return self._variable(name)
        if not node.named_child_count:
            return text
        output = self.visit(node, None)
        if kind == "process_substitution" or output.program in ("curl", "wget"):
            return UNKNOWN + output.program  # lets a rule see `sh -c "$(curl ...)"`
        return output.text if kind in _SUBSTITUTIONS else UNKNOWN

    def _quoted(self, node: Node) -> str:
        source, parts, at = node.text or b"", [], 1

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
