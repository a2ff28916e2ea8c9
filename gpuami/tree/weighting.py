"""What the splits of a weighted tree are worth as evidence.

Growth takes chance at a `bounded_scale`, so that it finds sensible splits even beside a few heavy rows. That
overstates the evidence, which is put right here before the tree is pruned.
"""

import numpy as np
from numpy.typing import NDArray

from gpuami.devices.trees import Trees
from gpuami.rules.common import LEAF
from gpuami.rules.weights import bounded_scale, mixing

LEAST_GAIN = 0.5  # nats by weight, for a split that rests on its rows: what one fixed split gains by chance
Floats = NDArray[np.float64]


def search_scales(tree: Trees) -> Floats:
    """The weight of one effective row in each node, as growth took it, or for a pure node its parent."""
    starts, n_classes = tree.count_first[:-1], np.diff(tree.count_first)
    weight = tree.effective * tree.scale.repeat(n_classes)
    size = np.add.reduceat(weight, starts)
    mixed_weight = np.add.reduceat(mixing(size.repeat(n_classes), weight), starts)
    mixed_rows = np.add.reduceat(mixing(tree.sizes.repeat(n_classes), tree.count), starts)
    scale = bounded_scale(tree.scale, size, mixed_weight, tree.sizes, mixed_rows)
    return np.where(n_classes > 1, scale, np.minimum(tree.scale, scale[tree.parent]))


def gains(tree: Trees, amounts: NDArray[np.number]) -> Floats:
    """Each split's information gain in nats, with these amounts in place of its counts."""
    starts = tree.count_first[:-1]
    sizes = np.add.reduceat(amounts, starts)
    entropy = sizes * np.log(sizes) - np.add.reduceat(amounts * np.log(amounts), starts)
    return entropy - np.bincount(tree.parent[1:], entropy[1:], tree.n_nodes)


def evidence_of_splits(tree: Trees) -> Floats:
    """Each split's adjusted gain at its node's true effective rows, or unweighted if that is more.

    Weights add no evidence, but nor do they take it away: a split that the rows bear out stands, so long as
    it gains something by weight too.
    """
    if not tree.is_weighted:
        return tree.adjusted_gain
    gain = gains(tree, tree.effective * tree.scale.repeat(np.diff(tree.count_first)))
    searched = gain / search_scales(tree)
    chance = searched - tree.adjusted_gain
    best = np.maximum(gain / tree.scale, gains(tree, tree.count) * (searched > LEAST_GAIN))
    return np.where(tree.column == LEAF, 0.0, best - chance)
