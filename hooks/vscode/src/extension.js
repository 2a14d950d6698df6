// The extension's entry point. docs/internals/vscode.md is the map of these files.
"use strict";

const fs = require("node:fs");
const vscode = require("vscode");
const { announceChanges } = require("./announcements");
const { registerCommands } = require("./commands");
const { serveTexts } = require("./dialogs");
const { serveCheckpoints } = require("./diffs");
const { Folders } = require("./folders");
const { registerHover } = require("./hover");
const { Program } = require("./program");
const { showInStatusBar } = require("./statusbar");
const { Timeline } = require("./timeline");

/**
 * The setting, or else the `git-ckpt` that installed the extension, or else the one on PATH.
 * @param {vscode.ExtensionContext} context
 * @returns {() => string}
 */
function programLocator(context) {
  const about = context.asAbsolutePath("installation.json"); // a checkout has none
  const installed = fs.existsSync(about) ? JSON.parse(fs.readFileSync(about, "utf8")).program : null;
  return () =>
    vscode.workspace.getConfiguration("gitCkpt").get("path") ||
    (installed && fs.existsSync(installed) ? installed : "git-ckpt");
}

/** @param {vscode.ExtensionContext} context */
function activate(context) {
  const log = vscode.window.createOutputChannel("git ckpt", { log: true });
  const program = new Program(programLocator(context), (line) => log.info(line));
  const folders = new Folders(program);
  context.subscriptions.push(
    folders,
    new Timeline(folders),
    showInStatusBar(folders),
    registerCommands(folders),
    registerHover(folders),
    announceChanges(folders),
    serveCheckpoints(program),
    serveTexts(),
    vscode.commands.registerCommand("gitCkpt.showLog", () => log.show()),
    log,
  );
  folders.refresh().then(() => introduce(context, folders));
}

/**
 * Opens the timeline once, the first time that there is something to see in it.
 * @param {vscode.ExtensionContext} context
 * @param {Folders} folders
 */
function introduce(context, folders) {
  if (!context.globalState.get("wasIntroduced") && folders.repositories.some(({ journal }) => journal)) {
    context.globalState.update("wasIntroduced", true);
    vscode.commands.executeCommand("gitCkpt.timeline.open", { preserveFocus: true });
  }
}

module.exports = { activate };
