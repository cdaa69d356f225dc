import asyncio
import random
import re
import threading
from collections import Counter

from langchain_core.exceptions import ModelError

from supervisor_graphs import Budget, Specialist, create_supervisor, open_storage
from supervisor_graphs.testing import ScriptedModel, delegate, finish, tool_call
from support.services import wait_until

RUNS = 500


class Overloaded(ModelError):
    is_retryable = True


def test_500_runs_at_once_with_one_call_in_ten_failing(tmp_path, quick_retries):
    billed, failures, all_in = Counter(), Counter(), asyncio.Barrier(RUNS)

    async def reply(call):
        [job] = set(re.findall(r"job-\d+", call.text))
        billed[job] += 1
        if billed[job] == 1:
            await all_in.wait()
        if (luck := random.Random(f"{job} {billed[job]}").random()) < 0.1:
            failures[job] += 1
            raise Overloaded(job) if luck < 0.05 else RuntimeError(job)
        if "<brief>" in call.text:
            return call.tool_results[0] if call.tool_results else tool_call("look_up", job=job)
        return finish(f"Answer to {job}") if "<report>" in call.text else delegate("clerk", job)

    def look_up(job: str) -> str:
        return f"Found {job}"

    async def main(graph):
        runs = (graph.ainvoke({"task": f"job-{n}"}, {"configurable": {"thread_id": n}}) for n in range(RUNS))
        outputs = await asyncio.gather(*runs)
        assert asyncio.all_tasks() == {asyncio.current_task()}
        return outputs

    before, team = set(threading.enumerate()), [Specialist("clerk", "Looks up", tools=[look_up])]
    with open_storage(tmp_path / "db") as storage:
        storage.conn.execute("PRAGMA synchronous = OFF")  # Some 15,000 writes, and nothing here cuts the power.
        graph = create_supervisor(ScriptedModel(reply), team, checkpointer=storage, budget=Budget(model_calls=20))
        outputs = asyncio.run(main(graph))
    wait_until(lambda: set(threading.enumerate()) <= before)

    for number, output in enumerate(outputs):
        job = f"job-{number}"
        assert set(re.findall(r"job-\d+", str(output))) == {job}
        assert (output["usage"]["model_calls"], output["usage"]["unreported_calls"]) == (billed[job], failures[job])
        assert (output["stop_reason"], output["answer"]) in [("completed", f"Answer to {job}"), ("model-error", None)]
    assert {output["status"] for output in outputs} == {"completed", "failed"}
    assert 0.08 < failures.total() / billed.total() < 0.12
    assert len(list((tmp_path / "db-locks").iterdir())) == 1
