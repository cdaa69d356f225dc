"""Each agent's working context, kept under tenant, principal, task and role."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import quote

from supervisor_graphs.state.review import Request

REDIS_LIFETIME = 24 * 3600
REDIS_PATIENCE = 5


class Shelf(Protocol):
    def get(self, key: str, /) -> Any: ...
    def set(self, key: str, value: str, /, *, ex: int) -> Any: ...


@dataclass(frozen=True)
class Contexts:
    shelf: Shelf
    request: Request

    def recall(self, agent: str, revision: str, rebuilt: list[str]) -> list[str]:
        """The stored context. One that is missing, expired or out of date is replaced by the one `rebuilt`."""
        stored = self.shelf.get(self._key(agent))
        if stored and (context := json.loads(stored))["revision"] == revision:
            return list(context["notes"])
        self.keep(agent, revision, rebuilt)
        return rebuilt

    def keep(self, agent: str, revision: str, notes: list[str]) -> None:
        self.shelf.set(self._key(agent), json.dumps({"revision": revision, "notes": notes}), ex=REDIS_LIFETIME)

    def _key(self, agent: str) -> str:
        # Quoted, so that no choice of names can spell another tenant's key.
        parts = (self.request.tenant, self.request.principal, self.request.id, agent)
        return ":".join(["supervisor-graphs", *(quote(part, safe="") for part in parts)])


@contextmanager
def open_shelf(database: Path, redis_url: str | None) -> Iterator[Shelf]:
    if redis_url is None:
        yield _Embedded(database)
        return
    try:
        from redis import Redis
        from redis.backoff import NoBackoff
        from redis.retry import Retry
    except ImportError as error:
        raise ImportError("Keeping contexts in Redis needs the `redis` extra.") from error
    timeouts = {"socket_timeout": REDIS_PATIENCE, "socket_connect_timeout": REDIS_PATIENCE}
    with Redis.from_url(redis_url, retry=Retry(NoBackoff(), 1), **timeouts) as client:
        yield client


@dataclass(frozen=True)
class _Embedded:
    """A table beside the checkpoints. It lasts as long as the directory, so nothing expires."""

    database: Path

    def get(self, key: str) -> Any:
        rows = self._execute("SELECT value FROM contexts WHERE key = ?", key)
        return rows[0][0] if rows else None

    def set(self, key: str, value: str, *, ex: int) -> None:
        self._execute("INSERT OR REPLACE INTO contexts VALUES (?, ?)", key, value)

    def _execute(self, statement: str, *values: str) -> list[Any]:
        with closing(sqlite3.connect(self.database)) as connection, connection:
            connection.execute("CREATE TABLE IF NOT EXISTS contexts (key TEXT PRIMARY KEY, value TEXT NOT NULL)")
            return connection.execute(statement, values).fetchall()
