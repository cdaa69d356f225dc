"""Part a Markdown report into its body, its reference list and its "Unsupported claims"."""

import re
from dataclasses import dataclass, field
from typing import Literal

from supervisor_graphs.nodes.citations.names import Catalog

Kind = Literal["prose", "row", "title", "code"]

_WRAPPED = re.compile(r"(`{3,}|~{3,})(?:markdown|md|text)?[ \t]*\n(.*)\n\1|<report>(.*)</report>", re.DOTALL)
_FENCE = re.compile(r"[ \t>]*(`{3,}(?=[^`]*$)|~{3,})")
_PREFIX = re.compile(
    r"[ \t>]*(?:(?P<heading>#{1,6} +(?:\d{1,2}[.)] |\d{1,2}\.[\d.]{1,6} (?=[A-Z]))?)"
    r"|(?P<item>[-*+•]|\d{1,3}[.)]) +(?:\[[ xX]\] )?)?"
)
_BOLD_LINE = re.compile(r"(\*\*|__)[^*_]*[^*_.!]\1:?")
_RULE = re.compile(r"[-=*_|:][-=*_|: \t]{2,}")
_SECTION = re.compile(
    r"[*_]{0,2}(?:(?P<references>sources?(?: cited| used)?|references?|citations|bibliography|works cited|footnotes)"
    r"|(?P<unsupported>unsupported claims?)|(?P<open>(?:remaining |open |unanswered |unresolved ){1,2}questions?"
    r"(?: and \w+)?))[*_]{0,2}(?::[*_]{0,2} *(?P<rest>.*))?",
    re.IGNORECASE,
)
_ENTRY = re.compile(
    r"\s*(?:[-*+•] +)?(?:\[\^?(?P<label>\d{1,4}|[\w -]{1,40}(?=\]:))\](?!\():?|(?P<ordinal>\d{1,4})[.)] )?"
)
_CITED_SENTENCE = re.compile(r"\w (?:\[[^\[\]]+\]\.?|\([^()\s.]+\.[^()\s]+\)\.)$")
_NOTHING = re.compile(
    r"""[\W_]*(?:$ | n/a[\W_]*$ | (?:there\ (?:are|were)\ )?
        (?:none(?:[\W_]*$|[.:,;]|\ found|\ identified|\ noted|\ \W) | no\ (?:unsupported|claims))
        | (?:all\ claims|every\ claim).*\bsupported)""",
    re.IGNORECASE | re.VERBOSE,
)
_ALL_CLEAR = re.compile(
    r"[\W_]*(?:(?:there (?:are|were) )?no unsupported claims(?: were)?(?: found)?|unsupported claims \(none\))[\W_]*",
    re.IGNORECASE,
)


@dataclass
class Block:
    """A paragraph, list item, table row, heading or piece of code, as a span of the body without its marker."""

    start: int
    end: int
    kind: Kind
    paragraph: int
    is_open_question: bool


@dataclass
class Layout:
    body: str = ""
    blocks: list[Block] = field(default_factory=list)
    references: dict[str, str] = field(default_factory=dict)
    listed: list[str] = field(default_factory=list)


def read_layout(text: str, catalog: Catalog) -> Layout:
    text = text.replace("\r\n", "\n").strip()
    report, _, last_line = text.rpartition("\n")
    if report and _ALL_CLEAR.fullmatch(last_line):
        text = report.rstrip()
    wrapped = _WRAPPED.fullmatch(text)
    # A report that opens and closes with two blocks of code is not wrapped.
    if wrapped and not (text.startswith(f"{wrapped[1]}\n") and _first_fence(wrapped[2]) == wrapped[1]):
        text = (wrapped[2] or wrapped[3] or "").strip()
    layout = _Reader(text.split("\n"), catalog).read()
    # References with nothing that refers to them are the report itself.
    return layout if layout.blocks or layout.listed else Layout(text, [Block(0, len(text), "prose", 0, False)])


def _first_fence(text: str) -> str | None:
    return next((line.strip() for line in text.split("\n") if _FENCE.match(line)), None)


class _Reader:
    def __init__(self, lines: list[str], catalog: Catalog) -> None:
        self.lines, self.catalog = lines, catalog
        self.layout = Layout()
        self.kept: list[str] = []
        self.size = self.paragraph = self.index = 0
        self.in_open_questions = self.questions_are_inline = self.in_table = False

    def read(self) -> Layout:
        while self.index < len(self.lines):
            line = self.lines[self.index]
            self.index += 1
            section = _SECTION.fullmatch(line[_prefix(line).end() :].strip())
            if fence := _FENCE.match(line):
                self._code(line, fence[1])
            elif section and section["unsupported"]:
                self._unsupported(section["rest"] or "")
            elif section and section["references"] and not section["rest"] and self._reference_list():
                continue
            elif self._is_definition(line):
                self._define(line)
            else:
                self._body_line(line, section)
        self.layout.body = "\n".join(self.kept)
        return self.layout

    def _keep(self, line: str, kind: Kind | None = None, skip: int = 0) -> None:
        if kind:
            block = Block(self.size + skip, self.size + len(line), kind, self.paragraph, self.in_open_questions)
            self.layout.blocks.append(block)
        self.kept.append(line)
        self.size += len(line) + 1

    def _code(self, opening: str, fence: str) -> None:
        self._keep(opening)
        while self.index < len(self.lines):
            line = self.lines[self.index]
            self.index += 1
            bare = line.strip(" \t>")
            if bare.startswith(fence) and not bare.strip(fence[0]):
                self._keep(line)
                return
            self._keep(line, "code")
        self._keep(fence)  # or the lists that follow would be shown as code

    def _body_line(self, line: str, section: re.Match[str] | None) -> None:
        prefix = _prefix(line)
        content = line[prefix.end() :].strip()
        last = self.layout.blocks[-1] if self.layout.blocks else None
        following = self.lines[self.index].strip() if self.index < len(self.lines) else ""
        underlined = _RULE.fullmatch(following) is not None
        opens_questions = bool(section and section["open"])
        if not content or _RULE.fullmatch(line.strip()):
            self.in_table = "|" in content
            # A list stays in the paragraph of its lead-in.
            if not content and not (self.kept and ":" in self.kept[-1].rstrip()[-3:]):
                self.paragraph += 1
            self._keep(line)
        elif underlined and "|" in following:
            self._keep(line, "title", prefix.end())
        elif _is_heading(line) or opens_questions or (underlined and not prefix[0] and content[-1] not in ".])"):
            self.in_open_questions, self.questions_are_inline = opens_questions, bool(section and section["rest"])
            self.paragraph += 1
            self._keep(line, "title", prefix.end())
        elif self.in_table and "|" in content:
            self._keep(line, "row", prefix.end())
        elif last and last.kind == "prose" and last.end == self.size - 1 and not prefix["item"]:
            last.end += len(line) + 1
            self._keep(line)
        else:
            # Prose after the list of open questions is the report going on.
            if last and not prefix["item"] and not content.endswith("?"):
                after_list = last.kind != "title" and _prefix(self._last_text())["item"]
                self.in_open_questions &= not (after_list or (self.questions_are_inline and not self.kept[-1].strip()))
            self._keep(line, "prose", prefix.end())

    def _last_text(self) -> str:
        return next(line for line in reversed(self.kept) if line.strip())

    def _unsupported(self, first: str) -> None:
        entries = [[first]]
        while self.index < len(self.lines):
            line = self.lines[self.index]
            prefix = _prefix(line)
            if _is_heading(line) or _SECTION.fullmatch(line.strip()) or self._is_definition(line):
                break
            if prefix["item"] or not line.startswith((" ", "\t")):
                entries.append([])
            entries[-1].append(line[prefix.end() :].strip())
            self.index += 1
        claims = (" ".join(entry).strip() for entry in entries)
        self.layout.listed += [claim for claim in claims if not _NOTHING.match(claim) and not claim.endswith(":")]

    def _reference_list(self) -> bool:
        """Take the entries under a heading such as "Sources", unless it heads a part of the report."""
        end = self.index
        while end < len(self.lines) and self._may_be_entry(*self.lines[end : end + 2]):
            end += 1
        entries = self.lines[self.index : end]
        if not any(self._names_source(line) or _entry(line)["label"] for line in entries):
            return False
        for line in entries:
            self._define(line)
        self.index = end
        return True

    def _may_be_entry(self, line: str, following: str = "") -> bool:
        entry = _entry(line)
        if _SECTION.fullmatch(line[_prefix(line).end() :].strip()):
            return False
        if entry["label"] or not line.strip() or _RULE.fullmatch(line.strip()):
            return True
        if entry[0].strip():
            is_named = self._names_source(line) or (following.startswith(" ") and self._names_source(following))
            return bool(entry["ordinal"] or is_named) and not _CITED_SENTENCE.search(line)
        return self._names_source(line) and (line.startswith(("[", "<", " ", "http")) or len(line.split()) == 1)

    def _is_definition(self, line: str) -> bool:
        """A line such as `[1] URL` or `[^1]: text`, which needs no heading."""
        entry = _entry(line)
        if not entry["label"]:
            return False
        rest = line[entry.end() :].strip(" <>.")
        ends = [name for name in self.catalog.names_in(rest) if name.end >= len(rest) - 1 or name.start == 0]
        return bool(ends or self.catalog.resolve(rest) or ("[^" in entry[0] and entry[0].endswith(":")))

    def _names_source(self, line: str) -> bool:
        return bool(any(self.catalog.names_in(line)) or self.catalog.resolve(line[_entry(line).end() :]))

    def _define(self, line: str) -> None:
        entry = _entry(line)
        references = self.layout.references
        if label := entry["label"] or entry["ordinal"]:
            text = line[entry.end() :].strip()
            # Findings set side by side may each have a [1], and then it stands for nothing.
            references[label] = text if references.get(label, text) == text else f"[{label}]"
        elif line.startswith(" ") and references and self._names_source(line):
            references[next(reversed(references))] = line.strip()  # the URL stands under its title


def _prefix(line: str) -> re.Match[str]:
    match = _PREFIX.match(line)
    assert match
    return match


def _entry(line: str) -> re.Match[str]:
    match = _ENTRY.match(line)
    assert match
    return match


def _is_heading(line: str) -> bool:
    return bool(_prefix(line)["heading"] or _BOLD_LINE.fullmatch(line.strip()))
