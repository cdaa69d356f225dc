"""Write the checked report as Markdown."""

import re
from collections.abc import Iterable, Mapping, Sequence

from supervisor_graphs.nodes.citations.marks import Mark
from supervisor_graphs.runtime.text import printable

# Less than `runtime.markdown.inline` escapes, so that a URL with & or # can be copied from the plain text.
_MARKDOWN = re.compile(r"[\\`*\[\]<]|~(?=~)|&(?=#?\w{1,32};)|(?<![^\W_])_|_(?![^\W_])|^[#>+-]")
_LIST_NUMBER = re.compile(r"^(\d+)(?=[.)] )")
_ENDING_RULE = re.compile(r"\n[-*_]{3,}\Z")


def number_citations(body: str, marks: Iterable[Mark]) -> tuple[str, dict[str, int]]:
    """Replace each mark with the numbers of its real sources, and say which number each source got."""
    numbers: dict[str, int] = {}
    pieces: list[str] = []
    side_by_side: set[str] = set()
    done = 0
    marks = list(marks)
    brackets = [
        Mark(mark.link_start, mark.link_start + 1, [], [], True) for mark in marks if mark.link_start is not None
    ]
    for mark in sorted([*marks, *brackets], key=lambda mark: (mark.start, mark.end)):
        before = body[done : mark.end if mark.is_wording else mark.start]
        if before.strip():
            side_by_side = set()
        fresh = [source for source in dict.fromkeys(mark.sources) if source not in side_by_side]
        citation = "".join(f"[{numbers.setdefault(source, len(numbers) + 1)}]" for source in fresh)
        trimmed = before.rstrip(" \t")
        touches_next_word = body[mark.end : mark.end + 1].isalnum()
        if (touches_next_word and mark.start == mark.end) or body[mark.start : mark.end] == "[":
            pieces += [before, citation and f"{citation} "]
        elif side_by_side:
            pieces += [trimmed, citation]
        elif trimmed.endswith(("\n", "(")) or not (done or trimmed):
            pieces += [before, citation]
        else:
            pieces += [trimmed, citation and f" {citation}"]
        side_by_side.update(fresh)
        done = max(done, mark.end)
    return "".join([*pieces, body[done:]]), numbers


def with_lists(body: str, numbers: Mapping[str, int], unsupported: Sequence[tuple[str, str]]) -> str:
    sections = {
        "Sources": [f"- [{number}] {_as_text(source)}" for source, number in numbers.items()],
        "Unsupported claims": [f"- {_as_text(claim)} ({_as_text(reason)})" for claim, reason in unsupported],
    }
    lists = (f"## {title}\n\n" + "\n".join(lines) for title, lines in sections.items() if lines)
    return "\n\n".join([_ENDING_RULE.sub("", body.strip()).rstrip(), *lists]).strip()


def _as_text(text: str) -> str:
    line = printable(" ".join(text.split()))
    return _LIST_NUMBER.sub(r"\1\\", _MARKDOWN.sub(r"\\\g<0>", line))
