// A restore's plan and its verdict, in words. The lines hold users' text, and are yet to be made safe.
"use strict";

const { fold } = require("./changes");
const { count, gitStateOf, sentence } = require("./words");

/** @import { Report } from "./types" */

/** @typedef {{heading: string, items: string[]}} Section */

const MOST_NAMED = 6; // paths, in the plan for a save
const PLANNED = { modify: "Will change", create: "Will bring back", delete: "Will delete" };
const DONE = { modify: "Changed", create: "Brought back", delete: "Deleted" };

/** @param {Report} report */
function gitChangesOf(report) {
  return gitStateOf(report, report.head.now !== report.head.was);
}

/** @param {Report} report */
function changesAnything(report) {
  return report.changes.length > 0 || gitChangesOf(report).length > 0;
}

/**
 * Whether it is a restore that takes back outside edits, and could tell them from commands' changes.
 * @param {Report} plan
 */
function canKeepEdits(plan) {
  const takesEdits = plan.changes.some(({ sources }) => sources.includes("outside"));
  return plan.action === "restore" && takesEdits && plan.coverage !== "none" && !plan.mix;
}

/**
 * Whether a plan does or leaves anything that the one which the user agreed to did not.
 * @param {Report} plan
 * @param {Report} agreed
 */
function goesBeyond(plan, agreed) {
  /** @param {Report} report */
  const facts = (report) => [
    `entries ${report.taken_back}`,
    ...report.changes.map(({ action, path, entries }) => `${action} ${path} ${entries}`),
    ...gitChangesOf(report),
    ...standing(report),
  ];
  const known = new Set(facts(agreed));
  return !facts(plan).every((fact) => known.has(fact));
}

/**
 * The gaps and effects that make a verdict partial.
 * @param {Report} report
 */
function standing(report) {
  return [
    ...report.gaps.map(({ path, reason }) => (path ? `${path}: ${reason}` : reason)),
    ...report.effects.map(({ entry, command, reason }) => `#${entry} ${command}: ${reason}`),
  ];
}

/**
 * What is not taken back, or is kept on purpose.
 * @param {Report} report
 * @returns {Section[]}
 */
function whatStands(report) {
  const unsure = new Set(report.unsure);
  const sections = [
    { heading: report.dry_run ? "Cannot be taken back" : "Not taken back", items: standing(report) },
    { heading: "Kept, because it may be your own edit", items: report.unsure },
    { heading: "Kept, because others changed it", items: report.kept.filter((path) => !unsure.has(path)) },
    { heading: "Still running", items: report.running.map(({ pid, command }) => `${command} (pid ${pid})`) },
  ];
  return sections.filter(({ items }) => items.length > 0);
}

/**
 * @param {Report} report
 * @param {boolean} isFolded whether a crowded directory is one item
 * @returns {Section[]}
 */
function whatChanges(report, isFolded) {
  const headings = report.dry_run ? PLANNED : DONE;
  /** @param {Report["changes"][number]} change */
  const name = ({ path, sources }) =>
    report.action === "restore" && sources.includes("outside") ? `${path} (may be your own edit)` : path;
  const sections = Object.entries(headings).map(([action, heading]) => {
    const changes = report.changes.filter((change) => change.action === action);
    return { heading, items: isFolded ? foldedNames(changes, name) : changes.map(name) };
  });
  const inGit = { heading: `${headings.modify} in git`, items: gitChangesOf(report) };
  return [...sections, inGit].filter(({ items }) => items.length > 0);
}

/**
 * The lone files' names, and then each crowded directory with its count.
 * @template {{path: string}} T
 * @param {T[]} changes
 * @param {(change: T) => string} name
 */
function foldedNames(changes, name) {
  const { files, directories } = fold(changes);
  return [...files.map(name), ...directories.map((each) => `${each.path} (${count(each.changes.length, "file")})`)];
}

/**
 * What a save will hold, and what is new in it.
 * @param {import("./types").Status} status
 */
function planOfSave({ saved, changed }) {
  const scope = "It will hold tracked, untracked and ignored files, and git's state.";
  if (saved === null) {
    return scope;
  }
  const last = saved.name ?? `#${saved.id}`;
  if (changed.length === 0) {
    return `${scope} No file has changed since ${last}.`;
  }
  const changes = changed.map((path) => ({ path }));
  const names = foldedNames(changes, ({ path }) => path);
  const listed = names.slice(0, MOST_NAMED).join(", ") + (names.length > MOST_NAMED ? " and more" : "");
  return `${scope} ${count(changed.length, "path")} changed since ${last}: ${listed}.`;
}

/**
 * What the verdict does not cover.
 * @param {Report} report
 */
function notesOf(report) {
  const notes = [...report.notes];
  if (report.head.now !== report.head.then && report.action === "restore") {
    notes.push("HEAD has moved since the checkpoint, and stays where it is.");
  }
  if (report.coverage !== "full" && report.action === "restore") {
    notes.push("Not every command was recorded, so some effects may be unknown.");
  }
  if (report.observed !== "full" && report.changes.some(({ sources }) => sources.includes("shell"))) {
    notes.push("Not observed: commands may also have changed files outside the workspace.");
  }
  return notes;
}

/**
 * @param {Report} report
 * @returns {string}
 */
function verdictOf(report) {
  if (report.verdict === "partial") {
    const parts = [
      ...(report.gaps.length ? [count(report.gaps.length, "gap")] : []),
      ...(report.effects.length ? [count(report.effects.length, "effect")] : []),
    ];
    const stand = report.dry_run ? "will still stand" : standing(report).length === 1 ? "still stands" : "still stand";
    return `Partial: ${parts.join(" and ")} ${stand}.`;
  }
  if (report.unsure.length) {
    return `Exact, apart from ${count(report.unsure.length, "file")} that you may have edited yourself.`;
  }
  if (report.mix) {
    return report.dry_run ? "Exact: only what you asked for will change." : "Exact in what was asked for.";
  }
  return `Exact: the workspace ${report.dry_run ? "will match" : "matches"} the checkpoint.`;
}

/**
 * The lines of a dialog or of a document. What stands comes first, so that it is never out of sight.
 * @param {Report} report
 * @param {number} [most] items under each heading; by default all, with no directory folded
 */
function linesOf(report, most = Infinity) {
  const sections = [...whatStands(report), ...whatChanges(report, most !== Infinity)];
  const notes = notesOf(report).map(sentence);
  return [
    verdictOf(report),
    ...sections.flatMap((each) => sectionLines(each, most)),
    ...(notes.length ? ["", ...notes] : []),
  ];
}

/**
 * @param {Section} section
 * @param {number} most
 */
function sectionLines({ heading, items }, most) {
  const shown = items.length > most + 1 ? [...items.slice(0, most), `and ${items.length - most} more`] : items;
  return ["", `${heading}:`, ...shown.map((item) => `• ${item}`)];
}

/**
 * What reverting a hunk does to its lines.
 * @param {import("./changes").PlacedHunk} hunk
 * @param {number} most lines under each heading
 */
function hunkLines({ summary, changed }, most) {
  /** @param {string} sign */
  const signed = (sign) => changed.filter((line) => line[0] === sign).map((line) => line.slice(1).trim());
  const sections = [
    { heading: "Will take out", items: signed("+") },
    { heading: "Will put back", items: signed("-") },
  ];
  const lines = sections.filter(({ items }) => items.length > 0).flatMap((each) => sectionLines(each, most));
  return summary ? [sentence(summary), ...lines] : lines.slice(1);
}

module.exports = {
  canKeepEdits,
  hunkLines,
  changesAnything,
  goesBeyond,
  linesOf,
  planOfSave,
  sectionLines,
  verdictOf,
  whatStands,
};
