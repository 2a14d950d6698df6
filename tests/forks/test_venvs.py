"""Virtual environments in forks, made by the real venv, pip and uv with no network."""

import json
import os
import shlex
import shutil
import sys
import sysconfig

import pytest
from inprocess import gaps, in_process, sh  # noqa: F401
from support import IS_LONG_RUN, Project

from git_ckpt.forks.respelling import respelled

# The build backend and pip are this Python's, so that nothing is downloaded.
TOOLS = f"PYTHONPATH={shlex.quote(sysconfig.get_path('purelib'))} PYTHONDONTWRITEBYTECODE=1"
PYTHON = shlex.quote(sys.executable)
UV = "uv -q --offline --no-config"
PIP = ".venv/bin/python -m pip -q"
MAKE = {
    "venv": f"{PYTHON} -m venv --without-pip .venv; {TOOLS} {PIP} install --no-index --no-build-isolation",
    "uv": f"{UV} venv -p {PYTHON} .venv; {TOOLS} {UV} pip install --no-build-isolation -p .venv",
}
PYPROJECT = """
[project]
name = "demo"
version = "1"
scripts = {where = "demo:main"}
"""
ODD_NAME = 'it\'s "$odd" é&1'


def python_project(project, tool="uv", source="demo", options=""):
    """setuptools installs a flat layout with a finder module, and a `src` layout with a path in a .pth file."""
    project.write(".gitignore", ".venv/\n*.egg-info/\n__pycache__/\nbuild/\n")
    project.write("pyproject.toml", PYPROJECT)
    project.write(f"{source}/__init__.py", "import sys\ndef main(): print(sys.prefix, __file__, sep='\\n')\n")
    project.commit()
    sh(project, f"{MAKE[tool]} -e . {options}; .venv/bin/where")
    return project


def assert_uses_its_own(project, source="demo"):
    expected = [f"{project.root}/.venv", f"{project.root}/{source}/__init__.py"]
    prefix, module = sh(project, '. .venv/bin/activate; cd /; test -x "$VIRTUAL_ENV/bin/where"; where').splitlines()
    assert [prefix, os.path.realpath(module)] == expected


def mentions(root, text):
    found = Project(root).snapshot().items()
    return [path for path, (_, content) in found if content and text.encode() in os.fsencode(content)]


@pytest.mark.parametrize(
    ("tool", "source", "options"),
    [
        ("venv", "demo", ""),
        ("uv", "src/demo", ""),
        *[("uv", "demo", "-C editable_mode=strict"), ("uv", "demo", ""), ("venv", "src/demo", "")] * IS_LONG_RUN,
    ],
)
def test_a_fork_has_an_environment_of_its_own(empty, tmp_path, tool, source, options):
    project = python_project(empty, tool, source, options)
    project.ckpt("save", "work")
    before = project.snapshot()
    done = project.json("fork", "work", tmp_path / "project-2")
    assert (done["verdict"], done["environments"]) == ("exact", [".venv"])
    copy = Project(done["path"])
    assert mentions(copy / ".venv", f"{project.root}/") == []
    assert_uses_its_own(copy, source)
    (installed,) = copy.root.glob(".venv/lib/*/site-packages/demo-1.dist-info/direct_url.json")
    assert json.loads(installed.read_text())["url"] == copy.root.as_uri()
    assert copy.git("status", "--short") == ""

    # Paths that need quoting, as the new place and then as the old.
    for name in (ODD_NAME, "x" * 130):
        copy = Project(copy.json("fork", "latest", tmp_path / name, "-b", f"b{len(name)}")["path"])
        assert_uses_its_own(copy, source)
    assert mentions(copy / ".venv", "odd") == []
    sh(copy, f"{UV} pip uninstall -p .venv demo; test ! -e .venv/bin/where")
    assert project.snapshot() == before


@pytest.fixture
def bare(project):
    """An environment with a script and an editable install, for the tests that need no build."""
    project.write(".git/info/exclude", ".venv\n__pycache__\n")
    project.call(sys.executable, "-m", "venv", "--without-pip", ".venv")
    project.write("src/demo.py", "import sys\ndef main(): print(sys.prefix, __file__, sep='\\n')\n")
    project.write(".venv/bin/where", f"#!{project.root}/.venv/bin/python\nimport demo\ndemo.main()\n", 0o755)
    (next(project.root.glob(".venv/lib/*/site-packages")) / "demo.pth").write_text(f"{project.root}/src\n")
    return project


def activate(monkeypatch, environment):
    monkeypatch.setenv("VIRTUAL_ENV", str(environment))
    monkeypatch.setenv("PATH", f"{environment}/bin:{os.environ['PATH']}")


def test_commands_in_a_fork_use_its_environment_and_not_the_active_one(bare, tmp_path, monkeypatch):
    (tmp_path / "link").symlink_to(bare.root)
    activate(monkeypatch, tmp_path / "link/.venv")
    for program in ("where", bare / ".venv/bin/where"):
        prefix, module = bare.ckpt("run", "--isolated", "--", program).stdout.splitlines()
        assert "/isolated/" in prefix
        assert module == prefix.replace(".venv", "src/demo.py")
    assert f". {tmp_path}/fork/.venv/bin/activate" in bare.ckpt("fork", "latest", "../fork").stderr
    assert Project(tmp_path / "fork").ckpt("run", "--", "where").stdout.startswith(f"{tmp_path}/fork/.venv\n")


def test_an_active_environment_outside_imports_the_copys_code(bare, tmp_path, monkeypatch):
    (bare / ".venv").rename(tmp_path / "elsewhere")
    activate(monkeypatch, tmp_path / "elsewhere")
    assert "/isolated/" in bare.ckpt("run", "--isolated", "--", "python", "-c", "import demo; print(demo)").stdout


def test_a_copied_projects_environment_points_at_the_fork(bare, tmp_path):
    copied = Project(shutil.copytree(bare.root, tmp_path / "copied", symlinks=True))
    copied.ckpt("save")
    fork = Project(copied.json("fork", "latest")["path"])
    assert sh(fork, ".venv/bin/where") == f"{fork.root}/.venv\n{fork.root}/src/demo.py\n"


def test_an_isolated_run_carries_no_rewritten_path_back(bare):
    before = bare.snapshot()
    assert bare.json("run", "--isolated", "--", ".venv/bin/where")["paths"] == []
    script = "echo '# more' >> .venv/bin/activate; cp .venv/bin/where .venv/bin/there; rm .venv/bin/activate.csh"
    done = bare.json("run", "--isolated", "--", "sh", "-ec", script)
    assert done["paths"] == [".venv/bin/activate", ".venv/bin/activate.csh", ".venv/bin/there"]
    assert bare.read(".venv/bin/there") == bare.read(".venv/bin/where")
    assert bare.snapshot()[".venv/bin/activate"][1] == before[".venv/bin/activate"][1] + b"# more\n"

    bare.ckpt("run", "--isolated", "--", "sh", "-c", "chmod -x .venv/bin/where; false", status=1)
    bare.ckpt("restore", bare.json("log")[0]["kept"])
    assert mentions(bare.root, "/isolated/") == []

    compiled = bare.json("run", "--isolated", "--", "sh", "-c", r'printf "\0$PWD" > .venv/lib.so; touch ok', status=3)
    assert (gaps(compiled), compiled["paths"]) == ([("unportable", ".venv")], ["ok"])
    staged = bare.json("run", "--isolated", "--", "git", "add", "--force", ".venv/bin/where", status=1)
    assert "with the throwaway copy's path in it" in staged["error"]


def test_an_environment_that_an_isolated_run_makes_works_in_the_workspace(empty):
    empty.write(".gitignore", ".venv/\n*.egg-info/\n")
    empty.write("pyproject.toml", PYPROJECT)
    empty.write("demo/__init__.py", "import sys\ndef main(): print(sys.prefix, __file__, sep='\\n')\n")
    empty.ckpt("run", "--isolated", "--", "sh", "-ec", f"{MAKE['uv']} -e .")
    assert mentions(empty.root, "/isolated/") == []
    assert_uses_its_own(empty)


def test_an_environment_that_cannot_come_whole_is_a_gap(bare, tmp_path):
    bare.ckpt("save")
    assert gaps(bare.json("fork", "latest", tmp_path / "two\nlines", status=3)) == [("unportable", ".venv")]
    bare.configure('[scope]\nwatch = ["demo.pth"]\n')
    bare.ckpt("save")
    assert gaps(bare.json("fork", "latest", status=3)) == [("unportable", ".venv")]


def test_only_whole_paths_are_moved():
    others = b"/a/app-old\n/a/app old/src\n/mnt/a/app/src\n/a/app.bak\n"
    assert respelled(b"x.pth", others + b"/a/app\n/a/app/src", {"/a/app": "/b"}) == others + b"/b\n/b/src"
