"""Brings the manuals up to date: `python man/generate.py`, or with `--check` only says whether they are.

Each command's usage and options in docs/reference/commands.md come from the parser. The pages in man/ come from docs/.
A link in one of those pages must lead to another, since an installation has no other docs. Links to the rest belong in
a last section called "See also", which the man page leaves out.
"""

import argparse
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

from git_ckpt.cli.main import parser_for
from git_ckpt.cli.parser import Parser

ROOT = Path(__file__).resolve().parent.parent
DOCS = ROOT / "docs"
PAGES = {
    "git-ckpt.1": ("reference/commands.md", "checkpoints of the whole workspace"),
    "git-ckpt-config.5": ("reference/configuration.md", "the settings of git ckpt"),
    "git-ckpt-formats.5": ("internals/formats.md", "what git ckpt stores, and how"),
    "git-ckpt-effects.7": ("reference/effects.md", "what no restore takes back, the gate, and trust"),
    "git-ckpt-glossary.7": ("reference/glossary.md", "the terms that git ckpt uses"),
    "git-ckpt-interface.7": ("reference/interface.md", "the refs and JSON that scripts can rely on"),
    "git-ckpt-restore.7": ("reference/restore.md", "what restore and undo do"),
    "git-ckpt-scope.7": ("reference/scope.md", "what a checkpoint covers"),
}
_EVERYWHERE = {"help", "json", "quiet"}


def _synopsis(parser: Parser) -> Iterator[tuple[list[str], list[str]]]:
    """The usage lines and option lines of a command, or of each of its subcommands."""
    if parser.subcommands:
        for subparser in parser.subcommands.values():
            yield from _synopsis(subparser)
        return
    usage = re.sub(r" \[(-h|--json|-q)\]", "", " ".join(parser.format_usage().split()[1:]))
    options = [
        f"- `{', '.join(action.option_strings)}{'' if action.nargs == 0 else f' {action.metavar}'}`: {action.help}"
        for action in parser.arguments
        if action.option_strings and action.dest not in _EVERYWHERE and action.help != argparse.SUPPRESS
    ]
    yield re.split(r" (?=git ckpt )", usage), options


def with_options(markdown: str) -> str:
    def block(match: re.Match[str]) -> str:
        parts = [part for command in match[1].split() for part in _synopsis(parser_for(command))]
        usage = "".join(f"{line}\n" for lines, _ in parts for line in lines)
        options = "".join(dict.fromkeys(f"{line}\n" for _, lines in parts for line in lines))
        return f"<!-- usage: {match[1]} -->\n```\n{usage}```\n{options and chr(10)}{options}<!-- end -->"

    return re.sub(r"<!-- usage: ([a-z ]+) -->.*?<!-- end -->", block, markdown, flags=re.DOTALL)


def _escaped(text: str) -> str:
    text = text.replace("\\", r"\e").replace("-", r"\-").replace("'", r"\(aq").replace("`", r"\(ga")
    text = text.replace("^", r"\(ha").replace("~", r"\(ti").replace('"', r"\(dq")
    return "".join(each if each.isascii() else rf"\[u{ord(each):04X}]" for each in text)


def _inline(nodes: Sequence[SyntaxTreeNode]) -> str:
    def render(node: SyntaxTreeNode) -> str:
        if node.type in ("code_inline", "strong"):
            return rf"\fB{_inline(node.children) if node.children else _escaped(node.content)}\fR"
        if node.type == "em":
            return rf"\fI{_inline(node.children)}\fR"
        if node.type == "softbreak":
            return " "
        return _inline(node.children) if node.children else _escaped(node.content)

    return "".join(map(render, nodes))


def _blocks(nodes: Sequence[SyntaxTreeNode]) -> Iterator[str]:
    for node in nodes:
        if node.type == "heading":
            if node.tag == "h3":
                yield f'.SS "{_inline(node.children)}"'
            else:
                title = "Description" if node.tag == "h1" else node.children[0].content.replace("`", "")
                yield f'.SH "{_escaped(title.upper())}"'
        elif node.type == "paragraph":
            yield from (".PP", rf"\&{_inline(node.children)}")
        elif node.type == "fence":
            yield from (
                ".PP",
                ".RS 4",
                ".nf",
                *(rf"\&{_escaped(line)}" for line in node.content.splitlines()),
                ".fi",
                ".RE",
            )
        elif node.type in ("bullet_list", "ordered_list"):
            for number, item in enumerate(node.children, 1):
                yield r".IP \(bu 2" if node.type == "bullet_list" else f".IP {number}. 4"
                yield from list(_blocks(item.children))[1:]
        elif node.type == "table":  # as a list, which reads better than a table in 80 columns
            head, *rows = (
                [_inline(cell.children) for cell in row.children] for part in node.children for row in part.children
            )
            for first, *rest in rows:
                cells = [
                    f"{title}: {cell}" if title and len(rest) > 1 else cell
                    for title, cell in zip(head[1:], rest, strict=True)
                    if cell
                ]
                yield from (".TP", rf"\&{first}", "\n.br\n".join(rf"\&{cell}" for cell in cells))


def _with_man_references(markdown: str, source: Path) -> str:
    """Replaces each link by the name of the man page that it leads to."""
    page_of = {DOCS / path: page for page, (path, _) in PAGES.items()}

    def reference(link: re.Match[str]) -> str:
        text, file = link[1], link[2].partition("#")[0]
        if not file:
            return text
        if not (page := page_of.get((source.parent / file).resolve())):
            raise SystemExit(f"{source.name} links to {file}, which is no man page: move the link under 'See also'")
        name = f"**{page[:-2]}**({page[-1]})"
        return name if text[0].isupper() else f"{text} (see {name})"  # a capital marks the page's own title

    return re.sub(r"\[([^][]+)\]\(([^)]+)\)", reference, markdown)


def roff(page: str, summary: str, markdown: str) -> str:
    name, section = page.split(".")
    markdown = _with_man_references(markdown.partition("\n## See also\n")[0], DOCS / PAGES[page][0])
    tree = SyntaxTreeNode(MarkdownIt().enable("table").parse(markdown))
    others = ", ".join(rf"\fB{_escaped(each[:-2])}\fR({each[-1]})" for each in (*PAGES, "git.1") if each != page)
    lines = [
        rf".\" Made from docs/{PAGES[page][0]} by man/generate.py.",
        f'.TH {name.upper()} {section} "" "git ckpt" "Git Manual"',
        *(".nh", ".ad l", ".SH NAME", rf"{_escaped(name)} \- {summary}"),
        *_blocks(tree.children),
        *('.SH "SEE ALSO"', others),
    ]
    return "\n".join(lines) + "\n"


def main(*, check: bool) -> int:
    commands = DOCS / "reference/commands.md"
    wanted = {commands: with_options(commands.read_text("utf-8"))}
    for page, (source, summary) in PAGES.items():
        path = DOCS / source
        wanted[ROOT / "man" / page] = roff(page, summary, wanted.get(path) or path.read_text("utf-8"))
    stale = [path for path, text in wanted.items() if not path.exists() or path.read_text("utf-8") != text]
    for path in stale:
        print(f"{path.relative_to(ROOT)} is out of date: run man/generate.py" if check else f"writing {path.name}")
        if not check:
            path.write_text(wanted[path], "utf-8")
    return int(check and bool(stale))


if __name__ == "__main__":
    sys.exit(main(check="--check" in sys.argv))
