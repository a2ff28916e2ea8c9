"""Making a tree's probabilities monotone. Like pruning, it is one pass over the nodes, and has no lanes."""

from gpuami.rules.common import Array


def bound_rates(parent: Array, direction: Array, weight: Array, rate: Array, bounds: Array) -> None:
    """Clips each node's rate, so that all on one side of a cut are below all on the other.

    A row that stops early gets its node's rate, so that is bounded too.

    Args:
        parent: Each node comes after its parent, and next to its sibling. A root has -1.
        direction: That of each node's cut, or 0.
        weight: Each node's.
        rate: The probability of the second class in each node.
        bounds: Working space, shape (2, nodes): the least and the most that each rate may be.
    """
    for node in range(len(parent)):
        above = parent[node]
        low, high = (bounds[0, above], bounds[1, above]) if above >= 0 else (0.0, 1.0)
        if above >= 0 and direction[above]:
            is_left = parent[node - 1] != above
            if is_left:
                both = weight[node] * rate[node] + weight[node + 1] * rate[node + 1]
                middle = min(max(both / (weight[node] + weight[node + 1]), low), high)
            low, high = (low, middle) if is_left == (direction[above] > 0) else (middle, high)
        bounds[0, node], bounds[1, node], rate[node] = low, high, min(max(rate[node], low), high)
