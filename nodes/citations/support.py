"""Whether the sources bear a claim out."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import TypeVar

from supervisor_graphs.nodes.citations.figures import is_count, numbers_claimed, numbers_stated
from supervisor_graphs.nodes.citations.names import key_of, names_in
from supervisor_graphs.nodes.citations.quotations import Phrase, PhraseFinder, phrases_of, quotation_spans, words_of

T = TypeVar("T")

_FUNCTION_WORD = re.compile(
    r".{1,2}|the|and|but|for|are|was|were|been|being|has|have|had|its|this|that|these|those|with|from|into|than|then"
    r"|they|them|their|there|which|while|when|who|also|can|will|would|does|did|such|each|both|about|however"
)
_INFLECTION = re.compile(r"(?<=\w{3})(?:ing|ed|es|e|s|ly)$")


class Claim:
    """What code can check in a sentence."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.numbers = numbers_claimed(text)
        quotations = (text[start + 1 : end - 1] for start, end in quotation_spans(text))
        self.phrases = {phrase: quotation for quotation in quotations for phrase in phrases_of(quotation)}

    @cached_property
    def stems(self) -> set[str]:
        return _stems(words_of(self.text))


class Evidence:
    """One source's text, indexed once and only as far as the claims need."""

    def __init__(self, text: str, finder: PhraseFinder) -> None:
        self._text, self._finder = text, finder

    @cached_property
    def numbers(self) -> set[str]:
        return set(numbers_stated(self._text))

    @cached_property
    def phrases(self) -> set[Phrase]:
        return self._finder.find(words_of(self._text))

    @cached_property
    def stems(self) -> set[str]:
        return _stems(words_of(self._text))

    @cached_property
    def names(self) -> set[str]:
        return {key_of(name.text) for name in names_in(self._text)}

    def covers(self, claim: Claim) -> bool:
        """Whether a sentence with no citation of its own may lean on this source."""
        return 2 * len(claim.stems & self.stems) > len(claim.stems) and not gaps(claim, [self])


def gaps(claim: Claim, cited: Sequence[Evidence]) -> list[str]:
    """The claim's numbers and quotations that none of the cited sources has."""
    numbers = _missing(claim.numbers, (source.numbers for source in cited))
    quotations = _missing(claim.phrases, (source.phrases for source in cited))
    return [f"the number {number}" for number in numbers] + [f'the quotation "{text}"' for text in quotations]


def unseen(claim: Claim, everything: Evidence) -> list[str]:
    """The numbers of a heading or a lead-in that no source at all has."""
    wanted = {value: spelling for value, spelling in claim.numbers.items() if not is_count(spelling)}
    return [f"the number {spelling}" for value, spelling in wanted.items() if value not in everything.numbers]


def unmentioned(names: Iterable[str], cited: Sequence[Evidence]) -> list[str]:
    """The URLs and files that are not part of a cited source's text."""
    return _missing({key_of(name): name for name in names}, (source.names for source in cited))


def _missing(wanted: Mapping[T, str], sources: Iterable[set[T]]) -> list[str]:
    missing = set(wanted)
    for present in sources if wanted else ():
        missing -= missing & present  # an intersection costs only as much as its smaller side
    return list(dict.fromkeys(spelling for key, spelling in wanted.items() if key in missing))


def _stems(words: Iterable[str]) -> set[str]:
    return {_INFLECTION.sub("", word) for word in set(words) if word.isalpha() and not _FUNCTION_WORD.fullmatch(word)}
