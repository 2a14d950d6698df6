"""git's wildcards as regular expressions, for pathspecs and for the patterns in our settings."""

import re

_TOKEN = rb"\*+/?|\[[!^]?\]?(?:\[:[a-z]+:\]|\\.|[^\]\\])*\]|\\.|."
_MEMBER = rb"\[:([a-z]+):\]|(\\.|.)(?:-(\\.|.))?"
_NOTHING = b"(?!)"
_CLASSES = {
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


def translate(pattern: bytes, *, crosses_slashes: bool) -> bytes:
    """Compile the result with DOTALL. Unless `crosses_slashes`, only a `**` that is a whole name matches a slash."""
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
        return one if text == b"?" else _NOTHING if text == b"\\" else re.escape(text[-1:])

    return re.sub(_TOKEN, convert, pattern, flags=re.DOTALL)


def _bracket(inside: bytes) -> bytes:
    """A lookahead for one byte of a set. As in git, a malformed set matches nothing."""
    is_negated, members = inside.startswith((b"!", b"^")), b""
    for name, first, last in re.findall(_MEMBER, inside[is_negated:], re.DOTALL):
        if name and name not in _CLASSES:
            return _NOTHING
        members += _CLASSES[name] if name else b"\\x%02x-\\x%02x" % (first[-1], max(first[-1:], last[-1:])[0])
    return b"(?%s[%s])" % (b"!" if is_negated else b"=", members) if members else _NOTHING
