// The extension's logic that needs no editor. test_logic.py runs this with `node --test`.
"use strict";

const assert = require("node:assert/strict");
const fs = require("node:fs");
const { test } = require("node:test");
const { fold, piecesOf, savedLine, sidesOf } = require("../../hooks/vscode/src/changes");
const { Journal, PAGE, foldEdits, isIdle } = require("../../hooks/vscode/src/journal");
const { bytesOf } = require("../../hooks/vscode/src/program");
const { canKeepEdits, goesBeyond, hunkLines, linesOf, planOfSave } = require("../../hooks/vscode/src/reports");
const { inert, markdown, markdownOf, printable, shorten, titleOf } = require("../../hooks/vscode/src/words");
const { contributes } = require("../../hooks/vscode/package.json");

function entry(id, fields) {
  const nothing = { paths: [], refs: [], git_files: [], effects: [], outside_files: [], turn: null, undone: null };
  return { id, kind: "command", command: `command ${id}`, began: id, ended: id, exit: 0, ...nothing, ...fields };
}

function report(fields) {
  const lists = ["taken_back", "changes", "refs", "git_files", "kept", "unsure", "gaps", "effects", "running", "notes"];
  const exact = { verdict: "exact", action: "restore", dry_run: true, coverage: "full", observed: "full", head: {} };
  return { ...Object.fromEntries(lists.map((key) => [key, []])), ...exact, ...fields };
}

const change = (path, action = "modify", sources = ["agent"]) => ({ path, action, sources, entries: [1] });

test("a page that begins inside a turn has a stand-in for the prompt, until the next page brings it", async () => {
  const call = (id) => entry(id, { kind: "tool", turn: 1, prompt: "the start" });
  const pages = [
    Array.from({ length: PAGE }, (_, at) => call(PAGE + 2 - at)),
    [call(2), entry(1, { kind: "prompt", turn: 1, command: "the start and the rest" })],
  ];
  const journal = new Journal(async () => pages.shift());
  const shown = () => journal.rows().map(({ entry, calls }) => [entry.id, entry.command, calls[0].id, calls.length]);
  await Promise.all([journal.loadPage(), journal.loadPage()]);
  assert.deepEqual([shown(), journal.hasOlder], [[[1, "the start", 3, PAGE]], true]);
  await journal.loadPage();
  assert.deepEqual([shown(), journal.hasOlder], [[[1, "the start and the rest", 2, PAGE + 1]], false]);
});

test("a page does not overwrite what the follower has said since", async () => {
  const journal = new Journal(async () => [entry(1, { ended: null })]);
  const loading = journal.loadPage();
  journal.update(entry(1, { ended: 5 }));
  await loading;
  assert.equal((await journal.find(1)).ended, 5);
});

test("only a running call that names a file is taken to be editing it", () => {
  const journal = new Journal(assert.fail);
  journal.update(entry(1, { kind: "tool", files: ["done.py"] }));
  journal.update(entry(2, { kind: "tool", files: ["now.py"], ended: null }));
  journal.update(entry(3, { ended: null }));
  const edited = ["done.py", "now.py", "other.py"].filter((path) => journal.isBeingEditedByAgent(path));
  assert.deepEqual(edited, ["now.py"]);
});

test("a command is idle unless it changed something, still runs, or is an agent's that failed", () => {
  const news = [{ paths: ["a"] }, { head: true }, { effects: [{}] }, { ended: null }, { kind: "tool", exit: 1 }];
  assert.deepEqual(
    news.filter((fields) => isIdle(entry(1, fields))),
    [],
  );
  assert.ok(isIdle(entry(1, { exit: 127 })) && isIdle(entry(1, { kind: "tool" })));
});

test("long runs of edits are folded, but not across a command or a missed checkpoint", () => {
  const kinds = { e: { kind: "outside" }, c: {}, m: { kind: "outside", missed: true } };
  const rows = [..."eeeeceeemeeeee"].map((letter, at) => ({ entry: entry(at, kinds[letter]), calls: [] }));
  assert.deepEqual(
    foldEdits(rows).map((each) => each.length ?? 1),
    [4, 1, 1, 1, 1, 1, 5],
  );
});

test("a turn ends with the call that ended last, and one that runs is compared with the workspace", () => {
  const prompt = entry(1, { kind: "prompt" });
  assert.deepEqual(sidesOf({ entry: prompt, calls: [entry(2, { ended: 9 }), entry(3)] }), { before: "1^", after: "2" });
  assert.deepEqual(sidesOf({ entry: prompt, calls: [entry(2, { ended: null }), entry(3)] }), { before: "1^" });
  assert.deepEqual(sidesOf({ entry: entry(4, { kind: "save" }), calls: [] }), { before: "4" });
});

test("a crowded directory is folded at its deepest common directory, and opens one level further", () => {
  const many = (directory) => Array.from({ length: 10 }, (_, at) => change(`${directory}/${at}.js`));
  const { files, directories } = fold([change("a.py"), change("src/b.py"), ...many("lib/x/one"), ...many("lib/x/two")]);
  assert.deepEqual(
    [files.map(({ path }) => path), directories.map(({ path }) => path)],
    [["a.py", "src/b.py"], ["lib/x/"]],
  );
  const inner = fold(directories[0].changes, "lib/x/").directories;
  assert.deepEqual(
    inner.map(({ path }) => path),
    ["lib/x/one/", "lib/x/two/"],
  );
});

test("a hunk is placed at its changed lines, and is split where it can be", () => {
  const hunk = (new_start, text, parts = []) => ({ new_start, text, parts, summary: "" });
  const parts = [hunk(4, "@@ -4,3 +4,4 @@\n a\n-b\n+B\n+C\n d\n"), hunk(7, "@@ -6,3 +7,2 @@\n d\n-e\n f\n")];
  const pieces = piecesOf([hunk(4, "whole", parts)]);
  assert.deepEqual(
    pieces.map(({ first, last }) => [first, last]),
    [
      [5, 6],
      [8, 8],
    ],
  );
  assert.deepEqual(hunkLines(pieces[0], 5), ["Will take out:", "• B", "• C", "", "Will put back:", "• b"]);
});

test("the plan for a save names the sources, however many dependencies sort before them", () => {
  const changed = [...Array.from({ length: 50 }, (_, at) => `node_modules/pad/${at}.js`), "src/a.py"];
  assert.match(
    planOfSave({ saved: { id: 1, name: "one" }, changed }),
    / 51 paths changed since one: src\/a.py, node_modules\/pad\/ \(50 files\)\.$/,
  );
});

test("the lines around unsaved edits keep their blame, and the edited ones have none", () => {
  const buffer = ["a", "new", "newer", "c"];
  assert.deepEqual(
    buffer.map((_, line) => savedLine(["a", "b", "c"], buffer, line)),
    [0, undefined, undefined, 2],
  );
});

test("a plan leads with what stands, and says which changes may be the user's own", () => {
  const plan = report({
    verdict: "partial",
    changes: [change("notes", "delete", ["outside"]), ...[..."abcd"].map((name) => change(name))],
    effects: [{ entry: 4, command: "git push", reason: "pushes" }],
    gaps: [{ path: "big.bin", reason: "it is not stored" }],
    refs: [{ name: "refs/heads/topic", action: "create" }],
  });
  assert.deepEqual(linesOf(plan, 2).join("\n").split("\n\n"), [
    "Partial: 1 gap and 1 effect will still stand.",
    "Cannot be taken back:\n• big.bin: it is not stored\n• #4 git push: pushes",
    "Will change:\n• a\n• b\n• and 2 more",
    "Will delete:\n• notes (may be your own edit)",
    "Will change in git:\n• branch topic (created)",
  ]);
  assert.deepEqual([canKeepEdits(plan), canKeepEdits({ ...plan, coverage: "none" })], [true, false]);
});

test("a plan has to be agreed to again if it has grown, but not if it has shrunk", () => {
  const agreed = report({ changes: [change("a"), change("b")], taken_back: [1] });
  const grown = [
    { changes: [change("c")] },
    { changes: [change("a", "delete")] },
    { changes: [{ ...change("a"), entries: [1, 2] }] },
    { taken_back: [2] },
    { index: true },
    { effects: [{ entry: 2, command: "git push", reason: "pushes" }] },
  ];
  assert.deepEqual(
    grown.filter((fields) => !goesBeyond({ ...agreed, ...fields }, agreed)),
    [],
  );
  assert.equal(goesBeyond({ ...agreed, changes: [change("a")] }, agreed), false);
});

test("users' text stays text", () => {
  assert.equal(printable("a\nb\x1b\u202e\udce9 é 😀"), "a\\nb\\u001b\\u202e\\udce9 é 😀");
  assert.doesNotMatch(inert("[run](command:x) $(zap) $(date)"), /\]\(|\$\(/);
  assert.equal(markdown("    ![a](http://b) <i>\n\n# `c`"), "\\!\\[a\\]\\(http\\:\\/\\/b\\) \\<i\\>  \n\\# \\`c\\`");
  const hostile = "[x](command:y)";
  const fields = { kind: "tool", agent: hostile, tool: hostile, command: hostile, message: hostile };
  assert.doesNotMatch(markdownOf(entry(1, { ...fields, effects: [{ reason: hostile }] }), hostile), /(?<!\\)\[/);
  assert.equal(titleOf(entry(1, { command: " two\n\tlines " })), "two lines");
  assert.equal(shorten("😀".repeat(9), 3), "😀😀…");
});

test("a file's exact bytes come back from JSON", () => {
  assert.equal(bytesOf("é\udcff\udc80😀\0💀").toString("hex"), "c3a9ff80f09f988000f09f9280");
});

test("each command that a menu or an empty view names is declared, and each that is declared is implemented", () => {
  const declared = contributes.commands.map(({ command }) => command);
  const named = JSON.stringify([contributes.menus, contributes.viewsWelcome]).match(
    /(?<="command":"|command:)gitCkpt\.\w+/g,
  );
  assert.deepEqual(
    named.filter((command) => !declared.includes(command)),
    [],
  );
  const source = ["commands", "extension"]
    .map((name) => fs.readFileSync(require.resolve(`../../hooks/vscode/src/${name}`)))
    .join("");
  const isImplemented = (command) =>
    source.includes(`    ${command.split(".")[1]}: `) || source.includes(`"${command}"`);
  assert.deepEqual(
    declared.filter((command) => !isImplemented(command)),
    [],
  );
});
