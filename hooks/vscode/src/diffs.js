// Opens checkpoints' files in the editor's own diff. They are served as a read-only file system.
"use strict";

const fs = require("node:fs");
const { basename, isAbsolute } = require("node:path");
const vscode = require("vscode");
const { changesOf, databaseLines, fold, sidesOf } = require("./changes");
const { showText } = require("./dialogs");
const { CkptError, bytesOf } = require("./program");
const { count, inert, printable, shorten, titleOf } = require("./words");

/** @import { Row } from "./journal" */
/** @import { Repository } from "./repository" */
/** @import { Change } from "./types" */

const SCHEME = "git-ckpt";
const MOST_FILES = 40; // in one editor; it reads both sides of each at once
const IMAGE = /\.(avif|bmp|gif|ico|jpe?g|png|webp)$/i;

/**
 * What a URI of ours stands for. It is the authority, in hex: the editor's image viewer cannot load a URI with a query.
 * @typedef {object} Version
 * @property {string} root
 * @property {string} path as the journal has it
 * @property {string | null} checkpoint null for the side on which the file does not exist
 * @property {number} entry whose change is being looked at
 * @property {number} began tells that entry from one with the same number in a journal that was made anew
 * @property {boolean} isAfter
 */

/**
 * @param {vscode.Uri | undefined} uri
 * @returns {Version | undefined}
 */
function versionOf(uri) {
  return uri?.scheme === SCHEME ? JSON.parse(Buffer.from(uri.authority, "hex").toString()) : undefined;
}

/** @implements {vscode.FileSystemProvider} */
class CheckpointFiles {
  onDidChangeFile = new vscode.EventEmitter().event;
  /** @type {Promise<unknown>[]} the reads wait in these two lines, so that no more processes run at once */
  #lines = [Promise.resolve(), Promise.resolve()];

  /** @param {import("./program").Program} program */
  constructor(program) {
    this.program = program;
  }

  /** @param {vscode.Uri} uri */
  async readFile(uri) {
    const version = versionOf(uri);
    if (!version || !vscode.workspace.isTrusted || !vscode.workspace.workspaceFolders) {
      throw vscode.FileSystemError.NoPermissions("git ckpt runs only in a trusted workspace");
    }
    if (version.checkpoint === null) {
      return new Uint8Array();
    }
    const [first, second] = this.#lines;
    const read = first.then(() => this.program.json(version.root, ["show", `${version.checkpoint}:${version.path}`]));
    this.#lines = [second, read.catch(() => {})];
    return bytesOf((await read).content);
  }

  stat() {
    return { type: vscode.FileType.File, ctime: 0, mtime: 0, size: 0 };
  }

  watch() {
    return new vscode.Disposable(() => {});
  }

  readDirectory = refuse;
  createDirectory = refuse;
  writeFile = refuse;
  delete = refuse;
  rename = refuse;
}

/** @returns {never} */
function refuse() {
  throw vscode.FileSystemError.NoPermissions();
}

/** @param {import("./program").Program} program */
function serveCheckpoints(program) {
  const options = {
    isCaseSensitive: true,
    isReadonly: new vscode.MarkdownString("This is a checkpoint's copy of the file."),
  };
  return vscode.workspace.registerFileSystemProvider(SCHEME, new CheckpointFiles(program), options);
}

/**
 * The two sides of a change. No checkpoint has the later side of a file outside the workspace, so that is the file itself.
 * @param {Repository} repository
 * @param {Row} row
 * @param {Change} change
 */
function urisOf(repository, row, { path, action }) {
  const { before, after } = sidesOf(row);
  const file = repository.fileOf(path);
  const shown = printable(isAbsolute(path) ? path : `/${path}`);
  /** @type {(checkpoint: string | null, isAfter: boolean) => vscode.Uri} */
  const uri = (checkpoint, isAfter) => {
    /** @type {Version} */
    const version = { root: repository.root, path, checkpoint, entry: row.entry.id, began: row.entry.began, isAfter };
    const authority = Buffer.from(JSON.stringify(version)).toString("hex");
    return vscode.Uri.from({ scheme: SCHEME, authority, path: shown });
  };
  const left = uri(action === "create" ? null : before, false);
  if (action !== "delete" && after && !isAbsolute(path)) {
    return [left, uri(after, true)];
  }
  return [left, action !== "delete" && fs.existsSync(file) ? vscode.Uri.file(file) : uri(null, true)];
}

/** @param {Row} row */
function labelOf({ entry }) {
  return inert(
    entry.kind === "save" ? `since ${entry.name ?? `#${entry.id}`}` : `#${entry.id} ${shorten(titleOf(entry), 40)}`,
  );
}

/**
 * @param {Repository} repository
 * @param {Row} row
 * @param {Change} change
 * @param {vscode.TextDocumentShowOptions} [options]
 */
async function openChange(repository, row, change, options) {
  if (await openDatabases(repository, row, [change], options)) {
    return;
  }
  const title = `${inert(basename(change.path))} (${labelOf(row)})`;
  const [left, right] = urisOf(repository, row, change);
  const how = { preview: true, ...options };
  if (change.action !== "modify" && IMAGE.test(change.path)) {
    // The side without the file would be shown as a broken image.
    await vscode.commands.executeCommand("vscode.open", change.action === "create" ? right : left, how, title);
  } else {
    await vscode.commands.executeCommand("vscode.diff", left, right, title, how);
  }
}

/**
 * If the changes are all to SQLite databases, shows what became of their tables. It says whether it did.
 * @param {Repository} repository
 * @param {Row} row
 * @param {Change[]} changes
 * @param {vscode.TextDocumentShowOptions} [options]
 */
async function openDatabases(repository, row, changes, options) {
  const lines = await databaseLines(repository, row, changes);
  if (lines) {
    await showText(`Tables (#${row.entry.id})`, lines, options);
  }
  return lines !== undefined;
}

/**
 * Opens all of a row's changes in one editor. Crowded directories are left to the tree.
 * @param {Repository} repository
 * @param {Row} row
 */
async function openChanges(repository, row) {
  const changes = await changesOf(repository, row);
  if (changes.length === 0) {
    throw new CkptError("no file differs between these two points");
  }
  const { files } = changes.length > MOST_FILES ? fold(changes) : { files: changes };
  const shown = (files.length ? files : changes).slice(0, MOST_FILES);
  if (shown.length < changes.length) {
    vscode.window.setStatusBarMessage(
      `Showing ${shown.length} of ${count(changes.length, "file")}; the timeline has them all`,
      8000,
    );
  }
  if (shown.length === 1) {
    return openChange(repository, row, shown[0], { preserveFocus: true });
  }
  if (await openDatabases(repository, row, shown, { preserveFocus: true })) {
    return;
  }
  const resources = shown.map((change) => {
    const [left, right] = urisOf(repository, row, change);
    return [right, change.action === "create" ? undefined : left, change.action === "delete" ? undefined : right];
  });
  await vscode.commands.executeCommand("vscode.changes", labelOf(row), resources);
}

module.exports = { SCHEME, openChange, openChanges, serveCheckpoints, versionOf };
