"""The repositories that the git model begins with, and the commands that it chooses from."""

# `a` and `b` conflict with `main` and with each other in `one`. `clean` conflicts with nothing.
START = """
    printf '.env\\nbuild/\\n' > .gitignore; mkdir dir; for file in one two dir/three; do seq 9 > $file; done
    git add -A; git commit -qm start; git tag light; git tag -am annotated heavy
    for branch in a b; do
        git switch -qc $branch light
        echo $branch > only-$branch; git add -A; git commit -qm "$branch adds"
        sed -i 1s/.*/$branch/ one; git commit -qam "$branch conflicts"
        echo $branch >> two; git commit -qam "$branch goes on"
    done
    git switch -qc clean light; echo clean > only-clean; git add -A; git commit -qm clean
    git switch -q main; sed -i 1s/.*/main/ one; git commit -qam "main conflicts"
    for number in 1 2 3; do echo $number >> dir/three; git commit -qam "main $number"; done
    for number in 1 2; do sed -i "5s/.*/stashed $number/" two; git stash push -qm "stash $number"; done
    git notes add -m noted light
    git format-patch -3 --stdout a > ../a.patches
    git clone -q --bare . ../remote.git; git remote add origin ../remote.git; git fetch -q origin
    git branch -qu origin/main; git remote set-head origin main
    git branch elsewhere
"""
UNTRACKED = "echo secret > .env; mkdir build; echo built > build/out"

# Someone else's commit on the remote's main.
COLLEAGUE = """
    cd ../remote.git; export GIT_INDEX_FILE=colleague.index; git read-tree main
    git update-index --add --cacheinfo 100644,$(echo {number} | git hash-object -w --stdin),{file}
    git update-ref refs/heads/main $(git commit-tree -p main -m "theirs {number}" $(git write-tree))
"""

PRUNE = (
    "git for-each-ref --format='%(refname)' refs/heads refs/remotes refs/notes"
    " | xargs git reflog expire --expire=now --expire-unreachable=now HEAD; git gc -q --prune=now"
)

# In each, {branch}, {tag} and {stash} exist, if any does. {name} may or may not.
FILES = (
    "sed -i '{line}s/.*/edit {number}/' {file}",
    "echo {number} >> {file}",
    "mkdir -p dir; echo {number} > dir/new-{line}",
    "echo {number} > .env",
    "rm {file}",
    "rm -rf dir build",
    "mv {file} moved-{line}",
    "chmod {mode} {file}",
    "ln -sfn {file} link",
    "mkdir -p empty/{line}",
    "git clean -fd",
    "git clean -fdx",
    "git add -A",
    "git add -N .",
    "git rm -f {file}",
    "git rm --cached {file}",
    "git mv {file} renamed-{line}",
    "git restore .",
    "git checkout {commit} -- .",
)
COMMITS = (
    "git add -A; git commit -m 'commit {number}'",
    "sed -i '{line}s/.*/edit {number}/' {file}; git commit -am 'commit {number}'",
    "git commit --amend --allow-empty -am 'amended {number}'",
    "git reset --hard",
    "git reset --hard {commit}",
    "git reset --soft {commit}",
    "git reset {commit}",
)
REFS = (
    "git branch {name} {commit}",
    "git branch -D {branch}",
    "git branch -f {branch} {commit}",
    "git branch -m {branch} {name}",
    "git branch -M {name}",
    "git switch {branch}",
    "git switch -f {branch}",
    "git switch -C {name} {commit}",
    "git switch --detach {commit}",
    "git checkout --orphan {name}",
    "git tag -f tag-{line} {commit}",
    "git tag -fam 'tag {number}' tag-{line} {commit}",
    "git tag -d {tag}",
    "git notes add -fm 'note {number}' {commit}",
    "git notes remove light",
    "git update-ref -d refs/notes/commits",
    "git pack-refs --all",
    "git gc -q --prune=now",
)
STASHES = (
    "echo {number} >> {file}; git stash push -m 'stash {number}'",
    "git stash push --include-untracked",
    "git stash push --all",
    "git stash pop {stash}",
    "git stash apply --index {stash}",
    "git stash drop {stash}",
    "git stash clear",
    "git stash pop && git reset --hard",
    "git stash branch {name} {stash}",
)
OPERATIONS = (
    "git merge {branch}",
    "git merge --autostash {branch}",
    "git merge --no-ff --no-commit {branch}",
    "git merge --squash {branch}",
    "git rebase --autostash {branch}",
    "git rebase --apply {branch}",
    "GIT_SEQUENCE_EDITOR='sed -i 1s/pick/edit/' git rebase -i --autostash HEAD~2",
    "git cherry-pick {commit}",
    "git cherry-pick ..{branch}",
    "git revert HEAD~2 HEAD",
    "git revert --no-commit {commit}",
    "git am ../a.patches",
    "git am --3way ../a.patches",
    "git bisect start HEAD HEAD~4",
)
REMOTES = (
    "git fetch origin",
    "git fetch --prune origin",
    "git pull --no-rebase origin main",
    "git pull --rebase --autostash origin main",
    "git push --force origin {branch}",
    "git remote add other ../remote.git",
    "git remote remove other",
    "git remote remove origin",
    "git remote add -f origin ../remote.git",
    "git remote rename origin other",
    "git branch -dr origin/a",
    "git branch -u origin/main",
)
SETTINGS = (
    "git config alias.word-{line} 'log -{number}'",
    "git config --remove-section alias",
    "git config merge.conflictStyle diff3",
    "printf '#!/bin/sh\\n: {number}\\n' > {common}/hooks/pre-commit; chmod +x {common}/hooks/pre-commit",
    "rm {common}/hooks/pre-*",
    "chmod -x {common}/hooks/*",
    "echo 'new-{line}' >> {common}/info/exclude",
    "rm {common}/info/exclude",
)
ANY_TIME = (FILES, FILES, COMMITS, COMMITS, REFS, REFS, STASHES, OPERATIONS, OPERATIONS, REMOTES, SETTINGS)

# By the file that shows the operation to be in progress. The first that exists counts.
IN_PROGRESS = {
    "rebase-apply/applying": "am",
    "rebase-apply": "rebase",
    "rebase-merge": "rebase",
    "MERGE_HEAD": "merge",
    "REVERT_HEAD": "revert",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "sequencer": "cherry-pick",
    "BISECT_START": "bisect",
}
DURING_BISECT = ("git bisect good", "git bisect bad", "git bisect skip", "git bisect reset", "git bisect reset")
DURING_OTHERS = (
    "echo resolved {number} > one; git add -A",
    "echo resolved {number} > one; git add -A; git {operation} --continue",
    "git {operation} --continue",
    "git {operation} --abort",
    "git {operation} --abort",
    "git {operation} --skip",
    "git {operation} --quit",
)
