// The entries that have been read so far: the newest page, the older pages that were asked for, and live changes.
"use strict";

/** @import { Entry } from "./types" */

const PAGE = 100;
const MOST_UNFOLDED_EDITS = 3;

/**
 * An entry of the timeline's top level. A prompt has its tool calls, in the order that they ran.
 * @typedef {{entry: Entry, calls: Entry[]}} Row
 */

class Journal {
  /** @type {Map<number, Entry>} */
  #entries = new Map();
  /** @type {number | undefined} the oldest entry of the last page */
  #oldest;
  /** @type {Promise<void> | undefined} */
  #loading;
  hasOlder = true;

  /** @param {(words: string[]) => Promise<Entry[]>} ask runs a git ckpt command */
  constructor(ask) {
    this.ask = ask;
  }

  get isEmpty() {
    return this.#entries.size === 0;
  }

  /** @param {Entry} entry as it is now */
  update(entry) {
    this.#entries.set(entry.id, entry);
  }

  /** Reads the next older page. While one is being read, a second call waits for that one. */
  loadPage() {
    this.#loading ??= this.#readPage().finally(() => (this.#loading = undefined));
    return this.#loading;
  }

  async #readPage() {
    const before = this.#oldest === undefined ? [] : ["--before", String(this.#oldest)];
    const page = await this.ask(["log", "-n", String(PAGE), ...before]);
    // An entry that is here already came from the follower, which keeps it up to date.
    page.filter((entry) => !this.#entries.has(entry.id)).forEach((entry) => this.update(entry));
    this.#oldest = page.at(-1)?.id ?? this.#oldest;
    this.hasOlder = page.length === PAGE;
  }

  /**
   * One entry, also from beyond the pages that have been read.
   * @param {number} id
   * @returns {Promise<Entry | undefined>}
   */
  async find(id) {
    const entry = this.#entries.get(id) ?? (await this.ask(["log", "-n", "1", "--before", String(id + 1)]))[0];
    return entry?.id === id ? entry : undefined;
  }

  /**
   * Newest first. If a page begins in the middle of a turn, its calls stand under a stand-in for their prompt.
   * @returns {Row[]}
   */
  rows() {
    /** @type {Map<number, Row>} */
    const rows = new Map();
    for (const entry of [...this.#entries.values()].sort((a, b) => a.id - b.id)) {
      if (entry.kind !== "tool" || entry.turn === null || entry.turn === entry.id) {
        rows.set(entry.id, { entry, calls: [] });
      } else {
        const row = rows.get(entry.turn) ?? { entry: promptOf(entry, entry.turn), calls: [] };
        row.calls.push(entry);
        rows.set(entry.turn, row);
      }
    }
    return [...rows.values()].sort((a, b) => b.entry.id - a.entry.id);
  }

  /**
   * Whether an agent's tool call that is running now has said that it writes this file.
   * @param {string} path
   */
  isBeingEditedByAgent(path) {
    return [...this.#entries.values()].some((entry) => entry.ended === null && entry.files?.includes(path));
  }
}

/**
 * @param {Entry} call
 * @param {number} id
 * @returns {Entry}
 */
function promptOf(call, id) {
  const nothing = { paths: [], index: false, head: false, refs: [], git_files: [], effects: [], outside_files: [] };
  const command = call.prompt ?? "An earlier prompt";
  return { ...call, ...nothing, id, kind: "prompt", command, ended: call.began, exit: null, missed: false };
}

/**
 * Whether an entry changed something that a revert could take back.
 * @param {Entry} entry
 */
function hasChanges(entry) {
  const lists = [entry.paths, entry.refs, entry.git_files, entry.outside_files];
  return entry.index || entry.head || lists.some((list) => list.length > 0);
}

/**
 * Whether it is a command or a tool call that went well, and changed nothing.
 * @param {Entry} entry
 */
function isIdle(entry) {
  const hasNews = hasChanges(entry) || entry.effects.length > 0 || entry.missed || entry.ended === null;
  // A failed test run explains what an agent did next, but a mistyped command explains nothing.
  return !hasNews && (entry.kind === "command" || (entry.kind === "tool" && !entry.exit));
}

/**
 * Puts each long run of outside changes in a list of its own. With auto-save, there is one for each pause in typing.
 * @param {Row[]} rows
 * @returns {(Row | Row[])[]}
 */
function foldEdits(rows) {
  /** @type {Row[][]} */
  const runs = [];
  const isEdit = (/** @type {Row} */ { entry }) => entry.kind === "outside" && !entry.missed;
  for (const row of rows) {
    const run = runs.at(-1);
    if (run && isEdit(row) && isEdit(run[0])) {
      run.push(row);
    } else {
      runs.push([row]);
    }
  }
  return runs.flatMap((run) => /** @type {(Row | Row[])[]} */ (run.length > MOST_UNFOLDED_EDITS ? [run] : run));
}

module.exports = { Journal, PAGE, foldEdits, hasChanges, isIdle };
