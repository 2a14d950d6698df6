// Saving a checkpoint: what it will hold, its name, and what it could not store.
"use strict";

const { isAbsolute } = require("node:path");
const vscode = require("vscode");
const { offerToSave, unsavedFiles } = require("./buffers");
const { notify, warn, whileShowing } = require("./dialogs");
const { planOfSave, sectionLines } = require("./reports");
const { inert } = require("./words");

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
    prompt: inert(planOfSave(await whileShowing("git ckpt: planning", repository.json(["status"])))),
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

module.exports = { save };
