import datetime
import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from cases import AWKWARD_LABELS, random_system
from numpy.testing import assert_array_equal
from scipy import io, sparse

import gaussgm as gm
from gaussgm import templates

SAMPLES = Path(__file__).parents[1] / "samples"
J = np.array([[150, 1.5, 0], [1.5, 3, -1], [0, -1, 2]])
TYPED_LABELS = [*AWKWARD_LABELS, 2.5, None, False, b"\x00", (("a",), ()), frozenset({1, "b"}), np.int32(9), 10**30]
TYPED_LABELS += [datetime.date(2020, 1, 2), datetime.datetime(2020, 1, 2, 3), "\ud800"]


def sample_graph():
    graph = gm.GaussianGraph()
    graph.add_node("a", h=[0.1, -0.0], J=[[4, 1 / 3], [1 / 3, 5]])
    graph.add_node(("b", 1), h=1e-300, J=3)
    graph.add_node(1, J=2)
    graph.add_edge(1, ("b", 1), J=-0.7)
    graph.add_edge("a", 1, J=[0.5, 0.25])
    return graph


def sample_factor_graph():
    graph = gm.FactorGraph()
    graph.add_variable("x", 2)
    graph.add_variables([0, "0"])
    graph.add_prior("x", [1, 2], cov=[4, 0.25])
    graph.add_measurement({"0": 1, "x": [0.1, 0.7], 0: -1}, 3, cov=4, name=("sum", 1))
    graph.add_potential([0, "x"], h=[1, 2, 3], J=[[2, 0.1, 0], [0.1, 1, 0], [0, 0, 0]])
    graph.add_measurements([[0, 0, 1, 1], [0, 0, 0, 0]], [5, 6], cov=16, name="bulk")
    return graph


def sample_system():
    driven = templates.local_level(0.1, observation_cov=2).replace(control=0.5, inputs=[1, 2, 3])
    return driven + templates.autoregressive([0.5], 0.75)


def assert_same_graph(loaded, original):
    assert [(type(label), label) for label in loaded] == [(type(label), label) for label in original]
    assert [loaded.dim(label) for label in loaded] == [original.dim(label) for label in original]
    assert loaded.edges == original.edges
    assert loaded.h.tobytes() == original.h.tobytes()
    assert_array_equal(loaded.J.toarray(), original.J.toarray())


def assert_same(loaded, original):
    assert type(loaded) is type(original)
    if isinstance(original, gm.GaussianGraph):
        assert_same_graph(loaded, original)
    elif isinstance(original, gm.FactorGraph):
        assert_same_graph(loaded.to_graph(), original.to_graph())
        assert [(name, loaded.scope(name)) for name in loaded.factors] == [
            (name, original.scope(name)) for name in original.factors
        ]
        assert gm.exact(loaded).log_evidence == pytest.approx(gm.exact(original).log_evidence, rel=1e-14)
    else:
        for name in gm.LinearDynamicalSystem.__annotations__:
            if not name.startswith("_"):
                np.testing.assert_equal(getattr(loaded, name), getattr(original, name))


def typed_graph():
    cycle = templates.cycle(len(TYPED_LABELS), 1 / 7, h=np.pi)
    return gm.GaussianGraph.from_information(cycle.h, cycle.J, labels=TYPED_LABELS)


MODELS = {
    "graph": sample_graph,
    "factor_graph": sample_factor_graph,
    "dynamical_system": sample_system,
    "labels": typed_graph,
    "potentials": lambda: sample_graph().to_factors(),
    "chain": lambda: templates.kalman_factors(
        templates.constant_velocity(1, 0.3, 1, observation_cov=3), [1, np.nan, 2, 4]
    ),
    "varying": lambda: random_system(np.random.default_rng(0), 4, 3, 2, singular=True)[0],
    "stationary": lambda: templates.autoregressive([0.3, 0.1], 1),
    "empty": gm.GaussianGraph,
    "no factors": gm.FactorGraph,
}


@pytest.mark.parametrize("suffix", [".json", ".npz"])
@pytest.mark.parametrize("name", MODELS)
def test_round_trip(name, suffix, tmp_path):
    gm.save(MODELS[name](), tmp_path / f"model{suffix}")
    assert_same(gm.load(tmp_path / f"model{suffix}"), MODELS[name]())


@pytest.mark.parametrize("suffix", [".json", ".npz"])
@pytest.mark.parametrize("name", ["graph", "factor_graph", "dynamical_system"])
def test_version_1_files_always_load(name, suffix):
    """These files stand for users' files. Never write them again."""
    assert_same(gm.load(SAMPLES / f"v1-{name}{suffix}"), MODELS[name]())


@pytest.mark.parametrize("suffix", [".json", ".npz"])
def test_a_failed_save_leaves_the_old_file(suffix, tmp_path, monkeypatch):
    path = tmp_path / f"model{suffix}"
    gm.save(sample_graph(), path)
    with pytest.raises(gm.ModelError, match="cannot be saved"):
        gm.save(gm.GaussianGraph.from_information(0, 1, labels=[object()]), path)

    def interrupt(descriptor):
        raise KeyboardInterrupt

    monkeypatch.setattr(os, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        gm.save(templates.diabetes(), path)
    assert list(tmp_path.iterdir()) == [path]
    assert_same(gm.load(path), sample_graph())


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


def test_a_factor_graph_typed_by_hand(write):
    factors = [{"terms": [["a", 1]], "z": 1, "cov": 4}, {"terms": [["a", -1], ["b", 1]], "z": 2, "precision": 2}]
    result = gm.exact(
        gm.load(write("f.json", json.dumps({"kind": "factor_graph", "variables": ["a", "b"], "factors": factors})))
    )
    assert (result.mean.tolist(), result.var.tolist()) == (pytest.approx([1, 3]), pytest.approx([4, 4.5]))


def test_shared_inputs(data):
    labels = {"from-excel-europe.csv": list("abc"), "title-row.csv": list("abc"), "from-r.csv": ["a", "NA", "c"]}
    same, refuse = (sorted((data.parent / "inputs" / kind).iterdir()) for kind in ("same", "refuse"))
    assert (len(same), len(refuse)) >= (9, 6)
    for path in same:
        assert_same(gm.load(path), gm.GaussianGraph.from_information(0, J, labels=labels.get(path.name)))
    for path in refuse:
        with pytest.raises(gm.ModelError, match=rf"{path.name}: .*line \d"):
            gm.load(path)


@pytest.mark.parametrize(
    ("name", "outcome"),
    [
        ("bcsstk01", 818.9775299),
        ("ex5", 198.3576711),
        ("can_24", "pattern"),
        ("complex", "complex"),
        ("cover", "not symmetric"),
        ("full", "not symmetric"),
        ("skew_fp64", "skew"),
        ("full_symmetric", None),
    ],
)
def test_forms_of_matrix_market(data, name, outcome):
    path = data / "matrix-market" / f"{name}.mtx"
    if isinstance(outcome, str):
        with pytest.raises(gm.ModelError, match=outcome):
            gm.load(path)
        return
    assert_array_equal(gm.load(path).J.toarray(), sparse.csr_array(io.mmread(path)).toarray())
    assert outcome is None or gm.exact(gm.load(path)).logdet == pytest.approx(outcome)


WRITERS = {
    "numpy.txt": (lambda path: np.savetxt(path, J, header="a matrix, 3 by 3"), None),
    "pandas.csv": (lambda path: pd.DataFrame(J).to_csv(path, index=False), None),
    "named.tsv": (
        lambda path: pd.DataFrame(J, ["x y", "b,c", "d"], ["x y", "b,c", "d"]).iloc[::-1].to_csv(path, sep="\t"),
        ["x y", "b,c", "d"],
    ),
    "years.csv": (
        lambda path: pd.DataFrame(J, [7, 5, 9], [7, 5, 9]).rename_axis("id").to_csv(path, sep=";", decimal=","),
        [7, 5, 9],
    ),
    "r.txt": (
        lambda path: path.write_text('"V1" "V2" "V3"\n"1" 150 1.5 0\n"2" 1.5 3 -1\n"3" 0 -1 2\n'),
        ["V1", "V2", "V3"],
    ),
    "offset.csv": (lambda path: path.write_bytes(b",My model,,\r,,,\r,150,1.5,0\r,1.5,3,-1\r,0,-1,2\r"), None),
    "dense.mtx": (lambda path: io.mmwrite(path, J), None),
    "general.mtx": (lambda path: io.mmwrite(path, sparse.coo_array(J), symmetry="general"), None),
}


@pytest.mark.parametrize("name", WRITERS)
def test_matrices_as_programs_save_them(name, tmp_path):
    writer, labels = WRITERS[name]
    writer(tmp_path / name)
    assert_same(gm.load(tmp_path / name), gm.GaussianGraph.from_information(0, J, labels=labels))


@pytest.mark.parametrize(
    "text",
    [
        "1.5\n2\n-3\n",
        "h\n1.5\n2\n-3",
        "0\n1.5\n2.0\n-3.0\n",
        "1.5, 2, -3",
        "1,5;2;-3",
        "c,a,b\n-3,1.5,2",
        ",0\nc,-3\na,1.5\nb,2",
        '"","x"\n"1",1.5\n"2",2\n"3",-3',
        "b\t2\na\t1,5\nc\t-3",
        "Potential;\n;\nnode;h\na;1,5\nb;2\nc;-3",
        "%%MatrixMarket matrix array real general\n3 1\n1.5\n2\n-3\n",
    ],
)
def test_forms_of_h(text, write):
    assert gm.load(write("J.csv", "a,b,c\n1,0,0\n0,1,0\n0,0,1"), write("h.csv", text)).h.tolist() == [1.5, 2, -3]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1\n2", "holds 2 entries; expected 3"),
        ("0,5\n1,5\n2,5", "decimal comma"),
        ("a,1\nb,2\nz,3", "'z'"),
        ("1\nNA\n3", "line 2"),
        ("node,h\na,NA\nb,2\nc,3", "line 2, column 2"),
        ("1O\n2\n3", "expected 3"),
    ],
)
def test_bad_h(text, message, write):
    with pytest.raises(gm.ModelError, match=f"h.csv: .*{message}"):
        gm.load(write("J.csv", "a,b,c\n1,0,0\n0,1,0\n0,0,1"), write("h.csv", text))


BANNER = "%%MatrixMarket matrix coordinate real symmetric\n"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("typo.csv", "15O,1.5,0\n1.5,3,-1\n0,-1,2", "line 1, column 1: '15O' is not a number"),
        ("hole.csv", ",1.5,0\n1.5,3,-1\n0,-1,2", "line 1, column 1 is empty"),
        ("missing.csv", "NA,1,2\n1,3,-1\n2,-1,2", "line 1, column 1"),
        ("names.csv", ",a,b\na,1,0\nc,0,1", "line 3 is named 'c'"),
        ("uneven.csv", "a,b\n1,0.5\n0.25,1", "line 2.*not symmetric"),
        ("thousands.tsv", "1,500\t0\n0\t2", "thousands"),
        ("mixed.csv", "1,5;0\n0;2.5", "line 2, column 2"),
        ("wide.csv", "1,0,0\n0,1,0", "square"),
        ("empty.csv", "", "no rows"),
        ("latin.csv", "é\n1".encode("cp1252"), "UTF-8"),
        ("book.xlsx", "", "ends in"),
        ("outside.mtx", BANNER + "2 2 1\n3 1 1", r"line 3: \(3, 1\)"),
        ("vast.mtx", BANNER + "2000000000 2000000000 1\n1 1 1", "line 2 claims"),
        ("nan.mtx", BANNER + "1 1 1\n% note\n1 1 nan", "line 4"),
        ("newer.json", '{"version": 3, "kind": "new"}', "version 3.*upgrade"),
        ("misspelt.json", '{"J": 1, "H": 2}', "unknown key 'H'"),
        ("twice.json", '{"J": 1, "J": 2}', "twice"),
        ("deep.json", "[" * 100_000, "nested"),
        ("label.json", '{"J": 1, "labels": ' + "[" * 50 + "]" * 50 + "}", "nested"),
        (
            "implied.json",
            '{"kind": "factor_graph", "variables": ["a"], "dims": [90000], "factors": [{"variables": ["a"], "J": 1}]}',
            "imply",
        ),
        ("text.npz", "hello", "not a usable"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_bad_files(name, content, message, write):
    with pytest.raises(gm.ModelError, match=f"{name}: .*{message}"):
        gm.load(write(name, content))


def test_an_archive_may_hold_no_pickle_and_no_false_header(tmp_path):
    np.savez(tmp_path / "pickled.npz", document=np.array([{}], object))
    with zipfile.ZipFile(tmp_path / "vast.npz", "w") as archive, archive.open("document.npy", "w") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": (10**12,)})
    for name, message in (("pickled.npz", "object values"), ("vast.npz", "claims shape")):
        with pytest.raises(gm.ModelError, match=message):
            gm.load(tmp_path / name)


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on address space")
def test_fuzzed_files_give_models_or_model_errors(tmp_path):
    here = Path(__file__).parents[1]
    environment = os.environ | {"PYTHONPATH": str(here.parent), "OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run(
        [sys.executable, here / "fuzz.py", tmp_path, "6000"], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    loaded, refused = map(int, done.stdout.split())
    assert loaded > 300
    assert refused > 3000
