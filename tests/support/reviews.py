"""Scripted models for reviews. Run as a module, it is a runner process that can be killed at a chosen point."""

import json
import os
import re
import signal
import subprocess
import sys
import threading
from collections import Counter
from pathlib import Path

from supervisor_graphs.demo.scenarios import SCENARIOS
from supervisor_graphs.demo.script import demo_model
from supervisor_graphs.review import Evidence, Policy, Role, run_review
from supervisor_graphs.testing import ScriptedModel

RECHECK, READY = SCENARIOS["recheck"], SCENARIOS["ready"]
OUTCOMES = {
    "recheck": ("completed", "ready"),
    "ready": ("completed", "ready"),
    "still-blocked": ("completed", "blocked"),
    "missing-verification": ("needs-human", None),
    "operations-blocked": ("completed", "blocked"),
}
DOORS = Policy(
    name="doors",
    roles=[Role(f"door{n}", "Is it shut?", lambda sources, n=n: Evidence([f"shut: {n}"], "ready")) for n in range(5)],
    verdicts=["ready", "blocked"],
    rule="Always blocked.",
    conclude=lambda verdicts: "blocked",
    subject=lambda sources: "the house",
)


def within(tag, text):
    return re.search(f"<{tag}>(.*?)</{tag}>", text, re.DOTALL)[1].strip()


def speaker(prompt):
    role = re.match("You are the (.*?) reviewer", prompt)
    return role[1] if role else "supervisor"


def good_reply(prompt):
    # With a config of its own, so that the graph's callbacks do not see a second call.
    return json.loads(demo_model().invoke(prompt, {"callbacks": []}).text)


def script(**turns):
    """Prompt to reply, well behaved except on the turns named: `engineering_1`, or `engineering` for all of its turns.

    A dict is merged into the good reply. A function is given the good reply, and returns another or `None`.
    Anything else is the reply.
    """
    asked, lock = Counter(), threading.Lock()

    def reply(prompt):
        who, good = speaker(prompt), good_reply(prompt)
        with lock:
            asked[who] += 1
            change = turns.get(f"{who}_{asked[who]}", turns.get(who, {}))
        if callable(change):
            return change(good) or good
        return good | change if isinstance(change, dict) else change

    return reply


def scripted(**turns):
    reply = script(**turns)
    return ScriptedModel(lambda call: reply(call.text))


def served(provider, **turns):
    reply = script(**turns)
    provider.script = lambda request: reply(request["messages"][-1]["content"])
    return provider.model()


def speakers(model):
    return Counter(speaker(call.text) for call in model.calls)


def prompts_of(model, who):
    return [call.text for call in model.calls if speaker(call.text) == who]


def assign(*roles):
    return {"action": "delegate", "assignments": [{"agent": role, "task": "Look."} for role in roles]}


def conclude(verdict, **fields):
    return {"action": "finish", "assignments": [], "conclusion": {"verdict": verdict, "summary": "So.", **fields}}


def outcome(result):
    return result["status"], (result["conclusion"] or {}).get("verdict")


def attempts(result):
    return [(record["agent"], record["status"]) for record in result["results"]]


def read_json(path):
    return json.loads(path.read_text())


def edit_json(path, change):
    change(content := read_json(path))
    path.write_text(json.dumps(content, indent=2, sort_keys=True) + "\n")


def runner(directory, point):
    """Starts a review of `recheck` in another process. It prints who each model call is for."""
    command = [sys.executable, "-m", "support.reviews", str(directory), point]
    return subprocess.Popen(command, cwd=Path(__file__).parents[1], stdout=subprocess.PIPE, text=True)


def _run_until(directory, point):
    from support.services import wait_until

    def die(*_):
        os.kill(os.getpid(), signal.SIGKILL)

    def reply(call):
        os.write(1, f"{(who := speaker(call.text))}\n".encode())
        if point == "in a call" and who == "operations":
            threading.Event().wait()
        if point == "beside a sibling" and who == "operations":
            die(wait_until(lambda: [*directory.glob("results/*.json")]))
        return good_reply(call.text)

    def replace(path, target):
        if (point, target.name) == ("while publishing", "report.json"):
            die()
        is_last_result = target.parent.name == "results" and "verification" in path.read_text()
        if is_last_result and point == "after a reply":
            die()
        os.rename(path, target)  # noqa: PTH104
        if is_last_result and point == "after a save":
            die()

    Path.replace = replace
    run_review(ScriptedModel(reply), directory, RECHECK)


if __name__ == "__main__":
    _run_until(Path(sys.argv[1]), sys.argv[2])
