import json

import pytest
from langchain_core.documents import Document
from langchain_core.messages import ToolMessage

from supervisor_graphs.nodes.citations import list_sources, passages_of

A, B = "https://a.test/x", "https://b.test/y"


def texts(tool, args, output):
    return {passage["source"]: passage["text"] for passage in list_sources(passages_of(tool, args, output))}


def message(content, **fields):
    return ToolMessage(content, tool_call_id="1", **fields)


def test_a_document_is_one_source():
    documents = [Document(f"See {B}", metadata={"source": "a.md"}), Document("two", id="d2")]
    for output in (documents, message(f"See {B}", artifact=documents)):
        assert texts("search", {"query": "x"}, output) == {"a.md": f"See {B}", "d2": "two"}
    assert len(texts("search", {}, [Document("one"), Document("two")])) == 2


def test_search_records():
    hits = [{"title": "T", "url": A, "content": f"see {B}", "score": 0.9}, {"href": B, "body": "two"}]
    blocks = [{"type": "text", "text": json.dumps(hits)}]
    for output in (hits, {"query": "q", "results": hits}, json.dumps(hits), message(blocks)):
        assert texts("search", {"query": "q"}, output) == {A: f"T\nsee {B}", B: "two"}


@pytest.mark.parametrize(
    ("tool", "args"),
    [("fetch", {"url": A}), ("get", {"page": A}), ("read_file", {"path": "README"}), ("read", {"name": "my notes.md"})],
)
@pytest.mark.parametrize("output", [f"Error handling is at {B}", json.dumps([{"url": B, "stars": 5}]), {"text": B}])
def test_what_was_read_is_the_source(tool, args, output):
    assert list(texts(tool, args, output)) == list(args.values())


@pytest.mark.parametrize(
    "layout",
    [
        "{url}: {text}\n",
        "{text} (source: {url})\n",
        "Title: T\nURL: {url}\nSnippet: {text}\n",
        "{text}\nSource: {url}\n",
        "1. Title\n{url}\n{text}\n\n",
        "[{url}]\nIntro.\n\n{text}\n\n",
        "snippet: {text}, title: T, link: {url}, ",
        "{url} says {text}. ",
        "- [Title]({url}): {text}\n",
        "Title ({url}): {text}\n",
        "{text}, see {url}. ",
    ],
)
@pytest.mark.parametrize("preamble", ["", "Results for gamma:\n"])
@pytest.mark.parametrize("second", [B, "docs/b.md"])
def test_each_hit_gets_its_own_text(layout, preamble, second):
    output = preamble + layout.format(url=A, text="alpha") + layout.format(url=second, text="beta")
    found = texts("search", {"query": "gamma"}, output)
    words = {source: [word for word in ("alpha", "beta", "gamma") if word in text] for source, text in found.items()}
    assert words == {A: ["alpha"], second: ["beta"]}


def test_a_mention_takes_no_text_from_the_hit():
    found = texts("search", {}, f"Source: my notes.md\nMore is at {B} now. It is 5.")
    assert found["my notes.md"].endswith("It is 5.")
    assert found[B] == f"More is at {B} now."


def test_lines_of_files_are_hits():
    assert list(texts("grep", {"pattern": "x"}, "main.py:3: x = 5\nutil.py:4: x = 6")) == ["main.py:3", "util.py:4"]


def test_an_argument_named_code_need_not_be_a_program():
    assert list(texts("country", {"code": "US"}, f"Source: {A}\nIt has 50 states.")) == [A]


def test_a_search_for_a_name_may_find_it():
    assert list(texts("search", {"query": "a.md"}, "a.md: alpha\nb.md: beta")) == ["a.md", "b.md"]


@pytest.mark.parametrize(
    ("tool", "args", "output"),
    [
        ("search", {"query": A}, f"No results for {A}"),
        ("search", {"query": A}, f"We looked hard for {A} in vain"),
        ("python", {"code": "print('https://a' + '.test/x', 5)"}, f"{A} 5"),
        ("shell", {"command": f"echo {A} is 5"}, f"{A} is 5"),
        ("write_file", {"path": "a.md", "text": "5"}, "Wrote 5"),
        ("fetch", {"url": A}, f"Error: see {B}"),
        ("fetch", {"url": A}, f"Could not fetch {A}"),
        ("fetch", {"url": A}, "404 Not Found"),
        ("fetch", {"url": A}, {"url": A, "error": "timeout"}),
        ("fetch", {"url": A}, message("text", status="error")),
        ("fetch", {"url": A}, ""),
        ("read_file", {"path": "a.md"}, "File 'a.md' not found."),
        ("read_file", {"path": "a.md"}, "FileNotFoundError: a.md"),
        ("search", {"query": "x"}, [{"url": A, "content": "Gone", "status": 404}]),
        ("extract", {"urls": [A]}, {"results": [], "failed_results": [{"url": A, "error": "timeout"}]}),
        ("add", {"a": 1}, 2),
        ("search", {"query": "x"}, "Use os.path or Node.js."),
    ],
)
def test_no_source(tool, args, output):
    assert passages_of(tool, args, output) == []


def test_list_sources_joins_distinct_texts_in_order():
    passages = [{"source": s, "text": t} for s, t in [(B, "1"), (A, "2"), (f"{B}/#top", "3"), (B, "1")]]
    assert list_sources(passages) == [{"source": B, "text": "1\n\n3"}, {"source": A, "text": "2"}]
