from gaussgm import precompile
from gaussgm.runtime import kernel


def test_compiling_ahead_reaches_every_kernel(monkeypatch):
    reached, for_work = set(), kernel.for_work
    monkeypatch.setattr(kernel, "for_work", lambda self, steps: reached.add(self.as_python) or for_work(self, steps))
    assert list(precompile.compile_all()) == list(precompile.JOBS)
    assert [f"{missed.__module__}.{missed.__name__}" for missed in kernel._functions if missed not in reached] == []
