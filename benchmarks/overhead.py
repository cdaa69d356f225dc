"""CPU and checkpoint bytes for the job, each contender beside a floor that makes its requests with no framework."""

import gc
import random
import sqlite3
import tempfile
import time
from collections import defaultdict
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from statistics import median

from contenders import LOOK_UP, ask_graph, deep_agent, langchain_agent, one_step
from harness import chat, checked_tally, require
from job import ANSWER, Job
from langchain_core.messages import convert_to_messages
from langgraph.checkpoint.sqlite import SqliteSaver

from supervisor_graphs import open_storage

FLOOR = "floor"
LIBRARIES = {"ours": one_step, "langchain": langchain_agent, "deepagents": deep_agent}
STORES = {"none": None, "sqlite": lambda path: SqliteSaver.from_conn_string(str(path)), "storage": open_storage}
CONTENDERS = [(library, store) for library in LIBRARIES for store in STORES if store != "storage" or library == "ours"]


def cpu_seconds(work):
    # Freezing spares each contender the collector's walks over the others' modules.
    gc.collect()
    gc.freeze()
    start = time.process_time()
    work()
    return time.process_time() - start


class Bench:
    """One library's graph, built once and warmed up, and its floor."""

    def __init__(self, server, library, steps):
        self.server, self.library, self.steps = server, library, steps
        self.graph, self.model = LIBRARIES[library](server.url, steps), chat(server.url)
        self.requests = []

    def warm_up(self, stores):
        for store in stores:
            self.run(store, Job(2))
        self.requests = self.server.requests()
        self.run(FLOOR, Job(2))
        self.run("none", Job(self.steps))
        self.requests = self.server.requests()

    def run(self, store, job, measure=cpu_seconds):
        name, stored = f"{self.library}:{store}", {}
        self.server.begin(job)
        if store == FLOOR:
            cost = measure(_plain_loop(self.model, self.requests))
            require(self.server.requests() == self.requests, f"the floor did not send the requests of {self.library}")
        elif store == "none":
            cost = measure(partial(_answer, name, self.graph))
        else:
            with _database(STORES[store], stored) as saver:
                cost = measure(partial(_answer, name, self.graph.copy({"checkpointer": saver})))
            require(stored["graphs"] > job.steps, f"{name} did not checkpoint every specialist's run")
        return {"cpu": cost, **stored, **checked_tally(self.server, name, job.steps)}


def measure(server, contenders, steps, repeats):
    """The median of each figure, by library and store. Each round runs everything once, in a new order."""
    benches = {library: Bench(server, library, steps) for library in dict(contenders)}
    for library, bench in benches.items():
        bench.warm_up(store for owner, store in contenders if owner == library)
    entries = [*contenders, *((library, FLOOR) for library in benches)]
    samples, rng = defaultdict(list), random.Random(0)
    for _ in range(repeats):
        for library, store in rng.sample(entries, len(entries)):
            samples[library, store].append(benches[library].run(store, Job(steps)))
    figures = {entry: _summary(samples[entry]) for entry in entries}
    for (library, _), figure in figures.items():
        figure["overhead"] = (figure["cpu"] - figures[library, FLOOR]["cpu"]) / steps
    return {entry: figures[entry] for entry in entries}


def _summary(runs):
    keys = runs[0].keys() & {"cpu", "stored", "checkpoints", "calls", "request_bytes", "cache_misses"}
    times = [run["cpu"] for run in runs]
    return {key: median(run[key] for run in runs) for key in keys} | {"range": (min(times), max(times))}


def _answer(name, graph):
    output = ask_graph(graph, {"configurable": {"thread_id": "1"}})
    require(output["answer"] == ANSWER, f"{name} did not return the answer")


def _plain_loop(model, requests):
    """Replays recorded requests through `ChatOpenAI`, and runs the tool that a reply names."""
    calls = []
    for request in requests:
        options = {key: value for key, value in request.items() if key not in ("messages", "model", "stream")}
        calls.append((convert_to_messages(request["messages"]), options))

    def loop():
        for messages, options in calls:
            for call in model.invoke(messages, **options).tool_calls:
                if call["name"] == LOOK_UP.name:
                    LOOK_UP.invoke(call)

    return loop


@contextmanager
def _database(open_saver, stored):
    """A saver on a new file. Afterwards, `stored` says what the file holds."""
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "checkpoints.sqlite")
        with open_saver(path) as saver:
            saver.setup()
            yield saver
        with closing(sqlite3.connect(path)) as database:
            database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            counts = database.execute("SELECT count(*), count(DISTINCT checkpoint_ns) FROM checkpoints").fetchone()
        stored.update(checkpoints=counts[0], graphs=counts[1], stored=path.stat().st_size)
