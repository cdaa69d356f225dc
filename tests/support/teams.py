"""Small scripted teams and tools that many tests use."""

from supervisor_graphs import Specialist, create_supervisor
from supervisor_graphs.testing import ScriptedModel, delegate, finish, tool_call

TASK = {"task": "the task"}


def thread(name="one"):
    return {"configurable": {"thread_id": name}}


def echo(text: str = "") -> str:
    """Returns its argument."""
    return f"echo:{text}"


def recording(name="note"):
    """A tool, and the list of what it was called with."""
    seen = []

    def tool(text: str = "") -> str:
        """Notes its argument."""
        seen.append(text)
        return f"noted:{text}"

    tool.__name__ = name
    return tool, seen


def once(agent="worker"):
    """A supervisor that delegates once and then finishes, on any number of runs."""
    return ScriptedModel(lambda call: finish("done") if "<result " in call.text else delegate(agent, "the brief"))


def solo(script, tools=(), *, approve=(), **options):
    """A graph that delegates once to a worker with this script, and that worker's model."""
    model = ScriptedModel(script)
    worker = Specialist("worker", "Works", tools=tools, model=model, approve=approve)
    return create_supervisor(once(), [worker], **options), model


def above(graph, **options):
    """A graph that delegates once to `graph`."""
    return create_supervisor(once("team"), [Specialist.from_graph("team", "A whole team", graph)], **options)


def one_call_then_report(name):
    return lambda call: f"saw {call.tool_results[-1]}" if call.tool_results else tool_call(name, text="x")


def progress(*, complete=False, moving=True, loop=False, speaker="worker", instruction="the brief"):
    return {
        "is_complete": complete,
        "is_progressing": moving,
        "is_in_loop": loop,
        "next_speaker": speaker,
        "instruction": instruction,
    }


def spawn(*objectives, **fields):
    return {"action": "spawn", "subtasks": [{"objective": objective, **fields} for objective in objectives]}


def done(report):
    return {"action": "done", "report": report}


def between(tag, text):
    return text.split(f"<{tag}>", 1)[1].split(f"</{tag}>", 1)[0].strip()


def ending(result):
    return result["status"], result["stop_reason"]
