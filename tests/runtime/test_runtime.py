import io
import multiprocessing
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from children import python
from numpy.testing import assert_array_equal

import gaussgm as gm
from benchmarks import gallery
from gaussgm.runtime import progress


def test_small_jobs_import_no_compiler_until_there_are_many():
    code = """
        import sys
        import gaussgm as gm
        model = gm.templates.diabetes()
        gm.exact(model).var, gm.gabp_m(model, [[0, 1], [2, 3], [4, 5]]).var, gm.convergent_gabp(model).var
        print(sorted({"numba", "networkx", "pydot", "pandas", "matplotlib", "tqdm"} & set(sys.modules)))
        for _ in range(1000):
            gm.exact(model).var
        print("numba" in sys.modules)
    """
    assert python(code).communicate()[0].split() == ["[]", "True"]


def solve(job):
    rng = np.random.default_rng(job)
    if job % 4 == 3:
        system = gm.templates.constant_velocity(3, 1, 1, observation_cov=1)
        result = gm.kalman_smoother(system, system.simulate(500, rng)[1])
    else:
        graph = gm.GaussianGraph.from_information(
            rng.standard_normal(22_500), gallery.grid_laplacian((150, 150), 1.0, job)
        )
        result = (gm.exact, gm.gabp, gm.convergent_gabp)[job % 4](graph)
    return np.array([result.mean, result.var])


@pytest.mark.parametrize("mode", ["compiled"], indirect=True)
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_threads_and_forked_workers_give_the_serial_answers(mode):
    serial = list(map(solve, range(8)))
    with ThreadPoolExecutor(8) as threads:
        answers = [list(threads.map(solve, range(8)))]
    if "fork" in multiprocessing.get_all_start_methods():
        with multiprocessing.get_context("fork").Pool(2) as pool:
            answers.append(pool.map_async(solve, range(8)).get(120))
    for results in answers:
        for result, expected in zip(results, serial, strict=True):
            assert_array_equal(result, expected)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_ctrl_c_stops_an_endless_run():
    code = """
        import signal, threading
        import gaussgm as gm
        signal.signal(signal.SIGINT, signal.default_int_handler)
        model = gm.templates.grid((300, 300), 0.2, h=1)
        gm.gabp(model)
        try:
            threading.Timer(0.3, print, ["running"], {"flush": True}).start()
            gm.gabp(model, iterations=10**9)
        except KeyboardInterrupt:
            print("stopped")
    """
    with python(code) as child:
        try:
            assert child.stdout.readline() == "running\n"
            child.send_signal(signal.SIGINT)
            assert child.communicate(timeout=60)[0] == "stopped\n"
        finally:
            child.kill()


@pytest.mark.parametrize(
    ("terminal", "wanted", "shown"), [(True, True, True), (True, False, False), (False, True, False)]
)
def test_slow_work_shows_a_bar_on_a_terminal(monkeypatch, terminal, wanted, shown):
    class Stream(io.StringIO):
        def isatty(self):
            return terminal

    monkeypatch.setattr(progress, "DELAY_SECONDS", 0)
    monkeypatch.setattr(sys, "stderr", stream := Stream())
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    gm.gabp(gm.templates.cycle(5, 0.3, h=1), progress=wanted)
    assert ("belief propagation" in stream.getvalue()) == shown
