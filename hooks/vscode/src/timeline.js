// The side view: a tree of entries, their tool calls and their files.
"use strict";

const { basename, dirname } = require("node:path");
const vscode = require("vscode");
const { changesOf, fold, sidesOf } = require("./changes");
const { foldEdits, hasChanges, isIdle } = require("./journal");
const words = require("./words");

/** @import { Row } from "./journal" */
/** @import { Repository, State } from "./repository" */
/** @import { Change, Entry } from "./types" */

const { None, Collapsed, Expanded } = vscode.TreeItemCollapsibleState;
const CHANGE_SCHEME = "git-ckpt-change"; // of a file's row, which gets its icon and its letter by this URI
const DECORATIONS = {
  create: new vscode.FileDecoration("A", "Added", new vscode.ThemeColor("gitDecoration.addedResourceForeground")),
  modify: new vscode.FileDecoration("M", "Modified", new vscode.ThemeColor("gitDecoration.modifiedResourceForeground")),
  delete: new vscode.FileDecoration("D", "Deleted", new vscode.ThemeColor("gitDecoration.deletedResourceForeground")),
};
/** @type {Record<State, string>} */
const STATES = {
  loading: "loading…",
  recording: "recording",
  off: "recording is off",
  noRepository: "not a git repository",
  lost: "the repository is gone",
  notInstalled: "git ckpt was not found",
  failed: "git ckpt failed",
};

/** A row of the tree. A command that is run on it finds here what it is about. */
class Node extends vscode.TreeItem {
  /** @type {Row | undefined} */
  row;
  /** @type {Change | undefined} */
  change;
  /** @type {() => Node[] | Promise<Node[]>} */
  children = () => [];

  /**
   * @param {Repository} repository
   * @param {string} label
   * @param {Partial<Node>} [fields]
   */
  constructor(repository, label, fields) {
    super(words.printable(label));
    this.repository = repository;
    Object.assign(this, fields);
  }
}

/** @implements {vscode.TreeDataProvider<Node>} */
class Timeline {
  #changed = new vscode.EventEmitter();
  /** @type {WeakMap<Entry, {revision: number, changes: Promise<Change[]>}>} */
  #knownChanges = new WeakMap();
  #subscriptions;
  onDidChangeTreeData = this.#changed.event;

  /** @param {import("./folders").Folders} folders */
  constructor(folders) {
    this.folders = folders;
    this.view = vscode.window.createTreeView("gitCkpt.timeline", { treeDataProvider: this, showCollapseAll: true });
    this.#subscriptions = vscode.Disposable.from(
      this.view,
      this.view.onDidChangeVisibility(({ visible }) => visible && folders.refresh()),
      folders.onDidChange(() => this.#redraw()),
      vscode.workspace.onDidChangeConfiguration((event) => event.affectsConfiguration("gitCkpt") && this.#redraw()),
      vscode.window.registerFileDecorationProvider({
        provideFileDecoration: (uri) =>
          uri.scheme === CHANGE_SCHEME ? DECORATIONS[/** @type {Change["action"]} */ (uri.query)] : undefined,
      }),
    );
  }

  #redraw() {
    const { repositories } = this.folders;
    const only = repositories.length === 1 ? repositories[0] : undefined;
    // package.json has the text and the buttons that an empty view shows in each state.
    vscode.commands.executeCommand(
      "setContext",
      "gitCkpt.state",
      repositories.length > 1 ? "several" : (only?.state ?? "noFolder"),
    );
    this.view.description = only?.state === "off" ? STATES.off : undefined;
    this.#changed.fire(undefined);
  }

  /** @param {Node} node */
  getTreeItem(node) {
    return node;
  }

  /** @param {Node} [node] */
  async getChildren(node) {
    if (node) {
      try {
        return await node.children();
      } catch (error) {
        return [noteNode(node.repository, words.sentence(/** @type {Error} */ (error).message), "warning")];
      }
    }
    const { repositories } = this.folders;
    return repositories.length === 1
      ? this.#entryNodes(repositories[0])
      : repositories.map((each) => this.#folderNode(each));
  }

  /** @param {Repository} repository */
  #folderNode(repository) {
    return new Node(repository, repository.name, {
      id: `${repository.root}:${repository.isUsable}`,
      description: STATES[repository.state],
      tooltip: words.printable(repository.problem || repository.root),
      iconPath: new vscode.ThemeIcon(repository.problem ? "warning" : "repo"),
      contextValue: `folder ${repository.state}`,
      collapsibleState: repository.isUsable ? Expanded : None,
      children: () => {
        const nodes = this.#entryNodes(repository);
        return nodes.length ? nodes : [noteNode(repository, "Nothing has been recorded yet", "info")];
      },
    });
  }

  /** @param {Repository} repository */
  #entryNodes(repository) {
    const { journal } = repository;
    if (!journal || journal.isEmpty) {
      return [];
    }
    const rows = journal.rows().filter(({ entry }) => isShown(entry));
    const newestPrompt = rows.find(({ entry }) => entry.kind === "prompt");
    const nodes = foldEdits(rows).map((each) =>
      Array.isArray(each)
        ? this.#editsNode(repository, each)
        : this.#entryNode(repository, each, each === newestPrompt),
    );
    if (journal.hasOlder) {
      const older = noteNode(repository, "Load older entries", "ellipsis");
      older.id = `${repository.root}:older`;
      older.command = { command: "gitCkpt.loadOlder", title: "Load Older Entries", arguments: [older] };
      nodes.push(older);
    }
    return nodes;
  }

  /**
   * @param {Repository} repository
   * @param {Row[]} rows newest first
   */
  #editsNode(repository, rows) {
    const entries = rows.map(({ entry }) => entry);
    const isOwn = entries.every((entry) => entry.editor);
    const label = isOwn ? `Your ${entries.length} edits` : words.count(entries.length, "outside change");
    const description = [filesInWords(entries, label), words.clock(entries[0].began)].filter(Boolean).join(" · ");
    return new Node(repository, label, {
      id: `${repository.root}:from ${entries.at(-1)?.id}`,
      description: words.printable(description),
      iconPath: iconOf({ entry: entries[0], calls: [] }),
      collapsibleState: Collapsed,
      children: () => rows.map((row) => this.#entryNode(repository, row)),
    });
  }

  /**
   * @param {Repository} repository
   * @param {Row} row
   * @returns {Node}
   */
  #entryNode(repository, row, isOpen = false) {
    const { entry, calls } = row;
    const hasFiles = [entry, ...calls].some(({ paths }) => paths.length > 0);
    const isChange = [entry, ...calls].some(hasChanges);
    const files = filesInWords([entry, ...calls], words.titleOf(entry));
    const time = entry.kind === "tool" ? "" : words.clock(entry.began);
    const facts = [...words.marksOf(entry, calls), files, time, `#${entry.id}`].filter(Boolean);
    const abilities = {
      restorable: !entry.gone,
      revertible: !entry.gone && isChange && !words.isUndone(entry),
      diffable: !entry.gone && (hasFiles || entry.kind === "save"),
    };
    const hasChildren = isChange || entry.effects.length > 0 || entry.kind === "save" || calls.some(isShown);
    /** @type {Node} */
    const node = new Node(repository, words.titleOf(entry), {
      row,
      id: `${repository.root}:${entry.id}`,
      description: words.printable(facts.join(" · ")),
      tooltip: new vscode.MarkdownString(words.markdownOf(entry)),
      iconPath: iconOf(row),
      accessibilityInformation: {
        label: words.printable([words.authorOf(entry), words.titleOf(entry), ...facts].join(", ")),
      },
      contextValue: [
        entry.kind,
        ...Object.entries(abilities).flatMap(([name, applies]) => (applies ? [name] : [])),
      ].join(" "),
      collapsibleState: !hasChildren && entry.kind !== "prompt" ? None : isOpen ? Expanded : Collapsed,
      children: () => (entry.kind === "prompt" ? this.#callNodes(repository, calls) : this.#detailNodes(node, row)),
    });
    if (abilities.diffable && entry.kind !== "prompt" && entry.kind !== "save") {
      node.command = { command: "gitCkpt.openChanges", title: "Open Changes", arguments: [node] };
    }
    return node;
  }

  /**
   * @param {Repository} repository
   * @param {Entry[]} calls
   */
  #callNodes(repository, calls) {
    const nodes = calls.filter(isShown).map((entry) => this.#entryNode(repository, { entry, calls: [] }));
    const hidden = calls.length - nodes.length;
    if (hidden > 0 || calls.length === 0) {
      const description = hidden ? `${words.count(hidden, "call")} changed nothing` : "no tool calls";
      nodes.push(new Node(repository, "", { description, tooltip: description }));
    }
    return nodes;
  }

  /**
   * An entry's effects, files and git state.
   * @param {Node} parent
   * @param {Row} row
   */
  async #detailNodes(parent, row) {
    const { repository } = parent;
    const { entry } = row;
    const effects = entry.effects.map(({ reason, stands }) =>
      noteNode(repository, words.sentence(reason), stands ? "warning" : "check"),
    );
    const inGit = words.gitStateOf(entry, entry.head).map((phrase) => noteNode(repository, phrase, "git-branch"));
    if (entry.gone) {
      return [...effects, ...entry.paths.map((path) => noteNode(repository, path, "circle-slash")), ...inGit];
    }
    const changes = entry.paths.length || entry.kind === "save" ? await this.#changesOf(repository, row) : [];
    const nodes = [...effects, ...fileNodes(parent, [...changes, ...entry.outside_files], ""), ...inGit];
    if (entry.kind === "save") {
      const description = changes.length ? "changed since:" : "nothing has changed since";
      nodes.unshift(new Node(repository, "", { description, tooltip: description }));
    }
    return nodes;
  }

  /**
   * The tree asks again at each redraw. The answer holds until the entry changes or, if it is about the workspace, any does.
   * @param {Repository} repository
   * @param {Row} row
   */
  #changesOf(repository, row) {
    const revision = sidesOf(row).after ? 0 : repository.revision;
    let known = this.#knownChanges.get(row.entry);
    if (known?.revision !== revision) {
      known = { revision, changes: changesOf(repository, row) };
      this.#knownChanges.set(row.entry, known);
      known.changes.catch(() => this.#knownChanges.delete(row.entry));
    }
    return known.changes;
  }

  dispose() {
    this.#subscriptions.dispose();
  }
}

/**
 * How many files some entries changed. If it is one, its name, unless the row's label has that already.
 * @param {Entry[]} entries
 * @param {string} label
 */
function filesInWords(entries, label) {
  const paths = [...new Set(entries.flatMap((entry) => entry.paths))];
  const name = basename(paths[0] ?? "");
  return paths.length > 1 ? words.count(paths.length, "file") : label.includes(name) ? "" : name;
}

/** @param {Entry} entry */
function isShown(entry) {
  return !isIdle(entry) || Boolean(vscode.workspace.getConfiguration("gitCkpt").get("showIdle"));
}

/**
 * @param {Node} parent an entry's node
 * @param {Change[]} changes
 * @param {string} within the directory that they are all in, with its last slash
 * @returns {Node[]}
 */
function fileNodes(parent, changes, within) {
  const { repository, row } = parent;
  const { files, directories } = fold(changes, within);
  const isRevertible = parent.contextValue?.includes("revertible");
  const fileRows = files.map((change) => {
    const directory = dirname(change.path.slice(within.length));
    const node = new Node(repository, basename(change.path), {
      row,
      change,
      id: `${parent.id}:${change.path}`,
      description: directory === "." ? "" : words.printable(directory),
      tooltip: words.printable(change.path),
      resourceUri: vscode.Uri.from({
        scheme: CHANGE_SCHEME,
        path: `/${words.printable(basename(change.path))}`,
        query: change.action,
      }),
      contextValue: isRevertible ? "file revertible" : "file",
    });
    node.command = { command: "gitCkpt.openChanges", title: "Open Changes", arguments: [node] };
    return node;
  });
  const directoryRows = directories.map(
    (directory) =>
      new Node(repository, directory.path.slice(within.length, -1), {
        id: `${parent.id}:${directory.path}`,
        description: words.count(directory.changes.length, "file"),
        iconPath: new vscode.ThemeIcon("files"),
        collapsibleState: Collapsed,
        children: () => fileNodes(parent, directory.changes, directory.path),
      }),
  );
  return [...fileRows, ...directoryRows];
}

/**
 * @param {Repository} repository
 * @param {string} text
 * @param {string} icon
 */
function noteNode(repository, text, icon) {
  const color = icon === "warning" ? new vscode.ThemeColor("list.warningForeground") : undefined;
  return new Node(repository, text, { iconPath: new vscode.ThemeIcon(icon, color) });
}

/** @param {Row} row */
function iconOf(row) {
  const [name, color] = iconAndColorOf(row);
  return new vscode.ThemeIcon(name, color ? new vscode.ThemeColor(color) : undefined);
}

/**
 * @param {Row} row
 * @returns {[string, string?]}
 */
function iconAndColorOf({ entry, calls }) {
  if ([entry, ...calls].some(({ ended }) => ended === null)) {
    return ["loading~spin"];
  }
  if ([entry, ...calls].some(({ missed, effects }) => missed || effects.some(({ stands }) => stands))) {
    return [entry.kind === "prompt" ? "comment-unresolved" : "warning", "list.warningForeground"];
  }
  /** @type {Record<Entry["kind"], [string, string?]>} */
  const icons = {
    prompt: ["comment", "charts.purple"],
    tool: [entry.files?.length ? "edit" : "terminal"],
    command: ["terminal", "charts.blue"],
    save: ["bookmark", "charts.green"],
    restore: ["history"],
    outside: [entry.editor || entry.may_be_edits ? "account" : "question", "charts.yellow"],
  };
  const [name, color] = icons[entry.kind];
  return [
    name,
    entry.gone || words.isUndone(entry) ? "disabledForeground" : entry.exit ? "list.errorForeground" : color,
  ];
}

module.exports = { Node, STATES, Timeline, iconOf };
