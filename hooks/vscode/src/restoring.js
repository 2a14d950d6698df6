// Undo, redo, revert, restore and recover. Each shows its plan, and once that is agreed to, its verdict.
"use strict";

const { offerToSave, unsavedFiles } = require("./buffers");
const { ask, notify, showError, showText, warn, whileShowing } = require("./dialogs");
const { canKeepEdits, changesAnything, goesBeyond, linesOf, verdictOf, whatStands } = require("./reports");
const { PAST_TENSE, nameOf } = require("./words");

/** @import { Repository } from "./repository" */
/** @import { Report } from "./types" */

const MOST_IN_DIALOG = 5; // items under each heading
const SHOW_ALL = "Show All";
const KEEP_EDITS = "Keep My Edits…";

/**
 * @typedef {object} Request
 * @property {string[]} words the command and its arguments
 * @property {(plan: Report) => string | Promise<string>} subject what it acts on, to follow the verb
 * @property {string[]} [preview] lines to show above the plan's files
 */

/**
 * @param {Repository} repository
 * @param {Request} request
 */
async function planAndRun(repository, request) {
  const agreed = await agreeOnPlan(repository, request);
  if (agreed) {
    /** @type {Report} */
    const report = await whileShowing("git ckpt: restoring", repository.json(agreed.words));
    repository.refresh();
    // A notification's promise is settled only when it is dismissed, and the command must not wait for that.
    showVerdict(repository, report, agreed.subject).catch(showError);
  }
}

/**
 * Work goes on while a dialog is open, so the plan is made again after each. If it has grown, the user is asked again.
 * @param {Repository} repository
 * @param {Request} request
 * @returns {Promise<{words: string[], subject: string} | undefined>}
 */
async function agreeOnPlan(repository, request) {
  const [command, ...rest] = request.words;
  /** @type {{plan: Report, words: string[], subject: string} | undefined} */
  let agreed;
  for (;;) {
    /** @type {Report} */
    const plan = await whileShowing("git ckpt: planning", repository.json([command, "--dry-run", ...rest]));
    const planned = new Set(plan.changes.map(({ path }) => path));
    const endangered = new Map([...unsavedFiles(repository)].filter(([path]) => planned.has(path)));
    if (endangered.size > 0) {
      const why = "This would change files that have unsaved edits. Once saved, the edits can always be brought back.";
      if (!(await offerToSave(endangered, why))) {
        return undefined;
      }
    } else if (agreed && !goesBeyond(plan, agreed.plan)) {
      return agreed;
    } else {
      const subject = await request.subject(plan);
      const answer = await confirm(plan, subject, request.preview ?? [], agreed !== undefined);
      if (answer === KEEP_EDITS) {
        return agreeOnPlan(repository, { ...request, words: [command, "--keep-outside", ...rest] });
      }
      if (answer !== "yes") {
        return undefined;
      }
      agreed = { plan, words: request.words, subject };
    }
  }
}

/**
 * @param {Report} plan
 * @param {string} subject
 * @param {string[]} preview
 * @param {boolean} isNewPlan whether another was agreed to already
 * @returns {Promise<string | undefined>} "yes", or else the button that was pressed
 */
async function confirm(plan, subject, preview, isNewPlan) {
  const verb = plan.action.replace(/^./, (first) => first.toUpperCase());
  const question = `${verb} ${subject}?`;
  const lines = linesOf(plan, MOST_IN_DIALOG);
  // An undo that changes nothing is still of use: the next one goes on past it.
  if (!changesAnything(plan) && plan.action !== "undo") {
    if (plan.verdict === "exact") {
      notify(`There is nothing to change. ${verdictOf({ ...plan, dry_run: false })}`);
    } else {
      await warn(`Cannot ${plan.action} ${subject}`, lines);
    }
    return undefined;
  }
  const allLines = linesOf(plan);
  const buttons = canKeepEdits(plan) ? [verb, KEEP_EDITS] : [verb];
  const severity = plan.verdict === "exact" ? "info" : "warning";
  const [verdict, ...details] = lines;
  const preface = isNewPlan ? ["The workspace changed meanwhile, so this is a new plan.", ""] : [];
  const shown = [...preface, verdict, ...(preview.length ? ["", ...preview] : []), ...details];
  let answer = await ask(severity, question, shown, ...buttons, ...(allLines.length > lines.length ? [SHOW_ALL] : []));
  if (answer === SHOW_ALL) {
    await showText("Plan", [question, "", ...allLines]);
    answer = await notify(question, ...buttons, "Cancel"); // a dialog would cover the plan
  }
  return answer === verb ? "yes" : answer;
}

/**
 * If anything stands, the verdict is a dialog, which cannot be missed.
 * @param {Repository} repository
 * @param {Report} report
 * @param {string} subject
 */
async function showVerdict(repository, report, subject) {
  const outcome = changesAnything(report) ? `${PAST_TENSE[report.action]} ${subject}.` : "Nothing was changed.";
  const wayBack = report.action === "undo" ? "Redo…" : "Undo…";
  const buttons = changesAnything(report) && report.action !== "recover" ? [wayBack, "Show Report"] : ["Show Report"];
  const answer =
    whatStands(report).length > 0
      ? await warn(outcome, linesOf(report, MOST_IN_DIALOG), ...buttons)
      : await notify(`${outcome} ${verdictOf(report)}`, ...buttons);
  if (answer === "Show Report") {
    await showText("Report", [outcome, "", ...linesOf(report)]);
  } else if (answer === wayBack && report.action === "undo") {
    await planAndRun(repository, { words: ["redo"], subject: (plan) => takenBack(repository, plan) });
  } else if (answer === wayBack) {
    const words = report.action === "redo" ? ["undo"] : ["undo", String(report.id)];
    await planAndRun(repository, { words, subject: (plan) => takenBack(repository, plan) });
  }
}

/**
 * Names the entry that a plan takes back.
 * @param {Repository} repository
 * @param {Report} plan
 */
async function takenBack(repository, plan) {
  const [id] = plan.taken_back;
  const entry = id === undefined ? undefined : await repository.journal?.find(id);
  return entry ? nameOf(entry) : plan.checkpoint;
}

module.exports = { planAndRun, takenBack };
