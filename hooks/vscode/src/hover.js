// On hover, the prompt and the command that wrote a line.
"use strict";

const vscode = require("vscode");
const { savedLine } = require("./changes");
const { markdownOf } = require("./words");

/** @import { Repository } from "./repository" */
/** @import { BlamedLine } from "./types" */

const LINKS = { "gitCkpt.openLink": "Open Change", "gitCkpt.revertFile": "Revert It in This File…" };

/** @implements {vscode.HoverProvider} */
class BlameHover {
  /** @type {WeakMap<vscode.TextDocument, {key: string, lines: Promise<BlamedLine[]>}>} */
  #known = new WeakMap();

  /** @param {import("./folders").Folders} folders */
  constructor(folders) {
    this.folders = folders;
  }

  /**
   * @param {vscode.TextDocument} document
   * @param {vscode.Position} position
   */
  async provideHover(document, position) {
    const repository = this.folders.holding(document.uri);
    const journal = repository?.journal;
    if (!repository || !journal || !vscode.workspace.getConfiguration("gitCkpt").get("hover")) {
      return undefined;
    }
    const path = repository.pathOf(document.uri.fsPath);
    const lines = await this.#blame(repository, document, path);
    const saved = lines.map(({ text }) => text.replace(/^\ufeff/, ""));
    const at = document.isDirty
      ? savedLine(
          saved,
          document
            .getText()
            .replace(/\r?\n$/, "")
            .split(/\r?\n/),
          position.line,
        )
      : position.line;
    const blamed = at === undefined ? undefined : lines[at];
    const id = blamed?.entry ?? blamed?.turn; // of calls that ran at once, only the prompt is certain
    const entry = id ? await journal.find(id) : undefined;
    if (!entry || entry.kind === "outside") {
      return undefined; // the user's own lines need no explaining
    }
    const target = JSON.stringify([{ root: repository.root, path, entry: entry.id, began: entry.began }]);
    const query = encodeURIComponent(target).replace(/[()]/g, (bracket) => (bracket === "(" ? "%28" : "%29"));
    const links = Object.entries(LINKS).map(([command, title]) => `[${title}](command:${command}?${query})`);
    // Only the part that holds none of the user's text may run commands.
    const actions = new vscode.MarkdownString(links.join(" · "));
    actions.isTrusted = { enabledCommands: Object.keys(LINKS) };
    return new vscode.Hover([
      new vscode.MarkdownString(markdownOf(entry, entry.kind === "tool" ? blamed?.prompt : null)),
      actions,
    ]);
  }

  /**
   * The answer is kept until the file on disk or the journal changes.
   * @param {Repository} repository
   * @param {vscode.TextDocument} document
   * @param {string} path
   */
  async #blame(repository, document, path) {
    const key = `${repository.revision} ${(await vscode.workspace.fs.stat(document.uri)).mtime}`;
    let known = this.#known.get(document);
    if (known?.key !== key) {
      // A file that is binary, or in no checkpoint, has no hover. The log has the reason.
      const lines = repository.json(["blame", "--", path]).then(
        (blame) => blame.lines,
        () => [],
      );
      this.#known.set(document, (known = { key, lines }));
    }
    return known.lines;
  }
}

/** @param {import("./folders").Folders} folders */
function registerHover(folders) {
  return vscode.languages.registerHoverProvider({ scheme: "file" }, new BlameHover(folders));
}

module.exports = { registerHover };
