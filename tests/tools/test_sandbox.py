import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain_core.tools import ToolException

from supervisor_graphs.tools import python_tool
from supervisor_graphs.tools.sandbox import MODULES


def run(code, **limits):
    return python_tool(**limits).invoke({"code": code})


@pytest.mark.parametrize(
    ("code", "result"),
    [
        ("print('a')\n6 * 7", "a\n42"),
        ("x = 'é'; x, 0  # a pair", "('é', 0)"),
        ("x = 1\r\n(x\r\n - 1)\r\n", "0"),
        ("for n in range(2):\n    print(n)", "0\n1"),
        ("import re\nre.findall('\\d', 'a1')", "['1']"),
        ("from dataclasses import dataclass\n@dataclass\nclass P:\n    x: int\nP(1)", "P(x=1)"),
        (f"import {MODULES}", "The code ran and printed nothing. Use print() to see a result."),
        ("print('x' * 8_000, end='')", "x" * 8_000),
        ("print('x' * 8_001, end='')", "x" * 8_000 + "\n[cut at 8,000 characters]"),
        ("'x' * 1_000_000", "'" + "x" * 7_999 + "\n[cut at 8,000 characters]"),
    ],
    ids=lambda text: text[:20],
)
def test_returns_printed_output_and_the_last_value(code, result):
    assert run(code) == result


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("print('so far')\n1 / 0", "(?s)so far.*line 2.*ZeroDivisionError"),
        ("1 +", "SyntaxError"),
        ("import socket", "ModuleNotFoundError"),
        ("import os\nos.getenv('HOME')", "not supported"),
        ("'x' * 50_000_000", "MemoryError"),
        ("x = [1]\nfor _ in range(50):\n    x = [x, x]\nx", "MemoryError"),
        ("#" * 100_001, "over 100,000"),
    ],
    ids=lambda text: text[:20],
)
def test_errors_name_their_cause(code, cause):
    with pytest.raises(ToolException, match=cause):
        run(code, memory=5_000_000)


@pytest.mark.parametrize("body", ["pass", "print('x' * 999)", "time.sleep(60)"])
def test_an_endless_loop_is_stopped(body):
    with pytest.raises(ToolException, match="TimeoutError") as raised:
        run(f"import time\nwhile True: {body}", seconds=0.1)
    assert len(str(raised.value)) < 20_000


def test_files_can_be_neither_read_nor_written(tmp_path):
    file = tmp_path / "file"
    file.write_text("mine")
    for mode in "rw":
        with pytest.raises(ToolException, match="PermissionError"):
            run(f"open({str(file)!r}, {mode!r})")
    assert file.read_text() == "mine"


def test_calls_share_nothing_even_from_64_threads():
    tool = python_tool()
    with ThreadPoolExecutor(64) as pool:
        assert list(pool.map(tool.invoke, (f"x = {n}\nx" for n in range(64)))) == [str(n) for n in range(64)]
    with pytest.raises(ToolException, match="NameError"):
        tool.invoke("x")


@pytest.mark.parametrize("limits", [{"seconds": 0}, {"seconds": float("nan")}, {"memory": -1}])
def test_limits_must_be_positive(limits):
    with pytest.raises(ValueError, match="positive"):
        python_tool(**limits)


def test_no_extra_is_imported_and_no_process_is_left():
    script = """
import os, sys
from supervisor_graphs.tools import python_tool
print(python_tool().invoke("1 + 1"), {"markitdown", "ddgs", "trafilatura"} & set(sys.modules))
try:
    os.waitpid(-1, os.WNOHANG)
except ChildProcessError:
    print("no child")
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120, check=True)
    assert done.stdout == "2 set()\nno child\n"
