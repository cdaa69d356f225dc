import json

import pytest
from langchain_core.tools import StructuredTool

from supervisor_graphs import create_research_supervisor
from supervisor_graphs.testing import ScriptedModel
from support.teams import TASK, between, done, echo, spawn


def research(replies, tools=(), **options):
    lead = ScriptedModel(replies)
    graph = create_research_supervisor(
        lead,
        tools,
        subagent_model=ScriptedModel(lambda call: "found"),
        citation_model=ScriptedModel(lambda call: between("report", call.text)),
        **options,
    )
    return lead, graph.invoke(TASK)


@pytest.mark.parametrize("form", ["Here it is:\n```json\n{}\n```", "```\n{}\n```"])
def test_a_forced_report_is_read_out_of_json_with_text_around_it(form):
    _, result = research([spawn("a"), form.format(json.dumps(done("The report")))], max_rounds=1)

    assert result["answer"].startswith("The report\n")


def test_a_wish_to_spawn_is_not_published_as_the_forced_report():
    _, result = research([spawn("a"), f"I need more.\n{json.dumps(spawn('b'))}", "The report"], max_rounds=1)

    assert result["answer"].startswith("The report\n")


def test_the_lead_is_told_when_it_repeats_a_subtask():
    lead, result = research([spawn("a", "b"), spawn("A"), done("Report")])

    assert "repeats" not in between("findings_so_far", lead.calls[1].text)
    assert "repeats the brief of result 1" in between("findings_so_far", lead.calls[2].text)
    assert result["results"][2]["agent"] == "subagent-3"


@pytest.mark.parametrize("reaches", [["documents", "web"], ["documents"], ["web"]])
def test_the_lead_is_told_that_the_documents_and_the_web_are_kept_apart(reaches):
    tools = [StructuredTool.from_function(echo, name=reach, metadata={"reach": reach}) for reach in reaches]

    lead, _ = research([done("Report")], tools)

    assert ("never both" in lead.calls[0].text) == (len(reaches) == 2)
