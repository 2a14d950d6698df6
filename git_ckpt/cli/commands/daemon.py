"""`daemon`."""

from argparse import ArgumentParser, Namespace

from git_ckpt.capture.hook import number
from git_ckpt.cli import context
from git_ckpt.cli.console import DONE, Console
from git_ckpt.cli.words import count
from git_ckpt.ipc import control


def configure(parser: ArgumentParser, command: str) -> None:
    parser.add_argument(
        "action", choices=("status", "stop"), metavar="status|stop", help="the next hook starts it again"
    )


def run(args: Namespace, console: Console) -> int:
    own_dir = context.repository(console).own_dir
    if args.action == "stop":
        pid = control.stop(own_dir)
        if args.json:
            console.json({"running": False, "pid": None, "stopped": pid})
        console.say(f"Stopped the daemon (pid {pid})." if pid else "No daemon is running.")
        return DONE

    status = control.ask(own_dir, "status") or {}
    pid, watches, why = number(status, "pid"), number(status, "watches"), status.get("scans_because")
    if args.json:
        console.json({"running": pid is not None, "pid": pid, "watches": watches, "scans_because": why or None})
    elif pid:
        how = f"scans in full at each hook, because {why}" if why else f"watches {count(watches or 0, 'directory')}"
        console.say(f"The daemon is running (pid {pid}), and {how}.")
    else:
        console.say("No daemon is running. The next hook starts one.")
    return DONE
