"""Takes secrets out of a command line or prompt before it is stored. This is recognition, not proof."""

import re
from collections.abc import Sequence
from functools import cache

MASK = "***"
PRIVATE = "(not recorded)"
MOST_CHARACTERS = 16_384
_CUT = " (cut)"

# One shell word that is not masked yet. It can be read in only one way, or a failing match would try them all.
_VALUE = (
    r"""(?!\*\*\*(?:['"\s]|\Z))"""
    r"""(?P<secret>(?:'[^']*(?:'|\Z)|"(?:\\.|[^"\\])*(?:"|\\?\Z)|\\.|[^\s;&|<>()'"\\])+)"""
)
_SECRET_WORD = (
    r"(?:pass(?:w(?:or)?d|phrase)?|pwd|secret|token|credentials?|auth(?!or(?!i[sz]))"
    r"|(?:api|access|private|secret)[-_]?key)"
)
_SAME_COMMAND = r"\b[^;&|\n]{0,400}?\s"

# A variable's name that suggests a secret. The short words count only between underscores.
_SECRET_NAME = (
    rf"(?i){_SECRET_WORD}|keys?(?![a-z])|(?<![a-z])"
    r"(?:sk|pw|pat|pin|otp|jwt|dsn|salt|seed_phrase|mnemonic|creds?|cookie|session|signature|private|webhook|license)"
    r"(?![a-z])"
)
_LOGIN = r"://[^/\s@]{0,400}@|:[^/\s:@]{1,400}@"  # in a URL or a connection string
# Where a digit meets a letter, or a capital follows a small letter. Random text has many of these, and words have few.
_CHANGE_OF_CLASS = r"\d(?=[A-Za-z])|[A-Za-z](?=\d)|[a-z](?=[A-Z])"

# Each rule is a sign and a pattern. The pattern runs only if the lowercase text holds the sign, so an ordinary line
# compiles few of them. Its group `secret` is masked, or else the whole match. With a group `variable`, the match is
# an assignment, which is masked only if the name or the value looks secret.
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
        rf"(?:(?P<variable>[A-Z_][A-Z0-9_]*)|(?i:[\w.-]{{0,30}}{_SECRET_WORD}))="
        r"(?P<secret>(?:\\.|(?!(?P=quote))[^\\])+)",
    ),
    ("=", rf"(?:(?<![\w./?-])|(?<=\s-e))(?P<variable>[A-Z_][A-Z0-9_]*)\+?={_VALUE}"),
    ("=", rf"(?i)(?:{_SECRET_WORD}|[-_.]key)[\w.-]{{0,20}}[ \t]?=(?!=)[ \t]?{_VALUE}"),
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
    ("set -", rf"\bset +-\w{{0,4}}x\w{{0,4}} +(?P<variable>\w+) +{_VALUE}"),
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


def _looks_random(value: str) -> bool:
    """Whether some part of a value is more like a key or a password than like a word, a version or a path."""
    changes = _compiled(_CHANGE_OF_CLASS).findall
    for run in _compiled(r"[A-Za-z0-9]{8,}").findall(value):
        has_digit_inside = _compiled(r"\d[A-Za-z]").search(run) is not None
        if has_digit_inside or len(run) >= 20 or (len(run) >= 12 and not run.isalpha()):
            return True
    return any(len(changes(word)) >= 5 for word in value.split())


def _is_secret_assignment(name: str, value: str) -> bool:
    inner_names = _compiled(r"\b\w+(?==)").findall(value)  # as in FLAGS="-e KEY=..."
    has_secret_name = any(_compiled(_SECRET_NAME).search(each) for each in (name, *inner_names))
    return has_secret_name or _compiled(_LOGIN).search(value) is not None or _looks_random(value)


def _masked(match: re.Match[str]) -> str:
    """What replaces a match."""
    if not match[0]:
        return ""
    if match.groupdict().get("secret") is None:
        return MASK
    start, end = (offset - match.start() for offset in match.span("secret"))
    return match[0][:start] + MASK + match[0][end:]


def _masked_if_secret(match: re.Match[str]) -> str:
    variable = match.groupdict().get("variable")
    if variable and not _is_secret_assignment(variable, match["secret"]):
        return match[0]
    return _masked(match)


def redact(text: str, own_patterns: Sequence[str] = ()) -> str:
    """Masks what looks secret, and cuts what is very long."""
    # The margin lets a secret that straddles the cut be recognised whole.
    kept = text[: 2 * MOST_CHARACTERS]
    lowered = kept.lower()
    for pattern in own_patterns:
        kept = _compiled(pattern).sub(_masked, kept)
    for sign, pattern in _RULES:
        if sign in lowered:
            kept = _compiled(pattern).sub(_masked_if_secret, kept)
    return kept if len(text) <= MOST_CHARACTERS else kept[:MOST_CHARACTERS] + _CUT


def redact_words(words: Sequence[str], own_patterns: Sequence[str] = ()) -> str:
    """A program's arguments as one line. Each is masked before it is quoted too, since it may be a script."""
    import shlex

    quoted = (word if shlex.quote(word) == word else shlex.quote(redact(word, own_patterns)) for word in words)
    return redact(" ".join(quoted), own_patterns)


def redact_line(line: str, own_patterns: Sequence[str] = ()) -> str:
    """As in shells, a line that was typed after a space is not recorded at all."""
    return PRIVATE if not line[:1].strip() else redact(line.rstrip("\n"), own_patterns)


def is_whole_line(recorded: str) -> bool:
    """Whether all the commands of a line were recorded."""
    return bool(recorded) and recorded != PRIVATE and not recorded.endswith(_CUT)
