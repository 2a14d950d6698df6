"""A search for the entries that added or removed a text. Its results arrive while it runs."""

from contextlib import closing

from git_ckpt import api
from git_ckpt.cli.console import escape


class TextSearch:
    """`run` fills it on another thread."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.found: dict[int, list[str]] = {}  # for each entry, the files
        self.warnings: list[str] = []
        self.is_done = False

    def run(self, workspace: api.Workspace) -> None:
        with closing(workspace.iterate_log(search=self.text)) as entries:
            for entry in entries:
                self.found[entry.id] = entry.matching_paths or []

    def describe(self) -> str:
        return f"added or removed '{escape(self.text)}'" + ("" if self.is_done else " (searching...)")
