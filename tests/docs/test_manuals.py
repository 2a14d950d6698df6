"""The docs and man pages keep in step with the parser, the settings and each other."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import tomli
from markdown_it import MarkdownIt

from git_ckpt.cli.commands import COMMANDS
from git_ckpt.config.settings import SETTINGS

ROOT = next(each for each in Path(__file__).resolve().parents if (each / "pyproject.toml").exists())
DOCS = sorted(ROOT.glob("docs/**/*.md"))
MAN_PAGES = sorted(ROOT.glob("man/*.[157]"))
COMMAND_REFERENCE = (ROOT / "docs/reference/commands.md").read_text()
CONFIGURATION = (ROOT / "docs/reference/configuration.md").read_text()


def links(page):
    """Each link or image in a page that stays in the repository, as a file and an anchor."""
    for block in MarkdownIt().enable("table").parse(page.read_text()):
        for token in block.children or ():
            target = token.attrGet("href") or token.attrGet("src")
            if target and "://" not in target:
                file, _, anchor = target.partition("#")
                yield (page.parent / file).resolve() if file else page, anchor


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def described_settings():
    """Each setting's default, and what an untrusted file can do with it."""
    rows = re.findall(
        r"^\| `([\w.]+)` \| (.*?) \| (obeyed|only stricter|only higher|limited|ignored) \|", CONFIGURATION, re.MULTILINE
    )
    assert len({key for key, _, _ in rows}) == len(rows)
    return {key: (default, untrusted) for key, default, untrusted in rows}


def test_the_generated_parts_are_up_to_date():
    done = subprocess.run([sys.executable, ROOT / "man/generate.py", "--check"], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_every_command_is_described():
    blocks = re.findall(r"<!-- usage: (.*) -->", COMMAND_REFERENCE)
    assert sorted(" ".join(blocks).split()) == sorted(COMMANDS)


def test_every_option_with_a_value_and_every_optional_argument_has_its_default_stated():
    for section in COMMAND_REFERENCE.split("\n### ")[1:]:
        usage, _, prose = section.partition("<!-- end -->")
        options = re.findall(r"^- `(?:-\w, )?(--[\w-]+) [A-Z]+`: (.*)", usage, re.MULTILINE)
        needed = {option for option, help in options if "by default" not in help}
        needed |= set(re.findall(r"\[([A-Z]+)[] ]", usage))
        stated = prose.partition("\nDefaults: ")[2].partition("\n\n")[0]
        assert {name for name in needed if f"`{name}`" not in stated} == set(), section.splitlines()[0]


def test_every_setting_is_described():
    assert sorted(described_settings()) == sorted(SETTINGS)


def test_each_setting_has_the_default_and_the_need_for_trust_that_is_described():
    for key, (default, untrusted) in described_settings().items():
        setting = SETTINGS[key]
        if default == "none":
            assert not setting.default, key
        else:
            assert setting.check(tomli.loads(f"value = {default.strip('`')}")["value"]) == setting.default, key
        assert setting.needs_trust == (untrusted in ("only stricter", "ignored")), key


def test_links_lead_to_a_file_and_a_heading():
    for page in [ROOT / "README.md", *DOCS]:
        for file, anchor in links(page):
            assert file.exists(), f"{page.name} links to {file}"
            assert not anchor or anchor in anchors(file), f"{page.name} links to {file.name}#{anchor}"


def test_the_readme_lists_every_page():
    assert set(DOCS) - {file for file, _ in links(ROOT / "README.md")} == set()


@pytest.mark.parametrize("page", MAN_PAGES, ids=lambda page: page.name)
def test_man_renders_it_without_a_warning(needs, page):
    done = subprocess.run([needs("man"), "--warnings", "-l", page], capture_output=True, text=True)
    assert done.stderr == ""
    assert done.stdout.startswith(f"{page.stem.upper()}({page.suffix[1:]})")


@pytest.mark.parametrize("page", MAN_PAGES, ids=lambda page: page.name)
def test_a_man_page_points_only_at_man_pages_that_are_installed(page):
    _comment, _, text = page.read_text().replace("\\-", "-").partition("\n")
    named = {f"{name}.{section}" for name, section in re.findall(r"\\fB(git-ckpt[\w-]*)\\fR\((\d)\)", text)}
    assert named | {page.name} == {each.name for each in MAN_PAGES}
    assert re.findall(r"\S*(?:\.md\b|docs/)\S*", text) == []


def test_a_link_from_a_man_page_to_a_guide_is_refused(tmp_path):
    for directory in ("docs", "man"):
        shutil.copytree(ROOT / directory, tmp_path / directory)
    (tmp_path / "docs/reference/scope.md").write_text("# Scope\n\nSee [tasks](../guides/tasks.md).\n")
    done = subprocess.run([sys.executable, tmp_path / "man/generate.py"], capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.startswith("scope.md links to ../guides/tasks.md, which is no man page")


def test_the_map_names_every_package_and_only_files_that_exist():
    named = set(re.findall(r"`([\w/]+(?:/|\.py|\.c|\.bash))`", (ROOT / "docs/internals/architecture.md").read_text()))
    assert [name for name in named if not (ROOT / "git_ckpt" / name).exists() and not (ROOT / name).exists()] == []
    assert {f"{each.parent.name}/" for each in ROOT.glob("git_ckpt/*/__init__.py")} - named == set()
