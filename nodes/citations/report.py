"""A report as sentences, each with its words and its citations."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from supervisor_graphs.nodes.citations.layout import Block, Layout
from supervisor_graphs.nodes.citations.marks import Mark, MarkFinder
from supervisor_graphs.nodes.citations.quotations import folded, quotation_spans

# Citations are overwritten with these, so that offsets hold and no rule takes their dots and digits for prose.
CITATION, NAME = "\x01", "\x02"

_WORD = re.compile(
    r"(?:(?<![\w%)\x01])[-\u2212\u2013](?=[$€£]?\d))|\d+(?:[.,]\d+)*|[^\W\d_](?:[^\W\d_]|[\u0300-\u036f])*|&(?:lt|gt|amp);"
    r"""|[^\w\s.,;:!?'"()\[\]*`|\\\x00-\x1f\u00ab\u00ad\u00bb\u200b-\u2026\u3001\u3002\ufe0f-]"""
)
_QUOTE_MARKER = re.compile(r"(?<=\n)[ \t]*>[> ]*")
_SENTENCE_END = re.compile(
    r"""(?:[.!?](?P<closers>["'\u201d\u2019)*_\x01]*)(?:(?:\s{1,3}\x01+)*)(?=\s)|[。\uff01\uff1f]\x01*|:(?=\n)"""
    r"|\x01(?=[ ]{0,2}\n[A-Z]))"
)
_ABBREVIATION = re.compile(
    r"(?:\b(?:[A-Z]|[A-Za-z]\.[A-Za-z]|Ph\.D|Mrs?|Ms|Dr|Prof|St|Mt|Jr|Sr|vs?|cf|al|[Aa]pprox|ca|Fig|pp?)|\.\.)\Z"
)
_SOMETIMES_FINAL = re.compile(
    r"\b(?:etc|Inc|Ltd|Corp|Co|No|[Vv]ol|est|incl|Jan|Feb|Mar|Apr|Ju[nl]|Aug|Sept?|Oct|Nov|Dec)\Z"
)
_RUNS_ON = re.compile(r"\s+[a-z\d($]")
_TRAILING = " \n\t*_)" + CITATION


@dataclass
class Sentence:
    start: int
    end: int
    block: Block
    words: tuple[str, ...]
    first_word: int
    needs_source: bool
    is_frame: bool  # a heading or a lead-in, which needs no citation but may still state a number
    marks: list[Mark] = field(default_factory=list)


@dataclass
class Report:
    body: str
    masked: str
    sentences: list[Sentence]
    words: list[str]
    word_starts: list[int]
    word_ends: list[int]

    def sentence_at(self, offset: int) -> Sentence:
        return self.sentences[max(0, bisect_right(self.sentences, offset, key=lambda sentence: sentence.start) - 1)]

    def wording(self, sentence: Sentence) -> str:
        """The sentence on one line, without its citations."""
        span = slice(sentence.start, sentence.end)
        text = "".join(
            c if mask != CITATION else mask for c, mask in zip(self.body[span], self.masked[span], strict=True)
        )
        return " ".join(re.sub(rf" ?{CITATION}+(?!\w)|{CITATION}+", "", text).split())


def read_report(layout: Layout, finder: MarkFinder) -> Report:
    body = layout.body
    characters = list(body)
    marks = []
    for block in layout.blocks:
        if block.kind == "code":
            continue
        for marker in _QUOTE_MARKER.finditer(body, block.start, block.end):
            characters[marker.start() : marker.end()] = " " * len(marker[0])
        for mark in finder.find(body[block.start : block.end]):
            mark.start += block.start
            mark.end += block.start
            characters[mark.start : mark.end] = (NAME if mark.is_wording else CITATION) * (mark.end - mark.start)
            if mark.link_start is not None:
                mark.link_start += block.start
                characters[mark.link_start] = CITATION
            marks.append(mark)
    report = Report(body, "".join(characters), [], [], [], [])
    for block in layout.blocks:
        for start, end in pairwise([block.start, *_sentence_ends(report.masked, block), block.end]):
            _add_sentence(report, block, start, end)
    for mark in marks if report.sentences else ():
        report.sentence_at(mark.start).marks.append(mark)
    return report


def _add_sentence(report: Report, block: Block, start: int, end: int) -> None:
    found = list(_WORD.finditer(report.masked, start, end))
    if not found:
        return
    words = tuple(_plain(word[0]) for word in found)
    last = report.masked[start:end].rstrip(_TRAILING)[-1:]
    states = block.kind != "code" and not block.is_open_question and last not in ("?", "\uff1f")
    is_frame = states and (block.kind == "title" or last == ":")
    needs_source = states and not is_frame and any(word[:1].isalnum() for word in words)
    report.sentences.append(Sentence(start, end, block, words, len(report.words), needs_source, is_frame))
    report.words += words
    report.word_starts += [word.start() for word in found]
    report.word_ends += [word.end() for word in found]


def _plain(word: str) -> str:
    return "-" if word in "\u2212\u2013" else folded(word)


def _sentence_ends(masked: str, block: Block) -> Iterator[int]:
    if block.kind != "prose":
        return
    text = masked[block.start : block.end]
    quoted = {offset for start, end in quotation_spans(text) for offset in range(start, end)}
    for stop in _SENTENCE_END.finditer(text):
        if stop.end() in quoted:
            continue
        if stop["closers"] is not None and CITATION not in stop[0]:
            before = max(0, stop.start() - 8)
            might_run_on = stop["closers"] or _SOMETIMES_FINAL.search(text, before, stop.start())
            if _ABBREVIATION.search(text, before, stop.start()) or (might_run_on and _RUNS_ON.match(text, stop.end())):
                continue
        yield block.start + stop.end()
