"""Each pair's best split, and each node's."""
