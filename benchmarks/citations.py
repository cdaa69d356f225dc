"""Count both errors of the citation check on a model-made set of claims: uv run benchmarks/citations.py"""

import argparse
import tomllib
from pathlib import Path

from supervisor_graphs.nodes.citations import check_report

SOURCES = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))["sources"]


def text_of(source, documents):
    return (documents / source["file"]).read_text(encoding="utf-8") if documents else source["excerpt"]


def judged(documents):
    """Each claim is a report, which the citation agent returns unchanged, in a run that read every source."""
    passages = [{"source": source["name"], "text": text_of(source, documents)} for source in SOURCES]
    for case in (case for source in SOURCES for case in source["claims"]):
        is_false = "replace" in case
        report = case["claim"].replace(*case["replace"]) if is_false else case["claim"]
        yield is_false, case["kind"], report, check_report(report, report, passages).unsupported


def print_table(results):
    print("| claims | kind | count | errors | rate |\n| --- | --- | --- | --- | --- |")
    for is_false, group, error in ((False, "honest", "flagged"), (True, "falsified", "missed")):
        cases = [(kind, is_false != bool(flags)) for falsified, kind, _, flags in results if falsified == is_false]
        for row in [*sorted({kind for kind, _ in cases}), "all"]:
            wrong = [is_wrong for kind, is_wrong in cases if row in (kind, "all")]
            print(f"| {group} | {row} | {len(wrong)} | {sum(wrong)} {error} | {sum(wrong) / len(wrong):.0%} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--documents", type=Path, help="the `_sources` of Python 3.11's manual: use its whole files")
    parser.add_argument("--errors", action="store_true", help="also list each claim that was judged wrongly")
    options = parser.parse_args()
    if options.documents and not all((options.documents / source["file"]).is_file() for source in SOURCES):
        parser.error(f"{options.documents} is not the `_sources` folder of Python 3.11's manual")
    results = list(judged(options.documents))
    print_table(results)
    for is_false, kind, report, flags in results if options.errors else ():
        if is_false != bool(flags):
            print(f"{kind}: {report}", *(f"({flag['reason']})" for flag in flags))
