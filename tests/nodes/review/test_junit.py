import itertools
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from supervisor_graphs.nodes.review.junit import read_junit
from supervisor_graphs.nodes.review.junit_report import MAX_XML_BYTES
from supervisor_graphs.nodes.review.release import release_policy
from supervisor_graphs.state.errors import InputError

PASS, FAIL, SKIP = "", "<failure/>", "<skipped/>"
EARLY, LATE = 'timestamp="2026-03-02T09:00:00"', 'timestamp="2026-03-02T11:00:00"'
RUN = {"revision": "9f2c41e", "critical_defects": 0}


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, text):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path


def case(name, body=PASS, attributes=""):
    return f'<testcase classname="c" name="{name}" {attributes}>{body}</testcase>'


def suite(attributes, *children):
    return f"<testsuite {attributes}>{''.join(children)}</testsuite>"


def read(first_run, rerun=None, /, **changes):
    facts = {"release": "REL-204", "first_run": RUN, "rerun": RUN} | changes
    return read_junit(first_run, write("facts.json", json.dumps(facts)), rerun)


def read_xml(first_run, rerun=None, /, **changes):
    return read(write("first.xml", first_run), rerun and write("rerun.xml", rerun), **changes)


def counts(sources):
    run = sources["first_run"]
    return run["total"], run["passed"], len(run.get("skipped", []))


def verdict(role, sources):
    return release_policy.role(role).read(sources).verdict


SHOP_TESTS = """
import os, pytest

MODE = os.environ["MODE"]
if MODE == "broken":
    import no_such_module

@pytest.fixture
def till():
    if MODE == "exit":
        pytest.exit("The till is down.")
    yield
    assert MODE != "fail"

def test_parts(subtests):
    for part in range(3):
        with subtests.test(part=part):
            pass

@pytest.mark.skip
def test_never_run(): ...

@pytest.mark.xfail(MODE == "xfail", reason="known")
def test_total(till):
    if MODE == "interrupt":
        raise KeyboardInterrupt
    assert MODE == "pass"
"""


def run_pytest(mode):
    command = [sys.executable, "-m", "pytest", write("test_shop.py", SHOP_TESTS), f"--junitxml={mode}.xml"]
    environment = os.environ | {"MODE": mode, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": ""}
    subprocess.run(command, env=environment, capture_output=True, check=False)
    return f"{mode}.xml"


def test_real_pytest_runs():
    failed, passed, excused = map(run_pytest, ["fail", "pass", "xfail"])
    sources = read(failed, passed)
    assert counts(sources) == (3, 1, 1)
    assert (verdict("engineering", sources), verdict("verification", sources)) == ("blocked", "ready")
    assert release_policy.check(sources) == sources
    assert verdict("verification", read(failed, excused)) == "blocked"
    assert verdict("engineering", read(passed)) == "ready"
    with pytest.raises(InputError, match="must be later"):
        read(passed, failed)


def test_real_pytest_runs_that_did_not_finish():
    assert verdict("engineering", read(run_pytest("broken"))) == "blocked"
    with pytest.raises(InputError, match=r"interrupt\.xml: .*interrupted"):
        read(run_pytest("interrupt"))


def test_a_run_stopped_in_a_fixture_shows_no_sign_of_it_and_cannot_be_a_rerun():
    failed, cut_short = map(run_pytest, ["fail", "exit"])
    assert counts(read(cut_short)) == (2, 1, 1)
    with pytest.raises(InputError, match="same test total"):
        read(failed, cut_short)


REPORTS = {
    "no totals, nested": (
        f"<testsuites>{case('a')}<testsuites>{suite('', case('b'), suite('', case('c', '<error/>')))}</testsuites>"
        "</testsuites>",
        (3, 2, 0),
    ),
    "a namespace": (suite('xmlns="urn:junit"', case("a", FAIL)), (1, 0, 0)),
    "repeated names": (suite("", case("a"), case("a", FAIL), case("a"), case("a#1")), (4, 3, 0)),
    "skipped and in error": (suite('skipped="1"', case("a", SKIP + "<error/>")), (1, 0, 0)),
    "older pytest, teardown": (
        suite('name="pytest" tests="1"', case("a", FAIL), case("a", '<error message="failed on teardown with x"/>')),
        (1, 0, 0),
    ),
    "pytest, retried": (
        '<testsuites name="pytest tests">'
        + suite('tests="2"', case("a"), case("b"), case("a"), case("b", FAIL))
        + "</testsuites>",
        (2, 1, 0),
    ),
    "Surefire, flaky": (
        suite('tests="4" failures="1" errors="1"', case("a", "<flakyFailure/>"), case("b", "<flakyError/>")),
        (2, 2, 0),
    ),
    "Surefire, failed again": (
        suite("", case("a", FAIL + "<rerunFailure/>"), case("b", "<rerunError/>"), case("c", "<rerunFailure/>")),
        (3, 0, 0),
    ),
    "TestNG, ignored": (suite("", case("a"), case("b", "<ignored/>")), (2, 1, 1)),
    "Jest, a hook outside the totals": (suite('tests="1" failures="0"', case("a"), case("hook", FAIL)), (2, 1, 0)),
    "Go, build failure": (
        '<testsuites errors="3">'
        + suite('name="shop/cart" tests="0"', f'<testcase classname="" name="TestMain">{FAIL}</testcase>')
        + suite('name="shop/empty" tests="0"')
        + "</testsuites>",
        (1, 0, 0),
    ),
    "suite-level error": (suite('tests="2" errors="1"', case("a"), "<error/>"), (2, 1, 0)),
    "status": (
        suite("", *(case(s, PASS, f'status="{s}"') for s in ["run", "PASSED", "notrun", "failed", "panicked"])),
        (5, 2, 1),
    ),
    "a log that looks like a result": (suite("", case("a", f"<system-out><![CDATA[{FAIL}]]></system-out>")), (1, 1, 0)),
}


@pytest.mark.parametrize("name", REPORTS)
def test_counts(name):
    xml, expected = REPORTS[name]
    assert counts(read_xml(xml)) == expected


@pytest.mark.parametrize("xml", ["<testsuites/>", suite('tests="0"'), suite("", case("a", SKIP))])
def test_a_run_in_which_nothing_ran_is_unknown(xml):
    assert verdict("engineering", read_xml(xml)) == "unknown"


def test_a_fact_left_out_is_unknown():
    sources = read_xml(suite("", case("a")), first_run={})
    assert [verdict(role.name, sources) for role in release_policy.roles] == ["unknown"] * 3


def test_among_namesakes_no_skip_in_any_order_clears_a_failure():
    runs = list(itertools.product([PASS, FAIL, SKIP], repeat=3))
    for first, rerun in itertools.product([run for run in runs if FAIL in run], runs):
        sources = read_xml(
            *(suite(time, *(case("a", body) for body in run)) for time, run in [(EARLY, first), (LATE, rerun)])
        )
        assert verdict("verification", sources) == ("ready" if set(rerun) == {PASS} else "blocked")


def test_the_suite_is_its_tests_in_any_order_and_any_files():
    first = write("first.xml", suite(EARLY, case("a", FAIL), case("b")))
    shards = [write("1.xml", suite(f'name="1" {LATE}', case("b"))), write("2.xml", suite(LATE, case("a")))]
    assert verdict("verification", read(first, shards)) == "ready"
    with pytest.raises(InputError, match=r"1\.xml.*rerun\.total"):
        read(first, shards[0])
    with pytest.raises(InputError, match=r"rerun\.suite"):
        read(first, [shards[0], write("3.xml", suite(LATE, case("renamed")))])


def test_a_folder_is_read_in_depth_without_summaries_and_each_file_once():
    report = write("reports/TEST-a.xml", suite("", case("a")))
    write("reports/module/TEST-b.XML", suite("", case("b", FAIL)))
    for name in ["a.txt", "failsafe-summary.xml", "testng-results.xml", "suite/testng-failed.xml", "._TEST-a.xml"]:
        write(f"reports/{name}", "<other/>")
    assert counts(read(["reports", report, report.resolve()])) == (2, 1, 0)
    write("reports/coverage.xml", "<coverage/>")
    with pytest.raises(InputError, match=r"coverage\.xml: not JUnit XML"):
        read("reports")


def test_a_failure_in_a_linked_folder_is_seen_once():
    write("reports/a.xml", suite("", case("a")))
    write("elsewhere/b.xml", suite("", case("b", FAIL)))
    for link, target in [("reports/b", "elsewhere"), ("reports/latest", "elsewhere"), ("elsewhere/back", "reports")]:
        Path(link).symlink_to(Path(target).resolve())
    assert counts(read("reports")) == (2, 1, 0)


def test_one_file_cannot_be_both_runs():
    report = write("reports/a.xml", suite("", case("a")))
    with pytest.raises(InputError, match=r"a\.xml: is part of both"):
        read("reports", report.resolve())


@pytest.mark.parametrize(
    "stamp", ["", 'timestamp="soon"', 'timestamp="1970-01-01T00:00:00"', 'timestamp="2026-03-02T11:00:00Z"']
)
def test_a_suite_without_a_comparable_time_needs_the_facts_file(stamp):
    first = suite(EARLY, case("a", FAIL), case("b"))
    rerun = f"<testsuites>{suite(LATE, case('a'))}{suite(stamp, case('b'))}</testsuites>"
    assert "later time: not established" in release_policy.role("verification").read(read_xml(first, rerun)).facts
    assert verdict("verification", read_xml(first, rerun, rerun=RUN | {"ran_at": "2026-03-02T11:00"})) == "ready"


def test_a_suite_left_from_the_first_run_is_refused_whatever_the_facts_say():
    first = suite(EARLY, case("a", FAIL), case("b"))
    rerun = suite(LATE, suite("", case("a")), suite(EARLY, case("b")))
    with pytest.raises(InputError, match=r"rerun\.xml.*must be later"):
        read_xml(first, rerun, rerun=RUN | {"ran_at": "2026-03-02T11:00"})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"first_run": {"passed": 1}}, "'first_run.passed': unknown key"),
        ({"operations": True}, "'operations': must be an object"),
        ({"rerun": {"revision": "0a1b2c3"}}, "'rerun.revision'"),
    ],
)
def test_bad_facts(changes, message):
    with pytest.raises(InputError, match=rf"facts\.json: {message}"):
        read_xml(suite(EARLY, case("a", FAIL)), suite(LATE, case("a")), **changes)


@pytest.mark.parametrize(
    ("xml", "message"),
    [
        ("", "not valid XML"),
        ("<testsuite>\n<testcase", "not valid XML.*line 2"),
        ('<?xml version="1.0" encoding="nope"?><testsuite/>', "unknown encoding"),
        ('<!DOCTYPE testsuite [<!ENTITY a "b">]><testsuite name="&a;"/>', "DOCTYPE"),
        ("<html/>", "its root is <html>"),
        (suite("", case("a"), f"<group>{case('b', FAIL)}</group>"), "not directly inside a suite"),
        (suite('tests="2"', case("a")), "declares 2 tests but shows 1"),
        (f'<testsuites tests="2">{suite("", case("a"))}</testsuites>', "declares 2 tests"),
        (suite('failures="1"', case("a")), "declares 1 failures or errors"),
        (suite('errors="2"', case("a", "<flakyError/>")), "declares 2 failures or errors"),
        (suite('skipped="1"', case("a")), "declares 1 skipped"),
        (suite('failures="-1" errors="1"', case("a")), "whole numbers"),
        pytest.param("<testsuite>" * 5000 + "</testsuite>" * 5000, "nested too deeply", id="deep"),
    ],
)
def test_bad_reports_are_named(xml, message):
    with pytest.raises(InputError, match=rf"first\.xml: .*{message}"):
        read_xml(xml)


def test_bad_paths_are_named():
    Path("empty").mkdir()
    os.truncate(write("huge.xml", ""), MAX_XML_BYTES + 1)
    for path, message in {"empty": "holds no JUnit", "huge.xml": "limit of 50 MB", "gone.xml": "No such file"}.items():
        with pytest.raises(InputError, match=f"{path}: .*{message}"):
            read(path)
    for nothing in ["", []]:
        with pytest.raises(InputError, match="path is empty"):
            read(nothing)
