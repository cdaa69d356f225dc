"""What the search and read tools return: pieces of text, each with its source."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from langchain_core.documents import Document
from langchain_core.tools import BaseTool, StructuredTool, ToolException

MAX_RESULT_CHARS = 19_000
MAX_QUERY_CHARS = 1_000
MAX_HITS = 6
PASSAGE_CHARS = 1_200
PASSAGES_PER_PAGE = 8

Result = tuple[str, list[Document]]


class Hit(NamedTuple):
    source: str
    text: str
    position: str = ""


def source_tools(reach: str, *functions: Callable[..., Result]) -> list[BaseTool]:
    """`reach` lets a graph keep the tools that see private documents apart from those that talk to the web."""
    return [
        StructuredTool.from_function(function, response_format="content_and_artifact", metadata={"reach": reach})
        for function in functions
    ]


def result_of(hits: Iterable[Hit], note: str = "") -> Result:
    """The text for the model, and the same hits as documents for the citation checks."""
    blocks: list[str] = []
    documents: list[Document] = []
    room = MAX_RESULT_CHARS - len(note)
    for hit in hits:
        text = hit.text.strip("\n")
        block = "\n".join(filter(None, [f"Source: {hit.source}", hit.position, text]))
        if len(block) <= room:
            room -= len(block)
            blocks.append(block)
            documents.append(Document(text, metadata={"source": hit.source}))
    return "\n\n---\n\n".join([*blocks, note] if note else blocks), documents


def page_of(source: str, passages: Sequence[str], page: int) -> Result:
    last = page_number(len(passages) - 1)
    if not 1 <= page <= last:
        raise ToolException(f"There is no page {page}: {source} has pages 1 to {last}.")
    text = "".join(passages[(page - 1) * PASSAGES_PER_PAGE : page * PASSAGES_PER_PAGE])
    note = f"For more, call again with page={page + 1}." if page < last else ""
    return result_of([Hit(source, text, f"(page {page} of {last})")], note)


def page_number(passage_number: int) -> int:
    return passage_number // PASSAGES_PER_PAGE + 1


def passages_of(text: str) -> Iterator[str]:
    """Cut text into pieces that join up to it again, each at the strongest break in its second half."""
    start = 0
    while len(text) - start > PASSAGE_CHARS:
        limit = start + PASSAGE_CHARS
        breaks = (text.rfind(mark, limit - PASSAGE_CHARS // 2, limit) for mark in ("\n\n", "\n", ". ", " "))
        end = next((found + 1 for found in breaks if found >= 0), limit)
        yield text[start:end]
        start = end
    yield text[start:]


def check_query(query: str) -> None:
    if len(query) > MAX_QUERY_CHARS:
        raise ToolException(f"The query is over {MAX_QUERY_CHARS:,} characters long. Give a few key words.")
    if not any(character.isalnum() for character in query):
        raise ToolException("The query has no words in it. Give a few key words.")
