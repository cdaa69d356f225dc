"""Find the citations in a block of text, in the forms that models write."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from supervisor_graphs.nodes.citations.names import Catalog, has_extension, is_site, is_url

CODE_SPAN = re.compile(r"(?<!`)(?P<ticks>`{1,3})[^`]+(?P=ticks)")
_NESTED = r"(?:[^()\n]|\([^()\n]*\))"
_BRACKETED = re.compile(
    rf"(?P<code>{CODE_SPAN.pattern})"
    rf"|\[(?P<label>[^\[\]]*|\[\d+\])\]\((?P<address>{_NESTED}+)\)"
    rf"|\((?i:sources?|refs?|citations?): *(?P<named>{_NESTED}+)\)"
    r"|(?P<double>\[)?[\[【](?P<inside>[^\[\]【】\n]+)[\]】](?(double)\])"
)
_HOLDS_BRACKETS = re.compile(r"\[((?:[^\[\]\n]*\[[^\[\]\n]*\])+[^\[\]\n]*)\]")
_LINK = re.compile(rf"\[[^\[\]]*\]\(({_NESTED}+)\)")
_LABEL = re.compile(r"^(?:sources?|refs?|see(?: also)?)\b:? *(?=\S)", re.IGNORECASE)
_NUMBERS = re.compile(r"\^?([1-9]\d{0,2})(?: ?[-\u2013] ?(\d{1,3}))?")
_PARTS = re.compile(r"[;,]|\]\[| and ")
_PLAIN_LABEL = re.compile(r"\W*(?:\d{1,3}|source ?\d*|link|ref)?\W*", re.IGNORECASE)
_INDEXED = re.compile(r"(?:[\w.]*\w|\])\Z")
_IDENTIFIER = re.compile(r"[a-z\]]|.*(?:_|[a-z]\.[a-z]).*")
_ENDS_CLAUSE = re.compile(r"[*_]{0,2}(?:[.,;:!?)\[]| *(?:\||\n|\Z))")
_LONGEST_RANGE = 20

# What stands around a citation and belongs to it.
_SOURCE_LABEL = re.compile(
    r"(?:[-\u2013\u2014] )?(?:[*_]{1,2}|\b)(?:Sources?|(?<!\w )sources?)[*_]{0,2}:[*_]{0,2}\s?\Z"
)
_OPEN_PARENTHESIS = re.compile(r"\((?:(?:see(?: also)?|from|per|via) )?\Z", re.IGNORECASE)
_CLOSE_PARENTHESIS = re.compile(r"(?:,? (?:pp?\.|pages?|lines?|section) ?[\d.-]{1,12})?\)")
_BETWEEN = re.compile(r" ?[,;]? ?")
_AFTER_SENTENCE = re.compile(r"""(?:\A|[.!?]["”*_)]{0,3}\s{1,3})\Z""")
_NEW_SENTENCE = re.compile(r"\.?[*_]{0,2}(?:[ \t]*(?:\n|\Z)|\s+[^a-z\s])")


@dataclass
class Mark:
    """One citation, or several side by side."""

    start: int
    end: int
    sources: list[str]
    unknown: list[str]
    is_explicit: bool  # a bare name or a link may be just something that a source mentions
    is_wording: bool = False  # a name that the sentence needs, as in "notes.md says"
    link_start: int | None = None  # the bracket that opens a link whose text is wording


@dataclass
class MarkFinder:
    catalog: Catalog
    references: Mapping[str, str]
    # The draft's brackets that are wording. Given those, any other in the citation agent's reply is a citation.
    draft_literals: set[str] | None = None
    drop_new_link_texts: bool = False
    literals: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        # Only the citation agent was shown the sources by number. With no reference list, a draft's [1] is invented.
        self._numbered = {label: self._entry(text) for label, text in self.references.items()} or {
            str(number): f"[{number}]" if self.draft_literals is None else source
            for number, source in enumerate(self.catalog.sources, 1)
        }

    def find(self, text: str) -> list[Mark]:
        marks: list[Mark] = []
        for mark in self._each(text):
            last = marks[-1] if marks else None
            if last and last.link_start is None and self._continues(text, last, mark):
                last.end = mark.end
                last.sources += mark.sources
                last.unknown += mark.unknown
            else:
                marks.append(mark)
        floor = 0
        for mark in marks:
            if mark.link_start is None:
                _widen(text, mark, floor)
            floor = mark.end
        return marks

    @staticmethod
    def _continues(text: str, last: Mark, mark: Mark) -> bool:
        alike = (last.is_explicit, last.is_wording, None) == (mark.is_explicit, mark.is_wording, mark.link_start)
        return alike and _BETWEEN.fullmatch(text, last.end, mark.start) is not None

    def _each(self, text: str) -> Iterator[Mark]:
        done = 0
        for match in _HOLDS_BRACKETS.finditer(text):
            if self.catalog.resolve(match[1]):  # as in [pages/[id].md]
                yield from self._between(text, done, match.start())
                yield self._mark(*match.span(), [match[1]])
                done = match.end()
        yield from self._between(text, done, len(text))

    def _between(self, text: str, done: int, end: int) -> Iterator[Mark]:
        for match in _BRACKETED.finditer(text, done, end):
            if match["code"]:
                mark = self._code(match)
            else:
                mark = self._bracketed(text, match, follows_mark=done == match.start())
            if mark or match["code"]:
                yield from self._bare(text, done, match.start())
                done = match.end()
            if mark:
                yield mark
        yield from self._bare(text, done, end)

    def _code(self, match: re.Match[str]) -> Mark | None:
        """A real source's name in backticks cites it. Any other is just code."""
        name = match[0].strip("`")
        if not ((is_url(name) or has_extension(name)) and self.catalog.resolve(name)):
            return None
        mark = self._mark(*match.span(), [name], explicit=False)
        mark.is_wording = True
        return mark

    def _bare(self, text: str, start: int, end: int) -> Iterator[Mark]:
        for name in self.catalog.names_in(text[start:end]):
            left, right = start + name.start, start + name.end
            angled = int(text[left - 1 : left] == "<" and text[right : right + 1] == ">")
            mark = self._mark(left - angled, right + angled, [name.text], explicit=False)
            mark.is_wording = True
            yield mark

    def _bracketed(self, text: str, match: re.Match[str], *, follows_mark: bool) -> Mark | None:
        if match["address"]:
            return self._link(text, match)
        if match["named"]:
            return self._mark(*match.span(), self._targets(match["named"]) or [match["named"]])
        inside = match["inside"].strip()
        indexed = None if follows_mark else _INDEXED.search(text[max(0, match.start() - 40) : match.start()])
        literal = f"{indexed[0] if indexed else ''}[{inside}]"
        targets = self._targets(inside)
        if self.draft_literals is not None:
            is_citation = literal not in self.draft_literals and inside not in ("", "sic", "...", "…")
        elif indexed and inside.isdigit():
            reads_as_one = _ENDS_CLAUSE.match(text, match.end()) and not _IDENTIFIER.fullmatch(indexed[0])
            is_citation = bool(targets and (reads_as_one or inside in self.references))
        else:
            # [10, 20, 30] is a list of numbers, where there are no such sources.
            is_list = len(targets) > 1 and all(t.startswith("[") and t[1:-1] not in self._numbered for t in targets)
            is_citation = bool(targets) and not is_list
        if is_citation:
            return self._mark(*match.span(), targets or [inside])
        self.literals.add(literal)
        return None

    def _link(self, text: str, match: re.Match[str]) -> Mark | None:
        label, address = match["label"], _address(match["address"])
        if address.startswith("#") or not (self.catalog.resolve(address) or any(self.catalog.names_in(address))):
            return None
        mark = self._mark(*match.span(), [address], explicit=False)
        before = max(0, match.start() - 20)
        stands_apart = (
            (_OPEN_PARENTHESIS.search(text, before, mark.start) and text.startswith(")", mark.end))
            or _SOURCE_LABEL.search(text, before, mark.start)
            or (mark.start and _stands_after_sentence(text, mark))
        )
        is_new = self.drop_new_link_texts and label not in (self.draft_literals or ())
        if stands_apart or is_new or _PLAIN_LABEL.fullmatch(label[:40]) or self.catalog.resolve(label) or is_url(label):
            mark.is_explicit = True
        else:
            self.literals.add(label)
            mark.link_start, mark.start = mark.start, match.end("label")
        return mark

    def _targets(self, inside: str) -> list[str]:
        """The names that a bracket cites. A number that stands for nothing comes back as `[7]`."""
        inside = _LINK.sub(lambda link: _address(link[1]), inside).strip(" `<>\"'*")
        if not inside.isdigit() and self.catalog.resolve(inside):
            return [inside]
        if inside.removeprefix("^") in self.references:
            return [self._numbered[inside.removeprefix("^")]]
        names = list(self.catalog.names_in(inside))
        bounds = [0, *(edge for name in names for edge in name[:2]), len(inside)]
        targets = []
        for index, (start, end) in enumerate(zip(bounds[::2], bounds[1::2], strict=True)):
            for part in _PARTS.split(inside[start:end]):
                part = _LABEL.sub("", part.strip(" []`"))
                if numbers := _NUMBERS.fullmatch(part):
                    first, last = int(numbers[1]), int(numbers[2] or numbers[1])
                    span = range(first, last + 1) if 0 <= last - first < _LONGEST_RANGE else [part]
                    targets += [self._numbered.get(str(number), f"[{number}]") for number in span]
                elif part and (self.catalog.resolve(part) or is_site(part)):
                    targets.append(part)
                elif part[:1].isdigit() and not names:
                    return []  # [0, 1] and [1, 2.5] are not citations
            targets += [name.text for name in names[index : index + 1]]
        return targets

    def _entry(self, text: str) -> str:
        """The one name that an entry of a reference list stands for."""
        link = _LINK.search(text)
        text = _address(link[1]) if link else text.strip(" `<>*")
        names = [text] if self.catalog.resolve(text) else [name.text for name in self.catalog.names_in(text)]
        name = next(filter(is_url, names), names[0] if names else text)
        return self.catalog.resolve(name) or name[:200]

    def _mark(self, start: int, end: int, names: list[str], *, explicit: bool = True) -> Mark:
        found = {name: self.catalog.resolve(name) for name in dict.fromkeys(names)}
        unknown = [name for name, source in found.items() if source is None]
        return Mark(start, end, [source for source in found.values() if source], unknown, explicit)


def _address(destination: str) -> str:
    return destination.partition(' "')[0].strip(" <>")


def _stands_after_sentence(text: str, mark: Mark) -> bool:
    return bool(
        _AFTER_SENTENCE.search(text, max(0, mark.start - 8), mark.start) and _NEW_SENTENCE.match(text, mark.end)
    )


def _widen(text: str, mark: Mark, floor: int) -> None:
    """Take in the "Source:", the parentheses and the full stop that are there only for the citation."""
    floor = max(floor, mark.start - 20)
    if label := _SOURCE_LABEL.search(text, floor, mark.start):
        mark.start, mark.is_explicit, mark.is_wording = label.start(), True, False
        if label[0].count("*") % 2 and text.startswith("*", mark.end):
            mark.end += 1
    opening, closing = _OPEN_PARENTHESIS.search(text, floor, mark.start), _CLOSE_PARENTHESIS.match(text, mark.end)
    if opening and closing:
        mark.start, mark.end, mark.is_wording = opening.start(), closing.end(), False
    if _stands_after_sentence(text, mark):
        mark.is_wording = False
        mark.end += text.startswith(".", mark.end)
