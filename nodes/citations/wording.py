"""Compare the citation agent's reply with the draft, and carry its citations over."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Collection
from dataclasses import replace

from supervisor_graphs.nodes.citations.marks import Mark
from supervisor_graphs.nodes.citations.quotations import Phrase
from supervisor_graphs.nodes.citations.report import CITATION, Report

_INK = re.compile(rf"[^\s{CITATION}]")
_CLOSING_MARKUP = re.compile(r"[*_`]{0,3}(?!\w)")


def align(draft: Report, reply: Report, listed: Collection[Phrase]) -> list[int] | None:
    """For each word of the reply, its place in the draft; `None` if wording other than a listed claim differs."""
    places: list[int] = []
    for sentence in draft.sentences:
        size = len(sentence.words)
        if tuple(reply.words[len(places) : len(places) + size]) == sentence.words:
            places += range(sentence.first_word, sentence.first_word + size)
        elif sentence.words not in listed:
            return None
    return places if len(places) == len(reply.words) else None


def carry_over(draft: Report, reply: Report, places: list[int]) -> dict[int, list[Mark]]:
    """The reply's citations as empty spans of the draft, by the start of the draft's sentence."""
    draft_ink, reply_ink = ([ink.end() for ink in _INK.finditer(report.masked)] for report in (draft, reply))
    carried: dict[int, list[Mark]] = {}
    for sentence in reply.sentences:
        for mark in sentence.marks:
            word = max(bisect_right(reply.word_ends, mark.start) - 1, sentence.first_word)
            word_end = draft.word_ends[places[word]]
            home = draft.sentence_at(word_end - 1)
            if mark.start < reply.word_ends[word]:
                offset = draft_ink[bisect_right(draft_ink, home.start)] - 1
            else:
                # As many marks of punctuation after the word as in the reply, but never past the next word.
                steps = bisect_right(reply_ink, mark.end) - bisect_right(reply_ink, reply.word_ends[word])
                is_last = places[word] == home.first_word + len(home.words) - 1
                limit = home.end if is_last else draft.word_starts[places[word] + 1]
                offset = draft_ink[min(bisect_left(draft_ink, word_end) + steps, bisect_right(draft_ink, limit) - 1)]
                closing = _CLOSING_MARKUP.match(draft.masked, offset, home.end)
                offset = closing.end() if closing else offset
            carried.setdefault(home.start, []).append(replace(mark, start=offset, end=offset, link_start=None))
    return carried
