// The extension's side of git ckpt, against the real program. test_logic.py makes the repository, and runs this in it.
"use strict";

const assert = require("node:assert/strict");
const { EventEmitter, once } = require("node:events");
const fs = require("node:fs");
const path = require("node:path");
const { test } = require("node:test");
const { changesOf } = require("../../hooks/vscode/src/changes");
const { Program, bytesOf, literal } = require("../../hooks/vscode/src/program");
const { Repository } = require("../../hooks/vscode/src/repository");

const ROOT = process.cwd();

async function open(t, folder, command = "git-ckpt") {
  const asked = [];
  const events = new EventEmitter();
  const repository = new Repository(
    new Program(
      () => command,
      (line) => asked.push(line),
    ),
    folder,
    () => events.emit("change"),
  );
  t.after(() => repository.dispose());
  await repository.refresh();
  async function until(condition) {
    while (!condition()) {
      await once(events, "change");
    }
  }
  return { repository, asked, until };
}

test("the journal is read a page at a time, and new entries come by themselves", async (t) => {
  const { repository, asked, until } = await open(t, ROOT);
  const ids = () => repository.journal.rows().map(({ entry }) => entry.id);
  const downFrom = (first, length) => Array.from({ length }, (_, at) => first - at);
  assert.deepEqual([repository.state, ids(), repository.journal.hasOlder], ["off", downFrom(250, 100), true]);
  assert.equal(asked.length, 2); // the brief status, and one page

  assert.equal((await repository.journal.find(7)).id, 7);
  await repository.loadOlder();
  assert.deepEqual(ids(), downFrom(250, 200));
  await repository.loadOlder();
  assert.deepEqual([ids(), repository.journal.hasOlder], [downFrom(250, 250), false]);

  await repository.json(["save", "live"]);
  await until(() => repository.journal.rows()[0].entry.name === "live");
});

test("odd names reach git ckpt as they are, from a linked folder below the root", async (t) => {
  const folder = path.join(ROOT, "../link");
  fs.symlinkSync(path.join(ROOT, "src"), folder);
  const { repository } = await open(t, folder);
  const name = "src/-n [a]*$(x) 12:30\n.py";
  assert.equal(repository.pathOf(path.join(folder, path.basename(name))), name);
  assert.deepEqual(
    [repository.fileOf("src/a"), repository.fileOf("b")],
    [path.join(folder, "a"), path.join(ROOT, "b")],
  );

  const entry = await repository.json(["run", "--", "sh", "-c", 'printf "\\377\\r\\n" > "$0"; : > "$0.2"', name]);
  const changes = await changesOf(repository, { entry, calls: [] });
  assert.deepEqual(
    changes.map(({ path }) => path),
    [name, `${name}.2`],
  );
  assert.equal(bytesOf((await repository.json(["show", `${entry.id}:${name}`])).content).toString("hex"), "ff0d0a");
  const plan = await repository.json(["revert", "--dry-run", String(entry.id), "--", literal(name)]);
  assert.deepEqual(
    plan.changes.map(({ path }) => path),
    [name],
  );
  await assert.rejects(repository.json(["log", "--", "caf\udce9"]), /not UTF-8/);
  await assert.rejects(repository.json(["restore", "liev"]), (error) => error.hints.length > 0);
});

test("each thing that can be missing is a state, and looking creates nothing", async (t) => {
  const states = [
    await open(t, path.join(ROOT, "../untouched")),
    await open(t, path.join(ROOT, "../home")),
    await open(t, path.join(ROOT, "../deleted")),
    await open(t, ROOT, "/nowhere/git-ckpt"),
    await open(t, ROOT, "false"),
  ].map(({ repository }) => repository.state);
  assert.deepEqual(states, ["off", "noRepository", "lost", "notInstalled", "failed"]);
  assert.equal(fs.existsSync(path.join(ROOT, "../untouched/.git/ckpt")), false);
});
