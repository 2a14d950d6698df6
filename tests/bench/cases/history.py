"""Whether a long journal slows anything down, and what each command costs on disk."""

import json
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

from daemons import Hooks, hooked
from lab import Lab, present
from report import Row, within
from sandbox import check
from tools import Ckpt

FEW, MANY = 100, 10_000
FILES = 1000
NOISE = 1.2


@dataclass
class History:
    """A workspace in which each command rewrites one source file and one ignored file."""

    ckpt: Ckpt
    hooks: Hooks
    edits: int = 0

    def edit(self) -> None:
        self.edits += 1
        self.ckpt.ten[self.edits % 10].write_text(f"edit {self.edits}\n" * 20)
        (self.ckpt.root / ".env").write_text(f"EDIT={self.edits}\n")

    def command(self) -> float:
        return self.hooks.call(self.edit)

    def hook(self) -> float:
        time.sleep(0.05)  # The last end hook did not wait.
        self.edit()
        return self.hooks.call()

    def timed(self, *words: str) -> float:
        return self.hooks.box.run("git", "ckpt", *words).seconds

    def log(self) -> float:
        return self.timed("log")

    def save(self) -> float:
        self.edit()
        return self.timed("save")

    def restore(self) -> float:
        self.timed("save", "--force", "recent")
        saved = (self.ckpt.root / ".env").read_text()
        self.command()
        seconds = self.timed("restore", "recent")
        check((self.ckpt.root / ".env").read_text() == saved, "the restore did not bring .env back")
        return seconds

    def undo(self) -> float:
        self.command()
        return self.timed("undo")

    def disk(self) -> int:
        self.timed("daemon", "stop")  # It publishes what it holds.
        return int(self.hooks.box.run("du", "-s", "--block-size=1", ".git").stdout.split()[0])


WORK: dict[str, Callable[[History], float]] = {
    "Hook call": History.hook,
    "`log`": History.log,
    "`save`": History.save,
    "`restore`": History.restore,
    "`undo`": History.undo,
}


def history(lab: Lab) -> list[Row]:
    """Hooks, `log`, `save`, `restore` and `undo` after 10,000 commands, against the same after 100."""
    if not present(Ckpt):
        return [Row(f"After {MANY:,} commands")]
    with ExitStack() as stack:
        histories, disk = {}, {}
        for count in (FEW, MANY):
            ckpt = Ckpt(lab.generate(stack.enter_context(lab.temporary_tree()), FILES))
            (ckpt.root / ".git/info/exclude").write_text(".env\n")
            (ckpt.root / ".git/ckpt").mkdir(mode=0o700)
            (ckpt.root / ".git/ckpt/config.toml").write_text("[hooks]\ndeadline = 600\n")  # None may be missed.
            each = histories[str(count)] = History(ckpt, stack.enter_context(hooked(ckpt)))
            before = each.disk()
            for _ in range(count):
                each.command()
            disk[count] = (each.disk() - before) * 1000 / count
            entries = json.loads(each.hooks.box.run("git", "ckpt", "log", "--json").stdout)
            check(sum(".env" in entry["paths"] for entry in entries) == count, "the journal lacks some commands")

        rows, peer = [], f"after {FEW}"
        for name, work in WORK.items():
            times = lab.medians({count: partial(work, each) for count, each in histories.items()})
            rows.append(Row(f"{name}, after {MANY:,} commands", times[str(MANY)], peer, times[str(FEW)], within(NOISE)))
        rows.append(
            Row(f"Disk for each 1,000 of {MANY:,} commands", disk[MANY], peer, disk[FEW], within(NOISE), "bytes")
        )
        for command in ("gc", "fsck"):
            rows.append(Row(f"`{command}`, after {MANY:,} commands", histories[str(MANY)].timed(command)))
        return rows
