// Which files an entry changed, between which checkpoints, and how a long list of them is folded.
"use strict";

const { literal } = require("./program");

/** @import { Change, Hunk } from "./types" */
/** @import { Row } from "./journal" */
/** @import { Repository } from "./repository" */

const MOST_UNFOLDED = 12;
const CROWDED = 4; // files, from which a directory in a long list is folded
const DATABASE = /^[^/].*\.(db3?|sqlite3?)(-wal|-shm|-journal)?$/is; // in the workspace

/**
 * The checkpoints to compare. Without `after`, the other side is the workspace.
 * @typedef {{before: string, after?: string}} Sides
 */

/**
 * A save changes nothing itself, so it is compared with the workspace. So is an entry that is still running.
 * @param {Row} row
 * @returns {Sides}
 */
function sidesOf({ entry, calls }) {
  if (entry.kind === "save") {
    return { before: String(entry.id) };
  }
  const last = calls.reduce((a, b) => ((b.ended ?? Infinity) >= (a.ended ?? Infinity) ? b : a), calls[0] ?? entry);
  return last.ended === null ? { before: `${entry.id}^` } : { before: `${entry.id}^`, after: String(last.id) };
}

/**
 * The row's own changes. What others changed between the same checkpoints is left out.
 * @param {Repository} repository
 * @param {Row} row
 * @returns {Promise<Change[]>}
 */
async function changesOf(repository, row) {
  const { entry, calls } = row;
  const { before, after } = sidesOf(row);
  // Some of a turn's calls may be on a page that has not been read, so git ckpt is asked what the turn changed.
  const isWholeTurn = entry.kind === "prompt" && after !== undefined;
  const words = isWholeTurn ? ["show", String(entry.id)] : ["diff", before, ...(after ? [after] : [])];
  /** @type {{changes: Change[]}} */
  const { changes } = await repository.json([...words, "--name-status"]);
  const own = new Set([entry, ...calls].flatMap((each) => each.paths));
  return isWholeTurn || entry.kind === "save" ? changes : changes.filter((change) => own.has(change.path));
}

/**
 * What a row did to the schemas and tables of some files. Undefined unless they are all SQLite databases.
 * @param {Repository} repository
 * @param {Row} row
 * @param {Change[]} changes
 */
async function databaseLines(repository, row, changes) {
  if (!changes.every(({ path }) => DATABASE.test(path))) {
    return undefined;
  }
  const { before, after } = sidesOf(row);
  const paths = changes.map(({ path }) => literal(path));
  /** @type {{patch: string}} */
  const { patch } = await repository.json(["diff", before, ...(after ? [after] : []), "--", ...paths]);
  const lines = patch.trimEnd().split("\n");
  return lines.every((line) => line.startsWith("# ")) ? lines.map((line) => line.slice(2)) : undefined;
}

/**
 * Splits a long list into lone files and crowded directories, such as `node_modules/`.
 * @template {{path: string}} T
 * @param {T[]} changes
 * @param {string} [within] the directory that they are all in, with its last slash
 * @returns {{files: T[], directories: {path: string, changes: T[]}[]}}
 */
function fold(changes, within = "") {
  if (changes.length <= MOST_UNFOLDED) {
    return { files: changes, directories: [] };
  }
  /** @type {Map<string, T[]>} */
  const groups = new Map();
  for (const change of changes) {
    const slash = change.path.indexOf("/", within.length + 1);
    const key = slash < 0 ? change.path : change.path.slice(0, slash + 1);
    const group = groups.get(key) ?? [];
    group.push(change);
    groups.set(key, group);
  }
  const all = [...groups.values()];
  return {
    files: all.filter((group) => group.length < CROWDED).flat(),
    directories: all
      .filter((group) => group.length >= CROWDED)
      .map((changes) => ({ path: commonDirectory(changes), changes })),
  };
}

/** @param {{path: string}[]} changes */
function commonDirectory(changes) {
  let common = changes[0].path.replace(/[^/]*$/, "");
  for (const { path } of changes) {
    while (!path.startsWith(common)) {
      common = common.replace(/[^/]*\/$/, "");
    }
  }
  return common;
}

/**
 * A hunk with the lines that it removes and adds, each with its sign. `first` and `last` are where those are in the file
 * as the entry left it, from 1.
 * @typedef {Hunk & {changed: string[], first: number, last: number}} PlacedHunk
 */

/**
 * The smallest pieces that hunks can be reverted in, which are those that the editor's diff shows.
 * @param {Hunk[]} hunks
 * @returns {PlacedHunk[]}
 */
function piecesOf(hunks) {
  return hunks
    .flatMap((hunk) => (hunk.parts.length ? hunk.parts : [hunk]))
    .map((hunk) => {
      const lines = hunk.text.split(/\r?\n/).filter((line) => /^[-+ ]/.test(line));
      const changed = lines.filter((line) => !line.startsWith(" "));
      const first = Math.max(hunk.new_start + lines.indexOf(changed[0]), 1);
      const added = changed.filter((line) => line.startsWith("+")).length;
      return { ...hunk, changed, first, last: first + Math.max(added - 1, 0) };
    });
}

/**
 * The line of the saved file that a line of an edited buffer still is. Undefined if it is among the unsaved edits.
 * @param {string[]} saved
 * @param {string[]} buffer
 * @param {number} line from 0, as is the result
 */
function savedLine(saved, buffer, line) {
  if (buffer.slice(0, line + 1).every((text, at) => text === saved[at])) {
    return line;
  }
  const shifted = line + saved.length - buffer.length;
  return buffer.slice(line).every((text, at) => text === saved[shifted + at]) ? shifted : undefined;
}

module.exports = { changesOf, databaseLines, fold, piecesOf, savedLine, sidesOf };
