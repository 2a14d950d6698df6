// The window's folders, each with its repository. Nothing is run until the workspace is trusted.
"use strict";

const vscode = require("vscode");
const { CkptError } = require("./program");
const { Repository, isWithin, realPath } = require("./repository");
const { inert } = require("./words");

const SETTLE_MS = 60; // entries that come in a burst cause one redraw
const POLL_MS = 30_000; // `git ckpt enable` and `disable` add no entry, so the follower does not hear of them

class Folders {
  /** @type {Map<string, Repository>} by folder */
  #byFolder = new Map();
  #changed = new vscode.EventEmitter();
  /** @type {NodeJS.Timeout | undefined} */
  #settling;
  #subscriptions;
  onDidChange = this.#changed.event;

  /** @param {import("./program").Program} program */
  constructor(program) {
    this.program = program;
    const refresh = () => this.refresh();
    const poll = setInterval(() => vscode.window.state.focused && vscode.window.state.active && refresh(), POLL_MS);
    this.#subscriptions = vscode.Disposable.from(
      vscode.workspace.onDidChangeWorkspaceFolders(refresh),
      vscode.workspace.onDidGrantWorkspaceTrust(refresh),
      vscode.workspace.onDidChangeConfiguration((event) => event.affectsConfiguration("gitCkpt.path") && this.reload()),
      vscode.window.onDidChangeWindowState(({ focused, active }) => focused && active && refresh()),
      vscode.window.onDidEndTerminalShellExecution(
        ({ execution }) => /ckpt|git/.test(execution.commandLine.value) && refresh(),
      ),
      new vscode.Disposable(() => clearInterval(poll)),
    );
  }

  /** One for each worktree, and one for each folder that is in none. */
  get repositories() {
    const all = [...this.#byFolder.values()];
    return all.filter((repository) => all.find(({ root }) => root === repository.root) === repository);
  }

  async refresh() {
    const open = vscode.workspace.isTrusted ? (vscode.workspace.workspaceFolders ?? []) : [];
    const folders = open.filter(({ uri }) => uri.scheme === "file").map(({ uri }) => uri.fsPath);
    const known = this.#byFolder;
    this.#byFolder = new Map(
      folders.map((folder) => [
        folder,
        known.get(folder) ?? new Repository(this.program, folder, () => this.#notify()),
      ]),
    );
    known.forEach((repository, folder) => this.#byFolder.has(folder) || repository.dispose());
    if (String([...known.keys()]) !== String(folders) || folders.length === 0) {
      this.#notify();
    }
    await Promise.all([...this.#byFolder.values()].map((repository) => repository.refresh()));
  }

  /** Forgets all that has been read, and reads it again. */
  reload() {
    this.#byFolder.forEach((repository) => repository.dispose());
    this.#byFolder.clear();
    return this.refresh();
  }

  #notify() {
    this.#settling ??= setTimeout(() => {
      this.#settling = undefined;
      this.#changed.fire(undefined);
    }, SETTLE_MS);
  }

  /**
   * The innermost repository that has a file.
   * @param {vscode.Uri | undefined} uri
   */
  holding(uri) {
    const file = uri?.scheme === "file" ? realPath(uri.fsPath) : undefined;
    const around = this.repositories.filter(({ root }) => file && isWithin(file, root));
    return around.sort((a, b) => b.root.length - a.root.length).at(0);
  }

  /**
   * The repository for a command that names none. If there are several, the user is asked.
   * @param {(repository: Repository) => boolean} [isFit]
   */
  async choose(isFit = (repository) => repository.isUsable) {
    const fit = this.repositories.filter(isFit);
    if (fit.length === 0) {
      const problem = this.repositories.find((repository) => repository.problem)?.problem;
      throw new CkptError(problem ?? "no open folder is a git repository where this applies");
    }
    const active = this.holding(vscode.window.activeTextEditor?.document.uri);
    const items = fit
      .sort((a, b) => Number(b === active) - Number(a === active))
      .map((repository) => ({ label: inert(repository.name), description: inert(repository.root), repository }));
    return fit.length === 1
      ? fit[0]
      : (await vscode.window.showQuickPick(items, { title: "Which repository?" }))?.repository;
  }

  dispose() {
    this.#subscriptions.dispose();
    clearTimeout(this.#settling);
    this.#byFolder.forEach((repository) => repository.dispose());
  }
}

module.exports = { Folders };
