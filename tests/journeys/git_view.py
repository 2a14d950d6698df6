"""A workspace and git's state as plain git and the file system show them. Nothing here comes from git ckpt."""

import re

from support import snapshot

# What a git directory holds besides the state of an operation. The parts that matter are read through git.
_NOT_AN_OPERATION = {
    *("HEAD", "index", "objects", "refs", "packed-refs", "reftable", "logs", "config", "hooks", "info", "ckpt"),
    *("description", "branches", "worktrees", "commondir", "gitdir", "gc.pid", "ckpt-empty", "FETCH_HEAD"),
    *("COMMIT_EDITMSG", "TAG_EDITMSG", "NOTES_EDITMSG", "REBASE_EDITMSG"),
}
# git leaves these behind, and they mean something only during an operation.
_LEFT_BEHIND = {"ORIG_HEAD", "REBASE_HEAD", "AUTO_MERGE", "MERGE_RR"}
# With reftable these are not files.
_PSEUDOREFS = (
    *("ORIG_HEAD", "REBASE_HEAD", "AUTO_MERGE", "CHERRY_PICK_HEAD", "REVERT_HEAD", "MERGE_AUTOSTASH"),
    *("BISECT_HEAD", "BISECT_EXPECTED_REV"),
)
# Where an operation names the commits that it still needs.
_NAMES_COMMITS = re.compile(r"(MERGE|CHERRY_PICK|REVERT)_HEAD|BISECT_START|.*/(onto|orig-head|head|.*todo|autostash)")


class Viewer:
    def __init__(self, project):
        self.project = project
        places = project.git("rev-parse", "--git-dir", "--git-common-dir").split("\n")
        self.git_dir, self.common_dir = (project / place for place in places)

    def view(self):
        """Everything that `undo` answers for, by kind and name: ("file", "src/app.py"), ("ref", "refs/tags/v1")."""
        parts = {
            "file": self.project.snapshot(),
            "index": self._index(),
            "ref": self._refs(),
            "operation": self._operation(),
            "hook": snapshot(self.common_dir / "hooks"),
            "git": {"HEAD": self.project.head(), "stash": self._stash(), **self._settings()},
        }
        return {(kind, name): value for kind, part in parts.items() for name, value in part.items()}

    def _index(self):
        found = {}
        for entry, intent_to_add in self.project.index():
            details, path = entry.split("\t", 1)
            found[path] = (*found.get(path, ()), (details, intent_to_add))
        return found

    def _refs(self):
        value = "%(if)%(symref)%(then)%(symref)%(else)%(objectname)%(end)"
        lines = self.project.git("for-each-ref", f"--format=%(refname) {value}").splitlines()
        return dict(line.split(" ") for line in lines if not line.startswith("refs/ckpt/"))

    def _stash(self):
        options = ("--walk-reflogs", "--ignore-missing", "--date=raw", "--format=%H %gd %gn %gs")
        return tuple(self.project.git("log", *options, "refs/stash", "--").splitlines())

    def _settings(self):
        config = self.project.git("config", "--local", "--list").splitlines()
        exclude = self.common_dir / "info/exclude"
        return {
            "config": tuple(line for line in config if not line.startswith("gc.refs/ckpt/")),
            "info/exclude": exclude.read_text() if exclude.exists() else None,
        }

    def _operation(self):
        found = {}
        for top in self.git_dir.iterdir():
            if top.name not in _NOT_AN_OPERATION:
                for path in (top, *top.rglob("*")):
                    content = path.read_text(errors="replace") if path.is_file() else ""
                    found[str(path.relative_to(self.git_dir))] = content
        if (self.common_dir / "reftable").exists():
            found |= {name: oid for name, oid in self._look_up(_PSEUDOREFS).items() if oid}
        return found if set(found) - _LEFT_BEHIND else {}

    def _look_up(self, names):
        """Each name's object, or None."""
        asked = "".join(f"{name}\n" for name in names)
        answers = self.project.git("cat-file", "--batch-check=%(objectname)", stdin=asked).splitlines()
        return {name: None if " " in answer else answer for name, answer in zip(names, answers, strict=True)}

    def lost_objects(self, view):
        """git's complaint, if it lacks an object that the refs, the stash, the index or an operation needs."""
        names = [line.split(" ")[0] for line in view["git", "stash"]]
        for (kind, name), value in view.items():
            if kind == "ref":
                names.append(name)
            elif kind == "operation" and _NAMES_COMMITS.fullmatch(name):
                names += re.findall(r"^(?:[a-z]+ )?([0-9a-f]{7,})\b", value, re.MULTILINE)
        names += filter(None, view["git", "HEAD"][:1])
        words = ("git", "rev-list", "--objects", "--indexed-objects", "--quiet", "--stdin")
        return self.project.call(*words, stdin="".join(f"{name}\n" for name in names), status=None).stderr


def differing(one, other):
    return sorted(key for key in one.keys() | other.keys() if one.get(key) != other.get(key))


def describe_difference(found, wanted):
    keys = differing(found, wanted)
    lines = [f"{' '.join(key)}: is {found.get(key)!r:.300}, should be {wanted.get(key)!r:.300}" for key in keys[:8]]
    return "\n".join(lines + [f"and {len(keys) - 8} more"] * (len(keys) > 8))
