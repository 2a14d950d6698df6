"""The manuals keep in step with the parser, the settings and each other."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from git_ckpt.cli.commands import COMMANDS
from git_ckpt.settings import SETTINGS

ROOT = Path(__file__).parent.parent


def test_the_generated_parts_are_up_to_date():
    done = subprocess.run([sys.executable, ROOT / "man/generate.py", "--check"], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_every_command_is_described():
    blocks = re.findall(r"<!-- usage: (.*) -->", (ROOT / "docs/commands.md").read_text())
    assert sorted(" ".join(blocks).split()) == sorted(COMMANDS)


def test_every_setting_is_described():
    described = re.findall(r"^\| `([\w.]+)` \|", (ROOT / "docs/configuration.md").read_text(), re.MULTILINE)
    assert sorted(described) == sorted(SETTINGS)


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\(([^):#]+)[)#]", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme] == []


@pytest.mark.parametrize("page", sorted(ROOT.glob("man/*.[157]")), ids=lambda page: page.name)
def test_man_renders_it_without_a_warning(needs, page):
    done = subprocess.run([needs("man"), "--warnings", "-l", page], capture_output=True, text=True)
    assert done.stderr == ""
    assert done.stdout.startswith(f"{page.stem.upper()}({page.suffix[1:]})")
