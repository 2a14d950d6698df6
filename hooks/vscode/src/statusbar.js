// The status bar says whether the active file's repository is being recorded. A click offers the commands.
"use strict";

const vscode = require("vscode");
const { inert, sentence } = require("./words");

/** @import { State } from "./repository" */

/** @type {Partial<Record<State, {text: string, tooltip: string, isWarning?: boolean}>>} */
const LOOKS = {
  recording: {
    text: "$(record) ckpt: recording",
    tooltip: "Your saves get checkpoints, and so do the commands of hooked shells and agents.",
  },
  off: { text: "$(circle-slash) ckpt: off", tooltip: "Nothing is being recorded." },
  lost: { text: "$(warning) ckpt: repository gone", tooltip: "", isWarning: true },
  notInstalled: { text: "$(warning) ckpt: not found", tooltip: "", isWarning: true },
  failed: { text: "$(warning) ckpt: failed", tooltip: "", isWarning: true },
};

/** @type {{label: string, command: string, states?: State[]}[]} */
const MENU = [
  { label: "$(record) Start Recording", command: "gitCkpt.enable", states: ["off"] },
  { label: "$(history) Recover the Repository…", command: "gitCkpt.recover", states: ["lost"] },
  { label: "$(list-tree) Show Timeline", command: "gitCkpt.timeline.focus" },
  { label: "$(discard) Undo the Last Command or Turn…", command: "gitCkpt.undo", states: ["recording", "off"] },
  { label: "$(bookmark) Save Checkpoint…", command: "gitCkpt.save", states: ["recording", "off"] },
  { label: "$(history) Restore Checkpoint…", command: "gitCkpt.restore", states: ["recording", "off"] },
  { label: "$(info) Show Status", command: "gitCkpt.showStatus", states: ["recording", "off"] },
  { label: "$(circle-slash) Stop Recording", command: "gitCkpt.disable", states: ["recording"] },
  { label: "$(output) Show Log", command: "gitCkpt.showLog", states: ["notInstalled", "failed"] },
];

/** @param {import("./folders").Folders} folders */
function showInStatusBar(folders) {
  const item = vscode.window.createStatusBarItem("gitCkpt.recording", vscode.StatusBarAlignment.Left, 1);
  item.name = "git ckpt";
  item.command = "gitCkpt.showMenu";

  function current() {
    const active = folders.holding(vscode.window.activeTextEditor?.document.uri);
    return active ?? folders.repositories.find(({ state }) => LOOKS[state]);
  }

  function redraw() {
    const repository = current();
    const look = repository && LOOKS[repository.state];
    if (!repository || !look) {
      return item.hide();
    }
    item.text = look.text;
    item.tooltip = inert(`git ckpt in ${repository.name}: ${look.tooltip || sentence(repository.problem)}`);
    item.backgroundColor = look.isWarning ? new vscode.ThemeColor("statusBarItem.warningBackground") : undefined;
    item.show();
  }

  async function showMenu() {
    const state = current()?.state ?? "loading";
    const picked = await vscode.window.showQuickPick(
      MENU.filter(({ states }) => states?.includes(state) ?? true),
      { title: "git ckpt" },
    );
    return picked && vscode.commands.executeCommand(picked.command);
  }

  return vscode.Disposable.from(
    item,
    folders.onDidChange(redraw),
    vscode.window.onDidChangeActiveTextEditor(redraw),
    vscode.commands.registerCommand("gitCkpt.showMenu", showMenu),
  );
}

module.exports = { showInStatusBar };
