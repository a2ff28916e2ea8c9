"""The tests of columns against the target. They bring SciPy, so they are imported only for p-values."""
