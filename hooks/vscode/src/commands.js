// The commands that package.json declares. One that is run on a row of the timeline is given that row's node.
"use strict";

const vscode = require("vscode");
const { changesOf, piecesOf } = require("./changes");
const { notify, showError, showText, whileShowing } = require("./dialogs");
const { openChange, openChanges, versionOf } = require("./diffs");
const { changingEntries, pickCheckpoint, pickEntry, pickHunk } = require("./pickers");
const { CkptError, literal } = require("./program");
const { hunkLines } = require("./reports");
const { planAndRun, takenBack } = require("./restoring");
const { save } = require("./saving");
const { Node } = require("./timeline");
const { isUndone, nameOf } = require("./words");

/** @import { Folders } from "./folders" */
/** @import { Row } from "./journal" */
/** @import { Repository } from "./repository" */
/** @import { Entry, Hunk, Status } from "./types" */

const MOST_HISTORY = 500; // entries in a file's history
const MOST_HUNK_LINES = 5; // of each side, in the plan for a hunk

/**
 * One file of one entry. `line` is the cursor's, from 1, if that is in the file as the entry left it.
 * @typedef {{repository: Repository, row: Row, path: string, line?: number}} FileTarget
 */

/** @param {Repository} repository */
async function undo(repository) {
  /** @param {string[]} words */
  const run = (words) => planAndRun(repository, { words, subject: (plan) => takenBack(repository, plan) });
  try {
    await run(["undo"]);
  } catch (error) {
    /** @type {Status} */
    const status = await repository.json(["status"]);
    const readings = await Promise.all(status.undo_preview.readings.map((id) => repository.journal?.find(id)));
    if (readings.length === 0) {
      throw error;
    }
    const entry = await pickEntry(
      "Undo which one?",
      readings.filter((each) => each !== undefined),
    );
    if (entry) {
      await run(["undo", String(entry.id)]);
    }
  }
}

/**
 * @param {Repository} repository
 * @param {Entry} [given]
 */
async function revert(repository, given) {
  const candidates = changingEntries(repository).filter((each) => !isUndone(each));
  if (!given && candidates.length === 0) {
    throw new CkptError("there is nothing to revert");
  }
  const entry = given ?? (await pickEntry("Revert which entry?", candidates));
  if (entry) {
    await planAndRun(repository, { words: ["revert", String(entry.id)], subject: () => nameOf(entry) });
  }
}

/** @param {FileTarget} target */
function revertFile({ repository, row: { entry }, path }) {
  const words = ["revert", String(entry.id), "--", literal(path)];
  return planAndRun(repository, { words, subject: () => `what ${nameOf(entry)} did to ${path}` });
}

/** @param {FileTarget} target */
async function revertHunk(target) {
  const { repository, row, path, line } = target;
  const id = String(row.entry.id);
  const listing = ["revert", id, "--list-hunks", "--", literal(path)];
  /** @type {{hunks: Hunk[]}} */
  const { hunks } = await whileShowing("git ckpt: planning", repository.json(listing));
  const left = piecesOf(hunks).filter(({ status }) => status !== "reverted");
  if (left.length === 0) {
    throw new CkptError(`${nameOf(row.entry)} has no hunk left to revert in '${path}'`);
  }
  const atCursor = left.find(({ first, last }) => line !== undefined && first <= line && line <= last);
  /** @param {{first: number}} hunk */
  const look = ({ first }) => openFile(target, { preserveFocus: true, selection: rangeOf(first) }).catch(showError);
  const hunk = atCursor ?? (left.length === 1 ? left[0] : await pickHunk(left, look));
  if (hunk) {
    const preview = hunkLines(hunk, MOST_HUNK_LINES);
    const subject = () => `a hunk of ${nameOf(row.entry)}`;
    await planAndRun(repository, { words: ["revert", id, "--hunk", hunk.id], subject, preview });
  }
}

/** @param {number} line from 1 */
function rangeOf(line) {
  const position = new vscode.Position(Math.max(line - 1, 0), 0);
  return new vscode.Range(position, position);
}

/**
 * @param {Repository} repository
 * @param {Entry} entry
 * @param {"before" | "after"} side a save has only one checkpoint
 * @param {string} [path]
 */
function restoreEntry(repository, entry, side, path) {
  const isSave = entry.kind === "save";
  const checkpoint = side === "before" && !isSave ? `${entry.id}^` : String(entry.id);
  const moment = isSave ? `checkpoint ${entry.name ?? `#${entry.id}`}` : `${side} ${nameOf(entry)}`;
  const words = ["restore", checkpoint, ...(path ? ["--", literal(path)] : [])];
  return planAndRun(repository, { words, subject: () => `${path ?? "the workspace"} to ${moment}` });
}

/** @param {Repository} repository */
async function restore(repository) {
  const picked = await pickCheckpoint(repository);
  if (picked) {
    await planAndRun(repository, { words: ["restore", picked.checkpoint], subject: () => picked.subject });
  }
}

/**
 * @param {FileTarget} target
 * @param {vscode.TextDocumentShowOptions} [options]
 * @param {() => boolean} [isStillWanted]
 */
async function openFile({ repository, row, path }, options, isStillWanted = () => true) {
  const isPath = (/** @type {{path: string}} */ change) => change.path === path;
  const change = row.entry.outside_files.find(isPath) ?? (await changesOf(repository, row)).find(isPath);
  if (!change) {
    throw new CkptError(`'${path}' is the same before and after ${nameOf(row.entry)}`);
  }
  if (isStillWanted()) {
    await openChange(repository, row, change, options);
  }
}

/**
 * Lists the entries that changed a file, and shows each one's diff as the user moves through them.
 * @param {Repository} repository
 * @param {string} path
 */
async function showHistory(repository, path) {
  const words = ["log", "-n", String(MOST_HISTORY), "--", literal(path)];
  /** @type {Entry[]} */
  const entries = repository.journal ? await whileShowing("git ckpt: reading", repository.json(words)) : [];
  if (entries.length === 0) {
    notify(`No recorded entry has changed ${path}.`);
    return;
  }
  /** @type {Entry | undefined} */
  let wanted;
  /** @param {Entry} entry */
  const targetOf = (entry) => ({ repository, row: { entry, calls: [] }, path });
  /** @param {Entry} entry */
  const look = (entry) => {
    wanted = entry;
    // One that cannot be shown says why once it is picked.
    openFile(targetOf(entry), { preserveFocus: true }, () => wanted === entry).catch(() => {});
  };
  const title =
    entries.length === MOST_HISTORY ? `The newest ${MOST_HISTORY} changes to ${path}` : `History of ${path}`;
  const entry = await pickEntry(title, entries, look);
  wanted = undefined;
  if (entry) {
    await openFile(targetOf(entry));
  }
}

/**
 * @param {Repository} repository
 * @param {"enable" | "disable"} command
 */
async function setRecording(repository, command) {
  await whileShowing(
    command === "enable" ? "git ckpt: taking the first checkpoint" : "git ckpt",
    repository.json([command]),
  );
  await repository.refresh();
}

/** @param {Repository} repository */
async function showStatus(repository) {
  const { stdout, stderr } = await whileShowing(
    "git ckpt: reading",
    repository.program.run(repository.root, ["status"]),
  );
  await showText("Status", (stdout + stderr).trimEnd().split("\n"));
}

/**
 * The file and the entry that a command means: those of a row, of a hover's link, or of the open diff.
 * @param {Folders} folders
 * @param {unknown} given
 * @returns {Promise<FileTarget>}
 */
async function fileTarget(folders, given) {
  if (given instanceof Node && given.row && given.change) {
    return { repository: given.repository, row: given.row, path: given.change.path };
  }
  const editor = vscode.window.activeTextEditor;
  const isLink = typeof given === "object" && given !== null && "entry" in given;
  const version = isLink
    ? /** @type {import("./diffs").Version} */ (given)
    : versionOf(given instanceof vscode.Uri ? given : editor?.document.uri);
  const repository = folders.repositories.find(({ root }) => root === version?.root);
  const entry = version && (await repository?.journal?.find(version.entry));
  if (!version || !repository || !entry || entry.began !== version.began) {
    throw new CkptError("open one of a timeline entry's changes first");
  }
  const row = repository.journal?.rows().find((each) => each.entry.id === entry.id) ?? { entry, calls: [] };
  const cursor = versionOf(editor?.document.uri);
  const hasCursor = !isLink && cursor?.isAfter && cursor.entry === entry.id && cursor.path === version.path;
  return {
    repository,
    row,
    path: version.path,
    line: editor && hasCursor ? editor.selection.active.line + 1 : undefined,
  };
}

/**
 * The file whose history is wanted: that of a row, of the Explorer's selection, or of the open editor.
 * @param {Folders} folders
 * @param {unknown} given
 */
function historyTarget(folders, given) {
  if (given instanceof Node && given.change) {
    return { repository: given.repository, path: given.change.path };
  }
  const uri = given instanceof vscode.Uri ? given : vscode.window.activeTextEditor?.document.uri;
  const version = versionOf(uri);
  const repository = version ? folders.repositories.find(({ root }) => root === version.root) : folders.holding(uri);
  if (!uri || !repository) {
    throw new CkptError("open a file of a git repository first");
  }
  return { repository, path: version?.path ?? repository.pathOf(uri.fsPath) };
}

/** @param {Folders} folders */
function registerCommands(folders) {
  /**
   * @param {(repository: Repository, node?: Node) => unknown} run
   * @param {(repository: Repository) => boolean} [isFit]
   */
  const onRepository = (run, isFit) => async (/** @type {unknown} */ given) => {
    const node = given instanceof Node ? given : undefined;
    const repository = node?.repository ?? (await folders.choose(isFit));
    return repository && run(repository, node);
  };
  /** @param {(target: FileTarget) => unknown} run */
  const onFile = (run) => async (/** @type {unknown} */ given) => run(await fileTarget(folders, given));
  /** @param {"before" | "after"} side */
  const restoreRow = (side) => (/** @type {Node} */ node) =>
    node.row && restoreEntry(node.repository, node.row.entry, side);
  /** @param {boolean} isOn */
  const showIdle = (isOn) => () => vscode.workspace.getConfiguration("gitCkpt").update("showIdle", isOn, true);

  /** @type {Record<string, (given: any) => unknown>} */
  const commands = {
    save: onRepository(save),
    undo: onRepository(undo),
    redo: onRepository((repository) =>
      planAndRun(repository, { words: ["redo"], subject: (plan) => takenBack(repository, plan) }),
    ),
    restore: onRepository(restore),
    revert: onRepository((repository, node) => revert(repository, node?.row?.entry)),
    recover: onRepository(
      (repository) => planAndRun(repository, { words: ["recover", repository.root], subject: () => repository.name }),
      ({ state }) => state === "lost",
    ),
    enable: onRepository(
      (repository) => setRecording(repository, "enable"),
      ({ state }) => state === "off",
    ),
    disable: onRepository(
      (repository) => setRecording(repository, "disable"),
      ({ state }) => state === "recording",
    ),
    showStatus: onRepository(showStatus),
    loadOlder: onRepository((repository) => whileShowing("git ckpt: reading", repository.loadOlder())),
    restoreBefore: restoreRow("before"),
    restoreAfter: restoreRow("after"),
    restoreSave: restoreRow("after"),
    revertFile: onFile(revertFile),
    revertHunk: onFile(revertHunk),
    restoreFile: onFile(({ repository, row, path }) => restoreEntry(repository, row.entry, "before", path)),
    openLink: onFile((target) => openFile(target)),
    openFile: onFile(({ repository, path }) =>
      vscode.commands.executeCommand("vscode.open", vscode.Uri.file(repository.fileOf(path))),
    ),
    openChanges: (/** @type {Node} */ { repository, row, change }) =>
      row && (change ? openChange(repository, row, change, { preserveFocus: true }) : openChanges(repository, row)),
    fileHistory: (given) => {
      const { repository, path } = historyTarget(folders, given);
      return showHistory(repository, path);
    },
    refresh: () => folders.reload(),
    showIdle: showIdle(true),
    hideIdle: showIdle(false),
  };
  const registered = Object.entries(commands).map(([name, run]) =>
    vscode.commands.registerCommand(`gitCkpt.${name}`, async (given) => {
      try {
        await run(given);
      } catch (error) {
        showError(error);
      }
    }),
  );
  return vscode.Disposable.from(...registered);
}

module.exports = { registerCommands };
