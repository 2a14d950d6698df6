"""Matches git's pathspecs and wildcards ourselves, because a checkpoint holds paths that git does not know."""

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from git_ckpt import paths
from git_ckpt.errors import CkptError, UsageError

_MAGIC = {"top", "exclude", "literal", "glob", "icase"}
_SHORT_MAGIC = {"/": "top", "!": "exclude", "^": "exclude"}

_TOKEN = rb"\*+/?|\[[!^]?\]?(?:\[:[a-z]+:\]|\\.|[^\]\\])*\]|\\.|."
_MEMBER = rb"\[:([a-z]+):\]|(\\.|.)(?:-(\\.|.))?"
_NOTHING = b"(?!)"
CHARACTER_CLASSES = {
    b"alnum": rb"0-9A-Za-z",
    b"alpha": rb"A-Za-z",
    b"blank": rb" \t",
    b"cntrl": rb"\x00-\x1f\x7f",
    b"digit": rb"0-9",
    b"graph": rb"!-~",
    b"lower": rb"a-z",
    b"print": rb" -~",
    b"punct": rb"!-/:-@\[-`{-~",
    b"space": rb" \t\n\r",
    b"upper": rb"A-Z",
    b"xdigit": rb"0-9A-Fa-f",
}


class Spec(NamedTuple):
    text: str
    path: bytes  # from the workspace's root, wildcards and all
    prefix: bytes  # everything that it matches begins with this
    regex: re.Pattern[bytes]
    excludes: bool
    composes: bool  # `regex` is for paths in Unicode's composed form

    def matches(self, path: bytes) -> bool:
        return self.regex.match(paths.composed(path) if self.composes else path) is not None


class Pathspec:
    """Matches what a wildcard matches, and a named path with all below it. With no specs it matches everything.

    One spec names either paths in the workspace or, where that is allowed, paths `beyond` it. With `composes`, it
    names them in any Unicode normalisation.
    """

    def __init__(
        self, specs: Sequence[str], root: str, directory: str, *, beyond: bool = False, composes: bool = False
    ) -> None:
        parsed = [_parse(spec, root, directory, beyond, composes) for spec in specs]
        if parsed and all(spec.excludes for spec in parsed):
            parsed.append(_parse(".", root, directory, False, composes))
        self.included = [spec for spec in parsed if not spec.excludes]
        self._excluded = [spec for spec in parsed if spec.excludes]

    def __bool__(self) -> bool:
        return bool(self.included or self._excluded)

    def matches(self, path: bytes) -> bool:
        if self.included and not any(spec.matches(path) for spec in self.included):
            return False
        return not any(spec.matches(path) for spec in self._excluded)

    def may_match_below(self, directory: bytes) -> bool:
        inside = directory.removesuffix(b"/") + b"/"
        return not self.included or any(
            inside.startswith(spec.prefix) or spec.prefix.startswith(inside) for spec in self.included
        )


def _parse(text: str, root: str, directory: str, beyond: bool, composes: bool) -> Spec:
    if not text:
        raise UsageError("an empty string is not a pathspec", "'.' matches everything here")
    magic, rest = set(), text
    if os.environ.get("GIT_LITERAL_PATHSPECS", "0") not in ("0", "false", ""):
        magic = {"literal"}
    elif long := re.match(r":\(([^)]*)\)", text):
        magic, rest = set(filter(None, long[1].split(","))), text[long.end() :]
    elif short := re.match(r":([/!^]*):?", text):
        magic, rest = {_SHORT_MAGIC[sign] for sign in short[1]}, text[short.end() :]
    if unknown := magic - _MAGIC:
        raise UsageError(f"pathspec magic '{min(unknown)}' is not supported in '{text}'")

    path = given = locate(rest, root, root if "top" in magic else directory, beyond=beyond)
    is_inside = not os.path.isabs(path)
    # The current directory is never a pattern, even if it is called `[id]`.
    here = b"" if "top" in magic else os.fsencode(_relative(directory, root) or "")
    if composes:
        path, here = paths.composed(path), paths.composed(here)
    prefix, pattern = path, re.escape(path) + rb"(?:/|\Z)" if path else b""
    shared = len(os.path.commonpath([here, path])) if is_inside else 0
    if "literal" not in magic and (wildcard := re.compile(rb"[*?\[\\]").search(path, shared)):
        prefix = path[: wildcard.start()]
        start = prefix.rfind(b"/") + 1
        tail = translate(path[start:] + (b"/" if rest.endswith("/") else b""), crosses_slashes="glob" not in magic)
        pattern += rb"|%s%s\Z" % (re.escape(path[:start]), tail)
    if is_inside:
        pattern = b"(?!/)(?:%s)" % pattern
    regex = re.compile(pattern, re.DOTALL | (re.IGNORECASE if "icase" in magic else 0))
    if composes:  # spellings part at the first character that is not ASCII
        prefix = re.split(rb"[\x80-\xff]", prefix)[0]
    return Spec(text, given, b"" if "icase" in magic else prefix, regex, "exclude" in magic, composes)


def locate(name: str, root: str, directory: str, *, beyond: bool) -> bytes:
    """The path from the root for a name that is no pattern. If it is `beyond` the workspace, it is absolute."""
    place = os.path.normpath(os.path.join(directory, name))
    if (relative := _relative(place, root)) is not None:
        return os.fsencode(relative)
    if not beyond:
        raise CkptError(f"'{name}' is outside the workspace at '{root}'")
    parent, last = os.path.split(place)
    return os.fsencode(os.path.join(os.path.realpath(parent), last))


def _relative(path: str, root: str) -> str | None:
    """A path relative to the root, even if it gets there through a symlink. None if it is outside."""
    encoded = os.fsencode(path)
    for top in [*reversed([*paths.ancestors(encoded)]), encoded]:
        if os.path.realpath(top) == os.fsencode(root):
            return os.fsdecode(encoded[len(top) :].lstrip(b"/"))
    return None


def translate(pattern: bytes, *, crosses_slashes: bool) -> bytes:
    """A wildcard pattern as a regular expression, to be compiled with DOTALL.

    Unless `crosses_slashes`, only a `**` that is a whole name matches a slash.
    """
    one = b"." if crosses_slashes else b"[^/]"

    def convert(token: re.Match[bytes]) -> bytes:
        text = token[0]
        if text.startswith(b"*"):
            slash = text.lstrip(b"*")
            is_whole_name = pattern[token.start() - 1 : token.start()] in (b"", b"/") and (
                slash or token.end() == len(pattern)
            )
            if text.startswith(b"**") and is_whole_name and not crosses_slashes:
                return b"(?:.*/)?" if slash else b".*"
            return one + b"*" + slash
        if text.startswith(b"["):
            return _bracket(text[1:-1]) + one
        if text == b"?":
            return one
        return _NOTHING if text == b"\\" else re.escape(text[-1:])  # a final backslash escapes nothing

    return re.sub(_TOKEN, convert, pattern, flags=re.DOTALL)


def _bracket(inside: bytes) -> bytes:
    """A lookahead for one byte of a set. As in git, a malformed set matches nothing."""
    is_negated, members = inside.startswith((b"!", b"^")), b""
    for name, first, last in re.findall(_MEMBER, inside[is_negated:], re.DOTALL):
        if name and name not in CHARACTER_CLASSES:
            return _NOTHING
        members += CHARACTER_CLASSES[name] if name else b"\\x%02x-\\x%02x" % (first[-1], max(first[-1:], last[-1:])[0])
    return b"(?%s[%s])" % (b"!" if is_negated else b"=", members) if members else _NOTHING
