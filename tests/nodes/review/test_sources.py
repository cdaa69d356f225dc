import os
import tracemalloc

import pytest

from supervisor_graphs.nodes.review.sources import MAX_JSON_BYTES, read_sources
from supervisor_graphs.state.errors import InputError


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_reads_any_object(tmp_path, encoding):
    path = tmp_path / "sources.json"
    path.write_text('{"café": {"a": [1, 2.5, null]}, "b": {"a": true}}', encoding=encoding)
    assert read_sources(str(path)) == {"café": {"a": [1, 2.5, None]}, "b": {"a": True}}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{\n"a": 1,\n"b" 2}', "not valid JSON.*line 3"),
        (b"", "not valid JSON"),
        (b'{"a": "\xe9"}', "not valid JSON.*utf-8"),
        (b"[]", "must hold a JSON object"),
        (b'{"run": {"passed": 48, "total": 50, "passed": 50}}', "'passed' is given more than once"),
        (b'{"a": NaN}', "NaN is not a finite number"),
        (b'{"a": 1e999}', "1e999 is not a finite number"),
        pytest.param(b"[" * 1_000_000, "nested too deeply", id="deep"),
        pytest.param(b"{}".ljust(MAX_JSON_BYTES + 1), "limit of 16 MB", id="huge"),
    ],
)
def test_refusals_name_the_file(tmp_path, content, message):
    path = tmp_path / "sources.json"
    path.write_bytes(content)
    with pytest.raises(InputError, match=rf"sources\.json: .*{message}"):
        read_sources(path)


def test_an_unreadable_path_is_named_on_one_printable_line(tmp_path):
    with pytest.raises(InputError, match="No such file") as refusal:
        read_sources(tmp_path / "a\n\x1b[2J.json")
    assert r"a\n\x1b[2J.json" in str(refusal.value)


def test_a_small_file_takes_little_memory(tmp_path):
    (path := tmp_path / "sources.json").write_text("{}")
    tracemalloc.start()
    try:
        assert read_sources(path) == {}
        assert tracemalloc.get_traced_memory()[1] < MAX_JSON_BYTES / 10
    finally:
        tracemalloc.stop()


def test_a_file_at_the_limit_is_read_whole(tmp_path):
    (path := tmp_path / "sources.json").write_bytes(b'{"a": 1}'.rjust(MAX_JSON_BYTES))
    assert read_sources(path) == {"a": 1}


def test_a_pipe_is_read():
    reading, writing = os.pipe()
    with os.fdopen(reading), os.fdopen(writing, "w") as writer:
        writer.write('{"a": 1}')
        writer.close()
        assert read_sources(f"/dev/fd/{reading}") == {"a": 1}
