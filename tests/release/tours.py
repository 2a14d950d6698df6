"""Command lines that use every released command and flag. Each tour begins in a fresh copy of the fixture.

    save one        `git ckpt save one --json`: its exit status and its JSON's keys are pinned
    = list -z       without `--json`: its exit status and its exact output are pinned
    ~ save -q       without `--json`: its exit status is pinned
    ? doctor        only the keys are pinned, since the exit status depends on the machine
    $ touch file    a shell command, which must succeed

`{pushed}` is the entry that make_fixture.py noted under that label.
"""

import json
import re
import shlex

from released_store import recorded

TOURS = {
    "saving": """
        save one --message note
        save one
        save one --force
        = save two --quiet
        list
        = list -z
        drop one
        scope
        scope start --all -- .env src
        log --max-count 2
        log --all -- .env
        $ git ckpt log --follow --json | head -1 | grep -q '"id"'
        show
        show {agent}
        show start -- src
        show start:.env
        = show start:src/util.py
        = show {removed} --name-status -z
        = show {removed} --name-only -z
        ~ show {removed} --stat
        diff start middle
        = diff start middle -- src .env
        = diff start middle --name-only -z -- src .env
        = diff start --name-status -- src .env
        ~ diff start --stat --exit-code
        = difftool start middle --extcmd cat -y -- .env
        = difftool start middle --extcmd cat --no-prompt -- .env
        $ git config difftool.mine.cmd 'cat "$LOCAL/.env"'
        = difftool start middle --dir-diff --tool mine
        ~ browse
        no-such-command
        save --no-such-flag
    """,
    "restoring": """
        restore start --dry-run
        restore start --strict
        restore start -- .env
        restore middle --keep-outside
        restore start --head --state
        undo --dry-run
        undo --strict
        undo
        redo --dry-run --strict
        redo
        restore after-agent --conversation
        restore {agent}^ --only-conversation
        revert {typed} --dry-run --strict
        revert {agent}
        restore latest --dry-run
        restore refs/ckpt/saved/start --dry-run
        restore linked/side --dry-run
        restore 0.seconds.ago --dry-run
        restore no-such-name
        restore --continue
        restore --abort
        log --all
    """,
    "recording": """
        run -- sh -c 'touch made; exit 7'
        run --isolated -- touch isolated
        run --isolated -- sh -c 'touch failed; false'
        init bash
        init zsh
        init fish
        init --client
        disable
        enable --force
        enable --all
        disable --global
        daemon status
        $ $(git ckpt init --client) begin --session $PPID </dev/null
        daemon status
        daemon stop
        $ mkdir ../plain; cd ../plain; git ckpt enable --shadow; git ckpt save; test -z "$(ls -A)"
        uninstall claude
        $ echo '{{"event": "prompt", "conversation": "c", "prompt": "hello"}}' | git ckpt hook json
        install gemini
        install codex
        install cursor
        install opencode
        install copilot
        install --user claude
        uninstall --user claude
        completion bash
        completion zsh
        completion fish
        = completion -- restore mid
    """,
    "confining": """
        run --confine -- touch made
    """,
    "effects": """
        effects
        effects start
        effects --explain 'git push'
        compensate {pushed} --dry-run
        compensate {pushed}
        $ test -f ../data/compensated
        $ printf '[gate]\\nshell = "deny"\\n' >> .git/ckpt/config.toml
        run -- git push -q origin main
        approve --list
        approve
        run -- git push -q origin main
        $ git ckpt compensate --done "$(git ckpt log -n 1 --json | sed 's/.*"id": *\\([0-9]*\\).*/\\1/')"
        trust --revoke
        trust --show
        trust
        log --all
    """,
    "tasks": """
        task
        task resume login
        task save login --goal g --decision d --next n --artifact README --no-artifact src/app.py --check true
        task verify login --run false --finding broken
        task complete login --run true --finding fine --outcome done
        task save login --reopen
        task complete login --manual looked
        task save old --goal g
        task save new --goal g
        task supersede old new --outcome replaced
        task list --open
        task close new --outcome unwanted
        task log
        task log login
        task drop old
    """,
    "sharing": """
        push origin --dry-run
        push origin start login
        push origin start middle --force --allow-ignored
        push origin middle --delete
        $ git clone -q ../remote.git ../other; cd ../other; git ckpt fetch; git ckpt task save login --next theirs
        $ cd ../other; git ckpt push origin login
        task save login --next ours
        fetch origin --prune
        list
        task merge login
        task merge login --theirs
        task accept login
        task merge login --ours
        restore origin/start --dry-run
    """,
    "forking": """
        promote middle --branch promoted --message note --no-gpg-sign
        promote linked/side --allow-empty
        $ git config gpg.program false
        promote start --gpg-sign
        $ printf '[fork]\\nsetup = "touch set-up"\\n' >> .git/ckpt/config.toml
        fork start ../one --branch one --setup
        fork after-agent ../two --conversation --no-setup
        fork linked/side ../three --onto main --base main~1
    """,
    "upkeep": """
        uninstall claude
        ? doctor
        gc --dry-run
        gc
        fsck --dry-run
        fsck
        purge --dry-run -- .env
        purge .env
        $ mkdir -p build; echo only-copy > build/doomed; git ckpt save --quiet doomed; rm build/doomed
        $ LC_ALL=C sed -i s/only-copy/ONLY-COPY/ .git/ckpt/vault/packs/*
        fsck --dry-run
        fsck --drop
        purge --all
        purge --all --force
        drill
        ~ drill --interactive
    """,
}
_EVERYWHERE = {"--json", "--quiet", "--help"}


def take(name, store):
    """Runs a tour, and yields what is pinned of each of its commands."""
    entries = {label: moment["checkpoint"] for label, moment in recorded("expected")["moments"].items()}
    for line in map(str.strip, TOURS[name].strip().splitlines()):
        mark, text = re.fullmatch(r"(?:([=~?$]) )?(.*)", line.format(**entries)).groups("")
        if mark == "$":
            store.project.call("sh", "-ec", text)
            continue
        words = shlex.split(text)
        if mark in ("", "?"):
            words.insert(1, "--json")
        done = store.project.ckpt(*words, status=None)
        answer = {"line": line} if mark == "?" else {"line": line, "status": done.returncode}
        if mark == "=":
            answer["output"] = done.stdout
        elif "--json" in words and done.stdout:
            answer["keys"] = dict(sorted(_keys(json.loads(done.stdout))))
        yield answer


def _keys(value, path=""):
    """Each key, as in `.changes[].path`, with its type. Null has the empty one, which sorts before any other."""
    types = {dict: "object", list: "array", str: "string", bool: "boolean", int: "number", float: "number"}
    yield path or ".", types.get(type(value), "")
    if isinstance(value, dict):
        for key, each in value.items():
            yield from _keys(each, f"{path}.{key}")
    elif isinstance(value, list):
        for each in value:
            yield from _keys(each, f"{path}[]")


def flags_of(project, command):
    """Each flag that the command's help lists, as all of its spellings."""
    text = project.ckpt(*command.split(), "-h").stdout
    flags = re.findall(r"^  (-\S+(?: \S+)*)", text, re.MULTILINE)
    return [re.findall(r"(?<!\S)--?[\w-]+", each) for each in flags]


def flags_in_help(project):
    commands = re.findall(r"^   (\w+) ", project.ckpt("-h").stdout, re.MULTILINE)
    actions = re.findall(r"^    (\w+)\b", project.ckpt("task", "-h").stdout, re.MULTILINE)
    return {command: flags_of(project, command) for command in (*commands, *(f"task {each}" for each in actions))}


def untried(flags):
    """The commands and flags that are in no tour."""
    text, missing = "".join(TOURS.values()), []
    for command, each_flag in flags.items():
        uses = re.findall(rf"(?:^ *(?:[=~?] )?|git ckpt ){command}\b(.*)", text, re.MULTILINE)
        tried = _EVERYWHERE.union(" ".join(uses).replace(";", " ").split())
        missing += [f"{command} {spellings[-1]}" for spellings in each_flag if tried.isdisjoint(spellings)]
        missing += [] if uses else [command]
    return missing
