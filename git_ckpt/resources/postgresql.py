"""The PostgreSQL preset: `pg_dump` captures a database, and `psql` replaces its content in one transaction."""

import fcntl
import os
import re
from collections.abc import Mapping, Sequence
from urllib.parse import unquote

from blake3 import blake3

from git_ckpt.platform import files
from git_ckpt.resources.drivers import Driver, StateError
from git_ckpt.workspace import Workspace

_HOST = r"(?:\[[^\]]*\]|[^\[:,/?@]*)(?::\d*)?"
_URL = re.compile(rf"postgres(?:ql)?(?:\+\w+)?://(?:([^?]*)@)?({_HOST}(?:,{_HOST})*)/([^?@]+)(?:\?(.*))?")
_PSQL = ("psql", "--no-psqlrc", "--quiet", "--set=ON_ERROR_STOP=1")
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

    def __init__(self, ws: Workspace, table: Mapping[str, str]) -> None:
        super().__init__(ws, table)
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
        self._secrets = [password, unquote(password)]
        self._variables = {"PGTZ": "UTC", "PGCONNECT_TIMEOUT": os.environ.get("PGCONNECT_TIMEOUT", "10")}
        if password:  # anyone can read a command line
            self._variables["PGPASSWORD"] = unquote(password)

    def _place(self) -> Sequence[str]:
        options = sorted(each for each in self._options if each.startswith(("host", "port=", "service=")))
        defaults = ["PGHOST", "PGSERVICE"] * (not self._hosts) + ["PGPORT"] * (":" not in self._hosts)
        return self._hosts, self._database, *options, *(os.environ.get(name, "") for name in defaults)

    def _address(self, database: str) -> str:
        login, query = f"{self._user}@" * bool(self._user), "?" * bool(self._options) + "&".join(self._options)
        return f"postgresql://{login}{self._hosts}/{database}{query}"

    def _client(self, program: str, *words: str, stdin: str = os.devnull, stdout: str = os.devnull) -> None:
        # The client holds this lock. One that outlives a killed restore has to finish before the next looks.
        with open(f"{self._ws.store.directory}/state-lock", "wb") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            self._run(program, [program, "--no-password", *words], self._variables, stdin, stdout, [lock.fileno()])

    def _is_missing(self) -> bool:
        query = ("--dbname", self._address("postgres"), "-At0", "--command", "SELECT datname FROM pg_database")
        with self.scratch("names") as path:
            try:
                self._client(*_PSQL, *query, stdout=path)
            except StateError:
                return False
            return unquote(self._database).encode() not in (files.read_if_present(path) or b"").split(b"\0")

    def capture(self, path: str) -> str:
        try:
            self._client("pg_dump", "--no-subscriptions", "--dbname", self._address(self._database), stdout=path)
        except StateError:
            if not self._is_missing():
                raise
            os.truncate(path, 0)
        _strike_commits(path)
        return _fingerprint(path)

    def restore(self, path: str) -> None:
        whole = ("--maintenance-db", self._address("postgres"), "--", unquote(self._database))
        if not os.path.getsize(path):
            self._client("dropdb", "--if-exists", *whole)
            return
        if self._is_missing():
            self._client("createdb", "--template=template0", *whole)
        steps = ("--single-transaction", "--command", _EMPTY_IT, "--file", "-")
        self._client(*_PSQL, "--dbname", self._address(self._database), *steps, stdin=path)

    def reads_back(self, captured: str, found: str) -> bool:
        """The server words some expressions differently once it has read its own dump of them."""
        return captured.partition("-")[0] == found.partition("-")[0]


def _strike_commits(path: str) -> None:
    """A dump puts large objects in a transaction of their own, whose end would be the end of ours."""
    with open(path, "r+b") as dump:
        offset, is_in_section = 0, False
        for line in dump:
            if line.startswith((b"-- Name: ", b"-- Data for Name: ")):
                is_in_section = b"; Type: BLOBS;" in line
            elif is_in_section and line in (b"BEGIN;\n", b"COMMIT;\n"):
                os.pwrite(dump.fileno(), b"-" * (len(line) - 1), offset)
            offset += len(line)


def _fingerprint(path: str) -> str:
    """Two hashes: of the objects' names and the rows, in any order, and of the statements."""
    outline, statements, rows = blake3(), blake3(), None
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
