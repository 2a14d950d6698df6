"""The drill's scratch repository, and checks on it that use none of the code under test."""

import json
import os
import stat
import subprocess
import sys
from pathlib import Path
from typing import Any

from git_ckpt.errors import CkptError

_SECRET, _PACKAGE = "API_KEY=first-secret\n", "module.exports = s => s.padStart(8);\n"
_FILES = {
    ".gitignore": ".env\nnode_modules/\n",
    ".env": _SECRET,
    "src/app.py": "print('hello')\n",
    "src/legacy.py": "OLD = True\n",
    "generate.sh": "echo 'CLIENT = 1' > src/client_gen.py\n",
    "install.sh": f"mkdir -p node_modules/pad\nprintf %s '{_PACKAGE}' > node_modules/pad/index.js\n",
    "node_modules/base/index.js": "module.exports = 'base';\n",
}

# Each command, with the path that it changes.
COMMANDS = {
    ("sh", "generate.sh"): "src/client_gen.py",
    ("rm", "src/legacy.py"): "src/legacy.py",
    ("sh", "install.sh"): "node_modules/pad/index.js",
}

Snapshot = dict[str, tuple[int, bytes]]


def differing(expected: Snapshot, found: Snapshot) -> list[str]:
    def how(path: str) -> str:
        if path not in found:
            return "missing"
        return "different" if path in expected else "left behind"

    paths = sorted(expected.keys() | found.keys())
    return [f"{path} is {how(path)}" for path in paths if expected.get(path) != found.get(path)]


class Scratch:
    def __init__(self, directory: str) -> None:
        self.root = Path(directory, "project")
        kept = {name: os.environ[name] for name in ("PATH", "PYTHONPATH", "LANG", "LC_ALL") if name in os.environ}
        self._environment = {**kept, "HOME": directory, "GIT_CONFIG_NOSYSTEM": "1", "GIT_CKPT_DAEMON": "0"}
        contents = {self.root / name: text for name, text in _FILES.items()}
        contents[Path(directory, ".config/git-ckpt/config.toml")] = "[vault]\nkeep_free_percent = 0\n"
        for path, content in contents.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(content)
        self.run("git", "init", "--quiet", "--initial-branch=main")
        self.run("git", "add", ".")
        self.run("git", "-c", "user.name=drill", "-c", "user.email=drill@localhost", "commit", "--quiet", "-m", "start")

    def run(self, *words: str) -> str:
        done = subprocess.run(
            words, cwd=self.root, env=self._environment, stdin=subprocess.DEVNULL, capture_output=True
        )
        if done.returncode:
            raise CkptError(f"the drill failed at '{' '.join(words)}'", *os.fsdecode(done.stderr).splitlines())
        return os.fsdecode(done.stdout)

    def ckpt(self, *words: str) -> str:
        return self.run(sys.executable, "-m", "git_ckpt", *words)

    def ckpt_json(self, command: str, *words: str) -> Any:
        return json.loads(self.ckpt(command, "--json", *words))

    def edit_source(self) -> None:
        (self.root / "src/app.py").write_text("print('goodbye')\n")

    def edit_secret(self) -> None:
        (self.root / ".env").write_text("API_KEY=other-secret\n")

    def snapshot(self) -> Snapshot:
        found = {}
        for path in self.root.rglob("*"):
            name = str(path.relative_to(self.root))
            mode = path.lstat().st_mode
            if name.split("/")[0] != ".git":
                found[name] = mode, path.read_bytes() if stat.S_ISREG(mode) else b""
        return found

    def misattributed(self, report: Any) -> list[str]:
        commands = {entry["id"]: entry["command"] or entry["source"] for entry in self.ckpt_json("log")}
        expected = {
            "src/app.py": ["outside"],
            ".env": ["outside"],
            **{path: [" ".join(words)] for words, path in COMMANDS.items()},
        }
        found = {change["path"]: [commands[id] for id in change["entries"]] for change in report["changes"]}
        return [
            f"{path} is put under {found.get(path)}, not {expected.get(path)}"
            for path in sorted(expected.keys() | found.keys())
            if expected.get(path) != found.get(path)
        ]

    def leaked(self) -> list[str]:
        objects = self.run("git", "cat-file", "--batch-all-objects", "--batch")
        private = {".env": "-secret", "node_modules/base": "'base'", "node_modules/pad/": "pad\0"}
        return [f"{name} is in git's objects" for name, sign in private.items() if sign in objects]
