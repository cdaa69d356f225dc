"""Numbers by value, so that 1,200 is 1200 and 12 is not in 120."""

import re
from collections.abc import Iterator
from itertools import count


def _counting(words: str, start: int, step: int = 1) -> dict[str, int]:
    return dict(zip(words.split(), count(start, step), strict=False))


_UNITS = _counting("one two three four five six seven eight nine", 1)
_TEENS = _counting("ten eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen nineteen", 10)
_TENS = _counting("twenty thirty forty fifty sixty seventy eighty ninety", 20, 10)
_ORDINALS = _counting("first second third fourth fifth sixth seventh eighth ninth tenth", 1)
_SPELLED = _UNITS | _TEENS | _TENS | _ORDINALS | {"zero": 0}
_SCALES = {"hundred": 2, "thousand": 3, "million": 6, "billion": 9, "trillion": 12}
_EXPONENTS = _SCALES | {"k": 3, "m": 6, "mn": 6, "b": 9, "bn": 9, "tn": 12}
_SCALE = "|".join(_SCALES)
_NUMBER = re.compile(
    r"(?:(?P<sign>(?<![\w%)\x01.-])[-\u2212])?(?P<currency>[$€£])?"
    r"(?P<digits>\d+(?:\.\d+){2,}|(?:[1-9]\d{0,2}(?:[,_\u00a0\u2009\u202f]\d{3})+(?!\d)|\d+)(?:\.\d+)?|(?<![\w.])\.\d+)"
    r"(?P<suffix>(?:[kKMB]| ?[mbt]n|(?(currency)[mb]|(?!)))\b)?"
    rf"|\b(?i:(?P<word>{'|'.join(_SPELLED)}|a(?= (?:{_SCALE})))"
    rf"(?:(?<=ty)[- ](?P<unit>{'|'.join(_UNITS)}))?)\b)"
    rf"(?P<scales>(?i:[\s*_-]{{1,8}}(?:{_SCALE})\b){{0,2}})",
)
_PAGE = re.compile(r"\b(?:pages?|pp?\.) ?\d+(?:[-\u2013]\d+| of \d+)?(?=\))", re.IGNORECASE)
_LARGEST_COUNTING_WORD = 10


def numbers_claimed(text: str) -> dict[str, str]:
    """Each value with its spelling. Small numbers in words are left out: "the two agree" is the writer's own count."""
    return {
        _value(number, signed=True, scaled=True): " ".join(number[0].split())
        for number in _NUMBER.finditer(_PAGE.sub("", text))  # "(page 1 of 3)" is a place in the source
        if number["digits"] or number["scales"] or int(_digits(number)) > _LARGEST_COUNTING_WORD
    }


def is_count(spelling: str) -> bool:
    """Whether a heading may use this to count its own points, as in "3 reasons"."""
    return len(spelling) < 3 and spelling.isdecimal() and int(spelling) <= _LARGEST_COUNTING_WORD


def numbers_stated(text: str) -> Iterator[str]:
    """Every value that a source bears out: "-5" also gives 5, as in "fell by 5"."""
    for number in _NUMBER.finditer(text.replace("\u2013", "-")):  # typesetters use the dash as a minus
        yield _value(number, signed=True, scaled=True)
        if number["sign"] or number["suffix"] or number["scales"]:
            yield _value(number, signed=False, scaled=True)
            yield _value(number, signed=False, scaled=False)


def _digits(number: re.Match[str]) -> str:
    words = filter(None, number.group("word", "unit"))
    return number["digits"] or str(sum(_SPELLED.get(word.casefold(), 1) for word in words))  # "a million" is one


def _value(number: re.Match[str], *, signed: bool, scaled: bool) -> str:
    """Significant digits and an exponent, as text: exact at any length."""
    whole, _, fraction = re.sub(r"[^\d.]", "", _digits(number)).partition(".")
    if "." in fraction:
        return f"{whole}.{fraction}"  # a version or an address
    scales = re.findall(r"[a-z]+", f"{number['suffix'] or ''} {number['scales']}".casefold()) if scaled else []
    digits = (whole + fraction).lstrip("0")
    significant = digits.rstrip("0")
    exponent = sum(_EXPONENTS.get(scale, 0) for scale in scales) - len(fraction) + len(digits) - len(significant)
    return f"{'-' if signed and number['sign'] else ''}{significant}e{exponent}" if significant else "0"
