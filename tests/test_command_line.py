import csv
import json
from pathlib import Path

import numpy as np
import pytest
from cases import awkward_graph
from numpy.testing import assert_allclose
from scipy import io
from scipy.sparse.linalg import spsolve

import gaussgm as gm
from gaussgm.cli import main

EXAMPLES = Path(__file__).parents[1] / "examples"
DIABETES, HOMEWORK = EXAMPLES / "diabetes.json", EXAMPLES / "homework.csv"


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        return main(list(map(str, arguments))), *capsys.readouterr()

    return run


def test_the_paper_example(run):
    status, out, _ = run("infer", DIABETES, "--engine", "gabp-m", "--clusters", 2, "--residual-tol", 1e-10)
    headline, header, first, *_ = out.splitlines()
    assert status == 0
    assert "19 iterations" in headline
    assert "approximate" in headline
    assert header.split() == ["node", "mean", "variance", "h", "J"]
    assert_allclose(
        list(map(float, first.split())), [0, 0.0152591, 1.266359, 0.0152591 / 1.266359, 1 / 1.266359], atol=1e-7
    )


def test_no_convergence_says_what_to_try(run):
    status, out, err = run("infer", DIABETES, "--engine", "gabp")
    assert (status, out) == (1, "")
    assert "--engine convergent" in err
    assert "(model" not in err


@pytest.mark.parametrize("engine", ["exact", "gabp", "convergent", "fmp"])
def test_engines_and_json_output(run, engine):
    assert (
        run("infer", HOMEWORK, "--h", EXAMPLES / "homework-h.csv", "--engine", engine, "--output", "out.json")[0] == 0
    )
    result = json.loads(Path("out.json").read_text())
    assert result["exact_variances"] == (engine in ("exact", "fmp"))
    expected = np.linalg.solve(np.loadtxt(HOMEWORK, delimiter=",", skiprows=1), [1, 2, 3, 4])
    assert {node["node"]: node["mean"][0] for node in result["marginals"]} == pytest.approx(dict(zip("abcd", expected)))


@pytest.mark.parametrize("engine", ["exact", "gabp"])
def test_a_real_matrix(run, data, engine):
    path = data / "matrices" / "bodyy4.mtx"
    np.savetxt("h.txt", np.ones(17546))
    assert run("infer", path, "--h", "h.txt", "--engine", engine, "--output", "out.csv")[0] == 0
    assert_allclose(
        np.loadtxt("out.csv", delimiter=",", skiprows=1)[:, 1],
        spsolve(io.mmread(path).tocsc(), np.ones(17546)),
        atol=1e-7,
    )


def test_csv_keeps_labels_as_text_and_vector_nodes_whole(run):
    gm.save(gm.clustering.merge(awkward_graph(), {"pair": ["a:b", "node"]}), "model.npz")
    rows = list(csv.DictReader(run("infer", "model.npz", "--format", "csv")[1].splitlines()))
    assert {"'=1+1", '"', "1", "'1'", "é"} <= {row["node"] for row in rows}
    block = [[float(row[column]) for column in ("J_0", "J_1")] for row in rows[:2]]
    assert_allclose(block, np.linalg.inv(np.linalg.inv(awkward_graph().J.toarray())[:2, :2]))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("c.txt", "b d\na\nc"),
        ("c.csv", "b,d\na,\nc,"),
        ("c.csv", "b;d\na\nc"),
        ("c.csv", "node,cluster\na,x\nb,y\nd,y"),
        ("c.csv", ",node,cluster\n0,b,0\n1,d,0\n"),
        ("c.csv", "Cluster,node,note\nx,b,checked\nx,d,\n"),
        ("c.json", '[["b", "d"]]'),
    ],
)
def test_clusters_files(run, name, text):
    Path(name).write_text(text)
    assert run("diagnose", HOMEWORK, "--clusters", name)[1].startswith("3 supernodes, 3 edges")


def test_an_iterate_and_its_messages(run):
    gm.save(gm.templates.chain(2, 0.5, h=[1, 2]), "pair.json")
    out = run("infer", "pair.json", "--iterations", 1, "--messages")[1]
    assert [line.split() for line in out.splitlines()[-3:]] == [
        ["sender", "receiver", "h", "J"],
        ["1", "0", "1", "-0.25"],
        ["0", "1", "0.5", "-0.25"],
    ]
    assert run("infer", "pair.json", "--messages", "--format", "csv")[1].splitlines()[1] == "1,0,1.0,-0.25"
    document = json.loads(
        run("infer", DIABETES, "--clusters", 2, "--iterations", 2, "--messages", "--format", "json")[1]
    )
    assert (document["iterations"], np.shape([message["J"] for message in document["messages"]])) == (2, (6, 2, 2))


@pytest.mark.parametrize("form", ["text", "csv", "json"])
def test_marginals_that_lack_a_form_are_printed(run, form):
    assert "-143.9" in run("infer", DIABETES, "--iterations", 3, "--format", form)[1]
    graph = gm.FactorGraph()
    graph.add_variables(["a", "b"])
    graph.add_measurement({"a": 1, "b": -1}, 0, cov=1)
    graph.add_prior("a", 7.25, cov=1, name="prior")
    gm.save(graph, "flat.json")
    graph.add_measurement({"a": 1}, 7.25, cov=0)
    gm.save(graph, "exact.json")
    for arguments in (["flat.json", "--iterations", 0, "--init", "priors"], ["exact.json"]):
        status, out, _ = run("infer", *arguments, "--format", form)
        assert (status, "7.25" in out, "nan" in out.lower()) == (0, True, False)


def test_draw_and_explore(run):
    model = gm.load(HOMEWORK)
    assert run("draw", HOMEWORK, "--edge-labels")[1] == gm.to_pydot(model, edge_labels=True).to_string()
    assert run("draw", HOMEWORK, "--iterations", 2, "--around", "d", "--hops", 1, "--output", "part.dot")[0] == 0
    part = gm.to_pydot(gm.gabp(model, iterations=2), around="d", hops=1)
    assert Path("part.dot").read_text("utf-8") == part.to_string()
    assert "4 {" not in run("draw", DIABETES, "--clusters", 2, "--around", 4)[1]
    assert run("explore", HOMEWORK, "--root", "c", "--iterations", 3, "--damping", 0.5, "--output", "page.html")[0] == 0
    assert Path("page.html").read_text("utf-8") == gm.explore(model, root="c", iterations=3, damping=0.5).html


def test_compile_runs_each_job(run, monkeypatch):
    done = []
    monkeypatch.setattr(gm.precompile, "JOBS", {"one": lambda: done.append(1), "two": lambda: done.append(2)})
    status, out, _ = run("compile")
    assert (status, out.splitlines()[:2], done) == (0, ["Compiling one", "Compiling two"], [1, 2])


def test_tree(run):
    out = run("tree", HOMEWORK, "--root", "b", "--layers", 3)[1]
    assert out.startswith("b\n|- a\n|  |- c\n|  `- d\n`- c\n   |- a\n   `- d\n")
    assert "positive definite: yes" in out
    assert run("tree", DIABETES, "--root", 0, "--layers", 3, "--clusters", 2, "--output", "tree.json")[0] == 0
    assert repr(gm.load("tree.json")) == "GaussianGraph(5 nodes, 10 variables, 4 edges)"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["infer", "absent.mtx"], "absent.mtx: No such file"),
        (["infer", "singular.csv"], "singular"),
        (["infer", "singular.csv", "--output", "singular.csv"], "overwrite"),
        (["infer", DIABETES, "--engine", "gabp-m"], "needs --clusters"),
        (["infer", DIABETES, "--damping", 0.5], "--damping is for"),
        (["infer", DIABETES, "--clusters", 0], "at least 1"),
        (["infer", DIABETES, "--clusters", "singular.csv"], "singular.csv: node 1 is in clusters"),
        (["infer", DIABETES, "--output", "absent/out.csv"], "absent/out.csv: No such file"),
        (["infer", Path(__file__).parent / "samples" / "v1-dynamical_system.json"], "kalman_smoother"),
        (["infer", DIABETES, "--engine", "exact", "--messages"], "--messages is for --engine gabp or gabp-m"),
        (["infer", DIABETES, "--iterations", 2, "--tol", 1e-3], "--tol would do nothing"),
        (["draw", DIABETES, "--output", "graph.gif"], ".svg, .png"),
        (["explore", DIABETES, "--root", 9, "--output", "page.html"], "--root: no node is labelled '9'"),
        (["tree", DIABETES, "--root", "x", "--layers", 2], "no node is labelled 'x'"),
    ],
)
def test_mistakes_get_a_message_and_status_2(run, arguments, message):
    Path("singular.csv").write_text("1,1\n1,1\n")
    status, out, err = run(*arguments)
    assert (status, out) == (2, "")
    assert message in err
