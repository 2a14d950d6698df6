// Pick lists of entries, checkpoints and hunks, for the keyboard and the Command Palette.
"use strict";

const vscode = require("vscode");
const { hasChanges } = require("./journal");
const { CkptError } = require("./program");
const { iconOf } = require("./timeline");
const { authorOf, clock, inert, marksOf, nameOf, shorten, titleOf } = require("./words");

/** @import { Repository } from "./repository" */
/** @import { PlacedHunk } from "./changes" */
/** @import { Entry, Save } from "./types" */

/** @param {Entry} entry */
function itemOf(entry) {
  const isCall = entry.kind === "tool" && entry.prompt;
  return {
    label: inert(titleOf(entry)),
    iconPath: iconOf({ entry, calls: [] }),
    description: inert([`#${entry.id}`, clock(entry.began), ...marksOf(entry)].join(" · ")),
    detail: inert(isCall ? `${entry.agent}: ${entry.prompt?.replace(/\s+/g, " ")}` : authorOf(entry)),
    entry,
  };
}

/**
 * @param {string} title
 * @param {Entry[]} entries
 * @param {(entry: Entry) => void} [onLook] is called for each entry that the user moves to
 */
async function pickEntry(title, entries, onLook) {
  const options = { title: inert(title), matchOnDescription: true, matchOnDetail: true };
  /** @param {ReturnType<typeof itemOf>} item */
  const onDidSelectItem = (item) => onLook?.(item.entry);
  return (await vscode.window.showQuickPick(entries.map(itemOf), { ...options, onDidSelectItem }))?.entry;
}

/**
 * The prompts, calls and commands that have been read and that changed something, newest first.
 * @param {Repository} repository
 */
function changingEntries(repository) {
  const rows = repository.journal?.rows() ?? [];
  return rows
    .filter(({ entry, calls }) => [entry, ...calls].some(hasChanges))
    .flatMap(({ entry, calls }) => [entry, ...calls.filter(hasChanges)])
    .filter((entry) => !entry.gone);
}

/**
 * A save, or the moment before a prompt or a command.
 * @param {Repository} repository
 * @returns {Promise<{checkpoint: string, subject: string} | undefined>}
 */
async function pickCheckpoint(repository) {
  /** @type {Save[]} */
  const saves = repository.journal ? await repository.json(["list"]) : [];
  const saved = saves.map(({ id, name, ref, time, message }) => ({
    label: inert(name ?? `#${id}`),
    iconPath: new vscode.ThemeIcon("bookmark"),
    description: inert([clock(time), shorten(message, 80)].filter(Boolean).join(" · ")),
    checkpoint: ref,
    subject: `checkpoint ${name ?? `#${id}`}`,
  }));
  const moments = changingEntries(repository)
    .filter((entry) => entry.kind !== "tool")
    .map((entry) => ({ ...itemOf(entry), checkpoint: `${entry.id}^`, subject: `to before ${nameOf(entry)}` }));
  if (saved.length + moments.length === 0) {
    throw new CkptError("there is no checkpoint yet");
  }
  /** @param {string} label */
  const heading = (label) => ({ label, kind: vscode.QuickPickItemKind.Separator, checkpoint: "", subject: "" });
  const items = [heading("saved"), ...saved, heading("just before"), ...moments];
  return vscode.window.showQuickPick(items, { title: "Restore which checkpoint?", matchOnDescription: true });
}

/**
 * @param {PlacedHunk[]} hunks
 * @param {(hunk: PlacedHunk) => void} onLook is called for each hunk that the user moves to
 */
async function pickHunk(hunks, onLook) {
  const items = hunks.map((hunk) => ({
    label: hunk.summary ? inert(hunk.summary) : `Line ${hunk.first}`,
    description: hunk.status === "conflict" ? "later changes conflict with it" : "",
    detail: inert(shorten(hunk.changed.join("   ").replace(/\s+/g, " "), 200)),
    hunk,
  }));
  /** @param {(typeof items)[number]} item */
  const onDidSelectItem = (item) => onLook(item.hunk);
  return (
    await vscode.window.showQuickPick(items, { title: "Revert which hunk?", matchOnDetail: true, onDidSelectItem })
  )?.hunk;
}

module.exports = { changingEntries, pickCheckpoint, pickEntry, pickHunk };
