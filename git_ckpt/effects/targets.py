"""The files outside the workspace that a line may change, as exactly as its words tell. They are saved beforehand."""

import os
import re
from collections.abc import Iterable, Iterator
from glob import iglob
from itertools import islice
from typing import NamedTuple

from git_ckpt.effects.command import UNKNOWN, Command, is_glob
from git_ckpt.effects.rulebook import usage_of

# How many files below a directory are worth saving: if it is all to be changed, and if only some of it is.
_ALL_BELOW, _SOME_BELOW = 20_000, 2_000
_MOST_MATCHES = 20_000

_NEVER_RECURSIVE = ("rmdir", "unlink", "touch", "mkdir", "mkfifo", "tee", "sponge", "truncate", "dd", "sed", "perl")
_SETTING_MODES = ("chmod", "chown", "chgrp", "setfacl")
_PLACING = ("mv", "cp", "ln", "install")
_SUFFIXES = {"gzip": ".gz", "gunzip": ".gz", "bzip2": ".bz2", "xz": ".xz", "zstd": ".zst", "ssh-keygen": ".pub"}
# What these do is not all in the files that they name.
_UNSAVABLE = ("git", "chattr")


class Target(NamedTuple):
    """A word of a command that names an outside path."""

    command: Command
    word: str
    is_deletion: bool
    is_redirection: bool


class Expansion:
    """Looks at the disk. `paths` has each real path, with the most files below it that are worth saving."""

    def __init__(self, targets: Iterable[Target]) -> None:
        self.paths: dict[str, int] = {}
        self.is_whole = True  # false if a target may change more than these
        for target in targets:
            try:
                self._expand(target)
            except ValueError:  # a word that is no path
                self.is_whole = False

    def _expand(self, target: Target) -> None:
        command, path = target.command, target.command.path(target.word)
        program = "" if target.is_redirection else command.program
        if program in _UNSAVABLE or (target.word == "." and target.word not in command.words):
            self.is_whole = False  # such as `npm install` in another project
        elif UNKNOWN in path:  # something in this directory, as with `find -delete`
            self._add(os.path.dirname(path.partition(UNKNOWN)[0]), _SOME_BELOW, follows=True)
        elif program in _PLACING and (sources := _sources(command, target.word)) is not None:
            self._add_destination(command, path, sources)
        else:
            follows = not target.is_deletion or target.word.endswith("/")
            for each in self._matches(path):
                for name in (each, *_companions(command, program, each)):
                    self._add(name, _most_below(target, program), follows=follows)

    def _add_destination(self, command: Command, path: str, sources: list[str]) -> None:
        if command.program == "mv" and any(command.path(source) == UNKNOWN for source in sources):
            self.is_whole = False  # there is no telling where it would have to go back to
            return
        has_own_layout = usage_of(command).arguments.values("-T|--no-target-directory|--parents|-b|--backup")
        for each in self._matches(path):
            if not os.path.isdir(each):
                self._add(each, _ALL_BELOW, follows=True)
                self._add(f"{each}~", 0, follows=False)
            elif has_own_layout or any(UNKNOWN in source or source.endswith(".") for source in sources):
                self._add(each, _SOME_BELOW, follows=True)
            else:
                self._add(each, 0, follows=False)  # `ln -n` replaces a link to a directory
                for found in (match for source in sources for match in self._matches(command.path(source))):
                    self._add(os.path.join(each, os.path.basename(found)), _ALL_BELOW, follows=True)

    def _matches(self, path: str) -> list[str]:
        """The word may have been quoted, so it stands for itself as well."""
        matches = list(islice(iglob(path), _MOST_MATCHES + 1)) if is_glob(path) else []
        self.is_whole &= len(matches) <= _MOST_MATCHES
        return [*matches[:_MOST_MATCHES], path]

    def _add(self, path: str, most_below: int, *, follows: bool) -> None:
        """Some programs replace a symlink and others write through it, so both ends are saved."""
        directory, name = os.path.split(path)
        for real in (os.path.join(os.path.realpath(directory), name), *([os.path.realpath(path)] if follows else [])):
            if real == "/":
                self.is_whole = False
            else:
                self.paths[real] = max(most_below, self.paths.get(real, 0))


def _sources(command: Command, word: str) -> list[str] | None:
    """What `mv` or `cp` puts at `word`. None if that is not its destination."""
    arguments = usage_of(command).arguments
    operands = [operand.text for operand in arguments.operands]
    if directories := arguments.values("-t|--target-directory"):
        return [each for each in operands if each not in directories] if word in directories else None
    is_destination = (
        len(operands) > 1 and word == operands[-1] and not (command.program == "install" and "-d" in command.words)
    )
    return operands[:-1] if is_destination else None


def _most_below(target: Target, program: str) -> int:
    if target.is_redirection or program in _NEVER_RECURSIVE:
        return 0
    if program in _SETTING_MODES:
        return _ALL_BELOW if usage_of(target.command).arguments.values("-R|--recursive") else 0
    return _ALL_BELOW if target.is_deletion or program == "mv" else _SOME_BELOW


def _companions(command: Command, program: str, path: str) -> Iterator[str]:
    """The files that a program makes beside the one that it is given."""
    if suffix := _SUFFIXES.get(program):
        yield from (path + suffix, path.removesuffix(suffix))
    if program in ("sed", "perl"):
        for word in command.words[1:]:
            if backup := re.fullmatch(r"(?:-[a-hj-zE]*i|--in-place=)([^/*\0]+)", word):
                yield path + backup[1]
