"""Time and memory on a usual input and on one ten times the size: uv run benchmarks/scaling.py"""

import argparse
import asyncio
import contextlib
import gc
import json
import os
import tempfile
import time
import tracemalloc
from collections import deque
from functools import partial
from pathlib import Path

import contenders
from harness import MODEL, chat, machine, require, size, stay_local, table
from job import Job, look_up, prose, task
from server import scripted_server
from typer.testing import CliRunner

from supervisor_graphs import Report, create_review_supervisor, open_storage, release_policy, run_review
from supervisor_graphs.cli.app import app
from supervisor_graphs.nodes.citations import check_report
from supervisor_graphs.review import read_junit, verify_review
from supervisor_graphs.tools import document_tools

SLACK = 1.25
"""Growth within this factor of the job's counts as the same."""
THREAD = {"configurable": {"thread_id": "1"}}

# Each case prepares an input of size `n` in the current folder, and returns the work to be measured.


def write_documents(n):
    Path("documents").mkdir()
    for number in range(n):
        Path(f"documents/{number}.txt").write_text(prose(f"document {number}", 4_000))
    return "documents"


def write_junit(n):
    """A run with one failure and a clean rerun, with a tenth of the tests skipped in both."""
    for name, hour, first in (("first", 10, "<failure/>"), ("rerun", 11, "")):
        outcomes = [first, *("" if number % 10 else "<skipped/>" for number in range(1, n))]
        cases = "".join(f'<testcase name="test_{at}">{outcome}</testcase>' for at, outcome in enumerate(outcomes))
        Path(f"{name}.xml").write_text(f'<testsuite name="all" timestamp="2026-03-02T{hour}:00:00">{cases}</testsuite>')
    run, operations = {"revision": "a1", "critical_defects": 0}, {"rollback_verified": True, "on_call_assigned": True}
    Path("facts.json").write_text(
        json.dumps({"release": "R1", "first_run": run, "rerun": run, "operations": operations})
    )
    return "first.xml", "facts.json", "rerun.xml"


def review(url, n):
    return create_review_supervisor(chat(url), release_policy, sources=read_junit(*write_junit(n)))


def completed(*outputs):
    require(all(output["status"] == "completed" for output in outputs), "a run did not complete")


def invoke(build, url, n):
    graph = build(url, n)
    return lambda: completed(graph.invoke({"task": task()}))


def ainvoke(build, url, n):
    graph = build(url, n)
    return lambda: completed(LOOP.run(graph.ainvoke({"task": task()})))


def stream(build, url, n):
    graph = build(url, n)

    def work():
        chunks = graph.stream({"task": task()}, stream_mode=["custom", "values"], subgraphs=True)
        [(_, _, output)] = deque(chunks, maxlen=1)
        completed(output)

    return work


def batch(build, url, n):
    graph = build(url, n)
    return lambda: completed(*graph.batch([{"task": task(1)}, {"task": task(2)}]))


def resume(build, url, n):
    """Opens a database whose run paused just before publishing, and finishes that run."""
    graph = build(url, n)

    def run(input, **options):
        with open_storage("memory.sqlite") as storage:
            return graph.copy({"checkpointer": storage}).invoke(input, THREAD, **options)

    run({"task": task()}, interrupt_before=["publish"])
    return lambda: completed(run(None))


def command_line(build, url, n):
    """In this process, so that the interpreter's start does not hide the growth."""
    team = ["run", task(), "--graph", f"{contenders.__file__}:SPECIALISTS"]
    if build is review:
        first, facts, rerun = write_junit(n)
        command = ["review", "--junit", first, "--facts", facts, "--rerun", rerun]
    elif build is contenders.research:
        command = ["research", task(), "--docs", write_documents(100), f"--max-subagents={n}"]
    elif build is contenders.ledger:
        command = [*team, "--variant=ledger", f"--max-turns={n + 1}"]
    else:
        command = [*team, f"--max-delegations={n + 1}"]
    # Each command has a loop of its own, and ChatOpenAI shares connections between clients with the same URL.
    url = f"{url}/{Path.cwd().name}"

    def work():
        result = CliRunner().invoke(app, [*command, "--model", MODEL, "--base-url", url], catch_exceptions=False)
        require(result.exit_code == 0, f"the command failed: {result.output[-500:]}")

    return work


def verify(url, n):
    run_review(chat(url), "review", read_junit(*write_junit(n)))
    return lambda: completed(verify_review("review"))


def citation_check(url, n):
    """Each source is cited for a quotation and a figure that it holds."""
    texts = {f"https://example.org/{at}": f"{look_up(str(at))} It costs {at + 100} euros." for at in range(n)}
    claims = [f'It says "{text.split(". ")[3]}" and costs {text.split()[-2]} euros' for text in texts.values()]
    draft = "\n\n".join(f"{claim}." for claim in claims)
    cited = "\n\n".join(f"{claim} [{source}]." for claim, source in zip(claims, texts, strict=True))
    passages = [{"source": source, "text": text} for source, text in texts.items()]
    return lambda: require(not check_report(draft, cited, passages).unsupported, "a sound claim was flagged")


def indexing(url, n):
    return partial(document_tools, write_documents(n))


def search(url, n):
    tool, _ = document_tools(write_documents(n))
    return lambda: require(
        all("Source:" in tool.invoke(prose(seed, 40)) for seed in range(10)), "a search found nothing"
    )


def junit(url, n):
    files = write_junit(n)
    return lambda: require(read_junit(*files)["rerun"]["total"] == n, "tests went unread")


def html(build, url, n):
    output = build(url, n).invoke({"task": task()})
    return lambda: Report(output, task()).html()


VARIANTS = {
    "one-step": (contenders.one_step, 5, "delegations"),
    "ledger": (contenders.ledger, 5, "turns"),
    "research": (contenders.research, 5, "subagents"),
    "review": (review, 2_000, "tests"),
}
CASES = {
    f"{variant}, {way.__name__.replace('_', ' ')}": (partial(way, build), usual, unit)
    for variant, (build, usual, unit) in VARIANTS.items()
    for way in (invoke, ainvoke, stream, batch, command_line, resume, html)
    if (build, way) != (review, html)  # A review's report has one size, however many tests there are.
} | {
    "verify": (verify, 2_000, "tests"),
    "citation check": (citation_check, 50, "claims and sources"),
    "document indexing": (indexing, 200, "files"),
    "document search, 10 queries": (search, 200, "files"),
    "JUnit reading": (junit, 2_000, "tests"),
}
LOOP = asyncio.Runner()


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def peak_bytes(work):
    tracemalloc.start()
    work()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak


def run_case(server, name, n, measure):
    """The measurement, and the bytes that the measured work sent to the model."""
    prepare, _, unit = CASES[name]
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        os.environ["XDG_CACHE_HOME"] = scratch
        server.begin(Job(n))
        work = prepare(server.url, n)
        before = server.tally()["request_bytes"]
        gc.collect()
        gc.freeze()
        measured, tally = measure(work), server.tally()
    if unit in ("delegations", "turns", "subagents"):
        require(tally["reports"] == n, f"{name} passed on {tally['reports']} reports of {n}")
    return measured, tally["request_bytes"] - before


def row(server, name, repeats):
    _, usual, unit = CASES[name]
    run, sizes = partial(run_case, server, name), (usual, 10 * usual)
    run(usual, seconds)
    (quick, few), (slow, many) = (min(run(n, seconds) for _ in range(repeats)) for n in sizes)
    (small, _), (large, _) = (run(n, peak_bytes) for n in sizes)
    sent, growth = many / few if few else 0, max(slow / quick, large / small)
    verdict = "linear" if growth <= 10 * SLACK else "within requests" if growth <= sent else "**faster than its job**"
    return (
        name,
        f"{sizes[0]:,} to {sizes[1]:,} {unit}",
        f"{sent:.1f}x" if sent else "",
        f"{quick * 1e3:,.1f} to {slow * 1e3:,.1f} ms ({slow / quick:.1f}x)",
        f"{size(small)} to {size(large)} ({large / small:.1f}x)",
        verdict,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the cases whose names hold one of these")
    parser.add_argument("--repeats", type=int, default=2, help="timings to take the least of")
    options = parser.parse_args()
    names = [name for name in CASES if any(word in name for word in options.words or [""])]
    if not names or options.repeats < 1:
        parser.error(f"--repeats must be 1 or more, and the cases are: {'; '.join(CASES)}")
    stay_local()
    print(machine())
    with scripted_server() as remote, LOOP:
        heads = ["case", "ten times the job", "request bytes", "wall time", "peak memory", "growth"]
        table("Scaling", heads, (row(remote, name, options.repeats) for name in names))
    print(
        "\nA supervisor's prompt holds every earlier report, so part of the request bytes grows as N squared. A batch "
        "is two runs, and `resume` finishes a saved run that paused before publishing. Memory is the peak of Python's "
        f"own allocations, which leaves out SQLite's. Linear means at most {10 * SLACK}x; within requests, no more "
        "than the request bytes. A review makes the same calls for any number of tests."
    )
