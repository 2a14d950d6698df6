"""`drill`: damages a scratch repository in every way at once, restores it, and checks each byte."""

import tempfile
from argparse import Namespace

from git_ckpt.cli.console import DONE, FAILED, Console, escape
from git_ckpt.cli.drill.scratch import COMMANDS, Scratch, differing
from git_ckpt.cli.parser import Parser
from git_ckpt.errors import UsageError


def configure(parser: Parser, command: str) -> None:
    kinds = parser.exclusive_group()
    kinds.add_argument("-i", "--interactive", action="store_true", help="put another tool's undo through the drill")
    kinds.add_argument("--vscode", action="store_true", help="try the VS Code extension on a demo repository")
    parser.add_argument("--program", metavar="COMMAND", help="with --vscode, the editor; by default, the first on PATH")


def run(args: Namespace, console: Console) -> int:
    if args.program and not args.vscode:
        raise UsageError("--program goes only with --vscode")
    if args.vscode:
        from git_ckpt.cli.drill import in_vscode

        return in_vscode.run(console, args.program)
    if args.interactive:
        from git_ckpt.cli.drill import guided

        return guided.run(console)
    checks: list[dict[str, object]] = []

    def check(claim: str, problems: list[str]) -> None:
        checks.append({"check": claim, "passed": not problems, "problems": problems})
        mark = console.paint("FAILED", "red") if problems else console.paint("ok", "green")
        lines = [f"{mark}  {claim}", *(f"    {escape(problem)}" for problem in problems)]
        if not args.json and (problems or not console.is_quiet):
            console.write("".join(f"{line}\n" for line in lines))

    def run_and_show(*words: str) -> None:
        console.say(console.paint(f"$ git ckpt {' '.join(words)}", "bold"))
        if output := scratch.ckpt(*words).rstrip("\n"):
            console.say(output)

    with tempfile.TemporaryDirectory(prefix="git-ckpt-drill-") as directory:
        scratch = Scratch(directory)
        console.say("A drill in a scratch repository. Nothing of yours is touched.", "")
        saved = scratch.snapshot()
        run_and_show("save", "before")
        console.say(console.paint("# edit src/app.py by hand", "dim"))
        scratch.edit_source()
        for words in COMMANDS:
            run_and_show("run", "--", *words)
        console.say(console.paint("# edit .env by hand", "dim"))
        scratch.edit_secret()
        damaged = scratch.snapshot()

        report = scratch.ckpt_json("restore", "before", "--dry-run")
        run_and_show("restore", "before")
        console.say("")
        check("every path is as it was saved, byte for byte", differing(saved, scratch.snapshot()))
        check("each change is put under the command that made it, or under outside", scratch.misattributed(report))
        scratch.ckpt("undo")
        check("'git ckpt undo' brings all of it back", differing(damaged, scratch.snapshot()))
        check("neither .env nor node_modules is in git's objects", scratch.leaked())

    passed = all(each["passed"] for each in checks)
    if args.json:
        console.json({"passed": passed, "checks": checks, "report": report})
    console.say("", "The drill passed." if passed else "The drill FAILED.")
    return DONE if passed else FAILED
