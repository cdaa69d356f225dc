"""Where a contender's overhead goes: its CPU profile over every thread, less the profile of its floor."""

import re
from collections import Counter
from pathlib import Path

import yappi
from harness import table
from job import Job
from overhead import FLOOR, Bench

_PROJECT = Path(__file__).resolve().parents[1]


def print_profile(server, library, store, steps, top=30):
    bench = Bench(server, library, steps)
    bench.warm_up([store])
    profile, floor = (bench.run(kind, Job(steps), _profile)["cpu"] for kind in (store, FLOOR))
    for kind, figures in profile.items():
        figures.subtract(floor[kind])

    def ms(seconds):
        return f"{seconds / steps * 1e3:.2f}"

    print(f"\n{library}:{store} above its floor, for each of {steps} delegations. The profiler inflates every time.")
    print("Where the floor never calls a function, its cumulative time still includes the model and tool calls in it.")
    packages = profile["package"]
    rows = ((name, ms(seconds)) for name, seconds in [("all", packages.total()), *packages.most_common(12)])
    table("By package", ["package", "own ms"], rows)
    for order in ("own", "cumulative"):
        rows = (
            (
                f"`{name}`",
                f"{profile['calls'][name] / steps:.1f}",
                ms(profile["own"][name]),
                ms(profile["cumulative"][name]),
            )
            for name, _ in profile[order].most_common(top)
        )
        table(f"By {order} time", ["function", "calls", "own ms", "cumulative ms"], rows)


def _profile(work):
    yappi.clear_stats()
    yappi.set_clock_type("cpu")
    with yappi.run(builtins=True):
        work()
    profile = {kind: Counter() for kind in ("package", "calls", "own", "cumulative")}
    for function in yappi.get_func_stats():
        file = re.sub(r".*/(site-packages|python3\.\d+)/", "", function.module).replace(str(_PROJECT), "ours")
        name = f"{file}:{function.lineno} {function.name}"
        profile["package"][file.partition("/")[0]] += function.tsub
        for kind, value in (("calls", function.ncall), ("own", function.tsub), ("cumulative", function.ttot)):
            profile[kind][name] += value
    return profile
