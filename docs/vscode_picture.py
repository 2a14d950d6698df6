"""Takes docs/vscode-light.png and docs/vscode-dark.png of the demo. It needs code-server and chromium on PATH."""

import re
import shutil
import sys
import tempfile
from pathlib import Path

DOCS = Path(__file__).resolve().parent
sys.path[:0] = [str(DOCS.parent / "tests"), str(DOCS.parent / "tests/vscode")]

from playwright.sync_api import expect  # noqa: E402
from support import isolated_environment  # noqa: E402
from workbench import browser, demo, launcher  # noqa: E402

SIDE_BAR_WIDTH = 440


def arrange(w) -> None:
    """The agent's edit as a diff, with the timeline opened far enough to show each kind of row."""
    w.open()
    w.row("Edit cart.py").wait_for()
    box = w.side_bar.bounding_box()
    w.page.mouse.move(box["x"] + box["width"], 300)
    w.page.mouse.down()
    w.page.mouse.move(box["x"] + SIDE_BAR_WIDTH, 300)
    w.page.mouse.up()
    for label in ("Add a coupons table", "alembic upgrade head", "rm shop/legacy_prices.py", "npm install dayjs"):
        w.expand(label)
    w.row("package.json").wait_for()
    w.row("Edit cart.py").click()
    w.line("coupon.apply", ".modified").wait_for()
    w.page.mouse.move(200, 560)


def main() -> None:
    with tempfile.TemporaryDirectory() as home:
        environment = isolated_environment(Path(home))
        program = shutil.which("code-server") or sys.exit("code-server is not on PATH")
        environment |= {"PATH": launcher(Path(home, "bin"), program, environment["PATH"]), "TMPDIR": home}
        with demo(environment) as (_, server), browser(*server, size=(1120, 640), device_scale_factor=1.5) as w:
            arrange(w)
            for scheme, theme in (("light", r"\bvs(?!-)"), ("dark", r"\bvs-dark")):
                w.page.emulate_media(color_scheme=scheme)
                expect(w.page.locator(".monaco-workbench")).to_have_class(re.compile(theme + r"(\s|$)"))
                w.page.wait_for_timeout(5000)  # nothing says when the text has its colours
                w.page.screenshot(path=DOCS / f"vscode-{scheme}.png")


if __name__ == "__main__":
    main()
