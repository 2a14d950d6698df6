// Saving a checkpoint: what it will hold, its name, and what it could not store.
"use strict";

const { isAbsolute } = require("node:path");
const vscode = require("vscode");
const { offerToSave, unsavedFiles } = require("./buffers");
const { notify, warn, whileShowing } = require("./dialogs");
const { sectionLines } = require("./reports");
const { count, inert, shorten } = require("./words");

/** @param {import("./repository").Repository} repository */
async function save(repository) {
  const unsaved = new Map([...unsavedFiles(repository)].filter(([path]) => !isAbsolute(path)));
  const why = "A checkpoint holds the files as they are on disk.";
  if (unsaved.size > 0 && !(await offerToSave(unsaved, why, "Leave Them Out"))) {
    return;
  }
  const name = await vscode.window.showInputBox({
    title: inert(`Save a checkpoint of ${repository.name}`),
    placeHolder: "A name, such as before-refactoring; or leave it empty",
    prompt: inert(planOf(await whileShowing("git ckpt: planning", repository.json(["status"])))),
  });
  if (name === undefined) {
    return;
  }
  /** @type {import("./types").NewSave} */
  const saved = await whileShowing(
    "git ckpt: saving",
    repository.json(["save", ...(name.trim() ? ["--", name.trim()] : [])]),
  );
  repository.refresh();
  const outcome = `Saved ${saved.name ?? `checkpoint #${saved.id}`}`;
  const items = [
    ...saved.not_stored.map(({ path, reason }) => `${path}: ${reason}`),
    ...saved.unsettled.map((path) => `${path}: it kept changing while it was read`),
  ];
  if (items.length > 0) {
    await warn(`${outcome}, but not all of the workspace.`, sectionLines({ heading: "Not stored", items }, 8).slice(1));
  } else {
    notify(`${outcome}.`);
  }
}

/** @param {import("./types").Status} status */
function planOf({ saved, changed }) {
  const scope = "It will hold tracked, untracked and ignored files, and git's state.";
  if (saved === null) {
    return scope;
  }
  const last = saved.name ?? `#${saved.id}`;
  const paths = `${count(changed.length, "path")} changed since ${last}: ${shorten(changed.slice(0, 20).join(", "), 100)}`;
  return `${scope} ${changed.length ? paths : `No file has changed since ${last}.`}`;
}

module.exports = { save };
