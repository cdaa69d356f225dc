import subprocess
import sys


def test_the_published_rates_are_what_the_benchmark_prints(pytestconfig):
    root = pytestconfig.rootpath
    rows = subprocess.check_output([sys.executable, root / "benchmarks/citations.py"], text=True).splitlines()
    page = (root / "docs/citations.md").read_text(encoding="utf-8")

    assert len(rows) == 13
    assert [row for row in rows if row not in page] == []
