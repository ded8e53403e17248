"""Timing gaussgm and its peers in turn, and printing the table."""

import gc
import statistics
import time
import tracemalloc
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gaussgm.runtime import compiling_everything

HEADER = "| Work | gaussgm | Peer | Peer's time | Ratio | Goal | Peak MB |\n|---|--:|---|--:|--:|--:|--:|"
SECONDS_A_ROW, MIN_ROUNDS, MAX_ROUNDS = 2.0, 3, 25
# OpenBLAS threads spin for about this long after a call, and would take a core from whoever is timed next.
SETTLING_SECONDS = 0.12


@dataclass
class Row:
    """Each function returns its answers, or a peer returns None if it only stands for an amount of work."""

    work: str
    ours: Callable
    peers: dict[str, Callable]
    goal: float | None  # against the fastest of `peers`
    shown: dict[str, Callable] | None = None  # further peers, with no goal
    tolerance: float = 1e-7


def duration(seconds):
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1e3:.3g} ms"


def timed(function):
    gc.collect()
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def peak_megabytes(function):
    """What Python and NumPy allocate, including pages that are never touched."""
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def require_agreement(row, name, ours, theirs):
    for mine, other in zip(ours, theirs or ()):
        error = np.abs(np.ravel(mine) - np.ravel(other)).max() / np.abs(other).max()
        if not error <= row.tolerance:
            raise SystemExit(f"{row.work}: the answers differ from {name}'s by {error:.2g}")


def settle():
    """Wait without sleeping, which would slow the processor for the next call."""
    end = time.perf_counter() + SETTLING_SECONDS
    while time.perf_counter() < end:
        pass


def measure(row):
    """The lines of the table for one row: medians of warm runs, taken in turn."""
    functions = {"gaussgm": row.ours} | row.peers | (row.shown or {})
    with compiling_everything():
        row.ours()
    answers = {name: function() for name, function in functions.items()}
    ours = answers.pop("gaussgm")
    for name, theirs in answers.items():
        require_agreement(row, name, ours, theirs)
    del answers, ours
    times, start = {name: [] for name in functions}, time.perf_counter()
    for done in range(1, MAX_ROUNDS + 1):
        for name, function in functions.items():
            settle()
            times[name].append(timed(function))
        if done >= MIN_ROUNDS and time.perf_counter() - start > SECONDS_A_ROW:
            break
    seconds = {name: statistics.median(values) for name, values in times.items()}
    mine, fastest = seconds.pop("gaussgm"), min(row.peers, key=seconds.get)
    goal = "" if row.goal is None else f"{row.goal:.2g}" + " **missed**" * (seconds[fastest] < row.goal * mine)

    def peer(name):
        return f"{name} | {duration(seconds[name])} | {seconds[name] / mine:.2f}"

    yield f"| {row.work} | {duration(mine)} | {peer(fastest)} | {goal} | {peak_megabytes(row.ours):,.0f} |"
    for name in seconds:
        if name != fastest:
            yield f"| | | {peer(name)} | | |"
