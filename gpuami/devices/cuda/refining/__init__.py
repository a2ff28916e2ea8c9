"""From a node's best split to its branches."""
