// Tells git ckpt of the user's saves, deletions and renames, so that undoing a command that ran meanwhile keeps them.
"use strict";

const { execFile } = require("node:child_process");
const { createHash } = require("node:crypto");
const fs = require("node:fs");
const vscode = require("vscode");

const MOST_HASHED = 4 * 2 ** 20; // bytes

/** @param {import("./folders").Folders} folders */
function announceChanges(folders) {
  const { program } = folders;
  /** @type {{of: string, words: Promise<string[]>} | undefined} */
  let client;
  /** @type {WeakSet<vscode.TextDocument>} the documents that were typed in since they were last saved */
  const typedIn = new WeakSet();

  /** The hook client starts much sooner than git ckpt itself. It does nothing for a file in no enabled repository. */
  function clientWords() {
    if (client?.of !== program.locate()) {
      const words = program.json("/", ["init", "--client"]).then((answer) => answer.client);
      client = { of: program.locate(), words };
    }
    return client.words;
  }

  /**
   * @param {"saved" | "deleted" | "renamed"} event
   * @param {vscode.Uri} uri
   * @param {{from?: string, sha256?: string}} [more]
   */
  async function announce(event, uri, more) {
    if (!vscode.workspace.isTrusted || uri.scheme !== "file") {
      return;
    }
    /** @param {unknown} error */
    const onFailure = (error) => {
      client = undefined;
      program.log(`cannot announce that ${uri.fsPath} was ${event}: ${error}`);
    };
    try {
      const [command, ...words] = await clientWords();
      const child = execFile(command, [...words, "editor"], { cwd: "/" }, (error) => error && onFailure(error));
      child.stdin?.on("error", onFailure).end(JSON.stringify({ editor: "vscode", event, path: uri.fsPath, ...more }));
    } catch (error) {
      onFailure(error);
    }
  }

  /**
   * An agent that lives in the editor saves files through it too. Those saves are the agent's, and are not announced.
   * @param {vscode.TextDocument} document
   */
  function onSave(document) {
    const { uri } = document;
    const repository = folders.holding(uri);
    if (typedIn.delete(document) || !repository?.journal?.isBeingEditedByAgent(repository.pathOf(uri.fsPath))) {
      announce("saved", uri, { sha256: hashOf(uri) });
    }
  }

  return vscode.Disposable.from(
    folders.onDidChange(
      () => folders.repositories.some(({ state }) => state === "recording") && clientWords().catch(() => {}),
    ),
    vscode.window.onDidChangeTextEditorSelection(({ kind, textEditor: { document } }) => {
      if (kind === vscode.TextEditorSelectionChangeKind.Keyboard && document.isDirty) {
        typedIn.add(document);
      }
    }),
    vscode.workspace.onDidSaveTextDocument(onSave),
    vscode.workspace.onDidSaveNotebookDocument(({ uri }) => announce("saved", uri, { sha256: hashOf(uri) })),
    vscode.workspace.onDidCreateFiles(({ files }) =>
      files.forEach((uri) => announce("saved", uri, { sha256: hashOf(uri) })),
    ),
    vscode.workspace.onDidDeleteFiles(({ files }) => files.forEach((uri) => announce("deleted", uri))),
    vscode.workspace.onDidRenameFiles(({ files }) =>
      files.forEach(({ oldUri, newUri }) => announce("renamed", newUri, { from: oldUri.fsPath })),
    ),
  );
}

/**
 * Of the bytes on disk, since the editor does not tell which bytes it wrote. Undefined for a large or unreadable file.
 * @param {vscode.Uri} uri
 */
function hashOf({ fsPath }) {
  try {
    return fs.statSync(fsPath).size > MOST_HASHED
      ? undefined
      : createHash("sha256").update(fs.readFileSync(fsPath)).digest("hex");
  } catch {
    return undefined;
  }
}

module.exports = { announceChanges };
