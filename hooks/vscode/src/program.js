// Runs git ckpt. No shell is involved, so each argument reaches it as it is.
"use strict";

const { execFile, spawn } = require("node:child_process");
const { createInterface } = require("node:readline");

const MOST_OUTPUT_MIB = 128;
const LONE_SURROGATE = /(\p{Surrogate})/u; // stands for a byte that is not UTF-8

/** A failure or refusal, in words for the user. */
class CkptError extends Error {
  /**
   * @param {string} message
   * @param {string[]} [hints]
   */
  constructor(message, hints = []) {
    super(message);
    this.hints = hints;
  }
}

class NotInstalledError extends CkptError {}

class Program {
  /**
   * @param {() => string} locate gives the path or the name of `git-ckpt`
   * @param {(line: string) => void} log
   */
  constructor(locate, log) {
    this.locate = locate;
    this.log = log;
  }

  /**
   * What a command prints with `--json`. A partial restore is a result too.
   * @param {string} directory
   * @param {string[]} words the command and its arguments
   * @returns {Promise<any>}
   */
  async json(directory, [command, ...rest]) {
    const { status, stdout, stderr } = await this.run(directory, [command, "--json", ...rest]);
    if (!/^[[{]/.test(stdout)) {
      throw new CkptError(`'git ckpt ${command}' failed`, lastLines(stderr));
    }
    const document = JSON.parse(stdout);
    if (status !== 0 && status !== 3) {
      throw new CkptError(document.error, document.hints);
    }
    return document;
  }

  /**
   * @param {string} directory
   * @param {string[]} words
   * @returns {Promise<{status: number, stdout: string, stderr: string}>}
   */
  async run(directory, words) {
    if (words.some((word) => LONE_SURROGATE.test(word))) {
      throw new CkptError("the editor cannot pass on a name that is not UTF-8", ["use git ckpt in a terminal for it"]);
    }
    const program = this.locate();
    this.log(`git ckpt ${JSON.stringify(words)} in ${directory}`);
    return new Promise((resolve, reject) => {
      const options = { cwd: directory, maxBuffer: MOST_OUTPUT_MIB * 2 ** 20 };
      const child = execFile(program, words, options, (error, stdout, stderr) => {
        if (stderr) {
          this.log(stderr.trimEnd());
        }
        if (error === null || typeof error.code === "number") {
          resolve({ status: Number(error?.code ?? 0), stdout, stderr });
        } else if (error.code === "ENOENT") {
          reject(new NotInstalledError(`there is no program '${program}'`, ["run 'git ckpt install vscode' again"]));
        } else if (error.code === "ERR_CHILD_PROCESS_STDIO_MAXBUFFER") {
          reject(new CkptError(`the answer is over ${MOST_OUTPUT_MIB} MiB`, ["use git ckpt in a terminal for it"]));
        } else {
          reject(new CkptError(`cannot run '${program}': ${error.code ?? error.signal}`));
        }
      });
      child.stdin?.end();
    });
  }

  /**
   * Passes on the newest `count` entries, and then each entry that is added or changes.
   * @param {string} directory
   * @param {number} count
   * @param {(entry: import("./types").Entry) => void} onEntry
   * @param {(error: CkptError) => void} onEnd is not called once the follower has been stopped
   * @returns {() => void} stops it
   */
  follow(directory, count, onEntry, onEnd) {
    const words = ["log", "--json", "--follow", "-n", String(count)];
    const child = spawn(this.locate(), words, { cwd: directory, stdio: ["ignore", "pipe", "pipe"] });
    let failure = new CkptError("'git ckpt log --follow' has ended");
    let isStopped = false;
    createInterface({ input: child.stderr }).on("line", this.log);
    createInterface({ input: child.stdout }).on("line", (line) => {
      if (isStopped || !line.endsWith("}")) {
        return; // a follower that is killed can leave half a line
      }
      const document = JSON.parse(line);
      if ("error" in document) {
        failure = new CkptError(document.error, document.hints);
      } else {
        onEntry(document);
      }
    });
    child.on("error", (error) => (failure = new CkptError(error.message)));
    child.on("close", () => isStopped || onEnd(failure));
    return () => {
      isStopped = true;
      child.kill();
    };
  }
}

/** @param {string} text */
function lastLines(text) {
  return text.split("\n").filter(Boolean).slice(-3);
}

/**
 * A pathspec that matches one path, whatever characters it has.
 * @param {string} path from the workspace's root, or absolute
 */
function literal(path) {
  return `:(literal)${path}`;
}

/**
 * The exact bytes of a text from git ckpt's JSON.
 * @param {string} text
 */
function bytesOf(text) {
  const pieces = text.split(LONE_SURROGATE);
  return Buffer.concat(
    pieces.map((piece, at) => (at % 2 ? Buffer.of(piece.charCodeAt(0) & 0xff) : Buffer.from(piece))),
  );
}

module.exports = { CkptError, NotInstalledError, Program, bytesOf, literal };
