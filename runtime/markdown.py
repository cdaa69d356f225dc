"""Putting others' text into a Markdown report, where it must not become the report's own structure or HTML."""

import re
from collections.abc import Iterable, Sequence

from supervisor_graphs.runtime.text import printable
from supervisor_graphs.state.records import Usage

_MARKUP = re.compile(r"[\\`*\[\]<>|&~#]|(?<![^\W_])_|_(?![^\W_])|^[-+]")
# Renderers disagree on where a code span ends, so these count wherever they are.
_ACTIVE = re.compile(
    r"""!\[                                              # an image
      | <[A-Za-z/!?]                                     # HTML
      | \]\((?!https?://)                                # a link that is not to the web
      | ^[ \t>*+\d.)-]*\[(?:\\.|[^\[\]\\])*+\]:          # a definition, which would make links elsewhere in the report
    """,
    re.VERBOSE | re.MULTILINE | re.DOTALL,
)


def inline(text: object) -> str:
    return _MARKUP.sub(r"\\\g<0>", " ".join(printable(str(text)).split()))


def quote(text: str) -> str:
    """A block quote that keeps the text's own Markdown, unless that would run or load something."""
    shown = printable(text).strip("\n")
    return fenced(text) if _ACTIVE.search(shown) else "\n".join(f"> {line}".rstrip() for line in shown.split("\n"))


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
