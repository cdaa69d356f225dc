"""Search and read a folder of documents."""

import os
import sqlite3
import threading
import time
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from langchain_core.tools import BaseTool, ToolException

from supervisor_graphs.tools.folder import CONTROL_OR_UNDECODABLE, is_visible, real_path
from supervisor_graphs.tools.hits import Result, check_query, page_of, result_of, source_tools
from supervisor_graphs.tools.index import Index, logger

MAX_PATH_CHARS = 4_096


def document_tools(folder: str | os.PathLike[str], *, index: str | os.PathLike[str] | None = None) -> list[BaseTool]:
    """Index `folder` now, and return `search_documents` and `read_document` over it.

    `index` is a file that keeps the index between runs, so that only changed files are read again.
    Raises `ValueError` if the folder has no readable document, or the index file cannot be used.
    """
    library = _Library(_open_index(folder, index))

    def search_documents(query: str) -> Result:
        """Search the user's documents with a few key words. Returns the best passages, each with its source path."""
        check_query(query)
        with library.current() as files:
            hits = files.search(query)
            notes = [] if hits else [f"Nothing matches. Try other words, or read one of: {_some(files.names, 20)}."]
            if files.skipped:
                notes.append(f"Not searched: {_with_reasons(files.skipped, 3)}.")
        return result_of(hits, "\n".join(notes))

    def read_document(path: str, page: int = 1) -> Result:
        """Read one of the user's documents, by the source path that a search gave. Long ones come in pages."""
        with library.current() as files:
            name = _find(files, path)
            return page_of(name, files.passages(name), page)

    return source_tools("documents", search_documents, read_document)


class _Library:
    """An index that threads share, and that each finds up to date."""

    def __init__(self, index: Index) -> None:
        self._index = index
        self._lock = threading.Lock()
        self._reported: dict[str, str] = {}
        self._refreshed_at = time.monotonic()
        index.refresh()
        if not index.names:
            skipped = f" Skipped: {_with_reasons(index.skipped, 10)}." if index.skipped else ""
            raise ValueError(f"There is no readable document in {index.root}.{skipped}")
        self._report_skipped()

    @contextmanager
    def current(self) -> Iterator[Index]:
        asked_at = time.monotonic()
        with self._lock:
            if self._refreshed_at <= asked_at:  # calls that queued up together share one look at the folder
                self._refreshed_at = time.monotonic()
                self._index.refresh()
                self._report_skipped()
            yield self._index

    def _report_skipped(self) -> None:
        if news := dict(self._index.skipped.items() - self._reported.items()):
            logger.warning("Skipped in %s: %s.", self._index.root, _with_reasons(news, 10))
            for name, reason in sorted(news.items()):
                logger.debug("Skipped %r: %s", name, reason)
            self._reported |= news


def _open_index(folder: str | os.PathLike[str], index: str | os.PathLike[str] | None) -> Index:
    root = real_path(Path(folder).expanduser())
    if not os.fspath(folder) or not root.is_dir():
        raise ValueError(f"There is no folder at {os.fspath(folder)!r}.")
    if index is None:
        return Index(root, None)
    file = real_path(Path(index).expanduser())
    if is_visible(root, file):
        raise ValueError(f"The index {file} would be among the documents. Keep it outside {root}.")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch(mode=0o600)  # it holds the text of files that may be private
        return Index(root, file)
    except (OSError, sqlite3.Error) as error:
        raise ValueError(f"Cannot use {file} as the index: {error}.") from error


def _find(files: Index, path: str) -> str:
    """The name in the index that a path stands for. Only indexed text is ever returned, which is the confinement."""
    if len(path) > MAX_PATH_CHARS or CONTROL_OR_UNDECODABLE.search(path.strip()):
        raise ToolException("That is not a file path. Give a source path from search_documents.")
    tidied = path.strip().replace("\\", "/")
    # macOS often stores a name's accents apart from their letters, and a model writes them joined.
    for spelling in (path, tidied, unicodedata.normalize("NFD", tidied)):
        target = real_path(files.root / spelling)
        name = target.relative_to(files.root).as_posix() if target.is_relative_to(files.root) else spelling
        if name in files.skipped:
            raise ToolException(f"Cannot read {name!r}: {files.skipped[name]}.")
        if name in files.names:
            return name
    raise ToolException(f"There is no document {path!r:.200}. The documents are: {_some(files.names, 20)}.")


def _with_reasons(skipped: dict[str, str], limit: int) -> str:
    return _some([f"{name!r:.150} ({reason})" for name, reason in skipped.items()], limit)


def _some(items: list[str], limit: int) -> str:
    shown = ", ".join(item[:300] for item in sorted(items)[:limit])
    return f"{shown} and {len(items) - limit:,} more" if len(items) > limit else shown
