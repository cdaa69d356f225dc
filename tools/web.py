"""Search the web and read its pages."""

import asyncio
import math
from collections.abc import Callable
from importlib.util import find_spec
from typing import TYPE_CHECKING

from langchain_core.tools import BaseTool, ToolException

from supervisor_graphs.runtime.waiting import Overtime, run_now, wait_blocking
from supervisor_graphs.tools.formats import UnreadableError, decode, text_of
from supervisor_graphs.tools.hits import (
    MAX_HITS,
    PASSAGE_CHARS,
    Hit,
    Result,
    check_query,
    page_of,
    passages_of,
    result_of,
    source_tools,
)

if TYPE_CHECKING:
    from supervisor_graphs.tools.download import Download


def web_tools(*, allow_private: bool = False, seconds: float = 30, max_bytes: int = 5_000_000) -> list[BaseTool]:
    """Return `search_web` and `read_page`. Raises `ImportError` without the `web` extra.

    `seconds` bounds one whole call, and `max_bytes` a page after decompression.
    `allow_private` lets `read_page` reach this machine and its network.
    """
    if not (0 < seconds < math.inf and max_bytes > 0):
        raise ValueError(f"seconds and max_bytes must be positive and finite, not {seconds} and {max_bytes}.")
    if not (find_spec("ddgs") and find_spec("trafilatura")):
        raise ImportError("Searching and reading the web needs the `web` extra.")
    import trafilatura  # noqa: F401  (now, so that the first call does not spend its time on it)

    from supervisor_graphs.tools.download import download

    def search_web(query: str) -> Result:
        """Search the web with a few key words. Returns short excerpts, each with its source URL."""
        check_query(query)
        return _within(seconds, lambda: _search(query))

    def read_page(url: str, page: int = 1) -> Result:
        """Read the text at an http or https URL. Long texts come in pages."""

        def read() -> Result:
            fetching = download(url.strip(), allow_private=allow_private, max_bytes=max_bytes)
            fetched = asyncio.run(asyncio.wait_for(fetching, seconds))  # cancelling is what hangs up on a slow drip
            return page_of(fetched.url, list(passages_of(_text(fetched))), page)

        return _within(seconds, read)

    return source_tools("web", search_web, read_page)


def _search(query: str) -> Result:
    from ddgs import DDGS
    from ddgs.exceptions import DDGSException

    try:
        found = DDGS().text(query, max_results=MAX_HITS)
    except DDGSException as error:  # also how it says that nothing was found
        raise ToolException(f"The web search failed: {error!s:.300}") from error
    return result_of(Hit(item["href"], f"{item['title']}\n{item['body']}"[:PASSAGE_CHARS]) for item in found)


def _text(fetched: "Download") -> str:
    from trafilatura import extract

    try:
        if fetched.media_type in ("text/html", "application/xhtml+xml"):
            if text := extract(decode(fetched.body, fetched.charset, html=True), include_comments=False):
                return text
            raise UnreadableError("holds no text, or needs JavaScript to show it")
        return text_of(fetched.body, ".pdf" if fetched.media_type == "application/pdf" else "", fetched.charset)
    except UnreadableError as error:
        raise ToolException(f"Cannot read {fetched.url} ({fetched.media_type:.100}): {error}.") from error


def _within(seconds: float, work: Callable[[], Result]) -> Result:
    """A name look-up or a parser cannot be interrupted, so the work runs on a thread that can be left behind."""
    try:
        return run_now(wait_blocking(work, timeout=seconds))
    except (Overtime, TimeoutError):
        raise ToolException(f"Gave up at the time limit of {seconds:g} seconds.") from None
