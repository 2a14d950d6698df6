"""Each way to install, tried outside the checkout with the drill, the hooks and the manual."""

import os
import sys
import zipfile
from pathlib import Path

import pytest
from installing import CHECKOUT, install, path_with, python, uv
from support import IS_LONG_RUN, Project

pytestmark = [pytest.mark.in_processes, pytest.mark.xdist_group("install")]


def with_pip(interpreter, package, directory, **variables):
    install(interpreter, "-m", "venv", "--without-pip", directory)
    pip = (sys.executable, "-m", "pip", "--python", directory / "bin/python")
    install(*pip, "install", "--no-compile", package, **variables)


def with_editable_uv(interpreter, source, directory):
    """As tests/build installs it."""
    uv("venv", "--python", interpreter, directory)
    options = ("--config-settings-package", "git-ckpt:editable_mode=compat", "--editable")
    uv("pip", "install", "--python", directory, *options, source)


def with_pipx(interpreter, package, directory, **variables):
    places = {"PIPX_HOME": "pipx", "PIPX_BIN_DIR": "bin", "PIPX_MAN_DIR": "share/man"}
    variables.update({name: str(directory / place) for name, place in places.items()})
    install(sys.executable, "-m", "pipx", "install", "--python", interpreter, package, **variables)


def with_uv(interpreter, package, directory, **variables):
    variables.update(UV_TOOL_DIR=str(directory / "uv"), UV_TOOL_BIN_DIR=str(directory / "bin"))
    uv("tool", "install", "--python", interpreter, package, **variables)


def assert_the_manual_is_found(project, env):
    assert project.git("help", "ckpt", env=env).startswith("GIT-CKPT(1)")
    assert project.git("ckpt", "--help", env=env).startswith("GIT-CKPT(1)")
    for page in CHECKOUT.glob("man/*.[157]"):
        assert project.call("man", "-w", page.stem, env=env).stdout.strip().endswith(page.name)


EVERY_WAY = [
    (installer, form, version)
    for installer in (with_pip, with_pipx, with_uv)
    for form in ("wheel", "url", "sdist")
    for version in ("3.10", "3.13")
]
USUAL = [(with_pip, "wheel", "3.10"), (with_uv, "url", "3.13")]


@pytest.mark.parametrize(("installer", "form", "version"), EVERY_WAY if IS_LONG_RUN else USUAL)
def test_an_installation_works(built, tmp_path, needs, installer, form, version):
    directory = tmp_path / "installed here"
    no_compiler = {"CC": "false"} if form == "wheel" else {}
    installer(python(version), str(built[form]), directory, **no_compiler)

    project = Project.create(tmp_path / "project").populate()
    env = path_with(directory, needs("git"))
    needs("man")
    if installer is not with_uv:  # which leaves the pages to the first command
        assert_the_manual_is_found(project, env)
    assert project.json("drill", env=env)["passed"]
    client, interpreter = project.json("init", "--client", env=env)["client"]
    assert Path(client).is_relative_to(directory) and f"python{version}" in client

    before = project.snapshot()
    project.ckpt("enable", env=env)
    project.call(client, interpreter, "begin", "--session", str(os.getpid()), stdin="true", env=env)
    typed = 'eval "$(git ckpt init bash)"\nrm -rf src .env\ngit ckpt undo\ngit ckpt daemon stop\n'
    project.call(client, interpreter, "end", "--session", str(os.getpid()), "--status", "0", env=env)
    assert "Undid #2 rm -rf src .env" in project.call(needs("bash"), "--norc", "-i", stdin=typed, env=env).stdout
    assert project.snapshot() == before

    assert project.json("effects", "--explain", "git push", env=env)["effects"]
    project.ckpt("install", "vscode", "--vsix", tmp_path / "out.vsix", env=env)
    with zipfile.ZipFile(tmp_path / "out.vsix") as extension:
        sources = [each for each in CHECKOUT.glob("hooks/vscode/**/*") if each.is_file()]
        assert {f"extension/{each.relative_to(CHECKOUT / 'hooks/vscode')}" for each in sources} < {
            *extension.namelist()
        }
        assert str(directory) in extension.read("extension/installation.json").decode()
    assert "_git_ckpt" in project.ckpt("completion", "bash", env=env).stdout
    assert_the_manual_is_found(project, env)


@pytest.mark.parametrize("installer", [with_pipx, with_editable_uv] if IS_LONG_RUN else [with_pipx])
def test_the_manual_is_found_before_any_command_has_run(built, tmp_path, needs, installer):
    needs("man")
    directory, package = tmp_path / "installed", built["source" if installer is with_editable_uv else "wheel"]
    installer(sys.executable, str(package), directory)
    assert_the_manual_is_found(Project.create(tmp_path / "project"), path_with(directory, needs("git")))


def test_after_uv_the_first_command_links_the_manual(built, tmp_path, needs):
    needs("man")
    directory = tmp_path / "installed here"
    with_uv(sys.executable, str(built["wheel"]), directory)
    project, env = Project.create(tmp_path / "project"), path_with(directory, needs("git"))

    (directory / "share").write_text("a file where the pages would go")
    assert project.ckpt("--version", env=env).stderr == ""
    finding = next(each for each in project.json("doctor", env=env)["findings"] if each["check"] == "manual")
    fix = finding["fix"].partition(": ")[2]
    assert project.call("sh", "-c", f"{fix}; git help ckpt", env=env).stdout.startswith("GIT-CKPT(1)")

    (directory / "share").unlink()
    own_page = directory / "share/man/man7/git-ckpt-scope.7"
    own_page.parent.mkdir(parents=True)
    own_page.write_text("the user's own")
    project.ckpt("--version", env=env)
    assert_the_manual_is_found(project, env)
    assert own_page.read_text() == "the user's own"
