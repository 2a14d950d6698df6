import random
import resource
import sys

import pytest
from inprocess import all_objects
from inprocess import in_process as in_process

from git_ckpt.journal.redact import MOST_CHARACTERS, PRIVATE, redact, redact_line

TAIL = "A1b2C3d4" * 4  # tokens are put together here, so that no scanner takes this file for a leak


@pytest.mark.parametrize(
    "template",
    [
        "API_KEY={} make deploy",
        "export DATABASE_URL={}",
        "env db_password={} ./run",
        "docker run -e TOKEN={} image",
        "tool --password {} --verbose",
        "tool --password={}",
        "tool --api-key {}",
        "tool --client-secret {}",
        "tool -token {}",
        "git clone https://me:{}@example.com/repo",
        "psql postgres://me:{}@db/app",
        "redis-cli -u redis://:{}@db",
        "curl 'https://example.com/?a=1&access_token={}&b=2'",
        "curl -H 'Authorization: {}' example.com",
        'curl -H "X-Api-Key: {}" example.com',
        "curl -u me:{} example.com",
        """curl -d '{{"user": "me", "password": "{}"}}' example.com""",
        "mysql -u root -p{} app",
        "sshpass -p {} ssh host",
        "docker login -u me -p {}",
        "redis-cli -a {} ping",
        "echo {} | docker login --password-stdin",
        "aws configure set aws_secret_access_key {}",
        "npm config set //example.com/:_authToken={}",
        "set -gx STRIPE {}",
        "gh secret set NAME --body {}",
        "openssl enc -pass pass:{}",
        "psql -c \"ALTER USER me PASSWORD '{}'\"",
    ],
)
def test_a_secret_is_masked_and_the_rest_is_kept(template):
    masked = redact(template.format("hunter2x"))
    assert masked in (template.format("***"), template.replace("pass:", "").format("***"))


@pytest.mark.parametrize(
    "line",
    [
        "KEY='two hunter2x words' make",
        'KEY="a \\" hunter2x" make',
        "KEY=$'a\\nhunter2x' make",
        "KEY=a\\ hunter2x make",
        "KEY='never closed hunter2x",
        "env 'KEY=two hunter2x words' make",
        'docker run -e "KEY=two hunter2x words" image',
        "tool '--password=two hunter2x'",
        "curl -H 'Authorization: Bearer hunter2x'",
        "curl -H 'Cookie: a=b; session=hunter2x'",
        "git clone https://me:p@hunter2x@example.com/repo",
        "docker build --build-arg=STRIPE=hunter2x .",
        "docker run -eSTRIPE_SK=hunter2x image",
        "printf '-----BEGIN RSA PRIVATE " + "KEY-----\nhunter2x\n-----END RSA PRIVATE KEY-----'",
    ],
)
def test_quoting_does_not_hide_a_secret(line):
    assert "hunter2x" not in redact(line)


@pytest.mark.parametrize("prefix", ["ghp_", "github_pat_", "sk-", "sk_live_", "xoxb-", "glpat-", "npm_", "AIza"])
def test_tokens_are_known_by_their_shape(prefix):
    assert redact(f"tool {prefix}{TAIL} now") == "tool *** now"


def test_aws_keys_and_web_tokens():
    assert redact(f"tool AKIA{'A1' * 8} eyJ{TAIL}.eyJ{TAIL}.{TAIL}") == "tool *** ***"


@pytest.mark.parametrize(
    "line",
    [
        "git commit -m 'fix the password reset page'",
        "git commit -m 'auth: fix the login page'",
        "git log --author=me --pretty=format:%h",
        "git clone git@example.com:team/repo.git",
        "git checkout 0123456789abcdef0123456789abcdef01234567",
        "curl https://example.com:8080/a?page=2",
        "mkdir -p src/auth && cp -p a b",
        "docker run -p 8080:80 -u 1000:1000 image",
        "ssh -p 2222 host",
        "pip install tokenizers==0.20 passlib==1.7",
        "pytest tests/test_auth.py::test_token -k secret",
        "npm install jsonwebtoken",
        "dd if=a of=b",
        "NODE_ENV=test npm run x",
        "PORT=3000 RUST_LOG=debug,hyper=warn CI=1 cargo run",
        "CC=gcc-12 CFLAGS='-O2 -g' TARGET=x86_64-unknown-linux-gnu make",
        "export PATH=$HOME/.local/bin:$PATH PYTHON=python3.11 LANG=en_US.UTF-8",
        "export DATABASE_URL=postgresql://localhost:5432/shop_development",
        "GIT_AUTHOR_NAME='Ann Lee' GIT_AUTHOR_EMAIL=ann@example.com git commit",
        "docker run -e 'GREETING=hello there' image",
        "set -gx EDITOR vim",
        "set -ex; make all",
        "set -eux\nmake all",
        'echo \'{"a": "b"}\' | jq .a',
    ],
)
def test_an_ordinary_line_is_left_alone(line):
    assert redact(line) == line


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *((name, "word") for name in ("KEY", "STRIPE_SK", "GH_PAT", "DB_PW", "SENTRY_DSN", "PGPASSWORD", "SSHKEY")),
        ("THING", TAIL),
        ("THING", "qwzrtplkjhgfdsmnbvcxqwzr"),
        ("THING", "550e8400-e29b-41d4-a716-446655440000"),
        ("THING", "a1b2-c3d4-e5f6"),
        ("THING", "amqp://guest:guest@localhost/"),
        ("THING", "root:word@tcp/app"),
        ("FLAGS", "'-e KEY=word'"),
    ],
)
def test_a_variable_is_masked_if_its_name_or_its_value_looks_secret(name, value):
    assert redact(f"NODE_ENV=test {name}={value} make") == f"NODE_ENV=test {name}=*** make"


def test_a_line_typed_after_a_space_is_not_recorded():
    assert [redact_line(line) for line in (" ls", "\tls", "ls\n")] == [PRIVATE, PRIVATE, "ls"]


def test_patterns_of_the_users_own():
    assert redact("a corp-123 id:9", [r"corp-\d+", r"id:(?P<secret>\d)", "x*"]) == "a *** id:***"


def test_a_long_line_is_cut_after_it_is_masked():
    line = redact("x " * (MOST_CHARACTERS // 2 - 5) + f"ghp_{TAIL} " + "y" * 100_000)
    assert line.endswith(" (cut)") and "ghp_" not in line and len(line) <= MOST_CHARACTERS + 6


def test_no_input_makes_it_slow(empty):
    """Backtracking would take hours, so the limit on CPU time is no race against a slow machine."""
    rng = random.Random(0)
    pieces = ["'", '"', "$'", "\\", "echo ", "set ", "-x ", "eyJ-", "token", "=", ":", "://", "-", " ", "curl ", "A"]
    units = [
        *pieces,
        '"a":"b",',
        "$'a'",
        "set -a ",
        "A=",
        "A=a:",
        *("".join(rng.choices(pieces, k=3)) for _ in range(25)),
    ]
    lines = [f"{lead}{unit * (20_000 // len(unit))} | cat = : -p" for unit in units for lead in ("echo ", "curl -u")]
    script = "import sys; from git_ckpt.journal.redact import redact; print(len([*map(redact, sys.stdin)]))"
    done = empty.call(
        *(sys.executable, "-c", script),
        stdin="\n".join(lines),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_CPU, (30, 30)),
    )
    assert int(done.stdout) == len(lines)


def test_secrets_reach_neither_the_journal_nor_a_commit(project):
    project.configure("journal.redact = ['corp-\\d+']")
    project.ckpt("run", "--", "env", "KEY=two hunter2x", "true", "--password", "hunter2x", "corp-4711")
    project.run("STRIPE='a hunter2x' true --token 'b hunter2x'")
    project.ckpt("save", "-m", "with TOKEN=hunter2x and corp-4711")
    stored = b"".join(file.read_bytes() for file in (project / ".git").rglob("*db*") if file.is_file())
    for secret in ("hunter2x", "corp-4711"):
        assert secret.encode() not in stored and secret not in all_objects(project)
    assert project.json("list")[0]["message"] == "with TOKEN=*** and ***"
