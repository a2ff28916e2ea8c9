"""The fallback: the rules run as they stand, on arrays of lanes."""
