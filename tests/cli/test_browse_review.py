"""What `browse` has for reviewing: the search for a text, blame, and the folding of watchers' entries."""

import sqlite3
from contextlib import closing

from inprocess import in_process  # noqa: F401
from test_browse import browse

from git_ckpt import api


def ids(user):
    return [int(row.split()[0][1:]) for row in user.rows]


def test_a_search_for_text_and_blame_lead_to_the_entry(project):
    filler = "".join(f"filler {number}\n" for number in range(60))
    with api.open(project.root) as workspace:
        with workspace.turn("Add [b]retries", agent="mine") as turn:
            with turn.tool("Edit", files=["a.py"]):
                project.write("a.py", f"{filler}retry()\n")
            with turn.tool("Bash", command="migrate"), closing(sqlite3.connect(project / "dev.db")) as db:
                db.executescript("CREATE TABLE jobs (id)")
        with workspace.record("append"):
            project.write("a.py", f"{filler}retry()\nlast\n")

    async def scenario(user):
        await user.press("S", see="added or removed which text?")
        await user.press(*"retry", "enter", see="2 of 4 entries added or removed 'retry' ─")
        assert ids(user) == [1, 2]
        await user.press("j", see="+retry()")  # which is below the first screen of the diff
        await user.press("escape", "j", see="dev.db: table jobs: created, 0 rows")
        await user.press("g", "B", see="Blame which file?")
        await user.press("enter", see="a.py, after #4")
        await user.press(see="62) last")
        await user.press("k", see='for #1 "Add [b]retries"')
        await user.press("enter", see="#2 mine: Edit")
        await user.until(lambda: user.browser.screen.query("#timeline") and user.browser.screen.row.entry.id == 2)

    browse(project, scenario)


def test_the_footer_has_the_keys_that_fit(project):
    async def scenario(user):
        await user.press(see="/ search  S text  B blame  ? keys  q quit")
        await user.pilot.resize_terminal(80, 24)
        await user.press(see="r restore  b before  v revert  p hunks  f file  s save  / search  ? keys  q quit")

    browse(project, scenario)


def test_a_watchers_entries_are_folded_but_never_a_persons(project):
    with api.open(project.root) as workspace:
        workspace.save()
        for number in range(3):
            for path in (f"build/app.{number}.js", ".env", "README.md"):
                project.write(path, f"{number}\n")
                workspace.log(".")
        project.write("node_modules/pad/index.js", "patched")
        workspace.log(".")

    async def scenario(user):
        assert ids(user) == [11, 10, 9, 8, 7, 6, 4, 3, 1]
        assert user.rows[3] == "#8 outside build/app.2.js (and 2 like it: z)"
        await user.press("z", see="app.0.js")
        await user.press("G", "k", "z", see="like it")
        assert user.browser.screen.row.entry.id == 8
        await user.press("slash", *"build", see="3 of 11")

    browse(project, scenario)
