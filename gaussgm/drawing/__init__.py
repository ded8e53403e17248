"""Pictures of graphs and trees: what to show, and how Graphviz shows it."""
