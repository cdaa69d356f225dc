"""The manual's examples run, its links lead somewhere, and its tables agree with the code."""

import json
import re
import shlex
import shutil
import socket
import sys
from itertools import takewhile
from pathlib import Path
from types import ModuleType
from typing import get_args
from urllib.parse import unquote, urlsplit

import pytest
from langchain_core.messages import convert_to_messages
from markdown_it import MarkdownIt
from typer.testing import CliRunner

import supervisor_graphs
from supervisor_graphs.cli.app import app
from supervisor_graphs.demo import DOCUMENTS
from supervisor_graphs.demo.script import demo_model
from supervisor_graphs.prompts import VARIABLES, default_prompt
from supervisor_graphs.state.records import StopReason
from support.provider import KEY, Fails, Says, call

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MISSING_EXTRA = re.compile(r"needs? the `\w+` extra")
COMMAND = re.compile(r"(?:^|&& )(?:\w+=\S+ )*(?:uv run )?supervise (.*)", re.MULTILINE)


def parse(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text(encoding="utf-8"))


def blocks(page, *languages):
    return [token for token in parse(page) if token.type == "fence" and token.info in languages]


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.stem)


@pytest.fixture
def readers_files(tmp_path, monkeypatch):
    """A working directory with what the examples expect a reader to bring: documents, and a release's records."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(DOCUMENTS, "docs")
    [sources] = blocks(ROOT / "docs/release-policy.md", "json")
    Path("sources.json").write_text(sources.content)
    facts = json.loads(sources.content)
    for run, folder, outcome in (("first_run", "reports/first", "<failure/>"), ("rerun", "reports/rerun", "")):
        facts[run] = {key: facts[run][key] for key in ("revision", "ran_at", "critical_defects")}
        Path(folder).mkdir(parents=True)
        Path(folder, "junit.xml").write_text(f'<testsuite><testcase name="adds">{outcome}</testcase></testsuite>')
    Path("facts.json").write_text(json.dumps(facts))


@pytest.fixture
def endpoint(provider, monkeypatch):
    """Any model's name reaches the demos' scripted model, and an example can connect to nothing else."""
    model, problems, connect = demo_model(), [], socket.socket.connect

    def reply(request):
        try:
            said = model.invoke(convert_to_messages(request["messages"]))
        except Exception as error:
            problems.append(f"The demos' scripted model cannot play this example: {error!r}")
            return Fails(401)
        return Says(said.text, [call(it["name"], json.dumps(it["args"]), it["id"]) for it in said.tool_calls])

    def connect_to_provider(self, address):
        if address != provider.server_address and sys.platform != "win32":  # There, an event loop connects to itself.
            problems.append(f"An example connects to {address}.")
            raise ConnectionRefusedError
        connect(self, address)

    provider.script = reply
    monkeypatch.setattr(socket.socket, "connect", connect_to_provider)
    for name, value in {"OPENAI_BASE_URL": provider.url, "OPENAI_API_KEY": KEY, "OPENAI_MODEL": "scripted"}.items():
        monkeypatch.setenv(name, value)
    yield provider.url
    # A graph turns both kinds of problem into a status, which an example may only print.
    assert not problems


def run_python(block, page, module):
    if named := re.match(r"# (\w+\.py)\b", block.content):
        Path(named[1]).write_text(block.content)
    try:
        # Padded, so that a traceback shows the page's own lines.
        exec(compile("\n" * (block.map[0] + 1) + block.content, page, "exec"), vars(module))
    except ImportError as error:
        if error.name == "fastmcp" or MISSING_EXTRA.search(str(error)):
            pytest.skip(f"The rest of {page.name} needs an extra: {error}")
        raise


def run_commands(block, url):
    for line in COMMAND.findall(block.content.replace("\\\n", " ")):
        words = shlex.split(re.sub(r"(?<=--base-url )\S+", url, line), comments=True)
        arguments = list(takewhile(lambda word: word not in ("|", ">", "&&", "||"), words))
        expected = re.search(r"#.*\bexits (\d+)", line)
        shown = CliRunner().invoke(app, arguments, catch_exceptions=False)
        if shown.exit_code == 2 and MISSING_EXTRA.search(shown.stderr):
            pytest.skip(shown.stderr.strip())
        assert shown.exit_code == (int(expected[1]) if expected else 0), f"supervise {line}\n{shown.output}"


@pytest.mark.filterwarnings("ignore:.*beta")
@each([page for page in PAGES if blocks(page, "python") or any(COMMAND.search(b.content) for b in blocks(page, "sh"))])
def test_the_examples_run(page, readers_files, endpoint, monkeypatch):
    module = ModuleType("example")
    monkeypatch.setitem(sys.modules, "example", module)
    monkeypatch.setattr(sys, "path", [*sys.path])  # --graph adds to it.
    for block in blocks(page, "python", "sh"):
        if block.info == "python":
            run_python(block, page, module)
        else:
            run_commands(block, endpoint)


def anchors(page):
    """As GitHub makes them."""
    tokens = parse(page)
    titles = [tokens[index + 1].content for index, token in enumerate(tokens) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def links(page):
    inline = (child for token in parse(page) for child in token.children or ())
    urls = (urlsplit(child.attrs.get("href") or child.attrs.get("src") or "") for child in inline)
    return [(page.parent / unquote(url.path or page.name), url.fragment) for url in urls if any(url) and not url.scheme]


@each(PAGES)
def test_the_links_lead_somewhere(page):
    broken = [
        f"{path.name}#{anchor}".rstrip("#")
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert not broken


def table(heading):
    """The first table under a heading of the API's page: for each cell, the names that it has as code."""
    section = (ROOT / "docs/api.md").read_text(encoding="utf-8").split(f"# {heading}\n")[1]
    rows = re.search(r"(^\|.*\n)+", section, re.MULTILINE)[0].splitlines()[2:]
    return [[re.findall(r"`([\w-]+)[^`]*`", cell) for cell in row.split("|")[1:-1]] for row in rows]


def test_every_export_is_listed():
    assert sorted(name for names, _ in table("Exports") for name in names) == sorted(supervisor_graphs.__all__)


def test_every_stop_reason_is_listed():
    assert {reason for _, reasons, _ in table("Statuses") for reason in reasons} == set(get_args(StopReason))


def test_every_prompt_is_listed_with_its_variables_and_tags():
    assert {name: (variables, tags) for [name], _, variables, tags in table("Prompts")} == {
        name: (list(variables), re.findall(r"</(\w+)>", default_prompt(name))) for name, variables in VARIABLES.items()
    }
