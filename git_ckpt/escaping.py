"""Makes users' text safe to show: file names, commands and messages can hold anything."""

import os
import re

_NAMED = {"\n": "\\n", "\r": "\\r", "\t": "\\t", "\x1b": "\\e"}
# Controls, the marks that reorder or break a line, and bytes that are not text.
_UNSAFE = "[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"


def _escaped(match: re.Match[str]) -> str:
    code = ord(match[0])
    return _NAMED.get(match[0]) or (
        f"\\x{code & 0xFF:02x}" if code < 0x80 or 0xDC80 <= code <= 0xDCFF else f"\\u{code:04x}"
    )


def escape(text: str | bytes) -> str:
    """Text that cannot steer a terminal or pass for another line."""
    text = os.fsdecode(text)
    return text if text.isprintable() else re.sub(_UNSAFE, _escaped, text)
