"""Exact adjusted mutual information, and the decision trees built on it."""

__version__ = "0.1.0"
