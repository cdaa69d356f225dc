import contextlib
import os
import shutil
import tempfile
from pathlib import Path

import pytest

from supervisor_graphs import create_review_supervisor, release_policy, run_review
from support.reviews import RECHECK, scripted


@pytest.fixture
def directory():
    """A task directory's path, in memory where that can be had: a review spends most of its time in fsync."""
    memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    with tempfile.TemporaryDirectory(dir=memory) as folder, contextlib.chdir(folder):
        yield Path(folder).resolve() / "task"


@pytest.fixture
def build(directory):
    def build(model, sources=RECHECK, policy=release_policy, **options):
        return create_review_supervisor(model, policy, sources=sources, directory=directory, **options)

    return build


@pytest.fixture(scope="session")
def _original(tmp_path_factory):
    run_review(scripted(), path := tmp_path_factory.mktemp("review"), RECHECK)
    return path


@pytest.fixture
def published(_original, directory):
    """A copy of a finished review of `recheck`."""
    return shutil.copytree(_original, directory)
