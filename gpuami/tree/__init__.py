"""Growing, pruning and holding trees."""
