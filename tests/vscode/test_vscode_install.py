"""`install vscode` and its check, with stand-ins for desktop editors. test_in_browser.py has the real code-server."""

import json
import os
import sys
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import pytest

from git_ckpt.doctor import editors, probe

SOURCE = Path(__file__).parents[2] / "hooks/vscode"
# It keeps what it has installed in a file beside itself, and logs the arguments of a window.
STAND_IN = f"""#!{sys.executable} -IS
import json, pathlib, sys
installed = pathlib.Path(sys.argv[0] + ".installed")
if "--list-extensions" in sys.argv:
    print("other.extension@1.0.0", installed.read_text() if installed.exists() else "", sep="\\n")
elif "--install-extension" in sys.argv:
    import zipfile
    package = zipfile.ZipFile(sys.argv[sys.argv.index("--install-extension") + 1])
    installed.write_text("{{publisher}}.{{name}}@{{version}}".format(**json.loads(package.read("extension/package.json"))))
elif "--uninstall-extension" in sys.argv:
    installed.unlink()
else:
    pathlib.Path(sys.argv[0] + ".opened").write_text(json.dumps(sys.argv[1:]))
"""


@pytest.fixture
def programs(project, tmp_path, needs, monkeypatch):
    """A PATH with no editor and no Node."""
    directory = tmp_path / "bin"
    directory.mkdir()
    for name in ("git", "git-ckpt", "rm"):
        (directory / name).symlink_to(needs(name))
    monkeypatch.setenv("PATH", str(directory))
    return directory


def having_it(directory):
    return sorted(each.stem for each in directory.rglob("*.installed"))


def findings():
    with probe.scratch() as scratch:
        return [(each.status, each.detail) for each in editors.check(scratch)]


def test_each_editor_on_the_path_gets_it_and_loses_it(project, programs, home):
    for name in ("code", "cursor", "codium"):
        project.write(programs / name, STAND_IN, 0o755)
    assert project.ckpt("install", "vscode").stdout == "Installed the extension for VS Code, Cursor, VSCodium\n"
    assert having_it(programs) == ["code", "codium", "cursor"]
    again = project.json("install", "vscode")
    assert (again["changed"], again["enabled"], os.path.isfile(again["path"])) == (False, False, True)
    assert project.json("status")["recording"]["editors"] == [{"name": "vscode", "installed": True, "last_heard": None}]

    project.write(programs / "codium.installed", "git-ckpt.git-ckpt@0.0.1")
    (programs / "cursor.installed").unlink()
    assert findings() == [
        ("ok", "the extension in VS Code is up to date, and its hook works"),
        ("problem", "the extension in VSCodium is from another installation or release"),
        ("problem", "the extension in Cursor has been removed"),
    ]
    assert project.ckpt("install", "vscode").stdout == "Installed the extension for Cursor, VSCodium\n"

    project.ckpt("uninstall", "vscode", "--program", "cursor")
    assert having_it(programs) == ["code", "codium"]
    assert [project.json("uninstall", "vscode")["changed"] for _ in range(2)] == [True, False]
    assert (having_it(programs), list(home.rglob("*.vsix"))) == ([], [])
    assert project.json("status")["recording"]["editors"] == []


def test_an_editor_that_was_named_is_remembered(project, programs, tmp_path):
    editor = project.write(tmp_path / "an app/surf", STAND_IN, 0o755)
    project.ckpt("install", "vscode", "--program", "../an app/surf")
    assert project.ckpt("install", "vscode", cwd="src").stdout == "Already installed: the extension for surf\n"
    editor.unlink()
    assert [status for status, _ in findings()] == ["note"]
    project.ckpt("uninstall", "vscode")
    assert findings() == []


def test_refusals_name_the_cause(project, programs, home):
    assert "--vsix FILE" in project.ckpt("install", "vscode", status=1).stderr
    assert "cannot run 'nothing'" in project.ckpt("install", "vscode", "--program", "nothing", status=1).stderr
    assert not (home / ".local/share").exists()
    for words in (["vim", "--vsix", "a"], ["claude", "--program", "code"], ["vscode", "--observe"]):
        project.ckpt("install", *words, status=2)

    project.write(programs / "code", "#!/bin/sh\necho 'no display' >&2; exit 1\n", 0o755)
    project.write(programs / "codium", STAND_IN, 0o755)
    complaint = project.ckpt("install", "vscode", status=1).stderr
    assert "no display" in complaint and "it worked for VSCodium" in complaint

    record = project.write(home / ".local/share/git-ckpt/vscode/editors.json", '{"format": 2}')
    assert "newer than this release" in project.ckpt("uninstall", "vscode", status=1).stderr
    assert record.read_text() == '{"format": 2}'
    record.write_text("damaged")
    project.ckpt("install", "vscode", "--program", "codium")
    assert json.loads(record.read_text()) == {"format": 1, "programs": ["codium"]}


def test_the_package_is_whole(project, programs):
    project.ckpt("install", "vscode", "--vsix", "out.vsix")
    with zipfile.ZipFile(project / "out.vsix") as package:
        manifest = json.loads(package.read("extension/package.json"))
        identity = ElementTree.fromstring(package.read("extension.vsixmanifest")).find(".//{*}Identity").attrib
        program = json.loads(package.read("extension/installation.json"))["program"]
        names = {name.removeprefix("extension/") for name in package.namelist()}
    assert names >= {str(each.relative_to(SOURCE)) for each in SOURCE.rglob("*") if each.is_file()}
    assert [identity[key] for key in ("Publisher", "Id", "Version")] == [
        manifest[key] for key in ("publisher", "name", "version")
    ]
    assert project.call(program, "--version").stdout.split()[-1] == manifest["version"].partition("-")[0]


def test_the_demo_opens_in_a_scratch_profile_and_leaves_nothing(project, programs, home, tmp_path):
    project.write(programs / "codium", STAND_IN, 0o755)
    (scratch := tmp_path / "scratch").mkdir()
    before = sorted(home.rglob("*"))
    project.call("git-ckpt", "drill", "--vscode", env={"TMPDIR": str(scratch)})
    words = json.loads((programs / "codium.opened").read_text())
    places = [words[words.index("--user-data-dir") + 1], words[words.index("--extensions-dir") + 1], words[-1]]
    assert "--wait" in words and all(Path(place).is_relative_to(scratch) for place in places)
    assert (having_it(programs), list(scratch.iterdir()), sorted(home.rglob("*"))) == (["codium"], [], before)
