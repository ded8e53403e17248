import threading
from types import SimpleNamespace

import pytest
import threadpoolctl
from children import printed

from gaussgm.runtime import Team, blas


def limits_in_a_team(read):
    both = threading.Barrier(2, timeout=60)

    def look(_):
        both.wait()
        return threading.get_ident(), read()

    with Team(2) as team:
        seen = dict(team.map(look, range(2)))
    assert len(seen) == 2
    return list(seen.values())


def real_limits():
    by_thread, shared = blas._libraries()
    files = [library.filepath for library in by_thread + shared]
    return {library["num_threads"] for library in threadpoolctl.threadpool_info() if library["filepath"] in files}


@pytest.mark.parametrize("from_another_thread", [False, True])
def test_blas_has_one_thread_inside_a_users_limit_which_comes_back(from_another_thread):
    before = real_limits()
    if not before:
        pytest.skip("threadpoolctl cannot control this BLAS")
    seen = []
    with threadpoolctl.threadpool_limits(2):
        job = threading.Thread(target=lambda: seen.extend(limits_in_a_team(real_limits)))
        job.start() if from_another_thread else job.run()
        if from_another_thread:
            job.join()
        assert real_limits() == {2}
    assert seen == [{1}, {1}]
    assert real_limits() == before


def test_a_limit_for_each_thread_is_set_in_each(monkeypatch):
    class LikeMKL(threading.local):
        internal_api, num_threads = "mkl", 8

        def set_num_threads(self, count):
            self.num_threads = count

    library = LikeMKL()
    found = SimpleNamespace(select=lambda user_api: SimpleNamespace(lib_controllers=[library]))
    monkeypatch.setattr(threadpoolctl, "ThreadpoolController", lambda: found)
    monkeypatch.setattr(blas, "_libraries", blas._libraries.__wrapped__)
    assert limits_in_a_team(lambda: library.num_threads) == [1, 1]
    assert library.num_threads == 8


def test_a_shared_limit_holds_until_the_last_job_ends():
    if not blas._libraries()[1]:
        pytest.skip("this BLAS has no shared limit")
    with threadpoolctl.threadpool_limits(2):
        first, second = Team().__enter__(), Team().__enter__()
        first.__exit__()
        during = [library.num_threads for library in blas._libraries()[1]]
        second.__exit__()
        assert set(during) == {1}
        assert {library.num_threads for library in blas._libraries()[1]} == {2}


def test_an_error_in_any_thread_reaches_the_caller():
    both = threading.Barrier(2, timeout=60)

    def fail_elsewhere(_):
        both.wait()
        if threading.current_thread() is not threading.main_thread():
            raise KeyError("elsewhere")

    with Team(2) as team, pytest.raises(KeyError, match="elsewhere"):
        team.map(fail_elsewhere, range(2))


def test_the_same_bits_inside_a_users_limit():
    code = """
        import threadpoolctl
        import gaussgm as gm
        model = gm.templates.grid((24, 24, 24), 0.16, h=1)
        usual = gm.exact(model).var
        with threadpoolctl.threadpool_limits(2):
            print((gm.exact(model).var == usual).all())
    """
    assert printed(code, OPENBLAS_NUM_THREADS=2) == ["True"]


def test_a_large_job_in_a_thread_that_outlives_the_main_one():
    code = """
        import threading
        import gaussgm as gm

        def late():
            threading.main_thread().join()
            model = gm.templates.grid((200, 200), 0.2, h=1)
            print(*(round(engine(model, workers=2).mean[20_100], 6) for engine in (gm.exact, gm.gabp)))

        threading.Thread(target=late).start()
    """
    assert printed(code) == ["5.0", "5.0"]


def test_a_bar_leaves_the_start_method_to_the_user():
    code = """
        import multiprocessing, sys, threading
        import gaussgm as gm
        from gaussgm.runtime import progress
        progress.DELAY_SECONDS, sys.modules["ipykernel"] = 0, None
        gm.gabp(gm.templates.cycle(5, 0.3, h=1))
        multiprocessing.set_start_method("spawn")
        print("tqdm" in sys.modules, threading.active_count())
    """
    assert printed(code) == ["True", "1"]
