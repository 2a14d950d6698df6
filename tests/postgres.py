"""A real PostgreSQL server on loopback, in a scratch directory, run by someone other than root."""

import glob
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

import pytest

PASSWORD = "hunter/2@pass"


def _program(name):
    found = shutil.which(name) or max(glob.glob(f"/usr/lib/postgresql/*/bin/{name}"), default=None)
    return found or pytest.skip(f"needs {name}")


class Database:
    """Owned by the role `app`, which is no superuser."""

    def __init__(self, port, name, user="app"):
        self.name = name
        self.url = f"postgresql://{user}:{quote(PASSWORD, safe='')}@127.0.0.1:{port}/{name}"

    def sql(self, *statements):
        words = [_program("psql"), "-XqAt", "--set=ON_ERROR_STOP=1", self.url, *(f"-c{each}" for each in statements)]
        done = subprocess.run(words, capture_output=True, text=True, env={"PATH": os.environ["PATH"]})
        assert done.returncode == 0, done.stderr
        return done.stdout.split()

    def columns(self):
        return self.sql(
            "SELECT table_name || '.' || column_name FROM information_schema.columns"
            " WHERE table_schema NOT IN ('pg_catalog', 'information_schema') ORDER BY 1"
        )


@contextmanager
def server():
    """Yields its port."""
    nobody = pwd.getpwnam("nobody")
    who = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []} if os.geteuid() == 0 else {}
    with tempfile.TemporaryDirectory(prefix="ckpt-postgres-") as directory:
        Path(directory, "password").write_text(PASSWORD)
        for path in (directory, f"{directory}/password") if who else ():
            os.chown(path, nobody.pw_uid, nobody.pw_gid)
        options = {"cwd": directory, "env": {"LANG": "C"}, **who}
        initdb = [_program("initdb"), "-NE", "UTF8", "-U", "admin", "-A", "scram-sha-256", "--pwfile=password", "data"]
        subprocess.run(initdb, check=True, capture_output=True, **options)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        words = [_program("postgres"), "-FD", "data", "-h", "127.0.0.1", "-p", str(port), "-k", ""]
        words += ["--log_min_messages=log", "--log_checkpoints=off"]  # too little to fill the pipe
        with subprocess.Popen(words, stderr=subprocess.PIPE, **options) as process:
            try:
                assert any(b"ready to accept connections" in line for line in process.stderr)
                Database(port, "postgres", "admin").sql(f"CREATE ROLE app LOGIN CREATEDB PASSWORD '{PASSWORD}'")
                yield port
            finally:
                process.send_signal(signal.SIGQUIT)
