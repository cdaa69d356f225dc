"""Kills real processes at every point of a run, resumes each, and checks that nothing was lost or repeated.

uv run --extra postgres benchmarks/kills.py                 the full matrix; starts its own PostgreSQL on loopback
uv run --extra postgres benchmarks/kills.py --sample 50     a seeded sample of it
"""

import argparse
import gc
import itertools
import multiprocessing
import random
import sys
import tempfile
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from durability import cases
from durability.killing import Run

from supervisor_graphs import open_storage
from supervisor_graphs.state.review import Request
from support.services import Postgres

WIDEST_FAN_OUT = 2
"""Of model calls, in any of the cases."""
SERIES = 4
"""Runs of each kind that are killed again and again."""
REVIEW_CALLS = Request.model_fields["max_model_calls"].default
COLUMNS = ("runs", "kills", "in flight, run again", "out of budget", "faults")


def trial(run, kills, unkilled):
    """Kills one run at each of `kills` in turn, and lets it finish. Returns its counts and its faults."""
    with tempfile.TemporaryDirectory() as directory:
        run, lives = replace(run, directory=Path(directory)), []
        for kill in [*kills, None]:
            lives.append(run.live(kill))
            if not lives[-1].was_killed:
                break
    calls, ending = [call for life in lives for call in life.calls], lives[-1].ending
    found = sorted({*repeats(lives), *unfinished(lives), *(outcome(run, lives, unkilled) if ending else ())})
    counts = (
        1,
        len(lives) - 1,
        len(calls) - len({call["name"] for call in calls}),
        bool(ending) and ending["output"]["stop_reason"] == "max-model-calls",
        len(found),
    )
    return dict(zip(COLUMNS, counts, strict=True)), found


def unfinished(lives):
    yield from (f"it raised an error\n{life.crash}" for life in lives if life.crash)
    if not (lives[-1].ending or lives[-1].crash):
        yield "it did not finish"


def repeats(lives):
    """A call may run again only if its result was not saved, and nothing that comes after it had begun."""
    keys, saved, passed = {}, set(), set()
    for life in lives:
        for index, call in enumerate(life.calls):
            kind, name = call["kind"], call["name"]
            if call["key"] in saved:
                yield f"a saved {kind} call ran again"
            if name in passed or name in [earlier["name"] for earlier in life.calls[:index]]:
                yield f"a finished {kind} call ran again"
            if keys.setdefault(name, call["key"]) != call["key"]:
                yield f"a {kind} call ran again with another key"
        saved |= life.saved_keys
        passed |= {first["name"] for first, then in itertools.combinations(life.calls, 2) if in_line(first, then)}
    if len(set(keys.values())) < len(keys):
        yield "two calls had the same key"


def in_line(first, then):
    """Whether two calls are in one line of work, and not in sibling branches of a fan-out."""
    return all(ours == theirs for ours, theirs in zip(first["branch"], then["branch"], strict=False))


def outcome(run, lives, unkilled):
    calls = [call for life in lives for call in life.calls]
    output, usage = lives[-1].ending["output"], lives[-1].ending["usage"]
    made, counted = sum(call["kind"] == "model" for call in calls), usage["model_calls"]
    if run.calls and max(made, counted) > run.calls:
        yield "the budget was exceeded"
    if run.calls or run.case == "review":
        # A kill can spend a reservation whose call had not yet begun.
        if not made <= counted <= made + WIDEST_FAN_OUT * (len(lives) - 1):
            yield "the count of calls is wrong"
    elif usage != unkilled.ending["usage"]:
        yield "the usage differs"
    names, expected = {call["name"] for call in calls}, {call["name"] for call in unkilled.calls}
    if output["stop_reason"] == "max-model-calls":
        # A review starts a batch only if all of it fits.
        room = (run.calls or REVIEW_CALLS) - counted
        if room >= (WIDEST_FAN_OUT if run.case == "review" else 1) or not names <= expected:
            yield "it stopped with budget left"
    elif output != unkilled.ending["output"] or names != expected:
        yield "the result differs"


def trials(run, chance):
    """Every kill of one kind of run, found by running it once unkilled."""
    with tempfile.TemporaryDirectory() as directory:
        unkilled = replace(run, directory=Path(directory), durability=None).live()
    assert unkilled.ending and unkilled.ending["output"]["status"] == "completed", unkilled
    points = unkilled.ending["points"]
    singles = [[(kind, number)] for kind, count in points.items() for number in range(count)]
    series = [
        lambda: ("write", chance.randrange(20)),
        lambda: ("model", chance.randrange(4)),
        lambda: ("time", chance.uniform(0, 0.1)),
        lambda: chance.choice([("tool", chance.randrange(2)), ("write", chance.randrange(40))]),
    ]
    return [(run, kills, unkilled) for kills in singles + [[pick() for _ in range(6)] for pick in series]]


def kinds_of_run(options, postgres):
    for case in options.case:
        # Also warms this process up, so that each fork starts with the imports done.
        with tempfile.TemporaryDirectory() as directory:
            needs = Run(case, "invoke", None, None, Path(directory)).live().ending["usage"]["model_calls"]
            with open_storage(Path(directory, "warm.sqlite")) as storage:
                cases.build(case, storage, Path(directory, "warm")).invoke({"task": cases.TASK}, cases.THREAD)
        # With one call to spare, a run survives one lost call and reaches its budget on the second.
        for database, mode, calls in itertools.product(options.database, ("invoke", "ainvoke"), (None, needs + 1)):
            yield Run(case, mode, calls, postgres if database == "postgres" else None, Path(), options.durability)


def label(run):
    return f"{run.case}, {'PostgreSQL' if run.postgres else 'SQLite'}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--sample", type=int, help="runs to kill, spread over the cases and databases")
    parser.add_argument("--seed", default="0")
    parser.add_argument("--case", nargs="+", choices=cases.CASES, default=cases.CASES)
    parser.add_argument("--database", nargs="+", choices=("sqlite", "postgres"), default=("sqlite", "postgres"))
    parser.add_argument("--durability", choices=("async", "exit"), help="a weaker setting, to see the checks fail")
    parser.add_argument("--jobs", type=int, default=multiprocessing.cpu_count())
    options = parser.parse_args()
    chance, rows = random.Random(options.seed), defaultdict(Counter)
    with ExitStack() as cleanup:
        postgres = None
        if "postgres" in options.database:
            postgres = cleanup.enter_context(Postgres()).new_database()
            open_storage(postgres).close()
        groups = [trials(run, chance) for run in list(kinds_of_run(options, postgres))]
        if options.sample:
            groups = [sample(group, -(-options.sample // len(groups)), chance) for group in groups]
        work = [one for group in groups for one in group]
        gc.freeze()  # Or each child's first collection would copy every page of its parent.
        pool = cleanup.enter_context(ProcessPoolExecutor(options.jobs, multiprocessing.get_context("fork")))
        for (run, kills, _), (counts, faults) in zip(work, pool.map(trial, *zip(*work, strict=True)), strict=True):
            rows[label(run)].update(counts)
            for fault in faults:
                print(f"FAULT {label(run)}, {run.mode}, budget {run.calls}, killed at {kills}: {fault}", flush=True)
    rows["all"] = sum(rows.values(), Counter())
    print(f"{'':22}" + "  ".join(f"{column:>5}" for column in COLUMNS))
    for name, counts in rows.items():
        print(f"{name:22}" + "  ".join(f"{counts[column]:{max(5, len(column))}}" for column in COLUMNS))
    return bool(rows["all"]["faults"])


def sample(group, size, chance):
    """Calls are few beside writes, so each kind of kill is as likely as any other."""
    kinds = Counter((len(kills), kills[0][0]) for _, kills, _ in group)
    weights = [1 / kinds[len(kills), kills[0][0]] / (SERIES if len(kills) > 1 else 1) for _, kills, _ in group]
    return chance.choices(group, weights, k=size)


if __name__ == "__main__":
    sys.exit(main())
