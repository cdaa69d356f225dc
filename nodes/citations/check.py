"""Decide which claims of a report its sources support."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import groupby
from typing import TypedDict

from supervisor_graphs.nodes.citations.layout import Layout, read_layout
from supervisor_graphs.nodes.citations.marks import Mark, MarkFinder
from supervisor_graphs.nodes.citations.names import Catalog
from supervisor_graphs.nodes.citations.passages import list_sources
from supervisor_graphs.nodes.citations.publish import number_citations, with_lists
from supervisor_graphs.nodes.citations.quotations import Phrase, PhraseFinder
from supervisor_graphs.nodes.citations.report import Report, Sentence, read_report
from supervisor_graphs.nodes.citations.support import Claim, Evidence, gaps, unmentioned, unseen
from supervisor_graphs.nodes.citations.wording import align, carry_over
from supervisor_graphs.state.records import Passage

_LISTED = "the report lists it as unsupported"
_MOST_SOURCES_TO_LEAN_ON = 20


class NumberedSource(TypedDict):
    source: str
    number: int | None


class UnsupportedClaim(TypedDict):
    claim: str
    reason: str


@dataclass(frozen=True)
class CheckedReport:
    text: str
    """The draft's wording with numbered citations, then "Sources" and "Unsupported claims" where there are any."""
    sources: list[NumberedSource]
    """Every real source, the cited ones first. The others have no number."""
    unsupported: list[UnsupportedClaim]
    changed: bool
    """Whether the citation agent changed, added or cut wording, so that its citations were not used."""


def check_report(draft: str, cited: str | None, passages: Iterable[Passage]) -> CheckedReport:
    """Check the citation agent's reply, `cited`, or the draft's own citations if that is `None` or reworded."""
    texts = {passage["source"]: passage["text"] for passage in list_sources(passages)}
    catalog = Catalog(texts)
    layout = read_layout(draft, catalog)
    finder = MarkFinder(catalog, layout.references)
    report = read_report(layout, finder)
    listed, others = _match_listed(report, layout.listed, finder)
    changed = False
    if cited is not None:
        reply = read_layout(cited, catalog)
        also_listed, also_others = _match_listed(report, reply.listed, finder)
        listed |= also_listed
        changed = not _adopt_citations(report, reply, finder, listed)
        others += [] if changed else also_others

    reasons, marks = _judge(report, texts, listed)
    unsupported = list((reasons | {claim: _LISTED for claim in others if claim not in reasons}).items())
    body, numbers = number_citations(report.body, marks)
    return CheckedReport(
        text=with_lists(body, numbers, unsupported),
        sources=[NumberedSource(source=name, number=numbers.get(name)) for name in dict.fromkeys([*numbers, *texts])],
        unsupported=[UnsupportedClaim(claim=claim, reason=reason) for claim, reason in unsupported],
        changed=changed,
    )


def _match_listed(report: Report, entries: list[str], finder: MarkFinder) -> tuple[set[Phrase], list[str]]:
    """The draft's sentences that an "Unsupported claims" list holds, and the entries that hold none."""
    if not entries:
        return set(), []
    sentences = {sentence.words for sentence in report.sentences}
    claims = PhraseFinder(sentence.words for sentence in report.sentences if sentence.needs_source)
    listed: set[Phrase] = set()
    others = []
    for entry in entries:
        read = read_report(read_layout(entry, finder.catalog), finder)
        # An entry often has a remark of the agent's around the claim.
        found = {sentence.words for sentence in read.sentences} & sentences or claims.find(read.words)
        listed |= found
        if not found:
            others.append(entry)
    return listed, others


def _adopt_citations(report: Report, layout: Layout, draft_finder: MarkFinder, listed: set[Phrase]) -> bool:
    """Put the reply's citations in place of the draft's, if the wording is the same."""
    references = layout.references or draft_finder.references
    # A link's text may be the draft's own words, or a title that the agent added.
    for drop_new_link_texts in (False, True):
        finder = MarkFinder(draft_finder.catalog, references, draft_finder.literals, drop_new_link_texts)
        reply = read_report(layout, finder)
        if (places := align(report, reply, listed)) is not None:
            break
    else:
        return False
    carried = carry_over(report, reply, places)
    for sentence in report.sentences:
        if added := carried.get(sentence.start):
            own = [replace(m, sources=[], unknown=[]) if _is_replaceable(m) else m for m in sentence.marks]
            named = {source for mark in own for source in mark.sources}
            sentence.marks = own + [m for m in added if not (m.is_wording and not m.unknown and named >= {*m.sources})]
    return True


def _is_replaceable(mark: Mark) -> bool:
    return mark.is_explicit or not (mark.is_wording or mark.unknown)


def _judge(report: Report, texts: Mapping[str, str], listed: set[Phrase]) -> tuple[dict[str, str], list[Mark]]:
    """Why each unsupported claim is so, and the marks to be numbered or taken out."""
    claims = {sentence.start: Claim(report.masked[sentence.start : sentence.end]) for sentence in report.sentences}
    phrases = PhraseFinder(phrase for claim in claims.values() for phrase in claim.phrases)
    evidence = {source: Evidence(text, phrases) for source, text in texts.items()}
    everything = Evidence("\n.\n".join(texts.values()), phrases)
    reasons: dict[str, str] = {}
    marks: list[Mark] = []
    for _, group in groupby(report.sentences, lambda sentence: sentence.block.paragraph):
        paragraph = list(group)
        nearby = [evidence[source] for source in _cited_in(paragraph)[:_MOST_SOURCES_TO_LEAN_ON]]
        for sentence in paragraph:
            claim = claims[sentence.start]
            cited = [evidence[source] for source in _cited_in([sentence])]
            if not cited and sentence.needs_source:
                cited = [source for source in nearby if source.covers(claim)]
            invented = _invented(sentence, cited)
            is_listed = sentence.words in listed and not sentence.block.is_open_question
            faults = list(_faults(sentence, claim, cited, invented, is_listed))
            if sentence.is_frame and not cited and (missing := unseen(claim, everything)):
                faults.append(f"no source has {' or '.join(missing)}")
            if faults:
                reasons.setdefault(report.wording(sentence), "; ".join(faults))
            # A URL that is only the content of a source stays as it was written.
            marks += [m for m in sentence.marks if m.sources or not m.unknown or invented.keys() & m.unknown]
    return reasons, marks


def _cited_in(sentences: Iterable[Sentence]) -> list[str]:
    return list(dict.fromkeys(source for sentence in sentences for mark in sentence.marks for source in mark.sources))


def _invented(sentence: Sentence, cited: list[Evidence]) -> dict[str, None]:
    explicit = [name for mark in sentence.marks if mark.is_explicit for name in mark.unknown]
    bare = [name for mark in sentence.marks for name in mark.unknown if sentence.needs_source or not mark.is_wording]
    return dict.fromkeys([*explicit, *unmentioned(bare, cited)])


def _faults(
    sentence: Sentence, claim: Claim, cited: list[Evidence], invented: Iterable[str], is_listed: bool
) -> Iterator[str]:
    if invented:
        yield f"it cites {', '.join(invented)}, which no tool returned"
    elif is_listed:
        yield _LISTED
    elif sentence.needs_source and not cited:
        yield "it has no citation"
    if cited and (missing := gaps(claim, cited)):
        yield f"no source that it cites has {' or '.join(missing)}"
