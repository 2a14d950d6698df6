// Edits that are only in the editor are in no checkpoint. They are saved, with the user's consent, before files change.
"use strict";

const vscode = require("vscode");
const { ask } = require("./dialogs");
const { CkptError } = require("./program");
const { sectionLines } = require("./reports");

/** @import { Repository } from "./repository" */

/**
 * The files that have unsaved edits, by their paths as the journal has them. Notebooks and custom editors count too.
 * @param {Repository} repository
 */
function unsavedFiles(repository) {
  const documents = [...vscode.workspace.textDocuments, ...vscode.workspace.notebookDocuments];
  const tabs = vscode.window.tabGroups.all.flatMap((group) => group.tabs);
  const uris = [
    ...documents.filter((document) => document.isDirty).map((document) => document.uri),
    ...tabs.flatMap(({ isDirty, input }) => (isDirty && input instanceof vscode.TabInputCustom ? [input.uri] : [])),
  ];
  return new Map(uris.filter((uri) => uri.scheme === "file").map((uri) => [repository.pathOf(uri.fsPath), uri]));
}

/**
 * Asks the user about some unsaved files, and saves them if that is the answer.
 * @param {Map<string, vscode.Uri>} files
 * @param {string} why
 * @param {...string} otherButtons
 * @returns {Promise<boolean>} whether to go on
 */
async function offerToSave(files, why, ...otherButtons) {
  const save = "Save and Continue";
  const lines = [why, ...sectionLines({ heading: "Unsaved", items: [...files.keys()] }, 8)];
  const answer = await ask("warning", "Save your edits first?", lines, save, ...otherButtons);
  for (const [path, uri] of answer === save ? files : []) {
    const document = vscode.workspace.textDocuments.find((each) => each.uri.toString() === uri.toString());
    if (!(await (document ? document.save() : vscode.workspace.save(uri)))) {
      throw new CkptError(`'${path}' could not be saved, so git ckpt has changed nothing`);
    }
  }
  return answer !== undefined;
}

module.exports = { offerToSave, unsavedFiles };
