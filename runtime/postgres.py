"""Checkpoints on PostgreSQL."""

import hashlib
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from langgraph.checkpoint.postgres import PostgresSaver
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.rows import DictRow, dict_row

from supervisor_graphs.runtime.storage import Storage, naming
from supervisor_graphs.state.errors import BusyError, InputError

_SETUP = "\0setup"
# So that neither side waits for ever on a machine that has vanished. The URL's own settings win.
_TIMEOUTS = {"connect_timeout": 10, "keepalives_idle": 30, "keepalives_interval": 10, "tcp_user_timeout": 60_000}
_SERVER_TIMEOUTS = "SET tcp_keepalives_idle = 30; SET tcp_keepalives_interval = 10; SET tcp_keepalives_count = 3"


class _Session:
    """A connection and the threads that it holds. LangGraph may copy a saver, and the copies must share both."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self.conninfo = make_conninfo("", **{**_TIMEOUTS, **settings})
        self.claimed: set[str] = set()
        self.connection = self._connect()

    def mend(self) -> None:
        """Reconnects, but never under a runner: its claim went with the old connection."""
        if self.connection.broken and not self.claimed:
            self.connection = self._connect()

    def lock(self, name: str) -> bool:
        row = self.connection.execute("SELECT pg_try_advisory_lock(%s) AS done", (_key(name),)).fetchone()
        return bool(row and row["done"])

    def unlock(self, name: str) -> None:
        with suppress(psycopg.OperationalError):  # A lost connection holds no lock.
            self.connection.execute("SELECT pg_advisory_unlock(%s)", (_key(name),))

    def _connect(self) -> psycopg.Connection[DictRow]:
        connection = psycopg.connect(self.conninfo, autocommit=True, row_factory=dict_row)
        connection.execute(_SERVER_TIMEOUTS)
        return connection


class PostgresStorage(Storage, PostgresSaver):
    """Claims and writes share one connection, so a runner that has lost its claim can no longer write."""

    def __init__(self, url: str) -> None:
        settings = _read_url(url)
        place = ":".join(str(settings[key]) for key in ("host", "port") if key in settings)
        self.name = f"postgresql://{place}/{settings.get('dbname', '')}"
        with naming(self.name):
            self._session = session = _Session(settings)
            super().__init__(session.connection)
            try:
                if not self._is_set_up():
                    with self.in_turn(_SETUP):
                        self.setup()
            except BaseException:
                self.close()
                raise

    def _is_set_up(self) -> bool:
        """`setup` needs the right to create tables even where they all exist, and an application's role may lack it."""
        # Only in the schema that `setup` would use: tables further along the search path are someone else's.
        table = "SELECT 1 FROM pg_tables WHERE schemaname = current_schema() AND tablename = 'checkpoint_migrations'"
        latest = f"SELECT 1 FROM checkpoint_migrations WHERE v >= {len(self.MIGRATIONS) - 1}"
        return all(self._session.connection.execute(query).fetchone() for query in (table, latest))

    @contextmanager
    def in_turn(self, name: str) -> Iterator[None]:
        """Waits until no other connection is inside under this name."""
        # Polled, since a blocked lock call would deadlock with the other side's CREATE INDEX CONCURRENTLY.
        while not self._session.lock(name):
            time.sleep(0.01)
        try:
            yield
        finally:
            self._session.unlock(name)

    @contextmanager
    def claim(self, thread_id: str) -> Iterator[None]:
        session = self._session
        with self.lock, naming(self.name):
            with suppress(psycopg.OperationalError):
                session.connection.execute("")  # Finds out if it was dropped while idle.
            session.mend()
            # A session may take its own advisory lock twice, so this process keeps its own list too.
            is_free = thread_id not in session.claimed and session.lock(thread_id)
            if is_free:
                session.claimed.add(thread_id)
        if not is_free:
            raise BusyError(f"The thread {thread_id!r} in {self.name} is in use by another runner.")
        try:
            yield
        finally:
            with self.lock:
                session.claimed.discard(thread_id)
                session.unlock(thread_id)

    def close(self) -> None:
        super().close()
        with self.lock:
            self._session.connection.close()

    @contextmanager
    def _cursor(self, *, pipeline: bool = False) -> Iterator[psycopg.Cursor[DictRow]]:
        with naming(self.name):
            with self.lock:
                self._session.mend()
                self.conn = self._session.connection
            with super()._cursor(pipeline=pipeline) as cursor:
                yield cursor


def _read_url(url: str) -> dict[str, Any]:
    # A password with a bare "%", "@" or "/" would otherwise be quoted in an error, or taken for part of the host.
    with suppress(psycopg.ProgrammingError):
        settings = conninfo_to_dict(url)
        if not any("@" in str(settings.get(key, "")) for key in ("host", "port", "dbname")):
            return settings
    raise InputError("The PostgreSQL URL cannot be read. Check its options, and percent-encode its password.")


def _key(name: str) -> int:
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:8], signed=True)
