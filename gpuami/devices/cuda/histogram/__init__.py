"""Each pair's class counts by value. A *pair* is a node and a column."""
