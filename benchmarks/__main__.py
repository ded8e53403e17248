import argparse

from benchmarks import direct, first_wait, fitting, online_graph, propagation, state_space, stiff, timing, tracking

GROUPS = {
    group.__name__: group
    for group in (
        direct.variances,
        direct.means,
        direct.solids,
        direct.solves,
        direct.refactoring,
        direct.poses,
        online_graph.online_graph,
        stiff.stiff_grids,
        stiff.stiff_poses,
        stiff.sum_to_zero,
        propagation.scalar,
        propagation.vector,
        propagation.supernodes,
        propagation.convergent,
        propagation.trees,
        state_space.smoother,
        state_space.structured,
        state_space.many_series,
        state_space.draws,
        state_space.row_form,
        tracking.online,
        fitting.fitting,
        direct.building,
        first_wait.startup,
    )
}

parser = argparse.ArgumentParser("python -m benchmarks", description="Time gaussgm and its peers in turn.")
parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"any of {', '.join(GROUPS)}; by default all")
chosen = parser.parse_args().groups or list(GROUPS)
if unknown := set(chosen) - set(GROUPS):
    parser.error(f"no group is named {min(unknown)}")
print(timing.HEADER)
for name in chosen:
    try:
        for row in GROUPS[name]():
            print(*timing.measure(row), sep="\n", flush=True)
    except ModuleNotFoundError as error:
        print(f"| {name}: not run, as {error.name} is not installed | | | | | | |")
