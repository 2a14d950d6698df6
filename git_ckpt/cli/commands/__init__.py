"""The commands. Each module here has `configure(parser, command)` and `run(args, console) -> int`.

A module is imported only when its command runs.
"""

# For each group of the help: command, module, summary.
GROUPS = {
    "Everyday": (
        ("status", "status", "say what is protected, what undo would take, and what stands"),
        ("undo", "restoring", "take back the last command, agent turn or restore"),
        ("log", "log", "list the journal: who changed what"),
        ("diff", "comparing", "compare checkpoints, or one with the workspace"),
        ("save", "saving", "save the whole workspace"),
        ("restore", "restoring", "bring the workspace back to a checkpoint"),
        ("scope", "scope", "say what a checkpoint covers, and what it does not"),
    ),
    "More about checkpoints": (
        ("browse", "browse", "look through the timeline, and pick a point to go back to"),
        ("list", "saving", "list saved checkpoints"),
        ("show", "comparing", "show an entry and its changes, or one file of a checkpoint"),
        ("blame", "blame", "say which entry and prompt wrote each line of a file"),
        ("difftool", "comparing", "open a comparison in git's configured diff tool"),
        ("bisect", "bisect", "find the entry that made a command fail"),
        ("redo", "restoring", "reverse the last undo"),
        ("revert", "restoring", "take back one entry, and keep later work"),
        ("recover", "recover", "bring back a repository or worktree that was deleted"),
        ("drop", "saving", "forget a checkpoint"),
    ),
    "Recording": (
        ("run", "run", "run one command, with a checkpoint before and after it"),
        ("init", "hooks", "print the hook that journals a shell's commands"),
        ("enable", "setup", "let hooks act in this repository"),
        ("disable", "setup", "stop hooks from acting in this repository"),
        ("daemon", "setup", "show or stop the process that serves the hooks"),
    ),
    "Beyond the files": (
        ("effects", "effects", "list what commands did that no restore takes back"),
        ("compensate", "effects", "take an effect back with its configured action, or record that you did"),
        ("approve", "effects", "let a command that the gate held run once"),
        ("trust", "effects", "accept the repository's .ckpt.toml as it is now"),
    ),
    "Carrying work on": (
        ("task", "task", "hand work over: goal, decisions, next action and checks"),
        ("promote", "sharing", "make an ordinary commit of a checkpoint"),
        ("fork", "fork", "make a new worktree in a checkpoint's state, ignored files included"),
        ("push", "sharing", "send saved checkpoints and tasks to a git remote"),
        ("fetch", "sharing", "get the checkpoints and tasks that a git remote has"),
    ),
    "Coding agents": (
        ("install", "setup", "record an agent's prompts and tool calls, or an editor's saves"),
        ("uninstall", "setup", "take our hooks out of an agent or an editor"),
        ("mcp", "mcp", "serve an agent the tools to review changes and undo its own"),
        ("hook", "hooks", "take one of an agent's events on standard input"),
    ),
    "Upkeep": (
        ("doctor", "maintenance", "fire each hook, check the set-up, and say how to fix it"),
        ("gc", "maintenance", "drop old automatic checkpoints, and free their space"),
        ("fsck", "maintenance", "verify every checkpoint, and repair what can be repaired"),
        ("purge", "maintenance", "take a path out of every checkpoint, or remove git ckpt from the repository"),
        ("completion", "completion", "print a shell's completion script"),
        ("drill", "drill", "prove a restore in a scratch repository"),
    ),
}  # fmt: skip

COMMANDS = {name: (module, summary) for group in GROUPS.values() for name, module, summary in group}
