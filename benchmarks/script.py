"""The scripted model: it plays the job in whichever protocol a request speaks, and notes the work that it is shown."""

import json
import re
import time
from collections import Counter

from job import (
    ANSWER,
    CAUSES,
    FAULTY_STEP,
    REPORT_BYTES,
    STRANGER,
    TEAM,
    TOOL_CALLS,
    look_up,
    prose,
)


class Outage(Exception):
    pass


class Script:
    def __init__(self, job):
        self.job = job
        self.turns = Counter()
        self.reports = {}
        self.tool_results = set()
        self.last_prompt = ""
        self.lead_times = []
        self.cause_was_told = False

    def work_seen(self):
        """Tool results that reached a specialist whole, and reports that reached the last supervisor call whole."""
        return {
            "tool_results": len(self.tool_results),
            "reports": sum(report in self.last_prompt for report in self.reports.values()),
            "lead_times": self.lead_times,
            "cause_was_told": self.cause_was_told,
        }

    def reply(self, request):
        """The assistant's message."""
        messages = request["messages"]
        tools = [tool["function"]["name"] for tool in request.get("tools", ())]
        prompt = "\n".join(map(_text, messages))
        if cause := CAUSES.get(self.job.fault):
            self.cause_was_told |= any(cause in _text(each) for each in messages if each["role"] != "assistant")
        if tool := next((name for name in tools if name in ("look_up", "search_documents")), None):
            return self._specialist(tool, messages, prompt)
        if "<verdict_rule>" in prompt or "<evidence>" in prompt:
            from supervisor_graphs.demo.script import demo_model

            return _says(demo_model().invoke(prompt).text)
        if "<sources>" in prompt:
            return _says(prompt.rpartition("<report>")[2].partition("</report>")[0].strip())
        self.last_prompt = prompt
        if tools:
            return self._by_tool_call(tools, *self._next_step(prompt))
        return _says(self._by_text(prompt, _text(messages[-1])))

    def _next_step(self, prompt):
        """The agent and its brief, or `None` twice when the job is done."""
        run = re.search(r"Job (\d+):", prompt)[1]
        self.turns[run] += 1
        step = self.turns[run]
        if self.job.fault == "unknown agent" and step >= FAULTY_STEP:
            if step == FAULTY_STEP:
                return STRANGER, _brief(step)
            step -= 1
        return (None, None) if step > self.job.steps else (list(TEAM)[(step - 1) % 2], _brief(step))

    def _by_tool_call(self, tools, agent, brief):
        if agent is None:
            return _says(ANSWER)
        call_id = f"call_lead_{self.turns.total()}"
        if "task" in tools:
            return _calls(call_id, "task", subagent_type=agent, description=brief)
        if tools[0].startswith("transfer_to_"):
            return {**_calls(call_id, f"transfer_to_{agent}"), "content": brief}
        return _calls(call_id, agent, input=brief)

    def _by_text(self, prompt, question):
        if "<results_so_far>" in prompt:
            agent, brief = self._next_step(prompt)
            action, answer = ("delegate", None) if agent else ("finish", ANSWER)
            return {"action": action, "agent": agent, "instruction": brief, "answer": answer}
        if "<findings_so_far>" in prompt:
            return self._lead(prompt)
        if "<all_results>" in prompt or "provide the final answer" in question:
            return ANSWER
        if "next_speaker" in prompt:
            return self._progress_ledger(prompt)
        # Magentic-One asks for the facts and the plan in two calls. Its task ledger comes to the same length as ours.
        return prose(question, REPORT_BYTES if "<team>" in prompt else REPORT_BYTES // 2)

    def _progress_ledger(self, prompt):
        agent, brief = self._next_step(prompt)
        values = [agent is None, True, False, agent or "", brief or ""]
        if "is_request_satisfied" not in prompt:
            fields = ["is_complete", "is_progressing", "is_in_loop", "next_speaker", "instruction"]
            return dict(zip(fields, values, strict=True))
        fields = ["is_request_satisfied", "is_progress_being_made", "is_in_loop", "next_speaker"]
        pairs = zip([*fields, "instruction_or_question"], values, strict=True)
        return {field: {"reason": "As planned.", "answer": value} for field, value in pairs}

    def _lead(self, prompt):
        self.lead_times.append(time.monotonic())
        if found := re.findall(r"<report>\s*(.*?)\s*</report>", prompt, re.DOTALL):
            return {"action": "done", "report": "\n\n".join(found)}
        return {"action": "spawn", "subtasks": [{"objective": _brief(step + 1)} for step in range(self.job.steps)]}

    def _specialist(self, tool, messages, prompt):
        time.sleep(self.job.latency)
        step = int(re.findall(r"Do step (\d+)\.", prompt)[-1])
        fault = self.job.fault if step == FAULTY_STEP else None
        if fault == "dead specialist":
            raise Outage(CAUSES[fault])
        results = [_text(each) for each in messages if each.get("tool_call_id", "").startswith(f"call_{step}_")]
        part = len(results)
        if results and results[-1] == look_up(_query(step, part - 1)):
            self.tool_results.add((step, part))
        if part < TOOL_CALLS:
            query = "broken" if fault == "raising tool" and part == 0 else _query(step, part)
            return _calls(f"call_{step}_{part}", tool, query=query)
        self.reports[step] = report = prose(step, REPORT_BYTES)
        if "<objective>" in prompt:
            source = re.search(r"Source: (\S+)", results[-1])[1]
            self.reports[step] = report = report.replace(".", f" [{source}].")
        return _says(report)


def _brief(step):
    return f"Do step {step}. {prose(f'brief {step}', 80)}"


def _query(step, part):
    return prose(f"query {step} {part}", 30).lower().rstrip(".")


def _text(message):
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(block.get("text", "") for block in content)


def _says(content):
    return {"role": "assistant", "content": content if isinstance(content, str) else json.dumps(content)}


def _calls(call_id, name, **arguments):
    call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
    return {"role": "assistant", "content": None, "tool_calls": [call]}
