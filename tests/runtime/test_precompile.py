import gaussgm as gm
from gaussgm import precompile
from gaussgm.runtime import kernel


def test_compiling_ahead_reaches_every_kernel(monkeypatch):
    assert all(getattr(gm, name) for name in gm.__all__)  # which imports every kernel
    reached, for_work = set(), kernel.for_work
    monkeypatch.setattr(kernel, "for_work", lambda self, steps: reached.add(self.as_python) or for_work(self, steps))
    assert list(precompile.compile_all()) == list(precompile.JOBS)
    missed = [f"{function.__module__}.{function.__name__}" for function in kernel._functions if function not in reached]
    assert [name for name in missed if name.startswith("gaussgm.")] == []
