"""The release policy's sources, from JUnit XML and a small file of the facts that XML does not hold."""

import hashlib
import json
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, NoReturn

from supervisor_graphs.nodes.review.junit_report import Outcome, Report, read_report
from supervisor_graphs.nodes.review.release_records import Label, Operations, Record, RunFacts, check_release
from supervisor_graphs.nodes.review.sources import FilePath, blaming, read_sources
from supervisor_graphs.state.errors import InputError

Reports = FilePath | Sequence[FilePath]

# Maven leaves these beside its reports. They repeat the same results in other formats.
_SUMMARIES = ("testng-results", "testng-failed", "failsafe-summary")


class _Facts(Record):
    release: Label
    first_run: RunFacts | None = None
    operations: Operations | None = None
    rerun: RunFacts | None = None


def _paths(reports: Reports) -> list[Path]:
    given = [reports] if isinstance(reports, str | os.PathLike) else list(reports)
    # An empty path, as from an unset variable, would mean the whole current folder.
    if not given or "" in given:
        raise InputError("A test run needs a JUnit XML file or folder, but the path is empty.")
    return [Path(path) for path in given]


def _raise(error: OSError) -> NoReturn:
    raise error


def _files_in(folder: Path) -> Iterator[Path]:
    """Linked folders are read too, each once: a failure in one that was passed over would go unseen."""
    seen = set()
    for parent, folders, names in os.walk(folder, onerror=_raise, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        for name in names:
            if name.lower().endswith(".xml") and not name.startswith((".", *_SUMMARIES)):
                yield Path(parent, name)


def _files(paths: Sequence[Path]) -> dict[str, Path]:
    """Each report once, by its real path."""
    files: dict[str, Path] = {}
    for path in paths:
        with blaming(path):
            found = sorted(_files_in(path)) if path.is_dir() else [path]
            if not found:
                raise ValueError("the folder holds no JUnit XML file")
            files |= {os.path.realpath(file): file for file in found}
    return files


def _numbered(tests: Iterable[tuple[str, Outcome]]) -> dict[str, Outcome]:
    """Give each test an id of its own, whatever the order in which they ran.

    Namesakes are numbered worst outcome first. If one of them failed, it is number 1, and so is the first to be
    skipped in a rerun without failures: that skip is never taken for one that the first run had too.
    """
    seen: Counter[str] = Counter()
    outcomes = {}
    for name, outcome in sorted(tests):
        seen[name] += 1
        outcomes[f"{name}#{seen[name]}"] = outcome
    return outcomes


def _time(reports: Sequence[Report], pick: Callable[[list[datetime]], datetime]) -> datetime | None:
    """The run's time, if every suite has one and they can be compared."""
    times = [time for report in reports for time in report.times]
    known = [time for time in times if time is not None]
    comparable = len({time.tzinfo is None for time in known}) == 1
    return pick(known) if comparable and len(known) == len(times) else None


def _read_run(files: Iterable[Path], pick_time: Callable[[list[datetime]], datetime]) -> dict[str, Any]:
    reports = [read_report(file) for file in files]
    outcomes = _numbered(test for report in reports for test in report.tests)
    return {
        "total": len(outcomes),
        "passed": sum(outcome is Outcome.PASSED for outcome in outcomes.values()),
        "skipped": [test for test, outcome in outcomes.items() if outcome is Outcome.SKIPPED],
        "suite": "sha256:" + hashlib.sha256(json.dumps(list(outcomes)).encode()).hexdigest(),
        "ran_at": _time(reports, pick_time),
    }


def read_junit(first_run: Reports, facts: FilePath, rerun: Reports | None = None) -> dict[str, Any]:
    """Build checked sources for the release policy.

    Each run is a JUnit XML file, a folder of them, or a list of either. `facts` is a JSON file with the release's
    name, the operations record, and each run's revision and open critical defects.
    """
    stated = read_sources(facts)
    with blaming(facts):
        stated = _Facts.checked(stated).model_dump(exclude_none=True)
    first_files = _files(_paths(first_run))
    # All of a rerun must follow all of the first run, so that a report left over from the first run cannot pass.
    runs = {"first_run": _read_run(first_files.values(), max)}
    blamed = [facts]
    if rerun is not None:
        rerun_paths = _paths(rerun)
        rerun_files = _files(rerun_paths)
        if both := first_files.keys() & rerun_files.keys():
            with blaming(rerun_files[min(both)]):
                raise ValueError("is part of both the first run and the rerun")
        runs["rerun"] = _read_run(rerun_files.values(), min)
        blamed = [rerun_paths[0], facts]
    release = {key: stated[key] for key in ("release", "operations") if key in stated}
    with blaming(*blamed):
        # The reports are checked alone first: a stated time may stand in for theirs, but not hide a contradiction.
        check_release(release | runs)
        return check_release(release | {key: run | stated.get(key, {}) for key, run in runs.items()})
