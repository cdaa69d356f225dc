"""Share the plain text of a search among the URLs and files that it names."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from itertools import groupby, pairwise
from typing import NamedTuple

from supervisor_graphs.nodes.citations.names import Name, is_locator, key_of, names_in

_PARAGRAPH, _LINE, _SENTENCE = (
    re.compile(pattern) for pattern in (r"\n[ \t\r]*\n\s*", r"\n\s*", r"\n\s*|(?<=[.!?;|])\s+|, (?=\w+: )")
)
# It repeats the query, which is the model's text and no evidence.
_PREAMBLE = re.compile(r"\A\s*(?:[\w#]+ ){0,4}(?:results?|matches|hits) for\b[^\n:]*:?", re.IGNORECASE)
_OPENS_ENTRY = re.compile(
    r"(?:(?:^|\n|[.!?;|] )[\W\d]{0,12}|\b(?:url|link|href|source|file|path|document)\W{1,5}|\]\(| [-\u2013\u2014] )\Z",
    re.IGNORECASE,
)
_SPACED_FILE = re.compile(r"(?:^|\b(?:source|file|path): )\[?((?:[\w./-]+ ){1,6})\Z", re.IGNORECASE)
_CONTEXT = 300


class Hit(NamedTuple):
    source: str
    text: str
    has_own_entry: bool


def split_hits(text: str) -> Iterator[Hit]:
    """Each name with its entry. One that is only mentioned inside another's entry gets just that sentence."""
    text = _PREAMBLE.sub("", text).strip()
    names = [_whole(text, name) for name in names_in(text) if is_locator(name.text)]
    openers = {name for name in names if _OPENS_ENTRY.search(text, max(0, name.start - 20), name.start)}
    owners = [name for name in names if name in openers] or names
    heads = [next(same) for _, same in groupby(owners, lambda name: key_of(name.text))]
    for head, (start, end) in zip(heads, pairwise(_entry_bounds(text, heads)), strict=False):
        entry = text[start:end].strip()
        yield Hit(head.text, entry, head in openers and len(entry.split()) > len(head.text.split()))
    sentences = _cuts(text, _SENTENCE)
    listed = {key_of(head.text) for head in heads}
    for name in names:
        if key_of(name.text) not in listed:
            index = bisect_right(sentences, name.start)
            start, end = max(sentences[index - 1], name.start - _CONTEXT), min(sentences[index], name.end + _CONTEXT)
            yield Hit(name.text, text[start:end].strip(), False)


def _whole(text: str, name: Name) -> Name:
    """A file name with its spaces, where a label or brackets show where it starts."""
    line = text[max(0, name.start - 120) : name.start].rpartition("\n")[2]
    spaced = None if "://" in name.text else _SPACED_FILE.search(line)
    if spaced and (spaced.start(1) > 0 and text[name.end : name.end + 1] in "]\n"):
        return Name(name.start - len(spaced[1]), name.end, spaced[1] + name.text)
    return name


def _cuts(text: str, separator: re.Pattern[str]) -> list[int]:
    return [0, *(match.end() for match in separator.finditer(text)), len(text)]


def _entry_bounds(text: str, heads: list[Name]) -> list[int]:
    """Cut at the coarsest separator that parts all the names, laying each entry out like the first and the last."""
    if not heads:
        return []
    for separator in (_PARAGRAPH, _LINE, _SENTENCE):
        cuts = _cuts(text, separator)
        places = [bisect_right(cuts, head.start) - 1 for head in heads]
        if len(set(places)) == len(places):
            before, after = places[0], len(cuts) - 2 - places[-1]
            if before and not after:
                before = len(cuts)  # each name closes its entry
            starts = [max(here - before, min(here, last + 1 + after)) for last, here in pairwise(places)]
            return [0, *(cuts[start] for start in starts), len(text)]
    return [0, *(head.start for head in heads[1:]), len(text)]
