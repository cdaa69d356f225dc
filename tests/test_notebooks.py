import json
import re
from pathlib import Path

import pytest

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def code_cells(notebook):
    return [cell for cell in notebook["cells"] if cell["cell_type"] == "code"]


def pictures(notebook):
    """What each cell shows. Its text holds times and ids, which differ from run to run."""
    return [[sorted(it["data"]) for it in cell["outputs"] if "data" in it] for cell in code_cells(notebook)]


def test_there_is_one_for_each_variant_and_one_on_testing():
    assert [path.stem[2:] for path in NOTEBOOKS] == ["one-step", "research", "ledger", "review", "testing"]


@each_notebook
def test_a_notebook_runs_and_shows_what_it_was_saved_with(path, tmp_path):
    nbclient, nbformat, *_ = map(pytest.importorskip, ("nbclient", "nbformat", "ipykernel", "pygraphviz"))
    notebook = nbformat.read(path, as_version=4)
    saved = pictures(notebook)
    nbclient.execute(notebook, cwd=str(tmp_path), timeout=300)
    assert pictures(notebook) == saved


@each_notebook
def test_a_notebook_is_saved_after_one_clean_run(path):
    cells = code_cells(json.loads(path.read_bytes()))
    assert [cell["execution_count"] for cell in cells] == list(range(1, len(cells) + 1))
    for output in (output for cell in cells for output in cell["outputs"]):
        assert output["output_type"] != "error" and output.get("name") != "stderr"
        output.get("data", {}).pop("image/png", None)
        assert not re.search(r"""["'\s(]/(home|Users|root|tmp|usr|var|private)/|[A-Z]:\\\\""", json.dumps(output))
