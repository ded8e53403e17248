"""What a picture shows, apart from where things go. Graphviz, Matplotlib and `explore` all draw from this."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from gaussgm.core.arrays import Ints

FILLS = ["#a6cee3", "#fdbf6f", "#b2df8a", "#cab2d6", "#fb9a99", "#ffed8a", "#8dd3c7", "#fccde5", "#d9c7a8", "#c5cfff"]
PLAIN, INK, POSITIVE, NEGATIVE, NEUTRAL, MARK = "#e8eef4", "#222222", "#2166ac", "#d6604d", "#666666", "#c00000"
PAPER, FAINT = "#ffffff", "#aaaaaa"

# A factor over more variables than this would ruin their layout, so it stands apart and has faint links.
WIDE = 4


class Vertex(NamedTuple):
    label: Hashable
    text: str  # inside it
    fill: str = PLAIN
    role: Literal["node", "factor", "parent", "removed"] = "node"
    note: str = ""  # beside it: a factor's name, or a belief
    members: tuple[Hashable, ...] = ()  # of a supernode, or the factors that share a scope


class Link(NamedTuple):
    """In a factor graph `first` is the variable, and in a tree it is the parent."""

    first: int
    second: int
    colour: str = NEUTRAL
    width: float = 1.2
    text: str = ""
    to_first: str = ""  # the message that arrives at each end
    to_second: str = ""

    @property
    def dashed(self) -> bool:
        """So that the sign shows without colour too."""
        return self.colour == NEGATIVE


@dataclass
class Scene:
    """Factors come after all the other vertices."""

    vertices: list[Vertex]
    links: list[Link]
    boxes: list[tuple[str, list[int]]] = field(default_factory=list)
    layered: bool = False  # a tree, numbered layer by layer

    @property
    def ends(self) -> Ints:
        return np.array([link[:2] for link in self.links], np.int64).reshape(-1, 2)

    @property
    def node_count(self) -> int:
        return sum(vertex.role != "factor" for vertex in self.vertices)

    @property
    def hemmed_in(self) -> bool:
        """Whether some node is likely to have lines on all sides, as in a lattice, and so little room for a note."""
        return self.node_count > 6 and np.bincount(self.ends.ravel(), minlength=1)[: self.node_count].max() >= 4

    def scopes(self) -> dict[int, list[int]]:
        """The variables of each factor."""
        scopes: dict[int, list[int]] = {k: [] for k in range(self.node_count, len(self.vertices))}
        for link in self.links:
            scopes.get(link.second, []).append(link.first)
        return scopes
