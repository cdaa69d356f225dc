"""Real servers on loopback, for the tests' own use. A test is skipped where the server's program is missing."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path
from uuid import uuid4

import pytest


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "Gave up waiting."
        time.sleep(0.02)
    return value


class _Server:
    """`stop` and `start` make an outage."""

    stop_signal = signal.SIGKILL
    user = None

    def __enter__(self):
        self.port, self.folder = free_port(), tempfile.mkdtemp()
        self.prepare()
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def prepare(self):
        pass

    def start(self):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self.process = subprocess.Popen(self.command(), cwd=self.folder, user=self.user, **quiet)
        wait_until(self.is_up)

    def stop(self):
        self.process.send_signal(self.stop_signal)
        self.process.wait()


class Redis(_Server):
    def __init__(self):
        self.program = shutil.which("redis-server") or pytest.skip("redis-server is not installed")

    @property
    def url(self):
        return f"redis://127.0.0.1:{self.port}/0"

    def command(self):
        return [self.program, "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]

    def is_up(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


class Postgres(_Server):
    stop_signal = signal.SIGQUIT  # An immediate stop, with recovery on the next start.

    def __init__(self):
        found = max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None) or shutil.which("initdb")
        self.programs = Path(found or pytest.skip("PostgreSQL is not installed")).resolve().parent
        self.user = "postgres" if os.geteuid() == 0 else None  # It refuses to run as root.

    def new_database(self):
        """The URL of an empty database."""
        import psycopg

        name = f"test_{uuid4().hex}"
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self._url(name)

    def prepare(self):
        if self.user:
            shutil.chown(self.folder, self.user)
        command = [self.programs / "initdb", "-D", "data", "-U", "tests", "-A", "trust", "-E", "UTF8", "--no-sync"]
        subprocess.run(command, cwd=self.folder, user=self.user, check=True, capture_output=True)

    def command(self):
        # -F skips fsync, which guards against a power cut and not against a stopped server.
        return [self.programs / "postgres", "-F", "-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", ""]

    def is_up(self):
        return (
            subprocess.run([self.programs / "pg_isready", "-q", "-h", "127.0.0.1", "-p", str(self.port)]).returncode
            == 0
        )

    def _url(self, database):
        return f"postgresql://tests@127.0.0.1:{self.port}/{database}"
