"""Outputs for the reports to show."""

import json

from supervisor_graphs import (
    Specialist,
    create_ledger_supervisor,
    create_research_supervisor,
    create_supervisor,
    run_review,
)
from supervisor_graphs.demo.scenarios import SCENARIOS
from supervisor_graphs.demo.script import demo_model
from supervisor_graphs.review import read_sources
from supervisor_graphs.testing import ScriptedModel, delegate, finish


def made_up(spans, total_tokens=None):
    """A result of 10 tokens for each `(agent, started, duration)`."""
    same = {"instruction": "Go.", "report": "Went.", "status": "completed", "tool_calls": 0, "tokens": 10}
    results = [{"agent": agent, "started": started, "duration": duration, **same} for agent, started, duration in spans]
    usage = {"model_calls": 1, "input_tokens": 0, "output_tokens": 0, "unreported_calls": 0}
    ended = {"status": "completed", "stop_reason": "completed", "answer": "Done."}
    return {**ended, "results": results, "usage": {**usage, "total_tokens": total_tokens}}


def saying(text, name, directory):
    """The output of each variant, with `text` wherever a model or a tool may write."""
    team = [Specialist(name, "Works")]
    progress = {"is_complete": False, "is_progressing": False, "is_in_loop": False}
    turn = {**progress, "next_speaker": name, "instruction": text}
    subtask = {"objective": text, "tools": [text]}
    ledger_script = [text, text, turn, text, f"{text} again", {"is_complete": True}, text]
    research_script = [{"action": "spawn", "subtasks": [subtask]}, text, {"action": "done", "report": text}, text]
    graphs = [
        create_supervisor(ScriptedModel([delegate(name, text), text, finish(text)]), team),
        create_ledger_supervisor(ScriptedModel(ledger_script), team, stall_threshold=0),
        create_research_supervisor(ScriptedModel(research_script), []),
    ]
    one_step, ledger, research = (graph.invoke({"task": text}) for graph in graphs)
    one_step |= {"error": text, "structured_response": {text: text}, "waiting": [{"id": text, "request": text}]}
    research |= {
        "sources": [{"number": number, "source": text} for number in (1, None)],
        "unsupported_claims": [{"claim": text, "reason": text}],
    }

    def reviewer(call):
        reply = json.loads(demo_model().invoke(call.messages).text)
        return reply | {key: text for key in ("reason", "summary") if key in reply}

    run_review(ScriptedModel(reviewer), directory, SCENARIOS["recheck"], goal=text)
    return [one_step, ledger, research, read_sources(directory / "output/report.json")]
