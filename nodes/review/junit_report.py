"""What one JUnit XML file says: the outcome of each test, and when its suites ran."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime
from enum import IntEnum
from pathlib import Path
from typing import NoReturn, TypeVar
from xml.etree import ElementTree
from xml.parsers import expat

from junitparser import Attr, Element, Error, Failure, Skipped, xunit2

from supervisor_graphs.nodes.review.release_records import parse_time
from supervisor_graphs.nodes.review.sources import blaming, read_bytes

MAX_XML_BYTES = 50_000_000

_PASSED_STATUSES = {"", "run", "pass", "passed", "success", "ok"}
_SKIPPED_STATUSES = {"notrun", "skip", "skipped", "disabled", "ignored", "pending", "untested"}

_Child = TypeVar("_Child", bound=Element)


class Outcome(IntEnum):
    """Worst first."""

    FAILED = 0
    SKIPPED = 1
    PASSED = 2


@dataclass
class Report:
    """`times` has an entry for each suite that holds a test: `None` if the suite does not say when it ran."""

    tests: list[tuple[str, Outcome]] = field(default_factory=list)
    times: list[datetime | None] = field(default_factory=list)


class _Ignored(Skipped):
    """TestNG's word for a skip."""

    _tag = "ignored"


class _Case(xunit2.TestCase):
    ITER_TYPES = xunit2.TestCase.ITER_TYPES | {"ignored": _Ignored}
    status = Attr()


class _Suite(Element):
    """Keeps the totals as written: junitparser's own suite recounts all of them when one is missing."""

    _tag = "testsuite"
    name = Attr()
    timestamp = Attr()
    tests = Attr()
    failures = Attr()
    errors = Attr()
    skipped = Attr()


class _Suites(_Suite):
    _tag = "testsuites"


def _children(parent: Element, kind: type[_Child]) -> list[_Child]:
    return list(parent.iterchildren(kind))  # type: ignore[no-untyped-call]


def _refuse_doctype(*_: object) -> NoReturn:
    raise ValueError("has a DOCTYPE, which JUnit XML does not use")


def _parse(path: Path) -> ElementTree.Element:
    """Parse the tags and attributes. The text is logs and stack traces, which nothing here reads."""
    builder, parser = ElementTree.TreeBuilder(), expat.ParserCreate()
    parser.StartElementHandler, parser.EndElementHandler = builder.start, builder.end
    parser.StartDoctypeDeclHandler = _refuse_doctype
    try:
        parser.Parse(read_bytes(path, MAX_XML_BYTES), True)
    except (expat.ExpatError, LookupError) as error:
        raise ValueError(f"not valid XML: {error}") from error
    return builder.close()


def _time(timestamp: str | None) -> datetime | None:
    try:
        time = parse_time(timestamp)
    except ValueError:
        return None
    # Jest writes the epoch for a suite that never started.
    return time if time.year > 1970 else None


def _outcome(case: _Case, shown: Counter[str]) -> Outcome:
    """Judge a case, and add to `shown` what a suite's totals may have counted for it."""
    entries = list(case)
    failed = any(isinstance(e, Failure | Error | xunit2.RerunFailure | xunit2.RerunError) for e in entries)
    status = (case.status or "").strip().lower()
    skips = sum(isinstance(entry, Skipped) for entry in entries) or int(status in _SKIPPED_STATUSES)
    shown["cases"] += 1
    shown["retries"] += sum(isinstance(entry, xunit2.InterimResult) for entry in entries)
    shown["skips"] += skips
    if failed or status not in _PASSED_STATUSES | _SKIPPED_STATUSES:
        shown["failures"] += 1
        return Outcome.FAILED
    return Outcome.SKIPPED if skips else Outcome.PASSED


def _refuse_hidden_results(suite: _Suite, shown: Counter[str], by_pytest: bool) -> None:
    """Refuse a suite whose totals tell of something that its cases do not show."""
    totals = (suite.tests, suite.failures, suite.errors, suite.skipped)
    if not all(total.strip().isdecimal() for total in totals if total):
        raise ValueError(f"the totals of {_title(suite)} are not all whole numbers")
    tests, failures, errors, skips = (int(total or 0) for total in totals)
    # Surefire counts each retry as a test and a failure. pytest counts subtests, but writes no case for them.
    if not by_pytest and tests > shown["cases"] + shown["retries"] + shown["suite errors"]:
        raise ValueError(f"{_title(suite)} declares {tests} tests but shows {shown['cases']}")
    if failures + errors > shown["retries"] and not (shown["failures"] or shown["suite errors"]):
        raise ValueError(f"{_title(suite)} declares {failures + errors} failures or errors but shows none")
    if skips > shown["skips"]:
        raise ValueError(f"{_title(suite)} declares {skips} skipped tests but shows {shown['skips']}")


def _title(suite: _Suite) -> str:
    return f"the suite {suite.name[:80]!r}" if suite.name else "a suite"


def _is_teardown_error(case: _Case) -> bool:
    return any((error.message or "").startswith("failed on teardown") for error in _children(case, Error))


def _own_tests(suite: _Suite, shown: Counter[str], by_pytest: bool) -> list[tuple[str, Outcome]]:
    tests: list[tuple[str, Outcome]] = []
    position: dict[str, int] = {}
    for case in _children(suite, _Case):
        if not case.name:
            raise ValueError("a test case has no name, as when a run is interrupted")
        name, outcome = f"{case.classname or suite.name or ''}::{case.name}", _outcome(case, shown)
        # pytest's names are unique: a repeat is the same test's teardown, or another attempt at it.
        if name in position and (by_pytest or _is_teardown_error(case)):
            tests[position[name]] = (name, min(outcome, tests[position[name]][1]))
        else:
            position[name] = len(tests)
            tests.append((name, outcome))
    if any(_children(suite, kind) for kind in (Error, Failure)):
        shown["suite errors"] += 1
        tests.append((suite.name or "", Outcome.FAILED))
    return tests


def _read_suite(suite: _Suite, report: Report, time: datetime | None, by_pytest: bool) -> Counter[str]:
    shown: Counter[str] = Counter()
    if suite.timestamp:
        time = _time(suite.timestamp)
    if tests := _own_tests(suite, shown, by_pytest):
        report.tests += tests
        report.times.append(time)
    for child in _children(suite, _Suite) + _children(suite, _Suites):
        shown.update(_read_suite(child, report, time, by_pytest))
    _refuse_hidden_results(suite, shown, by_pytest)
    return shown


def read_report(path: Path) -> Report:
    with blaming(path):
        root, report = _parse(path), Report()
        if root.tag not in ("testsuite", "testsuites"):
            raise ValueError(f"not JUnit XML: its root is <{root.tag[:80]}>, not <testsuites> or <testsuite>")
        suite = _Suite.fromelem(root)  # type: ignore[no-untyped-call]
        shown = _read_suite(suite, report, None, by_pytest=root.get("name") == "pytest tests")
        if shown["cases"] < sum(1 for _ in root.iter("testcase")):
            raise ValueError("not JUnit XML: a <testcase> is not directly inside a suite")
        return report
