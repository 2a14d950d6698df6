"""The PostgreSQL preset: `pg_dump` captures a database, and `psql` replaces its content in one transaction."""

import fcntl
import os
import re
from collections.abc import Collection, Sequence
from urllib.parse import unquote

from blake3 import blake3

from git_ckpt.effects.command import Environment
from git_ckpt.platform import files
from git_ckpt.resources.drivers import Driver, StateError, Table
from git_ckpt.workspace import Workspace

_HOST = r"(?:\[[^\]]*\]|[^\[:,/?@]*)(?::\d*)?"
_URL = re.compile(rf"postgres(?:ql)?(?:\+\w+)?://(?:([^?]*)@)?({_HOST}(?:,{_HOST})*)/([^?@]+)(?:\?(.*))?")
_PSQL = ("psql", "--no-psqlrc", "--quiet", "--set=ON_ERROR_STOP=1")
_OBJECT_HEADINGS = (b"-- Name: ", b"-- Data for Name: ")
_NOT_CONTENT = (b"\\restrict ", b"\\unrestrict ", b"-- Dumped ")

# Leaves a database as `createdb` makes it, which is what a dump expects. `pg_dump --clean` would not do:
# it drops only what the dump holds, and a migration adds things.
_EMPTY_IT = """
SET LOCAL lock_timeout = '30s';
SET LOCAL client_min_messages = error;
DO $$
DECLARE statement text;
BEGIN
    FOR statement IN
        SELECT format('DROP EVENT TRIGGER IF EXISTS %I CASCADE', evtname) FROM pg_event_trigger
        UNION ALL SELECT format('DROP PUBLICATION IF EXISTS %I', pubname) FROM pg_publication
        UNION ALL SELECT format('DROP EXTENSION IF EXISTS %I CASCADE', extname) FROM pg_extension
            WHERE extname <> 'plpgsql'
        UNION ALL SELECT format('DROP FOREIGN DATA WRAPPER IF EXISTS %I CASCADE', fdwname) FROM pg_foreign_data_wrapper
        UNION ALL SELECT format('DROP SCHEMA IF EXISTS %I CASCADE', nspname) FROM pg_namespace
            WHERE nspname !~ '^pg_' AND nspname <> 'information_schema'
    LOOP
        EXECUTE statement;
    END LOOP;
    PERFORM lo_unlink(oid) FROM pg_largeobject_metadata;
    CREATE SCHEMA public;
    COMMENT ON SCHEMA public IS 'standard public schema';
    GRANT USAGE ON SCHEMA public TO PUBLIC;
    IF current_setting('server_version_num')::int >= 150000 THEN
        ALTER SCHEMA public OWNER TO pg_database_owner;
    ELSE
        GRANT CREATE ON SCHEMA public TO PUBLIC;
    END IF;
END $$
"""


class PostgreSQL(Driver):
    """An empty capture stands for a database that does not exist."""

    stored_name = "PostgreSQL"
    is_preset = True

    def __init__(self, ws: Workspace, table: Table, environment: Environment) -> None:
        super().__init__(ws, table, environment)
        if not (match := _URL.fullmatch(self._url)):
            raise StateError("its 'url' must be like postgresql://USER:PASSWORD@HOST:PORT/DATABASE")
        login, self._hosts, self._database, query = match.groups("")
        self._user, _, password = login.partition(":")
        self._options = []
        for option in filter(None, query.split("&")):
            if option.startswith("password="):
                password = option.partition("=")[2]
            elif option.startswith("dbname="):
                raise StateError("its 'url' must name the database in its path")
            else:
                self._options.append(option)
        self._secrets += [password, unquote(password)]
        self._variables = {"PGTZ": "UTC", "PGCONNECT_TIMEOUT": environment.get("PGCONNECT_TIMEOUT", "10")}
        if password:  # not in the URL, because anyone can read a command line
            self._variables["PGPASSWORD"] = unquote(password)

    def _place(self) -> Sequence[str]:
        options = sorted(each for each in self._options if each.startswith(("host", "port=", "service=")))
        defaults = [] if self._hosts else ["PGHOST", "PGSERVICE"]
        if ":" not in self._hosts:
            defaults.append("PGPORT")
        return self._hosts, self._database, *options, *(self._environment.get(name, "") for name in defaults)

    def _address(self, database: str) -> str:
        login = f"{self._user}@" if self._user else ""
        query = "?" + "&".join(self._options) if self._options else ""
        return f"postgresql://{login}{self._hosts}/{database}{query}"

    def _client(self, program: str, *words: str, stdin: str = os.devnull, stdout: str = os.devnull) -> None:
        # The client inherits this lock, so one that outlives a killed restore finishes before the next one starts.
        with open(f"{self._ws.store.directory}/state-lock", "wb") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            self._run(program, [program, "--no-password", *words], self._variables, stdin, stdout, [lock.fileno()])

    def _column(self, database: str, query: str) -> list[bytes]:
        with self.scratch("names") as path:
            self._client(*_PSQL, "--dbname", self._address(database), "-At0", "--command", query, stdout=path)
            return (files.read_if_present(path) or b"").split(b"\0")

    def _is_missing(self) -> bool:
        """Whether the server says that it has no such database. False if it cannot be asked."""
        try:
            return unquote(self._database).encode() not in self._column("postgres", "SELECT datname FROM pg_database")
        except StateError:
            return False

    def capture(self, path: str) -> str:
        try:
            self._client("pg_dump", "--no-subscriptions", "--dbname", self._address(self._database), stdout=path)
        except StateError:
            if not self._is_missing():
                raise
            os.truncate(path, 0)
        _comment_out_commits(path)
        return _fingerprint(path)

    def restore(self, path: str) -> None:
        target = ("--maintenance-db", self._address("postgres"), "--", unquote(self._database))
        if not os.path.getsize(path):
            self._client("dropdb", "--if-exists", *target)
            return
        if self._is_missing():
            self._client("createdb", "--template=template0", *target)
        _comment_out_unknown_settings(path, self._column(self._database, "SELECT lower(name) FROM pg_settings"))
        steps = ("--single-transaction", "--command", _EMPTY_IT, "--file", "-")
        self._client(*_PSQL, "--dbname", self._address(self._database), *steps, stdin=path)

    def reads_back(self, captured: str, found: str) -> bool:
        """Compares only names and rows: the server rewords some expressions when it loads its own dump of them."""
        return captured.partition("-")[0] == found.partition("-")[0]


def _comment_out_commits(path: str) -> None:
    """A dump puts large objects in a transaction of their own, whose COMMIT would end the restore's too."""
    with open(path, "r+b") as dump:
        offset, is_in_section = 0, False
        for line in dump:
            if line.startswith(_OBJECT_HEADINGS):
                is_in_section = b"; Type: BLOBS;" in line
            elif is_in_section and line in (b"BEGIN;\n", b"COMMIT;\n"):
                _comment_out(dump.fileno(), offset, line)
            offset += len(line)


def _comment_out_unknown_settings(path: str, known: Collection[bytes]) -> None:
    """A dump begins with settings of its client's version, like `transaction_timeout`, that an older server rejects."""
    with open(path, "r+b") as dump:
        offset = 0
        for line in dump:
            if line.startswith(_OBJECT_HEADINGS):  # from here on, such a line could be a row or part of a function
                return
            setting = re.fullmatch(rb"SET (\w+) = .*;\n", line)
            if setting and setting[1].lower() not in known:
                _comment_out(dump.fileno(), offset, line)
            offset += len(line)


def _comment_out(fd: int, offset: int, line: bytes) -> None:
    os.pwrite(fd, b"-" * (len(line) - 1), offset)


def _fingerprint(path: str) -> str:
    """Two hashes: of the objects' names and the rows, in any order, and of the statements."""
    outline, statements = blake3(), blake3()
    rows: int | None = None  # the sum of the rows' hashes, while a table's rows are being read
    with open(path, "rb") as dump:
        for line in dump:
            if rows is not None and line != b"\\.\n":
                rows += int.from_bytes(blake3(line).digest(16), "little")
            elif rows is not None:
                outline.update(b"%x\n" % rows)
                rows = None
            elif line.startswith(b"COPY ") and line.endswith(b" FROM stdin;\n"):
                outline.update(line)
                rows = 0
            elif not line.startswith(_NOT_CONTENT):
                (outline if line.startswith((b"-- Name: ", b"SELECT ")) else statements).update(line)
    return f"{outline.hexdigest(16)}-{statements.hexdigest(16)}"
