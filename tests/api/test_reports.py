import json

import pytest
from bs4 import BeautifulSoup
from hypothesis import example, given
from hypothesis import strategies as st
from langgraph.checkpoint.memory import InMemorySaver
from markdown_it import MarkdownIt

from supervisor_graphs import (
    Report,
    create_ledger_supervisor,
    create_research_supervisor,
    create_supervisor,
    run_review,
)
from supervisor_graphs.demo import DOCUMENTS, TASKS
from supervisor_graphs.demo.scenarios import SCENARIOS
from supervisor_graphs.demo.script import demo_model
from supervisor_graphs.runtime.markdown import inline, quote
from supervisor_graphs.teams import default_team
from supervisor_graphs.testing import ScriptedModel
from supervisor_graphs.tools import document_tools
from support.outputs import made_up, saying

# As lax as a renderer can be: raw HTML, tables, any link, and no limit on nesting that could hide them.
RENDERER = MarkdownIt("commonmark", {"maxNesting": 200}).enable("table")
RENDERER.validateLink = lambda url: True
PIECES = [
    "<img src=x>",
    "<!--",
    "![",
    "[a]",
    "(javascript:x)",
    "](",
    ": x",
    "`",
    "```",
    "|",
    "-|-",
    "\n",
    "\r",
    "\\",
    "> ",
]


def sections(html):
    return {part.h2.text: part for part in BeautifulSoup(html, "html.parser").select("section")}


def rows(section):
    return [(row.th.text, row.select("td")[-1].text) for row in section.select("tr:has(th)")]


def test_tokens_are_summed_by_agent_and_the_supervisor_has_the_rest():
    output = made_up([("a", 0, 1), ("b", 1, 1), ("a", 2, 1), ("c", 3, 1)], total_tokens=1100)
    output["results"][-1]["tokens"] = None
    chart = sections(Report(output).html())["Tokens by agent"]
    assert rows(chart) == [("supervisor", "1,070"), ("a", "20"), ("b", "10"), ("c", "unknown")]


def test_many_agents_share_the_charts_rows_and_keep_their_results():
    found = sections(Report(made_up([(f"a{n}", n // 8, 1) for n in range(800)], total_tokens=9000)).html())
    assert rows(found["Timeline"]) == [("800 agents, up to 8 at once", "")]
    assert len({(bar.get("x"), bar.get("y")) for bar in found["Timeline"].select("rect")}) == 800
    assert rows(found["Tokens by agent"])[-1] == ("789 others", "7,890")
    assert len(found["Results"].select("details:not([open])")) == 800


@pytest.mark.parametrize("output", [{}, made_up([]), made_up([("a", 5, 0)], total_tokens=0)])
def test_a_run_with_nothing_to_measure_has_a_report(output):
    assert "Tokens by agent" not in sections(Report(output).html())
    assert Report(output).markdown().startswith("# Report")


def test_research_shows_its_plan_sources_and_unsupported_claims_once_each():
    output = create_research_supervisor(demo_model(), document_tools(DOCUMENTS), max_subagents=2).invoke({"task": "?"})
    found = sections(Report(output).html())
    assert "$24 per seat per month [1]" in found["Answer"].text
    assert "pricing.md" not in found["Answer"].text
    assert "[1] pricing.md" in found["Sources"].text
    assert "99.99% uptime. it cites sla.md, which no tool returned" in found["Unsupported claims"].text
    assert ["not run" in item.text for item in found["Plan"].select("li")] == [False, False, True]


def test_a_ledger_run_shows_each_turn_and_what_a_replan_changed():
    graph = create_ledger_supervisor(demo_model(), default_team(document_tools(DOCUMENTS)))
    report = Report(graph.invoke({"task": TASKS["ledger"]}))
    turns = sections(report.html())["Turn by turn"]
    titles = [title.text for title in turns.select("b")]
    assert titles[4:6] == ["Turn 4: in a loop (stall count 3)", "Replan after turn 4"]
    assert titles == [line[4:] for line in report.markdown().split("\n") if line.startswith("### ")]
    assert "in price-list.md" in turns.select(".diff .bad")[1].text
    assert "by searching" in turns.select(".diff .good")[1].text


def test_a_reviews_evidence_chain_is_the_same_from_its_file_and_its_output(tmp_path):
    output = run_review(demo_model(), tmp_path, SCENARIOS["recheck"])
    found, page = sections(Report(output).html()), (tmp_path / "output/report.html").read_text("utf-8")
    chain = found["Evidence chain"]
    assert chain == sections(page)["Evidence chain"]
    assert [badge.text for badge in chain.select(".badge")] == ["blocked", "ready", "ready"]
    assert "passed: 48" in [fact.text for fact in chain.select(".facts li")]
    assert "whose parent is r1-engineering" in chain.text
    words = [*chain.select(".text"), *found["Verdict"].select(".text")]
    assert [text.previous_sibling.text for text in words] == ["In the model's words, unchecked"] * 7


def test_a_review_that_paused_or_refused_a_decision_says_so(tmp_path):
    paused = Report(run_review(demo_model(), tmp_path / "a", SCENARIOS["recheck"], stop_after="delegation")).html()
    assert "expires 2" in paused
    assert "r1-operations" in sections(paused)["Evidence chain"].text
    refused = Report(run_review(ScriptedModel(["Ship it."]), tmp_path / "b", SCENARIOS["recheck"])).html()
    assert "Round 1 refused" in sections(refused)["Evidence chain"].text


def test_a_paused_run_shows_what_waits():
    team = default_team(document_tools(DOCUMENTS), approve=["run_python"])
    graph = create_supervisor(demo_model(), team, checkpointer=InMemorySaver())
    report = Report(graph.invoke({"task": TASKS["one-step"]}, {"configurable": {"thread_id": "1"}}))
    waiting = sections(report.html())["Waiting for a person"]
    assert "coder wants to call run_python" in waiting.text
    assert "14 * 24" in json.loads(waiting.pre.text)["code"]
    assert report.data["status"] == "paused"


def test_an_answers_markdown_is_shown_with_no_address_hidden():
    answer = "# Title\n\n**Bold** [a](https://a.example)\n\n| a |\n|--:|\n| 1 |\n\n7. seventh"
    shown = sections(Report({**made_up([]), "answer": answer}).html())["Answer"]
    assert (shown.h3.text, shown.strong.text, shown.td.attrs, shown.ol["start"]) == ("Title", "Bold", {}, "7")
    assert "[a](https://a.example)" in shown.text


@pytest.mark.parametrize("answer", ["*a " * 100_000, ("a|" * 180 + "\n" + "-|" * 180 + "\n" + "x\n" * 360 + "\n") * 50])
def test_an_answer_that_would_be_costly_to_render_is_shown_as_it_is(answer):
    assert sections(Report({**made_up([]), "answer": answer}).html())["Answer"].select_one(".text").text == answer


def assert_inert(markdown):
    blocks = RENDERER.parse(markdown)
    kinds = {token.type for block in blocks for token in (block, *(block.children or ()))}
    assert not kinds & {"html_block", "html_inline", "image", "link_open"}
    return [
        blocks[at + 1].content for at, block in enumerate(blocks) if (block.type, block.level) == ("heading_open", 0)
    ]


@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
@example("`a|<img src=x>`|b\n-|-|-")
@example("> " * 30 + "<img src=x>")
@example("- [a]:\njavascript:x")
def test_no_text_becomes_html_a_link_or_the_reports_own_structure(text):
    assert assert_inert(f"{quote(text)}\n\n{inline(text)}\n\n{quote('[a]')}\n\n# End") == ["End"]


@pytest.mark.parametrize(
    "text", ["x\n```\n# Forged\n<script>1</script> ![a](b) [c](javascript:d)", "x\n# Forged\n\x1b[2J|"]
)
def test_markdown_keeps_hostile_text_as_text(text, tmp_path):
    reports = [Report(output, text, note=text).markdown() for output in saying(text, "<img src=x>", tmp_path)]
    for markdown in [*reports, (tmp_path / "output/report.md").read_text("utf-8")]:
        assert "Forged" in markdown
        assert "Forged" not in assert_inert(markdown)
        assert "\x1b" not in markdown
