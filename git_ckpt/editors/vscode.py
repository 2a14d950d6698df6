"""Packs hooks/vscode as a VSIX file, and has VS Code, or an editor that is built on it, install that.

Only the editor knows where its extensions are, so its own command line does the installing. That takes a second or
two, and so a list of the editors that were set up is kept for `status` and `doctor`.
"""

import json
import os
import shutil
import subprocess
import sysconfig
from pathlib import Path
from typing import NamedTuple

from git_ckpt import __version__
from git_ckpt.errors import CkptError, NewerFormatError
from git_ckpt.platform import files, installation

EXTENSION_ID = "git-ckpt.git-ckpt"
TITLES = {  # by program
    "code": "VS Code",
    "code-insiders": "VS Code Insiders",
    "cursor": "Cursor",
    "codium": "VSCodium",
    "code-server": "code-server",
}
_SOURCE = Path(installation.PACKAGE, "hooks/vscode")
_PACKED = ("package.json", "README.md", "*.svg", "src/*.js")
_LIST_FORMAT = 1
_TIMEOUT = 120  # seconds

_CONTENT_TYPES = """<?xml version="1.0" encoding="utf-8"?>
<Types xmlns="http://schemas.openxmlformats.org/package/2006/content-types">
  <Default Extension=".js" ContentType="application/javascript"/>
  <Default Extension=".json" ContentType="application/json"/>
  <Default Extension=".md" ContentType="text/markdown"/>
  <Default Extension=".svg" ContentType="image/svg+xml"/>
  <Default Extension=".vsixmanifest" ContentType="text/xml"/>
</Types>
"""
_MANIFEST = """<?xml version="1.0" encoding="utf-8"?>
<PackageManifest Version="2.0.0" xmlns="http://schemas.microsoft.com/developer/vsx-schema/2011">
  <Metadata>
    <Identity Language="en-US" Id="git-ckpt" Publisher="git-ckpt" Version="{version}"/>
    <DisplayName>git ckpt</DisplayName>
  </Metadata>
  <Installation><InstallationTarget Id="Microsoft.VisualStudio.Code"/></Installation>
  <Assets><Asset Type="Microsoft.VisualStudio.Code.Manifest" Path="extension/package.json" Addressable="true"/></Assets>
</PackageManifest>
"""


class Editor(NamedTuple):
    program: str  # a name to look for on PATH, or an absolute path

    @property
    def title(self) -> str:
        name = os.path.basename(self.program)
        return TITLES.get(name, name)

    def installed_version(self) -> str | None:
        listed = (word.partition("@") for word in self._run("--list-extensions", "--show-versions").split())
        return next((version for name, _, version in listed if name == EXTENSION_ID), None)

    def install(self) -> bool:
        """Says whether anything changed."""
        remembered = set_up_editors()
        is_current = self.installed_version() == extension_version()
        (package := package_path()).parent.mkdir(parents=True, exist_ok=True)
        write_vsix(package)
        if not is_current:  # some launchers split their arguments at spaces, so the directory is not among them
            self._run("--install-extension", f"./{package.name}", "--force", directory=package.parent)
        _remember({*remembered, self})
        return not is_current

    def uninstall(self) -> bool:
        """Says whether anything changed. An editor that has gone since it was set up is only forgotten."""
        remembered = set_up_editors()
        is_gone = self in remembered and not shutil.which(self.program)
        if is_installed := not is_gone and self.installed_version() is not None:
            self._run("--uninstall-extension", EXTENSION_ID)
        _remember(set(remembered) - {self})
        return is_installed

    def _run(self, *arguments: str, directory: Path | None = None) -> str:
        command = f"'{self.program} {arguments[0]}'"
        try:
            done = subprocess.run(
                [self.program, *arguments],
                cwd=directory,
                env={**os.environ, "EXTENSIONS_GALLERY": "{}"},  # or code-server would ask its marketplace about us
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_TIMEOUT,
            )
        except subprocess.TimeoutExpired:
            raise CkptError(f"{command} did not end in {_TIMEOUT} seconds") from None
        except OSError as error:
            raise CkptError(f"cannot run '{self.program}': {error.strerror}") from None
        if done.returncode:
            raise CkptError(f"{command} failed", *os.fsdecode(done.stderr or done.stdout).strip().splitlines()[:5])
        return os.fsdecode(done.stdout)


def available_editors() -> list[Editor]:
    """Those on PATH, and those that were set up by naming their programs."""
    return [
        editor for editor in dict.fromkeys([*map(Editor, TITLES), *set_up_editors()]) if shutil.which(editor.program)
    ]


def editors_to_set_up(program: str | None) -> list[Editor]:
    """The editor that `program` starts, or else all that are available."""
    if program:
        return [Editor(os.path.abspath(program) if os.sep in program else program)]
    if found := available_editors():
        return found
    raise CkptError(
        f"found none of these programs on PATH: {', '.join(TITLES)}",
        "name your editor's command with --program",
        "or write the extension with 'git ckpt install vscode --vsix FILE', for 'Extensions: Install from VSIX'",
    )


def package_path() -> Path:
    """Where the extension that was last installed is kept."""
    return Path(files.home("XDG_DATA_HOME", "~/.local/share"), "git-ckpt/vscode/git-ckpt.vsix").absolute()


def _list_path() -> Path:
    return package_path().with_name("editors.json")


def is_set_up() -> bool:
    return _list_path().exists()


def set_up_editors() -> list[Editor]:
    """A damaged list counts as empty, and the next `install` writes it anew."""
    try:
        record = json.loads(_list_path().read_bytes())
        if record["format"] > _LIST_FORMAT:
            raise NewerFormatError(f"'{_list_path()}'", record["format"])
        return [Editor(str(program)) for program in record["programs"]]
    except (FileNotFoundError, ValueError, LookupError, TypeError):
        return []


def _remember(editors: set[Editor]) -> None:
    if editors:
        record = {"format": _LIST_FORMAT, "programs": sorted(editor.program for editor in editors)}
        files.replace(str(_list_path()), json.dumps(record).encode())
    else:
        shutil.rmtree(package_path().parent, ignore_errors=True)


def extension_version() -> str:
    """Ours, with a checksum of the extension's files. The editor's list then says whether it has exactly these."""
    from zlib import crc32

    return f"{__version__}-c{crc32(b''.join(_extension_files().values())):08x}"


def write_vsix(path: str | Path) -> None:
    import zipfile

    contents, version = _extension_files(), extension_version()
    contents["package.json"] = json.dumps({**json.loads(contents["package.json"]), "version": version}).encode()
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("[Content_Types].xml", _CONTENT_TYPES)
        archive.writestr("extension.vsixmanifest", _MANIFEST.format(version=version))
        for name, content in contents.items():
            archive.writestr(f"extension/{name}", content)


def _extension_files() -> dict[str, bytes]:
    """By name. installation.json says where `git-ckpt` is, since an editor seldom has a virtual environment's PATH."""
    paths = sorted(path for pattern in _PACKED for path in _SOURCE.glob(pattern))
    program = shutil.which("git-ckpt", path=sysconfig.get_path("scripts")) or shutil.which("git-ckpt")
    about = json.dumps({"program": program and os.path.abspath(program)}).encode()
    return {**{str(path.relative_to(_SOURCE)): path.read_bytes() for path in paths}, "installation.json": about}
