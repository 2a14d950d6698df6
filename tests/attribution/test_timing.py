"""Which writes a command may claim, from its line and from when each came. Nothing runs, and the times are given."""

import json
import re

import pytest

from git_ckpt.attribution.lines import conduct_of_line
from git_ckpt.attribution.timing import Claim, Judge, Run
from git_ckpt.attribution.writes import Interval, Write
from git_ckpt.store.items import Item, Kind, Reason

FILES = {
    "package.json": json.dumps(
        {"scripts": {"dev": "node app.js", "test": "jest", "lint": "eslint --fix .", "build": "node bundle.js"}}
    ),
    "Makefile": "test:\n\t./opaque\nfmt:\n\tblack .\nserve:\n\t./opaque\nall:\n\tcc -o app main.c\n",
    "src/app.py": "",
    "opaque": "\0",
    "test": "#!/bin/sh\nrm src/app.py\n",
    "app.js": "http.createServer(handler).listen(80)",
    "steps.sh": "sleep 2; echo > one.txt; sleep 2; sed -i s/a/b/ $1; sleep 2",
    "rerun.sh": "#!/bin/bash\nwhile true; do\n  ./opaque > results.txt\n  sleep 1\ndone\n",
    "nap.py": "import time\ntime.sleep(9)\n",
    "ready.py": "open(sys.argv[1], 'w').close()\ntime.sleep(9)\n",
    "report.py": "text = open('src/app.py').read()\nsleep(4)\nopen('report.txt', 'w').write(text)\nsleep(4)\n",
    "patch.py": "path = Path('src/app.py')\ntime.sleep(4)\npath.write_text('')\ntime.sleep(4)\n",
    "each.py": "for name in names:\n    time.sleep(1)\n    open(name, 'w').write('')\n",
    "poll.py": "while True:\n    time.sleep(1)\n    open(target, 'w').write('')\n",
    "bundler.py": "while not done():\n    open('out.js', 'w').write(open('src/app.py').read())\n    time.sleep(1)\n",
    "mirror.py": "while on:\n  sleep(1)\n  for name in names:\n    if getmtime(name) > t: shutil.copy(name, to)\n",
    "tidy.py": "sleep(3)\nrmtree('old')\nos.rename('a.txt', 'b.txt')\nshutil.copy('src/app.py', 'c.txt')\nsleep(3)",
    "joined.py": "sleep(3)\nwith (ROOT / 'api' / f'v{n}.ts').open('w') as file: ...\nsleep(3)\n",
    "elsewhere.sh": 'cd "$(dirname "$0")"; sleep 3; date > "$OUT/stamp.txt"; sleep 3',
    "numbered.js": "for (let n = 0; n < 2; n++) { await sleep(3000); fs.writeFileSync(`parts/p${n}.json`, '') }",
}
IGNORED = re.compile(r"(build|node_modules|scratch)/|\.env$")
WORDS = {Claim.NONE: "outside", Claim.DOUBTFUL: "unsure"}

# A line, how it ended, and its writes. `10` ended by itself after ten seconds, and `10!` was stopped then.
# A write is WHEN[+GAP]:PATH. `+path` is new and `-path` deleted; `{N}` makes N paths, which come GAP apart.
# Each ends in what it should be: = the command's own, ? unsure, and / outside.
CASES = """
    sleep 9                               10   0.1:src/app.py/  5:+new.txt/  5:-old.txt/  6:build/x.js/  9.9:a.txt/
    git status                            0.1  0:+node_modules/p{30}/index.js/  0:package.json/
    git log -p | grep x | less            10   5:src/app.py/
    cd src && tail -f app.log 2>/dev/null 10!  5:src/app.log/
    env LANG=C timeout 9 sleep 20         9!   5:src/app.py/
    sh -c 'sleep 9'                       10   5:src/app.py/
    python3 -m http.server                10!  5:src/app.py/
    while true; do ls; sleep 1; done      10!  5:src/app.py/

    npm run dev                           60!  0.2:src/app.py?  1:+build/x.js=  9:server.log=  20:-old.txt?
    npm run dev                           60!  30:src/m{20}.py?
    npm run dev                           60   5:.env?  6:scratch/todo.md?  7:node_modules/p/index.js?  59.9:+new.txt?
    npm run dev                           60!  0.3:+src/routes/r{20}.ts=
    node app.js                           60!  0.2:src/app.py?
    python manage.py runserver            60!  5:src/app.py?  6:db.sqlite3=
    docker compose up                     60!  5:src/app.py?
    npx jest --watch                      60   5:src/app.py?  6:+src/__snapshots__/a.snap?
    watch -n1 make                        60!  5:src/app.py?
    make serve                            60!  0.2:src/app.py?
    ./rerun.sh                            60!  5:src/app.py?  59:results.txt=
    python poll.py                        60!  5:src/app.py?  6+1:src/m{5}.py?

    uv run pytest -q                      60   0.3:src/app.py?  30:+notes.txt?  59.8:a.txt?  59.9:.coverage=
    npm test 2>&1 | tee out.txt           60   30:src/app.py?  40:+src/__snapshots__/a.snap=  59:+out.txt=
    make test                             60   30:src/app.py?  40:-data/f{20}=  59.9:+report.html=
    cargo test                            0.3  0.2:src/app.py=
    python nap.py                         9    0.3:src/app.py?  8.9:a.txt?
    python -c 'import time; time.sleep(9)' 9   4:src/app.py?
    python ready.py flag                  9    0.1:+flag=  1:src/app.py?
    ssh host uptime                       9    4:src/app.py?

    vim src/app.py                        0.3  0.2:src/app.py?  0.2:other.py?
    $EDITOR src/app.py && make            9    8.8:src/app.py?  8.9:+build/app=
    cp a.txt b.txt; nano b.txt            9    8.9:+b.txt?
    fg                                    9    8.9:src/app.py?
    vim -es -c '%s/a/b/' -c wq src/app.py 9    4:src/app.py=

    sleep 3; sed -i s/a/b/ src/app.py     3    1:other.py?  2.9:a.txt?  3:src/app.py=
    sleep 3; sed -i.bak x src/*.py; sleep 3  6  3:src/app.py=  3:+src/app.py.bak=  4:src/deep/a.py?
    sed -i s/a/b/ src/*.py; sleep 9       9    0:src/one.py=  5:src/app.py?
    cp -r template lib; npm run dev       60!  0:+lib/t{3}.py=  20:+lib/mine.py?  30:lib/s{2}.py?
    sleep 3; cp app.py src/; sleep 3      6    1:src/other.py?  3:src/app.py=
    sleep 3; sed -i s/a/b/ *; sleep 3     6    3:a.txt=
    mkdir -p src; touch a; sleep 9        9    0:+a=  4:src/app.py?  5:app.py?
    sleep 3; rm -rf src; sleep 3          5!   3:-src/app.py=  4:-other.py?
    echo > 'pages/[id].tsx'; sleep 9      9    0:pages/[id].tsx=
    ./opaque > out.txt; sleep 3           9    6:out.txt=
    rm a.txt                              0.1  0:-a.txt=  0:by-an-alias.txt=
    for n in $(seq 9); do echo > f$n; sleep 1; done  9  4:+f4=  5:src/app.py?
    n=0; while true; do echo > g$n; n=$((n+1)); sleep 1; done  9!  0+1:+g{9}=  5.5:src/app.py?
    git ls-files | xargs sed -i s/a/b/    9    4:src/app.py=
    find . -name '*.py' -exec sed -i x {} ';'  9  2+2:src/m{3}.py=
    find src -exec sed -i x {} + ; sleep 9  9  0:src/m{3}.py=  4:src/app.py?
    find src -name '*.bak' -delete; pytest  9  0:-src/a.bak=  4:src/app.py?
    for f in src/*; do sed -i x $f; done; npm run dev  60!  0:src/m{3}.py=  9:src/app.py?  20:+src/new.py?
    sleep 3; git ls-files | xargs sed -i x; sleep 3  6  3:src/m{3}.py=  5:other.py?
    ./test                                9    4:-src/app.py=
    sh steps.sh src/app.py                6    2:+one.txt=  3:other.py?  4:src/app.py=
    python report.py                      8    2:src/app.py?  4:+report.txt=
    python patch.py                       8    2:other.py?  4:src/app.py=
    python each.py                        9    1+1:src/m{5}.py=  3.5:+notes.txt?
    python each.py                        4!   1:+gen/a.ts=  2:+gen/b.ts=  2.5:src/app.py?  3:+gen/c.ts=
    python each.py                        9    1+0.2:+gen/f{30}.ts=  3.1:src/app.py?  4.1:+notes.txt?  6.9:src/index.ts=
    python each.py                        60   9+9:build/epoch{5}=  20+10:src/m{2}.py?
    python bundler.py                     9    4:src/app.py?  5:out.js=
    python mirror.py                      9    4:src/app.py?  5:build/app.py=
    python tidy.py                        6!   1:src/app.py?  3:-old/x=  3:-a.txt=  3.5:+b.txt=  4:c.txt=
    python joined.py                      6    1:src/app.py?  3:+api/v2.ts=
    sh elsewhere.sh                       6    1:src/app.py?  3:logs.d/stamp.txt=
    node numbered.js                      7    3:+parts/p0.json=  4:src/app.py?

    npm install left-pad                  90   9:+node_modules/p{30}/i.js=  9:src/app.py?
    npm install left-pad                  90   9:src/app.py?  50:package.json=  70:+package-lock.json=
    pip install -r requirements.txt       9!   4:+.venv/lib/x.py=  5:requirements.txt?
    uv sync                               9    4:uv.lock=  6:pyproject.toml?  7:package.json?
    npm ci && npm run dev                 90!  9:package.json=  9:package-lock.json=  50:src/app.py?
    npm ci && npm run dev                 90!  9:+node_modules/p/i.js=  50:package.json?
    black .                               9    3:src/app.py=  6:tools/x.py=
    black src/app.py                      9    3:src/app.py=  6:tools/x.py?
    npm run lint                          9!   3:src/app.py=
    make fmt                              9    3:src/app.py=
    prettier --write . && npm test        60   2:src/app.py=  30:other.py?
    npx prisma generate                   9    3:+src/client.ts=  6:src/index.ts=
    tar xf big.tar                        9!   1+0.2:+t/f{30}=  3.1:+README=  4.1:src/app.py?
    git pull                              30   9:src/m{2}.py=  20:other.py?
    git commit -m x                       30   9:src/app.py?
    git push                              9    4:src/app.py?

    ./opaque                              0.4  0.2:src/app.py=
    ./opaque                              9    0.2:a.txt=  4:src/app.py?  5:-old.txt=  6:+build/x=  8.8:b.txt=
    ./opaque                              9!   0.2+0.2:src/m{20}.py=  7:src/app.py?  8.9:b.txt?
    ./opaque                              60!  9:-old.txt?
    ./opaque                              9!   2+1:-data/f{5}=
    ./opaque                              9    3:src/m{12}.py=  6:lib/m{3}.py?
    ./opaque                              9!   2+2:+page{3}.html=
    ./opaque                              9    4:-src/a.py?  4:+src/renamed.py?
    echo 'unclosed                        9    0.2:a.txt=  4:src/app.py?
"""


class GivenTimes(Interval):
    def __init__(self):
        self.times, self.new = {}, set()

    def time_of(self, path):
        return self.times[path]

    def existed(self, path):
        return path == b"src" or not any(each.startswith(path) for each in self.new)

    def was_saved_by_editor(self, path):
        return False


def expand(interval, word):
    """The writes that one word of a case stands for, each with what it should be."""
    when, gap, sign, pattern, mark = re.fullmatch(r"([\d.]+)(?:\+([\d.]+))?:([+-]?)(.*)([=?/])", word).groups()
    count = re.search(r"\{(\d+)\}", pattern)
    for number in range(int(count[1]) if count else 1):
        path = pattern.replace(count[0], str(number)) if count else pattern
        item = Item(Kind.FILE, Reason.IGNORED if IGNORED.match(path) else Reason.PLAIN)
        if "src/" not in path:  # so that only those can be renames
            item = item._replace(hash=path.encode())
        interval.times[path.encode()] = float(when) + number * float(gap or 0)
        if sign == "+":
            interval.new.add(path.encode())
        write = Write(interval, path.encode(), None if sign == "+" else item, None if sign == "-" else item)
        yield write, {"=": "own", "?": "unsure", "/": "outside"}[mark]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("project").resolve()
    for path, text in FILES.items():
        (root / path).parent.mkdir(exist_ok=True)
        (root / path).write_text(text)
    return str(root)


@pytest.mark.parametrize("case", [" ".join(line.split()) for line in CASES.splitlines() if line.strip()])
def test_claims(root, case):
    line, seconds, stopped, words = re.fullmatch(r"(.*?) ([\d.]+)(!?) ([\d.+]+:.*)", case).groups()
    interval = GivenTimes()
    wanted = dict(each for word in words.split() for each in expand(interval, word))
    judge = Judge(conduct_of_line(line, root, root), Run(0, float(seconds), has_finished=not stopped), list(wanted))
    found = {write.path: WORDS.get(judge.claim(write), "own") for write in wanted}
    assert found == {write.path: word for write, word in wanted.items()}


@pytest.mark.parametrize(
    "line",
    [
        "sort -o a b",
        "cat a > b",
        "git diff --output=a",
        "awk '{print > \"a\"}' b",
        "sed -n 'w a' b",
        "find . -delete",
        "git --no-pager checkout diff",
        "echo $(./opaque)",
        "ls | xargs rm",
        "$TOOL",
        "sh test",
        "yarn test",
        "ls; " * 400,
        "cat <<EOF | sh\nrm a\nEOF",
    ],
)
def test_a_line_that_could_write_is_never_taken_for_a_reader(root, line):
    assert not conduct_of_line(line, root, root).only_reads
