"""Quotations: finding them in a claim, and finding many of them in a source at once."""

import html
import re
import unicodedata
from collections import deque
from collections.abc import Iterable, Iterator

from supervisor_graphs.nodes.citations.marks import CODE_SPAN

Phrase = tuple[str, ...]

_QUOTATION = re.compile(
    rf"{CODE_SPAN.pattern}"
    r'|(?P<quoted>(?<![^\W_])["\u201c\u201e][^"\u201c\u201d\u201e]+["\u201d\u201c]|«[^«»]+»'
    r"|(?<![\w'\u2019])['\u2018](?=[^\W\d])(?:[^'\u2018\u2019]|(?<=\w)['\u2019](?=\w))+['\u2019](?!\w))"
)
_OMISSION = re.compile(r"\.\.\.|…|\. \. \.|\[[^\[\]]*\]")
# HTML tags, the addresses of Markdown links, reStructuredText roles, and hyphens, which a line wrap may have added.
_MARKUP = re.compile(
    r"</?[a-z]\w{0,9}(?: [^<>=]{1,30}=[^<>]*)?/?>|(?<=\])\([^()\s]*\)|:[a-z:]{1,20}:(?=`)|\u00ad"
    r"|(?<=[^\W\d])[-\u2010\u2011](?:\r?\n[ \t]*)?(?=[^\W\d])"
)
_WORD = re.compile(r"[\u3040-\u9fff]|[^\W_\u3040-\u9fff]+")
_ENTITY = re.compile(r"&#?\w{1,32};")  # `html.unescape` raises on one with thousands of digits
# Normalising sorts a run of accents in quadratic time, so it is given a bounded piece at a time.
_NOT_ASCII = re.compile(r"[A-Za-z]?[^\x00-\x7f]{1,200}")


def folded(text: str) -> str:
    """One spelling for what differs only in case, HTML entities, ligatures or how accents are encoded."""
    text = _ENTITY.sub(lambda entity: html.unescape(entity[0]), text)
    return _NOT_ASCII.sub(lambda piece: unicodedata.normalize("NFKC", piece[0]), text).casefold()


def words_of(text: str) -> Phrase:
    """Text without its case, punctuation and markup."""
    return tuple(_WORD.findall(_MARKUP.sub("", folded(text))))


def quotation_spans(text: str) -> Iterator[tuple[int, int]]:
    return (match.span() for match in _QUOTATION.finditer(text) if match["quoted"])


def phrases_of(quotation: str) -> list[Phrase]:
    """The runs of words between a quotation's ellipses and bracketed insertions."""
    pieces = _OMISSION.split(re.sub(r"\[(\w)\](?=\w)", r"\1", quotation))
    return [phrase for piece in pieces if (phrase := words_of(piece))]


class PhraseFinder:
    """Aho-Corasick over words: one pass over a text finds all the phrases, however many there are."""

    def __init__(self, phrases: Iterable[Phrase]) -> None:
        self._next: list[dict[str, int]] = [{}]
        self._phrase: dict[int, Phrase] = {}
        for phrase in phrases:
            state = 0
            for word in phrase:
                state = self._next[state].setdefault(word, len(self._next))
                if state == len(self._next):
                    self._next.append({})
            self._phrase[state] = phrase
        self._fallback = [0] * len(self._next)
        queue = deque(self._next[0].values())
        while queue:
            state = queue.popleft()
            for word, child in self._next[state].items():
                self._fallback[child] = self._step(self._fallback[state], word)
                queue.append(child)

    def find(self, words: Iterable[str]) -> set[Phrase]:
        reached, state = {0}, 0
        for word in words:
            suffix = state = self._step(state, word)
            while suffix not in reached:
                reached.add(suffix)
                suffix = self._fallback[suffix]
        return {self._phrase[state] for state in reached if state in self._phrase}

    def _step(self, state: int, word: str) -> int:
        while state and word not in self._next[state]:
            state = self._fallback[state]
        return self._next[state].get(word, 0)
