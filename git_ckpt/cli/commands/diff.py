"""`diff`."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from git_ckpt.cli import context, patches
from git_ckpt.cli.console import DONE, Console
from git_ckpt.restore import fetched, revisions
from git_ckpt.review import patch
from git_ckpt.store.manifest import Difference
from git_ckpt.workspace import Workspace


def configure(parser: ArgumentParser, command: str) -> None:
    parser.usage = "%(prog)s [CKPT [CKPT]] [<options>] [-- PATH...]"
    parser.add_argument("old", nargs="?", default="latest", metavar="CKPT", help="by default, latest")
    parser.add_argument("new", nargs="?", metavar="CKPT", help="by default, the workspace")
    patches.configure(parser)
    parser.add_argument("--exit-code", action="store_true", help="exit with 1 if there are differences")


@contextmanager
def compared(ws: Workspace, args: Namespace) -> Iterator[list[Difference]]:
    """The differences that the arguments ask for. Their content can be read only inside the `with`."""
    with ws.store.locked():
        target, pathspec = revisions.resolve(ws, args.old), context.pathspec(ws, args.rest)
        present = nullcontext(revisions.resolve(ws, args.new).state) if args.new else context.present_state(ws)
        with ws.store.transaction(preview=True), present as new:
            # A fetched checkpoint knows nothing of ignored files, so they are no difference.
            old = fetched.laid_over(ws, new, target.fetched)[0] if target.fetched else target.state
            yield patch.differences(ws.store.manifests, old, new, pathspec)


def run(args: Namespace, console: Console) -> int:
    with context.workspace(console, lenient=True, follow_hooks=True) as ws, compared(ws, args) as changes:
        output = b"" if args.quiet else patches.render(ws, console, args, changes)
    if args.json:
        console.json(patches.document(changes, output))
    else:
        console.page(output)
    return int(bool(changes)) if args.exit_code or args.quiet else DONE
