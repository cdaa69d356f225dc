"""How a command ends: its exit code, and one clear line for an error."""

import io
import sqlite3
import sys
from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any, ParamSpec

import typer

from supervisor_graphs.runtime.text import printable, redact
from supervisor_graphs.state.errors import BusyError, IntegrityError

P = ParamSpec("P")

_BY_STATUS = {"completed": 0, "failed": 1, "partial": 3, "needs-human": 4, "paused": 4}
_BAD_INPUT, _BLOCKED, _INTERRUPTED = 2, 5, 130
_USERS_ERRORS = (ValueError, ImportError, BusyError, FileNotFoundError, NotADirectoryError)


def exit_code(report: Mapping[str, Any]) -> int:
    is_blocked = (report.get("conclusion") or {}).get("verdict") == "blocked"
    return _BLOCKED if is_blocked else _BY_STATUS[report["status"]]


def say(text: str) -> None:
    """Everything but the result goes to standard error, so that a pipe gets the result alone."""
    print(printable(text), file=sys.stderr)


def reported(command: Callable[P, int]) -> Callable[P, None]:
    @wraps(command)
    def run(*args: P.args, **kwargs: P.kwargs) -> None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            code = command(*args, **kwargs)
        except KeyboardInterrupt as interrupt:
            say(" ".join(["Interrupted.", *getattr(interrupt, "__notes__", ())]))
            code = _INTERRUPTED
        except BrokenPipeError:
            raise
        except Exception as error:
            if not _is_expected(error):
                raise
            notes = [note for note in getattr(error, "__notes__", ()) if not note.startswith("During task")]
            say("Error: " + " ".join(redact(" ".join([f"{str(error).rstrip('.')}.", *notes])).split()))
            code = _BAD_INPUT if isinstance(error, _USERS_ERRORS) else 1
        raise typer.Exit(code)

    return run


def _is_expected(error: Exception) -> bool:
    """Any other error is a bug, and keeps its traceback."""
    ours = (*_USERS_ERRORS, IntegrityError, OSError, sqlite3.Error)
    return isinstance(error, ours) or type(error).__module__.startswith("redis")
