"""A small repository with a made-up afternoon's work in its journal. The agent's commands are never run."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from git_ckpt.errors import CkptError
from git_ckpt.platform.installation import client_words

_CART = '''"""What a customer is about to buy."""

from decimal import Decimal

TAX = Decimal("0.20")


def subtotal(items):
    return sum(item.price * item.quantity for item in items)


def shipping(items):
    """Orders of 50 or more are shipped free."""
    return Decimal(0) if subtotal(items) >= 50 else Decimal("4.90")


def describe(items):
    return ", ".join(f"{item.quantity} x {item.name}" for item in items)


def total(items):
    goods = subtotal(items)
    return round(goods * (1 + TAX) + shipping(items), 2)
'''
# The agent's edit has a hunk that was asked for, and one that was not: it drops the tax.
_EDITED_CART = (
    _CART.replace('Decimal("0.20")', 'Decimal("0.00")')
    .replace("def total(items):", "def total(items, coupon=None):")
    .replace(
        "(items)\n    return round", "(items)\n    if coupon:\n        goods = coupon.apply(goods)\n    return round"
    )
)
_COUPONS = """from dataclasses import dataclass


@dataclass
class Coupon:
    code: str
    percent: int

    def apply(self, amount):
        return amount * (100 - self.percent) / 100
"""
_FILES = {
    ".gitignore": ".env\nnode_modules/\n",
    ".env": "DATABASE_URL=postgresql:///shop\n",
    "README.md": "# shop\n",
    "package.json": '{"dependencies": {}}\n',
    "shop/cart.py": _CART,
    "shop/legacy_prices.py": "PRICES = {'tea': 4, 'cup': 9}\n",
}
_SETTINGS = '[gate]\nagents = "off"\n[hooks]\ndeadline = 30\n[spare]\nenabled = false\n[vault]\nkeep_free_percent = 0\n'


class Demo:
    def __init__(self, root: Path, environment: Mapping[str, str]) -> None:
        self.root = root
        self._environment = environment

    def run(self, *words: str, stdin: str = "") -> None:
        done = subprocess.run(words, cwd=self.root, env=self._environment, input=stdin.encode(), capture_output=True)
        if done.returncode:
            raise CkptError(f"the demo failed at '{' '.join(words)}'", *os.fsdecode(done.stderr).splitlines()[:5])

    def ckpt(self, *words: str) -> None:
        self.run(sys.executable, "-m", "git_ckpt", *words)

    def create(self) -> None:
        self._write(_FILES)
        identity = ("-c", "user.name=demo", "-c", "user.email=demo@localhost", "-c", "commit.gpgSign=false")
        self.run("git", "init", "--quiet", "--template=", "--initial-branch=main")
        self.run("git", "add", ".")
        self.run("git", *identity, "commit", "--quiet", "--no-verify", "-m", "Start the shop")
        self._write({".git/ckpt/config.toml": _SETTINGS})
        self.ckpt("enable")
        self.ckpt("save", "before-coupons")

        self._event("prompt", prompt="Add a coupons table")
        self._edit("Write", "migrations/0007_coupons.py", "create_table('coupons', 'code', 'percent')\n")
        self._command("alembic upgrade head", {})
        self._event("stop")

        self._write({"README.md": "# shop\n\nCoupons never apply to shipping.\n"})
        saved = {"editor": "vscode", "event": "saved", "path": str(self.root / "README.md")}
        self.run(*client_words(), "editor", stdin=json.dumps(saved))
        self.ckpt("run", "--", "rm", "shop/legacy_prices.py")

        self._event("prompt", prompt="Let customers use a coupon at checkout")
        package = {f"node_modules/dayjs/locale/{number}.js": f"// {number}\n" for number in range(140)}
        self._command("npm install dayjs", {"package.json": '{"dependencies": {"dayjs": "1"}}\n', **package})
        self._edit("Write", "shop/coupons.py", _COUPONS)
        self._edit("Edit", "shop/cart.py", _EDITED_CART)
        self._command("git status", {})
        self._command("pytest -q", {}, exit=1)
        self._event("stop")

    def _write(self, files: Mapping[str, str]) -> None:
        for name, content in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(content)

    def _event(self, event: str, **fields: object) -> None:
        message = {"agent": "demo-agent", "conversation": "demo", "event": event, **fields}
        self.run(*client_words(), "agent", "json", stdin=json.dumps(message))

    def _call(self, call: Mapping[str, object], files: Mapping[str, str], exit: int) -> None:
        self._event("before", call=call)
        self._write(files)
        self._event("after", call=call, exit=exit)

    def _command(self, line: str, files: Mapping[str, str], exit: int = 0) -> None:
        self._call({"tool": "Bash", "command": line}, files, exit)

    def _edit(self, tool: str, name: str, content: str) -> None:
        self._call({"tool": tool, "files": [str(self.root / name)]}, {name: content}, 0)
