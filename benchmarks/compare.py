"""Compare this package with its peers: uv run --with-requirements benchmarks/requirements.txt benchmarks/compare.py"""

import argparse
import asyncio
import re
import subprocess
import sys
from statistics import median

import overhead
from contenders import ask_graph, ask_magentic_one, ledger, research
from faults import print_faults
from harness import checked_tally, machine, require, size, stay_local, table
from job import ANSWER, TOOL_CALLS, Job, task
from server import scripted_server

SECTIONS = ["overhead", "ledger", "research", "help", "faults"]
CONTENDERS = {":".join(contender): contender for contender in overhead.CONTENDERS}
STORES = {"none": "no checkpointer", "sqlite": "`SqliteSaver`", "storage": "`open_storage`", "floor": "floor"}
PEERS = ["langchain", "deepagents", "autogen-agentchat", "langgraph-supervisor", "openai-agents"]
LATENCY = 1.0
ROUND_TARGETS = {4: 1.1, 64: 1.5}
LINEAR = 1.1
"""How much more a delegation may store in the largest job than in the smallest."""


def ms(seconds):
    return f"{seconds * 1e3:.1f} ms"


def target(measure, show, ours, other, theirs, most, stretch=None):
    """A row of the table."""
    if ours <= 0 or theirs <= 0:
        return measure, show(ours), f"{other}: {show(theirs)}", "", f"{most}x", "too noisy to tell"
    ratio = ours / theirs
    verdict = "met" if ratio <= most else "**missed**"
    if stretch:
        verdict += f"; stretch of {stretch}x {'met' if ratio <= stretch else 'missed'}"
    return measure, show(ours), f"{other}: {show(theirs)}", f"{ratio:.2f}x", f"{most}x", verdict


def overhead_targets(measured):
    def against_best(measure, show, key, store, *limits):
        for steps, figures in measured.items():
            alike = "sqlite" if store == "storage" else store
            peers = {name: figure[key] for (name, kind), figure in figures.items() if name != "ours" and kind == alike}
            if peers and ("ours", store) in figures:
                best, ours = min(peers, key=peers.get), figures["ours", store][key]
                yield target(f"{measure}, N = {steps}", show, ours, best, peers[best], *limits)

    for store, limits in (("none", [0.5]), ("sqlite", [0.7, 0.5]), ("storage", [0.7, 0.5])):
        yield from against_best(f"overhead a delegation, {STORES[store]}", ms, "overhead", store, *limits)
    small, large = min(measured), max(measured)
    for store in ("sqlite", "storage"):
        yield from against_best(f"checkpoint bytes, {STORES[store]}", size, "stored", store, 0.5, 0.25)
        if small < large and ("ours", store) in measured[small]:
            few, many = (measured[steps]["ours", store]["stored"] / steps for steps in (small, large))
            yield target(f"the same a delegation, N = {large}", size, many, f"ours at N = {small}", few, LINEAR)
    for steps, figures in measured.items():
        if ours := figures.get(("ours", "none")):
            yield target(f"model calls, N = {steps}", "{:.0f}".format, ours["calls"], "5N+1", 5 * steps + 1, 1)
    yield from against_best("bytes that a prefix cache would miss", size, "cache_misses", "none", 1.15)


def ledger_targets(server, sizes):
    def request_bytes(name, run, steps):
        server.begin(Job(steps))
        require(run(server.url, steps)["answer"] == ANSWER, f"{name} did not return the answer")
        return checked_tally(server, name, steps)["request_bytes"]

    for steps in sizes:
        ours = request_bytes("the ledger", lambda *built: ask_graph(ledger(*built)), steps)
        theirs = request_bytes("Magentic-One", ask_magentic_one, steps)
        yield target(f"ledger, request bytes, N = {steps}", size, ours, "Magentic-One", theirs, 0.5)


def research_targets(server, repeats):
    """A round runs from one call of the lead to the next, by the server's clock."""

    async def round_seconds(graph, how, job):
        server.begin(job)
        output = await graph.ainvoke({"task": task()}) if how == "ainvoke" else graph.invoke({"task": task()})
        require(output["status"] == "completed", f"research ended {output['stop_reason']}")
        first, second = checked_tally(server, "research", job.steps)["lead_times"]
        return second - first

    # One loop for all, since ChatOpenAI shares its connections between instances.
    with asyncio.Runner() as loop:
        for subagents, most in ROUND_TARGETS.items():
            graph = research(server.url, subagents)
            for how in ("invoke", "ainvoke"):
                jobs = [Job(1), *[Job(subagents, latency=LATENCY)] * repeats]
                _warm_up, *times = (loop.run(round_seconds(graph, how, job)) for job in jobs)
                measure, waits = f"research round, {subagents} subagents, `{how}`", (TOOL_CALLS + 1) * LATENCY
                yield target(measure, "{:.2f} s".format, median(times), "one subagent's model time", waits, most)


def help_target():
    command = [sys.executable, "-X", "importtime", "-m", "supervisor_graphs", "--help"]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    require("supervisor_graphs.cli" in log, "the imports of `supervise --help` were not logged")
    count = len(re.findall(r"\| +lang(?:graph|chain)", log))
    return "`supervise --help`, LangGraph and LangChain modules", count, "", "", 0, "**missed**" if count else "met"


def details(measured):
    for steps, figures in measured.items():
        for (library, store), figure in sorted(figures.items(), key=lambda item: (item[0][0], item[0][1] != "floor")):
            least, most = (seconds / steps * 1e3 for seconds in figure["range"])
            yield (
                steps,
                f"{library}, {STORES[store]}",
                f"{ms(figure['cpu'] / steps)} ({least:.1f}-{most:.1f})",
                "" if store == overhead.FLOOR else ms(figure["overhead"]),
                size(figure["request_bytes"]),
                f"{size(figure['stored'])} in {figure['checkpoints']:.0f}" if "stored" in figure else "",
            )


def compare(server, sections, contenders, sizes, repeats):
    print(machine(*PEERS), flush=True)
    rows, measured = [], {}
    if "overhead" in sections:
        # Short runs are noisier and cheaper, so they get more rounds.
        rounds = {steps: repeats * (3 if steps < 20 else 1) for steps in sizes}
        measured = {steps: overhead.measure(server, contenders, steps, rounds[steps]) for steps in sizes}
        rows += overhead_targets(measured)
    if "ledger" in sections:
        rows += ledger_targets(server, sizes)
    if "research" in sections:
        rows += research_targets(server, repeats)
    if "help" in sections:
        rows.append(help_target())
    if rows:
        table("Targets", ["measure", "ours", "best peer, or yardstick", "ratio", "at most", "result"], rows)
    if measured:
        heads = ["N", "contender", "CPU a delegation (range)", "above its floor", "requests", "checkpoints"]
        table("Every contender", heads, details(measured))
        print(
            f"\nMedians of {' and '.join(map(str, rounds.values()))} interleaved rounds of process CPU time. A floor "
            "sends its library's very requests through `ChatOpenAI` in a plain loop, and runs the same tools. Each "
            "library keeps its default durability: ours waits for each checkpoint, and the peers do not."
        )
    if "faults" in sections:
        print_faults(server)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS, help="the sections to run")
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=list(CONTENDERS), help="for overhead")
    parser.add_argument("--sizes", nargs="+", type=int, default=[8, 80], metavar="N", help="delegations in the job")
    parser.add_argument("--repeats", type=int, default=3, help="rounds to take a median of; tripled for N under 20")
    parser.add_argument("--profile", choices=CONTENDERS, help="only profile this contender, at the first size")
    parser.add_argument("--top", type=int, default=30, help="functions to show in a profile")
    options = parser.parse_args()
    if min(options.repeats, *options.sizes) < 1:
        parser.error("--repeats and --sizes must be 1 or more")
    stay_local()
    with scripted_server() as remote:
        if options.profile:
            from hotspots import print_profile

            print_profile(remote, *CONTENDERS[options.profile], options.sizes[0], options.top)
        else:
            compare(
                remote, options.only, [CONTENDERS[name] for name in options.contenders], options.sizes, options.repeats
            )
