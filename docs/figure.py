"""Redraw figure.png: python docs/figure.py."""

from pathlib import Path

from matplotlib import pyplot

import gaussgm as gm

model = gm.GaussianGraph()
for node in range(1, 7):
    model.add_node(node, J=1)
for u, v, r in [(1, 2, 0.5), (3, 4, 0.5), (1, 3, 0.15), (2, 4, -0.2), (3, 5, 0.25), (4, 6, 0.1), (5, 6, -0.3)]:
    model.add_edge(u, v, J=-r)
clusters = {"A": [1, 2], "B": [3, 4], "C": [5], "D": [6]}
tree = gm.computation_tree(model, "C", layers=4, clusters=clusters)
level = gm.templates.local_level(1, observation_cov=1, initial_cov=1)

mosaic = [[0, 1, 2], [3, 3, 3]]
figure, axes = pyplot.subplot_mosaic(mosaic, figsize=(11, 5.6), height_ratios=[1.4, 1], layout="constrained")
gm.plot.graph(model, axes[0], clusters=clusters).set_title("a graph with supernodes")
gm.plot.tree(tree, axes[1]).set_title("its computation tree from C")
gm.plot.tree(tree.pruning_steps()[0], axes[2]).set_title("the first pruning step")
result = gm.gabp(gm.templates.kalman_factors(level, [10, 12, 9]))
gm.plot.graph(result, axes[3]).set_title("beliefs and messages on a factor graph")
figure.savefig(Path(__file__).with_suffix(".png"), dpi=110)
