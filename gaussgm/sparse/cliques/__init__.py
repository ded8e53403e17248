"""An elimination that can be edited: a tree of cliques, of which a change redoes only the paths that it touches."""
