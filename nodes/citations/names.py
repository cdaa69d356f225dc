"""URLs and file names: finding them in text, and telling which source one means."""

import posixpath
import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import NamedTuple
from urllib.parse import unquote

_DOCUMENT_TYPES = "md|markdown|mdx|txt|rst|pdf|docx?|pptx?|xlsx?|odt|rtf|epub|html?|csv|tsv|jsonl?|xml|ya?ml|toml|log"
_URL_CHARACTER = r"""(?![,;]https?://)[^\s<>\[\]()"`|“”‘’。，】\x00-\x1f]"""  # noqa: RUF001
_NAME = re.compile(
    rf"(?P<url>(?:https?|file)://(?:{_URL_CHARACTER}|\((?:{_URL_CHARACTER})*\))+)"
    r"|(?<![\w./\\~@%+-])(?:[a-z]:(?=\\))?[\w./\\~@%+-]*\w\.[a-z][a-z0-9]{0,7}\b(?:#[\w=-]+|:\d+(?:-\d+)?)?(?:/[\w./%-]*)?",
    re.IGNORECASE,
)
_URL = re.compile(r"(https?://[^/?#]*)([^?#]*)([^#]*)", re.IGNORECASE)
_PLACE_IN_FILE = re.compile(r"(\.\w{1,8})(?:#[\w=-]*|:\d+(?:-\d+)?)$")
_DOCUMENT = re.compile(rf"\.(?:{_DOCUMENT_TYPES})$", re.IGNORECASE)
_EXTENSION = re.compile(r"\w\.[a-z][a-z0-9]{0,7}$", re.IGNORECASE)
_SITE = re.compile(r"www\.\S+|[\w.-]+\.(?:com|org|net|edu|gov|io)(?:/\S*)?")
_LINE_OF_FILE = re.compile(r"\.[a-z]\w{0,7}:\d+$", re.IGNORECASE)
_WORD_START = re.compile(r"""(?<![^\s(\["'“*_])\S""")
_ESCAPED = re.compile(r"\\(?=[_*&#~()\[\]])|(?<=&)amp;")
_LONGEST_NAME = 1_000
_LONGEST_SPACED_NAME = 120
_DEEPEST_SHORT_PATH = 8


class Name(NamedTuple):
    start: int
    end: int
    text: str


def is_url(name: str) -> bool:
    return _URL.match(name) is not None


def key_of(name: str) -> str:
    """What two spellings of one source have in common."""
    name = name.strip().replace("\u2019", "'")
    if len(name) < _LONGEST_NAME:  # a run of accents takes quadratic time
        name = unicodedata.normalize("NFC", name)
    if url := _URL.match(name):
        return url[1].lower() + unquote(url[2]).rstrip("/") + unquote(url[3]).rstrip("/").removesuffix("?")
    path = _PLACE_IN_FILE.sub(r"\1", name.removeprefix("file://"))
    return posixpath.normpath(unquote(path).replace("\\", "/"))


def has_extension(name: str) -> bool:
    return _EXTENSION.search(key_of(name)) is not None


def is_locator(name: str) -> bool:
    """Whether this is surely a URL or a file, which `os.path` and `Node.js` are not."""
    key = key_of(name)
    is_file = _DOCUMENT.search(key) or _LINE_OF_FILE.search(name) or ("/" in key and has_extension(name))
    return bool(is_url(name) or is_file)


def is_site(name: str) -> bool:
    """A URL without its scheme. In prose it may be a company's name, so only brackets make it a citation."""
    return _SITE.fullmatch(name) is not None


def names_in(text: str) -> Iterator[Name]:
    """Every URL, and every dotted word that might be a file."""
    for match in _NAME.finditer(text):
        name = match[0].rstrip(".,;:!?*_'")
        yield Name(match.start(), match.start() + len(name), name)


class Catalog:
    """The real sources, by every name that can only mean one of them."""

    def __init__(self, sources: Iterable[str]) -> None:
        self.sources = dict.fromkeys(sources)
        exact = {key_of(source): source for source in self.sources}
        short: dict[str, str | None] = {}
        for key, source in exact.items():
            for alias in _short_forms(key):
                short[alias] = None if alias in short else source
        self._by_key = short | exact
        # Of `Q&A.md` or `river notes.md`, only the end looks like a name.
        self._spaced_endings = {key_of(name.text) for key in self._by_key for name in names_in(key) if name.start}

    def resolve(self, name: str) -> str | None:
        if name in self.sources:
            return name
        return self._by_key.get(key_of(name)) or self._by_key.get(key_of(_ESCAPED.sub("", name)))

    def names_in(self, text: str) -> Iterator[Name]:
        """The real sources that the text names, and whatever else is surely a URL or a file."""
        floor = 0
        for found in names_in(text):
            name = self._with_spaces(text, found, floor)
            if self.resolve(name.text) or is_locator(name.text):
                floor = name.end
                yield name

    def _with_spaces(self, text: str, name: Name, floor: int) -> Name:
        if key_of(name.text) in self._spaced_endings:
            for word in _WORD_START.finditer(text, max(floor, name.start - _LONGEST_SPACED_NAME), name.start):
                if self.resolve(longer := text[word.start() : name.end]):
                    return Name(word.start(), name.end, longer)
        return name


def _short_forms(key: str) -> list[str]:
    if is_url(key):
        return [key.partition("://")[2]]
    parts = key.split("/")
    return ["/".join(parts[-depth:]) for depth in range(1, min(len(parts), _DEEPEST_SHORT_PATH))]
