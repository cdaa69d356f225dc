import time

import pytest

from supervisor_graphs.nodes.citations import check_report, passages_of

URL = "https://example.org/dam"
RUNS = [*"[(\"'`1\n", "[1]", "[a](", "[a[a]", "1,000", "a.", '"a" ', "Sources\n- a\n", f"It is 5 [{URL}]. ", f"{URL}("]
TEXTS = {repr(run): lambda size, run=run: f"x {run * (size // len(run))} y" for run in RUNS}
TEXTS["accents"] = lambda size: "a" + "\u0301" * size + "\u0316" * size


def as_report(text):
    check_report(text, text, [{"source": URL, "text": "5"}])


def as_source(text):
    assert check_report(f'It is 77 "in all" [{URL}].', None, [{"source": URL, "text": text}]).sources[0]["number"]


def as_search_result(text):
    passages_of("search", {"query": "dam"}, text)


def cpu_seconds(read, text):
    start = time.thread_time()
    read(text)
    return time.thread_time() - start


@pytest.mark.parametrize("read", [as_report, as_source, as_search_result])
@pytest.mark.parametrize("name", TEXTS)
def test_sixteen_times_the_text_takes_far_less_than_256_times_as_long(read, name):
    small, large = (cpu_seconds(read, TEXTS[name](size)) for size in (1_500, 24_000))
    assert large < 64 * small + 0.25


def test_an_entity_with_thousands_of_digits_is_text():
    as_source("&#" + "1" * 5000)
