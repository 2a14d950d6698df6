"""The argument parser. It raises usage errors, and can list its arguments for completion and the manual."""

import os
from argparse import Action, ArgumentParser
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from git_ckpt.errors import UsageError, did_you_mean
from git_ckpt.platform import files


class Parser(ArgumentParser):
    def __init__(self, **options: Any) -> None:
        self.arguments: list[Action] = []
        self.subcommands: Mapping[str, Parser] = {}
        super().__init__(**options)

    def add_argument(self, *names: str, **options: Any) -> Action:
        self.arguments.append(super().add_argument(*names, **options))
        return self.arguments[-1]

    def exclusive_group(self) -> "ExclusiveGroup":
        return ExclusiveGroup(self)

    def add_subcommands(self, **options: Any) -> Callable[..., "Parser"]:
        """Returns the function that adds one."""
        action = self.add_subparsers(**options)
        self.arguments.append(action)
        self.subcommands = action.choices
        return action.add_parser

    @property
    def options(self) -> dict[str, Action]:
        return {name: action for action in self.arguments for name in action.option_strings}

    def print_help(self, file: object = None) -> None:
        files.write_all(1, self.format_help().encode())  # unbuffered, so that a closed pipe is met here

    def error(self, message: str) -> NoReturn:
        forms = [" ".join(form.split()) for form in self.format_usage().split(self.prog)[1:]]
        raise UsageError(message, *self._guesses(message), *(f"usage: {self.prog} {form}" for form in forms))

    def _guesses(self, message: str) -> list[str]:
        stray = message.partition("unrecognized arguments: ")[2].partition(" ")[0]
        if stray.startswith("--"):
            return did_you_mean(stray, self.options, 0.75)
        return ["a path goes after '--'"] if self.get_default("takes_rest") and os.path.lexists(stray) else []


class ExclusiveGroup:
    """Options of which at most one may be given."""

    def __init__(self, parser: Parser) -> None:
        self._parser = parser
        self._group = parser.add_mutually_exclusive_group()

    def add_argument(self, *names: str, **options: Any) -> None:
        self._parser.arguments.append(self._group.add_argument(*names, **options))
