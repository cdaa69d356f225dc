"""Checkpoints on PostgreSQL."""

import hashlib
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psycopg
from langgraph.checkpoint.postgres import PostgresSaver
from psycopg.conninfo import conninfo_to_dict
from psycopg.rows import DictRow, dict_row

from supervisor_graphs.runtime.storage import Storage
from supervisor_graphs.state.errors import BusyError

_SETUP = "\0setup"
# So that neither side waits for ever on a machine that has vanished. The URL's own settings win.
_TIMEOUTS = {"connect_timeout": 10, "keepalives_idle": 30, "keepalives_interval": 10, "tcp_user_timeout": 60_000}


class PostgresStorage(Storage, PostgresSaver):
    """Claims and writes share one connection, so a runner that has lost its claim can no longer write."""

    conn: psycopg.Connection[DictRow]

    def __init__(self, url: str) -> None:
        self._url = url
        self._claimed: set[str] = set()
        super().__init__(self._connect())
        # Polled, since a blocked lock call would deadlock with the other side's CREATE INDEX CONCURRENTLY.
        while not self._advisory("pg_try_advisory_lock", _SETUP):
            time.sleep(0.05)
        try:
            self.setup()
        finally:
            self._advisory("pg_advisory_unlock", _SETUP)

    @contextmanager
    def claim(self, thread_id: str) -> Iterator[None]:
        with self.lock:
            if self.conn.broken and not self._claimed:
                self.conn = self._connect()
            # A session may take its own advisory lock twice, so this process keeps its own list too.
            if thread_id in self._claimed or not self._advisory("pg_try_advisory_lock", thread_id):
                raise BusyError(f"The thread {thread_id!r} is in use by another runner.")
            self._claimed.add(thread_id)
        try:
            yield
        finally:
            with self.lock, suppress(psycopg.OperationalError):
                self._claimed.discard(thread_id)
                self._advisory("pg_advisory_unlock", thread_id)

    def close(self) -> None:
        super().close()
        with self.lock:
            self.conn.close()

    def _connect(self) -> psycopg.Connection[DictRow]:
        settings = psycopg.conninfo.make_conninfo("", **{**_TIMEOUTS, **conninfo_to_dict(self._url)})
        connection = psycopg.connect(settings, autocommit=True, row_factory=dict_row)
        connection.execute(
            "SET tcp_keepalives_idle = 30; SET tcp_keepalives_interval = 10; SET tcp_keepalives_count = 3"
        )
        return connection

    def _advisory(self, function: str, name: str) -> bool:
        key = int.from_bytes(hashlib.sha256(name.encode()).digest()[:8], signed=True)
        row = self.conn.execute(f"SELECT {function}(%s) AS done", (key,)).fetchone()
        return bool(row and row["done"])
