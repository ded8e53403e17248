"""The three kinds of model: Markov graphs, factor graphs and linear dynamical systems."""
