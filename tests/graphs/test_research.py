import asyncio
import subprocess
import sys
import textwrap
import threading
import time

import pytest
from langchain_core.documents import Document
from langchain_core.exceptions import ModelAuthenticationError
from langchain_core.language_models import SimpleChatModel
from langchain_core.messages import AIMessage
from langchain_core.tools import StructuredTool, ToolException
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from supervisor_graphs import Budget, create_research_supervisor
from supervisor_graphs.testing import ScriptedModel, tool_call
from supervisor_graphs.tools import document_tools
from support.teams import TASK, between, done, echo, ending, one_call_then_report, recording, spawn, thread

URL = "https://example.org/tower"


def fetch(text: str):
    return [Document("The tower is 1200 feet tall. See https://example.org/other.", metadata={"source": URL})]


def objective(call):
    return between("objective", call.text)


class Research:
    def __init__(self, lead, work=lambda call: f"found {objective(call)}", tools=(), cite=None, **options):
        self.lead, self.subagents = ScriptedModel(lead), ScriptedModel(work)
        self.citer = ScriptedModel(cite or (lambda call: between("report", call.text)))
        options = {"subagent_model": self.subagents, "citation_model": self.citer, **options}
        self.graph = create_research_supervisor(self.lead, tools, **options)


@pytest.mark.parametrize("width", [2, 4, 64])
def test_all_subagents_start_before_any_finishes_and_citation_runs_once(run, width):
    barrier, names = threading.Barrier(width, timeout=60), [f"topic {n}" for n in range(width)]

    def work(call):
        barrier.wait()
        return f"found {objective(call)}"

    research = Research([spawn(*names), done("Report")], work, max_subagents=max(width, 4))

    result = run(research.graph, TASK)

    assert [(r["instruction"], r["report"]) for r in result["results"]] == [(name, f"found {name}") for name in names]
    assert (result["status"], len(research.citer.calls)) == ("completed", 1)


def test_sync_only_models_and_tools_fan_out_too(run):
    barrier = threading.Barrier(16, timeout=60)

    class Blocking(SimpleChatModel):
        _llm_type = "blocking"

        def _call(self, *args, **kwargs):
            return f"arrived {barrier.wait()}"

    def meet(text: str):
        return barrier.wait()

    lead = [spawn(*map(str, range(16))), done("Report")]
    by_model = run(Research(lead, subagent_model=Blocking(), max_subagents=16).graph, TASK)
    by_tool = run(Research(lead, one_call_then_report("meet"), [meet], max_subagents=16).graph, TASK)

    assert [len({record["report"] for record in result["results"]}) for result in (by_model, by_tool)] == [16, 16]


def test_the_plan_is_saved_before_anything_is_spawned(run):
    def work(call):
        return research.graph.get_state(thread()).values["plan"][0]["subtasks"][0]["objective"]

    research = Research([spawn("SAVED"), done("Report")], work, checkpointer=InMemorySaver())

    assert run(research.graph, TASK, thread())["results"][0]["report"] == "SAVED"
    assert "SAVED" in between("plan", research.lead.calls[1].text)


def test_a_subagent_has_only_its_brief_and_the_tools_named(run):
    subtasks = [
        {"objective": "ONE", "output": "a table", "boundaries": ["no prices", "no dates"], "tools": "Echo"},
        {"objective": "TWO", "tools": ["imaginary"]},
    ]

    def work(call):
        return call.tool_results[0] if call.tool_results else tool_call("fetch", text="x")

    research = Research([{"action": "spawn", "subtasks": subtasks}, done("Report")], work, [echo, fetch])

    result = run(research.graph, {"task": "THE-QUESTION"})

    calls = {objective(call): call for call in research.subagents.calls}
    assert (calls["ONE"].tools, calls["TWO"].tools) == (["echo"], ["echo", "fetch"])
    assert all(part in calls["ONE"].text for part in ("a table", "no prices; no dates", "15 calls"))
    assert not [word for word in ("TWO", "THE-QUESTION") if word in calls["ONE"].text]
    assert "no tool named 'fetch'" in result["results"][0]["report"]


@pytest.mark.parametrize(("named", "given"), [([], ["docs"]), (["docs", "web"], ["docs"]), (["web"], ["web"])])
def test_no_subagent_gets_both_the_documents_and_the_web(named, given):
    tools = [
        StructuredTool.from_function(echo, name=name, metadata={"reach": reach})
        for name, reach in (("docs", "documents"), ("web", "web"))
    ]
    research = Research([spawn("a", tools=named), done("Report")], tools=tools)

    research.graph.invoke(TASK)

    assert research.subagents.calls[0].tools == given


@pytest.mark.parametrize("asked", [4, 5])
def test_the_first_four_run_and_the_rest_go_back_to_the_lead(run, asked):
    research = Research([spawn(*"abcde"[:asked]), done("Report")])

    result = run(research.graph, TASK)

    assert [record["instruction"] for record in result["results"]] == list("abcd")
    assert [subtask["deferred"] for subtask in result["plan"][0]["subtasks"]] == [False] * 4 + [True] * (asked - 4)
    assert research.lead.calls[1].text.count("not yet run") == asked - 4


def test_two_rounds_complete_and_the_third_is_always_partial(run):
    two = run(Research([spawn("a"), spawn("b"), done("Report")]).graph, TASK)
    research = Research([spawn("a"), spawn("b"), spawn("c", "NEVER-RUN"), "What we have"], max_subagents=1)
    three = run(research.graph, TASK)

    assert (two["status"], *ending(three)) == ("completed", "partial", "max-rounds")
    assert all(f"found {name}" in research.lead.calls[-1].text for name in "abc")
    assert "What we have\n\n## Open questions\n\n- NEVER-RUN" in three["answer"]
    assert len(research.citer.calls) == 1


@pytest.mark.parametrize(
    ("replies", "cause"), [([ModelAuthenticationError("bad key")], "bad key"), ([spawn("more")] * 2, "is wanted now")]
)
def test_the_findings_stand_in_when_the_lead_cannot_write_the_forced_report(replies, cause):
    result = Research([spawn("a"), *replies], max_rounds=1).graph.invoke(TASK)

    assert ending(result) == ("partial", "max-rounds")
    assert "found a" in result["answer"]
    assert cause in result["error"]


def test_with_no_report_and_no_findings_there_is_no_answer():
    research = Research(["no json", "no json", "", ""])

    result = research.graph.invoke(TASK)

    assert (*ending(result), result["answer"]) == ("partial", "invalid-supervisor-decision", None)
    assert not research.citer.calls


def test_a_mention_of_open_questions_is_not_their_list():
    research = Research([spawn("a", "LEFT"), "Open questions remain."], max_rounds=1, max_subagents=1)

    assert "## Open questions\n\n- LEFT" in research.graph.invoke(TASK)["answer"]


def test_after_two_bad_replies_the_report_is_written_from_the_findings(run):
    research = Research(
        [spawn("a"), "no json", {"action": "spawn", "subtasks": [{}]}, done("So far")], cite=[OSError()]
    )

    result = run(research.graph, TASK)

    assert ending(result) == ("partial", "invalid-supervisor-decision")
    assert "not valid JSON" in research.lead.calls[2].text
    assert "subtasks.0.objective" in result["error"]
    assert result["answer"].startswith("So far")


def test_one_sibling_fails_alone(run):
    research = Research(
        [spawn("a", "b", "c"), done("Report")], lambda call: OSError("boom") if objective(call) == "b" else "ok"
    )

    result = run(research.graph, TASK)

    assert [record["status"] for record in result["results"]] == ["completed", "failed", "completed"]
    assert (result["status"], "boom" in research.lead.calls[1].text) == ("completed", True)


def test_no_findings_is_partial(run):
    research = Research([spawn("a", "b"), done("Report")], lambda call: OSError("boom"), cite=[OSError()])

    assert ending(run(research.graph, TASK)) == ("partial", "no-findings")


@pytest.mark.parametrize("stuck", ["sync tool", "async tool", "sync model", "async model"])
def test_a_timeout_is_that_subagents_finding_and_nothing_more_starts(run, stuck):
    release = threading.Event()

    def blocks(text):
        release.wait(60)
        return "late"

    async def sleeps(text):
        await asyncio.sleep(60)

    def work(call):
        return (
            "fine"
            if objective(call) == "quick"
            else AIMessage("a clue", tool_calls=[tool_call(hang.__name__, text="")])
        )

    async def async_work(call):
        return await sleeps("") if objective(call) == "slow" else "fine"

    hang = sleeps if stuck == "async tool" else blocks
    script = {"async model": async_work, "sync model": lambda call: blocks("") if objective(call) == "slow" else "fine"}
    research = Research([spawn("slow", "quick"), done("Report")], script.get(stuck, work), [hang], subagent_timeout=0.7)

    slow, quick = run(research.graph, TASK)["results"]
    release.set()

    assert (slow["status"], quick["status"], len(research.subagents.calls)) == ("failed", "completed", 2)
    assert "timed out after 0.7 seconds" in slow["report"]
    assert ("a clue" in slow["report"]) == ("tool" in stuck)


def test_a_hung_tool_does_not_keep_the_process_alive(pytestconfig):
    program = """
        import asyncio, threading
        from supervisor_graphs import create_research_supervisor
        from supervisor_graphs.testing import ScriptedModel, tool_call
        from support.teams import TASK, done, spawn

        def hang(): threading.Event().wait()
        model = ScriptedModel([spawn("a"), tool_call("hang"), done("Report"), "Report"] * 2)
        graph = create_research_supervisor(model, [hang], subagent_timeout=0.5)
        print(graph.invoke(TASK)["stop_reason"], asyncio.run(graph.ainvoke(TASK))["stop_reason"])
    """
    command = [sys.executable, "-c", textwrap.dedent(program)]

    printed = subprocess.check_output(command, cwd=pytestconfig.rootpath / "tests", text=True, timeout=120)

    assert printed.split() == ["no-findings"] * 2


def test_time_spent_paused_does_not_count():
    options = {"approve": ["note"], "checkpointer": InMemorySaver(), "subagent_timeout": 1}
    graph = Research([spawn("a"), done("Report")], one_call_then_report("note"), [recording()[0]], **options).graph

    graph.invoke(TASK, thread())
    time.sleep(1.1)

    assert (
        graph.invoke(Command(resume={"decisions": [{"type": "approve"}]}), thread())["results"][0]["status"]
        == "completed"
    )


DRAFT = "The tower is 1,200 feet tall. It opened in 1931. It is painted red."


def cited(reply, **options):
    return Research([spawn("a"), done(DRAFT)], one_call_then_report("fetch"), [fetch], [reply], **options)


def test_citations_are_numbered_and_checked_against_what_tools_returned(run):
    research = cited(
        f"The tower is 1,200 feet tall [{URL}/]. It opened in 1931 [{URL}]. It is painted red [https://example.org/other]."
    )

    result = run(research.graph, TASK)

    assert (result["status"], result["sources"]) == ("completed", [{"source": URL, "number": 1}])
    assert result["answer"].startswith("The tower is 1,200 feet tall [1].")
    assert [claim["claim"] for claim in result["unsupported_claims"]] == ["It opened in 1931.", "It is painted red."]
    assert "1200 feet" in between("sources", research.citer.calls[0].text)
    assert "1200 feet" not in research.lead.calls[0].text


@pytest.mark.parametrize(
    ("reply", "said"),
    [(f"The tower is very tall [{URL}].", "changed the wording"), (OSError("down"), "down"), ("", "empty")],
)
def test_the_draft_is_published_when_the_citation_agent_changes_it_or_fails(run, reply, said):
    result = run(cited(reply).graph, TASK)

    assert ending(result) == ("partial", "citation-failed")
    assert said in result["error"]
    assert result["answer"].startswith(DRAFT)


@pytest.mark.parametrize(("calls", "start"), [(3, "# The findings"), (4, DRAFT)])
def test_a_spent_budget_still_publishes_what_there_is(calls, start):
    result = cited("unused", budget=Budget(model_calls=calls)).graph.invoke(TASK)

    assert ending(result) == ("partial", "max-model-calls")
    assert result["answer"].startswith(start)


def test_a_budget_spent_after_the_last_round_is_named_too():
    lead = [spawn("a"), DRAFT]
    result = Research(lead, max_rounds=1, budget=Budget(model_calls=3)).graph.invoke(TASK)

    assert ending(result) == ("partial", "max-rounds")
    assert "budget of 3 model calls" in result["error"]


def test_the_citation_agent_sees_a_share_of_each_source_and_code_checks_it_all():
    def both(text: str):
        texts = {"short.md": "s" * 100, "long.md": "x" * 5000 + " 77"}
        return [Document(content, metadata={"source": name}) for name, content in texts.items()]

    lead = [spawn("a"), done("It is 77 [long.md].")]
    research = Research(lead, one_call_then_report("both"), [both], citation_chars=1000)

    assert research.graph.invoke(TASK)["unsupported_claims"] == []
    assert all(text in research.citer.calls[0].text for text in ("s" * 100 + "<", ">" + "x" * 900 + "\n[clipped"))


def test_a_failed_or_empty_look_up_is_no_source(tmp_path):
    def read_page(url: str):
        """Fails."""
        raise ToolException("This page has 1200 reasons not to load")

    (tmp_path / "tower.md").write_text("A tower.")
    tools = [StructuredTool.from_function(read_page, handle_tool_error=True), *document_tools(tmp_path)]
    calls = [tool_call("read_page", url=URL), tool_call("search_documents", query="zebra")]

    result = Research([spawn("a"), done("Report")], [calls, "nothing"], tools).graph.invoke(TASK)

    assert (result["sources"], result["results"][0]["tool_calls"]) == ([], 2)
