from pathlib import Path

import pytest

nbclient = pytest.importorskip("nbclient", reason="the tutorials extra is not installed")
nbformat = pytest.importorskip("nbformat")

ROOT = Path(__file__).parents[1]

ON_A_CLUSTER = """
from dask.distributed import Client

REPLICATES = 2
client = Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
"""
SAME_AS_SERIAL = """
client.shutdown()
client = None
pd.testing.assert_frame_equal(figure_4[:5], replicate(against_gabp, 5), check_dtype=False)
assert figure_3["diagonal", "gabp.pre"][0] == change_of_variables(0)["diagonal", "gabp.pre"]
"""


@pytest.fixture
def execute(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    return lambda notebook: nbclient.NotebookClient(notebook, timeout=600).execute()


@pytest.mark.parametrize("path", sorted(ROOT.glob("tutorials/*.ipynb")), ids=lambda path: path.stem)
def test_tutorial_runs_and_draws(path, execute):
    outputs = [output for cell in execute(nbformat.read(path, 4)).cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)


def test_replicates_on_a_local_cluster_match_serial_ones(execute):
    notebook = nbformat.read(ROOT / "tutorials" / "4-supernodes.ipynb", 4)
    (parameters,) = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", []))
    parameters.source = ON_A_CLUSTER
    notebook.cells.append(nbformat.v4.new_code_cell(SAME_AS_SERIAL))
    execute(notebook)
