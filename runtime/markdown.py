"""Putting others' text into a Markdown report, where it must not become the report's own structure or HTML."""

import re
from collections.abc import Iterable, Sequence

from supervisor_graphs.runtime.text import printable
from supervisor_graphs.state.records import Usage

_MARKUP = re.compile(r"[\\`*\[\]<>|&~#]|(?<![^\W_])_|_(?![^\W_])")


def inline(text: object) -> str:
    return _MARKUP.sub(r"\\\g<0>", " ".join(printable(str(text)).split()))


def quote(text: str) -> str:
    """A block quote that keeps the text's own Markdown, unless that would run or load something."""
    lines = printable(text).strip("\n").split("\n")
    quoted = "\n".join(f"> {line}".rstrip() for line in lines)
    return fenced(text) if "![" in text or ("<" in text and _has_html(quoted)) else quoted


def fenced(text: str, language: str = "text") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{printable(text)}\n{fence}"


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *([inline(cell) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def usage_table(usage: Usage) -> str:
    counts = [usage["model_calls"], usage["input_tokens"], usage["output_tokens"], usage["total_tokens"]]
    row = [*("not reported" if count is None else count for count in counts), usage["unreported_calls"]]
    return table(["Model calls", "Input tokens", "Output tokens", "Total tokens", "Calls with no usage"], [row])


def _has_html(markdown: str) -> bool:
    from markdown_it import MarkdownIt

    tokens = MarkdownIt().parse(markdown)
    return any(token.type.startswith("html") for block in tokens for token in (block, *(block.children or ())))
