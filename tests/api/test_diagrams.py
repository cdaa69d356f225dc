import re
import socket
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

import pytest
from langchain.agents import create_agent
from typer.testing import CliRunner

from supervisor_graphs import (
    Specialist,
    create_ledger_supervisor,
    create_research_supervisor,
    create_review_supervisor,
    create_supervisor,
    release_policy,
)
from supervisor_graphs.cli.app import app
from supervisor_graphs.testing import ScriptedModel

DOCS = Path(__file__).parents[2] / "docs/diagrams"
SVG = "{http://www.w3.org/2000/svg}"
MODEL = ScriptedModel()
HOSTILE = [
    "<script>alert(1)</script>",
    'a"]; click n1 \\N &amp; #35; `x`',
    "<b>x</b> / *y* _z_ $$x$$",
    "end",
    "%%{init}\\",
]


def look(query: str) -> str:
    """Looks."""


def team(*names):
    return [Specialist(name, "Works") for name in names]


VARIANTS = {
    "one-step": (create_supervisor(MODEL, team("ann", "bob")), ["ann", "bob"], ["max-delegations", "max-tool-calls"]),
    "research": (create_research_supervisor(MODEL, [look]), ["subagent"], ["max-rounds", "max-subagents"]),
    "ledger": (create_ledger_supervisor(MODEL, team("ann")), ["ann"], ["max-turns", "max-replans", "stall threshold"]),
    "review": (
        create_review_supervisor(MODEL, release_policy),
        ["engineering", "operations", "verification"],
        ["max-rounds", "max-model-calls", "deadline"],
    ),
}


@pytest.fixture
def graphviz():
    pytest.importorskip("pygraphviz")


def structure(svg):
    """Each subgraph, node and edge with its text and colours, and nothing of the layout."""
    return Counter(
        (
            group.get("class"),
            group.findtext(f"{SVG}title"),
            tuple(" ".join(text.text.split()) for text in group.iter(f"{SVG}text")),
            frozenset(part.get("stroke") for part in group if part.get("stroke")),
        )
        for group in ElementTree.fromstring(svg).iter(f"{SVG}g")
        if group.get("class") in ("cluster", "node", "edge")
    )


def labels(svg, kind):
    return sorted(line for (found, _, lines, _) in structure(svg).elements() if found == kind for line in lines)


def capped(mermaid):
    arrows = re.findall(r"^ *n\d+ (\S+.*) n\d+$", mermaid, re.MULTILINE)
    return " ".join(arrows[int(index)] for index in re.search(r"linkStyle (\S+)", mermaid)[1].split(","))


@pytest.mark.parametrize("variant", VARIANTS)
def test_mermaid_has_the_team_its_subgraphs_and_the_caps(variant):
    graph, members, caps = VARIANTS[variant]
    assert sorted(re.findall(r'subgraph n\d+ \["(.*)"\]', graph.draw())) == members
    assert all(cap in capped(graph.draw()) for cap in caps)
    flat = graph.draw(subgraphs=False)
    assert "subgraph" not in flat
    assert sorted(re.findall(r'"(.*)"\):::agent', flat)) == members


@pytest.mark.parametrize("variant", VARIANTS)
def test_langgraphs_own_drawing_has_them_too(variant):
    graph, members, caps = VARIANTS[variant]
    text = graph.get_graph(xray=True).draw_mermaid()
    assert sorted(re.findall(r"subgraph (\w+)", text)) == members
    assert [cap for cap in caps if cap not in text] == []


def test_only_caps_are_marked_as_caps():
    assert "installer" not in capped(create_supervisor(MODEL, team("installer", "max-installer")).draw())
    assert "completed" not in capped(VARIANTS["review"][0].draw())


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_diagrams_in_the_docs_are_current(variant, tmp_path, graphviz):
    assert CliRunner().invoke(app, ["diagram", variant, "--out", str(tmp_path / "new.svg")]).exit_code == 0
    drawn = structure((tmp_path / "new.svg").read_bytes())
    assert {kind for kind, *_ in drawn} == {"cluster", "node", "edge"}
    how = f"Run: supervise diagram {variant} --out docs/diagrams/{variant}.svg"
    assert drawn == structure((DOCS / f"{variant}.svg").read_bytes()), how


def test_nested_teams_and_other_graphs_are_opened_up(graphviz):
    inner, agent = create_supervisor(MODEL, team("ann")), create_agent(MODEL, [look])
    members = [Specialist.from_graph("analysts", "Works", inner), Specialist.from_graph("agent", "Works", agent)]
    svg = create_supervisor(MODEL, members).draw("svg")
    assert labels(svg, "cluster") == ["agent", "analysts", "ann"]
    assert [labels(svg, "node").count(name) for name in ("supervisor", "tools", "start")] == [2, 2, 1]


def test_hostile_names_stay_text_in_svg(graphviz):
    graph = create_supervisor(MODEL, team(*HOSTILE))
    svg = graph.draw("svg")
    assert labels(svg, "cluster") == sorted(HOSTILE)
    assert {f"ask {name}" for name in HOSTILE} <= set(labels(svg, "edge"))
    assert set(HOSTILE) <= set(labels(graph.draw("svg", subgraphs=False), "node"))
    shapes = {element.tag.removeprefix(SVG) for element in ElementTree.fromstring(svg).iter()}
    assert shapes <= {"svg", "g", "title", "polygon", "path", "text"}


def test_hostile_names_stay_text_in_mermaid():
    written = re.findall(r'subgraph n\d+ \["(.*)"\]', create_supervisor(MODEL, team(*HOSTILE)).draw())
    assert all(re.fullmatch(r"([a-zA-Z\d /()_]|#\d+;)+", label) for label in written)
    assert sorted(re.sub(r"#(\d+);", lambda code: chr(int(code[1])), label) for label in written) == sorted(HOSTILE)


def test_threads_may_draw_at_once(graphviz):
    graphs = [graph for graph, _, _ in VARIANTS.values()]
    with ThreadPoolExecutor(8) as pool:
        pictures = list(pool.map(lambda graph: structure(graph.draw("svg")), graphs * 6))
    assert pictures == [structure(graph.draw("svg")) for graph in graphs] * 6


def test_showing_a_graph_sends_nothing(monkeypatch, graphviz):
    attempts = []
    monkeypatch.setattr(socket, "getaddrinfo", lambda *args, **options: attempts.append(args))
    monkeypatch.setattr(socket.socket, "connect", lambda *args: attempts.append(args))
    bundle = VARIANTS["one-step"][0].with_config(tags=["a copy"])._repr_mimebundle_()
    assert labels(bundle["image/svg+xml"], "cluster") == ["ann", "bob"]
    assert bundle["image/png"].startswith(b"\x89PNG")
    assert attempts == []


def test_without_the_extra_a_notebook_gets_mermaid(monkeypatch):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    graph = VARIANTS["one-step"][0]
    assert graph._repr_mimebundle_()["text/vnd.mermaid"] == graph.draw()
    with pytest.raises(ImportError, match="`diagrams` extra"):
        graph.draw("png")


def test_an_unknown_format_is_refused():
    with pytest.raises(ValueError, match="mermaid, svg or png"):
        VARIANTS["one-step"][0].draw("pdf")
