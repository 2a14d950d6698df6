// One folder of the window: whether git ckpt records it, and its journal, which is kept up to date.
"use strict";

const fs = require("node:fs");
const path = require("node:path");
const { Journal, PAGE } = require("./journal");
const { CkptError, NotInstalledError } = require("./program");

/** @typedef {"loading" | "recording" | "off" | "noRepository" | "lost" | "notInstalled" | "failed"} State */

const STEADY_MS = 5000; // a follower that ends sooner than this is not started again at once

class Repository {
  /** @type {State} */
  state = "loading";
  /** Why the state is `lost`, `notInstalled` or `failed`. */
  problem = "";
  /** @type {Journal | undefined} there is none until something has been recorded */
  journal;
  /** Goes up whenever the journal changes, so that answers about the workspace can be kept until then. */
  revision = 0;
  #stopFollowing = () => {};
  #refreshed = Promise.resolve();
  #isDisposed = false;

  /**
   * @param {import("./program").Program} program
   * @param {string} folder as the editor spells it
   * @param {() => void} onChange
   */
  constructor(program, folder, onChange) {
    this.program = program;
    this.folder = folder;
    this.onChange = onChange;
    /** The top of the worktree, with no symbolic link in it. The folder may be below it. */
    this.root = realPath(folder);
  }

  get name() {
    return path.basename(this.root);
  }

  get isUsable() {
    return this.state === "recording" || this.state === "off";
  }

  /** @param {string[]} words */
  json(words) {
    // `recover` names its directory, which may be gone.
    return this.program.json(words[0] === "recover" ? "/" : this.root, words);
  }

  /** Asks for the state again. It never fails: a failure is a state. */
  refresh() {
    this.#refreshed = this.#refreshed.then(() => this.#readState()).catch((error) => this.#fail(error));
    return this.#refreshed;
  }

  async #readState() {
    if (!fs.existsSync(this.folder)) {
      return this.#setState("lost", "the folder is gone");
    }
    /** @type {import("./types").BriefStatus} */
    const status = await this.program.json(this.folder, ["status", "--brief"]);
    if (status.workspace === null) {
      return this.#setState(status.lost ? "lost" : "noRepository", status.lost ?? "");
    }
    if (status.workspace !== this.root || !status.has_journal) {
      this.#dropJournal();
    }
    this.root = status.workspace;
    if (status.has_journal && !this.journal && !this.#isDisposed) {
      await this.#openJournal();
    }
    this.#setState(status.enabled ? "recording" : "off", "");
  }

  async #openJournal() {
    const journal = (this.journal = new Journal((words) => this.json(words)));
    const started = Date.now();
    // The follower begins with a page too, so that nothing falls between its start and the first page's query.
    this.#stopFollowing = this.program.follow(
      this.root,
      PAGE,
      (entry) => {
        journal.update(entry);
        this.#changed();
      },
      (error) => {
        this.#dropJournal();
        return Date.now() - started > STEADY_MS ? this.refresh() : this.#fail(error);
      },
    );
    await journal.loadPage();
    this.#changed();
  }

  async loadOlder() {
    await this.journal?.loadPage();
    this.onChange();
  }

  #dropJournal() {
    this.#stopFollowing();
    if (this.journal) {
      this.journal = undefined;
      this.#changed();
    }
  }

  #changed() {
    this.revision += 1;
    this.onChange();
  }

  /** @param {Error} error */
  #fail(error) {
    const problem = [error.message, ...(error instanceof CkptError ? error.hints : [])].join("; ");
    this.#setState(error instanceof NotInstalledError ? "notInstalled" : "failed", problem);
  }

  /**
   * @param {State} state
   * @param {string} problem
   */
  #setState(state, problem) {
    const isNews = state !== this.state || problem !== this.problem;
    this.state = state;
    this.problem = problem;
    if (!this.isUsable) {
      this.#dropJournal();
    }
    if (isNews) {
      this.onChange();
    }
  }

  /**
   * A file's path as the journal has it: from the root, or absolute if it is outside the workspace.
   * @param {string} file
   */
  pathOf(file) {
    const real = realPath(file);
    return isWithin(real, this.root) ? path.relative(this.root, real) : real;
  }

  /**
   * The reverse. It is spelled through the folder if it can be, or the editor would open the file a second time.
   * @param {string} journalPath
   */
  fileOf(journalPath) {
    const real = path.resolve(this.root, journalPath);
    const realFolder = realPath(this.folder);
    return isWithin(real, realFolder) ? path.join(this.folder, path.relative(realFolder, real)) : real;
  }

  dispose() {
    this.#isDisposed = true;
    this.#stopFollowing();
  }
}

/**
 * Resolves symbolic links, as far as the path exists.
 * @param {string} file absolute
 * @returns {string}
 */
function realPath(file) {
  return fs.existsSync(file) ? fs.realpathSync(file) : path.join(realPath(path.dirname(file)), path.basename(file));
}

/**
 * @param {string} file
 * @param {string} directory
 */
function isWithin(file, directory) {
  return path.relative(directory, file).split(path.sep)[0] !== "..";
}

module.exports = { Repository, isWithin, realPath };
