// Entries in words, and users' text made safe to show.
"use strict";

const { basename } = require("node:path");

/** @import { Entry, RefChange } from "./types" */

const ZERO_WIDTH_SPACE = "\u200b";
const UNPRINTABLE = /[\p{Control}\p{Surrogate}\p{Bidi_Control}\u2028\u2029]/gu;
/** @type {Record<string, string>} */
const ESCAPES = { "\n": "\\n", "\t": "\\t", "\r": "\\r" };
/** @type {Record<string, string>} */
const GIT_NAMES = { "refs/stash": "the stash", operation: "the operation in progress", repository: "the repository" };
/** @type {Record<string, string>} */
const PAST_TENSE = { undo: "Undid", redo: "Redid", revert: "Reverted", restore: "Restored", recover: "Recovered" };

/**
 * A user's text on one line, with each unprintable character spelled out.
 * @param {string} text
 */
function printable(text) {
  return text.replace(
    UNPRINTABLE,
    (found) => ESCAPES[found] ?? `\\u${found.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
}

/**
 * The same for notifications, pick lists and the status bar, which make a link of `[a](command:b)` and an icon of `$(a)`.
 * @param {string} text
 */
function inert(text) {
  return printable(text).replace(/([\]$])\(/g, `$1${ZERO_WIDTH_SPACE}(`);
}

/**
 * The same for Markdown. Line breaks are kept.
 * @param {string} text
 */
function markdown(text) {
  const lines = text.trim().split(/\s*\n\s*/);
  return lines.map((line) => printable(line).replace(/[!-/:-@[-`{-~]/g, "\\$&")).join("  \n");
}

/**
 * @param {string} text
 * @param {number} most characters
 */
function shorten(text, most) {
  const characters = [...text.slice(0, 2 * most + 1)];
  return characters.length > most ? `${characters.slice(0, most - 1).join("")}…` : text;
}

/**
 * @param {number} number
 * @param {string} noun
 */
function count(number, noun) {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}

/**
 * One of git ckpt's messages, which are in git's lowercase voice, as a sentence.
 * @param {string} message
 */
function sentence(message) {
  const capitalised = message.startsWith("git ") ? message : message.charAt(0).toUpperCase() + message.slice(1);
  return /[.?!]$/.test(capitalised) ? capitalised : `${capitalised}.`;
}

/**
 * The time of day, with the date if it was another day.
 * @param {number} seconds
 */
function clock(seconds) {
  const then = new Date(seconds * 1000);
  const time = then.toLocaleTimeString(undefined, { hour: "2-digit", minute: "2-digit", hourCycle: "h23" });
  const isToday = then.toDateString() === new Date().toDateString();
  return isToday ? time : `${then.toLocaleDateString(undefined, { month: "short", day: "numeric" })} ${time}`;
}

/**
 * What an entry did, in a few words. It is the user's text, and is yet to be made safe.
 * @param {Entry} entry
 */
function titleOf(entry) {
  return shorten(fullTitleOf(entry).trim().replace(/\s+/g, " "), 120);
}

/**
 * An entry as a sentence names it.
 * @param {Entry} entry
 */
function nameOf(entry) {
  return `#${entry.id} “${shorten(titleOf(entry), 60)}”`;
}

/** @param {Entry} entry */
function fullTitleOf(entry) {
  switch (entry.kind) {
    case "save":
      return entry.name ? `Saved ${entry.name}` : "Saved";
    case "outside":
      if (entry.missed) {
        return "Not recorded: a checkpoint was missed";
      }
      if (entry.editor) {
        return entry.editor === "vscode" ? "Your edit" : `Your edit in ${entry.editor}`;
      }
      return entry.may_be_edits ? "May be your edit" : "Changed by no recorded command";
    case "tool":
      if (entry.files?.length) {
        return `${entry.tool} ${entry.files.map((file) => basename(file)).join(", ")}`;
      }
      return entry.command ?? entry.tool ?? "";
    case "restore":
      if (entry.verb && entry.verb !== "recover" && entry.taken_back?.length) {
        return `${PAST_TENSE[entry.verb] ?? entry.verb} #${entry.taken_back[0]}`;
      }
      return (entry.command ?? "").replace(/^git ckpt restore (refs\/ckpt\/(\S+\/)?saved\/)?/, "Restored ");
    default:
      return entry.command ?? "A command";
  }
}

/**
 * Who or what made an entry.
 * @param {Entry} entry
 */
function authorOf(entry) {
  const authors = {
    prompt: `Prompt to ${entry.agent}`,
    tool: `${entry.tool} call by ${entry.agent}`,
    command: "Shell command",
    save: "Saved checkpoint",
    restore: "git ckpt",
    outside: entry.editor ? "Edit" : "Outside change",
  };
  return authors[entry.kind];
}

/**
 * What went wrong with an entry, or has become of it.
 * @param {Entry} entry
 * @param {Entry[]} [calls] of a prompt
 */
function marksOf(entry, calls = []) {
  const marks = {
    running: entry.ended === null,
    undone: isUndone(entry),
    [`exit ${entry.exit}`]: entry.exit,
    "effect stands": [entry, ...calls].some(({ effects }) => effects.some(({ stands }) => stands)),
    "checkpoint missed": entry.missed && entry.kind !== "outside",
    expired: entry.gone,
  };
  return Object.keys(marks).filter((mark) => marks[mark]);
}

/** @param {Entry} entry */
function isUndone(entry) {
  return entry.undone !== null && entry.undone !== entry.id;
}

/**
 * Phrases for the git state that an entry or a restore changes.
 * @param {{index: boolean, refs: RefChange[], git_files: RefChange[] | string[]}} changed
 * @param {boolean} movesHead
 */
function gitStateOf({ index, refs, git_files }, movesHead) {
  const notes = { create: " (created)", modify: "", delete: " (deleted)" };
  const files = git_files.map((file) => (typeof file === "string" ? file : file.name));
  return [
    ...(movesHead ? ["HEAD"] : []),
    ...(index ? ["the index"] : []),
    ...refs.map(({ name, action }) => refInWords(name) + notes[action]),
    ...files.map((name) => GIT_NAMES[name] ?? `git's ${name}`),
  ];
}

/** @param {string} name */
function refInWords(name) {
  return GIT_NAMES[name] ?? name.replace(/^refs\/heads\//, "branch ").replace(/^refs\/tags\//, "tag ");
}

/**
 * An entry for a hover: who and when, the prompt, and the command.
 * @param {Entry} entry
 * @param {string | null} [prompt] of a tool call's turn
 */
function markdownOf(entry, prompt) {
  const facts = [`#${entry.id}`, clock(entry.began), ...marksOf(entry)];
  const texts = [fullTitleOf(entry), entry.message, ...entry.effects.map((effect) => sentence(effect.reason))];
  return [
    ...(prompt ? [`**${markdown(shorten(prompt, 600))}**`] : []),
    ...texts.flatMap((text) => (text ? [markdown(shorten(text, 1200))] : [])),
    `*${markdown([authorOf(entry), ...facts].join(" · "))}*`,
  ].join("\n\n");
}

module.exports = {
  PAST_TENSE,
  authorOf,
  clock,
  count,
  gitStateOf,
  inert,
  isUndone,
  markdown,
  markdownOf,
  marksOf,
  nameOf,
  printable,
  sentence,
  shorten,
  titleOf,
};
