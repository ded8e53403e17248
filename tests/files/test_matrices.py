"""Matrices and labels as other programs hold them."""

import datetime
import gzip

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import io, sparse

import gaussgm as gm
from gaussgm.cli import main

J = np.array([[150, 1.5, 0], [1.5, 3, -1], [0, -1, 2]])
H = np.array([1.5, 2, -3])


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, text):
    with (gzip.open if name.endswith(".gz") else open)(name, "wt", encoding="utf-8") as file:
        file.write(text)
    return name


TIMES = {
    "naive": pd.date_range("2020-01-01 00:00:00.000000001", periods=3),
    "zoned": pd.date_range("2024-10-27 01:00", periods=3, freq="h", tz="Europe/Paris"),
    "offset": pd.date_range("2020-01-01T00:00+05:30", periods=3, unit="s"),
    "periods": pd.period_range("2020-01-01", periods=3, freq="15min"),
    "quarters": pd.period_range("2020Q1", periods=3, freq="Q-MAR"),
    "spans": pd.to_timedelta([1, 2, 3], unit="D"),
    "intervals": pd.interval_range(pd.Timestamp("2020"), periods=3),
    "pairs": pd.MultiIndex.from_product([["a"], pd.date_range("2020", periods=3)]),
    **{unit: list(np.arange(3).astype(f"datetime64[{unit}]")) for unit in ("ns", "D", "W", "M", "15m")},
    "timedelta64": list(np.arange(3).astype("timedelta64[ns]")),
    "python": [datetime.timedelta(-1, 2, 3), datetime.time(4, 5), datetime.date(2020, 1, 1)],
}


@pytest.mark.parametrize("name", ["model.json", "model.npz"])
@pytest.mark.parametrize("kind", TIMES)
def test_times_as_labels(kind, name):
    graph = gm.GaussianGraph.from_information(H, J, labels=TIMES[kind])
    for model in (graph, graph.to_factors()):
        gm.save(model, name)
        assert list(gm.load(name)) == list(TIMES[kind])
        assert list(map(repr, gm.load(name))) == list(map(repr, TIMES[kind]))


@pytest.mark.parametrize(
    "labels",
    [
        ["% fat", "age", "% water"],
        ["#1", "#2", "#3"],
        ["x", "y", "a;b"],
        ["a;b", "c|d", "e\tf"],
        ["a,b", 'say "c"', "d e"],
        ["001", "002", "010"],
        [0.5, 1.0, 2.5],
        ["0.5", "b", "1e3"],
        [30, 10, 20],
        ["NA", "nan", "-"],
    ],
    ids=str,
)
@pytest.mark.parametrize(
    "options",
    [{}, {"index": False}, {"index_label": "name"}, {"index_label": "#id"}, {"sep": "\t"}, {"sep": ";"}],
    ids=str,
)
def test_labels_as_pandas_writes_them(labels, options):
    pd.DataFrame(J, labels, labels).to_csv("J.csv", **options)
    pd.Series(H, labels).iloc[::-1].to_csv("h.csv", **options | {"index": True})
    graph = gm.load("J.csv", "h.csv")
    assert (list(graph), graph.J.toarray().tolist(), graph.h.tolist()) == (labels, J.tolist(), H.tolist())


@pytest.mark.parametrize(
    "text",
    [
        "# a,b\n2,1\n1,3",
        "% by me, 2020\n2,1\n1,3",
        "% my\n2 1\n1 3\n% made 2020",
        "2,1\n#5,1\n1,3\n#1,1",
        "#,\n,0,1\n0,2,1\n1,1,3",
    ],
)
def test_comments_are_not_taken_for_labels(text):
    graph = gm.load(write("J.csv", text))
    assert (list(graph), graph.J.toarray().tolist()) == ([0, 1], [[2, 1], [1, 3]])


def test_named_rows_with_no_header():
    assert list(gm.load(write("J.csv", "a,2.0,0.5\nb,0.5,3.0"))) == ["a", "b"]


def test_awkward_labels_in_clusters_and_dates_in_h(capsys):
    labels = ["% fat", "a;b", "#1"]
    pd.DataFrame(J, labels, labels).to_csv("J.csv")
    assert main(["diagnose", "J.csv", "--clusters", write("c.csv", "# pairs\n% fat,a;b\n#1\n")]) == 0
    assert capsys.readouterr().out.startswith("2 supernodes")
    days = pd.date_range("2020", periods=3)
    gm.save(gm.GaussianGraph.from_information(0, J, labels=days), "model.json")
    pd.Series(H, days).iloc[::-1].to_csv("h.csv")
    assert_array_equal(gm.load("model.json", "h.csv").h, H)


@pytest.mark.parametrize(
    "text",
    [
        "vector array real general\n3\n4\n0\n6\n",
        "vector array real general\n3 1\n4\n0\n6\n",
        "vector coordinate integer general\n% note\n3 2\n3 6\n1 4\n",
        "matrix array unsigned-integer general\n1 3\n4\n0\n6\n",
    ],
)
@pytest.mark.parametrize("name", ["h.mtx", "h.mtx.gz"])
def test_matrix_market_vectors(text, name):
    io.mmwrite("J.mtx", np.array([[2, 1, 0], [1, 2, 0], [0, 0, 2]], np.uint64))
    graph = gm.load("J.mtx", write(name, f"%%MatrixMarket {text}"))
    assert (graph.h.tolist(), graph.block(0, 1).item()) == ([4, 0, 6], 1)


def write_compressed(name):
    with gzip.open(name, "wb") as file:
        io.mmwrite(file, sparse.coo_array(J))


BINARY = {
    "J.npy": lambda name: np.save(name, np.asfortranarray(J, ">f4")),
    **{
        f"{form}.npz": lambda name: sparse.save_npz(name, sparse.coo_array(J).asformat(name[:3]))
        for form in ("csr", "csc", "coo", "dia", "bsr")
    },
    "plain.npz": lambda name: np.savez(name, J),
    "only.mat": lambda name: io.savemat(name, {"Q": J, "n": 3, "title": "text", "b": H}),
    "named.mat": lambda name: io.savemat(name, {"J": sparse.csc_array(J), "A": np.eye(3)}, do_compression=True),
    "J.mtx.gz": write_compressed,
}


@pytest.mark.parametrize("name", BINARY)
def test_binary_matrices(name):
    BINARY[name](name)
    np.save("h.npy", H)
    graph = gm.load(name, "h.npy")
    assert (graph.J.toarray().tolist(), graph.h.tolist()) == (J.tolist(), H.tolist())


def test_vectors_that_come_with_the_matrix():
    io.savemat("both.mat", {"J": J, "h": H})
    io.savemat("other.mat", {"A": J, "b": H})
    assert_array_equal(gm.load("both.mat").h, H)
    assert_array_equal(gm.load("other.mat", "other.mat").h, H)
    with pytest.raises(gm.ModelError, match="holds 'h'"):
        gm.load("both.mat", covariance=True)


def write_false_header(name):
    with open(name, "wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**6)})


@pytest.mark.parametrize(
    ("name", "writer", "message"),
    [
        ("two.mat", lambda name: io.savemat(name, {"A": J, "B": J}), "'A', 'B'; expected one matrix, or one named J"),
        ("complex.npy", lambda name: np.save(name, J * 1j), "complex"),
        ("pickled.npy", lambda name: np.save(name, J.astype(object)), "not a usable"),
        ("false.npy", write_false_header, "not a usable"),
        ("text.mat", lambda name: write(name, "hello"), "not a usable"),
        ("new.mat", lambda name: write(name, "MATLAB 7.3".ljust(124) + "\0\2IM"), "-v7"),
        ("vast.npz", lambda name: sparse.save_npz(name, sparse.coo_array((2 * 10**9,) * 2)), "claims"),
        ("plain.mtx.gz", lambda name: np.eye(2).tofile(name), "not a usable .gz"),
    ],
)
def test_bad_binary_files(name, writer, message):
    writer(name)
    with pytest.raises(gm.ModelError, match=f"{name}: .*{message}"):
        gm.load(name)


def test_a_covariance(capsys):
    pd.DataFrame(J, list("abc"), list("abc")).to_csv("cov.csv")
    mean = pd.Series(H, list("abc")).iloc[::-1]
    mean.to_csv("mean.csv")
    io.savemat("both.mat", {"S": J, "mean": H})
    for name, given in (("cov.csv", "mean.csv"), ("cov.csv", mean), ("cov.csv", H), ("both.mat", None)):
        graph = gm.load(name, covariance=True, mean=given)
        assert_allclose(graph.J @ J, np.eye(3), atol=1e-12)
        assert_allclose(gm.exact(graph).mean, H)
    assert main(["infer", "cov.csv", "--covariance", "--mean", "mean.csv"]) == 0
    assert capsys.readouterr().out.splitlines()[2].split()[:3] == ["a", "1.5", "150"]


def test_the_two_forms_are_not_mixed():
    np.save("J.npy", J)
    gm.save(gm.templates.diabetes(), "model.json")
    for name, options in (
        ("J.npy", {"mean": H}),
        ("J.npy", {"h": H, "covariance": True}),
        ("model.json", {"covariance": True}),
    ):
        with pytest.raises(gm.ModelError, match="a covariance"):
            gm.load(name, **options)


@pytest.mark.parametrize(
    "text",
    ["h,node\n2,b\n1,a\n", ",node,h\n0,b,2\n1,a,1\n", "Results\nNode;mean;h;note\na;7;1,0;checked\nb;8;2,0\n"],
)
def test_h_is_found_by_the_name_of_its_column(text, tmp_path):
    (tmp_path / "J.csv").write_text("a,b\n2,0\n0,2\n")
    (tmp_path / "h.csv").write_text(text)
    assert gm.load(tmp_path / "J.csv", h=tmp_path / "h.csv").h.tolist() == [1, 2]
