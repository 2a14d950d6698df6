"""Takes secrets out of a command line or prompt before it is stored. This is recognition, not proof."""

import re
from collections.abc import Sequence
from functools import cache

MASK = "***"
PRIVATE = "(not recorded)"
MOST_CHARACTERS = 16_384

# One shell word that is not masked yet. It can be read in only one way, or a failing match would try them all.
_VALUE = (
    r"""(?!\*\*\*(?:['"\s]|\Z))"""
    r"""(?P<secret>(?:'[^']*(?:'|\Z)|"(?:\\.|[^"\\])*(?:"|\\?\Z)|\\.|[^\s;&|<>()'"\\])+)"""
)
_SECRET_WORD = r"(?:pass(?:w(?:or)?d|phrase)?|pwd|secret|token|credentials?|auth|(?:api|access|private|secret)[-_]?key)"
_SAME_COMMAND = r"\b[^;&|\n]{0,400}?\s"

# Each pattern's group `secret` is masked; with no such group, the whole match. The first field is a
# quick test on the lowercase text, so that an ordinary line compiles and runs none of them.
_RULES = (
    ("private key", r"-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*PRIVATE KEY-----|\Z)"),
    ("://", r"://[^/\s:@]*:(?P<secret>[^\s/]+)@"),
    ("://", r"https?://(?P<secret>[^/\s:@]{16,})@"),
    ("hooks", r"(?:hooks\.slack\.com/services|discord(?:app)?\.com/api/webhooks)/(?P<secret>[\w/-]+)"),
    ("=", rf"(?i)[?&][\w.-]{{0,40}}(?:{_SECRET_WORD}|key|sig|signature)=(?P<secret>[^\s&'\"]+)"),
    ("bearer", r"(?i)\bbearer\s+(?P<secret>[^\s'\"]{4,})"),
    (":", rf"(?i)(?:authorization|cookie|-{_SECRET_WORD}|-key|apikey)\s*:[ \t]*(?P<secret>[^'\"\n]+)"),
    (":", rf"(?i){_SECRET_WORD}\\?['\"]\s*:\s*\\?['\"](?P<secret>(?:\\.|[^'\"\\])*)"),
    (":", rf"(?i)\b(?!auth: ){_SECRET_WORD}:[ \t]*{_VALUE}"),
    # An assignment that is quoted whole, unless it begins the script of a `sh -c`.
    (
        "=",
        r"""(?<![^\s=])(?<!-c )(?<!-[a-z]c )(?P<quote>['"])"""
        rf"(?:[A-Z_][A-Z0-9_]*|(?i:[\w.-]{{0,30}}{_SECRET_WORD}))=(?P<secret>(?:\\.|(?!(?P=quote))[^\\])+)",
    ),
    # Any variable's value, since names say little: DATABASE_URL and STRIPE_SK hold secrets too.
    ("=", rf"(?:(?<![\w./?-])|(?<=\s-e))[A-Z_][A-Z0-9_]*\+?={_VALUE}"),
    ("=", rf"(?i)(?:{_SECRET_WORD}|[-_.]key)[\w.-]{{0,20}}(?<!author)[ \t]?=(?!=)[ \t]?{_VALUE}"),
    ("-", rf"(?i)(?<!\S)--?(?:[\w-]{{0,30}}[-_])?(?:{_SECRET_WORD}|key|bearer)(?:[= ]|\t)[ \t]*(?!-){_VALUE}"),
    (
        " -",
        rf"\b(?:curl|wget|http){_SAME_COMMAND}(?:-[a-zA-Z]*[uUa]|--(?:proxy-)?user)[= ]?\s*"
        r"['\"]?[^\s:]*:(?!//)(?P<secret>[^\s'\"]+)",
    ),
    (" -p", rf"\b(?:mysql\w*|mariadb[\w-]*|7z\w?){_SAME_COMMAND}-p{_VALUE}"),
    (" -p", rf"\b(?:sshpass|login|mongo\w*){_SAME_COMMAND}-p\s*{_VALUE}"),
    (" -p", rf"\b(?:zip|unzip|sqlcmd){_SAME_COMMAND}-P\s*{_VALUE}"),
    ("-cli", rf"\b(?:redis|valkey)-cli{_SAME_COMMAND}-a\s*{_VALUE}"),
    (
        "set ",
        rf"(?i)\bset\s+(?:-\w+\s+){{0,4}}\S{{0,80}}(?:{_SECRET_WORD}|_key|_url)\w{{0,20}}\s+(?:(?:--body|-b)\s+)?{_VALUE}",
    ),
    ("set -", rf"\bset +-\w{{0,4}}x\w{{0,4}} +\w+ +{_VALUE}"),
    ("secret set", rf"\bsecret set{_SAME_COMMAND}(?:--body|-b)[= ]\s*{_VALUE}"),
    ("'", r"(?i)\b(?:password|identified by)\s+'(?P<secret>[^']+)'"),
    ("|", rf"\b(?:echo|printf)\s+(?:-n\s+)?{_VALUE}\s*\|[^;&|\n]{{0,400}}(?:-stdin|sudo -S|--with-token|chpasswd)"),
    ("_", r"\b(?:gh[pousr]|github_pat|npm|hf|nfp|[sr]k_(?:live|test)|whsec|dop_v1|shpat)_\w{16,}"),
    ("-", r"\b(?:sk|glpat|xox[abeprs]|xapp|pypi|pul)-[\w-]{16,}"),
    ("ia", r"\bA[KS]IA[0-9A-Z]{16}\b"),
    ("aiza", r"\bAIza[\w-]{30,}"),
    ("eyj", r"(?<![\w-])eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*"),
)


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.DOTALL)


def _masked(match: re.Match[str]) -> str:
    if "secret" not in match.re.groupindex or match["secret"] is None:
        return MASK
    start, end = (offset - match.start() for offset in match.span("secret"))
    return match[0][:start] + MASK + match[0][end:]


def redact(text: str, own_patterns: Sequence[str] = ()) -> str:
    """Masks what looks secret, and cuts what is very long."""
    # The margin lets a secret that straddles the cut be recognised whole.
    kept = text[: 2 * MOST_CHARACTERS]
    lowered = kept.lower()
    for pattern in (*own_patterns, *(pattern for sign, pattern in _RULES if sign in lowered)):
        kept = _compiled(pattern).sub(lambda match: _masked(match) if match[0] else "", kept)
    return kept if len(text) <= MOST_CHARACTERS else kept[:MOST_CHARACTERS] + " (cut)"


def redact_words(words: Sequence[str], own_patterns: Sequence[str] = ()) -> str:
    """A program's arguments as a line. One may be a script, whose own quotes the line's would disguise."""
    import shlex

    quoted = (word if shlex.quote(word) == word else shlex.quote(redact(word, own_patterns)) for word in words)
    return redact(" ".join(quoted), own_patterns)


def redact_line(line: str, own_patterns: Sequence[str] = ()) -> str:
    """As in shells, a line that was typed after a space is not recorded at all."""
    return PRIVATE if not line[:1].strip() else redact(line.rstrip("\n"), own_patterns)
