"""The two ways to wait, so that one `async def` body serves both `invoke` and `ainvoke`.

A body awaits nothing but a `Waiter`. The blocking one never suspends, so `run_now` can finish the body with no
event loop. That also works in Jupyter, where `asyncio.run` does not.
"""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future, wait
from contextlib import suppress
from contextvars import copy_context
from functools import cache
from typing import Any, Protocol, TypeVar, cast

T = TypeVar("T")

_CANCELLED_WITHIN = "Something that it waited for was cancelled."
"""A call's own error, which must not pass for the cancellation of the run."""


class Overtime(Exception):
    """A call outlasted its time and was abandoned."""


class Waiter(Protocol):
    async def __call__(
        self,
        blocking: Callable[[], T] | None,
        native: Callable[[], Awaitable[T]] | None = None,
        timeout: float | None = None,
    ) -> T:
        """Makes one call, given in its blocking form, its async form or both."""


async def wait_blocking(
    blocking: Callable[[], T] | None, native: Callable[[], Awaitable[T]] | None = None, timeout: float | None = None
) -> T:
    if blocking and timeout is None:
        return _call(blocking)
    future = _on_thread(blocking) if blocking else asyncio.run_coroutine_threadsafe(_await(native), _shared_loop())
    try:
        if not wait([future], timeout).done:
            raise Overtime
        return future.result()
    finally:
        future.cancel()


async def wait_async(
    blocking: Callable[[], T] | None, native: Callable[[], Awaitable[T]] | None = None, timeout: float | None = None
) -> T:
    if native and timeout is None:
        return await _await(native)
    future = (
        asyncio.wrap_future(_on_thread(blocking)) if blocking and not native else asyncio.create_task(_await(native))
    )
    try:
        # Not `wait_for`, which would wait for a call that ignores its cancellation.
        done, _ = await asyncio.wait([future], timeout=timeout)
        if not done:
            raise Overtime
        return future.result()
    finally:
        future.cancel()


def run_now(body: Coroutine[Any, Any, T]) -> T:
    try:
        body.send(None)
    except StopIteration as finished:
        return cast("T", finished.value)
    raise RuntimeError("A body that was run without an event loop awaited something other than its waiter.")


async def _await(native: Callable[[], Awaitable[T]] | None) -> T:
    assert native is not None
    try:
        return await native()
    except asyncio.CancelledError as error:
        if (task := asyncio.current_task()) is None or task.cancelling():
            raise
        raise RuntimeError(_CANCELLED_WITHIN) from error


def _call(blocking: Callable[[], T]) -> T:
    try:
        return blocking()
    except asyncio.CancelledError as error:
        raise RuntimeError(_CANCELLED_WITHIN) from error


def _on_thread(call: Callable[[], T]) -> "Future[T]":
    """A daemon thread of its own: a pool would queue a wide fan-out, and a hung call would block the process's exit."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def work() -> None:
        try:
            future.set_result(_call(call))
        except StopIteration as error:
            # An asyncio future refuses this one, and would never finish.
            future.set_exception(RuntimeError(repr(error)))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=copy_context().run, args=(work,), daemon=True).start()
    return future


_starting = threading.Lock()


def _shared_loop() -> asyncio.AbstractEventLoop:
    with _starting:
        return _start_loop()


@cache
def _start_loop() -> asyncio.AbstractEventLoop:
    """One long-lived loop for async-only tools under `invoke`, so that an MCP server outlives a call."""
    loop = asyncio.new_event_loop()

    def serve() -> None:
        while True:
            # A tool's `sys.exit` stops the loop, and every later call would wait on it for ever.
            with suppress(SystemExit):
                loop.run_forever()

    threading.Thread(target=serve, name="supervisor-graphs-loop", daemon=True).start()
    return loop
