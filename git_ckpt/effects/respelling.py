"""Other spellings of a line that the grammar rejects, which hold the same commands."""

import re
import shlex
from collections.abc import Iterator

_MOST_DOCUMENTS = 20
_DOCUMENT = r"""(?ms)(?<!<)<<-?[ \t]*(\\|(['"])|)([\w.-]+)(?(2)\2)([^\n]*)\n(.*?)^\t*\3$\n?"""
_FISH_END = r"(?m)(?:^|;)\s*end\s*(?:$|[;|&>])"
_FISH_KEYWORDS = r"(?m)(^|[;|&])(?:\s*(?:and|or|not|begin|else|if|while)(?=[\s;]))+"
_FISH_HEADS = r"(?m)(^|;)\s*(?:for|switch|case|function)(?=\s)"
_FISH_QUOTED = r"""("(?:\\.|[^"\\])*"|\\.)|'((?:\\.|[^'\\])*)'"""
_ZSH_SHORT_LOOP = r"(?m)(^|[;|&])\s*for\s+\w+\s+(?:\(([^()]*)\)|in\s([^;\n]*)[;\n])(?!\s*do\b)"
_BARE_PARENTHESIS = r"""('[^']*'|"(?:\\.|[^"\\])*"|\\.|(?:^|[;|&\n$<>(])\s*\(+|\(\))|\("""


def respellings(line: str) -> Iterator[str]:
    yield (line := _plainer(line))
    yield _as_bash(line)
    yield _as_bash(re.sub(_ZSH_SHORT_LOOP, r"\1 : \2\3;", re.sub(r"<\d*-\d*>", "*", line)))
    yield _as_bash(re.sub(_FISH_QUOTED, lambda match: match[1] or shlex.quote(match[2].replace("\\'", "'")), line))


def _plainer(line: str) -> str:
    """Valid bash that the grammar stumbles on, such as `python <<EOF 2>&1 | tail` and `echo ==`."""

    def here_string(match: re.Match[str]) -> str:
        body = shlex.quote(match[5]) if match[1] else '"' + re.sub(r'(\\.)|"', lambda m: m[1] or '\\"', match[5]) + '"'
        return f"<<< {body}{match[4]}\n"

    if line.count("<<") <= _MOST_DOCUMENTS:
        for _ in range(line.count("<<")):
            line = re.sub(_DOCUMENT, here_string, line, count=1)
    return re.sub(r"(?<=\s)==+(?=[\s;]|$)", "=", line).replace("<>", ">")


def _as_bash(line: str) -> str:
    """Respells fish's blocks and substitutions, and zsh's flags and qualifiers, so that the same commands are found."""
    if re.search(_FISH_END, line):
        line = re.sub(_FISH_HEADS, r"\1 :", re.sub(_FISH_KEYWORDS, r"\1 and", line))
    line = re.sub(r"\$\{\([^)]{0,20}\)", "${", line.replace("&|", "&").replace("&!", "&"))
    line = re.sub(r"""\$\{(?=["$])""", "${_:-", line)  # zsh expands the result of an expansion
    return re.sub(_BARE_PARENTHESIS, lambda match: match[1] or "$(", line)
