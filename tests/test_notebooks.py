"""Each notebook runs from top to bottom in a fresh kernel, and shows what its text says."""

import os
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

ROOT = Path(__file__).parent.parent
# What each notebook's text claims, checked in its own kernel after its last cell.
CLAIMS = {
    "1_rings_and_traversals": """
assert model.selected_[:2].all() and model.selected_.sum() <= 3
assert model.score(test.X, test.y) > 1.2
""",
    "2_cortical_thickness": """
import pathlib
assert abs(naive.x_loadings_[-1]).max() > 0.7 and abs(model.x_loadings_[-1, :2]).max() < 0.2
assert test.p_values[1] < 0.01
assert pathlib.Path("thickness_report.html").is_file()
""",
    "3_dynamic_connectivity": """
assert set(X.columns[model.selected_]) >= {"score_2", "score_7"}
assert test.p_values[0] < 0.01 and test.p_values[1] > 0.05
change = np.abs(np.diff(model.traverse(0, [-2, 2]), axis=0)[0, :, 0, 1])
assert change[3:].min() > 3 * change[:2].max()
""",
    "4_fragments_and_graphs": """
assert not fit.domain_[0, -1]
assert (within.adjacency_ == process.adjacency(20)).mean() > 0.98
assert (found & true).sum() >= 0.8 * max(true.sum(), found.sum())
""",
}


def test_every_notebook_is_run():
    assert sorted(path.stem for path in (ROOT / "notebooks").glob("*.ipynb")) == sorted(CLAIMS)


@pytest.mark.parametrize("name", CLAIMS)
def test_notebook(name, tmp_path):
    notebook = nbformat.read(ROOT / "notebooks" / f"{name}.ipynb", as_version=4)
    nbformat.validate(notebook)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not any(cell.outputs for cell in code), "notebooks are stored without outputs"
    notebook.cells.append(nbformat.v4.new_code_cell(CLAIMS[name]))
    # Without MPLBACKEND the kernel draws inline, as it does for a reader.
    env = {key: value for key, value in os.environ.items() if key != "MPLBACKEND"}
    env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), env.get("PYTHONPATH")]))
    client = NotebookClient(notebook, timeout=900, startup_timeout=300)
    client.execute(cwd=str(tmp_path), env=env)

    for cell in code:
        drawn = sum("image/png" in output.get("data", {}) for output in cell.outputs)
        assert drawn == sum(line.startswith("plots.") for line in cell.source.splitlines())
