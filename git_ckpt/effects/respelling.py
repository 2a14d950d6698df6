"""Rewrites a line that the bash grammar rejects, such as one in fish's or zsh's own syntax."""

import re
import shlex
from collections.abc import Iterator

_MOST_DOCUMENTS = 20  # here-documents
_DOCUMENT = r"""(?ms)(?<!<)<<-?[ \t]*(\\|(['"])|)([\w.-]+)(?(2)\2)([^\n]*)\n(.*?)^\t*\3$\n?"""
_FISH_END = r"(?m)(?:^|;)\s*end\s*(?:$|[;|&>])"
_FISH_KEYWORDS = r"(?m)(^|[;|&])(?:\s*(?:and|or|not|begin|else|if|while)(?=[\s;]))+"
_FISH_HEADS = r"(?m)(^|;)\s*(?:for|switch|case|function)(?=\s)"
_FISH_QUOTED = r"""("(?:\\.|[^"\\])*"|\\.)|'((?:\\.|[^'\\])*)'"""
_ZSH_SHORT_LOOP = r"(?m)(^|[;|&])\s*for\s+\w+\s+(?:\(([^()]*)\)|in\s([^;\n]*)[;\n])(?!\s*do\b)"
_BARE_PARENTHESIS = r"""('[^']*'|"(?:\\.|[^"\\])*"|\\.|(?:^|[;|&\n$<>(])\s*\(+|\(\))|\("""


def respellings(line: str) -> Iterator[str]:
    """Other spellings of a line that hold the same commands, though they may not behave the same."""
    line = _plainer_bash(line)
    yield line
    yield _as_bash(line)
    without_zsh_ranges = re.sub(r"<\d*-\d*>", "*", line)
    yield _as_bash(re.sub(_ZSH_SHORT_LOOP, r"\1 : \2\3;", without_zsh_ranges))
    # In fish, a backslash can escape a quote inside single quotes.
    yield _as_bash(re.sub(_FISH_QUOTED, lambda match: match[1] or shlex.quote(match[2].replace("\\'", "'")), line))


def _plainer_bash(line: str) -> str:
    """Avoids valid bash that the grammar stumbles on, such as `python <<EOF 2>&1 | tail` and `echo ==`."""
    documents = line.count("<<")
    if documents <= _MOST_DOCUMENTS:
        for _ in range(documents):
            line = re.sub(_DOCUMENT, _as_here_string, line, count=1)
    return re.sub(r"(?<=\s)==+(?=[\s;]|$)", "=", line).replace("<>", ">")


def _as_here_string(document: re.Match[str]) -> str:
    delimiter_quote, rest_of_line, body = document.group(1, 4, 5)
    if delimiter_quote:
        return f"<<< {shlex.quote(body)}{rest_of_line}\n"
    escaped = re.sub(r'(\\.)|"', lambda match: match[1] or '\\"', body)
    return f'<<< "{escaped}"{rest_of_line}\n'


def _as_bash(line: str) -> str:
    """Respells fish's blocks and substitutions, and zsh's flags and qualifiers, so that the same commands are found."""
    if re.search(_FISH_END, line):
        line = re.sub(_FISH_HEADS, r"\1 :", re.sub(_FISH_KEYWORDS, r"\1 and", line))
    line = re.sub(r"\$\{\([^)]{0,20}\)", "${", line.replace("&|", "&").replace("&!", "&"))
    line = re.sub(r"""\$\{(?=["$])""", "${_:-", line)  # zsh expands the result of an expansion
    return re.sub(_BARE_PARENTHESIS, lambda match: match[1] or "$(", line)
