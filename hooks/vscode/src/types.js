// The parts of git ckpt's JSON that the extension reads. docs/reference/interface.md defines them.
"use strict";

/**
 * @typedef {"create" | "modify" | "delete"} Action
 * @typedef {{path: string, action: Action}} Change
 * @typedef {{name: string, action: Action}} RefChange
 *
 * @typedef {object} Entry
 * @property {number} id
 * @property {"save" | "command" | "tool" | "prompt" | "restore" | "outside"} kind
 * @property {string | null} command
 * @property {number} began
 * @property {number | null} ended
 * @property {number | null} exit
 * @property {string[]} paths
 * @property {boolean} index
 * @property {boolean} head
 * @property {RefChange[]} refs
 * @property {string[]} git_files
 * @property {{kind: string, reason: string, stands: boolean}[]} effects
 * @property {(Change & {unsaved: string | null})[]} outside_files
 * @property {number | null} turn
 * @property {boolean} missed
 * @property {number | null} undone
 * @property {boolean} gone
 * @property {string | null} [name]
 * @property {string} [message]
 * @property {string} [agent]
 * @property {string} [tool]
 * @property {string[]} [files]
 * @property {string | null} [prompt]
 * @property {string} [editor]
 * @property {boolean} [may_be_edits]
 * @property {string} [verb]
 * @property {number[]} [taken_back]
 *
 * @typedef {object} Report
 * @property {"exact" | "partial"} verdict
 * @property {"restore" | "undo" | "redo" | "revert" | "recover"} action
 * @property {string} checkpoint
 * @property {number[]} taken_back
 * @property {boolean} dry_run
 * @property {number | null} id
 * @property {"full" | "some" | "none"} coverage
 * @property {boolean} mix
 * @property {{then: string | null, was: string | null, now: string | null}} head
 * @property {boolean} index
 * @property {(Change & {sources: string[], entries: number[]})[]} changes
 * @property {RefChange[]} refs
 * @property {RefChange[]} git_files
 * @property {string[]} kept
 * @property {string[]} unsure
 * @property {{kind: string, path: string | null, reason: string}[]} gaps
 * @property {{entry: number, command: string, reason: string}[]} effects
 * @property {"full" | "some" | "none"} observed
 * @property {{entry: number, pid: number, command: string}[]} running
 * @property {string[]} notes
 *
 * @typedef {{id: number | null, name: string | null, ref: string, time: number, message: string}} Save
 * @typedef {Save & {not_stored: {path: string, reason: string}[], unsettled: string[]}} NewSave
 * @typedef {{saved: Save | null, changed: string[], undo_preview: {readings: number[]}}} Status
 * @typedef {{workspace: string | null, enabled: boolean, has_journal: boolean, lost: string | null}} BriefStatus
 * @typedef {{text: string, entry: number | null, turn: number | null, prompt: string | null}} BlamedLine
 *
 * @typedef {object} Hunk
 * @property {string} id
 * @property {number} new_start
 * @property {string} text
 * @property {string} summary
 * @property {"present" | "reverted" | "conflict"} status
 * @property {Hunk[]} parts
 */

module.exports = {};
