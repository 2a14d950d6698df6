// Everything that is said to the user goes through here, so that names, commands and prompts stay text.
"use strict";

const vscode = require("vscode");
const { CkptError } = require("./program");
const { inert, printable, sentence, shorten } = require("./words");

const TEXT_SCHEME = "git-ckpt-text";
const MOST_IN_LINE = 240; // characters, in a dialog

/** @type {Map<string, string>} the open read-only texts, by their URIs' queries */
const texts = new Map();
let textsShown = 0;

function serveTexts() {
  return vscode.Disposable.from(
    vscode.workspace.registerTextDocumentContentProvider(TEXT_SCHEME, {
      provideTextDocumentContent: (uri) => texts.get(uri.query),
    }),
    vscode.workspace.onDidCloseTextDocument(({ uri }) => uri.scheme === TEXT_SCHEME && texts.delete(uri.query)),
  );
}

/**
 * Opens a read-only document.
 * @param {string} name
 * @param {string[]} lines
 * @param {vscode.TextDocumentShowOptions} [options]
 */
async function showText(name, lines, options) {
  const query = String((textsShown += 1));
  texts.set(query, lines.map((line) => `${printable(line)}\n`).join(""));
  await vscode.window.showTextDocument(vscode.Uri.from({ scheme: TEXT_SCHEME, path: name, query }), options);
}

/** @param {string[]} lines */
function modalWith(lines) {
  return { modal: true, detail: lines.map((line) => inert(shorten(line, MOST_IN_LINE))).join("\n") };
}

/**
 * A modal dialog. It gives the button that was pressed, if any.
 * @param {"info" | "warning"} severity
 * @param {string} message
 * @param {string[]} lines
 * @param {...string} buttons
 */
async function ask(severity, message, lines, ...buttons) {
  const { showInformationMessage: info, showWarningMessage: warning } = vscode.window;
  return { info, warning }[severity](inert(message), modalWith(lines), ...buttons);
}

/**
 * A dialog that tells of what has happened, and so has nothing to cancel.
 * @param {string} message
 * @param {string[]} lines
 * @param {...string} buttons
 */
async function warn(message, lines, ...buttons) {
  const items = [{ title: "OK", isCloseAffordance: true }, ...buttons.map((title) => ({ title }))];
  return (await vscode.window.showWarningMessage(inert(message), modalWith(lines), ...items))?.title;
}

/**
 * A notification. It gives the button that was pressed, if any.
 * @param {string} message
 * @param {...string} buttons
 */
async function notify(message, ...buttons) {
  return vscode.window.showInformationMessage(inert(message), ...buttons);
}

/**
 * One that has advice is a dialog, since a notification shows only the start of its text.
 * @param {unknown} error
 */
function showError(error) {
  if (error instanceof CkptError && error.hints.length > 0) {
    vscode.window.showErrorMessage(inert(sentence(error.message)), modalWith(error.hints.map(sentence)));
  } else {
    vscode.window.showErrorMessage(inert(error instanceof CkptError ? sentence(error.message) : String(error)));
  }
}

/**
 * Shows in the status bar that work is going on.
 * @template T
 * @param {string} title
 * @param {Promise<T>} work
 */
async function whileShowing(title, work) {
  return vscode.window.withProgress({ location: vscode.ProgressLocation.Window, title }, () => work);
}

module.exports = { ask, notify, serveTexts, showError, showText, warn, whileShowing };
