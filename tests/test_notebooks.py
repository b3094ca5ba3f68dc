"""The notebooks run, and are committed with outputs that are fit to publish."""

import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

ROOT = Path(__file__).parents[1]
NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
PATH_OR_ADDRESS = re.compile(r"(?<![\w.])/[\w.-]+/|\w://")
# The kernel is another process, so a first cell gives it the warning filters of the tests.
APPLY_FILTERS = """
import builtins, warnings
for entry in {!r}:
    action, message, category, *module = entry.split(":")
    warnings.filterwarnings(action, message, getattr(builtins, category), *module)
"""
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def cells_of(path, kind):
    return [cell for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == kind]


@each_notebook
def test_it_is_committed_with_the_outputs_of_one_clean_run(path):
    cells = cells_of(path, "code")
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    outputs = [output for cell in cells for output in cell.outputs]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    for output in outputs:
        assert output.output_type != "error" and output.get("name") != "stderr"
        text = output.get("text") or output.data["text/plain"]
        assert not PATH_OR_ADDRESS.search(text)
        assert "WARNING" not in text and not text.startswith("Skipped")


@each_notebook
def test_its_links_lead_somewhere(path):
    prose = "\n".join(cell.source for cell in cells_of(path, "markdown"))
    targets = re.findall(r"\]\(([\w./-]+)[#)]", prose)
    assert targets
    assert [target for target in targets if not (path.parent / target).exists()] == []


@pytest.mark.slow
@each_notebook
def test_it_runs_without_a_network(path, tmp_path, monkeypatch, pytestconfig):
    monkeypatch.setenv("TFLOGREG_DATA", "digits")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    notebook = nbformat.read(path, as_version=4)
    filters = pytestconfig.getini("filterwarnings")
    notebook.cells.insert(0, nbformat.v4.new_code_cell(APPLY_FILTERS.format(filters)))
    # The client raises an error if a cell does.
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert not any("ConvergenceWarning" in output.get("text", "") for output in outputs)
