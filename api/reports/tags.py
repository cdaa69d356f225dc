"""Building HTML in which every string is text, unless it was made here."""

import json
from collections.abc import Iterable
from html import escape
from typing import Any

from markdown_it import MarkdownIt

from supervisor_graphs.runtime.text import printable

NO_MATH = "mathjax_ignore tex2jax_ignore"
"""Classes without which a notebook typesets whatever lies between two dollar signs."""

_LONGEST_MARKDOWN = 100_000
_MOST_CELLS = 50_000


class Html(str):
    __slots__ = ()


def tag(name: str, *children: object, **attributes: object) -> Html:
    """Children may be nested in lists and generators. `None` and `False` are left out, and `cls` is `class`."""
    written = "".join(
        f' {"class" if key == "cls" else key}="{escape(str(value))}"' for key, value in attributes.items() if value
    )
    return Html(f"<{name}{written}>{_join(children)}</{name}>")


def _join(child: object) -> str:
    if isinstance(child, Html):
        return child
    if isinstance(child, str | int | float):
        return "" if child is False else escape(printable(str(child)))
    return "".join(map(_join, child)) if isinstance(child, Iterable) else ""


def section(title: str, *children: object) -> Html:
    return tag("section", tag("h2", title), children)


def badge(word: str) -> Html:
    return tag("span", word, cls=f"badge {tone(word)}")


def tone(word: str) -> str:
    if word in ("completed", "ready"):
        return "good"
    return "bad" if word in ("failed", "blocked", "refused", "not accepted") else "unsettled"


def aside(*children: object) -> Html:
    return tag("small", children)


def verbatim(text: str, label: str | None = None) -> Html:
    return tag("div", label and tag("small", label), tag("div", text, cls="text"), cls="field")


def as_code(value: Any) -> Html:
    return tag("pre", value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def seconds(duration: float) -> str:
    if duration < 1:
        return f"{duration * 1000:.0f} ms"
    return f"{duration:.1f} s" if duration < 120 else f"{duration / 60:,.1f} min"


def prose(text: str) -> Html:
    """Markdown, with its HTML, images and links left as they were written, so that no address is hidden."""
    lines = text.split("\n")
    # The parser is not linear on every input, and it pads each row of a table to the header's width.
    if len(text) > _LONGEST_MARKDOWN or len(lines) * max(line.count("|") for line in lines) > _MOST_CELLS:
        return verbatim(text)
    parser = MarkdownIt("js-default", {"breaks": True}).disable(["image", "link", "autolink", "reference"])
    tokens = parser.parse(printable(text))
    for token in tokens:
        token.info, token.attrs = "", {key: value for key, value in token.attrs.items() if key == "start"}
        if token.type.startswith("heading"):
            token.tag = f"h{min(6, int(token.tag[1]) + 2)}"  # Below the report's own.
    return tag("div", Html(parser.renderer.render(tokens, parser.options, {})), cls="prose")
