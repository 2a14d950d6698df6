"""Which command lines are effects. They are only ever classified here, never run."""

import json
import random

import labelled_lines
import pytest
from inprocess import in_process  # noqa: F401

from git_ckpt.config import settings
from git_ckpt.effects.classifier import classify_tool
from git_ckpt.effects.rulebook import built_in, listed, usage_of
from git_ckpt.gate import classify
from git_ckpt.git.repository import discover
from git_ckpt.workspace import Workspace


@pytest.fixture
def search_path(project):
    return labelled_lines.furnish(project)


@pytest.fixture
def ws(project, search_path):
    with Workspace(discover(str(project.root))) as opened:
        yield opened


@pytest.fixture
def check(ws, search_path):
    """`check({line: "rule rule"})` compares the rules that each line sets off."""

    def compare(expected, directory=ws.repo.root, search_path=search_path):
        found = {line: classify(ws, line, str(directory), search_path).findings for line in expected}
        assert {line: " ".join(sorted(each.rule for each in found[line])) for line in found} == expected

    return compare


def test_the_labelled_lines(ws, search_path):
    held_out = labelled_lines.half(is_held_out=True)
    assert len(held_out) >= 150
    for rows in (
        held_out,
        labelled_lines.half(is_held_out=False),
        *map(labelled_lines.read, ("rare.tsv", "fresh.tsv")),
    ):
        score = labelled_lines.score(ws, rows, search_path)
        assert score.precision >= 0.95, score.false_alarms
        assert score.recall >= 0.90, score.misses
        assert len(score.wrong_kinds) <= 0.05 * score.hits, score.wrong_kinds


def test_the_lines_that_the_guesses_were_tuned_on(ws, search_path):
    """A guess cannot tell a cloud from a cluster, so kinds are not compared."""
    score = labelled_lines.score(ws, labelled_lines.read("guessed.tsv"), search_path)
    assert score.precision >= 0.95, score.false_alarms
    assert score.recall >= 0.90, score.misses


def test_lines_that_nothing_was_tuned_on(ws, search_path, monkeypatch):
    """A failure shows no lines, so that nobody is tempted to tune on them."""
    usages = []

    def note_usage(command):
        usages.append(usage_of(command))
        return usages[-1]

    def runs_a_tool_with_rules(line):
        usages.clear()
        classify(ws, line, ws.repo.root, search_path)
        return any(built_in().rules.names(usage.program) for usage in usages if not usage.wrapping)

    monkeypatch.setattr("git_ckpt.effects.classifier.usage_of", note_usage)
    every_row = labelled_lines.read("unseen.tsv")
    without_rules = [(label, line) for label, line in every_row if not runs_a_tool_with_rules(line)]
    assert len(without_rules) >= 250
    for rows in (every_row, without_rules):
        score = labelled_lines.score(ws, rows, search_path)
        precision, recall = score.precision, score.recall
        assert precision >= 0.95
        assert recall >= 0.90


def test_everyday_lines_have_no_effect(ws, search_path):
    rows = labelled_lines.read("everyday.tsv")
    assert len(rows) > 300
    assert labelled_lines.score(ws, rows, search_path).false_alarms == []


def test_a_tool_without_rules_is_judged_by_its_verb(check, project, ws):
    elsewhere = ["some-cloud-cli thing delete", "tool apps:destroy x", "tool --purge", "tool add x --region eu"]
    harmless = ["tool release list", "tool get deploy", "tool add x", "tool cache purge", "tool delete --noop"]
    check(dict.fromkeys(elsewhere, "guessed-deploy") | dict.fromkeys(harmless, ""))
    check({"tool upload report": "guessed-publish", "tool migrate up": "guessed-migration", "tool migrate new": ""})
    check({"tool -e 'DROP TABLE t'": "guessed-query", "tool restart": "guessed-service"})
    project.configure('[[rule]]\nid = "mine"\nkind = "none"\nmatch = "tool"\n')
    check({"tool apps:destroy x": ""})


def test_what_makes_a_guess_more_or_less_likely(check, project):
    project.write("notes", "x")
    elsewhere = [
        "sudo tool add x",
        "tool --no-dry-run",
        "tool db clone a b",
        "tool apply -f a.yaml",
        "just destroy prod",
    ]
    elsewhere += ["toolctl -c 'remove host web'", "tool deletetable a", "kubectl plugin-name promote a", "tool rm x"]
    harmless = [
        "tool rm notes",
        "tool repo clone a/b",
        "just destroy",
        "tool stop",
        "tool delete -n",
        "tool search 'drop table t'",
    ]
    harmless += [
        "tool dev.db 'drop table t'",
        "tool install --yes a/b",
        "tool cp s3://a/b .",
        "docker run --rm a sudo tool add x",
    ]
    check(dict.fromkeys(elsewhere, "guessed-deploy") | dict.fromkeys(harmless, ""))
    check({"tool api -X DELETE /users/1": "guessed-request", "tool distcp dist s3://a": "guessed-publish"})


def test_a_cache_is_not_outside_unless_the_workspace_is_in_it(check, project, monkeypatch):
    check({"rm -rf ~/.cache/pip": "", "rm -rf ~/.npm": "", "rm -rf ~/.npmrc": "outside-delete"})
    monkeypatch.setenv("XDG_CACHE_HOME", str(project.root.parent))
    check({"rm -rf ../other": "outside-delete"})
    monkeypatch.setenv("XDG_CACHE_HOME", "/var/cache/ada")
    check({"rm -rf /var/cache/ada/pip": "", "rm -rf /var/cache/apt": "outside-delete"})


def test_programs_that_run_a_command_for_each_item(check):
    deleting = [
        *("busybox rm ~/x", "busybox sh -c 'rm ~/x'", "parallel rm ::: a ~/x", "parallel -j 4 'rm ~/{}' ::: x"),
        *(
            "echo ~/x | parallel rm",
            "ls | parallel 'rm ~/{.}'",
            "parallel ::: true 'rm ~/x'",
            "find ~ | parallel rm {}",
        ),
        *("echo ~/x | xargs --replace rm {}", "echo ~/x | xargs --replace=@ rm @", "echo ~/x | xargs -i rm {}"),
        *("echo ~/x | xargs -i@ rm @", "echo ~/x | xargs -I @ rm @", "parallel rm ~/{} :::: list"),
    ]
    harmless = ["busybox rm x", "parallel rm ::: a b", "parallel echo ::: 'a; rm ~/x'", "echo ~/x | xargs -i cp {} ."]
    check(dict.fromkeys(deleting, "outside-delete") | dict.fromkeys(harmless, ""))


def test_a_command_is_found_wherever_it_would_run(check):
    lines = [
        *("sh -c 'A=1 git push'", "eval 'A=1 git push'", "eval A=1 git push", "concurrently 'A=1 git push' true"),
        *("true | git push", "a; b && git push || c &", "( git push )", "{ git push; } > log", "! git push"),
        *("echo $(git push)", 'echo "a $(git push) b"', "echo `git push`", "cat <(git push)", "x=$(git push)"),
        *("echo ${X:-$(git push)}", "[[ -n $(git push) ]]", "case a in a) git push;; esac", "f() { git push; }; f"),
        *("cat <<E\n$(git push)\nE", "bash <<E\ngit push\nE", "echo git push | sh", "sh <<< 'git push'"),
        *("sudo -u x env A=1 nice -n 5 xargs -n1 sh -c 'git push'", "bash -lc 'git push'", 'eval "git push"'),
        *("env -S 'git push'", "timeout -k 1 5 git push", "uv run --with x git push", "npx -c 'git push'"),
        *('\\git "pu"sh', "/usr/bin/git push", "git pu\\\nsh", 'C="git push"; $C', "git -C src -c a=b push"),
        *("git 2>/dev/null push", "git push origin # --dry-run", "git push -n; git push", "git push --dry-run=false"),
        *("find . -exec git push \\;", "sh -c 'exec \"$@\"' sh git push", "git ckpt run -- git push"),
        # What the grammar alone would reject.
        *("cat <<'E' 2>&1 | tail -1; git push\nit's\nE", "echo ==; git push"),
        *("while true; git push; end", "test -f x; or git push", "echo a(git push)", "ls *(.); git push &|"),
    ]
    check(dict.fromkeys(lines, "git-push"))


def test_what_only_mentions_a_command_is_harmless(check):
    lines = [
        *("echo '$(git push)'", "cat <<'E'\n$(git push)\nE", "cat <<E\ngit push\nE", "f() { git push; }", "# git push"),
        *("git push -nf", "sudo git push --help", "git push -h", "command -v git push", "sh -n -c", "git log push"),
        *("npm run deploy -- --dry-run", "make -n release", "grep deploy", "mystery published-notes", "", " ", "\n"),
        *("sudo", "xargs", "find . -exec", "git", "git -C", "npm", "npm run", "yarn", "env", ".", "sh -c", "''"),
    ]
    check(dict.fromkeys(lines, ""))


def test_what_cannot_be_parsed_is_unknown(check):
    check(
        {
            'echo "open': "unparsed",
            "if then fi (((": "unparsed",
            "sh -c 'echo \"open'": "unparsed",
            "git push && (": "git-push unparsed",
            "$(" * 5000: "unparsed",
            "echo " + "$(" * 2000 + "a" + ")" * 2000: "unparsed",
            "sudo " * 100 + "ls": "unparsed",
            "echo " + "a" * 300_000: "unparsed",
        }
    )


def test_no_line_is_a_crash(ws):
    chance = random.Random(6)
    lines = [line for _, line in labelled_lines.read("lines.tsv") + labelled_lines.read("rare.tsv")]
    lines += [line for _, line in labelled_lines.read("guessed.tsv")]
    noise = [*"'\"`$(){}[]<>|&;\\\n\0\t *?~=-#é\udcff", "<<E\n", "$(", "${", " -- ", "''", " -c ", "../", "$X"]
    for _ in range(3000):
        line = chance.choice(lines)
        for _ in range(chance.randint(1, 4)):
            at = chance.randint(0, len(line))
            line = line[:at] + chance.choice([*noise, chance.choice(lines)]) + line[at + chance.choice([0, 0, 1, 9]) :]
        for subject in (line, line.replace("\0", "").split()):
            assert all(each.kind in settings.KINDS for each in classify(ws, subject, ws.repo.root).findings), line


def test_paths_beyond_the_workspace(check, project, home):
    (project / "link").symlink_to(home)
    project.configure('[scope]\ninclude = ["~/.config/app"]\n')
    check(
        {
            "rm ../x": "outside-delete",
            "rm -- --help ~/x": "outside-delete",
            "cd ~ && rm x": "outside-delete",
            "(cd ~); rm x": "",
            "cd ~ | true; rm x": "",
            "cd $UNKNOWN && rm x": "",
            "find ~ -name x | xargs rm": "outside-delete",
            "for f in a ~/b; do rm $f; done": "outside-delete",
            "rm link": "",
            "rm link/x": "outside-delete",
            "touch link": "outside-write",
            'echo > "$HOME/x"': "outside-write",
            "echo > '~/x'": "",
            "echo 2>&1 >&2 >/dev/null | tee /dev/stderr /tmp/log": "",
            "cp ~/x .": "",
            "cp -t ~ x": "outside-write",
            "touch ~/.config/app/settings": "",
            "docker run --rm alpine rm -rf /etc": "",
            "docker exec web rm -rf /etc": "container-write",
        }
    )


def test_deleting_a_watched_path(check, project):
    hits = ["rm -rf *", "rm -r d*a", "rm data/sample.csv", "cd src; rm -r ../data", "git clean -xdf"]
    misses = ["rm -r data/none", "rm -r src", "find . -name '*.pyc' -delete", "git clean -xn", "git clean -xf src"]
    check(dict.fromkeys(hits, "watched-delete") | dict.fromkeys(misses, ""))
    check({"rm -rf .": "repository-delete watched-delete"})

    project.configure('[scope]\nmax_size = "1 KiB"\n')
    project.write("build/big.bin", "x" * 5000)
    project.ckpt("save")
    check({"rm -r build": "watched-delete", "rm -r data": ""})


def test_a_line_from_elsewhere_counts_only_once_it_has_come_in(check, project, home):
    lines = {
        f"ls {project.root}; git push; rm x": "",
        f"cd {project.root} && git push": "git-push",
        f"git -C {project.root} push": "git-push",
        f"rm -r {project.root}/data": "watched-delete",
    }
    check(lines, directory=home)


def test_pip_is_global_unless_it_is_the_workspaces(check, project):
    lines = ["pip install x", "python3 -m pip install x"]
    check(dict.fromkeys(lines, "") | {"sudo pip install x": "pip-install"})
    check(dict.fromkeys(lines, ""), search_path=None)
    local = ["source .venv/bin/activate; pip install x", ".venv/bin/python -m pip install x", "uv run pip install x"]
    check(dict.fromkeys(lines, "pip-install") | dict.fromkeys(local, ""), search_path="/usr/bin:/bin")


def test_scripts_are_read_as_they_are_now(check, project):
    check({"npm test": "", "make": "", "npm ci": ""})
    scripts = {"pretest": "alembic upgrade head", "test": "npm test", "postinstall": "git push", "ship": 1}
    project.write("package.json", json.dumps({"scripts": scripts}))
    project.write(
        "Makefile", "GIT = git\nLOOP = $(LOOP)x\nall: up ; echo $(LOOP)\nup: all\n\t@$(GIT) $(DO) $$x\nDO ?= push\n"
    )
    project.write("sub/Makefile", "go:\n\t$(MAKE) -C .. up\n")
    check({"npm test": "alembic", "yarn test": "alembic", "npm ci": "git-push", "npm i x": "", "npm run ship": ""})
    check({"make": "git-push", "make -j 4 up": "git-push", "make DO=log": "", "make -C sub": "git-push"})
    check({"npm test": "alembic", "make": ""}, directory=project / "src")
    project.write("package.json", "{ broken")
    check({"npm test": ""})


def test_a_makefile_is_read_as_make_reads_it(check, project):
    rules = "ship:\n\tgit push\nsub:\n\t$(MAKE) $(build)=docs\nshow:\n\tgit $(DO)\n"
    project.write("Makefile", rules + "X = 1\nifdef X\n\tDO := push\nendif\n")
    check({"make ship": "git-push", "make sub": "", "make show": "git-push", "make show DO=log": ""})


def test_git_aliases(check, project, ws):
    for name, value in {"up": "push -u", "ship": "!npm publish", "push": "status", "a": "b", "b": "a"}.items():
        project.git("config", f"alias.{name}", value)
    ws.repo.refresh_settings()
    check({"git up": "git-push", "git up -n": "", "git ship": "package-publish", "git push": "git-push"})
    check({"git a": "unparsed"})


def test_a_query_is_read(check, project):
    project.write("read.sql", "-- drop table x;\nselect 'delete from x;' from y;\n\\dt\n")
    project.write("write.sql", "select 1;\n\\dt\ndelete from x;\n")
    reads = ["psql -f read.sql", "psql < read.sql", "cat read.sql | psql", "psql -c 'select 1 for update'"]
    writes = ["psql -f write.sql", "cat write.sql | psql", "psql -f none.sql", 'psql -c "$Q"', "psql", "x | psql"]
    writes += ["psql -c 'explain analyze delete from x'", "psql -c 'select 1 into x'"]
    check(dict.fromkeys(reads, "") | dict.fromkeys(writes, "psql"))


def test_mcp_calls(ws):
    reads = [
        "mcp__github__get_issue",
        "jira/searchIssues",
        "slack/slack_list_channels",
        "git/git_status",
        "list_tables",
    ]
    writes = ["mcp__github__create_issue", "slack/post-message", "db/query", "x/get_or_create_user", "x/delete_list"]
    assert [name for name in reads + writes if classify_tool(ws.config, name)] == writes
    assert {finding.kind for name in writes for finding in classify_tool(ws.config, name)} == {"mcp"}


def test_a_users_rules_add_replace_and_exempt(check, project, ws):
    project.configure("""
        [[rule]]
        id = "billing"
        kind = "other"
        match = "./bin/bill charge|refund"
        unless = "--sandbox"
        tools = "pay/get_paid"
        [[rule]]
        id = "git-push"
        kind = "push"
        match = "git push -f|--force"
        [[rule]]
        id = "local"
        kind = "none"
        match = "curl ... localhost:*"
        tools = ["db/query"]
    """)
    check({"sudo bin/bill -v refund 3": "billing", "bill refund --sandbox": "", "bill list": ""})
    check({"git push": "", "git push -f": "git-push", "curl -d a localhost:1": "", "curl -d a x.test": "curl-write"})
    assert [each.rule for each in classify_tool(ws.config, "pay/get_paid") + classify_tool(ws.config, "db/query")] == [
        "billing"
    ]


def test_the_built_in_rules_are_well_formed():
    book = built_in()
    effects = [table for table in book.rules.tables + book.wrappers.tables + book.guesses if "id" in table]
    assert len({table["id"] for table in effects}) == len(effects)
    for table in book.rules.tables:
        assert table.keys() <= {
            *("id", "kind", "reason", "match", "unless", "tools", "query", "outside", "unless_virtualenv")
        }
        assert listed(table, "match") or listed(table, "tools")
    assert all(table["kind"] == "none" or (table["kind"] in settings.KINDS and table["reason"]) for table in effects)
