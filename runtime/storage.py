"""Checkpoint storage from a path or URL. One object serves sync and async, and gives a thread one runner at a time."""

import asyncio
import hashlib
import os
import sqlite3
from abc import abstractmethod
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar

from filelock import FileLock, Timeout
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.checkpoint.sqlite import SqliteSaver

from supervisor_graphs.state.errors import BusyError, InputError

T = TypeVar("T")

LOCK_PATIENCE = 5.0


def open_storage(location: str | os.PathLike[str]) -> "Storage":
    """A checkpointer on a SQLite file (a path, or `sqlite:///path`) or on PostgreSQL (`postgresql://...`)."""
    text = os.fspath(location)
    scheme, is_url, rest = text.partition("://")
    if not is_url or scheme == "sqlite":
        return SqliteStorage(Path(rest.removeprefix("/") if is_url else text).expanduser())
    if scheme not in ("postgres", "postgresql"):
        raise InputError(f"Storage is a path, a sqlite:/// URL or a postgresql:// URL, not {scheme}://.")
    try:
        from supervisor_graphs.runtime.postgres import PostgresStorage
    except ImportError as error:
        raise ImportError("PostgreSQL storage needs the `postgres` extra.") from error
    return PostgresStorage(text)


class Storage(BaseCheckpointSaver[Any]):
    """Gives a sync saver its async half. Use it in a `with` block, or call `close`."""

    name: str
    """Where the database is, with no password."""

    def __init__(self, connection: Any) -> None:
        super().__init__(connection)  # type: ignore[call-arg]  # The next class in line is a saver that takes one.
        # One connection takes one call at a time, and the loop's shared pool may be full of others' work.
        self._worker = ThreadPoolExecutor(1, thread_name_prefix="supervisor-graphs-storage")

    @abstractmethod
    def claim(self, thread_id: str) -> AbstractContextManager[None]:
        """Holds a thread for one runner, or raises `BusyError` at once. A killed runner's claim dies with it."""

    def close(self) -> None:
        self._worker.shutdown()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def get_delta_channel_history(self, **kwargs: Any) -> Any:
        # Decodes its rows after the cursor has closed.
        with naming(self.name):
            return super().get_delta_channel_history(**kwargs)

    async def _off_loop(self, call: Callable[..., T], *args: Any, **kwargs: Any) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._worker, partial(call, *args, **kwargs))

    async def aget_tuple(self, *args: Any, **kwargs: Any) -> Any:
        return await self._off_loop(self.get_tuple, *args, **kwargs)

    async def aput(self, *args: Any, **kwargs: Any) -> Any:
        return await self._off_loop(self.put, *args, **kwargs)

    async def aput_writes(self, config: Any, writes: Any, task_id: str, task_path: str = "") -> None:
        await self._off_loop(self.put_writes, config, writes, task_id, task_path)

    async def adelete_thread(self, thread_id: str) -> None:
        await self._off_loop(self.delete_thread, thread_id)

    async def aget_delta_channel_history(self, **kwargs: Any) -> Any:
        return await self._off_loop(self.get_delta_channel_history, **kwargs)

    async def alist(self, *args: Any, **kwargs: Any) -> AsyncIterator[CheckpointTuple]:
        for saved in await self._off_loop(lambda: [*self.list(*args, **kwargs)]):
            yield saved


class SqliteStorage(Storage, SqliteSaver):
    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self.name = str(self.path)
        self._locks = Path(f"{self.path}-locks")
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with naming(self.name):
            super().__init__(sqlite3.connect(self.path, timeout=LOCK_PATIENCE, check_same_thread=False))

    def setup(self) -> None:
        if not self.is_setup:
            # SQLite refuses at once, without waiting, one of two connections that both switch a new file to WAL.
            with self._in_turn() if self.conn.execute("PRAGMA journal_mode").fetchone() != ("wal",) else nullcontext():
                super().setup()
            # A short log is soon reused, and syncing a file that does not grow is cheaper.
            self.conn.execute("PRAGMA wal_autocheckpoint = 128")

    @contextmanager
    def cursor(self, transaction: bool = True) -> Iterator[sqlite3.Cursor]:
        # The base class commits even after an error, so a full disk could leave half of a step's writes saved.
        with naming(self.name), super().cursor(transaction=False) as cursor, self.conn:
            yield cursor

    def get_next_version(self, current: Any, channel: None) -> Any:
        # Every checkpoint lists every version, and the base class's take 50 bytes each.
        return super().get_next_version(current, channel) if isinstance(current, str) else (current or 0) + 1

    @contextmanager
    def claim(self, thread_id: str) -> Iterator[None]:
        path = self._locks / hashlib.sha256(thread_id.encode()).hexdigest()[:32]
        # In turn, so that nobody can lock a file that its last holder is removing.
        with ExitStack() as held:
            with self._in_turn():
                held.enter_context(hold(path, f"The thread {thread_id!r} in {self.path}"))
            try:
                yield
            finally:
                with self._in_turn():
                    held.close()
                    path.unlink(missing_ok=True)

    def close(self) -> None:
        super().close()
        with self.lock:
            self.conn.close()

    def _in_turn(self) -> AbstractContextManager[Any]:
        return FileLock(self._locks / "turn", poll_interval=0.001)


@contextmanager
def naming(database: str) -> Iterator[None]:
    """A driver's error keeps its type, and gains a note of which database it came from."""
    try:
        yield
    except Exception as error:
        if (note := f"The database is {database}.") not in getattr(error, "__notes__", ()):
            error.add_note(note)
        raise


@contextmanager
def hold(path: Path, what: str) -> Iterator[None]:
    lock = FileLock(path, blocking=False, thread_local=False)
    try:
        lock.acquire()
    except Timeout:
        raise BusyError(f"{what} is in use by another runner.") from None
    try:
        yield
    finally:
        lock.release()
