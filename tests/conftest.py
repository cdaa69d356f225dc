import asyncio
import os

import pytest
from hypothesis import settings

from support import services
from support.provider import Provider

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _no_skips_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _no_skips_in_ci((yield))


def _no_skips_in_ci(report):
    if report.skipped and os.environ.get("SUPERVISOR_TESTS_NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"A skip is a failure here: {report.longrepr}"
    return report


@pytest.fixture(autouse=True)
def _own_environment(request, monkeypatch, tmp_path_factory):
    """No test reaches a provider or a tracing service that the developer's shell is set up for."""
    if not request.node.get_closest_marker("live"):
        for name in [name for name in os.environ if name.startswith(("OPENAI_", "LANGSMITH_", "LANGCHAIN_"))]:
            monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))


@pytest.fixture(params=["invoke", "ainvoke"])
def run(request):
    """Calls a graph, once each way."""
    if request.param == "invoke":
        return lambda graph, *args, **options: graph.invoke(*args, **options)
    return lambda graph, *args, **options: asyncio.run(graph.ainvoke(*args, **options))


@pytest.fixture
def quick_retries(monkeypatch):
    monkeypatch.setattr("supervisor_graphs.runtime.models.FIRST_PAUSE", 0.001)


@pytest.fixture
def provider(quick_retries):
    with Provider() as server:
        yield server


@pytest.fixture
def redis_server():
    pytest.importorskip("redis")
    with services.Redis() as server:
        yield server


@pytest.fixture(scope="session")
def postgres_server():
    pytest.importorskip("langgraph.checkpoint.postgres")
    with services.Postgres() as server:
        yield server
