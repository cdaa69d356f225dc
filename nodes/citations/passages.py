"""Which sources a tool call returned, and the text of each."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from langchain_core.documents import Document
from langchain_core.messages import ToolMessage

from supervisor_graphs.nodes.citations.hits import split_hits
from supervisor_graphs.nodes.citations.names import has_extension, is_locator, is_url, key_of, names_in
from supervisor_graphs.state.records import Passage

_METADATA_KEYS = ("source", "url", "path", "file_path")
# In a search hit, `source` is often the publisher's name.
_RECORD_KEYS = ("url", "link", "href", "uri", "source", "path", "file_path", "file", "filename")
_NOT_CONTENT = {*_RECORD_KEYS, "query", "score", "position", "rank", "id", "type", "status", "status_code"}
_LOCATION_ARGUMENT = re.compile(r"ur[li]|link|path|file", re.IGNORECASE)
_SEARCH_TOOL = re.compile(r"search|find|grep|query|look_?up|retriev|list", re.IGNORECASE)
_WRITING_TOOL = re.compile(r"(?:^|[_-])(?:write|save|delete|remove|edit|append)(?![a-z])", re.IGNORECASE)
_ERROR = re.compile(
    r"""\W*(?:(?:tool\ |http\ )?[\w.]*(?:error|exception)\ ?(?:[:(\]]|-\ |\d{3}\b|$) | traceback\ \( | errno\ \d
    | (?:an\ )?error\ (?:occurred|while|(?:fetch|read|open|load|retriev|access|execut|search)ing)
    | (?:sorry\W+)?(?:i\ )?(?:could\ ?n.?t|can\ ?n?.?t|unable\ to|failed\ to)
      \ (?:fetch|read|open|find|load|retrieve|access|connect|reach|download|get)
    | no\ (?:\w+\ ){0,3}(?:results?|match(?:es)?|hits)(?:\ (?:for|found|w\w+\ found)|\W*$)
    | no\ such\ (?:file|page|document) | no\ (?:documents?|files?|pages?)\ (?:found|match|named) | nothing\ found
    | (?:http\ )?[45]\d\d\W+(?:not\ found|forbidden|unauthorized|client|server|internal|bad|service|too\ many)
    | http\ [45]\d\d | (?:the\ )?(?:(?:file|page|document|url|request|fetch|connection)\W+)?(?:was\ )?
      (?:not\ found|does\ not\ exist|timed\ out|(?:failed|refused)(?::|\W*$)) | (?:permission|access)\ denied)""",
    re.IGNORECASE | re.VERBOSE,
)


def passages_of(tool_name: str, args: Mapping[str, Any], output: object) -> list[Passage]:
    """The sources of one successful tool call. `output` is the tool's return value, or its `ToolMessage`."""
    call = _Call(tool_name, args)
    if not isinstance(output, ToolMessage):
        return call.passages(output)
    if output.status == "error" or output.artifact == []:
        return []
    return list(call.records(output.artifact)) or call.passages(output.content)


def list_sources(passages: Iterable[Passage]) -> list[Passage]:
    """One entry for each distinct source, in the order first seen, with its distinct texts joined."""
    sources: dict[str, tuple[str, dict[str, None]]] = {}
    for passage in passages:
        _, texts = sources.setdefault(key_of(passage["source"]), (passage["source"], {}))
        texts[passage["text"]] = None
    return [Passage(source=source, text="\n\n".join(texts)) for source, texts in sources.values()]


@dataclass(frozen=True)
class _Call:
    tool: str
    args: Mapping[str, Any]

    def passages(self, output: object) -> list[Passage]:
        text = "\n\n".join(_texts(output))
        parsed = _from_json(text)
        data = output if parsed is None or any(self.records(output)) else parsed
        # What code prints is the model's own work, however it spells a URL.
        if _is_failure(output) or _is_failure(data) or (self._runs_code and not _has_documents(output)):
            return []
        read, records = self._locations_read(), list(self.records(data))
        # Data that was read from one place is that place's content, whatever links it holds.
        if records and (len(read) != 1 or _SEARCH_TOOL.search(self.tool) or _has_documents(output)):
            return records
        if not records and _has_failed_record(data):
            return []
        return self._from_text(text if parsed is None else "\n".join(_texts(parsed, labelled=True)), read)

    @property
    def _runs_code(self) -> bool:
        """A country's or a product's `code` is one word."""
        return re.search(r"[^\w.-]", str(self.args.get("code", ""))) is not None

    def records(self, value: object) -> Iterator[Passage]:
        """Documents, and mappings that name their own source, at any depth."""
        if isinstance(value, Document):
            name = _first(value.metadata, _METADATA_KEYS) or value.id or self._name_for(value.page_content)
            yield Passage(source=name, text=value.page_content)
        elif isinstance(value, list | tuple):
            for item in value:
                yield from self.records(item)
        elif isinstance(value, Mapping) and not _is_failure(value):
            if source := _first(value, _RECORD_KEYS) or _first(value.get("metadata"), _METADATA_KEYS):
                content = {key: item for key, item in value.items() if key not in _NOT_CONTENT}
                if text := "\n".join(_texts(content)):
                    yield Passage(source=source, text=text)
            else:
                yield from self.records(list(value.values()))

    def _name_for(self, text: str) -> str:
        read = self._locations_read()
        return read[0] if len(read) == 1 else f"{self.tool}-{hashlib.sha256(ascii(text).encode()).hexdigest()[:8]}"

    def _from_text(self, text: str, read: list[str]) -> list[Passage]:
        if not text.strip() or _is_error(text) or _WRITING_TOOL.search(self.tool):
            return []
        if len(read) == 1:
            return [] if key_of(text) == key_of(read[0]) else [Passage(source=read[0], text=text)]
        asked = {key_of(name.text) for value in _texts(self.args) for name in names_in(value)}
        may_repeat = bool(read or _SEARCH_TOOL.search(self.tool))
        wanted = set(map(key_of, read))
        return [
            Passage(source=hit.source, text=hit.text)
            for hit in split_hits(text)
            if (key_of(hit.source) not in asked or (may_repeat and hit.has_own_entry))
            and (not wanted or key_of(hit.source) in wanted)
            and not _is_error(hit.text)
        ]

    def _locations_read(self) -> list[str]:
        searches = bool(_SEARCH_TOOL.search(self.tool))
        reads = not searches and "read" in self.tool.lower()
        found = []
        for argument, values in self.args.items():
            is_location = _LOCATION_ARGUMENT.search(argument)
            for value in values if isinstance(values, list | tuple) else [values]:
                if not isinstance(value, str) or not (value := value.strip()) or "\n" in value or "*" in value:
                    continue
                if is_location:
                    is_read = is_url(value) or has_extension(value) or reads
                else:
                    is_read = not searches and is_locator(value) and (reads or " " not in value)
                if is_read:
                    found.append(value)
        return found


def _first(record: object, keys: Iterable[str]) -> str | None:
    values = (record.get(key) for key in keys) if isinstance(record, Mapping) else ()
    names = (str(value).strip() for value in values if value and not isinstance(value, Mapping | list))
    return next(filter(None, names), None)


def _has_documents(output: object) -> bool:
    return any(isinstance(item, Document) for item in (output if isinstance(output, list | tuple) else [output]))


def _texts(value: object, *, labelled: bool = False) -> Iterator[str]:
    """The text in a value: of a content block its text, and of other data every string and number."""
    if isinstance(value, Mapping):
        if value.get("type") in ("text", "image", "image_url", "audio"):
            yield from _texts(value.get("text"))
            return
        for key, item in value.items():
            if labelled:
                yield str(key)
            yield from _texts(item, labelled=labelled)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _texts(item, labelled=labelled)
    elif isinstance(value, Document):
        yield value.page_content
    elif value is not None and value != "":
        yield str(value)


def _from_json(text: str) -> object:
    """A `ToolMessage` holds a tool's dict or list as JSON."""
    try:
        return json.loads(text) if text.startswith(("[", "{")) else None
    except (ValueError, RecursionError):
        return None


def _is_failure(value: object) -> bool:
    if not isinstance(value, Mapping):
        return False
    status = value.get("status_code", value.get("status"))
    return bool(value.get("error")) or status == "error" or (isinstance(status, int) and status >= 400)


def _has_failed_record(value: object) -> bool:
    if isinstance(value, Mapping):
        return bool(_is_failure(value) and _first(value, _RECORD_KEYS)) or _has_failed_record(list(value.values()))
    return isinstance(value, list | tuple) and any(map(_has_failed_record, value))


def _is_error(text: str) -> bool:
    opening = text.lstrip()[:500].partition("\n")[0]
    for name in names_in(opening):
        if is_locator(name.text):
            opening = opening.replace(name.text, "")
    return _ERROR.match(" ".join(opening.split())) is not None
