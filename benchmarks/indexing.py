"""Time the document tools on generated folders: uv run benchmarks/indexing.py"""

import random
import statistics
import tempfile
import time
from functools import partial
from itertools import accumulate
from pathlib import Path

from supervisor_graphs.tools import document_tools

WORDS = [f"w{rank}" for rank in range(50_000)]
ZIPF = list(accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))  # word frequencies like those of prose
rng = random.Random(0)


def words(count):
    return " ".join(rng.choices(WORDS, cum_weights=ZIPF, k=count))


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def measure(files, scratch):
    size = 0
    for number in range(files):
        path = scratch / "documents" / str(number // 100) / f"{number}.txt"
        path.parent.mkdir(parents=True, exist_ok=True)
        size += path.write_text("\n\n".join(words(100) for _ in range(8)))
    build = partial(document_tools, scratch / "documents", index=scratch / "index.sqlite")
    first, unchanged = seconds(build), seconds(build)
    search, _ = build()
    searching = statistics.median(seconds(partial(search.invoke, words(5))) for _ in range(30))
    print(f"| {files:,} | {size / 1e6:.1f} MB | {first:.2f} s | {unchanged * 1e3:.0f} ms | {searching * 1e3:.0f} ms |")


if __name__ == "__main__":
    print("| files | size | first indexing | nothing changed | median search |\n| --- | --- | --- | --- | --- |")
    for files in (1_000, 10_000):
        with tempfile.TemporaryDirectory() as scratch:
            measure(files, Path(scratch))
