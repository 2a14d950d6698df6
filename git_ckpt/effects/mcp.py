"""Names the effects of an agent's MCP call, by the tool's name."""

import re
from collections.abc import Iterable

from git_ckpt.config.loader import Config
from git_ckpt.config.settings import HARMLESS
from git_ckpt.effects.findings import Finding, not_replaced, own_rules
from git_ckpt.effects.patterns import matches_word
from git_ckpt.effects.rulebook import Table, built_in, listed

_MCP_CALL = Finding("mcp", "mcp-call", "calls an MCP tool that may change something")


def classify_tool(config: Config, name: str) -> list[Finding]:
    """The effects of an MCP tool, `SERVER/TOOL` or `mcp__SERVER__TOOL`. Only one that is known to read has none."""
    name = name.removeprefix("mcp__").replace("__", "/", 1)
    name = re.sub(r"(?<=[a-z])(?=[A-Z])|[-. ]", "_", name if "/" in name else f"/{name}").lower()

    def matching(tables: Iterable[Table]) -> list[Table]:
        globs = ((each.lower().replace("-", "_"), table) for table in tables for each in listed(table, "tools"))
        return [table for glob, table in globs if matches_word(glob, name)]

    own, added = own_rules(config)
    tables = matching(own.tables) or matching(not_replaced(built_in().rules.tables, own))[:1]
    findings = [Finding.of(table) for table in tables] or [_MCP_CALL]
    if any(finding.kind == HARMLESS for finding in findings):
        findings = []
    return list(dict.fromkeys(findings + [Finding.of(table) for table in matching(added.tables)]))
